//! The routes under `/v1/maintenance`, which the workbench's pages read.

mod assets;
mod tickets;
mod workbench;

use std::sync::Arc;

use aide::axum::routing::{get_with, post_with};
use aide::transform::TransformOperation;
use axum::Extension;
use axum::extract::State;
use belay_cli::output::csv::Dialect;
use belay_server::{ApiError, ApiResult, NodeState, Query, Routes, reply};
use jiff::Timestamp;

use crate::summary::{Selection, Summary};
use workbench::Workbench;

type Shared = Extension<Arc<Workbench>>;

/// Builds the routes.
#[rustfmt::skip]
pub fn routes() -> Routes {
    Routes::new()
        .api_route("/tickets", get_with(tickets::list, named("tickets",
            "The tickets to work through, the most urgent first, with duplicates folded")))
        .api_route("/tickets.csv", get_with(tickets::export, named("ticketsCsv",
            "The same tickets as CSV, with their corrections")))
        .api_route("/tickets/{run}", get_with(tickets::show, named("ticket",
            "One ticket, with its reviews laid over its report")))
        .api_route("/tickets/{run}/report", get_with(tickets::report, named("ticketReport",
            "A run's whole output, with any corrections and who made them")))
        .api_route("/tickets/{run}/review", post_with(tickets::review, named("reviewTicket",
            "Accept or correct a report, and answer once that is recorded")))
        .api_route("/codes", get_with(tickets::codes, named("codes",
            "The codes that a correction may give")))
        .api_route("/summary", get_with(summary, named("summary",
            "The worst assets and items, with MTBF, MTTR, a test for trend and a Weibull fit")))
        .api_route("/summary.csv", get_with(export_summary, named("summaryCsv",
            "The same as CSV, with every asset and item")))
        .api_route("/assets/{asset}", get_with(assets::show, named("asset",
            "An asset's figures, failures, repeats and open tickets")))
        .api_route("/assets/{asset}/readings", get_with(assets::readings, named("assetReadings",
            "An asset's signals, to plot, and its healthy period")))
        .api_route("/assets/{asset}/healthy", post_with(assets::pin, named("pinHealthyPeriod",
            "Pin the period in which an asset was healthy, or with no dates remove the pin")))
        .layer(Extension(Arc::new(Workbench::default())))
}

fn named(
    id: &'static str,
    summary: &'static str,
) -> impl FnOnce(TransformOperation) -> TransformOperation {
    move |operation| operation.id(id).summary(summary).tag("maintenance")
}

async fn summary(
    State(node): NodeState,
    Extension(workbench): Shared,
    Query(selection): Query<Selection>,
) -> ApiResult<Summary> {
    let summary = workbench.with_history(&node, move |history, _| {
        Ok(Summary::of(history, &selection, Timestamp::now())?.top(selection.top))
    });
    reply(summary.await?)
}

async fn export_summary(
    State(node): NodeState,
    Extension(workbench): Shared,
    Query(selection): Query<Selection>,
) -> Result<String, ApiError> {
    let csv = workbench.with_history(&node, move |history, _| {
        Ok(Summary::of(history, &selection, Timestamp::now())?.csv(Dialect::Comma) + "\n")
    });
    Ok(csv.await?)
}
