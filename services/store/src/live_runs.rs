//! Reads the indexes of a partition's live runs and of their timers.

use crate::error::Result;
use crate::keys::{self, INDEXES};
use crate::store::{TimedId, decode, split_timed_id};
use crate::{Activity, Store};

impl Store {
    /// Returns up to `limit` of a partition's live runs, in the order that they started.
    pub fn live_runs(
        &self,
        partition: u16,
        after: Option<&TimedId>,
        limit: usize,
    ) -> Result<Vec<(TimedId, Activity)>> {
        (self.index(keys::LIVE, partition, after).take(limit))
            .map(|entry| entry.and_then(|(run, value)| Ok((run, decode(&value)?))))
            .collect()
    }

    /// Returns the due time and run id of up to `limit` of a partition's timers, soonest first.
    pub fn timers(
        &self,
        partition: u16,
        after: Option<&TimedId>,
        limit: usize,
    ) -> Result<Vec<TimedId>> {
        self.index(keys::TIMERS, partition, after).take(limit).map(|entry| Ok(entry?.0)).collect()
    }

    fn index(
        &self,
        index: &[u8],
        partition: u16,
        after: Option<&TimedId>,
    ) -> impl Iterator<Item = Result<(TimedId, Box<[u8]>)>> + use<'_> {
        let prefix = keys::in_partition(index, partition);
        let start =
            after.map(|(at_ms, id)| keys::after([&prefix[..], &keys::run(*at_ms, id)].concat()));
        self.scan(INDEXES, &prefix, start.as_deref()).map(|entry| {
            let (key, value) = entry?;
            let (at_ms, run_id) = split_timed_id(&key[keys::INDEX_PREFIX_BYTES..])?;
            Ok(((at_ms, run_id.to_owned()), value))
        })
    }
}
