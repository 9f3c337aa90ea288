//! The errors of the tools.

use std::fmt::Display;

pub type Result<T> = std::result::Result<T, ToolError>;

/// The codes that the tools' contracts declare.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    NotFound = 101,
    OutsideWorkspace = 102,
    NotAFile = 103,
    NotText = 104,
    TextNotFound = 105,
    TextAmbiguous = 106,
    InvalidArgument = 107,
    ReservedPath = 108,
    OverLimit = 109,
    SandboxUnavailable = 110,
    RepositoryUnavailable = 111,
    UnknownRef = 112,
    BranchExists = 113,
    NothingToCommit = 114,
}

/// Why a tool gave no result.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ToolError {
    /// This is `None` for a failure of the machine, which another attempt may not meet.
    pub code: Option<Code>,
    pub message: String,
}

impl Code {
    pub fn because(self, message: impl Display) -> ToolError {
        ToolError { code: Some(self), message: message.to_string() }
    }
}

impl From<std::io::Error> for ToolError {
    fn from(cause: std::io::Error) -> Self {
        Self { code: None, message: cause.to_string() }
    }
}

impl From<nix::Error> for ToolError {
    fn from(cause: nix::Error) -> Self {
        std::io::Error::from(cause).into()
    }
}

impl From<ToolError> for belay_protocol::agent::Failure {
    fn from(ToolError { code, message }: ToolError) -> Self {
        match code {
            Some(code) => Self::new(code as i64, message),
            None => Self::fault(belay_protocol::Code::Crashed as i64, message),
        }
    }
}
