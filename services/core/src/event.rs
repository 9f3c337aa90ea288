//! What happened in a run. These types mirror `schemas/event.avsc`, variant for variant in order.

use belay_protocol::inner::InnerStep;
use belay_protocol::text::MASK;
use belay_protocol::workspace::Changes;
use belay_protocol::{Json, Millis, ModelUsage, StepError, TraceParent};
use belay_spec::SideEffect;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use std::fmt;

use crate::flow::{BufferedSignal, Flow};
use crate::hold::Hold;
use crate::redo::Redo;
use crate::{Encoded, RequestKind, Status};

/// Steps are numbered as they open, so a parent's number is below its children's.
pub type StepId = u32;

/// The step of the run's own workflow.
pub const ROOT: StepId = 0;

/// One entry in a run's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub run_id: String,
    /// Counts from 1 without gaps, so that a torn log is noticed.
    pub seq: i64,
    pub at_ms: Millis,
    pub fact: Fact,
}

/// How an attempt came to be lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    #[default]
    CutOff,
    /// Its worker gave it up in good order.
    Suspended,
    /// It went another way after its recorded steps had taken less time than at first. Later
    /// attempts are paced.
    Hasty,
}

/// What an event says has happened. A new variant goes last, since Avro stores its position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    /// An input became a run of this definition.
    RunStarted {
        workflow: String,
        definition: String,
        input: Json,
        digest: String,
        source: String,
        /// This starts each of the run's idempotency keys. Format 1 has none.
        #[serde(default)]
        token: Option<String>,
        /// This orders the runs that one partition started in one millisecond.
        #[serde(default)]
        arrival: u32,
    },
    /// A workflow entered a state. `error` is set if it did so through `on_error`.
    StateEntered { step: StepId, state: String, error: Option<StepError> },
    /// An action began inside the step `parent`.
    StepOpened { step: StepId, parent: StepId, branch: Option<String>, optional: bool, work: Work },
    /// A task was issued to the step's agent.
    AttemptStarted { step: StepId, attempt: u32, effect: SideEffect, compensator: Option<String> },
    /// A worker holds the attempt. With `claim`, it may now start an irreversible one.
    AttemptLeased { step: StepId, worker: String, claim: bool },
    /// The agent saved its progress.
    CheckpointSaved { step: StepId, state: Json },
    /// The attempt ended in an error. If an output broke the contract, it is in `output`.
    AttemptFailed { step: StepId, error: StepError, output: Json },
    /// The attempt was cut off, which uses up no retry. With `alone`, the next gets its own
    /// process.
    AttemptLost {
        step: StepId,
        reason: String,
        alone: bool,
        #[serde(default)]
        how: Loss,
    },
    /// The same agent will be tried again at `due_ms`.
    RetryScheduled { step: StepId, due_ms: Millis },
    /// Another agent takes over the step.
    FallbackTaken { step: StepId, agent: String },
    /// The step has its result. `reuse_key` files it for later calls with `stale_ok`.
    StepSucceeded {
        step: StepId,
        output: Json,
        stale: bool,
        reuse_key: Option<String>,
        /// A hash of the code that made the result, if its worker could see that.
        #[serde(default)]
        code_hash: Option<u32>,
    },
    /// The step was given up on, and its parent gets the error.
    StepFailed { step: StepId, error: StepError },
    /// The worker was told to stop the attempt, and the step waits for its answer.
    StopRequested { step: StepId },
    /// The step ended without an outcome, because it is no longer wanted.
    StepStopped { step: StepId },
    /// A person asked for a retry, so the step starts over.
    StepReset { step: StepId, due_ms: Option<Millis> },
    /// What is inside the step is to be stopped and undone before it takes this outcome.
    UnwindStarted { step: StepId, then: PendingOutcome },
    /// Nothing inside the step is left to stop or undo.
    UnwindFinished { step: StepId },
    /// The step waits for a person or a signal.
    RequestOpened {
        request: u32,
        step: StepId,
        #[serde(rename = "ask")]
        details: RequestDetails,
    },
    /// A person answered a request.
    RequestAnswered { request: u32, answer: AnswerKind, by: String, reason: Option<String> },
    /// A signal arrived, and is buffered until a step takes it.
    SignalReceived { name: String, value: Json, by: String },
    /// The step took the buffered signal at `index`.
    SignalTaken { step: StepId, index: u32 },
    /// Someone cancelled the run.
    CancelRequested { by: String, reason: Option<String> },
    /// The run has a new input.
    InputAmended { input: Json, by: String },
    /// The workflow goes back to `position`, as it stood after event `to_seq`, and the `signals`
    /// taken since are there to be taken again.
    RunRewound {
        to_seq: i64,
        position: Encoded<Flow>,
        signals: Encoded<Vec<BufferedSignal>>,
        #[serde(rename = "kept")]
        reusable: Vec<Reusable>,
    },
    /// The step takes over the side effect of step `from`, which an amendment left standing.
    EffectCarried { step: StepId, from: StepId, address: String, effect: SideEffect },
    /// The run is over. Only users read its output and its error, so both are masked already.
    RunEnded { status: Status, output: Json, error: Option<StepError> },
    /// The attempt called a model.
    TokensSpent { step: StepId, spend: ModelUsage },
    /// The step changed the run's files.
    WorkspaceChanged { step: StepId, changes: Encoded<Changes> },
    /// What the model is told of one call in its latest reply. `digest` is of the whole result.
    CallObserved { step: StepId, index: u32, text: String, failed: bool, cut: bool, digest: String },
    /// A turn is over. Turns that made the same calls with the same results share a `signature`.
    TurnEnded { step: StepId, signature: String, note: Option<String> },
    /// The oldest turns were replaced by a line each, and the oldest such lines were dropped.
    TurnsSummarised { step: StepId, lines: Vec<String>, lines_dropped: u32 },
    /// The model's server refused a prompt of this size as too long.
    WindowNarrowed { step: StepId, bytes: u32 },
    /// The model replaced its list of sub-goals.
    PlanRevised { step: StepId, plan: Json },
    /// The agent's budget of time is spent.
    DeadlinePassed { step: StepId },
    /// A person's retry gave the agent a fresh budget.
    AllowanceRenewed { step: StepId },
    /// `sensitive` marks these values, so they are masked in all that is shown of the run.
    SecretsNoted { values: Vec<String> },
    /// The agent printed these lines during the attempt in flight.
    AttemptLogged { step: StepId, lines: Vec<String> },
    /// The run is a fork, with its source's `signals`. Repeating one of the `irreversible` steps
    /// that the source started needs approval.
    RunForked {
        source: String,
        from: Option<String>,
        by: String,
        signals: Encoded<Vec<BufferedSignal>>,
        irreversible: Encoded<Vec<IrreversibleStep>>,
        /// This is set if the fork supersedes its source.
        #[serde(default)]
        redo: Option<Redo>,
    },
    /// The fork may reuse this result, deadline or approval for the step at this address.
    Inherited {
        address: String,
        value: Json,
        has_effect: bool,
        #[serde(default)]
        code_hash: Option<u32>,
    },
    /// The run's spans belong under this one.
    TraceJoined { traceparent: TraceParent },
    /// The step's workflow reads this time as `now` from here on.
    ClockRead { step: StepId, address: String, time_ms: Millis },
    /// The next command came with an idempotency key. Both fields are hashes.
    CommandKeyed { key: String, digest: String },
    /// A wait ran out of time, so its signal is refused until the run waits for it again.
    SignalClosed { name: String },
    /// The store was restored from a backup, so the run may have done more than its events say.
    RunRestored {},
    /// This irreversible call may have been made in the time that a restore has lost.
    CallDoubted { step: StepId, error: StepError },
    /// The attempt that was in doubt has reported after all.
    ReportArrivedLate { step: StepId },
    /// The worker of the attempt in flight went down.
    WorkerLost { step: StepId, had_started: bool },
    /// These are hashes of the values that hold a short secret, and of those that match by chance.
    SecretsTraced {
        holders: Hashes,
        #[serde(rename = "lookalikes")]
        coincidences: Hashes,
    },
    /// The model is shown these files with the result of one call in its latest reply.
    AttachmentsObserved { step: StepId, index: u32, attachments: Json },
    /// The agent continues its thread's conversation, which is `value`, or null for a new thread.
    /// A fork has only a copy, and does not hand it on.
    ThreadJoined { step: StepId, value: Json, is_copy: bool },
    /// The agent's turn in its thread comes after that of a run which waits for a person or a signal.
    ThreadBlocked { step: StepId },
    /// A label has a new value, or none any more. Only users read it, so it is masked already.
    LabelSet { name: String, value: Option<String> },
    /// An approval goes to the group at index `turn` of its contract's `ask`, until `due_ms`.
    GroupAsked { request: u32, turn: u32, group: Option<String>, due_ms: Option<Millis> },
    /// The last group's time is up, so the approval takes no answer any more.
    RequestExpired { request: u32 },
    /// The call is to be made with this input, which a person has approved in place of its own.
    CallChanged { step: StepId, input: Json },
    /// The call makes no attempt while one of its inner steps waits for a person.
    CallSuspended { step: StepId },
    /// A later attempt of its call has asked for this inner step again, so it can go on.
    InnerStepResumed { step: StepId },
    /// The run has a new priority.
    PrioritySet { priority: u32 },
    /// The run begins only once it has its key. `key` is the id of the key's queue.
    KeyRequested { key: String },
    /// The runs that came earlier with the same key have ended.
    KeyGranted {},
    /// The run has not begun, and does so when the orchestrator releases it.
    RunQueued { hold: Hold },
    /// The step's next attempt starts when the orchestrator releases it.
    CallQueued { step: StepId, agent: String, hold: Hold },
    /// The run holds data of the subject with this hash, which first came to Belay at `since_ms`. Or it
    /// has read a thread's conversation, and `since_ms` is the negative number of its turn there.
    SubjectAdded { hash: String, since_ms: Millis },
}

