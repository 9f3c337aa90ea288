//! The time for which each asset was observed, which its orders must show.

use std::collections::BTreeMap;

use belay_triage::WorkOrder;

use super::figures::{DAY_SECONDS, Periods};

/// An asset has left service if it has been silent for this many of its usual gaps between orders,
/// and for this long.
const RETIRED_AFTER: (i64, i64) = (10, 180 * DAY_SECONDS);
/// An asset needs this many orders to have a usual gap.
const MIN_FOR_A_GAP: usize = 5;

/// Each asset is observed from its first order to the end of the records. Also returns the key and
/// the name of each asset that has left service, whose period ends at its last order.
pub fn of<'a>(
    orders: &[&'a WorkOrder],
    recorded_until: i64,
    vouched_until: Option<i64>,
) -> (Periods<'a>, Vec<(&'a str, &'a str)>) {
    let mut spans = BTreeMap::new();
    for order in orders {
        let asset = order.asset_key.as_deref().zip(order.asset.as_deref());
        if let Some(((key, name), at)) = asset.zip(order.started_at) {
            let (_, _, last, count) = spans.entry(key).or_insert((name, at, at, 0));
            *last = at;
            *count += 1;
        }
    }
    let mut periods = Periods::new();
    let mut retired = Vec::new();
    for (key, (name, first, last, count)) in spans {
        let usual_gap = (last - first) / (count as i64 - 1).max(1);
        let is_silent = recorded_until - last > (RETIRED_AFTER.0 * usual_gap).max(RETIRED_AFTER.1);
        let has_left = is_silent && count >= MIN_FOR_A_GAP && vouched_until.is_none();
        retired.extend(has_left.then_some((key, name)));
        let end = if has_left { last } else { vouched_until.unwrap_or(recorded_until) };
        periods.insert(key, first..=end);
    }
    (periods, retired)
}
