//! Buffers one partition's changes until they are written.

mod cache;
mod cached_run;
mod carry;
mod rows;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

use belay_core::avro::EVENTS as EVENT_CODEC;
use belay_core::schedule::ScheduleState;
use belay_core::thread::Thread;
use belay_core::{Event, ImpossibleHistory, Run, Tier};
use belay_protocol::{Json, Millis};
use rocksdb::WriteBatch;

use crate::error::Result;
use crate::keys::{self, INDEXES};
use crate::outputs::{ExpiredOutput, StagedOutputs};
use crate::replica::record_gap;
use crate::{CarriedEvent, Gap, Row, Store, group};
use cache::RunCache;
use cached_run::CachedRun;

pub use write::{Durability, WrittenRun};

/// One partition's unwritten changes. After any error it must be dropped, since it may hold changes
/// that were never written.
pub struct WriteBuffer {
    store: Arc<Store>,
    partition: u16,
    runs: RunCache,
    staged_bytes: usize,
    carried: Vec<CarriedEvent>,
    definitions: Vec<(String, Json)>,
    outputs: StagedOutputs,
    /// The threads that have changed, by id.
    threads: BTreeMap<String, Thread>,
    /// The rows that have changed, by key.
    rows: BTreeMap<String, Row>,
    /// The states of schedules that have changed, by id.
    schedules: BTreeMap<String, ScheduleState>,
    expired_snapshots: Vec<(String, usize)>,
    /// Index entries whose values are users' data, and so must be sealed.
    payloads: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether the store is known to have the id of the current encryption key.
    has_recorded_key: bool,
    batch: WriteBatch,
}

impl WriteBuffer {
    /// Creates an empty buffer for one partition of the store.
    pub fn new(store: Arc<Store>, partition: u16) -> Self {
        Self {
            store,
            partition,
            runs: RunCache::default(),
            staged_bytes: 0,
            carried: Vec::new(),
            definitions: Vec::new(),
            outputs: StagedOutputs::default(),
            threads: BTreeMap::new(),
            rows: BTreeMap::new(),
            schedules: BTreeMap::new(),
            expired_snapshots: Vec::new(),
            payloads: Vec::new(),
            has_recorded_key: false,
            batch: WriteBatch::default(),
        }
    }

    /// Returns the store, which does not show the buffered changes.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Returns the partition whose changes these are.
    pub fn partition(&self) -> u16 {
        self.partition
    }

    /// Takes a run out to work on. It must be put back, changed or not. An ended run is given as
    /// its summary.
    pub fn take(&mut self, run_id: &str) -> Result<Option<Run>> {
        self.runs.take(run_id, &self.store)
    }

    /// Puts a run back, with the events that were applied to it meanwhile.
    pub fn put(&mut self, run_id: &str, run: Option<Run>, events: &[Event]) {
        self.outputs.added.extend(events.iter().filter(|it| it.reuse_key().is_some()).cloned());
        self.put_with(run_id, run, !events.is_empty(), |slot| {
            for event in events {
                slot.staged.push(event.seq, |to| EVENT_CODEC.encode_into(event, to));
            }
        });
    }

    /// Applies an event that another owner decided. With `may_overlap`, an event that the run
    /// already reflects is stored without being applied.
    pub fn replay(
        &mut self,
        event: &Event,
        encoded: &[u8],
        may_overlap: bool,
    ) -> Result<std::result::Result<(), ImpossibleHistory>> {
        let mut run = self.take(&event.run_id)?;
        let is_reflected = may_overlap && run.as_ref().is_some_and(|run| event.seq <= run.seq);
        let applied = if is_reflected { Ok(()) } else { Run::apply(&mut run, event) };
        if applied.is_ok() && !run.as_ref().is_some_and(is_summary) {
            self.keep_output(event);
        }
        self.put_with(&event.run_id, run, applied.is_ok(), |slot| {
            slot.staged.push(event.seq, |to| to.extend(encoded));
        });
        Ok(applied)
    }

