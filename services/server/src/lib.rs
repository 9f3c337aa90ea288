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
use belay_node::{Error, Metrics, Node, Service};
use include_dir::Dir;
use serde::Serialize;

pub use gate::Gate;
pub use problem::Problem;
pub use server::serve;
pub use socket::Socket;
pub use steering::{CancelBody, ResolveBody};
pub use tokens::TOKEN_VARIABLE;

use problem::{ApiError, problem};

const CATCH_UP_WAIT: Duration = Duration::from_secs(20);

type Shared = State<Arc<Node>>;
type Answered = Result<Response, ApiError>;

/// What an application adds to the server.
#[derive(Default)]
pub struct WebExtension {
    /// They are served under `/v1/NAME`, to the same callers as Belay's own routes.
    pub routes: Option<Router<Arc<Node>>>,
    /// The files of its console pages, served under `/console/NAME`. The console loads `index.js`.
    pub console: Option<&'static Dir<'static>>,
}

/// What `serve` offers on its port. The console and `/v1` are there only with the api role.
pub fn public(
    service: &Service,
    has_api: bool,
    metrics: Metrics,
    gate: Gate,
    extensions: Vec<(&'static str, WebExtension)>,
) -> Router {
    let node = service.node.clone();
    let status = service.status();
    let api = node.clone().filter(|_| has_api).map(|node| {
        let agents = get(project::agents).layer(Extension(service.pools()));
        let consoles =
            extensions.iter().filter_map(|(name, it)| Some((*name, it.console?))).collect();
        let own = routes::router(routes::commands().chain(routes::for_users(agents)), node.clone())
            .route_layer(middleware::from_fn(routes::refuse_unknown_options));
        let added = extensions.into_iter().filter_map(|(name, it)| Some((name, it.routes?)));
        added
            .fold(own, |all, (name, routes)| {
                all.nest(&format!("/v1/{name}"), routes.with_state(node.clone()))
            })
            .route_layer(middleware::from_fn_with_state(node, once_caught_up))
            .layer(Extension(status.clone()))
            .merge(console::routes(consoles))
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
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(Error::unavailable)?
}
