//! The routes that start runs and change them.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use belay_core::{Answer, Command, RunLine, Status};
use belay_node::{Error, NewRun, Node};
use belay_orchestrator::Until;
use belay_protocol::text::one_line;
use belay_protocol::{Code, TraceParent};
use serde::{Deserialize, Serialize};

use super::body::Body;
use super::problem::ApiError;
use super::tokens::Caller;
use super::{Answered, Shared, reply};

const MAX_SOURCE_CHARS: usize = 1024;
const MAX_NAME_CHARS: usize = 200;

/// Who sends a command, and how long they wait for it.
pub(super) struct Manner {
    options: Options,
    caller: Option<Arc<Caller>>,
}

#[derive(Deserialize)]
struct Options {
    #[serde(default)]
    wait: bool,
    by: Option<String>,
    source: Option<String>,
    key: Option<String>,
    id: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResolveBody {
    pub request: Option<String>,
    pub answer: Answer,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CancelBody {
    pub reason: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Manner {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = Query::try_from_uri(&parts.uri);
        let Query::<Options>(mut options) =
            query.map_err(|cause| Error::Unreadable(cause.body_text()))?;
        let header = parts.headers.get("idempotency-key");
        let in_header = header.map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
        // An empty key is a variable that nobody set, and would make all commands one.
        options.key = options.key.or(in_header).filter(|key| !key.trim().is_empty());
        Ok(Self { options, caller: parts.extensions.remove() })
    }
}

impl Manner {
    fn until(&self) -> Until {
        if self.options.wait { Until::AtRest } else { Until::Durable }
    }

    async fn send(self, node: &Node, run: &str, command: Command) -> Answered {
        let until = self.until();
        reply(node.command(run, command.with_key(self.options.key), until).await?)
    }

    /// The token's name comes first, since the other is only the caller's word.
    fn by(&self) -> String {
        let claimed = self.options.by.as_deref().filter(|name| !name.trim().is_empty());
        match (&self.caller, claimed.map(|name| one_line(name, MAX_NAME_CHARS))) {
            (Some(caller), Some(name)) if name != caller.name => {
                format!("{} for {name}", caller.name)
            }
            (Some(caller), _) => caller.name.clone(),
            (None, name) => name.unwrap_or_else(|| "api".to_owned()),
        }
    }
}

pub(super) async fn start(
    State(node): Shared,
    Path(workflow): Path<String>,
    manner: Manner,
    headers: HeaderMap,
    body: Body,
) -> Answered {
    let until = manner.until();
    let by = manner.caller.is_some().then(|| manner.by());
    let Options { source, key, id, .. } = manner.options;
    let place: String =
        source.as_deref().unwrap_or("http").chars().take(MAX_SOURCE_CHARS).collect();
    let source = by.map_or_else(|| place.clone(), |by| format!("{by}, from {place}"));
    let trace = headers.get("traceparent").and_then(|it| TraceParent::parse(it.as_bytes()));
    let line = match body.input() {
        Ok(input) => node.start(&workflow, NewRun { input, source, key, id, trace }, until).await?,
        Err(error) => {
            metrics::counter!("belay_rejected_total").increment(1);
            RunLine::rejected(None, &source, error)
        }
    };
    let status = match line.error.as_ref().filter(|_| line.status == Status::Rejected) {
        None => return reply(line),
        Some(error) if error.is(Code::IdConflict) => StatusCode::CONFLICT,
        Some(_) => StatusCode::UNPROCESSABLE_ENTITY,
    };
    Ok((status, axum::Json(RunLine { source: Some(place), ..line })).into_response())
}

pub(super) async fn resolve(
    State(node): Shared,
    Path(run): Path<String>,
    manner: Manner,
    body: Body,
) -> Answered {
    let ResolveBody { request, answer, reason } = body.json()?;
    let command = Command::Resolve { request, answer, by: manner.by(), reason };
    manner.send(&node, &run, command).await
}

pub(super) async fn signal(
    State(node): Shared,
    Path((run, name)): Path<(String, String)>,
    manner: Manner,
    body: Body,
) -> Answered {
    let command = Command::Signal { name, value: body.json()?, by: manner.by() };
    manner.send(&node, &run, command).await
}

pub(super) async fn cancel(
    State(node): Shared,
    Path(run): Path<String>,
    manner: Manner,
    body: Body,
) -> Answered {
    let CancelBody { reason } = body.json()?;
    let command = Command::Cancel { by: manner.by(), reason };
    manner.send(&node, &run, command).await
}

pub(super) async fn amend(
    State(node): Shared,
    Path(run): Path<String>,
    manner: Manner,
    body: Body,
) -> Answered {
    let command = Command::Amend { patch: body.json()?, by: manner.by() };
    manner.send(&node, &run, command).await
}

pub(super) async fn fork(
    State(node): Shared,
    Path(run): Path<String>,
    manner: Manner,
    body: Body,
) -> Answered {
    reply(node.fork(&run, &body.json()?, manner.by(), manner.until()).await?)
}
