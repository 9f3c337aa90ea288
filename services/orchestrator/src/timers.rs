//! The times at which runs wake by themselves. Only the soonest are in memory; the store has all.

use std::collections::BTreeSet;

use belay_protocol::Millis;
use belay_store::{StoreError, WriteBuffer};

const PAGE: usize = 4096;

type Timer = (Millis, String);

pub(crate) struct Timers {
    soonest: BTreeSet<Timer>,
    /// The last timer in memory when later ones are only in the store, or `None` if all are here.
    horizon: Option<Timer>,
    /// Whether the store's timers are loaded. If not, only runs that a command names will wake.
    loads_from_store: bool,
}

impl Timers {
    pub fn from_store() -> Self {
        Self { soonest: BTreeSet::new(), horizon: Some((0, String::new())), loads_from_store: true }
    }

    pub fn in_memory_only() -> Self {
        Self { soonest: BTreeSet::new(), horizon: None, loads_from_store: false }
    }

    /// Loads more timers if few are left. Call it between batches, when the store has every change.
    pub fn refill(&mut self, buffer: &WriteBuffer) -> Result<(), StoreError> {
        if let Some(horizon) = self.horizon.as_ref().filter(|_| self.soonest.len() < PAGE / 4) {
            let page = buffer.store().timers(buffer.partition(), Some(horizon), PAGE)?;
            self.horizon = page.last().filter(|_| page.len() == PAGE).cloned();
            self.soonest.extend(page);
        }
        Ok(())
    }

    pub fn set(&mut self, due_ms: Millis, run_id: &str) {
        let timer = (due_ms, run_id.to_owned());
        if self.horizon.as_ref().is_none_or(|horizon| timer <= *horizon) {
            self.soonest.insert(timer);
        }
        if self.loads_from_store && self.soonest.len() > 2 * PAGE {
            self.soonest.pop_last();
            self.horizon = self.soonest.last().cloned();
        }
    }

    pub fn clear(&mut self, due_ms: Millis, run_id: &str) {
        self.soonest.remove(&(due_ms, run_id.to_owned()));
    }

    /// Returns a time before which no timer is due.
    pub fn next_due_ms(&self) -> Millis {
        self.soonest.first().or(self.horizon.as_ref()).map_or(Millis::MAX, |(due_ms, _)| *due_ms)
    }

    pub fn take_due(&mut self, now_ms: Millis) -> Option<String> {
        self.soonest.first().filter(|(due_ms, _)| *due_ms <= now_ms)?;
        self.soonest.pop_first().map(|(_, run_id)| run_id)
    }
}
