//! The routes of the queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::{Path, State};
use belay_cli::output::csv::Dialect;
use belay_core::Status;
use belay_node::{Error, Node};
use belay_server::{ApiError, ApiResult, Body, CommandOptions, NodeState, Query, reply};
use belay_triage::CodeLists;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Shared;
use super::workbench::Workbench;
use crate::tickets::index::first_input;
use crate::tickets::queue::{self, Counts, Queue, Shelf, TicketLine};
use crate::tickets::review::{self, CORRECT, Correction, ReviewRequest};

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 500;
const RECORD_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_EVERY: Duration = Duration::from_millis(40);

#[derive(Deserialize, JsonSchema)]
pub(super) struct Choice {
    #[serde(default)]
    show: Shelf,
    /// Only this asset's tickets.
    asset: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Slice {
    /// How many entries to pass over.
    skip: Option<u32>,
    /// The most entries to give: 50 by default, and up to 500.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct TicketPath {
    /// The id of the ticket's run.
    #[schemars(length(min = 1))]
    run: String,
}

/// One page of the queue.
#[derive(Serialize, JsonSchema)]
pub(super) struct TicketPage {
    lines: Vec<TicketLine>,
    counts: Counts,
    /// How many tickets are left out because they are done and their runs are in the archive.
    archived: usize,
    /// How many that may be open are left out because the archive has not given them yet.
    unread: usize,
}

pub(super) async fn list(
    State(node): NodeState,
    Extension(workbench): Shared,
    Query(Choice { show, asset }): Query<Choice>,
    Query(Slice { skip, limit }): Query<Slice>,
) -> ApiResult<TicketPage> {
    let page = workbench.with_tickets(&node, move |index, history| {
        let queue = Queue::of(index.tickets(), asset.as_deref(), history);
        let lines = queue.lines(show).skip(skip.unwrap_or(0) as usize);
        let lines = lines.take(limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE)).collect();
        Ok(TicketPage {
            lines,
            counts: queue.counts(),
            archived: index.archived,
            unread: index.unread(),
        })
    });
    reply(page.await?)
}

pub(super) async fn export(
    State(node): NodeState,
    Extension(workbench): Shared,
    Query(Choice { show, asset }): Query<Choice>,
) -> Result<String, ApiError> {
    let csv = workbench.with_tickets(&node, move |index, history| {
        Ok(Queue::of(index.tickets(), asset.as_deref(), history).csv(show, Dialect::Comma) + "\n")
    });
    Ok(csv.await?)
}

pub(super) async fn codes(
    State(node): NodeState,
    Extension(workbench): Shared,
) -> ApiResult<CodeLists> {
    reply(workbench.with_history(&node, |history, _| Ok(history.code_lists())).await?)
}

pub(super) async fn show(
    State(node): NodeState,
    Extension(workbench): Shared,
    Path(TicketPath { run }): Path<TicketPath>,
) -> ApiResult<TicketLine> {
    reply(line(&node, &workbench, run).await?)
}

pub(super) async fn report(
    State(node): NodeState,
    Extension(workbench): Shared,
    Path(TicketPath { run }): Path<TicketPath>,
) -> ApiResult<Value> {
    let report = workbench.with_history(&node, move |history, views| {
        let found = views.run(&run)?;
        let ticket = review::ticket(&found, &first_input(views, &run)?, history);
        let draft = found.line.output.value();
        let revised = ticket.ok().and_then(|it| history.revised_report(&it.key, draft));
        Ok(revised.unwrap_or_else(|| draft.clone()))
    });
    reply(report.await?)
}

async fn line(
    node: &Arc<Node>,
    workbench: &Arc<Workbench>,
    run: String,
) -> Result<TicketLine, Error> {
    let line = workbench.with_history(node, move |history, views| {
        let ticket = review::ticket(&views.run(&run)?, &first_input(views, &run)?, history)?;
        Ok(TicketLine::of(&ticket, queue::State::of(&ticket, history), history))
    });
    line.await
}

pub(super) async fn review(
    State(node): NodeState,
    Extension(workbench): Shared,
    Path(TicketPath { run }): Path<TicketPath>,
    options: CommandOptions,
    body: Body<ReviewRequest>,
) -> ApiResult<TicketLine> {
    let request = body.json()?;
    let by = options.by();
    let run_id = run.clone();
    let correction = workbench.with_history(&node, move |history, views| {
        Correction::of(
            (&views.run(&run_id)?, &first_input(views, &run_id)?),
            &request,
            &by,
            history,
        )
    });
    if let Some(correction) = correction.await? {
        record(&node, &workbench, correction, &options).await?;
    }
    reply(line(&node, &workbench, run).await?)
}

/// Returns once the history has the review. Its run may go on to write the report back.
async fn record(
    node: &Arc<Node>,
    workbench: &Arc<Workbench>,
    correction: Correction,
    options: &CommandOptions,
) -> Result<(), Error> {
    let find = |id: String| async move { node.views().await.run(&id).ok().map(|run| run.line) };
    let send = |new| node.start(CORRECT, new, options.until());
    let mut run = correction.start(send, |id| async move { Some(find(id).await?.status) }).await?;
    let correction = Arc::new(correction);
    let began = Instant::now();
    loop {
        let asked = (correction.clone(), run.clone());
        let is_recorded = workbench
            .with_history(node, move |history, _| Ok(asked.0.is_recorded(&asked.1, history)));
        if is_recorded.await? {
            return Ok(());
        }
        let is_moving = match (run.status, correction.previous_run.clone()) {
            (Status::Queued, Some(previous)) => {
                find(previous).await.is_some_and(|it| it.status != Status::Waiting)
            }
            (status, _) => matches!(status, Status::Running | Status::Queued),
        };
        if !is_moving || began.elapsed() > RECORD_TIMEOUT {
            let cause = review::hold_up(&run);
            return Err(Error::Refused(format!("the review is not recorded yet, as {cause}")));
        }
        tokio::time::sleep(POLL_EVERY).await;
        run = find(run.run_id.clone().unwrap_or_default()).await.unwrap_or(run);
    }
}
