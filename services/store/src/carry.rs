//! Carries the history of a run that waits for long to the end of a shared log, so that the log's
//! beginning can be trimmed. A store that lacks those events takes them from the copy.

use std::collections::{BTreeMap, HashMap};

use belay_core::Event;
use rocksdb::WriteBatch;

use crate::chunks::ValueWriter;
use crate::error::{Result, damaged};
use crate::group::Group;
use crate::keys::{self, EVENTS, INDEXES};
use crate::{Store, rows};

/// An event that the next commit is to write to the log again.
pub struct CarriedEvent {
    pub event: Event,
    /// Whether its run's records are encrypted with the run's own key.
    pub is_erasable: bool,
}

/// The row says before which offset the log needs none of the run's events.
pub(crate) fn row_key(run_id: &str) -> String {
    format!("carried/{run_id}")
}

impl Store {
    /// Returns the offset before which the log needs none of a run's events, if it was carried.
    pub fn carried_past(&self, partition: u16, run_id: &str) -> Result<Option<i64>> {
        self.get(INDEXES, &rows::stored_key(partition, &row_key(run_id)))
    }

    /// Stores those of the carried events that are missing.
    pub fn take_carried(&self, events: &[(Event, Vec<u8>)]) -> Result<()> {
        let mut batch = WriteBatch::default();
        let _lock = self.collector.lock_exclusive();
        self.add_missing(events, &mut ValueWriter::new(self, &mut batch))?;
        Ok(self.db.write(batch)?)
    }

    /// Adds the old events that the store lacks. The log may have one twice, and its copies in any
    /// order. The caller must keep other writes out, so that no run changes its tier meanwhile.
    pub(crate) fn add_missing(
        &self,
        events: &[(Event, Vec<u8>)],
        writer: &mut ValueWriter,
    ) -> Result<()> {
        let mut by_run = HashMap::<&str, BTreeMap<i64, &[u8]>>::new();
        for (event, encoded) in events {
            by_run.entry(&event.run_id).or_default().insert(event.seq, encoded);
        }
        for (run_id, mut missing) in by_run {
            let started_at_ms = (self.started_at_ms(run_id)?)
                .ok_or_else(|| damaged(format!("the snapshot lacks run `{run_id}`")))?;
            if self.has_moved(started_at_ms, run_id)? {
                continue;
            }
            let first_seq = missing.keys().next().copied().unwrap_or(1);
            for stored in self.events_from(started_at_ms, run_id, first_seq, usize::MAX) {
                let seq = stored?.0.seq;
                missing.remove(&seq);
                if missing.range(seq..).next().is_none() {
                    break;
                }
            }
            // The events of one group must have no gap between them.
            for stretch in Vec::from_iter(missing).chunk_by(|a, b| a.0 + 1 == b.0) {
                let mut group = Group::default();
                stretch.iter().for_each(|(seq, bytes)| group.push(*seq, |to| to.extend(*bytes)));
                for (last_seq, piece) in group.pieces(0) {
                    writer.put(EVENTS, &keys::events(started_at_ms, run_id, last_seq), piece)?;
                }
            }
        }
        Ok(())
    }
}
