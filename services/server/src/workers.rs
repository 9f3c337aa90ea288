//! The routes of remote workers, which carry the pipes of an agent's process.

use std::sync::Arc;
use std::time::Duration;

use aide::generate::GenContext;
use aide::openapi::{Operation, RequestBody};
use aide::operation::set_body;
use aide::{OperationInput, OperationOutput};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{Extension, FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use belay_node::{Error, Node, NodeStatus};
use belay_orchestrator::unique_id;
use belay_protocol::text::one_line;
use belay_worker::Pools;
use belay_worker::remote::{Connection, LEASE, RemoteError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::body::{Body, OptionalBody};
use super::caller::Caller;
use super::extract::Query;
use super::problem::{ApiError, problem};
use super::reply::{Responses, media_type, response, text_schema};

const BYTES: &str = "application/octet-stream";
const MAX_PIECE_BYTES: usize = 1 << 20;
const MAX_UPLOAD_TIME: Duration = Duration::from_secs(30);
const MAX_NAME_CHARS: usize = 200;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ConnectBody {
    /// The contract that the process serves.
    agent: String,
}

/// A new connection of a remote process.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "WorkerConnection")]
pub(super) struct Opened {
    id: String,
    /// The connection ends after this long without a request for input.
    lease_ms: u64,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ExitBody {
    /// How the process ended, as in `exited with status 1`. It is null if the worker ended it.
    crash: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Position {
    /// How many bytes of the stream come before this piece.
    offset: u64,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct InputOptions {
    /// Send no more calls, and end the connection after the last.
    #[serde(default)]
    draining: bool,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct ConnectionPath {
    /// The connection's `id`.
    #[schemars(length(min = 1))]
    connection: String,
}

/// The caller's own connection, which the path names.
pub(super) struct Own(Arc<Connection>);

/// A piece of a process's input or output.
pub(super) struct Piece(Bytes);

/// Why a worker's request is not carried out.
pub(super) enum Refusal {
    Api(ApiError),
    Status(StatusCode, String),
    /// Another node has the connection.
    Misdirected,
}

pub(super) async fn connect(
    Extension(pools): Extension<Option<Arc<Pools>>>,
    Extension(status): Extension<Arc<NodeStatus>>,
    caller: Option<Extension<Arc<Caller>>>,
    body: Body<ConnectBody>,
) -> Result<Json<Opened>, Refusal> {
    let ConnectBody { agent } = body.json().map_err(ApiError)?;
    let agent = one_line(&agent, MAX_NAME_CHARS);
    if let Some(caller) = caller.as_ref().filter(|caller| !caller.may_serve(&agent)) {
        let cause =
            format!("`{}` may not serve `{agent}`; add it to that token's `agents`", caller.name);
        return Err(Refusal::Status(StatusCode::FORBIDDEN, cause));
    }
    let pools = pools.ok_or_else(|| RemoteError::NotRemote(agent.clone()))?;
    let id = format!("{}.{}", status.own().id, unique_id());
    pools.connect(&agent, id.clone(), caller.map(|caller| caller.name.clone())).await?;
    Ok(Json(Opened { id, lease_ms: LEASE.as_millis() as u64 }))
}

pub(super) async fn input(
    Own(connection): Own,
    Query(Position { offset }): Query<Position>,
    Query(InputOptions { draining }): Query<InputOptions>,
) -> Result<Piece, Refusal> {
    if draining {
        connection.drain().await;
    }
    Ok(Piece(connection.read(offset).await?.into()))
}

pub(super) async fn output(
    Own(connection): Own,
    Query(Position { offset }): Query<Position>,
    Piece(bytes): Piece,
) -> Result<Json<()>, Refusal> {
    Ok(Json(connection.write(offset, &bytes).await?))
}

pub(super) async fn exit(
    Own(connection): Own,
    body: OptionalBody<ExitBody>,
) -> Result<Json<()>, Refusal> {
    connection.exit(body.json().map_err(ApiError)?.crash.as_deref());
    Ok(Json(()))
}

impl FromRequestParts<Arc<Node>> for Own {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Refusal> {
        let Path(ConnectionPath { connection: id }) =
            Path::from_request_parts(parts, node)
                .await
                .map_err(|cause| ApiError(Error::Unreadable(cause.body_text())))?;
        let pools = parts.extensions.get::<Option<Arc<Pools>>>().and_then(Option::as_ref);
        let caller = parts.extensions.get::<Arc<Caller>>().map(|caller| &caller.name);
        let found = pools.and_then(|pools| pools.connection(&id));
        if let Some(connection) = found.filter(|it| it.owner.as_ref() == caller) {
            return Ok(Self(connection));
        }
        let opened_on = id.rsplit_once('.').map(|(node, _)| node);
        let is_elsewhere = parts.extensions.get::<Arc<NodeStatus>>().is_some_and(|status| {
            opened_on != Some(&status.own().id)
                && status.nodes().iter().any(|other| opened_on == Some(&other.id))
        });
        Err(if is_elsewhere { Refusal::Misdirected } else { RemoteError::Ended.into() })
    }
}

impl OperationInput for Own {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Path::<ConnectionPath>::operation_input(context, operation);
    }
}

impl<S: Sync> FromRequest<S> for Piece {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let read = axum::body::to_bytes(request.into_body(), MAX_PIECE_BYTES);
        match tokio::time::timeout(MAX_UPLOAD_TIME, read).await {
            Ok(Ok(bytes)) => Ok(Self(bytes)),
            Ok(Err(cause)) => Err(Refusal::Status(
                StatusCode::BAD_REQUEST,
                format!("{cause}; send whole pieces of up to {MAX_PIECE_BYTES} bytes"),
            )),
            Err(_) => Err(Refusal::Status(
                StatusCode::REQUEST_TIMEOUT,
                "the body stopped coming; send it again".to_owned(),
            )),
        }
    }
}

impl OperationInput for Piece {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let content = [(BYTES.to_owned(), media_type(text_schema()))].into();
        set_body(context, operation, RequestBody { content, required: true, ..Default::default() });
    }
}

impl IntoResponse for Piece {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, BYTES)], self.0).into_response()
    }
}

impl OperationOutput for Piece {
    type Inner = Self;

    fn inferred_responses(_: &mut GenContext, _: &mut Operation) -> Responses {
        vec![response(200, "The next bytes, which may be none", [(BYTES, text_schema())])]
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl From<RemoteError> for Refusal {
    fn from(error: RemoteError) -> Self {
        let status = match error {
            RemoteError::NotRemote(_) => StatusCode::NOT_FOUND,
            RemoteError::Full | RemoteError::Stopping => StatusCode::SERVICE_UNAVAILABLE,
            RemoteError::Ended => StatusCode::GONE,
            RemoteError::WrongOffset(_) => StatusCode::BAD_REQUEST,
        };
        Self::Status(status, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Api(error) => error.into_response(),
            Self::Status(status, cause) => problem(status, cause),
            // A load balancer then gets to choose a node again.
            Self::Misdirected => {
                let cause = "another node has this connection; send the request again, and if that \
                             keeps happening, give the load balancer affinity by client address";
                let refusal = problem(StatusCode::MISDIRECTED_REQUEST, cause);
                ([(header::CONNECTION, "close")], refusal).into_response()
            }
        }
    }
}

impl OperationOutput for Refusal {
    type Inner = Self;
}
