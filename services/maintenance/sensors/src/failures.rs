//! The errors that several of the maintenance agents' contracts declare.

use belay_protocol::agent::Failure;

pub fn invalid_device(message: String) -> Failure {
    Failure::new(102, message)
}

pub fn data_unreadable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(104, cause)
}

pub fn safety_matter(message: String) -> Failure {
    Failure::new(110, message)
}
