//! The routes that erase a subject. Its value is in the body, so that no log of requests has it.

use axum::extract::State;
use belay_core::erasure::{Erasure, subject_hash};
use belay_node::{Page, Pagination, RunView};
use schemars::JsonSchema;
use serde::Deserialize;

use super::body::Body;
use super::control::CommandOptions;
use super::extract::{NodeState, Query};
use super::reply::{ApiResult, reply, run_blocking};

/// Names a subject.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SubjectBody {
    /// The value that a workflow's `subject` gave, as text.
    #[schemars(length(min = 1))]
    subject: String,
}

pub(super) async fn list(State(node): NodeState) -> ApiResult<Vec<Erasure>> {
    let views = node.views().await.clone();
    run_blocking(move || reply(views.erasures()?)).await
}

pub(super) async fn preview(
    State(node): NodeState,
    Query(pagination): Query<Pagination>,
    body: Body<SubjectBody>,
) -> ApiResult<Page<RunView, String>> {
    let SubjectBody { subject } = body.json()?;
    let views = node.views().await.clone();
    run_blocking(move || reply(views.runs_to_erase(&subject_hash(&subject), &pagination)?)).await
}

pub(super) async fn erase(
    State(node): NodeState,
    options: CommandOptions,
    body: Body<SubjectBody>,
) -> ApiResult<Erasure> {
    let SubjectBody { subject } = body.json()?;
    reply(node.erase(&subject, options.by()).await?)
}
