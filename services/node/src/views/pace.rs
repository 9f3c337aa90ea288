//! What holds work back: pauses, rate limits and queues.

use std::collections::BTreeMap;

use belay_core::order::{Lane, Pause};
use belay_protocol::Millis;
use belay_spec::Contract;
use belay_store::QueueId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Views;
use crate::error::Error;

/// The pauses, rate limits and queues of the whole log.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Pace {
    pub pauses: Vec<Pause>,
    pub limits: Vec<RateLimitView>,
    pub queues: Vec<QueueDepth>,
}

/// A rate limit, and the agents that share it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RateLimitView {
    pub name: String,
    /// The rate as it is written, such as `5/s`.
    pub rate: String,
    pub calls_per_second: f64,
    pub agents: Vec<String>,
}

/// The runs of one workflow and priority that wait for the same thing.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct QueueDepth {
    /// It is `key`, `start` for a run that is paused or only submitted, or `agent`.
    pub waits_for: String,
    /// The agent that they have a call queued for.
    pub agent: Option<String>,
    pub workflow: String,
    pub priority: u32,
    pub runs: usize,
    pub oldest_started_at_ms: Millis,
}

impl Views {
    /// Lists the pauses and the queues, and the rate limits of these contracts.
    pub fn pace<'a>(
        &self,
        contracts: impl IntoIterator<Item = &'a Contract>,
    ) -> Result<Pace, Error> {
        let mut limits = BTreeMap::new();
        for contract in contracts {
            let Some((name, rate)) = contract.rate() else { continue };
            let new = || RateLimitView {
                name: name.to_owned(),
                rate: rate.text.clone(),
                calls_per_second: rate.per_second(),
                agents: Vec::new(),
            };
            limits.entry(name).or_insert_with(new).agents.push(contract.name.clone());
        }
        let mut queues = BTreeMap::new();
        for (id, runs, oldest_ms) in self.store().map_or(Ok(Vec::new()), |it| it.count_queued())? {
            let depth = queues.entry(id.clone()).or_insert_with(|| QueueDepth::empty(id));
            depth.runs += runs;
            depth.oldest_started_at_ms = depth.oldest_started_at_ms.min(oldest_ms);
        }
        Ok(Pace {
            pauses: self.pauses()?.into_iter().filter(|pause| pause.is_paused).collect(),
            limits: limits.into_values().collect(),
            queues: queues.into_values().collect(),
        })
    }

    /// Gives the latest pause or resumption of all that has ever been paused.
    pub(crate) fn pauses(&self) -> Result<Vec<Pause>, Error> {
        let mut all: Vec<Pause> =
            self.store().map_or(Ok(Vec::new()), |it| it.all_rows(Pause::ROWS))?;
        all.sort_by_key(|pause| (pause.at_ms, pause.is_paused));
        let latest: BTreeMap<_, _> =
            all.into_iter().map(|pause| (pause.row_key(), pause)).collect();
        Ok(latest.into_values().collect())
    }
}

impl QueueDepth {
    fn empty(QueueId { lane, priority, workflow }: QueueId) -> Self {
        let (waits_for, agent) = match lane {
            Lane::Key => ("key", None),
            Lane::Start => ("start", None),
            Lane::Agent(agent) => ("agent", Some(agent)),
        };
        let waits_for = waits_for.to_owned();
        Self { waits_for, agent, workflow, priority, runs: 0, oldest_started_at_ms: Millis::MAX }
    }
}