/// What a step is to do, with its expressions evaluated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// Calls an agent.
    Call { agent: String, input: Json },
    /// Calls the compensator of step `of`, as `of_agent` ran it.
    Undo { agent: String, input: Json, of: StepId, of_agent: String },
    /// Runs a child workflow.
    Child { workflow: String, input: Json },
    /// Runs branches. `items` is the list of a `for_each`, and null for `parallel`.
    Group { items: Json },
    /// Waits until a time.
    Sleep { due_ms: Millis },
    /// Waits for a signal, until `due_ms` if that is set.
    Wait { signal: String, prompt: Option<String>, due_ms: Option<Millis> },
    /// The action's expressions failed, so only a person can move the step on.
    Blocked { error: StepError },
    /// Lets a model call tools until it has an answer.
    Agent {
        #[serde(rename = "brief")]
        input: AgentInput,
    },
    /// Does what the call around it has asked for.
    Inner { asked: InnerStep },
}

/// The evaluated goal, instructions, role and budget of an `agent` action.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Brief")]
pub struct AgentInput {
    pub goal: String,
    pub instructions: Option<String>,
    pub role: Option<String>,
    pub allowance: Allowance,
    /// The name of the thread whose conversation it continues.
    #[serde(default)]
    pub thread: Option<String>,
    /// A list of [`belay_spec::chat::Attachment`], or null if there are none.
    #[serde(default)]
    pub attachments: Json,
}

