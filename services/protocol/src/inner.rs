//! What a worker and the orchestrator tell each other about the inner steps of a call.

use serde::{Deserialize, Serialize};

use crate::{BudgetLeft, Code, Json, Millis, ModelUsage, StepError, is_default};

/// How often a step that its agent runs is retried, unless the agent says otherwise.
pub const DEFAULT_RETRIES: u32 = 2;

/// A step that a call asks for. It mirrors a record of `schemas/event.avsc`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InnerStep {
    /// The agent's own id for the step, which is the same on each attempt of the call.
    pub id: String,
    /// The contract to invoke, or else the name of what the agent does.
    pub name: String,
    pub input: Json,
    /// How to treat a step that the agent runs itself. It is None if the step invokes a contract.
    pub local: Option<LocalStep>,
    /// The `traceparent` of the attempt that invokes a contract.
    pub traceparent: Option<String>,
}

/// What stands in for a contract, for a step that runs in the process of its call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LocalStep {
    pub irreversible: bool,
    pub approval: bool,
    pub uses_model: bool,
    pub max_retries: u32,
}

impl LocalStep {
    /// Whether the step must not start until the orchestrator has said so.
    pub fn needs_permission(self) -> bool {
        self.irreversible || self.approval || self.uses_model
    }
}

/// A step of an earlier attempt, which the next must ask for before it may do anything new.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecordedStep {
    pub id: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_effect: bool,
    /// It is None for a step that only the worker has noted.
    pub timing: Option<Timing>,
    /// The number of the event that holds its outcome, if it has finished.
    pub end_seq: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pace: Pace,
}

impl RecordedStep {
    /// Whether it has finished with a side effect. An open step only may have one.
    pub fn has_had_effect(&self) -> bool {
        self.has_effect && self.end_seq.is_some()
    }
}

/// How long a later attempt waits for a finished step. The aim is the pace of the latest attempt
/// that opened a step, since that is known to lead to all the recorded ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    /// That attempt did not wait for it either.
    #[default]
    Quick,
    /// That attempt waited for it, and no wait has been needed since.
    Hurried,
    /// It takes as long as it first did, so that a timeout around it passes again.
    Kept,
}

/// When a step ran, by which a later attempt gets the outcomes in their first order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The number of the event that opened the step.
    pub opened_seq: i64,
    /// The longest that any one attempt of the call is known to have waited for the step.
    pub open_for_ms: Millis,
    pub ended_at_ms: Option<Millis>,
}

/// A worker's news of one step. With nothing but the id, it asks again how the step stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepReport {
    pub id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub asked: Option<InnerStep>,
    /// Whether the agent has begun the step without waiting for an answer.
    #[serde(skip_serializing_if = "is_default")]
    pub is_started: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub end: Option<AttemptEnd>,
}

/// The end of one attempt at a local step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptEnd {
    pub attempt: u32,
    pub outcome: StepOutcome,
    pub usage: Option<ModelUsage>,
    pub retry_after_ms: Option<i64>,
}

/// How an attempt at a local step has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepOutcome {
    Result(Json),
    /// An error of the call's contract.
    Declared {
        code: i64,
        message: String,
    },
    /// An error that the agent expects of the step, and names itself.
    Named(StepError),
    /// The step broke off, so a side effect may or may not have happened.
    Fault(StepError),
}

/// The orchestrator's word on one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepReply {
    pub id: String,
    /// If the call has a lease, only its holder may act on this.
    pub worker: Option<String>,
    pub state: StepState,
    /// The sensitive values in the step, which the worker must keep out of its logs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: Vec<String>,
}

/// How a step stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    /// The start of this attempt is committed, so the agent may make it.
    Started {
        attempt: u32,
        budget: Option<BudgetLeft>,
    },
    /// Belay is at work on it, or pauses before a retry.
    Pending,
    /// It waits for a person.
    Waiting,
    /// The result that the agent has just sent is committed.
    Accepted,
    Succeeded(Json),
    Failed(StepError),
}

/// Whether the step `id` was opened inside the step `outer`.
pub fn is_nested(id: &str, outer: &str) -> bool {
    id.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'))
}

/// Lists the ids of the steps that could be around this one, innermost first.
pub fn ids_around(id: &str) -> impl Iterator<Item = &str> {
    id.rmatch_indices('/').map(|(end, _)| &id[..end])
}

/// Returns the range of the ids inside a step. It ends at `0`, the character after `/`.
pub fn ids_inside(id: &str) -> std::ops::Range<String> {
    format!("{id}/")..format!("{id}0")
}

/// The error of an attempt that asks for one step, or ends, where the record has another.
pub fn divergence(asked: Option<&str>, recorded: &str) -> StepError {
    let did = match asked {
        Some(asked) if asked == recorded => format!("asks for `{asked}` with another input"),
        Some(asked) => format!("asks for `{asked}`"),
        None => "ends".to_owned(),
    };
    Code::Diverged.error(format!(
        "this attempt {did} where an earlier one asked for `{recorded}`, so it was stopped; \
         keep the time, random values and all else that may change inside steps"
    ))
}
