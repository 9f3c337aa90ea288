//! The messages between the orchestrator and the workers.

use serde::{Deserialize, Serialize};

use crate::delta::StreamPosition;
use crate::inner::{RecordedStep, StepReply, StepReport};
use crate::workspace::Changes;
use crate::{BudgetLeft, Json, ModelCall, ModelUsage, StepError, is_default};

/// Identifies one attempt of one step.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attempt {
    /// The id of the root run, even for a step of a child workflow.
    pub run_id: String,
    /// The step's idempotency key, which is the same for all its attempts.
    pub key: String,
    pub agent: String,
    pub number: u32,
}

/// Asks a worker to make one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub attempt: Attempt,
    /// The run id that the agent sees, which in a child workflow is the child's.
    pub caller: String,
    pub input: Json,
    /// The progress that an earlier attempt saved, or null.
    pub checkpoint: Json,
    pub previous_error: Option<StepError>,
    pub traceparent: String,
    /// The span of the `agent` action around the task, or else of the decision that sent it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent_span: Option<u64>,
    /// Whether a model has asked for the call, which its span then says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_tool: bool,
    pub timeout_ms: i64,
    /// Whether the call is irreversible, and so may start only once a claim has been granted.
    pub needs_claim: bool,
    /// Whether the task needs a process to itself. It shared one that crashed, and running alone
    /// shows whether it was the cause.
    pub alone: bool,
    /// Whether the task needs a new process, because a person retried it and may have fixed the
    /// agent.
    pub fresh: bool,
    /// Whether the worker must first replace processes whose code has changed, as for a redo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks_code: bool,
    /// The run's [`crate::workspace::Workspace`], if the contract asks for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workspace: Option<Json>,
    /// What is left of the calling agent's budget of tokens or cost, for a contract with
    /// `uses_model`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Option<Box<BudgetLeft>>,
    /// What the worker must keep out of its logs during this call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sensitive: Option<Box<RedactionRules>>,
    /// The precautions for a task that may have crashed earlier workers.
    #[serde(rename = "suspicion", default, skip_serializing_if = "is_default")]
    pub quarantine: Option<Quarantine>,
    /// Where the agent's deltas belong. Without it, the worker drops them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stream: Option<StreamPosition>,
    /// The inner steps of earlier attempts. It is None if no result can be on record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recorded_steps: Option<Vec<RecordedStep>>,
    /// The ids of the failed inner steps that a person has said to make again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retried_steps: Vec<String>,
}

/// How to start a task that has been lost with several workers, and may be what crashed them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quarantine {
    /// The task starts only once a claim has been granted, so that its start is on record.
    #[serde(rename = "watched")]
    ClaimFirst,
    /// The task needs a claim too, and runs in its own process while no other isolated task runs.
    Isolated,
}

/// What a worker must keep out of its logs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RedactionRules {
    /// The sensitive values that the task holds.
    pub secrets: Vec<String>,
    /// JSON pointers to the values in the output that will be sensitive too.
    pub pointers: Vec<String>,
    /// Whether nothing that the agent prints may be shown, since the task has too many secrets to
    /// list.
    #[serde(rename = "is_mute")]
    pub suppress_output: bool,
}

impl Task {
    /// Whether the agent may begin a plain inner step without waiting for an answer.
    pub fn may_start_steps(&self) -> bool {
        self.recorded_steps.is_none() && !self.needs_claim
    }

    /// Returns the size of the task's values, which make up nearly all of it.
    pub fn bytes(&self) -> usize {
        let workspace = self.workspace.as_ref().map_or(0, |files| files.text().len());
        self.input.text().len() + self.checkpoint.text().len() + workspace
    }
}

/// A worker's message about an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub attempt: Attempt,
    pub outcome: Outcome,
    #[serde(rename = "remarks", default, skip_serializing_if = "is_default")]
    pub metadata: Option<Box<ReportMetadata>>,
}

impl Report {
    /// Creates a report without metadata.
    pub fn new(attempt: Attempt, outcome: Outcome) -> Self {
        Self { attempt, outcome, metadata: None }
    }
}

/// What may accompany an attempt's result or error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportMetadata {
    /// The tokens that the call used, and their cost.
    pub usage: Option<ModelUsage>,
    /// Only the worker's span uses this, so it does not travel with the report.
    #[serde(skip)]
    pub model_call: Option<ModelCall>,
    /// The changes to the workspace. They apply only with a result that satisfies the contract.
    pub workspace: Option<Changes>,
    /// The lines that the agent printed during the call.
    #[serde(skip_serializing_if = "is_default")]
    pub log: Vec<String>,
    /// The minimum delay before a retry, which an agent may give with an error.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_after_ms: Option<i64>,
    /// A hash of the code that made the result.
    #[serde(skip_serializing_if = "is_default")]
    pub code_hash: Option<u32>,
}

/// What a [`Report`] says about its attempt.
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
    /// A failure that the worker observed, such as a timeout, a crash or an exceeded limit.
    Fault(StepError),
    Checkpoint {
        state: Json,
    },
    /// This worker holds the attempt. Each heartbeat renews the lease.
    Heartbeat {
        worker: String,
    },
    /// This worker asks to start an attempt that is irreversible or in quarantine.
    Claim {
        worker: String,
    },
    /// The attempt was interrupted and is not known to be the cause, so it uses up no retry.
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
    /// A worker took the task over from another, which may have started or finished it.
    Inherited,
    /// The worker's heartbeats have stopped, or a remote worker is out of reach.
    LeaseExpired,
    /// This worker has news of the call's inner steps.
    Steps {
        worker: String,
        reports: Vec<StepReport>,
    },
    /// The worker gave the attempt up in good order, as when an inner step waits for a person. Of
    /// the steps that were told to start, only those in `running` had begun.
    Suspended {
        running: Vec<String>,
        /// Whether it went another way, which may be only because its recorded steps took no time.
        #[serde(default)]
        is_hasty: bool,
    },
}

impl Outcome {
    /// Whether the worker is done with the attempt.
    pub fn is_final(&self) -> bool {
        !matches!(
            self,
            Self::Steps { .. }
                | Self::Checkpoint { .. }
                | Self::Heartbeat { .. }
                | Self::Claim { .. }
        )
    }
}

/// The orchestrator's message to whichever worker holds an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Control {
    pub attempt: Attempt,
    #[serde(rename = "order")]
    pub directive: Directive,
}

/// What a [`Control`] tells the worker to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Directive {
    /// The worker must stop the attempt.
    Stop,
    /// This worker's claim is committed, so it may start the attempt.
    Grant { worker: String },
    /// The run waits for a person or a signal, so its sessions may go to runs that need one.
    RunWaits,
    /// The run has ended, so its sessions can be closed.
    RunEnded,
    /// How one of the call's inner steps stands.
    Step(Box<StepReply>),
}
