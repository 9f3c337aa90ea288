//! The errors that several of the built-in agents' contracts declare.

use crate::protocol::Failure;

impl Failure {
    pub fn invalid_device(message: String) -> Self {
        Self::new(102, message)
    }

    pub fn data_unreadable(cause: impl std::fmt::Display) -> Self {
        Self::new(104, cause)
    }

    pub fn safety_matter(message: String) -> Self {
        Self::new(110, message)
    }
}
