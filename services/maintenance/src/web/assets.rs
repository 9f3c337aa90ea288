//! The routes of one asset.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::Extension;
use axum::extract::{Path, State};
use belay_node::Error;
use belay_protocol::text::shorten;
use belay_records::time;
use belay_sensors::{HealthyPeriod, Plots};
use belay_server::{ApiResult, Body, CommandOptions, NodeState, Query, reply};
use belay_triage::{Asset, Code, History, WorkKind, WorkOrder};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use crate::summary::{Selection, Summary};
use crate::tickets::queue::{Counts, Queue, Shelf, TicketLine};

const MAX_FAILURES: usize = 3000;
const MAX_TICKETS: usize = 20;
const MAX_REPEATS: usize = 10;
const MAX_TEXT_BYTES: usize = 300;
const DEFAULT_DAYS: u16 = 30;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct AssetPath {
    /// The asset's id, or one of its aliases.
    #[schemars(length(min = 1))]
    asset: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Days {
    /// How many days to show, up to the last reading. It is 30 by default.
    days: Option<u16>,
}

/// The first and the last day, or time, of a healthy period.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PinRequest {
    from: Option<String>,
    to: Option<String>,
}

/// What is known of one asset, besides its readings.
#[derive(Serialize, JsonSchema)]
pub(super) struct AssetPage {
    asset: Asset,
    aliases: Vec<String>,
    summary: Summary,
    /// Its latest 3,000 orders for failures, newest first.
    failures: Vec<FailureOrder>,
    /// The items that have failed more than once in the same way, the most often first.
    repeats: Vec<Repeat>,
    /// Its 20 most urgent open tickets.
    tickets: Vec<TicketLine>,
    counts: Counts,
}

#[derive(Serialize, JsonSchema)]
struct FailureOrder {
    id: String,
    /// Its date, or its time in the plant's zone.
    at: Option<String>,
    at_ms: Option<i64>,
    text: String,
    action: Option<String>,
    failure_mode: Option<Code>,
    cost: Option<f64>,
    repair_hours: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct Repeat {
    item: String,
    failure_mode: Code,
    count: usize,
    latest: FailureOrder,
}

impl FailureOrder {
    fn of(order: &WorkOrder, history: &History) -> Self {
        let calendar = history.calendar();
        let at = order.started_at.and_then(|at| Timestamp::from_second(at).ok());
        let written = |at| match order.is_whole_day {
            true => calendar.timezone.to_datetime(at).date().to_string(),
            false => time::local(at, &calendar),
        };
        Self {
            id: order.id.clone(),
            at: at.map(written),
            at_ms: at.map(Timestamp::as_millisecond),
            text: shorten(order.text.clone(), MAX_TEXT_BYTES),
            action: order.action.clone().map(|action| shorten(action, MAX_TEXT_BYTES)),
            failure_mode: order.failure_mode.clone(),
            cost: order.cost,
            repair_hours: order.repair_seconds.map(|seconds| seconds as f64 / 3600.0),
        }
    }
}

pub(super) async fn show(
    State(node): NodeState,
    Extension(workbench): Shared,
    Path(AssetPath { asset }): Path<AssetPath>,
) -> ApiResult<AssetPage> {
    let page = workbench.with_tickets(&node, move |index, history| {
        let selection = Selection { asset: Some(asset.clone()), ..Selection::default() };
        let mut failures = history.orders(Some(&history.asset_key(&asset)));
        failures.retain(|order| order.kind == WorkKind::Failure);
        let latest = failures.iter().rev().take(MAX_FAILURES);
        let queue = Queue::of(index.tickets(), Some(&asset), history);
        Ok(AssetPage {
            asset: history.asset(&asset),
            aliases: history.names(&asset).split_off(1),
            summary: Summary::of(history, &selection, Timestamp::now())?.top(None),
            failures: latest.map(|order| FailureOrder::of(order, history)).collect(),
            repeats: repeats(&failures, history),
            tickets: queue.lines(Shelf::Open).take(MAX_TICKETS).collect(),
            counts: queue.counts(),
        })
    });
    reply(page.await?)
}

/// `failures` are oldest first. Orders of one time are one failure, as in the summary.
fn repeats(failures: &[&WorkOrder], history: &History) -> Vec<Repeat> {
    let mut groups = BTreeMap::<_, Vec<&WorkOrder>>::new();
    for order in failures {
        if let Some((item, mode)) = order.item.as_ref().zip(order.failure_mode.as_ref()) {
            groups.entry((&item.terms, &mode.code)).or_default().push(order);
        }
    }
    let repeats = groups.into_values().filter_map(|mut orders| {
        orders.dedup_by(|a, b| a.started_at.is_some() && a.started_at == b.started_at);
        let latest = orders.last().filter(|_| orders.len() > 1)?;
        Some(Repeat {
            item: latest.item.as_ref()?.name.clone(),
            failure_mode: latest.failure_mode.clone()?,
            count: orders.len(),
            latest: FailureOrder::of(latest, history),
        })
    });
    let mut repeats = Vec::from_iter(repeats);
    repeats.sort_by_key(|repeat| Reverse((repeat.count, repeat.latest.at_ms)));
    repeats.truncate(MAX_REPEATS);
    repeats
}

pub(super) async fn readings(
    State(node): NodeState,
    Extension(workbench): Shared,
    Path(AssetPath { asset }): Path<AssetPath>,
    Query(Days { days }): Query<Days>,
) -> ApiResult<Plots> {
    let plots = workbench.with_readings(&node, asset, move |browser, names| {
        browser.plots(names, days.unwrap_or(DEFAULT_DAYS)).map_err(Error::unavailable)
    });
    reply(plots.await?)
}

pub(super) async fn pin(
    State(node): NodeState,
    Extension(workbench): Shared,
    Path(AssetPath { asset }): Path<AssetPath>,
    options: CommandOptions,
    body: Body<PinRequest>,
) -> ApiResult<Option<HealthyPeriod>> {
    let PinRequest { from, to } = body.json()?;
    let by = options.by();
    let period = workbench.with_readings(&node, asset, move |browser, names| {
        let outcome = match (&from, &to) {
            (Some(from), Some(to)) => browser.pin(names, (from, to), by),
            (None, None) => browser.unpin(names).map(Ok),
            _ => Ok(Err("it has only one end; give both `from` and `to`".into())),
        };
        let refused = |cause| Error::Refused(format!("the period cannot be pinned: {cause}"));
        outcome.map_err(Error::unavailable)?.map_err(refused)?;
        browser.healthy_period(names).map_err(Error::unavailable)
    });
    reply(period.await?)
}