    /// Stores the event's output for later calls with `stale_ok`, unless there is a newer one.
    pub fn keep_output(&mut self, event: &Event) {
        self.outputs.added.extend(event.reuse_key().map(|_| event.clone()));
    }

    /// Adopts a run from a snapshot, unless the stored run is further on.
    pub fn restore(&mut self, restored: Run) -> Result<()> {
        let run_id = restored.id.clone();
        self.expire_if_summary(&restored)?;
        match self.take(&run_id)? {
            Some(known) if !restored.is_after(&known) => self.put(&run_id, Some(known), &[]),
            _ => self.put_with(&run_id, Some(restored), true, |slot| slot.is_restored = true),
        }
        Ok(())
    }

    /// Drops the events of an ended run, and records its new tier. Returns whether the run exists.
    /// A run that is live, or already in that tier, is not changed.
    pub fn move_to(&mut self, run_id: &str, tier: Tier) -> Result<bool> {
        let mut run = self.take(run_id)?;
        let exists = run.is_some();
        let moves = run.as_mut().is_some_and(|run| run.move_to(tier));
        if let Some(run) = run.as_ref().filter(|_| moves) {
            self.expire_if_summary(run)?;
        }
        self.put_with(run_id, run, moves, |_| {});
        Ok(exists)
    }

    /// Cuts an ended run to a summary that has no subject. It must have no unwritten events, which a
    /// shared log would then not encrypt.
    pub fn erase(&mut self, run_id: &str) -> Result<()> {
        let Some(mut run) = self.take(run_id)? else { return Ok(()) };
        run.erase();
        self.expire_if_summary(&run)?;
        self.put_with(run_id, Some(run), true, |_| {});
        Ok(())
    }

    /// Links an ended run to its redo, unless it has one. Returns whether the run exists.
    pub fn supersede(&mut self, run_id: &str, by: String) -> Result<bool> {
        let mut run = self.take(run_id)?;
        let exists = run.is_some();
        let changes = run.as_mut().is_some_and(|run| run.supersede(by));
        self.put_with(run_id, run, changes, |_| {});
        Ok(exists)
    }

    fn expire_if_summary(&mut self, run: &Run) -> Result<()> {
        if is_summary(run) {
            self.outputs.expire(&self.store, self.partition, run)?;
            let key = keys::peak_size(&run.id);
            if let Some(bytes) = self.store.get(INDEXES, &key)? {
                self.expired_snapshots.push((run.id.clone(), bytes));
                self.batch.delete(key);
            }
        }
        Ok(())
    }

    fn put_with(
        &mut self,
        id: &str,
        run: Option<Run>,
        changes: bool,
        stage: impl FnOnce(&mut CachedRun),
    ) {
        self.staged_bytes += self.runs.put(id, run, changes, stage);
    }

    /// Gives a thread's latest state, written or not.
    pub fn thread(&self, id: &str) -> Result<Option<Thread>> {
        self.threads
            .get(id)
            .map_or_else(|| self.store.thread(id), |thread| Ok(Some(thread.clone())))
    }

    /// Stages a thread's new state.
    pub fn put_thread(&mut self, thread: Thread) {
        let bytes = thread.peak_bytes;
        if self.threads.insert(thread.id.clone(), thread).is_none() {
            self.staged_bytes += bytes;
        }
    }

    /// Takes a thread as a log or a snapshot has it, unless the one here is newer.
    pub fn restore_thread(&mut self, thread: Thread) -> Result<()> {
        if self.thread(&thread.id)?.is_none_or(|known| known.version < thread.version) {
            self.put_thread(thread);
        }
        Ok(())
    }

