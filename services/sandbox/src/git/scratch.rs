//! The temporary folders in which git is given a workspace's files.
//!
//! Invariant: a call locks its folder before it writes there, so a folder with files and no lock
//! was left by a call that was killed.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::ToolConfig;

pub struct Scratch {
    /// This field comes first, so that the folder is deleted while it is locked.
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    /// Makes a folder, after removing any that a killed call left.
    pub fn new(config: &ToolConfig) -> io::Result<Self> {
        let (parent, prefix) = location(&config.data, config.is_data_encrypted);
        let parent = std::path::absolute(parent)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&parent)?;
        let _ = remove_abandoned(&parent, prefix);
        let mut builder = tempfile::Builder::new();
        builder.prefix(prefix).permissions(fs::Permissions::from_mode(0o700));
        // Until it is locked, another process may take the folder for abandoned and delete it.
        loop {
            let folder = builder.tempdir_in(&parent)?;
            let lock = match File::open(folder.path()) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                lock => lock?,
            };
            lock.lock()?;
            if folder.path().try_exists()? {
                return Ok(Self { folder, _lock: lock });
            }
        }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Deletes the copies of workspaces that killed calls of the git tools have left.
pub fn remove_abandoned_stages(data: &Path) -> io::Result<()> {
    let locations = [false, true].map(|is_data_encrypted| location(data, is_data_encrypted));
    locations.iter().try_for_each(|(parent, prefix)| remove_abandoned(parent, prefix))
}

/// Returns where the folders are, and how their names begin.
fn location(data: &Path, is_data_encrypted: bool) -> (PathBuf, &'static str) {
    // Git needs the files in the clear, so with a key they stay in memory.
    match is_data_encrypted {
        true => ("/dev/shm".into(), "belay-stage-"),
        false => (data.join("git"), "stage-"),
    }
}

fn remove_abandoned(parent: &Path, prefix: &str) -> io::Result<()> {
    let entries = parent.read_dir().into_iter().flatten().flatten();
    for entry in entries.filter(|it| it.file_name().as_bytes().starts_with(prefix.as_bytes())) {
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        // A folder that cannot be opened has gone meanwhile, or is another user's.
        let Some(Ok(lock)) = is_folder.then(|| File::open(entry.path())) else { continue };
        if lock.try_lock().is_ok()
            && let Err(error) = fs::remove_dir_all(entry.path())
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    Ok(())
}
