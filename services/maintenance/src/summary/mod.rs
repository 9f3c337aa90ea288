//! `belay maintenance summary`: which assets and items fail most, how often, and whether that is
//! getting worse.
//!
//! It counts imported orders and reviewed tickets, and never a draft that nobody has looked at.

mod figures;
mod notes;
mod page;
mod periods;
mod tables;
mod trend;
mod weibull;

use std::collections::{BTreeMap, HashSet};
use std::process::ExitCode;

use belay_cli::output::csv::Dialect;
use belay_cli::{Global, output};
use belay_node::Error;
use belay_records::time;
use belay_triage::{History, Language, WorkOrder};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cases;
use figures::{Analysis, DAY_SECONDS, Figures};
use notes::Note;
use weibull::Weibull;

const DEFAULT_TOP: u16 = 10;

/// Which orders to sum up, and how to rank them.
#[derive(Default, Args, Deserialize, JsonSchema)]
pub struct Selection {
    /// Only this asset
    #[arg(long, value_name = "ID")]
    pub asset: Option<String>,
    /// Only this item, such as `seal` or `boom cylinder`
    #[arg(long, value_name = "WORDS")]
    pub item: Option<String>,
    /// The first day
    #[arg(long, value_name = "DATE")]
    pub from: Option<String>,
    /// The last day
    #[arg(long, value_name = "DATE")]
    pub to: Option<String>,
    /// What the worst assets and items have most of
    #[arg(long, value_enum, default_value_t)]
    #[serde(default)]
    pub rank: Ranking,
    /// How many assets and items to list. CSV has them all [default: 10]
    #[arg(long, value_name = "N")]
    pub top: Option<u16>,
}

/// What assets and items are ranked by.
#[derive(Clone, Copy, Default, ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Ranking {
    #[default]
    Failures,
    Cost,
    Downtime,
}

/// The figures of the orders that were chosen.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ReliabilitySummary")]
pub struct Summary {
    asset: Option<String>,
    item: Option<String>,
    /// The first and the last day that the figures cover, in the plant's time zone.
    from: Option<String>,
    to: Option<String>,
    rank: Ranking,
    total: Figures,
    weibull: Option<Weibull>,
    /// The worst assets, of `asset_count`.
    assets: Vec<Row>,
    asset_count: usize,
    /// The worst items, of `item_count`.
    items: Vec<Row>,
    item_count: usize,
    notes: Vec<Note>,
}

/// An asset or an item, with its figures.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SummaryRow")]
struct Row {
    name: String,
    #[serde(flatten)]
    figures: Figures,
}

/// Carries out `summary`.
pub fn command(
    global: &Global,
    selection: &Selection,
    csv: Option<Dialect>,
    is_html: bool,
    language: Language,
) -> anyhow::Result<ExitCode> {
    let summary = Summary::of(&cases::history(global)?, selection, Timestamp::now())?;
    match csv {
        Some(dialect) => {
            summary.notes.iter().for_each(|note| output::note(note.text(language)));
            output::print(summary.csv(dialect))
        }
        None if is_html => output::print(page::render(&summary.top(selection.top), language)),
        None if global.json => output::print_json(&summary.top(selection.top)),
        None => output::print(summary.top(selection.top).text(language)),
    }?;
    Ok(ExitCode::SUCCESS)
}

