//! The data folder. One process owns it by a lock, and offers the others a socket beside it.

use std::fs::{File, Permissions, TryLockError};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use belay_kafka::Cluster;
use tokio::net::UnixListener;

use crate::config::NodeConfig;
use crate::permissions;

/// The folder of the embedded log's store.
pub const EMBEDDED: &str = "embedded";
const DEFAULT_NAME: &str = ".belay";
/// How the names of Belay's own entries in the folder start.
const OWN_ENTRIES: [&str; 8] =
    [EMBEDDED, "kafka-", "models", "git", "lock", "frozen-", "before-", ".restoring-"];

/// An open data folder, which this process may or may not own.
pub struct DataFolder {
    path: PathBuf,
    handle: File,
}

/// Held for as long as this process owns the folder. The kernel frees it after a crash.
pub struct Lock(#[expect(dead_code, reason = "it is the open file that holds the lock")] File);

impl DataFolder {
    /// Says where the folder is, without creating it.
    pub fn locate(config: &NodeConfig) -> PathBuf {
        config.data.clone().unwrap_or_else(|| config.project.join(DEFAULT_NAME))
    }

    /// Opens the folder, creates it if it is missing, and closes it to other users.
    pub fn open(config: &NodeConfig) -> Result<Self> {
        let path = std::path::absolute(Self::locate(config))?;
        let handle = permissions::create_private(&path).and_then(|()| File::open(&path));
        let handle = handle.with_context(|| {
            format!("{} cannot be the data folder; give another with --data", path.display())
        })?;
        let folder = Self { path, handle };
        if !permissions::restrict(&folder.path) {
            folder.restrict_own_entries(config);
        }
        Ok(folder)
    }

    /// Closes Belay's own entries to other users, in a folder that must stay open to them.
    fn restrict_own_entries(&self, config: &NodeConfig) {
        for entry in self.path.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_named = |own: &&str| name == *own || own.ends_with('-') && name.starts_with(own);
            let is_an_applications = config.application_folders().any(|it| it.starts_with(&name));
            if (OWN_ENTRIES.iter().any(is_named) || is_an_applications)
                && !entry.path().is_symlink()
            {
                permissions::restrict(&entry.path());
            }
        }
    }

    /// The folder is inside the project by default, where `git add .` would publish every run.
    fn hide_from_git(&self) {
        let file = self.path.join(".gitignore");
        if self.path.ends_with(DEFAULT_NAME) && !file.exists() {
            // A full disk must not keep a command from reading the runs.
            let _ = std::fs::write(file, "*\n");
        }
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder of a log's store. Each log has its own, so that a wrong flag can never mix two
    /// up.
    pub fn store(&self, cluster: Option<&Cluster>) -> PathBuf {
        self.path.join(
            cluster.map_or(EMBEDDED.to_owned(), |cluster| {
                format!("kafka-{}", cluster.settings.namespace)
            }),
        )
    }

    /// Takes ownership of the folder, or returns None if another process has it.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        let file = File::options().create(true).append(true).open(self.path.join("lock"));
        let file = file.with_context(|| {
            format!("{} cannot be written; check its owner", self.path.display())
        })?;
        self.hide_from_git();
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// The socket's path. It goes through the open folder, since a socket's path may be only 107
    /// bytes long.
    pub fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/socket", self.handle.as_raw_fd()).into()
    }

    /// Creates the socket, which only the holder of the lock may do.
    pub fn listen(&self, _: &Lock) -> Result<UnixListener> {
        self.remove_socket();
        let listener =
            UnixListener::bind(self.socket()).context("the data folder cannot hold a socket")?;
        std::fs::set_permissions(self.socket(), Permissions::from_mode(0o600))?;
        Ok(listener)
    }

    /// Removes the socket, so that no new caller finds it.
    pub fn remove_socket(&self) {
        let _ = std::fs::remove_file(self.socket());
    }
}
