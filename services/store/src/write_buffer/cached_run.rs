//! One run in a write buffer, and what is written of it: events, a snapshot and index entries.

use belay_core::{Run, Tier};

use crate::Store;
use crate::chunks::ValueWriter;
use crate::error::Result;
use crate::group::Group;
use crate::index_entries::IndexEntries;
use crate::keys::{self, EVENTS, IDS, INDEXES, RUNS};
use crate::store::{LoadCost, encode};

/// Only events are committed. A snapshot bounds how many must be applied to load a run.
const EVENTS_PER_SNAPSHOT: usize = 64;
const BYTES_PER_SNAPSHOT: usize = 4 << 20;
/// Applying an event costs about as much as reading this much more of a snapshot.
const APPLY_COST_BYTES: usize = 256;
/// The snapshot of a smaller run always fits in one record, which its summary then replaces.
const SINGLE_RECORD_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct CachedRun {
    /// This is `None` while the run is taken out, and for an id that has no run.
    pub run: Option<Run>,
    /// This is `None` until the store has the run.
    entries: Option<IndexEntries>,
    cost: LoadCost,
    pub staged: Group,
    pub is_changed: bool,
    /// Whether the run had open requests when it was last written.
    pub has_requests: bool,
    /// What the write in progress saw of the run. Asking again afterwards would cost as much as the
    /// write, since the run has left the processor's cache by then.
    pub seen: Seen,
    /// The run came from a snapshot, so the stored events do not lead to its state.
    pub is_restored: bool,
    /// The run's share of the cache, or `None` if it is held only for this batch.
    pub cached_bytes: Option<usize>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Seen {
    pub has_requests: bool,
    pub is_at_rest: bool,
}

impl CachedRun {
    /// Loads a run, and returns it beside the slot that it is to be put back into.
    pub fn load(store: &Store, run_id: &str) -> Result<(Self, Option<Run>)> {
        let (run, cost) = store.load(run_id)?.unzip();
        let entries = run.as_ref().map(IndexEntries::of);
        let cost = cost.unwrap_or_default();
        let has_requests = run.as_ref().is_some_and(has_requests);
        Ok((Self { entries, cost, has_requests, ..Self::default() }, run))
    }

    /// Returns how much would be read to load the run again.
    pub fn stored_bytes(&self) -> usize {
        self.cost.snapshot_bytes + self.cost.event_bytes
    }

    pub fn has_attempts_in_flight(&self) -> bool {
        self.entries.as_ref().is_some_and(IndexEntries::has_attempts_in_flight)
    }

    /// Adds the run's changes to the writer's batch.
    pub fn write(&mut self, store: &Store, partition: u16, writer: &mut ValueWriter) -> Result<()> {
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
                && event_bytes + events * APPLY_COST_BYTES >= snapshot_bytes;
        let key = || keys::run(run.started_at_ms, &run.id);
        if is_due {
            let snapshot = run.snapshot();
            self.cost = LoadCost { snapshot_bytes: snapshot.len(), ..LoadCost::default() };
            writer.put(RUNS, &key(), &snapshot)?;
        } else if self.entries.is_none() {
            writer.batch.put_cf(store.family(RUNS), key(), []);
        }
        let bytes = self.stored_bytes();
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

fn has_requests(run: &Run) -> bool {
    run.open_requests().next().is_some()
}