/// The budget that an `agent` action starts with, and gets again when a person retries it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub steps: u32,
    pub tokens: Option<i64>,
    pub cost: Option<f64>,
    pub time_ms: Option<Millis>,
}

/// How a step ends once it has been unwound.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Conclusion")]
pub struct PendingOutcome {
    /// `Running` means that the run goes on, as after an amendment.
    pub status: Status,
    pub output: Json,
    pub error: Option<StepError>,
    /// A step inside that is not undone: the winner of a join, or the branch that failed it.
    pub spared: Option<StepId>,
    /// Steps opened before this one are not undone.
    pub undo_from: StepId,
}

/// What a request asks for, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Ask")]
#[schemars(rename = "RequestDetails")]
pub struct RequestDetails {
    pub kind: RequestKind,
    pub error: Option<StepError>,
    pub suggested_action: Option<String>,
    /// Whether the workflow cannot leave its state, as opposed to a step having failed.
    pub stuck: bool,
}

/// How a person answered a request, without any output that they gave.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Verdict", rename_all = "lowercase")]
#[schemars(rename = "AnswerKind")]
pub enum AnswerKind {
    Retry,
    Output,
    Fail,
    Approve,
    Reject,
}

/// An irreversible step that a fork's source has started. The default stands for unknown ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IrreversibleStep {
    pub place: String,
    pub agent: String,
    /// The address of the step's result.
    pub address: String,
    /// For an inner step, the place of its call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
}

/// Points to something from before an amendment or a fork that is reused if its step comes up
/// again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Kept")]
pub struct Reusable {
    /// A hash of the step's place and of what must be unchanged.
    pub address: String,
    /// The number of the event that holds the result, deadline or approval.
    pub seq: i64,
    /// Whether it is the result of a side effect, which can be reused only once.
    pub has_effect: bool,
}

/// Hashes of users' values. A masked event shows `***` in place of the whole list.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Vec<String>")]
pub enum Hashes {
    Listed(Vec<String>),
    Masked,
}

impl Hashes {
    pub(crate) fn as_slice(&self) -> &[String] {
        match self {
            Self::Listed(hashes) => hashes,
            Self::Masked => &[],
        }
    }
}

impl From<Vec<String>> for Hashes {
    fn from(hashes: Vec<String>) -> Self {
        Self::Listed(hashes)
    }
}

impl Serialize for Hashes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Listed(hashes) => hashes.serialize(serializer),
            Self::Masked => MASK.serialize(serializer),
        }
    }
}

impl fmt::Display for AnswerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Event {
    /// Returns the key that its output is filed under, if a later call with `stale_ok` may want it.
    pub fn reuse_key(&self) -> Option<&str> {
        match &self.fact {
            Fact::StepSucceeded { reuse_key, .. } => reuse_key.as_deref(),
            _ => None,
        }
    }
}
