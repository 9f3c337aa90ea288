//! Reads the past that a signal is compared with, in bounded time however long the record is.

use std::ops::Range;

use anyhow::Result;

use super::DAY_US;
use crate::batch::Reading;
use crate::judge::History;
use crate::store::{CHUNK_READINGS, Lane, View};

/// A longer baseline is sampled at this many times, and the start of the record at the second.
const RECENT_RUNS: usize = 48;
const EARLY_RUNS: usize = 15;
/// A machine's state of longer ago says little about today's.
const MEMORY_US: i64 = 365 * DAY_US;

pub(super) fn read(
    view: &View,
    lanes: &[&Lane],
    baseline: &Range<i64>,
    is_pinned: bool,
) -> Result<History> {
    let mut readings = Vec::new();
    if !is_pinned
        && let Some(first_us) = first_in(view, lanes, baseline.start - MEMORY_US..baseline.start)?
    {
        let end_us = (first_us + (baseline.end - baseline.start)).min(baseline.start);
        sample(view, lanes, first_us..end_us, EARLY_RUNS, &mut readings)?;
    }
    sample(view, lanes, baseline.clone(), RECENT_RUNS, &mut readings)?;
    Ok(History { readings, recent_from_us: baseline.start, is_pinned })
}

/// Where lanes share the last time, the later lane counts.
pub(super) fn last_before(view: &View, lanes: &[&Lane], at_us: i64) -> Result<Option<Reading>> {
    let lasts = lanes.iter().map(|lane| view.last_before(lane, at_us));
    Ok(lasts.collect::<Result<Vec<_>>>()?.into_iter().flatten().max_by_key(|it| it.at_us))
}

fn first_in(view: &View, lanes: &[&Lane], mut time: Range<i64>) -> Result<Option<i64>> {
    while !time.is_empty() {
        if let Some(first) = view.page(lanes, &mut time, 1)?.first() {
            return Ok(Some(first.at_us));
        }
    }
    Ok(None)
}

/// Adds all readings of that time, or a run from each of so many parts of it.
fn sample(
    view: &View,
    lanes: &[&Lane],
    time: Range<i64>,
    runs: usize,
    readings: &mut Vec<Reading>,
) -> Result<()> {
    // A bad reading ends each run, so that its last value is not held across what was left out.
    let mut add = |run: Vec<Reading>, end_us: i64| {
        let end = (!run.is_empty()).then_some(Reading { at_us: end_us, value: f64::NAN });
        readings.extend(run.into_iter().chain(end));
    };
    if !view.has_more_chunks(lanes, &time, runs)? {
        add(view.page(lanes, &mut time.clone(), usize::MAX)?, time.end);
        return Ok(());
    }
    let first_us = first_in(view, lanes, time.clone())?.unwrap_or(time.start);
    let last_us = last_before(view, lanes, time.end)?.map_or(time.end, |last| last.at_us);
    let step_us = (last_us - first_us) / runs as i64 + 1;
    for start_us in (0..runs as i64).map(|step| first_us + step * step_us) {
        let mut part = start_us..(start_us + step_us).min(time.end);
        let mut run = view.page(lanes, &mut part, 2)?;
        let end_us = run.get(CHUNK_READINGS).map_or(part.start, |next| next.at_us);
        run.truncate(CHUNK_READINGS);
        add(run, end_us);
    }
    Ok(())
}
