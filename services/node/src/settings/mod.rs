//! `belay.toml`. The types of `[kafka]`, `[sandbox]` and `[models]` are beside the code that reads them.

mod check;
mod oidc;
mod storage;

use std::collections::BTreeMap;

use belay_kafka::SchemaRegistrySettings;
use belay_kafka::settings::KafkaSettings;
use belay_sandbox::Sandbox;
use belay_spec::{Cases, Contract, Model, Workflow};
use belay_worker::AgentSettings;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

pub(crate) use check::{find_unknown_workflows, read};
pub use oidc::{GroupRole, Oidc, OidcConsole, PersonRole, is_private};
pub use storage::Storage;

/// The settings of a project. All are optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub kafka: KafkaSettings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_registry: Option<SchemaRegistrySettings>,
    /// Language models, by a name of your choice. `default` serves where none is named.
    pub models: BTreeMap<String, Model>,
    pub storage: Storage,
    /// Where requests for a person are announced, by a name of your choice.
    pub alerts: BTreeMap<String, AlertChannel>,
    pub sandbox: Sandbox,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oidc: Option<Oidc>,
}

impl Settings {
    /// The parts that Belay's own agents are started with.
    pub fn for_agents(&self) -> AgentSettings {
        AgentSettings { models: self.models.clone(), sandbox: self.sandbox.clone() }
    }
}

/// Either `url` or `url_env`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AlertChannel {
    pub kind: AlertKind,
    pub url: Option<String>,
    /// The variable that holds the URL, which for Slack and DingTalk is a secret.
    pub url_env: Option<String>,
    /// The variable that holds a DingTalk robot's signing secret.
    pub secret_env: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AlertKind {
    Slack,
    Dingtalk,
    Webhook,
}

/// The JSON Schemas of a project's files, by file name.
pub fn json_schemas() -> [(&'static str, Schema); 4] {
    [
        ("contract.schema.json", schemars::schema_for!(Contract)),
        ("workflow.schema.json", schemars::schema_for!(Workflow)),
        ("test.schema.json", schemars::schema_for!(Cases)),
        ("belay.schema.json", schemars::schema_for!(Settings)),
    ]
}
