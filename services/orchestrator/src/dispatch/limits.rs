//! How many calls each agent can take, and how often. These come from today's project, and not
//! from the definition that a run is pinned to.

use std::sync::{Arc, PoisonError, RwLock};

use ahash::HashMap;
use belay_spec::Contract;

/// The limits of all agents. An agent that is not listed has none.
#[derive(Default)]
pub struct Limits {
    pub(super) agents: HashMap<String, AgentLimits>,
    /// How many partitions share the workers.
    pub(super) partitions: usize,
}

pub(super) struct AgentLimits {
    pub slots: Slots,
    pub rate: Option<RateLimit>,
}

#[derive(Clone, Copy)]
pub(super) enum Slots {
    /// The workers can hold this many calls in all.
    Known(usize),
    /// Remote workers, or consumers outside Belay, serve the agent.
    Unknown,
    /// Its calls are never held for lack of room.
    Unbounded,
}

pub(super) struct RateLimit {
    pub name: String,
    pub interval_us: i64,
}

/// The limits as a node keeps them up to date for its engines.
#[derive(Clone, Default)]
pub struct SharedLimits(Arc<RwLock<Arc<Limits>>>);

impl Limits {
    /// Works out the limits of these contracts, if each of the workers has a pool for each.
    pub fn of<'a>(
        contracts: impl IntoIterator<Item = &'a Contract>,
        workers: usize,
        partitions: usize,
    ) -> Self {
        let limits_of = |contract: &Contract| {
            let slots = match &contract.run {
                None => Slots::Unknown,
                Some(runner) if runner.remote => Slots::Unknown,
                // A run that has a session must get past the runs that wait for one.
                Some(runner) if runner.max_sessions().is_some() => Slots::Unbounded,
                Some(runner) => {
                    let each =
                        usize::from(runner.pool.get()) * usize::from(runner.concurrency.get());
                    Slots::Known(each * workers.max(1))
                }
            };
            let rate = (contract.rate()).map(|(name, rate)| RateLimit {
                name: name.to_owned(),
                interval_us: rate.interval_us,
            });
            (contract.name.clone(), AgentLimits { slots, rate })
        };
        Self { agents: contracts.into_iter().map(limits_of).collect(), partitions }
    }

    /// Sets how many calls an agent's workers can hold in all.
    pub fn set_slots(&mut self, agent: &str, slots: usize) {
        self.agents
            .get_mut(agent)
            .into_iter()
            .for_each(|limits| limits.slots = Slots::Known(slots));
    }

    pub(super) fn slots(&self, agent: &str) -> Slots {
        self.agents.get(agent).map_or(Slots::Unbounded, |limits| limits.slots)
    }

    pub(super) fn rate(&self, agent: &str) -> Option<&RateLimit> {
        self.agents.get(agent)?.rate.as_ref()
    }
}

impl SharedLimits {
    /// Replaces the limits. Each engine takes them up with its next batch.
    pub fn set(&self, limits: Limits) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(limits);
    }

    pub(super) fn get(&self) -> Arc<Limits> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
