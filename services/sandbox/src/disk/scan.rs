//! Compares a folder with the workspace that was restored into it.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use belay_protocol::workspace::{Entry, Files};
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag, readlinkat};
use nix::sys::stat::{FchmodatFlags, FileStat, Mode, SFlag, fchmod, fchmodat, fstatat};

use super::ignores::{Ignores, is_cache};
use super::{Digests, open};
use crate::path;
use crate::short_list::ShortList;
use crate::tree::{Node, Tree};

/// The limit on all the `.gitignore` files together.
const MAX_RULE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Scan {
    /// The changes, which are incomplete if `is_too_large`.
    pub files: Files,
    pub is_too_large: bool,
    /// The size and the path of the largest file that changed.
    pub largest: Option<(u64, String)>,
    /// The new paths that were left out because a `.gitignore` says so.
    pub ignored: ShortList,
    /// The paths that were left out because a workspace cannot hold them.
    pub unsupported: ShortList,
}

struct Scanner<'a> {
    top: &'a OwnedFd,
    before: &'a Tree,
    digests: &'a Digests<'a>,
    bytes_left: u64,
    rule_bytes_left: u64,
    /// The files, links and submodules that are kept, whether or not they changed.
    present: HashSet<String>,
    folders: Vec<Folder>,
    scan: Scan,
}

struct Folder {
    path: String,
    ignores: Ignores,
    /// An ignored folder is visited only for the files that the workspace already had in it.
    is_ignored: bool,
}

/// Reads no more than `max_bytes` of what changed, however large the files claim to be.
pub fn scan(top: &OwnedFd, before: &Tree, digests: &Digests, max_bytes: usize) -> io::Result<Scan> {
    let first = Folder { path: String::new(), ignores: Ignores::default(), is_ignored: false };
    let mut scanner = Scanner {
        top,
        before,
        digests,
        bytes_left: max_bytes as u64,
        rule_bytes_left: MAX_RULE_BYTES,
        present: HashSet::new(),
        folders: vec![first],
        scan: Scan::default(),
    };
    fchmod(top, Mode::S_IRWXU)?;
    while let Some(folder) = scanner.folders.pop() {
        scanner.visit(folder)?;
    }
    let Scanner { present, mut scan, .. } = scanner;
    let gone = before.below("").filter(|(path, _)| !present.contains(*path));
    scan.files.extend(gone.map(|(path, _)| (path.to_owned(), None)));
    Ok(scan)
}

