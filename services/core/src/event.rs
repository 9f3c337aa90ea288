//! What happened in a run. These types mirror `schemas/event.avsc`, variant for variant in order.

use belay_protocol::{Json, Millis, ModelUsage, StepError, TraceParent};
use belay_spec::SideEffect;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::RequestKind;
use crate::run::StepId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub run_id: String,
    /// Counts from 1 without gaps, so that a torn log is noticed.
    pub seq: i64,
    pub at_ms: Millis,
    pub fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    RunStarted {
        workflow: String,
        definition: String,
        input: Json,
        digest: String,
        source: String,
        /// Starts each of its idempotency keys. Format 1 has none.
        #[serde(default)]
        token: Option<String>,
    },
    /// `error` is set when the state was entered through `on_error`.
    StateEntered {
        step: StepId,
        state: String,
        error: Option<StepError>,
    },
    StepOpened {
        step: StepId,
        parent: StepId,
        branch: Option<String>,
        optional: bool,
        work: Work,
    },
    AttemptStarted {
        step: StepId,
        attempt: u32,
        effect: SideEffect,
        compensator: Option<String>,
    },
    /// With `claim`, the worker may now start an irreversible attempt.
    AttemptLeased {
        step: StepId,
        worker: String,
        claim: bool,
    },
    CheckpointSaved {
        step: StepId,
        state: Json,
    },
    /// `output` is the one that broke the contract, if that was the error.
    AttemptFailed {
        step: StepId,
        error: StepError,
        output: Json,
    },
    AttemptLost {
        step: StepId,
        reason: String,
        alone: bool,
    },
    RetryScheduled {
        step: StepId,
        due_ms: Millis,
    },
    FallbackTaken {
        step: StepId,
        agent: String,
    },
    /// `reuse_key` files the output for later calls with `stale_ok`.
    StepSucceeded {
        step: StepId,
        output: Json,
        stale: bool,
        reuse_key: Option<String>,
    },
    /// Given up on, and handed to whatever encloses it.
    StepFailed {
        step: StepId,
        error: StepError,
    },
    StopRequested {
        step: StepId,
    },
    StepStopped {
        step: StepId,
    },
    /// Starts over on a person's word.
    StepReset {
        step: StepId,
        due_ms: Option<Millis>,
    },
    /// What is inside the step is to be stopped and undone before it takes this outcome.
    UnwindStarted {
        step: StepId,
        then: Conclusion,
    },
    UnwindFinished {
        step: StepId,
    },
    RequestOpened {
        request: u32,
        step: StepId,
        ask: Ask,
    },
    RequestAnswered {
        request: u32,
        answer: Verdict,
        by: String,
        reason: Option<String>,
    },
    SignalReceived {
        name: String,
        value: Json,
        by: String,
    },
    /// `index` counts among the signals not yet taken.
    SignalTaken {
        step: StepId,
        index: u32,
    },
    CancelRequested {
        by: String,
        reason: Option<String>,
    },
    InputAmended {
        input: Json,
        by: String,
    },
    /// The workflow goes back to `position`, as it stood after event `to_seq`, and the `signals`
    /// taken since are there to be taken again.
    RunRewound {
        to_seq: i64,
        position: Json,
        signals: Json,
        kept: Vec<Kept>,
    },
    /// The step takes over the side effect of step `from`, which an amendment left standing.
    EffectCarried {
        step: StepId,
        from: StepId,
        address: String,
        effect: SideEffect,
    },
    /// Only readers get its output and its error, so both are masked already.
    RunEnded {
        status: Status,
        output: Json,
        error: Option<StepError>,
    },
    TokensSpent {
        step: StepId,
        spend: ModelUsage,
    },
    /// `changes` are [`belay_protocol::workspace::Changes`].
    WorkspaceChanged {
        step: StepId,
        changes: Json,
    },
    /// What the model is told of one call in its latest reply. `digest` is of the whole result.
    CallObserved {
        step: StepId,
        index: u32,
        text: String,
        failed: bool,
        cut: bool,
        digest: String,
    },
    /// Turns that did the same with the same result have the same `signature`.
    TurnEnded {
        step: StepId,
        signature: String,
        note: Option<String>,
    },
    /// The oldest turns give way to a line each, and then the oldest lines go.
    TurnsSummarised {
        step: StepId,
        lines: Vec<String>,
        lines_dropped: u32,
    },
    /// The model's server refused a prompt of this size as too long.
    WindowNarrowed {
        step: StepId,
        bytes: u32,
    },
    PlanRevised {
        step: StepId,
        plan: Json,
    },
    /// The agent's budget of time is spent.
    DeadlinePassed {
        step: StepId,
    },
    AllowanceRenewed {
        step: StepId,
    },
    /// Values that `sensitive` marks. They are masked in all that is shown of the run.
    SecretsNoted {
        values: Vec<String>,
    },
    /// What the agent printed during the attempt in flight.
    AttemptLogged {
        step: StepId,
        lines: Vec<String>,
    },
    /// The run is a fork, with its source's `signals`. Repeating one of the `irreversible` steps
    /// that the source started needs approval.
    RunForked {
        source: String,
        from: Option<String>,
        by: String,
        signals: Json,
        irreversible: Json,
    },
    /// A result, a deadline or an approval of the source's, for the step at this address.
    Inherited {
        address: String,
        value: Json,
        has_effect: bool,
    },
    /// The run's spans belong under this one.
    TraceJoined {
        traceparent: TraceParent,
    },
    /// What `now` is from here on, in the workflow of this step.
    ClockRead {
        step: StepId,
        address: String,
        time_ms: Millis,
    },
    /// The next command came with an idempotency key. Both fields are hashes.
    CommandKeyed {
        key: String,
        digest: String,
    },
    /// A wait ran out of time, so its signal is refused until the run waits for it again.
    SignalClosed {
        name: String,
    },
    /// The store was set back, so the run may have done more than its events say.
    RunRestored {},
    /// This irreversible call may have been made in the time that a restore has lost.
    CallDoubted {
        step: StepId,
        error: StepError,
    },
    /// The attempt that was in doubt has reported after all.
    ReportArrivedLate {
        step: StepId,
    },
    /// The worker of the attempt in flight went down.
    WorkerLost {
        step: StepId,
        had_started: bool,
    },
    /// Hashes of the values that hold a short secret, and of those that only look like one.
    SecretsTraced {
        holders: Vec<String>,
        lookalikes: Vec<String>,
    },
}

