//! The format of `contracts/*.yaml`.

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::model::default_model;
use super::{Approval, HttpRunner, Label, Rate, RateLimit, is_default};
use crate::units::{Duration, Size};

/// What one sub-agent takes, gives and may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Contract {
    pub name: String,
    pub version: Label,
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// JSON Schema of each call's input. Formats are asserted and defaults filled in.
    pub input_schema: Value,
    /// JSON Schema of each result.
    pub output_schema: Value,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error_codes: Vec<ErrorCode>,
    /// How the agent is started. Without it, another consumer serves its Kafka task topic.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<Runner>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// The time limit of each call, counted from when the agent receives it.
    #[serde(default = "thirty_seconds")]
    pub timeout: Duration,
    /// How often calls may start, over all runs and nodes. Retries count too.
    #[serde(skip_serializing_if = "is_default")]
    pub rate_limit: Option<RateLimit>,
    /// How many further attempts are made after a transient error.
    #[serde(default = "two_retries")]
    pub max_retries: u32,
    #[serde(default)]
    pub retry_backoff: Backoff,
    /// Agents that get the same input, in turn, once the retries are spent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fallback: Vec<String>,
    /// When calls go straight to the fallback.
    #[serde(default, skip_serializing_if = "is_default")]
    pub circuit_breaker: CircuitBreaker,
    /// The last resort: the latest good output for the same input, if it is no older than this.
    #[serde(skip_serializing_if = "is_default")]
    pub stale_ok: Option<Duration>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub effect: SideEffect,
    /// The agent that undoes a reversible call. It gets {input, output, key}.
    #[serde(skip_serializing_if = "is_default")]
    pub compensate: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub approval: Option<Approval>,
    /// Whether it calls a language model, and so is held to the budget of an agent that calls it.
    /// An `llm` contract always is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uses_model: bool,
    /// The contracts that the agent may invoke as inner steps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub invokes: Vec<String>,
    /// What the model calls among the inner steps of one call may spend.
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Option<CallBudget>,
    /// Whether the two schemas come from the types in the agent's code. `belay check` then starts
    /// the agent to compare them, and `belay check --fix` writes them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schemas_from_code: bool,
    /// Whether each call is given the run's workspace, and may change it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workspace: bool,
    /// JSON pointers into the input and the output, to values that only agents may see.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sensitive: Vec<String>,
    /// How `join: best` scores this agent's output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub arbitration_rules: Vec<ArbitrationRule>,
}

impl Contract {
    /// Its `run`, if remote workers serve it.
    pub fn remote_runner(&self) -> Option<&Runner> {
        self.run.as_ref().filter(|runner| runner.remote)
    }
}

impl Contract {
    /// Returns the name under which its calls count against a rate limit, and that limit's rate.
    pub fn rate(&self) -> Option<(&str, &Rate)> {
        let RateLimit { rate, name } = self.rate_limit.as_ref()?;
        Some((name.as_ref().unwrap_or(&self.name), rate))
    }
}

fn thirty_seconds() -> Duration {
    Duration { ms: 30_000 }
}

fn two_retries() -> u32 {
    2
}

/// What the model calls among the inner steps of one call may spend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallBudget {
    /// The number of model calls.
    pub steps: Option<NonZeroU32>,
    /// The number of input and output tokens together.
    pub tokens: Option<NonZeroU64>,
    /// The cost, as the agent reports it.
    pub cost: Option<f64>,
}

/// An error that the agent may report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ErrorCode {
    /// The error's number, which must be below 900.
    pub code: i64,
    pub name: String,
    /// Whether another attempt may succeed.
    #[serde(default)]
    pub transient: bool,
    pub description: Option<String>,
    /// Advice that is shown to the person who gets the error.
    pub suggested_action: Option<String>,
}

/// How an agent runs. Give exactly one of `command`, `builtin`, `http`, `llm`, `mcp` and `remote`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Runner {
    /// A program and its arguments, started in the project folder.
    pub command: Option<Vec<Label>>,
    /// An agent that ships inside the belay binary. It too runs in processes of its own.
    pub builtin: Option<String>,
    /// A service that takes each call as an HTTP request.
    pub http: Option<HttpRunner>,
    /// One call of a language model, whose reply is the output.
    pub llm: Option<LlmRunner>,
    /// One tool of an MCP server.
    pub mcp: Option<McpRunner>,
    /// Whether remote workers run the agent, and connect to `belay serve` over HTTP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote: bool,
    /// The environment variables to pass on, besides PATH, HOME, LANG and TMPDIR.
    #[serde(default)]
    pub env: Vec<String>,
    /// How many warm processes a worker keeps for the agent.
    #[serde(default = "two_processes")]
    pub pool: NonZeroU16,
    /// How many calls each process handles at once.
    #[serde(default = "one_call")]
    pub concurrency: NonZeroU16,
}

