//! The `agent` action of a workflow.

use std::num::{NonZeroU32, NonZeroU64};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::is_default;
use super::model::default_model;
use crate::units::Duration;

/// A model that works towards a goal with tools, turn by turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentAction {
    /// One of the [models] in belay.toml.
    #[serde(default = "default_model")]
    pub model: String,
    /// What the agent must do. It may hold ${…} expressions.
    pub goal: String,
    /// The start of the system prompt. It may hold ${…} expressions.
    #[serde(skip_serializing_if = "is_default")]
    pub instructions: Option<String>,
    /// The contracts, workflows and built-in tools that it may call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Vec<String>,
    /// Limits on the tools, by role and then by tool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub roles: IndexMap<String, IndexMap<String, ToolLimit>>,
    /// Which of the `roles` it has, or an expression that gives one. It can be left out if there is only one.
    #[serde(skip_serializing_if = "is_default")]
    pub role: Option<String>,
    /// The JSON Schema of the answer. Without it, the answer is text.
    #[serde(skip_serializing_if = "is_default")]
    pub output_schema: Option<Value>,
    /// What the agent may spend. Each part may be an expression.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Budget>")]
    pub budget: Option<Value>,
    /// Whether the agent plans before it acts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// The signal whose value is passed to the model before its next turn. It is `steer` by default.
    #[serde(skip_serializing_if = "is_default")]
    pub steer: Option<String>,
    /// The name of a conversation that goes on from run to run. It may hold ${…} expressions.
    #[serde(skip_serializing_if = "is_default")]
    pub thread: Option<String>,
    /// Images and PDFs that come with the goal. Each is a URL, an object with `media_type` and base64 `data`, or an expression.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("type" = ["array", "string", "null"]))]
    pub attachments: Option<Value>,
}

/// `false` takes the tool away. Otherwise, each argument that is limited has a JSON Schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write `false`, or a JSON Schema under the name of each argument")]
pub enum ToolLimit {
    Allowed(bool),
    Arguments(IndexMap<String, Value>),
}

/// What an agent may spend, together with the agents that it calls.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// The number of model calls, which is 25 by default.
    #[schemars(extend("type" = ["integer", "string", "null"]))]
    pub steps: Option<NonZeroU32>,
    /// The number of input and output tokens together.
    #[schemars(extend("type" = ["integer", "string", "null"]))]
    pub tokens: Option<NonZeroU64>,
    /// The cost, in the currency of the models' prices.
    #[schemars(extend("type" = ["number", "string", "null"]))]
    pub cost: Option<f64>,
    /// The time from the agent's start. Waiting for people does not count.
    pub time: Option<Duration>,
}

/// How an agent goes about its goal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Think, act and observe until there is an answer.
    #[default]
    Act,
    /// First set sub-goals, and reflect on them along the way.
    Plan,
}

impl Budget {
    /// Reads a budget whose expressions have been evaluated.
    pub fn read(written: &Value) -> Result<Self, String> {
        let budget = Option::<Self>::deserialize(written).map_err(|error| error.to_string())?;
        match budget.unwrap_or_default() {
            Self { cost: Some(..=0.0), .. } | Self { time: Some(Duration { ms: 0 }), .. } => {
                Err("nothing can be done on a budget of zero; raise it".to_owned())
            }
            budget => Ok(budget),
        }
    }
}
