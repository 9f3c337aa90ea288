//! The errors that several of the built-in agents' contracts declare.

use crate::protocol::Failure;

pub fn invalid_device(message: String) -> Failure {
    Failure::new(102, message)
}

pub fn data_unreadable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(104, cause)
}

pub fn safety_matter(message: String) -> Failure {
    Failure::new(110, message)
}
