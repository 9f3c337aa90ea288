//! The routes that preview a redo, and start, list, stop and resume its jobs.

use std::sync::Arc;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use belay_core::RedoPreview;
use belay_core::redo::RedoTarget;
use belay_node::{Error, NewRedo, Node, Pagination, RedoJob, RedoResult, RedoSelection, ScanPage};
use belay_store::Filter;
use schemars::JsonSchema;
use serde::Deserialize;

use super::caller::Scope;
use super::control::{CommandOptions, IdempotencyKey};
use super::extract::{NodeState, Query};
use super::problem::ApiError;
use super::reply::{ApiResult, reply};
use super::runs::read;

/// All that the query says about the runs to redo.
pub(super) struct Chosen(RedoSelection);

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// Words that are all in a run's id or its input.
    search: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct StartOptions {
    /// Stands for `since_ms` and `until_ms` when the options are compared with an unfinished job's.
    times: Option<String>,
    /// Refused, so that whoever expects it to work as on other routes starts nothing.
    #[serde(default)]
    #[schemars(skip)]
    dry_run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct JobPath {
    #[schemars(length(min = 1))]
    job: String,
}

pub(super) async fn preview(
    State(node): NodeState,
    Chosen(selection): Chosen,
    Query(pagination): Query<Pagination>,
) -> ApiResult<ScanPage<RedoPreview>> {
    reply(node.preview_redo(selection, pagination).await?)
}

pub(super) async fn start(
    State(node): NodeState,
    Chosen(selection): Chosen,
    Query(pagination): Query<Pagination>,
    Query(StartOptions { times, dry_run }): Query<StartOptions>,
    IdempotencyKey { key }: IdempotencyKey,
    options: CommandOptions,
) -> ApiResult<RedoResult> {
    if dry_run {
        let fix = "this route has no dry run; use GET /v1/redo/preview with the same options";
        return Err(Error::Unreadable(fix.to_owned()).into());
    }
    reply(node.start_redo(NewRedo { selection, pagination, times, key, by: options.by() }).await?)
}

pub(super) async fn jobs(State(node): NodeState, scope: Scope) -> ApiResult<Vec<RedoJob>> {
    let is_allowed = move |job: &RedoJob| is_inside(job, &scope);
    read(&node, move |views| Ok(views.redo_jobs()?.into_iter().filter(is_allowed).collect())).await
}

pub(super) async fn job(
    State(node): NodeState,
    Path(JobPath { job }): Path<JobPath>,
    scope: Scope,
) -> ApiResult<RedoJob> {
    reply(allowed_job(&node, &job, &scope).await?)
}

/// Resumes a job, or stops it.
pub(super) async fn set_running<const IS_RUNNING: bool>(
    State(node): NodeState,
    Path(JobPath { job }): Path<JobPath>,
    scope: Scope,
    options: CommandOptions,
) -> ApiResult<RedoResult> {
    if !scope.is_whole() {
        allowed_job(&node, &job, &scope).await?;
    }
    reply(node.set_redo_running(&job, IS_RUNNING, options.by()).await?)
}

async fn allowed_job(node: &Arc<Node>, id: &str, scope: &Scope) -> Result<RedoJob, Error> {
    Some(node.redo_job(id).await?).filter(|job| is_inside(job, scope)).ok_or(RedoJob::unknown(id))
}

/// Whether the job can touch no workflow outside the scope.
fn is_inside(job: &RedoJob, scope: &Scope) -> bool {
    let Filter { workflow, workflows, .. } = &job.selection.filter;
    let named = workflow.as_ref().or(workflows.as_ref());
    named.map_or(scope.is_whole(), |names| names.split(',').all(|name| scope.has(name)))
}

impl<S: Sync> FromRequestParts<S> for Chosen {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Query(Search { search }) = Query::from_request_parts(parts, state).await?;
        Ok(Self(RedoSelection {
            filter: Query::from_request_parts(parts, state).await?.0,
            target: Query::from_request_parts(parts, state).await?.0,
            search,
        }))
    }
}

impl OperationInput for Chosen {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Query::<Filter>::operation_input(context, operation);
        Query::<RedoTarget>::operation_input(context, operation);
        Query::<Search>::operation_input(context, operation);
    }
}
