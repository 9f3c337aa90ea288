//! The state of one run: a tree of the steps that are open now.
//!
//! Invariant: a finished step leaves the tree, and its parent keeps only its outcome, so the state
//! follows the work in hand and not the run's history. A child workflow is a subtree, which lets
//! cancelling, undoing and waiting work across it with no messages between runs.

mod apply;
mod clock;
mod conversation;
mod fork;
mod inner;
mod keys;
mod kind;
mod queueing;
mod snapshot;
mod tier;
mod trace;
mod view;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use belay_protocol::{Code, Json, Millis, StepError, TraceParent, Usage, is_default};
use belay_spec::SideEffect;
use belay_spec::chat::MODEL_AGENT;
use belay_spec::expr::ByName;
use serde::{Deserialize, Serialize};

use crate::event::{PendingOutcome, RequestDetails, Reusable};
use crate::hold::Hold;
use crate::redo::Predecessor;
use crate::tier::Tier;
use crate::{Secrets, Status};

pub(crate) use crate::event::{IrreversibleStep, ROOT, StepId};
pub(crate) use crate::flow::{BufferedSignal, Flow, FlowPhase};
pub use apply::ImpossibleHistory;
pub(crate) use conversation::{
    CallState, Conversation, Goal, Saved, Stage, ThreadState, Turn, call_label,
};
pub(crate) use fork::ForkState;
pub(crate) use inner::{FinishedStep, InnerLink, InnerRecord, fingerprint};

/// The state of one run, as its events have built it. Its JSON is the stored snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub workflow: String,
    pub definition: String,
    pub source: String,
    pub started_at_ms: Millis,
    pub updated_at_ms: Millis,
    /// The number of the last event applied.
    pub seq: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    /// This is `None` while the run's events are in the store.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tier: Option<Tier>,
    /// This is set only for a redo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub supersedes: Option<Box<Predecessor>>,
    /// The id of the run's redo. It is set after the run has ended, and by no event.
    #[serde(default, skip_serializing_if = "is_default")]
    pub superseded_by: Option<String>,
    /// The span that the run is traced under, if it was given one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<TraceParent>,
    /// Its place among the runs that its partition started in the same millisecond.
    #[serde(default, skip_serializing_if = "is_default")]
    pub arrival: u32,
    /// This is cleared when the run ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) queueing: queueing::Queueing,
    /// The values of the workflow's `labels`, with any secrets masked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// Whose data it holds. A summary keeps them, since a shared log may still have its events.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subjects: crate::erasure::Subjects,
    /// The threads that it has joined, each with the step of the outermost workflow that did. They are
    /// kept only while it may get further subjects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) threads: BTreeMap<String, StepId>,
    /// Its first turn in each conversation. They are kept for as long as `threads`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) first_turns: crate::erasure::Turns,
    /// Whether it is a summary because one of its subjects was erased.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_erased: bool,
    /// A hash of the input as it first came, before any amendment.
    pub input_digest: String,
    /// This starts every idempotency key. It differs for an id that is used again in another log.
    pub(crate) token: String,
    pub(crate) ending: Option<Ending>,
    /// The open steps. They are boxed, since a node of the map has room for eleven and most runs
    /// have two.
    pub(crate) steps: BTreeMap<StepId, Box<Step>>,
    pub(crate) next_step: StepId,
    pub(crate) next_request: u32,
    /// Reversible calls that have started, oldest first.
    pub(crate) undoable: Vec<Undoable>,
    /// The signals that no step has taken yet, oldest first.
    pub(crate) signals: Vec<BufferedSignal>,
    /// What the last amendment left to be reused, by address.
    #[serde(rename = "kept")]
    pub(crate) reusable: BTreeMap<String, Reusable>,
    /// This is set only for a fork.
    #[serde(rename = "heritage", default, skip_serializing_if = "is_default")]
    pub(crate) fork: Option<Box<ForkState>>,
    /// These are cleared when the run ends, so that no summary holds them.
    #[serde(default, skip_serializing_if = "Secrets::is_empty")]
    pub(crate) secrets: Secrets,
    /// Whether the run's events need masking.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_secrets: bool,
    /// Signals whose wait has run out of time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) closed_signals: BTreeSet<String>,
    /// Hashes of the latest commands' idempotency keys, each with that of its command. A summary
    /// keeps them, since a command may come again after the run has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) command_keys: VecDeque<(String, String)>,
    /// Whether the run was live in a backup that has been restored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_restored: bool,
}

/// The result of a run that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub status: Status,
    pub state: String,
    pub output: Json,
    pub error: Option<StepError>,
}

