//! The routes that send one command to many runs.

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use belay_core::Command;
use belay_node::{BulkLine, BulkOptions, Node, Page, Pagination, Selection};
use belay_protocol::Json;
use belay_store::Filter;

use super::body::{Body, OptionalBody};
use super::control::{CancelBody, CommandOptions, IdempotencyKey, ResolveBody, SignalPath};
use super::extract::{NodeState, Query};
use super::problem::ApiError;
use super::reply::{ApiResult, reply};

type BulkResult = ApiResult<Page<BulkLine, String>>;

/// All that the query says about a command for many runs.
pub(super) struct BulkQuery {
    selection: Selection,
    options: CommandOptions,
    key: Option<String>,
}

pub(super) async fn resolve(
    State(node): NodeState,
    query: BulkQuery,
    body: Body<ResolveBody>,
) -> BulkResult {
    let command = query.options.resolve(body.json()?);
    query.send(&node, command).await
}

pub(super) async fn signal(
    State(node): NodeState,
    Path(SignalPath { name }): Path<SignalPath>,
    query: BulkQuery,
    body: OptionalBody<Json>,
) -> BulkResult {
    let command = Command::Signal { name, value: body.json()?, by: query.options.by() };
    query.send(&node, command).await
}

pub(super) async fn cancel(
    State(node): NodeState,
    query: BulkQuery,
    body: OptionalBody<CancelBody>,
) -> BulkResult {
    let CancelBody { reason } = body.json()?;
    let command = Command::Cancel { by: query.options.by(), reason };
    query.send(&node, command).await
}

impl BulkQuery {
    async fn send(self, node: &Node, command: Command) -> BulkResult {
        let command = command.with_key(self.key);
        reply(node.command_many(&self.selection, &command, self.options.until()).await?)
    }
}

impl<S: Sync> FromRequestParts<S> for BulkQuery {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let selection = Selection {
            filter: Query::from_request_parts(parts, state).await?.0,
            pagination: Query::from_request_parts(parts, state).await?.0,
            options: Query::from_request_parts(parts, state).await?.0,
        };
        let options = CommandOptions::from_request_parts(parts, state).await?;
        let IdempotencyKey { key } = IdempotencyKey::from_request_parts(parts, state).await?;
        Ok(Self { selection, options, key })
    }
}

impl OperationInput for BulkQuery {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Query::<Filter>::operation_input(context, operation);
        Query::<Pagination>::operation_input(context, operation);
        Query::<BulkOptions>::operation_input(context, operation);
        CommandOptions::operation_input(context, operation);
        IdempotencyKey::operation_input(context, operation);
    }
}
