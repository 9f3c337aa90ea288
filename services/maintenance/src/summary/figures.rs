//! Turns a set of orders into failures, times between them, and the figures that follow from those.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use belay_triage::{WorkKind, WorkOrder};
use schemars::JsonSchema;
use serde::Serialize;

use super::trend::Trend;
use super::weibull::Life;

/// A mean needs this many failures, or repairs.
pub const MIN_FOR_A_MEAN: usize = 3;
pub const DAY_SECONDS: i64 = 86_400;

/// The seconds in which each asset's failures would have been recorded, by the asset's key.
pub type Periods<'a> = HashMap<&'a str, RangeInclusive<i64>>;

/// The figures of an asset, an item, or all that was chosen. Each is null if there is too little data.
#[derive(Default, Serialize, JsonSchema)]
pub struct Figures {
    /// How many orders there are, planned work included.
    pub orders: usize,
    /// Orders for one asset at one time, or on one day if they have no time, are one failure.
    pub failures: usize,
    /// The cost of all the orders.
    pub cost: Option<f64>,
    /// The time from the report of a failure to the end of its order. Overlaps count once.
    pub downtime_hours: Option<f64>,
    /// The calendar time that was not downtime, divided by the failures in it.
    pub mtbf_hours: Option<f64>,
    /// The mean time from the report of a failure to the end of its order.
    pub mttr_hours: Option<f64>,
    pub trend: Option<Trend>,
}

/// What a set of orders adds up to.
#[derive(Default)]
pub struct Analysis {
    pub figures: Figures,
    pub lives: Vec<Life>,
    /// How many assets have one of those lives.
    pub assets_with_lives: usize,
    /// How many failures have a known time to repair.
    pub repairs: usize,
    up_seconds: i64,
    /// The failures after the start of their asset's period. One at its start only sets the clock.
    timed_failures: usize,
    for_trend: Vec<(f64, f64)>,
    repair_seconds: i64,
    down_seconds: i64,
}

/// A failure, or a replacement that came before one.
struct Event {
    at: i64,
    has_failed: bool,
    ended_at: Option<i64>,
    /// Orders up to this second are part of it.
    covers_until: i64,
}

/// An asset's outages, without overlap: the start and end of each, and the downtime before it.
struct Outages(Vec<(i64, i64, i64)>);

fn hours(seconds: i64) -> f64 {
    seconds as f64 / 3600.0
}

impl Analysis {
    /// `orders` are oldest first. A planned replacement renews an item and not a whole asset, so
    /// it is a suspension only if they are the orders of one item.
    pub fn of(orders: &[&WorkOrder], periods: &Periods, is_one_item: bool) -> Self {
        let mut analysis = Self::default();
        let mut by_asset = BTreeMap::<_, Vec<_>>::new();
        for order in orders {
            match order.asset_key.as_deref().zip(order.started_at) {
                Some((asset, at)) => by_asset.entry(asset).or_default().push((at, *order)),
                None if order.kind == WorkKind::Failure => {
                    analysis.count_failure(order.repair_seconds);
                    analysis.down_seconds += order.repair_seconds.unwrap_or(0);
                }
                None => {}
            }
        }
        for (asset, orders) in by_asset {
            analysis.add_asset(&events(&orders, is_one_item), periods.get(asset));
        }
        let mean =
            |seconds, count| (count >= MIN_FOR_A_MEAN).then(|| hours(seconds) / count as f64);
        let cost = orders.iter().filter_map(|order| order.cost).reduce(|a, b| a + b);
        analysis.figures = Figures {
            orders: orders.len(),
            failures: analysis.figures.failures,
            cost: cost.map(|cost| (cost * 100.0).round() / 100.0),
            downtime_hours: (analysis.repairs > 0).then(|| hours(analysis.down_seconds)),
            mtbf_hours: mean(analysis.up_seconds, analysis.timed_failures),
            mttr_hours: mean(analysis.repair_seconds, analysis.repairs),
            trend: Trend::of(&analysis.for_trend),
        };
        analysis
    }

    fn count_failure(&mut self, repair_seconds: Option<i64>) {
        self.figures.failures += 1;
        self.repairs += usize::from(repair_seconds.is_some());
        self.repair_seconds += repair_seconds.unwrap_or(0);
    }