fn two_processes() -> NonZeroU16 {
    NonZeroU16::MIN.saturating_add(1)
}

fn one_call() -> NonZeroU16 {
    NonZeroU16::MIN
}

/// One call of a language model, whose reply is the output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LlmRunner {
    /// One of the [models] in belay.toml.
    #[serde(default = "default_model")]
    pub model: String,
    /// The prompt. The input follows it as JSON, unless it has ${input.…} expressions of its own.
    pub prompt: String,
    /// Whether the project may lack the model. Each call then fails at once with NO_MODEL.
    #[serde(default)]
    pub optional: bool,
}

/// A tool of an MCP server. Give either `command` or `url`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpRunner {
    /// A server that speaks on standard input and output, started in the project folder.
    pub command: Vec<Label>,
    /// A server that speaks streamable HTTP.
    pub url: Option<String>,
    /// Headers for `url`: each names the environment variable that holds its value.
    pub headers_env: IndexMap<String, String>,
    /// The tool's name on the server, which is the contract's name by default.
    pub tool: Option<String>,
    /// Who shares a session with the server.
    #[serde(skip_serializing_if = "is_default")]
    pub session: SessionScope,
    /// How many runs may have a session of their own on one worker at a time. 16 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub max_sessions: Option<NonZeroU16>,
}

/// Who shares a session with an MCP server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SessionScope {
    /// Each run has a session of its own, which all the server's tools share.
    #[default]
    Run,
    /// Any call may use any session. This is faster, and suits a server that keeps no state.
    Shared,
}

impl Runner {
    /// Whether `pool` differs from its default.
    pub fn has_own_pool_size(&self) -> bool {
        self.pool != two_processes()
    }

    /// How many runs may have a process to themselves at a time, or None if processes are shared.
    pub fn max_sessions(&self) -> Option<usize> {
        let server = self.mcp.as_ref().filter(|server| server.session == SessionScope::Run)?;
        Some(server.max_sessions.map_or(16, |count| count.get().into()))
    }
}

/// Limits on each of the agent's processes, together with the processes that it starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resources {
    pub memory: Option<Size>,
    /// How many cores a process may use, such as 0.5.
    pub cpu: Option<f64>,
}

/// The pause before a retry: `exponential` (200ms, doubling, jittered), or a fixed duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "String")]
#[schemars(with = "String")]
pub enum Backoff {
    #[default]
    Exponential,
    Fixed(Duration),
}

impl TryFrom<Value> for Backoff {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        if written == "exponential" {
            return Ok(Self::Exponential);
        }
        let fixed = Duration::try_from(written);
        fixed.map(Self::Fixed).map_err(|cause| format!("{cause}, nor `exponential`"))
    }
}

impl From<Backoff> for String {
    fn from(backoff: Backoff) -> Self {
        match backoff {
            Backoff::Exponential => "exponential".to_owned(),
            Backoff::Fixed(pause) => pause.to_string(),
        }
    }
}

/// When calls skip an agent that keeps failing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CircuitBreaker {
    /// How many transient failures in a row open the circuit.
    pub failures: NonZeroU16,
    /// How long until one call is let through again.
    pub cooldown: Duration,
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self { failures: NonZeroU16::MIN.saturating_add(9), cooldown: Duration { ms: 10_000 } }
    }
}

/// What a call does to the world.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SideEffect {
    /// The call is safe to make again.
    #[default]
    Repeatable,
    /// The call is undone by `compensate` if the run fails or is cancelled.
    Reversible,
    /// The call is never made again while its outcome is unknown.
    Irreversible,
}

/// How one field of the output is scored for `join: best`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ArbitrationRule {
    /// A top-level field of the output.
    pub name: String,
    #[serde(rename = "type")]
    pub kind: RuleType,
    pub description: Option<String>,
    #[serde(default = "unit_weight")]
    pub weight: f64,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub prefer: Option<Prefer>,
    #[serde(default, rename = "enum")]
    pub choices: Vec<String>,
    /// The score of each string, from 0 to 1.
    #[serde(default)]
    pub mapping: IndexMap<String, f64>,
}

fn unit_weight() -> f64 {
    1.0
}

/// The type of the field that a rule scores.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RuleType {
    Float,
    Integer,
    String,
}

/// Whether higher or lower numbers score better.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Prefer {
    Higher,
    Lower,
}
