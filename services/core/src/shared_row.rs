//! Shared rows: small values that nodes keep in the log for each other, such as redo jobs.
//!
//! A row lives in the partition of its key. A node changes it only by naming the version that it
//! has read, so of two changes that cross, one is refused.

use belay_protocol::Json;
use serde::{Deserialize, Serialize};

/// The keys of all shared rows begin with this.
pub const SHARED_ROWS: &str = "shared/";

/// A row's value, as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct SharedRow<T> {
    /// Counts the row's changes from 1.
    pub version: u64,
    pub value: T,
}

/// A change to the row whose key is the command's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowChange {
    /// The version that it replaces, which is 0 for a row that does not exist.
    pub replaces: u64,
    /// Null deletes the row.
    pub value: Json,
}
