//! Prepares a store that has been restored from a backup.

use std::sync::Arc;

use belay_protocol::Millis;

use crate::error::Result;
use crate::{Durability, Store, WriteBuffer};

const RUNS_PER_WRITE: usize = 512;

impl Store {
    /// Returns an id that every backup of this store shares, and no other store has.
    pub fn identity(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.db.get_db_identity()?).into_owned())
    }

    /// Records in each live run of an embedded store that its later history may be lost, and
    /// returns the number of those runs.
    pub fn note_restore(self, now_ms: Millis) -> Result<usize> {
        let mut buffer = WriteBuffer::new(Arc::new(self), 0);
        let mut after = None;
        let mut count = 0;
        loop {
            let page = buffer.store().live_runs(0, after.as_ref(), RUNS_PER_WRITE)?;
            let Some((last, _)) = page.last() else { return Ok(count) };
            after = Some(last.clone());
            count += page.len();
            for ((_, run_id), _) in page {
                let mut run = buffer.take(&run_id)?;
                let event = run.as_mut().and_then(|run| run.note_restore(now_ms));
                buffer.put(&run_id, run, event.as_slice());
            }
            buffer.write(Durability::Synced, |_| {})?;
        }
    }
}
