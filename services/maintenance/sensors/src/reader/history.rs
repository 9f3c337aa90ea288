//! Reads the past that a signal is compared with, in bounded time however long the record is.

use std::ops::Range;

use anyhow::Result;

use super::DAY_US;
use crate::batch::Reading;
use crate::judge::History;
use crate::store::{CHUNK_READINGS, Series, View};

/// A long baseline is sampled in this many parts, and the start of the record in `EARLY_PARTS`.
const RECENT_PARTS: usize = 48;
const EARLY_PARTS: usize = 15;
/// Readings older than this say little about the machine as it is today.
const MEMORY_US: i64 = 365 * DAY_US;

pub(super) fn read(
    view: &View,
    all_series: &[&Series],
    baseline: &Range<i64>,
    is_pinned: bool,
) -> Result<History> {
    let mut readings = Vec::with_capacity((RECENT_PARTS + EARLY_PARTS) * (CHUNK_READINGS + 1));
    if !is_pinned
        && let Some(first_us) =
            first_in(view, all_series, baseline.start - MEMORY_US..baseline.start)?
    {
        let end_us = (first_us + (baseline.end - baseline.start)).min(baseline.start);
        sample(view, all_series, first_us..end_us, EARLY_PARTS, &mut readings)?;
    }
    sample(view, all_series, baseline.clone(), RECENT_PARTS, &mut readings)?;
    Ok(History { readings, recent_from_us: baseline.start, is_pinned })
}

/// Returns the last reading before that time. If several series have one then, the last of them
/// counts.
pub(super) fn last_before(
    view: &View,
    all_series: &[&Series],
    at_us: i64,
) -> Result<Option<Reading>> {
    let lasts = all_series.iter().map(|series| view.last_before(series, at_us));
    Ok(lasts.collect::<Result<Vec<_>>>()?.into_iter().flatten().max_by_key(|it| it.at_us))
}

pub(super) fn first_in(
    view: &View,
    all_series: &[&Series],
    mut time: Range<i64>,
) -> Result<Option<i64>> {
    while !time.is_empty() {
        if let Some(first) = view.page(all_series, &mut time, 1)?.first() {
            return Ok(Some(first.at_us));
        }
    }
    Ok(None)
}

/// Adds all readings in `time`, or, if there are too many, some from each of `parts` equal parts of
/// it.
fn sample(
    view: &View,
    all_series: &[&Series],
    time: Range<i64>,
    parts: usize,
    readings: &mut Vec<Reading>,
) -> Result<()> {
    // A bad reading ends each part, so that its last value is not held across what was left out.
    let mut add = |sampled: Vec<Reading>, end_us: i64| {
        let end = (!sampled.is_empty()).then_some(Reading { at_us: end_us, value: f64::NAN });
        readings.extend(sampled);
        readings.extend(end);
    };
    if !view.has_more_chunks(all_series, &time, parts)? {
        add(view.page(all_series, &mut time.clone(), usize::MAX)?, time.end);
        return Ok(());
    }
    let first_us = first_in(view, all_series, time.clone())?.unwrap_or(time.start);
    let last_us = last_before(view, all_series, time.end)?.map_or(time.end, |last| last.at_us);
    let step_us = (last_us - first_us) / parts as i64 + 1;
    for start_us in (0..parts as i64).map(|step| first_us + step * step_us) {
        let mut part = start_us..(start_us + step_us).min(time.end);
        let mut sampled = view.page(all_series, &mut part, 2)?;
        let end_us = sampled.get(CHUNK_READINGS).map_or(part.start, |next| next.at_us);
        sampled.truncate(CHUNK_READINGS);
        add(sampled, end_us);
    }
    Ok(())
}