/// What a step is to do, with its expressions evaluated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Call {
        agent: String,
        input: Json,
    },
    /// Calls the compensator of step `of`, as `of_agent` ran it.
    Undo {
        agent: String,
        input: Json,
        of: StepId,
        of_agent: String,
    },
    Child {
        workflow: String,
        input: Json,
    },
    /// `items` is the list of a `for_each`, and null for `parallel`.
    Group {
        items: Json,
    },
    Sleep {
        due_ms: Millis,
    },
    Wait {
        signal: String,
        prompt: Option<String>,
        due_ms: Option<Millis>,
    },
    /// Its expressions failed, so only a person can move it on.
    Blocked {
        error: StepError,
    },
    Agent {
        brief: Brief,
    },
}

/// What an agent is asked to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    pub goal: String,
    pub instructions: Option<String>,
    pub role: Option<String>,
    pub allowance: Allowance,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub steps: u32,
    pub tokens: Option<i64>,
    pub cost: Option<f64>,
    pub time_ms: Option<Millis>,
}

/// How a step ends once it has been unwound.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conclusion {
    /// `Running` means that the run goes on, as after an amendment.
    pub status: Status,
    pub output: Json,
    pub error: Option<StepError>,
    /// A step inside that is not undone: the winner of a join, or the branch that failed it.
    pub spared: Option<StepId>,
    /// Steps opened before this one are not undone.
    pub undo_from: StepId,
}

/// What a person is asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub kind: RequestKind,
    pub error: Option<StepError>,
    pub suggested_action: Option<String>,
    /// The workflow cannot leave its state, as opposed to a step that failed.
    pub stuck: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Retry,
    Output,
    Fail,
    Approve,
    Reject,
}

/// Something from before an amendment or a fork that still counts, if the same step comes up again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// A hash of the step's place and of what must be unchanged.
    pub address: String,
    /// The event that holds the result, deadline or approval.
    pub seq: i64,
    /// The result of a step with a side effect, which can be taken only once.
    pub has_effect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Waiting,
    Succeeded,
    Failed,
    Cancelled,
    Rejected,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Rejected => "rejected",
        }
    }
}

impl Event {
    /// What its output is filed under, if a later call with `stale_ok` may want it.
    pub fn reuse_key(&self) -> Option<&str> {
        match &self.fact {
            Fact::StepSucceeded { reuse_key, .. } => reuse_key.as_deref(),
            _ => None,
        }
    }

    /// The event as one flat object, with its kind under `type`.
    pub fn to_json(&self) -> Value {
        let mut flat = json!({"run_id": self.run_id, "seq": self.seq, "at_ms": self.at_ms});
        for (kind, fields) in json!(self.fact).as_object().into_iter().flatten() {
            flat["type"] = kind.as_str().into();
            // The token is shown as part of each step's key.
            let fields = fields.as_object().into_iter().flatten();
            for (name, value) in fields.filter(|(name, _)| *name != "token") {
                flat[name] = value.clone();
            }
        }
        flat
    }
}
