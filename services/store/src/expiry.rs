//! Deletes the expired outputs and alerts, which are the users' data among the indexes.

use belay_core::Tier;
use belay_protocol::Millis;

use crate::Store;
use crate::error::Result;
use crate::keys::{self, INDEXES};

impl Store {
    /// Deletes the outputs for `stale_ok` that were made by this time, whatever their run's tier.
    pub fn expire_outputs(&self, until_ms: Millis) -> Result<()> {
        for entry in self.scan(INDEXES, keys::LAST_GOOD, None) {
            let key = entry?.0;
            let reuse_key = String::from_utf8_lossy(&key[keys::LAST_GOOD.len()..]);
            let is_due = || Ok(self.output_time(&reuse_key)?.is_some_and(|at| at <= until_ms));
            self.delete_if(&key, is_due)?;
        }
        Ok(())
    }

    /// Deletes the alerts of runs that are only summaries. An alert holds its run's input, and one
    /// for a channel that has been removed is never sent.
    pub fn expire_alerts(&self) -> Result<()> {
        for entry in self.scan(INDEXES, keys::ALERTS, None) {
            let key = entry?.0;
            let Some(run_id) = keys::run_of_alert(&key) else { continue };
            if self.load(run_id)?.is_some_and(|(run, _)| run.tier == Some(Tier::Summary)) {
                self.db.delete(&key)?;
            }
        }
        Ok(())
    }

    /// Other writes are blocked only for a value that is due, which is then checked again.
    fn delete_if(&self, key: &[u8], is_due: impl Fn() -> Result<bool>) -> Result<()> {
        if is_due()? {
            let _no_other_write = self.collector.lock_exclusive();
            if is_due()? {
                self.db.delete(key)?;
            }
        }
        Ok(())
    }
}
