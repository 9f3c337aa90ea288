//! What the orchestrator and workers say to each other.

use serde::{Deserialize, Serialize};

use crate::workspace::Changes;
use crate::{BudgetLeft, Json, ModelUsage, StepError, is_default};

/// Names one delivery of one step.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attempt {
    /// The root run, also for a step of a child workflow.
    pub run_id: String,
    pub key: String,
    pub agent: String,
    pub number: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub attempt: Attempt,
    /// The run id that the agent sees, which in a child workflow is the child's.
    pub caller: String,
    pub input: Json,
    pub checkpoint: Json,
    pub previous_error: Option<StepError>,
    pub traceparent: String,
    /// The span of the decision that sent it, if that is exported.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent_span: Option<u64>,
    pub timeout_ms: i64,
    /// Irreversible: start only once a claim has been granted.
    pub needs_claim: bool,
    /// It shared a process that crashed, so it gets one to itself to show whose fault that was.
    pub alone: bool,
    /// A person asked for it, perhaps after mending the agent, so no warm process will do.
    pub fresh: bool,
    /// A [`crate::workspace::Workspace`], for a contract that asks for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workspace: Option<Json>,
    /// For a contract with `uses_model`, inside an agent with a budget of tokens or cost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Option<Box<BudgetLeft>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sensitive: Option<Box<RedactionRules>>,
    #[serde(rename = "suspicion", default, skip_serializing_if = "is_default")]
    pub quarantine: Option<Quarantine>,
}

/// How to start a task that has been lost with several workers, and may be what took them down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quarantine {
    /// Only once a claim has been granted, so that its start is on record.
    #[serde(rename = "watched")]
    ClaimFirst,
    /// The same, in a process of its own, and beside no other such task.
    Isolated,
}

/// What a worker must keep out of its logs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RedactionRules {
    /// The sensitive values that the task holds.
    pub secrets: Vec<String>,
    /// Where the output will have more.
    pub pointers: Vec<String>,
    /// The task holds too many to list, so nothing that the agent prints may be shown.
    #[serde(rename = "is_mute")]
    pub suppress_output: bool,
}

impl Task {
    /// Of its values, which are nearly all of it.
    pub fn bytes(&self) -> usize {
        let workspace = self.workspace.as_ref().map_or(0, |files| files.text().len());
        self.input.text().len() + self.checkpoint.text().len() + workspace
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub attempt: Attempt,
    pub outcome: Outcome,
    #[serde(rename = "remarks", default, skip_serializing_if = "is_default")]
    pub metadata: Option<Box<ReportMetadata>>,
}

impl Report {
    pub fn new(attempt: Attempt, outcome: Outcome) -> Self {
        Self { attempt, outcome, metadata: None }
    }
}

/// What an agent may add to its last word on a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportMetadata {
    pub usage: Option<ModelUsage>,
    /// They count only with a result that keeps to the contract.
    pub workspace: Option<Changes>,
    /// What it printed during the call.
    #[serde(skip_serializing_if = "is_default")]
    pub log: Vec<String>,
    /// With an error: no retry is to come sooner.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_after_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Result {
        output: Json,
    },
    /// The agent's own error, with one of its contract's codes.
    Error {
        code: i64,
        message: String,
    },
    /// What the worker saw go wrong: a timeout, a crash, a limit.
    Fault(StepError),
    Checkpoint {
        state: Json,
    },
    /// This worker holds the attempt. Sent again, it renews the lease.
    Heartbeat {
        worker: String,
    },
    /// This worker asks to start an attempt that is irreversible or under suspicion.
    Claim {
        worker: String,
    },
    /// Cut off through no known fault of its own, so it uses up no retry.
    Lost {
        reason: String,
        alone: bool,
    },
    /// This worker never gave the call to its agent, so nothing is in doubt.
    /// With a `fault`, the attempt counts as failed.
    Withdrawn {
        worker: String,
        fault: Option<StepError>,
    },
    /// Found on the task topic after a change of worker: it may have been started, or finished.
    Inherited,
    /// The orchestrator's own finding that the worker has stopped answering.
    LeaseExpired,
}

impl Outcome {
    /// Whether the worker is done with the attempt.
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Checkpoint { .. } | Self::Heartbeat { .. } | Self::Claim { .. })
    }
}

/// The orchestrator's word to whichever worker holds an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Control {
    pub attempt: Attempt,
    #[serde(rename = "order")]
    pub directive: Directive,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Directive {
    Stop,
    /// The claim of this worker is committed.
    Grant {
        worker: String,
    },
}
