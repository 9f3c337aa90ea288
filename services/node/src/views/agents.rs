//! The project's agents: their contracts, and how their latest calls went.

use std::collections::BTreeMap;

use belay_core::history::AttemptSummary;
use belay_orchestrator::cluster_store::Depth;
use belay_protocol::Millis;
use belay_spec::{Contract, Runner};
use belay_store::{Filter, Order};
use belay_worker::PoolStatus;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::Views;
use crate::error::Error;

/// Health is read from this many histories, since only histories cover the workers on other nodes.
const RECENT_RUNS: usize = 200;
const MAX_EVENTS: i64 = 50_000;

/// An agent's contract, its processes and its health.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Agent")]
pub struct AgentView {
    /// The contract without its `run`, whose addresses and arguments may hold secrets.
    #[schemars(with = "serde_json::Map<String, Value>")]
    contract: Value,
    runner: RunnerKind,
    /// The agent's processes on this node.
    pool: Option<PoolStatus>,
    recent: Health,
}

/// How Belay runs an agent. It does not run one that is `outside`.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RunnerKind {
    Command,
    Builtin,
    Http,
    Llm,
    Mcp,
    Remote,
    Outside,
}

/// How an agent's attempts went in the cluster's newest 200 runs that the caller may see.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "AgentHealth")]
pub struct Health {
    attempts: usize,
    failures: usize,
    median_ms: Option<Millis>,
    last_at_ms: Option<Millis>,
    last_failure: Option<AttemptSummary>,
}

impl AgentView {
    /// Describes an agent, and leaves out how it is started.
    pub fn new(contract: &Contract, pool: Option<PoolStatus>, recent: Health) -> Self {
        let runner = match &contract.run {
            Some(Runner { builtin: Some(_), .. }) => RunnerKind::Builtin,
            Some(Runner { http: Some(_), .. }) => RunnerKind::Http,
            Some(Runner { llm: Some(_), .. }) => RunnerKind::Llm,
            Some(Runner { mcp: Some(_), .. }) => RunnerKind::Mcp,
            Some(Runner { remote: true, .. }) => RunnerKind::Remote,
            Some(_) => RunnerKind::Command,
            None => RunnerKind::Outside,
        };
        Self { contract: json!(Contract { run: None, ..contract.clone() }), runner, pool, recent }
    }
}

impl Views {
    /// Sums up each agent's attempts in the newest runs that match.
    pub fn health(&self, filter: &Filter) -> Result<BTreeMap<String, Health>, Error> {
        let mut outcomes = BTreeMap::<_, Vec<_>>::new();
        let mut events_left = MAX_EVENTS;
        let Some(store) = self.store() else { return Ok(BTreeMap::new()) };
        let recent = store.search(filter, Order::Newest, None, RECENT_RUNS)?;
        let store = store.prefetched(recent.iter().map(|(_, id)| id.as_str()), Depth::History)?;
        for (_, run_id) in recent {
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
