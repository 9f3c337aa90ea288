//! Buffers one partition's changes until they are written, and caches its busy runs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ahash::HashMap;
use belay_core::avro::EVENTS as EVENT_CODEC;
use belay_core::schedule::ScheduleState;
use belay_core::thread::Thread;
use belay_core::{Event, ImpossibleHistory, Run, Tier};
use belay_protocol::{Json, Millis};
use rocksdb::{WriteBatch, WriteOptions};

use crate::chunks::ValueWriter;
use crate::error::Result;
use crate::group::{self, Group};
use crate::index_entries::IndexEntries;
use crate::keys::{self, EVENTS, IDS, INDEXES, RUNS};
use crate::outputs::{ExpiredOutput, StagedOutputs};
use crate::replica::record_gap;
use crate::store::{LoadCost, encode};
use crate::{Gap, Position, Row, Store, rows};

/// This counts the stored size of runs. In memory they take about twice that.
const MAX_CACHED_BYTES: usize = 12 << 20;
/// Only events are committed. A snapshot bounds how many must be applied to load a run.
const EVENTS_PER_SNAPSHOT: usize = 64;
const BYTES_PER_SNAPSHOT: usize = 4 << 20;
/// Applying an event costs about as much as reading this much more of a snapshot.
const APPLY_COST_BYTES: usize = 256;
/// The latest runs of this size stay cached even while they wait, since reloading such a run for
/// each of its commands would take quadratic time.
const LARGE_RUN_BYTES: usize = 64 << 10;
const MAX_LARGE_RUNS: usize = 8;
/// The snapshot of a smaller run always fits in one record, which its summary then replaces.
const SINGLE_RECORD_BYTES: usize = 256 << 10;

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

/// One partition's unwritten changes. After any error it must be dropped, since it may hold changes
/// that were never written.
pub struct WriteBuffer {
    store: Arc<Store>,
    partition: u16,
    runs: HashMap<String, Box<CachedRun>>,
    cached_bytes: usize,
    /// The ids and sizes of the cached large runs, most recently written last.
    large_runs: VecDeque<(String, usize)>,
    changed: Vec<String>,
    pub(crate) staged_bytes: usize,
    pub(crate) carried: Vec<crate::CarriedEvent>,
    definitions: Vec<(String, Json)>,
    outputs: StagedOutputs,
    /// The threads that have changed, by id.
    threads: BTreeMap<String, Thread>,
    /// The rows that have changed, by key.
    pub(crate) rows: BTreeMap<String, Row>,
    /// The states of schedules that have changed, by id.
    schedules: BTreeMap<String, ScheduleState>,
    expired_snapshots: Vec<(String, usize)>,
    /// Index entries whose values are users' data, and so must be sealed.
    payloads: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether the store is known to have the id of the current encryption key.
    has_recorded_key: bool,
    batch: WriteBatch,
}

#[derive(Default)]
struct CachedRun {
    /// This is `None` while the run is taken out, and for an id that has no run.
    run: Option<Run>,
    /// This is `None` until the store has the run.
    entries: Option<IndexEntries>,
    cost: LoadCost,
    staged: Group,
    is_changed: bool,
    /// Whether the run had open requests when it was last written.
    has_requests: bool,
    /// What the write in progress saw of the run. Asking again afterwards would cost as much as the
    /// write, since the run has left the processor's cache by then.
    seen: Seen,
    /// The run came from a snapshot, so the stored events do not lead to its state.
    is_restored: bool,
    /// The run's share of the cache, or `None` if it is held only for this batch.
    cached_bytes: Option<usize>,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    has_requests: bool,
    is_at_rest: bool,
}

