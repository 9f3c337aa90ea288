//! The errors that several of the maintenance agents' contracts declare.

use belay_protocol::agent::Failure;

/// Returns error 102, for a device that the plant's register lacks.
pub fn invalid_device(message: String) -> Failure {
    Failure::new(102, message)
}

/// Returns error 104, for stored data that cannot be read.
pub fn data_unreadable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(104, cause)
}

/// Returns error 110, which sends a ticket to a person.
pub fn safety_matter(message: String) -> Failure {
    Failure::new(110, message)
}
