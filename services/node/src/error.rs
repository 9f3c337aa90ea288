//! Why a node did not do what it was asked.

use belay_core::history::HistoryError;
use belay_core::{ForkError, Refusal};
use belay_spec::{MissingRunner, UnknownWorkflow};
use belay_store::StoreError;

/// The kinds of failure that callers tell apart. Each has its own HTTP status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is malformed.
    #[error("{0}")]
    Unreadable(String),
    /// There is no such run, workflow or event.
    #[error("{0}")]
    NotFound(String),
    /// The request is understood, but cannot be carried out as things stand.
    #[error("{0}")]
    Refused(String),
    /// The caller is not among those who may do this.
    #[error("{0}")]
    Forbidden(String),
    /// The node cannot do it now, and it is worth trying again.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// Makes a refusal out of an error and its causes.
    pub fn refused(cause: impl Into<anyhow::Error>) -> Self {
        Self::Refused(format!("{:#}", cause.into()))
    }

    /// Makes a failure that is worth retrying out of an error and its causes.
    pub fn unavailable(cause: impl Into<anyhow::Error>) -> Self {
        Self::Unavailable(format!("{:#}", cause.into()))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::OnlySummary(_) => Self::NotFound(error.to_string()),
            _ => Self::unavailable(error),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoSuchRun(_) => Self::NotFound(refusal.to_string()),
            Refusal::Forbidden(cause) => Self::Forbidden(cause),
            Refusal::Rejected(_) | Refusal::NotAllowed(_) => Self::Refused(refusal.to_string()),
        }
    }
}

impl From<HistoryError> for Error {
    fn from(error: HistoryError) -> Self {
        Self::NotFound(error.to_string())
    }
}

impl From<ForkError> for Error {
    fn from(error: ForkError) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<UnknownWorkflow> for Error {
    fn from(error: UnknownWorkflow) -> Self {
        Self::NotFound(error.to_string())
    }
}

impl From<MissingRunner> for Error {
    fn from(error: MissingRunner) -> Self {
        Self::Refused(error.to_string())
    }
}