impl Summary {
    /// Sums up the chosen orders. Those that are dated after `now` are only planned, and are left out.
    pub fn of(history: &History, selection: &Selection, now: Timestamp) -> Result<Self, Error> {
        let (from, to) = selection.period(history)?;
        let now = now.as_second();
        let until = to.map_or(now, |to| to.min(now));
        let item = selection.item.as_deref().map(|name| {
            let unknown = format!("`{name}` names no item; give a part, such as seal");
            history.item(name).ok_or(Error::Refused(unknown))
        });
        let item = item.transpose()?;
        let asset_key = selection.asset.as_deref().map(|id| history.asset_key(id));
        let mut orders = history.orders(asset_key.as_deref());
        orders.retain(|order| order.started_at <= Some(now));

        // Whoever names an asset and a last day knows that it ran until then.
        let vouched_until = to.and(asset_key.as_ref()).map(|_| until);
        let recorded_until = history.recorded_until(now).unwrap_or(now);
        let (mut periods, retired) = periods::of(&orders, recorded_until, vouched_until);
        for period in periods.values_mut() {
            *period = from.unwrap_or(i64::MIN).max(*period.start())..=until.min(*period.end());
        }
        periods.retain(|_, period| !period.is_empty());
        orders.retain(|order| {
            let is_dated_so = |at| from.is_none_or(|from| at >= from) && at <= until;
            let terms = order.item.as_ref().map_or(&[][..], |item| &item.terms);
            order.started_at.map_or(from.or(to).is_none(), is_dated_so)
                && item.iter().flat_map(|item| &item.terms).all(|term| terms.contains(term))
        });

        let is_one_item = item.is_some();
        let analysis = Analysis::of(&orders, &periods, is_one_item);
        let weibull = Weibull::fit(&analysis.lives);
        let mut notes = notes::on(&orders, &analysis, weibull.is_some(), is_one_item);
        let rank = selection.rank;
        let assets = rows(
            &orders,
            rank,
            |it| it.asset_key.as_ref().zip(it.asset.as_ref()),
            |orders| Analysis::of(orders, &periods, is_one_item),
        );
        let items = rows(
            &orders,
            rank,
            |it| it.item.as_ref().map(|it| (&it.terms, &it.name)),
            |orders| Analysis::of(orders, &periods, true),
        );
        let shown = HashSet::<_>::from_iter(orders.iter().filter_map(|it| it.asset_key.as_deref()));
        let retired = retired.into_iter().filter(|(key, _)| shown.contains(key));
        let retired = Vec::from_iter(retired.map(|(_, name)| name.to_owned()));
        notes.extend((!retired.is_empty()).then_some(Note::Retired { assets: retired }));

        let zone = history.calendar().timezone;
        let day =
            |at: i64| Some(zone.to_datetime(Timestamp::from_second(at).ok()?).date().to_string());
        Ok(Self {
            asset: selection.asset.as_deref().map(|id| history.asset(id).id),
            item: item.map(|item| item.name),
            from: periods.values().map(|period| *period.start()).min().and_then(day),
            to: periods.values().map(|period| *period.end()).max().and_then(day),
            rank,
            total: analysis.figures,
            weibull,
            asset_count: assets.len(),
            assets,
            item_count: items.len(),
            items,
            notes,
        })
    }

    /// Keeps only the worst assets and items.
    pub fn top(mut self, count: Option<u16>) -> Self {
        let count = count.unwrap_or(DEFAULT_TOP).into();
        self.assets.truncate(count);
        self.items.truncate(count);
        self
    }
}

impl Selection {
    /// Returns the first and the last second that were asked for.
    fn period(&self, history: &History) -> Result<(Option<i64>, Option<i64>), Error> {
        let second = |written: &Option<String>, rest_of_day: i64| {
            let Some(written) = written else { return Ok(None) };
            let moment = time::parse(written, &history.calendar()).map_err(|_| {
                Error::Refused(format!("`{written}` is no clear date; write it as 2026-03-14"))
            })?;
            Ok::<_, Error>(Some(
                moment.at.as_second() + i64::from(moment.is_whole_day) * rest_of_day,
            ))
        };
        match (second(&self.from, 0)?, second(&self.to, DAY_SECONDS - 1)?) {
            (Some(from), Some(to)) if from > to => {
                Err(Error::Refused("`from` is after `to`; swap them".into()))
            }
            period => Ok(period),
        }
    }
}

/// Groups the orders by a key, and names each group as most of its orders do. The worst is first.
fn rows<'a, K: Ord>(
    orders: &[&'a WorkOrder],
    rank: Ranking,
    key_and_name: impl Fn(&'a WorkOrder) -> Option<(K, &'a String)>,
    analyse: impl Fn(&[&WorkOrder]) -> Analysis,
) -> Vec<Row> {
    let mut groups = BTreeMap::<K, (Vec<&WorkOrder>, BTreeMap<&String, usize>)>::new();
    for order in orders {
        if let Some((key, name)) = key_and_name(order) {
            let (members, names) = groups.entry(key).or_default();
            members.push(order);
            *names.entry(name).or_default() += 1;
        }
    }
    let rows = groups.into_values().filter_map(|(members, names)| {
        let (name, _) = names.into_iter().rev().max_by_key(|(_, count)| *count)?;
        Some(Row { name: name.clone(), figures: analyse(&members).figures })
    });
    let weight = |Row { figures, .. }: &Row| match rank {
        Ranking::Failures => figures.failures as f64,
        Ranking::Cost => figures.cost.unwrap_or(f64::MIN),
        Ranking::Downtime => figures.downtime_hours.unwrap_or(f64::MIN),
    };
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|a, b| {
        let by_failures = b.figures.failures.cmp(&a.figures.failures);
        weight(b).total_cmp(&weight(a)).then(by_failures).then_with(|| a.name.cmp(&b.name))
    });
    rows
}
