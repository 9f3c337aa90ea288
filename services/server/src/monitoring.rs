//! The routes for Prometheus and for health checks, which every node has whatever its roles.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use belay_node::{Error, Metrics, NodeStatus};

use super::reply::{Described, PlainText, described};

pub(super) async fn metrics(
    State(metrics): State<Metrics>,
    Extension(status): Extension<Arc<NodeStatus>>,
) -> Described<PlainText> {
    let page = metrics.render(&status).await;
    described(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], page))
}

pub(super) async fn health() -> Described<PlainText> {
    described("ok\n")
}

pub(super) async fn readiness(
    Extension(status): Extension<Arc<NodeStatus>>,
) -> Described<PlainText> {
    match status.problem() {
        None => described("ready\n"),
        Some(cause) => Err(Error::Unavailable(cause).into()),
    }
}
