//! The format of `workflows/*.test.yaml`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Label, SideEffect, even_null};
use crate::units::Duration;

/// Test cases of one workflow, for `belay test`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cases {
    pub workflow: String,
    /// The agents' answers for every case. A case's own list for an agent replaces the one here.
    #[serde(default)]
    pub mocks: Mocks,
    pub cases: Vec<Case>,
}

/// Each agent's answers, in turn. The last one repeats.
pub type Mocks = IndexMap<String, Vec<Mock>>;

/// One test case: an input, what happens to its run, and the expected outcome.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// The run's input. Give either this or `trigger`.
    #[serde(default, deserialize_with = "even_null")]
    pub input: Option<Value>,
    pub trigger: Option<TriggerEvent>,
    #[serde(default)]
    pub mocks: Mocks,
    /// The interventions to make in turn, each once the run is at rest.
    #[serde(default)]
    pub then: Vec<Intervention>,
    pub expect: Expectation,
}

/// A record or a time for one of the workflow's triggers.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerEvent {
    /// The name of the trigger.
    pub name: String,
    /// The record's value, as JSON. Without one, the record is a tombstone.
    #[serde(default)]
    pub value: Value,
    #[serde(default)]
    pub key: Value,
    #[serde(default)]
    pub headers: IndexMap<String, String>,
    /// A time such as 2027-03-28T00:00:00Z. The schedule's first time from then on is run.
    pub at: Option<String>,
}

/// One answer of an agent. Give either `output` or `error`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mock {
    /// The agent's output, which is checked against its contract.
    #[serde(default, deserialize_with = "even_null")]
    pub output: Option<Value>,
    /// One of the contract's codes or names, or Belay's own for a timeout or a crash.
    pub error: Option<Label>,
    /// How long the call takes on the virtual clock.
    pub after: Option<Duration>,
    /// The inner steps that the call asks for first, in turn. If one fails, so does the call.
    #[serde(default)]
    pub steps: Vec<MockStep>,
}

/// An inner step of a mocked call. Give `invoke`, or else `name` with `output` or `error`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MockStep {
    /// The contract to invoke, which has mocks of its own.
    pub invoke: Option<String>,
    /// The name of a step that the agent runs itself.
    pub name: Option<String>,
    #[serde(default)]
    pub input: Value,
    #[serde(default)]
    pub effect: SideEffect,
    #[serde(default)]
    pub approval: bool,
    #[serde(default)]
    pub uses_model: bool,
    #[serde(default, deserialize_with = "even_null")]
    pub output: Option<Value>,
    /// One of the contract's codes or names, or Belay's own for a timeout or a crash.
    pub error: Option<Label>,
}

/// An intervention. Give exactly one of `resolve`, `signal`, `amend`, `cancel`, `advance` and
/// `trigger`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Intervention {
    pub resolve: Option<Resolution>,
    /// The request to resolve, when several wait: r1 is the run's first.
    pub request: Option<String>,
    /// The changed input, for `resolve: approve`.
    pub input: Option<Value>,
    /// The group of whoever resolves. Without it, they may answer any request.
    pub group: Option<String>,
    pub signal: Option<String>,
    /// The signal's value, or the output for `resolve: output`.
    #[serde(default, deserialize_with = "even_null")]
    pub value: Option<Value>,
    /// A JSON merge patch to apply to the run's input.
    pub amend: Option<Value>,
    #[serde(default)]
    pub cancel: bool,
    /// Moves the virtual clock on, so that a wait or an approval can time out.
    pub advance: Option<Duration>,
    /// A record for a trigger that signals or amends the run.
    pub trigger: Option<TriggerEvent>,
}

/// A person's answer to a request.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Resolution {
    Retry,
    Output,
    Fail,
    Approve,
    Reject,
}

/// The expected outcome. An object needs only the fields that matter; a list is compared whole.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expectation {
    /// The run's status: succeeded, failed, cancelled, waiting or rejected. It is skipped if the
    /// trigger starts no run.
    pub status: String,
    #[serde(default, deserialize_with = "even_null")]
    pub output: Option<Value>,
    /// The run's error, such as {code: 102}.
    pub error: Option<Value>,
    /// The open requests, such as [{kind: approval}].
    pub waiting: Option<Vec<Value>>,
    /// The key that the run takes its turn under.
    pub key: Option<Label>,
    /// Whose data the run holds, by its input.
    pub subject: Option<Label>,
    /// The run's priority at the end.
    pub priority: Option<u32>,
    /// The labels that the run has, such as {urgency: high}.
    pub labels: Option<IndexMap<String, Label>>,
    /// The states entered, in order.
    pub path: Option<Vec<String>>,
    /// Every attempt, in order: an agent's name, or {agent, input}.
    pub calls: Option<Vec<Value>>,
    /// The input that the run started with, which a trigger makes.
    pub input: Option<Value>,
    /// Every record that `publish` wrote, in order: {topic, key, value, headers}.
    pub published: Option<Vec<Value>>,
    /// How long the run takes on the virtual clock.
    pub elapsed: Option<Duration>,
}
