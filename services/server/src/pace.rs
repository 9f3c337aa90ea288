//! The routes that pause and resume, and list what holds work back.

use axum::extract::{Path, State};
use belay_core::order::{Pause, PauseKind};
use belay_node::{Node, Pace, PauseResult};
use schemars::JsonSchema;
use serde::Deserialize;

use super::body::OptionalBody;
use super::caller::Scope;
use super::control::CommandOptions;
use super::extract::{NodeState, WorkflowPath};
use super::reply::{ApiResult, reply, run_blocking};

/// The body of `pause` and `resume`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PauseBody {
    /// Why. It is shown in the list of pauses.
    reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct PausedAgentPath {
    #[schemars(length(min = 1))]
    agent: String,
}

pub(super) async fn list(State(node): NodeState, scope: Scope) -> ApiResult<Pace> {
    let views = node.views().await.clone();
    run_blocking(move || {
        let project = node.project();
        let contracts = project.catalog.contracts.values();
        let mut pace = views.pace(contracts.filter(|it| scope.has_agent(&project, &it.name)))?;
        pace.queues.retain(|queue| scope.has(&queue.workflow));
        pace.pauses.retain(|pause| match pause.kind {
            PauseKind::Workflow => scope.has(&pause.name),
            PauseKind::Agent => scope.has_agent(&project, &pause.name),
        });
        reply(pace)
    })
    .await
}

/// Pauses a workflow, or resumes it.
pub(super) async fn set_workflow<const IS_PAUSED: bool>(
    State(node): NodeState,
    Path(WorkflowPath { workflow }): Path<WorkflowPath>,
    options: CommandOptions,
    body: OptionalBody<PauseBody>,
) -> ApiResult<PauseResult> {
    set(&node, (PauseKind::Workflow, workflow), IS_PAUSED, &options, body).await
}

/// Pauses an agent, or resumes it.
pub(super) async fn set_agent<const IS_PAUSED: bool>(
    State(node): NodeState,
    Path(PausedAgentPath { agent }): Path<PausedAgentPath>,
    options: CommandOptions,
    body: OptionalBody<PauseBody>,
) -> ApiResult<PauseResult> {
    set(&node, (PauseKind::Agent, agent), IS_PAUSED, &options, body).await
}

async fn set(
    node: &Node,
    (kind, name): (PauseKind, String),
    is_paused: bool,
    options: &CommandOptions,
    body: OptionalBody<PauseBody>,
) -> ApiResult<PauseResult> {
    let PauseBody { reason } = body.json()?;
    reply(
        node.set_pause(Pause { kind, name, is_paused, by: options.by(), reason, at_ms: 0 }).await?,
    )
}
