//! Reads the files of a commit from git's object store.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use super::Repository;
use crate::error::Result;
use crate::path;

const MAX_LINK_BYTES: u64 = 4095;

pub enum Mode {
    File { executable: bool },
    Link,
    Submodule,
}

pub struct TreeEntry {
    pub path: String,
    pub mode: Mode,
    pub id: String,
    pub bytes: u64,
}

impl Repository {
    /// Lists a commit's files. It skips paths that a workspace cannot hold, which a later commit
    /// leaves as they are.
    pub fn tree_entries(&self, commit: &str) -> Result<Vec<TreeEntry>> {
        self.require(commit)?;
        let listing = self.run(&["ls-tree", "-r", "-z", "--long", "--full-tree", commit], b"")?;
        let item = |record: &[u8]| {
            let (about, path) = str::from_utf8(record).ok()?.split_once('\t')?;
            let [mode, _, id, bytes] = about.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            let mode = match mode {
                "160000" => Mode::Submodule,
                "120000" => Mode::Link,
                file => Mode::File { executable: file == "100755" },
            };
            let id = id.to_owned();
            let bytes = bytes.parse().unwrap_or(0);
            (path::is_canonical(path) && !path::is_in_git_folder(path)).then(|| TreeEntry {
                path: path.to_owned(),
                mode,
                id,
                bytes,
            })
        };
        Ok(listing.split(|byte| *byte == 0).filter_map(item).collect())
    }
}

/// A `git cat-file --batch` process, which returns one file at a time.
pub struct Blobs {
    repository: Repository,
    git: Child,
    pipes: RefCell<(ChildStdin, BufReader<ChildStdout>)>,
}

impl Blobs {
    pub fn of(repository: &Repository) -> Result<Self> {
        let mut git = repository.start(&["cat-file", "--batch"], Stdio::inherit())?;
        let (stdin, stdout) = git.stdin.take().zip(git.stdout.take()).expect("both are piped");
        let pipes = RefCell::new((stdin, BufReader::with_capacity(64 << 10, stdout)));
        Ok(Self { repository: repository.clone(), git, pipes })
    }

    pub fn copy(&self, id: &str, to: &mut dyn Write) -> Result<()> {
        let (stdin, stdout) = &mut *self.pipes.borrow_mut();
        let missing = || {
            self.repository.error(format!("object {id} is missing or damaged; use a full clone"))
        };
        let mut header = String::new();
        stdin.write_all(format!("{id}\n").as_bytes()).map_err(|_| missing())?;
        stdout.read_line(&mut header)?;
        let bytes = header.split_whitespace().nth(2).and_then(|bytes| bytes.parse().ok());
        let bytes: u64 = bytes.ok_or_else(missing)?;
        if io::copy(&mut stdout.by_ref().take(bytes), to)? < bytes {
            return Err(missing());
        }
        Ok(stdout.read_exact(&mut [0])?)
    }

    /// Returns `None` if the blob is not a valid target for a link.
    pub fn link_target(&self, link: &TreeEntry) -> Result<Option<String>> {
        let mut target = Vec::new();
        if link.bytes <= MAX_LINK_BYTES {
            self.copy(&link.id, &mut target)?;
        }
        Ok(String::from_utf8(target).ok().filter(|it| !it.is_empty() && !it.contains('\0')))
    }
}

impl Drop for Blobs {
    fn drop(&mut self) {
        let _ = (self.git.kill(), self.git.wait());
    }
}