/// One open step in the tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub parent: Option<StepId>,
    /// The branch's name, or the item's index.
    pub branch: Option<String>,
    pub optional: bool,
    pub request: Option<Box<OpenRequest>>,
    pub unwinding: Option<Box<PendingOutcome>>,
    /// An irreversible agent that has finished somewhere inside this step.
    #[serde(rename = "committed_by")]
    pub irreversible_agent: Option<String>,
    pub kind: StepKind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lineage_hash: Option<keys::LineageHash>,
}

/// The state that is particular to each kind of step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum StepKind {
    Flow(Flow),
    Call(CallStep),
    Group(GroupStep),
    Sleep { due_ms: Millis },
    Wait { signal: String, prompt: Option<String>, due_ms: Option<Millis> },
    Blocked { error: StepError },
    Agent(Box<Conversation>),
}

/// A call to an agent, through all its attempts and fallbacks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallStep {
    /// The agent that the workflow names.
    pub first_agent: String,
    /// The agent that is now being tried, which may be a fallback.
    pub agent: String,
    pub input: Json,
    pub progress: CallProgress,
    /// How many attempts each agent has had.
    pub attempts: ByName<u32>,
    /// How many retries the current agent has used.
    pub retries: u32,
    pub checkpoint: Json,
    pub previous_error: Option<StepError>,
    pub alone: bool,
    /// Whether a person has asked for a retry, and no attempt has started since.
    pub is_reset: bool,
    pub approved_agent: Option<String>,
    /// The input that the call opened with, if a person has since changed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proposed_input: Option<Json>,
    /// This is known once an attempt has started.
    pub effect: SideEffect,
    /// The step and agent that this call compensates.
    pub undoes: Option<(StepId, String)>,
    /// How many attempts were lost with their worker. `worker_crashes` counts those that had
    /// started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worker_losses: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub worker_crashes: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_started_since_restore: bool,
    /// This is set once the call has opened an inner step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inner: Option<Box<InnerRecord>>,
    /// This is set if the call is itself an inner step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub link: Option<Box<InnerLink>>,
}

/// How far a call's current attempt has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum CallProgress {
    /// No attempt has started. Between decisions, the call waits for approval or for a budget.
    #[default]
    Ready,
    /// Its attempt was cut off, and is to be made again.
    Lost,
    BackingOff {
        due_ms: Millis,
    },
    /// The orchestrator holds its next attempt back.
    Queued(Hold),
    Sent(InFlight),
    Failed(StepError),
    /// One of its inner steps waits for a person.
    Suspended,
}

/// An attempt whose task has been sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InFlight {
    pub worker: Option<String>,
    pub claimed: bool,
    pub stopping: bool,
}

/// A `parallel` or a `for_each`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupStep {
    pub items: Json,
    pub opened: usize,
    /// The branches that have finished, in that order.
    pub finished: Vec<FinishedBranch>,
    /// The first required branch to fail.
    pub failure: Option<(StepId, StepError)>,
}

/// The outcome of one branch or item of a group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FinishedBranch {
    pub step: StepId,
    pub branch: String,
    pub outcome: Result<Json, StepError>,
}

/// A request that has not been answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenRequest {
    pub number: u32,
    #[serde(rename = "ask")]
    pub details: RequestDetails,
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn: Option<ApprovalTurn>,
}

/// The entry of its contract's `ask` that an approval has reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ApprovalTurn {
    pub index: u32,
    pub group: Option<String>,
    pub due_ms: Option<Millis>,
}

/// A reversible call that has started, with what its compensator needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Undoable {
    /// The step first, then its ancestors.
    pub lineage: Vec<StepId>,
    /// The idempotency key of the call itself, even once another step has taken its place.
    pub key: String,
    pub agent: String,
    pub compensator: String,
    pub input: Json,
    pub output: Json,
}

impl CallStep {
    fn new(agent: &str, input: &Json) -> Self {
        let first_agent = agent.to_owned();
        let agent = agent.to_owned();
        Self { first_agent, agent, input: input.clone(), ..Self::default() }
    }

    /// Returns the input that the workflow or the model gave, which is part of the call's address.
    pub fn as_proposed(&self) -> &Json {
        self.proposed_input.as_ref().unwrap_or(&self.input)
    }

    /// Returns the number of the current agent's latest attempt.
    pub fn attempt(&self) -> u32 {
        self.attempts.get(self.agent.as_str()).copied().unwrap_or(0)
    }

    /// Whether its last attempt may or may not have happened.
    pub fn is_in_doubt(&self) -> bool {
        matches!(&self.progress, CallProgress::Failed(error) if error.is(Code::InDoubt))
    }

