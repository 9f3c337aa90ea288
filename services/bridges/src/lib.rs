//! The agents behind `run: {http: …}`, `llm` and `mcp`, and the one that takes an agent's turns.
//!
//! Each is a process on the line protocol like any other agent, so timeouts, stops and claims need
//! nothing of their own.

mod calls;
mod http;
pub mod mcp;
mod model;
mod numbers;
mod redaction;
mod web;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use belay_spec::{HttpRunner, LlmRunner, McpRunner, Model};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use redaction::Redactor;

pub use model::expire_replies;
pub use numbers::may_be_rounded;
pub use web::root_cause;

/// The first argument that makes the belay binary one of these agents.
pub const ARGUMENT: &str = "__bridge";
/// Holds the [`Bridge`] as JSON. Every user can read a command line, and only its owner can read
/// a process's environment.
pub const SETTINGS_VARIABLE: &str = "BELAY_BRIDGE";

/// What reqwest and OpenSSL read to find their way out of a plant's network.
const NETWORK_VARIABLES: [&str; 8] = [
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// What one of these agents stands for. Its addresses and headers may hold secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Bridge {
    /// It must know which statuses are the contract's own errors.
    Http {
        service: Box<HttpRunner>,
        declared_codes: Vec<i64>,
    },
    Turns(Models),
    Llm {
        models: Models,
        llm: LlmRunner,
        output_schema: Value,
    },
    Mcp {
        server: McpRunner,
        /// The server's name for the tool of each contract.
        tools: BTreeMap<String, String>,
    },
}

/// The language models that one of these agents may ask.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Models {
    pub by_name: BTreeMap<String, Model>,
    /// This holds the cache, and the rate limits that all of a worker's processes share.
    pub folder: PathBuf,
}

impl Bridge {
    /// Lists the environment variables that it needs.
    pub fn variables(&self) -> Vec<&str> {
        match self {
            Self::Http { service, .. } => service.variables().collect(),
            Self::Mcp { server, .. } => server.headers_env.values().map(String::as_str).collect(),
            Self::Turns(models) | Self::Llm { models, .. } => {
                let secrets = models.by_name.values().flat_map(Model::variables);
                secrets.chain(NETWORK_VARIABLES).collect()
            }
        }
    }

    /// Whether it gives up one call when told to, so that the others in flight need not be paid
    /// for twice. That is safe only where a call has no side effect.
    pub fn drops_calls(&self) -> bool {
        matches!(self, Self::Turns(_) | Self::Llm { .. })
    }

    async fn serve(self, redactor: &Redactor) -> Result<(), String> {
        match self {
            Self::Http { service, declared_codes } => {
                calls::serve(http::Service::new(*service, declared_codes)?, redactor).await
            }
            Self::Turns(models) => calls::serve(model::Turns::new(models)?, redactor).await,
            Self::Llm { models, llm, output_schema } => {
                calls::serve(model::OneCall::new(models, llm, &output_schema)?, redactor).await
            }
            Self::Mcp { server, tools } => mcp::serve(server, tools, redactor).await,
        }
    }
}

/// Serves calls until standard input closes, as [`SETTINGS_VARIABLE`] says.
pub fn main() -> ExitCode {
    let settings = std::env::var(SETTINGS_VARIABLE).ok();
    let Some(bridge) = settings.and_then(|json| serde_json::from_str::<Bridge>(&json).ok()) else {
        eprintln!("{SETTINGS_VARIABLE} does not say what to serve");
        return ExitCode::FAILURE;
    };
    let redactor = Redactor::of(&bridge);
    let served = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime.block_on(bridge.serve(&redactor)),
        Err(cause) => Err(cause.to_string()),
    };
    match served {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("{}", redactor.redact(&cause));
            ExitCode::FAILURE
        }
    }
}
