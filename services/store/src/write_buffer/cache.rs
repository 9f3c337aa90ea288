//! Holds a partition's changed runs until they are written, and keeps the busy ones afterwards.

use std::collections::VecDeque;

use ahash::HashMap;
use belay_core::Run;

use super::cached_run::CachedRun;
use crate::Store;
use crate::error::Result;

/// This counts the stored size of runs. In memory they take about twice that.
const MAX_CACHED_BYTES: usize = 12 << 20;
/// The latest runs of this size stay cached even while they wait, since reloading such a run for
/// each of its commands would take quadratic time.
const LARGE_RUN_BYTES: usize = 64 << 10;
const MAX_LARGE_RUNS: usize = 8;

#[derive(Default)]
pub(super) struct RunCache {
    runs: HashMap<String, Box<CachedRun>>,
    cached_bytes: usize,
    /// The ids and sizes of the cached large runs, most recently written last.
    large_runs: VecDeque<(String, usize)>,
    changed: Vec<String>,
}

impl RunCache {
    pub fn get(&self, run_id: &str) -> Option<&CachedRun> {
        self.runs.get(run_id).map(Box::as_ref)
    }

    /// Takes a run out of its slot, or loads it.
    pub fn take(&mut self, run_id: &str, store: &Store) -> Result<Option<Run>> {
        if let Some(slot) = self.runs.get_mut(run_id) {
            return Ok(slot.run.take());
        }
        let (slot, run) = CachedRun::load(store, run_id)?;
        self.runs.insert(run_id.to_owned(), Box::new(slot));
        Ok(run)
    }

    /// Puts a run back, and calls `stage` if it changes. Returns the size of the events that adds.
    pub fn put(
        &mut self,
        run_id: &str,
        run: Option<Run>,
        changes: bool,
        stage: impl FnOnce(&mut CachedRun),
    ) -> usize {
        let Some(slot) = self.runs.get_mut(run_id) else { return 0 };
        slot.run = run;
        if !changes {
            if !slot.is_changed && slot.cached_bytes.is_none() {
                self.runs.remove(run_id);
            }
            return 0;
        }
        let bytes_before = slot.staged.bytes.len();
        stage(slot);
        if !std::mem::replace(&mut slot.is_changed, true) {
            self.changed.push(run_id.to_owned());
        }
        slot.staged.bytes.len() - bytes_before
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Lists the changed runs, in the order of their first changes.
    pub fn changed(&self) -> impl Iterator<Item = &CachedRun> {
        self.changed.iter().filter_map(|run_id| self.get(run_id))
    }

    pub fn try_for_each_changed(
        &mut self,
        mut visit: impl FnMut(&mut CachedRun) -> Result<()>,
    ) -> Result<()> {
        for run_id in &self.changed {
            self.runs.get_mut(run_id).map_or(Ok(()), |slot| visit(slot))?;
        }
        Ok(())
    }

    /// Call this once the changed runs are written. It shows each to `written`, and then keeps or
    /// evicts it.
    pub fn drain_changed(&mut self, mut written: impl FnMut(&str, &mut CachedRun)) {
        for run_id in self.changed.drain(..) {
            let Some(slot) = self.runs.get_mut(&run_id) else { continue };
            written(&run_id, slot);
            if slot.cached_bytes == Some(0) {
                self.large_runs.retain(|(large, _)| *large != run_id);
            }
            self.cached_bytes -= slot.cached_bytes.unwrap_or(0);
            let bytes = slot.stored_bytes();
            if slot.has_attempts_in_flight() && self.cached_bytes + bytes <= MAX_CACHED_BYTES {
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
