//! The heads of a partition's queues. Only the first runs of each are in memory; the store has all.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::order::Lane;
use belay_store::{QueueId, QueuePlace, Rank, StoreError, WriteBuffer};

const PAGE: usize = 1024;

pub(super) struct Queues {
    heads: BTreeMap<QueueId, Head>,
    /// Whether the store's queues are loaded. If not, only runs that a command names go on.
    loads_from_store: bool,
}

#[derive(Default)]
pub(super) struct Head {
    pub ranks: BTreeSet<Rank>,
    /// Later runs than this may be only in the store. It is `None` if all are here.
    horizon: Option<Rank>,
}

impl Queues {
    pub fn new(buffer: &WriteBuffer, loads_from_store: bool) -> Result<Self, StoreError> {
        let mut queues = Self { heads: BTreeMap::new(), loads_from_store };
        for id in buffer.store().queue_ids(buffer.partition())? {
            if loads_from_store && queues.serves(&id) {
                queues.heads.insert(id, Head { horizon: Some(Rank::default()), ..Head::default() });
            }
        }
        Ok(queues)
    }

    /// A key releases its own runs, and only an engine that takes up all runs begins deferred ones.
    fn serves(&self, id: &QueueId) -> bool {
        match id.lane {
            Lane::Key => false,
            Lane::Start => self.loads_from_store,
            Lane::Agent(_) => true,
        }
    }

    /// Loads more runs where few are left. Call it between batches, when the store has every change.
    pub fn refill(&mut self, buffer: &WriteBuffer) -> Result<(), StoreError> {
        for (id, head) in self.heads.iter_mut().filter(|(_, head)| head.ranks.len() < PAGE / 2) {
            let Some(horizon) = &head.horizon else { continue };
            let page = buffer.store().queued(buffer.partition(), id, horizon, PAGE)?;
            head.horizon = page.get(PAGE - 1).cloned();
            head.ranks.extend(page);
        }
        self.heads.retain(|_, head| !head.is_finished());
        Ok(())
    }

    pub fn insert(&mut self, QueuePlace { queue, rank }: QueuePlace) {
        if !self.serves(&queue) {
            return;
        }
        let head = self.heads.entry(queue).or_default();
        if head.horizon.as_ref().is_none_or(|horizon| rank <= *horizon) {
            head.ranks.insert(rank);
        }
        if self.loads_from_store && head.ranks.len() > 2 * PAGE {
            head.ranks.pop_last();
            head.horizon = head.ranks.last().cloned();
        }
    }

    pub fn remove(&mut self, QueuePlace { queue, rank }: &QueuePlace) {
        if self.heads.get_mut(queue).is_some_and(|it| it.ranks.remove(rank) && it.is_finished()) {
            self.heads.remove(queue);
        }
    }

    /// Lists the queues that may have runs.
    pub fn iter(&self) -> impl Iterator<Item = (&QueueId, &Head)> {
        self.heads.iter()
    }
}

impl Head {
    fn is_finished(&self) -> bool {
        self.ranks.is_empty() && self.horizon.is_none()
    }
}
