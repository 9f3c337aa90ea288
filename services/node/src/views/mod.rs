//! Reading runs and workflows.

mod agents;
mod erasures;
mod forks;
mod history;
mod list;
mod pace;
mod redo;
mod scan;
mod threads;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use belay_core::history::{EventView, History};
use belay_core::shared_row::SharedRow;
use belay_core::{Refusal, Run, RunLine, Secrets};
use belay_orchestrator::ClusterStore;
use belay_orchestrator::cluster_store::Depth;
use belay_protocol::Millis;
use belay_spec::Plan;
use belay_spec::plan::PUBLISH_AGENT;
use belay_store::{RunKey, Store};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::Error;

pub use agents::AgentView;
pub(crate) use forks::{FORK_OF, fork_row};
pub use list::{ListOptions, RunPage};
pub use pace::{Pace, QueueDepth};
pub(crate) use redo::REJECTED;
pub use redo::RedoSelection;
pub use scan::{ExportOptions, Pagination, Plans, ReplayResult, ScanPage};
pub use threads::{ThreadLine, ThreadOptions, ThreadView};

/// The most runs or events in one page.
pub const MAX_PAGE: usize = 500;

/// One page of a list.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Page<T, Cursor> {
    pub lines: Vec<T>,
    /// Pass this as `after` for the next page. It is null on the last.
    pub next: Option<Cursor>,
}

/// A run's line, with its workflow, its state and its times.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Run")]
pub struct RunView {
    #[serde(flatten)]
    pub line: RunLine,
    pub workflow: String,
    pub state: String,
    pub started_at_ms: Millis,
    pub updated_at_ms: Millis,
    /// When the first run of its chain started. Only a redo has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_started_at_ms: Option<Millis>,
    /// A few words of the input. Only a brief list has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
    /// The id of the run's trace, which is also in its log lines.
    pub trace_id: String,
}

/// What a form or a reader of files needs to know about a workflow.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Workflow")]
pub struct WorkflowView {
    pub name: String,
    pub version: String,
    pub description: Option<String>,
    /// The agents that it can call.
    pub agents: Vec<String>,
    pub input_schema: Option<Value>,
    /// Its `key`, as it is written.
    pub key: Option<Value>,
    /// The fields of the input that its expressions name.
    pub input_fields: Vec<String>,
    /// The columns that `belay run --csv` prints by default.
    pub csv_columns: Vec<String>,
    /// The fields of its output, or none if some ending does not list them.
    pub output_fields: Vec<String>,
    /// JSON pointers to the sensitive values of its input.
    pub sensitive: Vec<String>,
}

impl WorkflowView {
    /// Describes the workflow of a plan.
    pub fn of(plan: &Plan) -> Self {
        let written = &plan.definition().value()["workflows"][plan.workflow()];
        let states = written["states"].as_array().into_iter().flatten();
        let outputs: Option<Vec<_>> =
            states.filter_map(|state| state.get("output")).map(Value::as_object).collect();
        let fields: Map<_, _> = outputs.into_iter().flatten().flat_map(Map::clone).collect();
        Self {
            csv_columns: Vec::deserialize(&written["csv_columns"]).unwrap_or_default(),
            output_fields: fields.into_iter().map(|(name, _)| name).collect(),
            name: plan.workflow().to_owned(),
            version: written["version"].as_str().unwrap_or_default().to_owned(),
            description: written["description"].as_str().map(str::to_owned),
            agents: plan.agents.keys().filter(|name| *name != PUBLISH_AGENT).cloned().collect(),
            input_schema: plan.input_schema().map(|schema| schema.source().clone()),
            key: written.get("key").cloned(),
            input_fields: plan.input_fields().into_iter().map(str::to_owned).collect(),
            sensitive: plan.sensitive().to_vec(),
        }
    }
}

impl From<Run> for RunView {
    fn from(run: Run) -> Self {
        let line = run.line();
        let state = run.state().to_owned();
        Self {
            line,
            state,
            trace_id: run.trace_id().to_string(),
            workflow: run.workflow,
            started_at_ms: run.started_at_ms,
            updated_at_ms: run.updated_at_ms,
            first_started_at_ms: run.supersedes.map(|it| it.first_started_at_ms),
            excerpt: None,
        }
    }
}

