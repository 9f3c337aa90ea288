//! The format of `workflows/*.yaml`.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AgentAction, Label, RecordFormat, Trigger, even_null, is_default};

/// A state machine whose steps are sub-agents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workflow {
    pub name: String,
    pub version: Label,
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// JSON Schema of a run's input.
    #[serde(skip_serializing_if = "is_default")]
    pub input_schema: Option<Value>,
    /// The columns of `belay run --csv`, each `PATH` or `HEADING=PATH`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub csv_columns: Vec<String>,
    /// How many states a run may enter before it waits for a person. The default is 10,000.
    #[serde(skip_serializing_if = "is_default")]
    pub max_steps: Option<NonZeroU32>,
    /// JSON pointers into the input, the output and signals, to values that only agents may see.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sensitive: Vec<String>,
    /// Runs with the same key go one at a time, in their order of arrival. It reads `input`.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("type" = ["string", "number"]))]
    pub key: Option<Value>,
    /// Whose calls go first, from 1 to 9. It is 5 while its expression has no value.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("type" = ["string", "integer"]))]
    pub priority: Option<Value>,
    /// Whose data a run holds, for `belay erase`. It reads `input`.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("type" = ["string", "number"]))]
    pub subject: Option<Value>,
    /// Values by which runs are found. Each is set once its expressions have a value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: IndexMap<String, Value>,
    /// The topics and schedules that start, signal or amend this workflow's runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub triggers: Vec<Trigger>,
    pub initial_state: String,
    pub states: Vec<State>,
}

/// A state, which performs an action and then takes a transition or ends the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct State {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub on_enter: Option<Action>,
    /// The ways out of the state. The first whose condition holds is taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub transitions: Vec<Transition>,
    /// The error handlers. The first that matches is taken; with none, the run waits for a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_error: Vec<Handler>,
    #[serde(skip_serializing_if = "is_default")]
    pub end: Option<End>,
    /// The run's output, in a state with `end`.
    #[serde(skip_serializing_if = "is_default")]
    pub output: Option<Value>,
}

/// A move to another state, optionally under a condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Transition {
    pub target: String,
    /// A condition in CEL, without ${…}. A transition that has none always holds.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("type" = ["string", "boolean"]))]
    pub cond: Option<Value>,
}

/// The state to go to when a state's action fails.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Handler {
    pub target: String,
    /// The error codes or names to match. Without any, every error but IN_DOUBT matches.
    #[serde(default, skip_serializing_if = "is_default")]
    pub codes: Vec<Label>,
}

/// The status with which a state ends the run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Succeeded,
    Failed,
}

/// Give exactly one of `call`, `workflow`, `parallel`, `for_each`, `sleep`, `wait`, `agent` and
/// `publish`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Action {
    /// The agent to call.
    #[serde(skip_serializing_if = "is_default")]
    pub call: Option<String>,
    /// The workflow to run as a child.
    #[serde(skip_serializing_if = "is_default")]
    pub workflow: Option<String>,
    /// The input for `call` or `workflow`. Strings may hold ${…} expressions.
    #[serde(skip_serializing_if = "is_default")]
    pub input: Option<Value>,
    /// Actions to run together, by branch name.
    #[serde(skip_serializing_if = "is_default")]
    pub parallel: Option<IndexMap<String, Action>>,
    #[serde(skip_serializing_if = "is_default")]
    pub join: Option<Join>,
    /// The list to go through, or an expression that gives one.
    #[serde(skip_serializing_if = "is_default")]
    pub for_each: Option<Value>,
    /// What to do with each `item`.
    #[serde(rename = "do", skip_serializing_if = "is_default")]
    pub each: Option<Box<Action>>,
    /// How many items are worked on at once. The default is 64.
    #[serde(skip_serializing_if = "is_default")]
    pub max_parallel: Option<NonZeroU32>,
    /// How long to sleep: a duration, or an expression that gives one.
    #[serde(skip_serializing_if = "is_default")]
    pub sleep: Option<Value>,
    /// The signal to wait for.
    #[serde(skip_serializing_if = "is_default")]
    pub wait: Option<String>,
    /// JSON Schema of the signal's value.
    #[serde(skip_serializing_if = "is_default")]
    pub schema: Option<Value>,
    /// The text shown to whoever is to send the signal.
    #[serde(skip_serializing_if = "is_default")]
    pub prompt: Option<String>,
    /// How long to wait for the signal: a duration, or an expression that gives one.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<Box<AgentAction>>,
    /// The whole name of the Kafka topic to write one record to.
    #[serde(skip_serializing_if = "is_default")]
    pub publish: Option<String>,
    /// The record's key.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<Value>,
    /// The record's value. Null writes a tombstone.
    #[serde(deserialize_with = "even_null", skip_serializing_if = "is_default")]
    pub value: Option<Value>,
    /// The record's headers, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub headers: Option<IndexMap<String, Value>>,
    /// How the value is written. The default is JSON.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<RecordFormat>,
    /// How the key is written. By default it is plain text.
    #[serde(skip_serializing_if = "is_default")]
    pub key_format: Option<RecordFormat>,
    /// Whether the record may hold sensitive values. By default they are masked.
    #[serde(skip_serializing_if = "is_default")]
    pub reveal: bool,
    /// Whether this branch may fail. Its output is then null, and the other branches continue.
    #[serde(skip_serializing_if = "is_default")]
    pub optional: bool,
}

/// How the branches of `parallel` make one result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Join {
    /// The result has every branch's output.
    #[default]
    All,
    /// The result is the output of the first branch that succeeds.
    Any,
    /// The result is the output that scores highest by its contract's arbitration rules.
    Best,
}

impl Workflow {
    /// Lists every action, including nested ones.
    pub fn actions(&self) -> Vec<&Action> {
        self.states
            .iter()
            .filter_map(|state| state.on_enter.as_ref())
            .flat_map(Action::tree)
            .collect()
    }
}

impl Action {
    /// Lists this action and all those inside it.
    pub fn tree(&self) -> Vec<&Action> {
        let inside = self.parallel.iter().flat_map(IndexMap::values).chain(self.each.as_deref());
        [self].into_iter().chain(inside.flat_map(Self::tree)).collect()
    }
}
