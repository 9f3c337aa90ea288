//! The project's agents: their contracts, and how their latest calls went.

use std::collections::BTreeMap;

use belay_core::history::AttemptSummary;
use belay_protocol::Millis;
use belay_spec::{Contract, Runner};
use belay_store::{Filter, Order};
use belay_worker::PoolStatus;
use serde::Serialize;
use serde_json::{Value, json};

use super::Views;
use crate::error::Error;

/// Health is read from histories, since only they cover the workers on other nodes.
const RECENT_RUNS: usize = 200;
const MAX_EVENTS: i64 = 50_000;

#[derive(Serialize)]
pub struct AgentView {
    /// Without `run`, whose addresses and arguments may hold secrets.
    contract: Value,
    runner: &'static str,
    /// On this node.
    pool: Option<PoolStatus>,
    recent: Health,
}

#[derive(Default, Serialize)]
pub struct Health {
    attempts: usize,
    failures: usize,
    median_ms: Option<Millis>,
    last_at_ms: Option<Millis>,
    last_failure: Option<AttemptSummary>,
}

impl AgentView {
    pub fn new(contract: &Contract, pool: Option<PoolStatus>, recent: Health) -> Self {
        let runner = match &contract.run {
            Some(Runner { builtin: Some(_), .. }) => "builtin",
            Some(Runner { http: Some(_), .. }) => "http",
            Some(Runner { llm: Some(_), .. }) => "llm",
            Some(Runner { mcp: Some(_), .. }) => "mcp",
            Some(_) => "command",
            None => "outside",
        };
        Self { contract: json!(Contract { run: None, ..contract.clone() }), runner, pool, recent }
    }
}

impl Views {
    /// By agent, over the attempts of the newest runs.
    pub fn health(&self) -> Result<BTreeMap<String, Health>, Error> {
        let mut outcomes = BTreeMap::<_, Vec<_>>::new();
        let mut events_left = MAX_EVENTS;
        let Some(store) = self.store() else { return Ok(BTreeMap::new()) };
        for (_, run_id) in store.search(&Filter::default(), Order::Newest, None, RECENT_RUNS)? {
            let run = store.local_run(&run_id)?;
            let Some(run) = run.filter(|run| run.tier.is_none() && run.seq <= events_left) else {
                continue;
            };
            events_left -= run.seq;
            let events = store.events(&run, 1, usize::MAX)?;
            for outcome in belay_core::history::History::new(&events, None).outcomes() {
                outcomes.entry(outcome.agent.clone()).or_default().push(outcome);
            }
        }
        Ok(outcomes.into_iter().map(|(agent, all)| (agent, Health::of(all))).collect())
    }
}

impl Health {
    fn of(mut all: Vec<AttemptSummary>) -> Self {
        all.sort_by_key(|outcome| outcome.duration_ms);
        let attempts = all.len();
        let median_ms = all.get(all.len() / 2).map(|it| it.duration_ms);
        let last_at_ms = all.iter().map(|outcome| outcome.at_ms).max();
        all.retain(|outcome| outcome.error.is_some());
        let failures = all.len();
        let last_failure = all.into_iter().max_by_key(|it| it.at_ms);
        Self { attempts, failures, median_ms, last_at_ms, last_failure }
    }
}