impl WriteBuffer {
    /// Creates an empty buffer for one partition of the store.
    pub fn new(store: Arc<Store>, partition: u16) -> Self {
        let (runs, changed, definitions, batch) = Default::default();
        Self {
            store,
            partition,
            runs,
            cached_bytes: 0,
            large_runs: VecDeque::new(),
            changed,
            staged_bytes: 0,
            carried: Vec::new(),
            definitions,
            outputs: StagedOutputs::default(),
            threads: BTreeMap::new(),
            rows: BTreeMap::new(),
            schedules: BTreeMap::new(),
            expired_snapshots: Vec::new(),
            payloads: Vec::new(),
            has_recorded_key: false,
            batch,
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
        if let Some(slot) = self.runs.get_mut(run_id) {
            return Ok(slot.run.take());
        }
        let (run, cost) = self.store.load(run_id)?.unzip();
        let entries = run.as_ref().map(IndexEntries::of);
        let cost = cost.unwrap_or_default();
        let has_requests = run.as_ref().is_some_and(has_requests);
        let slot = CachedRun { entries, cost, has_requests, ..CachedRun::default() };
        self.runs.insert(run_id.to_owned(), Box::new(slot));
        Ok(run)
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
        f: impl FnOnce(&mut CachedRun),
    ) {
        let Some(slot) = self.runs.get_mut(id) else { return };
        slot.run = run;
        if changes {
            self.staged_bytes -= slot.staged.bytes.len();
            f(slot);
            self.staged_bytes += slot.staged.bytes.len();
            if !std::mem::replace(&mut slot.is_changed, true) {
                self.changed.push(id.to_owned());
            }
        } else if !slot.is_changed && slot.cached_bytes.is_none() {
            self.runs.remove(id);
        }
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
            && self.changed.is_empty()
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
        let slots = self.changed.iter().filter_map(|run_id| self.runs.get(run_id));
        slots.filter_map(|slot| Some((slot.run.as_ref()?, group::split(&slot.staged.bytes))))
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
        let seals = !(self.changed.is_empty()
            && self.definitions.is_empty()
            && self.threads.is_empty()
            && self.rows.is_empty()
            && self.schedules.is_empty()
            && outputs.added.is_empty());
        let exclusive =
            (!outputs.expired.is_empty()).then(|| self.store.collector.lock_exclusive());
        let shared = exclusive.is_none().then(|| self.store.collector.lock_shared());
        let mut writer = ValueWriter::new(&self.store, &mut self.batch);
        for run_id in &self.changed {
            let Some(slot) = self.runs.get_mut(run_id) else { continue };
            events += slot.staged.count;
            slot.write(&self.store, self.partition, &mut writer)?;
        }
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

        for run_id in self.changed.drain(..) {
            let Some(slot) = self.runs.get_mut(&run_id) else { continue };
            if let Some(run) = &slot.run {
                let Seen { has_requests, is_at_rest } = slot.seen;
                if std::mem::replace(&mut slot.has_requests, has_requests) || has_requests {
                    self.store.request_counts.update(self.partition, run);
                }
                written(WrittenRun { id: &run_id, run, is_at_rest });
            }
            if slot.cached_bytes == Some(0) {
                self.large_runs.retain(|(large, _)| *large != run_id);
            }
            self.cached_bytes -= slot.cached_bytes.unwrap_or(0);
            let bytes = slot.cost.snapshot_bytes + slot.cost.event_bytes;
            if slot.entries.as_ref().is_some_and(IndexEntries::has_attempts_in_flight)
                && self.cached_bytes + bytes <= MAX_CACHED_BYTES
            {
                slot.cached_bytes = Some(bytes);
                self.cached_bytes += bytes;
            } else if bytes >= LARGE_RUN_BYTES
                && slot.run.as_ref().is_some_and(|it| !it.has_ended())
            {
                slot.cached_bytes = Some(0);
                self.large_runs.push_back((run_id, bytes));
            } else {
                self.runs.remove(&run_id);
            }
        }
        self.evict_large_runs();
        self.definitions.clear();
        self.carried.clear();
        self.expired_snapshots.clear();
        self.staged_bytes = 0;
        Ok(events)
    }

    /// The latest large run always stays, whatever its size.
    fn evict_large_runs(&mut self) {
        let bytes = |runs: &VecDeque<(String, usize)>| runs.iter().map(|it| it.1).sum::<usize>();
        while (self.large_runs.len() > MAX_LARGE_RUNS
            || self.large_runs.len() > 1 && bytes(&self.large_runs) > MAX_CACHED_BYTES)
            && let Some((run_id, _)) = self.large_runs.pop_front()
        {
            self.runs.remove(&run_id);
        }
    }
}

fn is_summary(run: &Run) -> bool {
    run.tier == Some(Tier::Summary)
}

fn has_requests(run: &Run) -> bool {
    run.open_requests().next().is_some()
}

impl CachedRun {
    fn write(&mut self, store: &Store, partition: u16, writer: &mut ValueWriter) -> Result<()> {
        let Some(run) = &self.run else { return Ok(()) };
        let staged = std::mem::take(&mut self.staged);
        self.cost.events += staged.count;
        self.cost.event_bytes += staged.bytes.len();
        if let Some(tier) = &run.tier {
            if matches!(tier, Tier::Archived(_)) {
                writer.batch.put(keys::HAS_ARCHIVED, []);
            }
            for entry in store.scan(EVENTS, &keys::events_of(run.started_at_ms, &run.id), None) {
                writer.batch.delete_cf(store.family(EVENTS), entry?.0);
            }
        } else {
            for (last_seq, piece) in staged.pieces(0) {
                writer.put(EVENTS, &keys::events(run.started_at_ms, &run.id, last_seq), piece)?;
            }
        }

        // A large run gets a new snapshot only once its events cost about as much to load.
        let LoadCost { snapshot_bytes, events, event_bytes } = self.cost;
        let is_due = self.is_restored
            || run.has_ended()
            || (events >= EVENTS_PER_SNAPSHOT || event_bytes >= BYTES_PER_SNAPSHOT)
                && event_bytes + events * APPLY_COST_BYTES >= snapshot_bytes / 2;
        let key = || keys::run(run.started_at_ms, &run.id);
        if is_due {
            let snapshot = run.snapshot();
            self.cost = LoadCost { snapshot_bytes: snapshot.len(), ..LoadCost::default() };
            writer.put(RUNS, &key(), &snapshot)?;
        } else if self.entries.is_none() {
            writer.batch.put_cf(store.family(RUNS), key(), []);
        }
        let bytes = self.cost.snapshot_bytes + self.cost.event_bytes;
        if bytes >= SINGLE_RECORD_BYTES
            && store.get(INDEXES, &keys::peak_size(&run.id))? < Some(bytes)
        {
            writer.batch.put(keys::peak_size(&run.id), encode(&bytes));
        }
        if self.entries.is_none() {
            writer.batch.put_cf(store.family(IDS), &run.id, encode(&run.started_at_ms));
        }
        self.entries.get_or_insert_default().update(run, partition, writer.batch);
        self.seen = Seen { has_requests: has_requests(run), is_at_rest: run.is_at_rest() };
        self.is_changed = false;
        self.is_restored = false;
        Ok(())
    }
}
