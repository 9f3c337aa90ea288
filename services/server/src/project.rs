//! The routes about the project and the node, and not about one run.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use axum::Json;
use axum::extract::{Extension, Path, State};
use axum::http::header;
use belay_authoring::check::Diagnostic;
use belay_authoring::graph::{Drawing, Graph, GraphFormat};
use belay_authoring::testing::Suite;
use belay_node::{
    AgentView, Error, NodeInfo, NodeStatus, ProcessInfo, RetentionReport, TriggerView,
    WorkflowView, project,
};
use belay_store::{Audit, Filter};
use belay_worker::Pools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::{Caller, Role, Scope};
use super::extract::{NodeState, Query, WorkflowPath};
use super::reply::{
    ApiResult, Described, Responses, described, reply, response, run_blocking, text_schema,
};

/// A pool does not answer while the log holds up its reports.
const POOL_TIMEOUT: Duration = Duration::from_millis(250);

/// The holder of the request's token, if the server has tokens.
type TokenHolder = Option<Extension<Arc<Caller>>>;

/// Who holds the request's token.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Caller")]
pub(super) struct CallerView {
    /// It is null on a server without tokens.
    name: Option<String>,
    /// The strongest of its roles.
    role: Role,
    /// The only workflows for which it has that role. It is left out if there is no such limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    workflows: Option<BTreeSet<String>>,
    /// The groups whose approvals the token may answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    groups: Vec<String>,
}

/// The mistakes in the project's files, if there are any.
#[derive(Serialize, JsonSchema)]
pub(super) struct CheckReport {
    mistakes: Vec<Diagnostic>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct GraphOptions {
    /// Without a format, the graph is JSON.
    format: Option<GraphFormat>,
}

/// Describes the forms in which a graph is sent.
pub(super) struct GraphReply;

pub(super) async fn node(State(node): NodeState) -> ApiResult<ProcessInfo> {
    reply(node.process_info())
}

pub(super) async fn nodes(
    Extension(status): Extension<Arc<NodeStatus>>,
) -> ApiResult<Vec<NodeInfo>> {
    reply(status.nodes())
}

pub(super) async fn caller(holder: TokenHolder) -> ApiResult<CallerView> {
    let role = holder.as_ref().and_then(|it| it.role()).unwrap_or(Role::Operator);
    let workflows = holder.as_ref().and_then(|it| it.scope(role)?.0);
    let groups = holder.as_ref().map_or_else(Vec::new, |it| it.groups.clone());
    reply(CallerView { name: holder.map(|it| it.name.clone()), role, workflows, groups })
}

/// Logs who sent a command that is in no run's history.
fn log_command(command: &str, holder: TokenHolder) {
    if let Some(Extension(caller)) = holder {
        tracing::info!(command, by = caller.name, "an operator's command");
    }
}

pub(super) async fn reload(State(node): NodeState, holder: TokenHolder) -> ApiResult<()> {
    log_command("reload", holder);
    node.reload().await.map_err(Error::refused)?;
    reply(())
}

pub(super) async fn archive(
    State(node): NodeState,
    holder: TokenHolder,
) -> ApiResult<RetentionReport> {
    log_command("archive", holder);
    reply(node.apply_retention().await.map_err(Error::unavailable)?)
}

pub(super) async fn verify(State(node): NodeState, holder: TokenHolder) -> ApiResult<Audit> {
    log_command("verify", holder);
    reply(node.verify().await?)
}

pub(super) async fn check(State(node): NodeState) -> ApiResult<CheckReport> {
    run_blocking(move || {
        let files = project::read(&node.config).map_err(Error::refused)?;
        let mistakes = project::check(&files, &node.config).err();
        reply(CheckReport { mistakes: mistakes.map(|it| it.0).unwrap_or_default() })
    })
    .await
}

pub(super) async fn test(State(node): NodeState) -> ApiResult<Suite> {
    run_blocking(move || {
        let loaded = project::load(&node.config).map_err(Error::refused)?;
        reply(project::run_tests(&node.config.project, &loaded).map_err(Error::refused)?)
    })
    .await
}

pub(super) async fn workflows(
    State(node): NodeState,
    scope: Scope,
) -> ApiResult<Vec<WorkflowView>> {
    reply(scope.plans(&node.project()).map(WorkflowView::of).collect())
}

pub(super) async fn triggers(State(node): NodeState, scope: Scope) -> ApiResult<Vec<TriggerView>> {
    node.views().await;
    let mut triggers =
        run_blocking(move || Ok(node.triggers().map_err(Error::unavailable)?)).await?;
    triggers.retain(|trigger| scope.has(&trigger.workflow));
    reply(triggers)
}

pub(super) async fn workflow(
    State(node): NodeState,
    Path(WorkflowPath { workflow }): Path<WorkflowPath>,
) -> ApiResult<WorkflowView> {
    reply(node.workflow(&workflow)?)
}

pub(super) async fn graph(
    State(node): NodeState,
    Path(WorkflowPath { workflow }): Path<WorkflowPath>,
    Query(GraphOptions { format }): Query<GraphOptions>,
) -> Described<GraphReply> {
    run_blocking(move || {
        let project = node.project();
        project.catalog.plan(&workflow)?;
        let graph = Graph::of(&project.catalog.workflows[&workflow]);
        let Some(format) = format else { return described(Json(graph.drawing())) };
        let kind = match format {
            GraphFormat::Svg => "image/svg+xml",
            GraphFormat::Dot | GraphFormat::Mermaid => "text/plain; charset=utf-8",
        };
        let headers = [(header::CONTENT_TYPE, kind), (header::CONTENT_SECURITY_POLICY, "sandbox")];
        described((headers, graph.text(format)))
    })
    .await
}

pub(super) async fn agents(
    State(node): NodeState,
    Extension(pools): Extension<Option<Arc<Pools>>>,
    scope: Scope,
) -> ApiResult<Vec<AgentView>> {
    let views = node.views().await.clone();
    let workflows = (!scope.is_whole()).then(|| scope.names());
    let filter = Filter { workflows, ..Filter::default() };
    let mut health = run_blocking(move || Ok(views.health(&filter)?)).await?;
    let project = node.project();
    let mut agents = Vec::new();
    for (name, contract) in
        project.catalog.contracts.iter().filter(|it| scope.has_agent(&project, it.0))
    {
        let status =
            tokio::time::timeout(POOL_TIMEOUT, async { pools.as_ref()?.status(name).await });
        let recent = health.remove(name).unwrap_or_default();
        agents.push(AgentView::new(contract, status.await.ok().flatten(), recent));
    }
    reply(agents)
}

impl OperationOutput for GraphReply {
    type Inner = Self;

    fn inferred_responses(context: &mut GenContext, _: &mut Operation) -> Responses {
        let content = [
            ("application/json", context.schema.subschema_for::<Drawing>()),
            ("text/plain", text_schema()),
            ("image/svg+xml", text_schema()),
        ];
        vec![response(200, "The graph", content)]
    }
}
