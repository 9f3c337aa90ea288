//! What a process knows of erasures.

use std::sync::{Arc, Mutex};

use belay_encryption::KeyTree;

#[derive(Default)]
pub(crate) struct Erasures {
    /// The keys that are left. An orchestrator reads them at its start, and any other process when
    /// it needs the first.
    pub(super) trees: Mutex<Arc<[KeyTree]>>,
    /// The id of the latest erasure after which each node is to purge its data folder.
    pub requested: Mutex<Option<String>>,
    /// The id of the latest after which this node has.
    pub purged: Mutex<Option<String>>,
}
