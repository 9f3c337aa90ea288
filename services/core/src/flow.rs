//! Where a workflow stands, which a run keeps and the event of a rewind carries.

use std::collections::{BTreeMap, BTreeSet};

use belay_protocol::workspace::Workspace;
use belay_protocol::{Json, Millis, StepError, is_default};
use belay_spec::expr::{ByName, Variables};
use serde::{Deserialize, Serialize};

/// A workflow in progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub workflow: String,
    pub input: Json,
    /// This is empty before the first state.
    pub state: String,
    pub phase: FlowPhase,
    pub visits: ByName<u32>,
    /// How many states have been entered, which `max_steps` limits.
    pub entered: u32,
    pub results: ByName<Json>,
    pub error: Option<StepError>,
    pub branch_errors: BTreeMap<String, StepError>,
    pub stale: BTreeSet<String>,
    /// The files of the whole run. The root workflow holds them, so that an amendment rewinds them
    /// too.
    #[serde(default, skip_serializing_if = "Workspace::is_empty")]
    pub workspace: Workspace,
    /// What its expressions read as `now`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub now_ms: Option<Millis>,
}

/// How far a workflow has come in its current state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum FlowPhase {
    #[default]
    Fresh,
    Entered,
    Acting,
    Acted,
    Failed(StepError),
}

/// A signal that has arrived, and that no step has taken yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BufferedSignal {
    pub name: String,
    pub value: Json,
    pub at_ms: Millis,
}

impl Flow {
    /// Makes a workflow that has not entered its first state.
    pub fn new(workflow: String, input: Json) -> Self {
        Self { workflow, input, ..Self::default() }
    }

    /// Returns what the workflow's expressions can read now.
    pub fn variables(&self) -> Variables<'_> {
        Variables {
            state: &self.state,
            input: &self.input,
            result: self.result(),
            steps: &self.results,
            error: self.error.as_ref(),
            errors: &self.branch_errors,
            stale: &self.stale,
            visits: self.visit(),
            now_ms: self.now_ms,
        }
    }

    /// Returns how often the current state has been entered.
    pub fn visit(&self) -> u32 {
        self.visits.get(self.state.as_str()).copied().unwrap_or(0)
    }

    /// Returns the result of the current state's action, once it has finished.
    pub fn result(&self) -> Option<&Json> {
        self.results.get(self.state.as_str()).filter(|_| self.phase == FlowPhase::Acted)
    }
}
