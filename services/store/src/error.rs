//! What can go wrong with the store.

use std::io;
use std::path::PathBuf;

use belay_encryption::OpenError;
use rocksdb::ErrorKind;

use crate::keys::FORMAT_VERSION;

/// Why the store could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the store failed: {0}; make room on the disk that holds the data folder, or mend it, and \
         start again. Nothing that was acknowledged is lost"
    )]
    Disk(String),
    #[error(
        "{} has format version {found}, and this Belay reads up to {FORMAT_VERSION}; \
         use the newer Belay that wrote it", .path.display()
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error(
        "the store is damaged: {0}. On Kafka, delete the data folder and it is built again. \
         Embedded, restore a backup, or keep what can be read with `belay verify --salvage`"
    )]
    Damaged(String),
    #[error("the history of run `{0}` is still being copied from the log; try again shortly")]
    HistoryPending(String),
    /// The runs are in the stores of other nodes, and those did not give them.
    #[error("{0}")]
    Unavailable(String),
    #[error(
        "only a summary of run `{0}` is left, by `summary_after` under [storage] or an erasure"
    )]
    OnlySummary(String),
    #[error("the archive cannot be used: {0}")]
    Archive(ArchiveError),
    #[error("{}", OpenError::MissingKey)]
    MissingKey,
}

/// Why the archive cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("belay.toml does not say where it is; add `archive` under [storage]")]
    NotConfigured,
    #[error(
        "it lacks `{0}`, so it is not the one that has the earlier runs; mount that one, or copy \
         it there whole"
    )]
    MissingMarker(&'static str),
    #[error("run `{run_id}` cannot be read from {object}: {cause}")]
    UnreadableRun { run_id: String, object: String, cause: String },
    #[error("{0}")]
    Io(io::Error),
}

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

pub(crate) fn damaged(cause: impl ToString) -> StoreError {
    StoreError::Damaged(cause.to_string())
}

pub(crate) fn archive_failed(cause: io::Error) -> StoreError {
    StoreError::Archive(ArchiveError::Io(cause))
}

impl From<OpenError> for StoreError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::MissingKey => Self::MissingKey,
            OpenError::Damaged => damaged(error),
        }
    }
}

impl From<rocksdb::Error> for StoreError {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            ErrorKind::Corruption => Self::Damaged(error.into_string()),
            _ => Self::Disk(error.into_string()),
        }
    }
}