impl Scanner<'_> {
    fn visit(&mut self, mut folder: Folder) -> io::Result<()> {
        let handle = open(self.top, &folder.path, OFlag::O_DIRECTORY, Mode::empty())?;
        let mut names = Vec::new();
        for entry in Dir::from_fd(handle.into())?.iter() {
            names.push(entry?.file_name().to_owned());
        }
        names.retain(|name| ![c".", c".."].contains(&&**name));
        if matches!(self.before.get(&folder.path), Some(Node::Submodule)) {
            self.scan.unsupported.extend((!names.is_empty()).then(|| format!("{}/*", folder.path)));
            self.present.insert(folder.path);
            return Ok(());
        }
        if names.iter().any(|name| **name == *c".gitignore") {
            folder.ignores = self.with_gitignore(&folder)?;
        }

        let mut is_empty = !folder.path.is_empty();
        for name in names {
            let path = path::join(&folder.path, &name.to_string_lossy());
            if name.to_str().is_err() || !path::is_canonical(&path) || path::is_in_git_folder(&path)
            {
                self.scan.unsupported.extend([path]);
            } else if self.visit_entry(path, &folder)? {
                is_empty = false;
            }
        }
        if is_empty {
            self.keep(folder.path, Entry::Folder);
        }
        Ok(())
    }

    /// Returns whether the entry is kept.
    fn visit_entry(&mut self, path: String, within: &Folder) -> io::Result<bool> {
        let (stat, kind) = self.make_readable(&path)?;
        let is_folder = kind == SFlag::S_IFDIR;
        let is_cache = is_cache(path.rsplit('/').next().unwrap_or_default());
        let is_ignored =
            within.is_ignored || is_cache || within.ignores.is_ignored(&path, is_folder);
        let is_known =
            self.before.get(&path).is_some() || (is_folder && self.before.is_folder(&path));
        if is_ignored && !is_known {
            self.scan.ignored.extend((!is_cache).then_some(path));
            return Ok(false);
        }
        if is_folder {
            self.folders.push(Folder { path, ignores: within.ignores.clone(), is_ignored });
        } else if kind == SFlag::S_IFREG {
            self.keep_file(path, &stat)?;
        } else if kind == SFlag::S_IFLNK
            && let Ok(target) = readlinkat(self.top, &*path)?.into_string()
        {
            self.keep(path, Entry::Link(target));
        } else {
            self.scan.unsupported.extend([path]);
            return Ok(false);
        }
        Ok(true)
    }

    /// Returns an entry's status and type, and restores read permission if the command removed it.
    fn make_readable(&self, path: &str) -> io::Result<(FileStat, SFlag)> {
        let stat = fstatat(self.top, path, AtFlags::AT_SYMLINK_NOFOLLOW)?;
        let kind = SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT;
        let needed = match kind {
            SFlag::S_IFDIR => Mode::S_IRUSR | Mode::S_IXUSR,
            SFlag::S_IFREG => Mode::S_IRUSR,
            _ => Mode::empty(),
        };
        let mode = Mode::from_bits_truncate(stat.st_mode);
        if !mode.contains(needed) {
            fchmodat(self.top, path, mode | needed, FchmodatFlags::FollowSymlink)?;
        }
        Ok((stat, kind))
    }

    fn with_gitignore(&mut self, folder: &Folder) -> io::Result<Ignores> {
        let path = path::join(&folder.path, ".gitignore");
        let mut text = Vec::new();
        if self.make_readable(&path)?.1 == SFlag::S_IFREG {
            let file = open(self.top, &path, OFlag::O_RDONLY, Mode::empty())?;
            self.rule_bytes_left -= file.take(self.rule_bytes_left).read_to_end(&mut text)? as u64;
        }
        Ok(folder.ignores.with_rules(&folder.path, &String::from_utf8_lossy(&text)))
    }

    fn keep_file(&mut self, path: String, stat: &FileStat) -> io::Result<()> {
        let bytes = stat.st_size as u64;
        let executable = stat.st_mode & Mode::S_IXUSR.bits() != 0;
        let top = self.top;
        let file = || open(top, &path, OFlag::O_RDONLY, Mode::empty());
        if self.before.get(&path).and_then(Node::as_file) == Some((bytes, executable))
            && self.digests.get(&*path)
                == Some(&blake3::Hasher::new().update_reader(file()?)?.finalize())
        {
            self.present.insert(path);
            return Ok(());
        }
        self.scan.largest = self.scan.largest.take().max(Some((bytes, path.clone())));
        if self.spend(bytes) {
            let mut content = Vec::new();
            file()?.read_to_end(&mut content)?;
            self.keep(path, Entry::File { content: content.into(), executable });
        }
        Ok(())
    }

    fn keep(&mut self, path: String, entry: Entry) {
        let is_same = matches!(self.before.get(&path), Some(Node::Entry(old)) if *old == entry);
        let target = if let Entry::Link(target) = &entry { target.len() } else { 0 };
        if is_same {
            self.present.insert(path);
        } else if self.spend((path.len() + target) as u64) {
            self.present.insert(path.clone());
            self.scan.files.insert(path, Some(entry));
        }
    }

    fn spend(&mut self, bytes: u64) -> bool {
        self.scan.is_too_large |= bytes > self.bytes_left;
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        !self.scan.is_too_large
    }
}
