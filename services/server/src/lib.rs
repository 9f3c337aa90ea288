//! The HTTP API: on a TCP port for users, and on the data folder's socket for other commands.
//!
//! `routes` lists every route. The OpenAPI document is generated from that list, and from the types
//! that each handler takes and returns.

mod body;
mod budget;
mod bulk;
mod caller;
mod console;
mod control;
mod credentials;
mod erasure;
mod extract;
mod gate;
pub mod mcp;
mod monitoring;
mod oidc;
mod openapi;
mod origins;
mod pace;
mod policy;
mod problem;
mod project;
mod redo;
mod reply;
mod routes;
mod runs;
mod server;
mod socket;
mod streams;
mod tls;
mod tokens;
mod watch;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Router, middleware};
use belay_node::{Metrics, Service};
use include_dir::Dir;

pub use body::Body;
pub use control::{CancelBody, CommandOptions, ResolveBody};
pub use extract::{NodeState, Query};
pub use gate::Gate;
pub use origins::{NotAnOrigin, Origin};
pub use problem::{ApiError, Problem};
pub use reply::{ApiResult, reply};
pub use routes::Routes;
pub use server::serve;
pub use socket::Socket;
pub use tls::{Tls, read_authorities};
pub use tokens::TOKEN_VARIABLE;

use problem::problem;

const CATCH_UP_WAIT: Duration = Duration::from_secs(20);

/// What an application adds to the server.
#[derive(Default)]
pub struct WebExtension {
    /// Builds its routes. They are served under `/v1/NAME` to the same callers as Belay's own, and
    /// those added with `api_route` are in the OpenAPI document.
    pub routes: Option<fn() -> Routes>,
    /// The workflows whose data its routes show. A caller who is limited to some workflows needs all
    /// of these, and is refused if there are none.
    pub workflows: &'static [&'static str],
    /// The files of its console pages, served under `/console/NAME`. The console loads `index.js`.
    pub console: Option<&'static Dir<'static>>,
}

/// Builds what `serve` offers on its port. The console and `/v1` are there only with the api role.
pub fn public(
    service: &Service,
    has_api: bool,
    metrics: Metrics,
    mut gate: Gate,
    extensions: Vec<(&'static str, WebExtension)>,
) -> Router {
    let added = extensions.iter().filter_map(|(name, it)| Some((*name, it.routes?)));
    let routes::Public { api, monitoring, document } = routes::public(added);
    let document = Arc::new(document);
    gate.policy.applications = extensions.iter().map(|(name, it)| (*name, it.workflows)).collect();
    gate.credentials.node = service.node.clone().filter(|_| has_api);
    let api = gate.credentials.node.clone().map(|node| {
        let has_tokens = !gate.credentials.tokens.is_empty();
        let sign_in = oidc::routes(gate.credentials.logins.clone(), has_tokens, node.clone());
        let consoles =
            extensions.iter().filter_map(|(name, it)| Some((*name, it.console?))).collect();
        api.with_state(node.clone())
            .route_layer(middleware::from_fn(openapi::refuse_unknown_options))
            .merge(mcp::routes(node.clone()))
            .route_layer(middleware::from_fn_with_state(node, once_caught_up))
            .layer((Extension(document), Extension(service.pools())))
            .merge(console::routes(consoles))
            .merge(sign_in)
    });
    let not_found = match has_api {
        true => "there is no such route; /openapi.json lists them",
        false => "this node does not have the api role; ask one that does",
    };
    let origins = gate.origins.clone();
    let routes = api
        .unwrap_or_default()
        .merge(monitoring.with_state(metrics))
        .layer(Extension(Arc::new(service.status())))
        .fallback(async move || problem(StatusCode::NOT_FOUND, not_found))
        .layer(middleware::from_fn_with_state(Arc::new(gate), gate::guard));
    origins::allow(&origins, routes)
}

/// Holds a request back while the node catches up. A node that has just started is worth a short
/// wait, but one with a whole log to read is not.
async fn once_caught_up(State(node): NodeState, request: Request, next: Next) -> Response {
    if node.is_ready() || tokio::time::timeout(CATCH_UP_WAIT, node.views()).await.is_ok() {
        return next.run(request).await;
    }
    let advice = "this node is catching up with the log; try again, or ask another";
    problem(StatusCode::SERVICE_UNAVAILABLE, advice)
}
