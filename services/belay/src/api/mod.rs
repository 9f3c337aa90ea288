//! The HTTP API: on a TCP port for users, and on the data folder's socket for other commands.

mod body;
mod budget;
mod console;
mod gate;
mod problem;
mod project;
mod reading;
mod routes;
mod server;
mod socket;
mod steering;
mod streams;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router, middleware};
use serde::Serialize;

pub use gate::Gate;
pub use problem::Problem;
pub use server::serve;
pub use socket::Socket;
pub use steering::{CancelBody, ResolveBody};
pub use tokens::TOKEN_VARIABLE;

use crate::node::{Error, Node, Service};
use crate::telemetry::Metrics;
use problem::problem;

const CATCH_UP_WAIT: Duration = Duration::from_secs(20);

type Shared = State<Arc<Node>>;
type Answered = Result<Response, Error>;

/// What `serve` offers on its port. The console and `/v1` are there only with the api role.
pub fn public(service: &Service, has_api: bool, metrics: Metrics, gate: Gate) -> Router {
    let node = service.node.clone();
    let status = service.status();
    let api = node.clone().filter(|_| has_api).map(|node| {
        let agents = get(project::agents).layer(Extension(service.pools.clone()));
        routes::router(routes::commands().chain(routes::for_users(agents)), node.clone())
            .route_layer(middleware::from_fn_with_state(node, once_caught_up))
            .route_layer(middleware::from_fn(routes::refuse_unknown_options))
            .layer(Extension(status.clone()))
            .merge(console::routes())
    });
    let surveyed = status.clone();
    let scrape = move || async move {
        let text = metrics.render(node.as_ref(), &surveyed).await;
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
    };
    let readiness = move || async move {
        match status.problem() {
            None => "ready\n".into_response(),
            Some(cause) => problem(StatusCode::SERVICE_UNAVAILABLE, cause),
        }
    };
    let lost = match has_api {
        true => "there is no such route; /openapi.json lists them",
        false => "this node does not have the api role; ask one that does",
    };
    api.unwrap_or_default()
        .route("/metrics", get(scrape))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .fallback(async move || problem(StatusCode::NOT_FOUND, lost))
        .layer(middleware::from_fn_with_state(Arc::new(gate), gate::guard))
}

/// A node that has just started is worth a short wait. One with a whole log to read is not.
async fn once_caught_up(State(node): Shared, request: Request, next: Next) -> Response {
    if node.is_ready() || tokio::time::timeout(CATCH_UP_WAIT, node.views()).await.is_ok() {
        return next.run(request).await;
    }
    let advice = "this node is catching up with the log; try again, or ask another";
    problem(StatusCode::SERVICE_UNAVAILABLE, advice)
}

fn reply(value: impl Serialize) -> Answered {
    Ok(Json(value).into_response())
}

/// For work that can be long, apart from the threads that answer requests.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::unavailable)?
}