/// Reads runs from a store, with their sensitive values masked.
#[derive(Clone)]
pub struct Views {
    store: Option<ClusterStore>,
    forked_in_format_1: Arc<OnceLock<HashSet<String>>>,
}

impl Views {
    /// Without a store, the views show that nothing has run yet.
    pub fn new(store: Option<Arc<Store>>) -> Self {
        Self { store: store.map(ClusterStore::local), forked_in_format_1: Arc::default() }
    }

    pub(crate) fn of(store: ClusterStore) -> Self {
        Self { store: Some(store), forked_in_format_1: Arc::default() }
    }

    /// Returns views that have these runs at hand, as they are now. Use it before reading many runs
    /// one by one, since other nodes may keep them.
    pub fn prefetched<'a>(
        &self,
        run_ids: impl IntoIterator<Item = &'a str>,
        depth: Depth,
    ) -> Result<Self, Error> {
        let store = self.store().map(|store| store.prefetched(run_ids, depth)).transpose()?;
        Ok(Self { store, forked_in_format_1: self.forked_in_format_1.clone() })
    }

    /// Describes one run.
    pub fn run(&self, run_id: &str) -> Result<RunView, Error> {
        self.find(run_id).map(|(_, run)| run.into())
    }

    /// Whether the run will have no more events.
    pub fn has_ended(&self, run_id: &str) -> Result<bool, Error> {
        self.find(run_id).map(|(_, run)| run.has_ended())
    }

    /// Reads one page of a run's history.
    pub fn events(
        &self,
        run_id: &str,
        after_seq: i64,
        limit: usize,
    ) -> Result<Page<EventView, i64>, Error> {
        let (store, run) = self.find(run_id)?;
        let lines = masked_events(store, &run, after_seq, limit.clamp(1, MAX_PAGE))?;
        let next = lines.last().map(|last| last.seq).filter(|seq| *seq < run.seq);
        Ok(Page { lines, next })
    }

    /// Every secret that a run has had, and the number of the event up to which that holds.
    pub(crate) fn secrets(&self, run_id: &str) -> Result<(Secrets, i64), Error> {
        let (store, run) = self.find(run_id)?;
        let events = if run.has_secrets { store.events(&run, 1, usize::MAX)? } else { Vec::new() };
        Ok((History::new(&events, None).secrets, run.seq))
    }

    fn store(&self) -> Option<&ClusterStore> {
        self.store.as_ref()
    }

    /// Reads the shared rows whose keys have a prefix, from each partition that a node answers for.
    pub(crate) fn shared_rows<T: DeserializeOwned>(
        &self,
        prefix: &str,
    ) -> Result<Vec<SharedRow<T>>, Error> {
        Ok(self.store().map(|store| store.all_rows(prefix)).transpose()?.unwrap_or_default())
    }

    fn listing(&self, run_id: Option<&str>) -> Result<Option<RunKey>, Error> {
        let run = run_id.map(|run_id| self.find(run_id)).transpose()?;
        Ok(run.map(|(_, run)| (run.started_at_ms, run.id)))
    }

    fn find(&self, run_id: &str) -> Result<(&ClusterStore, Run), Error> {
        let missing = || Error::from(Refusal::NoSuchRun(run_id.to_owned()));
        let store = self.store().ok_or_else(missing)?;
        Ok((store, store.run(run_id).map_err(Error::unavailable)?.ok_or_else(missing)?))
    }
}

fn masked_events(
    store: &ClusterStore,
    run: &Run,
    after_seq: i64,
    limit: usize,
) -> Result<Vec<EventView>, Error> {
    if !run.has_secrets {
        let events = store.events(run, after_seq.saturating_add(1), limit)?;
        return Ok(events.iter().map(EventView::unmasked).collect());
    }
    let all = store.events(run, 1, usize::MAX)?;
    let history = History::new(&all, None);
    let page = all.iter().filter(|it| it.seq > after_seq);
    Ok(page.take(limit).map(|event| history.event(event)).collect())
}