    /// Whether an irreversible attempt is in flight, and its worker has been told to start it.
    pub fn may_have_happened(&self) -> bool {
        self.effect == SideEffect::Irreversible
            && matches!(&self.progress, CallProgress::Sent(flight) if flight.claimed)
    }
}

impl OpenRequest {
    /// Returns the id by which users name the request.
    pub fn id(&self) -> String {
        format!("r{}", self.number)
    }
}

impl Step {
    pub(crate) fn is_turn(&self) -> bool {
        self.as_call().is_some_and(|call| call.agent == MODEL_AGENT)
    }

    fn new(parent: Option<StepId>, branch: Option<String>, optional: bool, kind: StepKind) -> Self {
        Self {
            parent,
            branch,
            optional,
            request: None,
            unwinding: None,
            irreversible_agent: None,
            kind,
            lineage_hash: None,
        }
    }

    pub fn as_call(&self) -> Option<&CallStep> {
        match &self.kind {
            StepKind::Call(call) => Some(call),
            _ => None,
        }
    }

    pub fn as_flow(&self) -> Option<&Flow> {
        match &self.kind {
            StepKind::Flow(flow) => Some(flow),
            _ => None,
        }
    }

    pub fn as_agent(&self) -> Option<&Conversation> {
        match &self.kind {
            StepKind::Agent(conversation) => Some(conversation),
            _ => None,
        }
    }

    /// Whether the step compensates another.
    pub fn is_undo(&self) -> bool {
        self.as_call().is_some_and(|call| call.undoes.is_some())
    }

    /// Returns the step's attempt in flight, if it is a call that has one.
    pub fn flight(&self) -> Option<&InFlight> {
        match &self.as_call()?.progress {
            CallProgress::Sent(flight) => Some(flight),
            _ => None,
        }
    }
}

impl Run {
    /// Returns the step, and then its ancestors up to the root.
    pub(crate) fn lineage(&self, step: StepId) -> impl Iterator<Item = StepId> {
        std::iter::successors(Some(step), |step| self.steps.get(step)?.parent)
    }

    /// Returns the names of the workflow that a step is in, and of that workflow's current state.
    pub fn workflow_and_state(&self, step: StepId) -> (&str, &str) {
        let (_, flow) = self.flow_of(step);
        (&flow.workflow, &flow.state)
    }

    /// Returns the step itself if it is a workflow, or else the nearest one around it.
    pub(crate) fn flow_of(&self, step: StepId) -> (StepId, &Flow) {
        let found = self.lineage(step).find_map(|id| Some((id, self.steps.get(&id)?.as_flow()?)));
        found.expect("an open step is inside a workflow")
    }

    /// Returns the step itself if it is an agent, and each agent around it, innermost first.
    pub(crate) fn agents_around(
        &self,
        step: StepId,
    ) -> impl Iterator<Item = (StepId, &Conversation)> {
        self.lineage(step).filter_map(|id| Some((id, self.steps.get(&id)?.as_agent()?)))
    }

    /// Returns the steps inside this one, at any depth, that pass the test. The oldest is first.
    pub(crate) fn inside(
        &self,
        around: StepId,
        test: impl Fn(&Step) -> bool,
    ) -> impl DoubleEndedIterator<Item = StepId> {
        let later = self.steps.range(around + 1..).filter(move |(_, step)| test(step));
        later.map(|(id, _)| *id).filter(move |id| self.lineage(*id).any(|up| up == around))
    }

    /// Returns the `agent` step that this step belongs to, if it is a model call.
    pub(crate) fn owning_agent(&self, step: StepId) -> Option<StepId> {
        let step = self.steps.get(&step).filter(|step| step.is_turn())?;
        step.parent.filter(|_| self.is_in_an_agent(step))
    }

    /// Whether the step is a model call or a tool call of an `agent` action.
    pub(crate) fn is_in_an_agent(&self, step: &Step) -> bool {
        step.parent.is_some_and(|parent| self.steps[&parent].as_agent().is_some())
    }

    /// Returns the step that has this request open.
    pub(crate) fn step_of_request(&self, request: u32) -> Option<&StepId> {
        let is_it = |step: &Step| step.request.as_ref().is_some_and(|open| open.number == request);
        self.steps.iter().find(|(_, step)| is_it(step)).map(|(id, _)| id)
    }

    pub(crate) fn has_children(&self, step: StepId) -> bool {
        self.steps.range(step + 1..).any(|(_, other)| other.parent == Some(step))
    }
}
