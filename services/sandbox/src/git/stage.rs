//! Makes a git tree of a workspace, with an index of its own and an empty working tree.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use belay_protocol::workspace::{Entry, Files};

use super::Repository;
use super::repository::line_of;
use super::scratch::Scratch;
use crate::call::Call;
use crate::error::{Code, Result};
use crate::path;

/// Where new objects go.
#[derive(PartialEq)]
pub enum Objects {
    Kept,
    /// The repository is only read, so it may be read-only.
    Temporary,
}

pub struct Stage {
    /// This sees the new objects, but no `.gitattributes`, which could keep a change out of a diff.
    pub git: Repository,
    pub tree: String,
    /// The id of the empty tree.
    pub empty: String,
    _scratch: Scratch,
}

impl Stage {
    pub fn new(call: &Call, of: &Repository, base: Option<&str>, objects: Objects) -> Result<Self> {
        let scratch = Scratch::new(call.config)?;
        let [work, index] = ["work", "index"].map(|name| scratch.path().join(name));
        fs::create_dir(&work)?;
        let mut git = (of.clone().with_env("GIT_DIR", of.path(&["--git-dir"])?))
            .with_env("GIT_WORK_TREE", &work)
            .with_env("GIT_INDEX_FILE", &index)
            .in_folder(work);
        if objects == Objects::Temporary {
            let own = scratch.path().join("objects");
            let borrowed = of.path(&["--git-path", "objects"])?;
            fs::create_dir_all(own.join("info"))?;
            fs::write(own.join("info/alternates"), borrowed.as_os_str().as_bytes())?;
            git = git.with_env("GIT_OBJECT_DIRECTORY", own);
        }

        let empty = git.line(&["hash-object", "-t", "tree", "--stdin"])?;
        git.run(&["read-tree", base.unwrap_or("--empty")], b"")?;
        let records = records(&git, &call.workspace.files, scratch.path(), empty.len())?;
        let reply = git.try_run(&["update-index", "-z", "--index-info"], &records, u64::MAX)?;
        if let Some((_, path)) = reply.stderr.split_once("Ignoring path ") {
            return Err(Code::ReservedPath.because(format!("git does not allow {path}; remove it")));
        } else if !reply.succeeded {
            return Err(git.error(reply.stderr));
        }
        let tree = git.line(&["write-tree"])?;
        fs::remove_file(index)?;
        Ok(Self { git, tree, empty, _scratch: scratch })
    }
}

/// Stores the files' content, and returns the input for `update-index`: removals, then additions.
fn records(git: &Repository, files: &Files, scratch: &Path, id_length: usize) -> Result<Vec<u8>> {
    let mut records = String::new();
    let mut added = Vec::new();
    let mut sources = String::new();
    for (path, entry) in files {
        if !path::is_canonical(path) || path::is_in_git_folder(path) {
            return Err(Code::ReservedPath.because(format!("git does not allow {path:?}")));
        }
        let (mode, content) = match entry {
            Some(Entry::File { content, executable: false }) => ("100644", &**content),
            Some(Entry::File { content, executable: true }) => ("100755", &**content),
            Some(Entry::Link(target)) => ("120000", target.as_bytes()),
            Some(Entry::Folder) | None => {
                records += &format!("0 {}\t{path}\0", "0".repeat(id_length));
                continue;
            }
        };
        // The files are numbered, so that no name from the workspace reaches the disk.
        fs::write(scratch.join(added.len().to_string()), content)?;
        sources += &format!("../{}\n", added.len());
        added.push((mode, path));
    }
    let ids =
        git.run(&["hash-object", "-w", "--no-filters", "--stdin-paths"], sources.as_bytes())?;
    for ((mode, path), id) in added.into_iter().zip(line_of(&ids).lines()) {
        records += &format!("{mode} {id}\t{path}\0");
    }
    Ok(records.into_bytes())
}
