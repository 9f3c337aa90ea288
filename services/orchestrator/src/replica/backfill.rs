//! Copies the history that a restore from a snapshot skipped, while the node is already working.

use std::time::Duration;

use anyhow::{Context, Result};
use belay_store::{Gap, Store};

use super::records::{COMMITS, LogRecord};
use super::{Cursor, Read, SharedLog, Stream};

const BATCH_BYTES: usize = 2 << 20;

/// A copy in progress of the events that one partition of a store lacks.
pub struct Backfill<'a> {
    log: &'a dyn SharedLog,
    store: &'a Store,
    partition: u16,
    gap: Gap,
    records: Box<dyn Cursor>,
}

impl<'a> Backfill<'a> {
    /// Starts the copy, or returns `None` if the store lacks nothing.
    pub fn new(log: &'a dyn SharedLog, store: &'a Store, partition: u16) -> Result<Option<Self>> {
        let Some(gap) = store.gap(partition)? else { return Ok(None) };
        let gap = Gap { from: gap.from.max(log.start(Stream::Events)?), ..gap };
        Ok(Some(Self { log, store, partition, gap, records: log.read(Stream::Events, gap.from)? }))
    }

    /// Copies one batch of events, and returns whether the copy is complete.
    pub fn advance(&mut self, timeout: Duration) -> Result<bool> {
        let mut events = Vec::new();
        let mut size = 0;
        // The copy pauses only at a commit record, since it could not go on from inside a bundle.
        let mut is_full = false;
        while self.gap.from <= self.gap.through && !is_full {
            let Read::Record { offset, bytes } = self.records.next(timeout)? else { break };
            self.gap.from = offset + 1;
            size += bytes.len();
            is_full = size >= BATCH_BYTES && COMMITS.recognises(&bytes);
            let location = || self.log.location(Stream::Events, offset);
            match LogRecord::decode(&bytes).with_context(location)? {
                LogRecord::Event(event) => events.push((event, bytes)),
                LogRecord::Carried(event, encoded) => events.push((event, encoded)),
                _ => {}
            }
        }
        self.store.fill_gap(self.partition, &events, self.gap)?;
        Ok(self.gap.from > self.gap.through)
    }
}