    /// Lists the threads whose new state is not yet written.
    pub fn changed_threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.values()
    }

    /// Gives the latest version of a workflow's schedules, written or not.
    pub fn schedule_version(&self, id: &str) -> Result<i64> {
        match self.schedules.get(id) {
            Some(staged) => Ok(staged.version),
            None => Ok(self.store.schedule_state(id)?.version),
        }
    }

    /// Stages a state of a workflow's schedules, unless the one here is newer.
    pub fn put_schedule_state(&mut self, state: ScheduleState) -> Result<()> {
        if self.schedule_version(&state.id)? < state.version {
            self.schedules.insert(state.id.clone(), state);
        }
        Ok(())
    }

    /// Lists the states of schedules that are not yet written.
    pub fn changed_schedules(&self) -> impl Iterator<Item = &ScheduleState> {
        self.schedules.values()
    }

    /// Adds a definition under its hash.
    pub fn define(&mut self, hash: &str, definition: Json) {
        let sealed = self.store.keys.seal(definition.text().as_bytes());
        self.batch.put(keys::definition(self.partition, hash), sealed);
        self.definitions.push((hash.to_owned(), definition));
    }

    /// Returns the definition with this hash, whether or not it has been written.
    pub fn definition(&self, hash: &str) -> Result<Option<Json>> {
        match self.definitions.iter().find(|(staged, _)| staged == hash) {
            Some((_, definition)) => Ok(Some(definition.clone())),
            None => self.store.definition(self.partition, hash),
        }
    }

    /// Returns the hashes of all the partition's definitions, written or not.
    pub fn definition_hashes(&self) -> Result<Vec<String>> {
        let mut hashes = self.store.definition_hashes(self.partition)?;
        hashes.extend(self.definitions.iter().map(|(hash, _)| hash.clone()));
        Ok(hashes)
    }

    /// Returns the encoded size of the unwritten events.
    pub fn staged_bytes(&self) -> usize {
        self.staged_bytes
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
            && self.rows.is_empty()
            && self.payloads.is_empty()
            && self.carried.is_empty()
            && self.threads.is_empty()
            && self.schedules.is_empty()
            && self.outputs.added.is_empty()
            && !self.runs.has_changes()
    }

    /// Queues an alert for a channel. `id` tells apart the alerts of one millisecond.
    pub fn queue_alert(&mut self, channel: &str, at_ms: Millis, id: &str, alert: &Json) {
        self.payloads.push((keys::alert(channel, at_ms, id), alert.text().into()));
    }

    /// Records which of the log's events the store lacks.
    pub fn record_gap(&mut self, gap: Gap) {
        record_gap(self.partition, gap, &mut self.batch);
    }

    /// Returns each run that has changed, with its new events in Avro.
    pub fn changes(&self) -> impl Iterator<Item = (&Run, impl Iterator<Item = &[u8]>)> {
        self.runs
            .changed()
            .filter_map(|slot| Some((slot.run.as_ref()?, group::split(&slot.staged.bytes))))
    }

    /// Returns the events whose outputs will be stored for `stale_ok`.
    pub fn added_outputs(&self) -> &[Event] {
        &self.outputs.added
    }

    /// Returns the outputs that expire because their runs have become summaries.
    pub fn expired_outputs(&self) -> &[ExpiredOutput] {
        &self.outputs.expired
    }

    /// Returns the large runs that have become summaries, each with the peak size of its state.
    pub fn expired_snapshots(&self) -> &[(String, usize)] {
        &self.expired_snapshots
    }

    /// Returns the unwritten definitions, each with its hash.
    pub fn definitions(&self) -> &[(String, Json)] {
        &self.definitions
    }

    /// Like [`Store::events`], but includes the unwritten events.
    pub fn history(&self, run_id: &str, from_seq: i64, limit: usize) -> Result<Vec<Event>> {
        let slot = self.runs.get(run_id);
        let staged = slot.map(|slot| &slot.staged).filter(|staged| staged.count > 0);
        let first_staged = staged.map_or(i64::MAX, |it| it.last_seq + 1 - it.count as i64);
        let mut events = if from_seq < first_staged {
            self.store.written_events(run_id, from_seq, limit)?
        } else {
            Vec::new()
        };
        for (_, piece) in staged.iter().flat_map(|staged| staged.pieces(from_seq)) {
            if events.len() == limit {
                break;
            }
            let more = group::decode_range(piece, from_seq, limit - events.len())?;
            events.extend(more.into_iter().map(|(event, _)| event));
        }
        Ok(events)
    }
}

fn is_summary(run: &Run) -> bool {
    run.tier == Some(Tier::Summary)
}
