//! The routes that list runs and look into them.

use std::sync::Arc;

use axum::extract::{Extension, Path, State};
use belay_authoring::graph::Drawing;
use belay_core::AnswerKind;
use belay_core::history::{
    Assumption, Diff, EffectForecast, EventView, RemainingEffect, RunAtEvent, Story, Visit,
};
use belay_node::{
    Error, ExportOptions, ListOptions, MAX_PAGE, Node, Page, Pagination, Plans, ReplayResult,
    RunPage, RunView, ScanPage, ThreadLine, ThreadOptions, ThreadView, Views,
};
use belay_protocol::Json;
use belay_spec::Plan;
use belay_store::{Filter, Queue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::body::RawBody;
use super::caller::Scope;
use super::extract::{NodeState, Query, RunPath};
use super::reply::{ApiResult, reply, run_blocking};

/// Marks a caller on the data folder's socket, who could just as well read the store.
#[derive(Clone)]
pub(super) struct LocalCaller;

#[derive(Deserialize, JsonSchema)]
pub(super) struct EventRange {
    /// The `seq` of the event to go on after.
    after: Option<i64>,
    /// The most events that the page may have.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Completeness {
    /// On Kafka, lists the other runs while no node answers for some partitions, and names those.
    #[serde(default)]
    partial: bool,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct OneRun {
    /// Takes this run alone, whatever the filter says.
    run: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct StoryOptions {
    /// Shows the run as it stood after the event with this `seq`.
    #[schemars(range(min = 1))]
    at: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ForecastOptions {
    /// Assumes that the run is cancelled now.
    #[serde(default)]
    cancel: bool,
    /// Assumes this answer to a request.
    answer: Option<AnswerKind>,
    /// The request that is answered, if several are open.
    request: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct VisitOptions {
    /// Shows only this visit, counting from 1.
    #[schemars(range(min = 1))]
    visit: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct StatePath {
    #[schemars(length(min = 1))]
    state: String,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct EventPath {
    #[schemars(range(min = 1))]
    seq: i64,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct OtherRunPath {
    /// The id of the run to compare with.
    #[schemars(length(min = 1))]
    other: String,
}

pub(super) async fn read<T: Serialize + Send + 'static>(
    node: &Node,
    work: impl FnOnce(&Views) -> Result<T, Error> + Send + 'static,
) -> ApiResult<T> {
    let views = node.views().await.clone();
    run_blocking(move || reply(work(&views)?)).await
}

pub(super) async fn list(
    State(node): NodeState,
    Query(filter): Query<Filter>,
    Query(pagination): Query<Pagination>,
    Query(options): Query<ListOptions>,
    Query(Completeness { partial }): Query<Completeness>,
) -> ApiResult<RunPage> {
    let list = move |views: &Views| {
        let page = views.available_runs(&filter, &pagination, &options)?;
        if partial { Ok(page) } else { page.whole() }
    };
    read(&node, list).await
}

pub(super) async fn queues(State(node): NodeState, scope: Scope) -> ApiResult<Vec<Queue>> {
    let is_allowed = move |queue: &Queue| scope.has(&queue.workflow);
    read(&node, move |views| Ok(views.queues()?.into_iter().filter(is_allowed).collect())).await
}

pub(super) async fn show(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
) -> ApiResult<RunView> {
    read(&node, move |views| views.run(&run)).await
}

pub(super) async fn events(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    Query(range): Query<EventRange>,
) -> ApiResult<Page<EventView, i64>> {
    let after = range.after.unwrap_or(0);
    let limit = range.limit.unwrap_or(MAX_PAGE);
    read(&node, move |views| views.events(&run, after, limit)).await
}

pub(super) async fn story(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    Query(StoryOptions { at }): Query<StoryOptions>,
) -> ApiResult<Story> {
    read(&node, move |views| views.story(&run, at)).await
}

pub(super) async fn not_undone(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
) -> ApiResult<Vec<RemainingEffect>> {
    read(&node, move |views| views.not_undone(&run)).await
}

pub(super) async fn effects(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    Query(ForecastOptions { cancel, answer, request }): Query<ForecastOptions>,
) -> ApiResult<EffectForecast> {
    let assumed = match (cancel, answer, request) {
        (false, None, None) => None,
        (true, None, None) => Some(Assumption::Cancel),
        (false, Some(answer), request) => Some(Assumption::Answer { request, answer }),
        _ => {
            let fix = "give either `cancel=true`, or an `answer` and perhaps its `request`";
            return Err(Error::Unreadable(fix.to_owned()).into());
        }
    };
    read(&node, move |views| views.forecast(&run, assumed.as_ref())).await
}

pub(super) async fn threads(
    State(node): NodeState,
    Query(options): Query<ThreadOptions>,
    scope: Scope,
) -> ApiResult<Page<ThreadLine, usize>> {
    read(&node, move |views| {
        let mut page = views.threads(&options)?;
        page.lines.retain(|thread| scope.has_run(thread.run_id.as_deref().unwrap_or("")));
        Ok(page)
    })
    .await
}

pub(super) async fn thread(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    Path(EventPath { seq }): Path<EventPath>,
    scope: Scope,
) -> ApiResult<ThreadView> {
    read(&node, move |views| {
        let thread = views.thread(&run, seq)?;
        let is_allowed = thread.runs.iter().chain(&thread.queue).all(|run| scope.has_run(run));
        let cause = "runs of workflows that you may not see use this thread too";
        is_allowed.then_some(thread).ok_or_else(|| Error::Forbidden(cause.to_owned()))
    })
    .await
}

pub(super) async fn graph(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
) -> ApiResult<Drawing> {
    read(&node, move |views| Ok(views.graph(&run)?.drawing())).await
}

pub(super) async fn visits(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    Path(StatePath { state }): Path<StatePath>,
    Query(VisitOptions { visit }): Query<VisitOptions>,
) -> ApiResult<Vec<Visit>> {
    read(&node, move |views| views.visits(&run, &state, visit)).await
}

pub(super) async fn at(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    Path(EventPath { seq }): Path<EventPath>,
) -> ApiResult<RunAtEvent> {
    read(&node, move |views| views.at(&run, seq)).await
}

pub(super) async fn diff(
    State(node): NodeState,
    Path(RunPath { run }): Path<RunPath>,
    Path(OtherRunPath { other }): Path<OtherRunPath>,
) -> ApiResult<Diff> {
    read(&node, move |views| views.diff(&run, &other)).await
}

pub(super) async fn export(
    State(node): NodeState,
    Query(options): Query<ExportOptions>,
    Query(OneRun { run }): Query<OneRun>,
    Query(filter): Query<Filter>,
    Query(pagination): Query<Pagination>,
) -> ApiResult<ScanPage<Json>> {
    read(&node, move |views| views.export(run.as_deref(), &filter, &pagination, &options)).await
}

/// A local caller sends the definitions of its own project. Nobody else may, since an expression
/// could take a sensitive value apart and show the pieces as a difference.
pub(super) async fn replay(
    State(node): NodeState,
    local: Option<Extension<LocalCaller>>,
    Query(OneRun { run }): Query<OneRun>,
    Query(filter): Query<Filter>,
    Query(pagination): Query<Pagination>,
    body: RawBody,
) -> ApiResult<ScanPage<ReplayResult>> {
    let plans = match &local {
        Some(_) => compile(body.json()?)?,
        None => node.current_plans().await?,
    };
    // A local caller compares the code with that in its own project too.
    let code = if local.is_some() { None } else { Some(node.code_hashes().await?) };
    read(&node, move |views| {
        let mut page = views.replay(run.as_deref(), &filter, &pagination, &plans)?;
        if let Some(code) = &code {
            page.lines.iter_mut().for_each(|line| line.compare_code(code));
        }
        Ok(page)
    })
    .await
}

fn compile(definitions: Vec<Json>) -> Result<Plans, Error> {
    let plans = definitions.into_iter().map(|definition| {
        let plan = Plan::load(definition).map_err(|cause| Error::Unreadable(cause.to_string()))?;
        Ok((plan.workflow().to_owned(), Arc::new(plan)))
    });
    plans.collect()
}
