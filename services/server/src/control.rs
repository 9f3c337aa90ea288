//! The routes that start runs and send commands to them.

use std::sync::Arc;

use aide::generate::GenContext;
use aide::openapi::Operation;
use aide::{OperationInput, OperationOutput};
use axum::extract::{FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use belay_core::{Answer, Command, ForkRequest, RunLine, Status};
use belay_node::{CommandResult, NewRun, Node};
use belay_orchestrator::Until;
use belay_protocol::text::one_line;
use belay_protocol::{Code, Json, TraceParent};
use schemars::{JsonSchema, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::body::{Body, OptionalBody};
use super::caller::Caller;
use super::extract::{NodeState, Query, RunPath, WorkflowPath, describe_header};
use super::problem::{ApiError, Problem};
use super::reply::{ApiResult, Described, Responses, described, reply, response};

const MAX_SOURCE_CHARS: usize = 1024;
const MAX_NAME_CHARS: usize = 200;

/// The body of `resolve`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResolveBody {
    /// The id of the request to answer. It is needed when several wait.
    pub request: Option<String>,
    pub answer: Answer,
    /// Why this answer was given. It is kept in the run's history.
    pub reason: Option<String>,
}

/// The body of `cancel`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelBody {
    /// Why the run is cancelled. It is kept in the run's history.
    pub reason: Option<String>,
}

