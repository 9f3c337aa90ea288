//! Deletes a partition that a node has given up.
//!
//! Invariant: the position goes first, so what an interruption leaves is never taken for a copy.

use rocksdb::WriteBatch;

use crate::Store;
use crate::error::Result;
use crate::keys::{self, EVENTS, IDS, INDEXES, RUNS};

const DELETIONS_PER_WRITE: usize = 4096;
/// In these indexes, the partition follows the prefix.
const BY_PARTITION: [&[u8]; 8] = [
    keys::LIVE,
    keys::TIMERS,
    keys::QUEUED,
    keys::ROWS,
    keys::GAPS,
    keys::DEFINITIONS,
    keys::OUTPUTS_BY_RUN,
    keys::LATEST_OUTPUTS,
];

/// Finds the id in what follows a key's prefix.
type IdOfKey = fn(&[u8]) -> Option<&str>;

/// In these families and indexes, only an id tells which partition a key is of.
const BY_ID: [(&str, &[u8], IdOfKey); 9] = [
    (IDS, b"", whole),
    (RUNS, b"", timed),
    (EVENTS, b"", keys::run_of_events),
    (INDEXES, keys::CLASSES, |key| timed(key.splitn(2, |byte| *byte == 0).nth(1)?)),
    (INDEXES, keys::LABELS, |key| timed(key.get(keys::label("", "").len() - 1..)?)),
    (INDEXES, keys::PEAK_SIZES, whole),
    (INDEXES, keys::THREADS, whole),
    (INDEXES, keys::THREAD_TIMES, whole),
    (INDEXES, keys::SCHEDULES, whole),
];

fn whole(key: &[u8]) -> Option<&str> {
    str::from_utf8(key).ok()
}

fn timed(key: &[u8]) -> Option<&str> {
    Some(keys::split_timed_id(key)?.1)
}

impl Store {
    /// Whether the store has a copy of the partition, or may have a part of one.
    pub fn holds(&self, partition: u16) -> Result<bool> {
        Ok(self.position(partition)?.is_some() || self.is_unfinished(partition)?)
    }

    /// Whether a restore or a deletion of the partition has begun, and has not ended.
    pub fn is_unfinished(&self, partition: u16) -> Result<bool> {
        let is_marked = self.db.get(keys::in_partition(keys::UNFINISHED, partition))?.is_some();
        Ok(is_marked && self.position(partition)?.is_none())
    }

    /// Records that what the store has of the partition is no copy, until it gets a position again.
    pub fn mark_unfinished(&self, partition: u16) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.delete(keys::position(partition));
        batch.put(keys::in_partition(keys::UNFINISHED, partition), []);
        Ok(self.db.write(batch)?)
    }

    /// Deletes all of a partition, to which nothing may write meanwhile. `contains` says which ids
    /// are in it. The disk space is free after [`Self::collect_chunks`] and [`Self::compact`].
    pub fn forget(&self, partition: u16, contains: &dyn Fn(&str) -> bool) -> Result<()> {
        self.mark_unfinished(partition)?;
        self.forget_outputs(partition)?;
        for index in BY_PARTITION {
            self.delete_where(INDEXES, &keys::in_partition(index, partition), |_| true)?;
        }
        for (family, prefix, id_of) in BY_ID {
            self.delete_where(family, prefix, |key| id_of(key).is_some_and(contains))?;
        }
        self.open_requests.forget(partition);
        self.note_forgotten(partition)?;
        Ok(self.db.delete(keys::in_partition(keys::UNFINISHED, partition))?)
    }

    fn delete_where(
        &self,
        family: &str,
        prefix: &[u8],
        is_due: impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        let mut batch = WriteBatch::default();
        for entry in self.scan(family, prefix, None) {
            let key = entry?.0;
            if is_due(&key[prefix.len()..]) {
                batch.delete_cf(self.family(family), key);
            }
            if batch.len() == DELETIONS_PER_WRITE {
                self.db.write(std::mem::take(&mut batch))?;
            }
        }
        Ok(self.db.write(batch)?)
    }

    /// Whether the store has the first event of each run in scope that has not moved to another
    /// tier. A copy from a log that has lost its start does not.
    pub fn has_histories(&self, is_in_scope: &dyn Fn(&str) -> bool) -> Result<bool> {
        for entry in self.scan(RUNS, b"", None) {
            let key = entry?.0;
            let (at_ms, run_id) = crate::store::split_timed_id(&key)?;
            if is_in_scope(run_id) && !self.has_moved(at_ms, run_id)? {
                let first = self.events_from(at_ms, run_id, 1, 1).next().transpose()?;
                if first.is_none_or(|(event, _)| event.seq != 1)
                    && !self.has_moved(at_ms, run_id)?
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
