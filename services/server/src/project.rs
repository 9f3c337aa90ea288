//! The routes about the project and the node, and not about one run.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, Path, Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use belay_authoring::graph::{Graph, GraphFormat};
use belay_node::{AgentView, Error, NodeStatus, WorkflowView, project};
use belay_worker::Pools;
use serde::Deserialize;
use serde_json::json;

use super::tokens::{Caller, Role};
use super::{Answered, Shared, aside, reply};

/// A pool does not answer while the log holds up its reports.
const POOL_PATIENCE: Duration = Duration::from_millis(250);

type Token = Option<Extension<Arc<Caller>>>;

#[derive(Deserialize)]
pub(super) struct Picture {
    format: Option<GraphFormat>,
}

pub(super) async fn node(State(node): Shared) -> Answered {
    reply(node.greeting())
}

pub(super) async fn nodes(Extension(status): Extension<NodeStatus>) -> Answered {
    reply(status.nodes())
}

pub(super) async fn caller(token: Token) -> Answered {
    token.map_or_else(|| reply(json!({"name": null, "role": Role::Operator})), |it| reply(&it.0))
}

/// These commands are in no run's history.
fn note(command: &str, token: Token) {
    if let Some(Extension(caller)) = token {
        tracing::info!(command, by = caller.name, "an operator's command");
    }
}

fn refused(cause: anyhow::Error) -> Error {
    Error::Refused(format!("{cause:#}"))
}

pub(super) async fn reload(State(node): Shared, token: Token) -> Answered {
    note("reload", token);
    reply(node.reload().await.map_err(refused)?)
}

pub(super) async fn archive(State(node): Shared, token: Token) -> Answered {
    note("archive", token);
    reply(node.tidy().await.map_err(Error::unavailable)?)
}

pub(super) async fn verify(State(node): Shared, token: Token) -> Answered {
    note("verify", token);
    reply(node.verify().await?)
}

pub(super) async fn check(State(node): Shared) -> Answered {
    aside(move || {
        let checked = project::check(&project::read(&node.config).map_err(refused)?, &node.config);
        reply(json!({"mistakes": checked.err().map(|it| it.0).unwrap_or_default()}))
    })
    .await
}

pub(super) async fn test(State(node): Shared) -> Answered {
    aside(move || {
        let folder = &node.config.project;
        let suite = project::load(&node.config).and_then(|today| project::rehearse(folder, &today));
        reply(suite.map_err(refused)?)
    })
    .await
}

pub(super) async fn workflows(State(node): Shared) -> Answered {
    reply(
        node.project()
            .catalog
            .plans
            .values()
            .map(|plan| WorkflowView::of(plan))
            .collect::<Vec<_>>(),
    )
}

pub(super) async fn workflow(State(node): Shared, Path(name): Path<String>) -> Answered {
    reply(node.workflow(&name)?)
}

pub(super) async fn graph(
    State(node): Shared,
    Path(name): Path<String>,
    Query(Picture { format }): Query<Picture>,
) -> Answered {
    aside(move || {
        let today = node.project();
        today.catalog.plan(&name)?;
        let graph = Graph::of(&today.catalog.workflows[&name]);
        let Some(format) = format else { return reply(graph.drawing()) };
        let kind = match format {
            GraphFormat::Svg => "image/svg+xml",
            GraphFormat::Dot | GraphFormat::Mermaid => "text/plain; charset=utf-8",
        };
        let headers = [(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, "sandbox")];
        Ok((headers, graph.text(format)).into_response())
    })
    .await
}

pub(super) async fn agents(
    State(node): Shared,
    Extension(pools): Extension<Option<Arc<Pools>>>,
) -> Answered {
    let views = node.views().await.clone();
    let mut health = aside(move || Ok(views.health()?)).await?;
    let mut agents = Vec::new();
    for (name, contract) in &node.project().catalog.contracts {
        let status =
            tokio::time::timeout(POOL_PATIENCE, async { pools.as_ref()?.status(name).await });
        let recent = health.remove(name).unwrap_or_default();
        agents.push(AgentView::new(contract, status.await.ok().flatten(), recent));
    }
    reply(agents)
}
