//! Turns a buffer's changes into one atomic write.

use belay_core::Run;
use rocksdb::{WriteBatch, WriteOptions};

use super::WriteBuffer;
use super::cached_run::Seen;
use crate::chunks::ValueWriter;
use crate::error::Result;
use crate::keys::{self, INDEXES};
use crate::store::encode;
use crate::{Position, Row, rows};

/// What a write means for recovery, which decides whether it is synced.
pub enum Durability {
    /// This write is the commit, so it is synced.
    Synced,
    /// The log has it already, up to this position, so losing the write loses nothing.
    CopyOf(Position),
    /// The write is part of a snapshot, and counts only once a later write stores a position.
    Provisional,
}

/// A run that a write has changed.
pub struct WrittenRun<'a> {
    pub id: &'a str,
    pub run: &'a Run,
    pub is_at_rest: bool,
}

impl WriteBuffer {
    /// Writes everything atomically, and then calls `written` with each changed run. Returns the
    /// number of events.
    pub fn write(
        &mut self,
        durability: Durability,
        mut written: impl FnMut(WrittenRun),
    ) -> Result<usize> {
        let mut options = WriteOptions::default();
        let mut events = 0;
        let outputs = std::mem::take(&mut self.outputs);
        let seals = self.runs.has_changes()
            || !(self.definitions.is_empty()
                && self.threads.is_empty()
                && self.rows.is_empty()
                && self.schedules.is_empty()
                && outputs.added.is_empty());
        let exclusive =
            (!outputs.expired.is_empty()).then(|| self.store.collector.lock_exclusive());
        let shared = exclusive.is_none().then(|| self.store.collector.lock_shared());
        let mut writer = ValueWriter::new(&self.store, &mut self.batch);
        self.runs.try_for_each_changed(|slot| {
            events += slot.staged.count;
            slot.write(&self.store, self.partition, &mut writer)
        })?;
        outputs.write(&self.store, self.partition, &mut writer)?;
        for thread in std::mem::take(&mut self.threads).values() {
            crate::threads::write(thread, &mut writer)?;
        }
        for state in std::mem::take(&mut self.schedules).values() {
            crate::schedules::write(state, &mut writer)?;
        }
        for (key, value) in self.payloads.drain(..) {
            writer.put(INDEXES, &key, &value)?;
        }
        for Row { key, value } in std::mem::take(&mut self.rows).into_values() {
            crate::erasure::note_row(&key, value.as_deref(), &mut self.batch);
            let key = rows::stored_key(self.partition, &key);
            match value {
                Some(value) => self.batch.put(key, self.store.keys.seal(value.as_bytes())),
                None => self.batch.delete(key),
            }
        }
        let unrecorded = self.store.keys.sealing_id().filter(|_| !self.has_recorded_key);
        if let Some(id) = unrecorded.filter(|_| seals) {
            self.batch.put([keys::SEALED_WITH, &id].concat(), []);
            self.has_recorded_key = true;
        }
        match durability {
            Durability::Synced => options.set_sync(true),
            Durability::CopyOf(at) => self.batch.put(keys::position(self.partition), encode(&at)),
            Durability::Provisional => {}
        }
        if !self.batch.is_empty() {
            // The next batch starts with this one's size, so that it is not copied as it grows.
            let next = WriteBatch::with_capacity_bytes(self.batch.size_in_bytes().min(4 << 20));
            self.store.db.write_opt(std::mem::replace(&mut self.batch, next), &options)?;
        }
        drop((exclusive, shared));

        self.runs.drain_changed(|id, slot| {
            let Some(run) = &slot.run else { return };
            let Seen { has_requests, is_at_rest } = slot.seen;
            if std::mem::replace(&mut slot.has_requests, has_requests) || has_requests {
                self.store.open_requests.update(self.partition, run);
            }
            written(WrittenRun { id, run, is_at_rest });
        });
        self.definitions.clear();
        self.carried.clear();
        self.expired_snapshots.clear();
        self.staged_bytes = 0;
        Ok(events)
    }
}