/// An object with any fields.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(super) struct JsonObject(#[schemars(with = "Map<String, Value>")] Json);

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct SignalPath {
    #[schemars(length(min = 1))]
    pub name: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct StartOptions {
    /// Takes the place of the input's own `id`.
    id: Option<String>,
    /// Where the input came from.
    source: Option<String>,
}

/// Who sends a command, and how long they wait for it.
#[derive(Deserialize, JsonSchema)]
pub struct CommandOptions {
    /// Answer once the run is at rest, and not as soon as the command is durable.
    #[serde(default)]
    wait: bool,
    /// Who decided. The history has the token's name before it.
    by: Option<String>,
    #[serde(skip)]
    caller: Option<Arc<Caller>>,
}

/// The key with which a command counts only once.
#[derive(Deserialize, JsonSchema)]
pub(super) struct IdempotencyKey {
    /// The same as the header `Idempotency-Key`.
    pub key: Option<String>,
}

/// The trace that a new run continues.
pub(super) struct Trace(Option<TraceParent>);

/// Describes the replies to an input.
pub(super) struct StartReplies;

pub(super) async fn start(
    State(node): NodeState,
    Path(WorkflowPath { workflow }): Path<WorkflowPath>,
    options: CommandOptions,
    Query(StartOptions { id, source }): Query<StartOptions>,
    IdempotencyKey { key }: IdempotencyKey,
    Trace(trace): Trace,
    body: Body<JsonObject>,
) -> Described<StartReplies> {
    let place: String =
        source.as_deref().unwrap_or("http").chars().take(MAX_SOURCE_CHARS).collect();
    let source = match options.caller {
        Some(_) => format!("{}, from {place}", options.by()),
        None => place.clone(),
    };
    let line = match body.input() {
        Ok(JsonObject(input)) => {
            node.start(&workflow, NewRun { input, source, key, id, trace }, options.until()).await?
        }
        Err(error) => {
            metrics::counter!("belay_rejected_total").increment(1);
            RunLine::rejected(None, &source, error)
        }
    };
    let status = match line.error.as_ref().filter(|_| line.status == Status::Rejected) {
        None => return described(axum::Json(line)),
        Some(error) if error.is(Code::IdConflict) => StatusCode::CONFLICT,
        Some(_) => StatusCode::UNPROCESSABLE_ENTITY,
    };
    described((status, axum::Json(RunLine { source: Some(place), ..line })))
}

pub(super) async fn resolve(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    options: CommandOptions,
    IdempotencyKey { key }: IdempotencyKey,
    body: Body<ResolveBody>,
) -> ApiResult<CommandResult> {
    let command = options.resolve(body.json()?);
    options.send(&node, &run, command.with_key(key)).await
}

pub(super) async fn signal(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    Path(SignalPath { name }): Path<SignalPath>,
    options: CommandOptions,
    IdempotencyKey { key }: IdempotencyKey,
    body: OptionalBody<Json>,
) -> ApiResult<CommandResult> {
    let command = Command::Signal { name, value: body.json()?, by: options.by() };
    options.send(&node, &run, command.with_key(key)).await
}

pub(super) async fn cancel(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    options: CommandOptions,
    IdempotencyKey { key }: IdempotencyKey,
    body: OptionalBody<CancelBody>,
) -> ApiResult<CommandResult> {
    let CancelBody { reason } = body.json()?;
    let command = Command::Cancel { by: options.by(), reason };
    options.send(&node, &run, command.with_key(key)).await
}

pub(super) async fn amend(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    options: CommandOptions,
    IdempotencyKey { key }: IdempotencyKey,
    body: Body<JsonObject>,
) -> ApiResult<CommandResult> {
    let JsonObject(patch) = body.json()?;
    let command = Command::Amend { patch, by: options.by() };
    options.send(&node, &run, command.with_key(key)).await
}

pub(super) async fn fork(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    options: CommandOptions,
    body: Body<ForkRequest>,
) -> ApiResult<CommandResult> {
    reply(node.fork(&run, &body.json()?, options.by(), options.until()).await?)
}

impl CommandOptions {
    /// Makes an answer that goes only as far as the token's groups do.
    pub fn resolve(&self, ResolveBody { request, answer, reason }: ResolveBody) -> Command {
        let groups = self.caller.as_ref().map(|caller| caller.groups.clone());
        Command::Resolve { request, answer, by: self.by(), reason, groups }
    }

    /// How long the sender waits for the answer.
    pub fn until(&self) -> Until {
        if self.wait { Until::AtRest } else { Until::Durable }
    }

    async fn send(&self, node: &Node, run: &str, command: Command) -> ApiResult<CommandResult> {
        reply(node.command(run, command, self.until()).await?)
    }

    /// The name for the run's history. The token's comes first, since `by` is only the caller's claim.
    pub fn by(&self) -> String {
        let claimed = self.by.as_deref().filter(|name| !name.trim().is_empty());
        match (&self.caller, claimed.map(|name| one_line(name, MAX_NAME_CHARS))) {
            (Some(caller), Some(name)) if name != caller.name => {
                format!("{} for {name}", caller.name)
            }
            (Some(caller), _) => caller.name.clone(),
            (None, name) => name.unwrap_or_else(|| "api".to_owned()),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for CommandOptions {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Query::<Self>(options) = Query::from_request_parts(parts, state).await?;
        Ok(Self { caller: parts.extensions.remove(), ..options })
    }
}

impl OperationInput for CommandOptions {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Query::<Self>::operation_input(context, operation);
    }
}

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Query(Self { key }) = Query::from_request_parts(parts, state).await?;
        let header = parts.headers.get("idempotency-key");
        let in_header = header.map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
        // An empty key comes from a variable that nobody set, and would make all commands one.
        Ok(Self { key: key.or(in_header).filter(|key| !key.trim().is_empty()) })
    }
}

impl OperationInput for IdempotencyKey {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Query::<Self>::operation_input(context, operation);
        let text = "However often it is sent with this key, a command counts once, and an input \
                    without an id is the same run.";
        describe_header(context, operation, "Idempotency-Key", text);
    }
}

impl<S: Sync> FromRequestParts<S> for Trace {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(parts.headers.get("traceparent").and_then(|it| TraceParent::parse(it.as_bytes()))))
    }
}

impl OperationInput for Trace {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        describe_header(context, operation, "traceparent", "The trace to continue.");
    }
}

impl OperationOutput for StartReplies {
    type Inner = Self;

    fn inferred_responses(context: &mut GenContext, _: &mut Operation) -> Responses {
        let line = context.schema.subschema_for::<RunLine>();
        let either = json_schema!({"anyOf": [line, context.schema.subschema_for::<Problem>()]});
        let conflict = "The id is taken by another input, or the workflow cannot run here";
        vec![
            response(200, "The run's line", [("application/json", line.clone())]),
            response(409, conflict, [("application/json", either)]),
            response(422, "The input is rejected", [("application/json", line)]),
        ]
    }
}