    fn add_asset(&mut self, events: &[Event], period: Option<&RangeInclusive<i64>>) {
        let failures = || events.iter().filter(|event| event.has_failed);
        failures().for_each(|it| self.count_failure(it.ended_at.map(|end| end - it.at)));
        let outages = Outages::of(failures());
        self.down_seconds += outages.before(i64::MAX);
        let Some((start, end)) = period.map(|it| (*it.start(), *it.end())) else { return };
        let up_between =
            |from: i64, to: i64| to - from - (outages.before(to) - outages.before(from));

        self.up_seconds += up_between(start, end);
        self.timed_failures += failures().filter(|it| it.at > start).count();
        // A failure at either end is why the period ends there, and so is no evidence of a trend.
        let within = failures().filter(|it| start < it.at && it.at < end);
        self.for_trend.extend(within.map(|it| ((it.at - start) as f64, (end - start) as f64)));

        // The age of an item is unknown until its first event, so the time before that is left out.
        let next = events.iter().skip(1).map(|it| (it.at, it.has_failed)).chain([(end, false)]);
        let lives = events.iter().zip(next).map(|(event, (until, has_failed))| Life {
            hours: hours(up_between(event.at, until)),
            has_failed,
        });
        let before = self.lives.len();
        self.lives.extend(lives.filter(|life| life.hours > 0.0));
        self.assets_with_lives += usize::from(self.lives.len() > before);
    }
}

fn events(orders: &[(i64, &WorkOrder)], is_one_item: bool) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    for (at, order) in orders.iter().copied() {
        let has_failed = order.kind == WorkKind::Failure;
        if !(has_failed || is_one_item && order.kind == WorkKind::Replacement) {
            continue;
        }
        let ended_at = order.repair_seconds.filter(|_| has_failed).map(|seconds| at + seconds);
        // The next day begins after 23 hours when the clocks go forward.
        let covers_until = if order.is_whole_day { at + DAY_SECONDS - 3601 } else { at };
        match events.last_mut().filter(|last| at <= last.covers_until) {
            Some(last) => {
                last.has_failed |= has_failed;
                last.ended_at = last.ended_at.max(ended_at);
            }
            None => events.push(Event { at, has_failed, ended_at, covers_until }),
        }
    }
    events
}

impl Outages {
    fn of<'a>(failures: impl Iterator<Item = &'a Event>) -> Self {
        let mut outages: Vec<(i64, i64, i64)> = Vec::new();
        for (start, end) in failures.filter_map(|it| Some((it.at, it.ended_at?))) {
            match outages.last_mut() {
                Some(last) if start <= last.1 => last.1 = last.1.max(end),
                last => {
                    let earlier = last.map_or(0, |(start, end, earlier)| *earlier + *end - *start);
                    outages.push((start, end, earlier));
                }
            }
        }
        Self(outages)
    }

    /// Returns the downtime before that second.
    fn before(&self, at: i64) -> i64 {
        let begun = &self.0[..self.0.partition_point(|(start, ..)| *start < at)];
        begun.last().map_or(0, |(start, end, earlier)| earlier + at.min(*end) - start)
    }
}

#[cfg(test)]
mod tests {
    use super::super::trend::Direction;
    use super::*;

    /// Each order is its hour, its kind and the hours that its repair took. The period is 1,000 h.
    fn analyse(orders: &[(i64, WorkKind, Option<i64>)], is_one_item: bool) -> Analysis {
        let orders = orders.iter().map(|(hour, kind, repair)| WorkOrder {
            asset_key: Some("P1".into()),
            started_at: Some(hour * 3600),
            kind: *kind,
            repair_seconds: repair.map(|hours| hours * 3600),
            cost: Some(10.1),
            ..WorkOrder::default()
        });
        let orders = Vec::from_iter(orders);
        Analysis::of(&Vec::from_iter(&orders), &[("P1", 0..=1000 * 3600)].into(), is_one_item)
    }

    #[test]
    fn one_time_is_one_failure_downtime_counts_once_and_a_replacement_suspends_an_item() {
        use WorkKind::{Failure, Other, Replacement};
        let orders = [
            (0, Other, Some(50)),
            (100, Failure, Some(10)),
            (100, Failure, Some(20)),
            (110, Failure, Some(30)),
            (400, Replacement, None),
            (600, Failure, Some(10)),
        ];
        let Analysis { figures, lives, .. } = analyse(&orders, true);
        assert_eq!(
            (figures.failures, figures.cost, figures.downtime_hours),
            (3, Some(60.6), Some(50.0))
        );
        assert_eq!((figures.mtbf_hours, figures.mttr_hours), (Some(950.0 / 3.0), Some(20.0)));
        assert!(figures.trend.is_none());
        let pairs =
            |lives: Vec<Life>| Vec::from_iter(lives.iter().map(|it| (it.hours, it.has_failed)));
        assert_eq!(pairs(lives), [(260.0, false), (200.0, true), (390.0, false)]);
        assert_eq!(pairs(analyse(&orders, false).lives), [(460.0, true), (390.0, false)]);
    }

    #[test]
    fn failures_that_crowd_at_one_end_are_a_trend() {
        for (hours, expected) in [
            ([600, 800, 900, 950, 990], Direction::Worsening),
            ([10, 50, 100, 200, 400], Direction::Improving),
            ([100, 300, 500, 700, 900], Direction::NoTrend),
        ] {
            let figures =
                analyse(&hours.map(|hour| (hour, WorkKind::Failure, None)), false).figures;
            assert_eq!(figures.trend.map(|trend| trend.direction), Some(expected));
        }
    }
}
