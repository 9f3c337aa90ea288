//! Erasure on Kafka, where no single record can be deleted.
//!
//! `events` and `snapshots` last, so a run with a subject is written there under a key of its own,
//! which an erasure destroys. The other topics are queues, which it trims.

mod announcements;
mod envelope;
mod key_topic;
mod purge;
pub(crate) mod state;

use anyhow::Result;

use crate::registry::Registry;
use crate::{Cluster, lock};

pub(crate) use announcements::was_sent_to;
pub(crate) use key_topic::TOPIC as KEYS_TOPIC;
pub use purge::QueuePurge;

impl Cluster {
    /// Asks every node to purge its data folder. One that is down does so when it returns.
    pub fn request_purge(&self, erasure_id: &str) -> Result<()> {
        Registry::open(self)?.request_purge(erasure_id)
    }

    /// Gives the id of the erasure after which this node is still to purge, if there is one.
    pub fn purge_wanted(&self) -> Option<String> {
        let purged = lock(&self.erasures.purged).clone();
        lock(&self.erasures.requested).clone().filter(|id| Some(id) != purged.as_ref())
    }

    /// Drops what this process remembers of an erasure's data, and tells the others that it has purged.
    pub fn note_purged(&self, erasure_id: String) -> Result<()> {
        self.forget_values();
        self.refresh_keys()?;
        *lock(&self.erasures.purged) = Some(erasure_id);
        Ok(())
    }
}
