//! The files of a project, as users write them.
//!
//! The comments on these types become the descriptions in `schemas/*.schema.json`.

mod agent;
mod approval;
mod cases;
mod contract;
mod http;
mod model;
mod rate_limit;
mod trigger;
mod workflow;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use belay_protocol::is_default;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub use agent::*;
pub use approval::*;
pub use cases::*;
pub use contract::*;
pub use http::*;
pub use model::*;
pub use rate_limit::*;
pub use trigger::*;
pub use workflow::*;

/// Everything that a run is pinned to: its workflow, and the workflows and contracts that it can
/// reach.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Definition {
    pub root: String,
    pub workflows: BTreeMap<String, Workflow>,
    pub contracts: BTreeMap<String, Contract>,
    /// The prompts of the `llm` contracts when the run started. Calls use the current ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prompts: BTreeMap<String, LlmRunner>,
    /// The contracts that call an MCP server, which applies the defaults of their input itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mcp_tools: BTreeSet<String>,
    /// For each contract that wraps a built-in git tool under another name, the name of that tool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub git_wrappers: BTreeMap<String, String>,
}

/// Tells a null that is written from a key that is left out.
fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// A label that may be written as text or as a number, as versions and error codes are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Label(pub String);

impl TryFrom<Value> for Label {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        match written {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) => Ok(Self(number.to_string())),
            other => Err(format!("{other} is neither text nor a number")),
        }
    }
}

impl JsonSchema for Label {
    fn schema_name() -> Cow<'static, str> {
        "Label".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number"]})
    }
}
