//! Turns readings into values that each stand for the same length of time.
//!
//! Readings that come at a steady rate already do. Any others were sent on change, so each holds
//! until the next, and they are sampled again at a steady rate.

use std::ops::Range;

use crate::SECOND_US;
use crate::batch::Reading;

/// A held signal gets at least this many values in a window.
const WINDOW_STEPS: i64 = 48;
const MAX_STEPS: i64 = 16_384;
/// Fewer intervals than this do not show whether a rate is steady.
const MIN_INTERVALS: usize = 8;
const SAMPLED_INTERVALS: usize = 500;
/// A value that was sent on change and then held for this long was no spike.
const HELD_US: i64 = 60 * SECOND_US;

/// How one signal's readings are turned into evenly weighted values.
pub(super) struct Sampling {
    pub holds: bool,
    step_us: i64,
    /// At a steady rate, a reading that stands for less time than this is part of a burst.
    min_interval_us: i64,
    /// A value that stands for this long is no spike.
    pub sustained_us: i64,
    /// A held value that is older than this may be from a sensor that has died.
    pub longest_silence_us: i64,
}

/// The intervals from each good reading to the next.
struct Intervals {
    count: usize,
    total_us: i64,
    longest_us: i64,
    /// A sample of the intervals, shortest first.
    sorted: Vec<i64>,
}

impl Intervals {
    fn of(readings: &[Reading]) -> Self {
        let mut all = Vec::with_capacity(readings.len());
        let mut total_us = 0;
        let mut longest_us = 0;
        for pair in readings.windows(2) {
            let interval_us = pair[1].at_us - pair[0].at_us;
            if pair[0].is_good() && interval_us > 0 {
                all.push(interval_us);
                total_us += interval_us;
                longest_us = longest_us.max(interval_us);
            }
        }
        let stride = (all.len() / SAMPLED_INTERVALS) | 1;
        let mut sorted: Vec<_> = all.iter().copied().step_by(stride).collect();
        sorted.sort_unstable();
        Self { count: all.len(), total_us, longest_us, sorted }
    }

    fn median_us(&self) -> Option<i64> {
        self.sorted.get(self.sorted.len() / 2).copied()
    }

    /// A few long gaps are outages, and leave a rate steady.
    fn is_irregular(&self) -> bool {
        let count = self.sorted.len();
        count >= MIN_INTERVALS && self.sorted[count * 9 / 10] > 4 * self.sorted[count / 10]
    }
}

impl Sampling {
    pub fn choose(
        history: &[Reading],
        window: &[Reading],
        time: &Range<i64>,
        is_on_change: bool,
    ) -> Self {
        let before = Intervals::of(history);
        let during = Intervals::of(window);
        let holds = is_on_change || before.is_irregular() || during.is_irregular();
        let length_us = time.end - time.start;
        let known = if before.count > during.count { &before } else { &during };
        let typical_us = known.median_us().unwrap_or(length_us);
        let covered_us = before.total_us.max(length_us);
        // The window's own rate counts, since the history may be an import of another rate.
        let cadence_us = during.median_us().unwrap_or(typical_us);
        let sustained_us = cadence_us * 5 / 2;
        let longest_us = before.longest_us.max(during.longest_us);
        Self {
            holds,
            step_us: typical_us.min(length_us / WINDOW_STEPS).max(covered_us / MAX_STEPS).max(1),
            min_interval_us: typical_us.min(cadence_us) / 10,
            sustained_us: if holds { HELD_US } else { sustained_us },
            longest_silence_us: 2 * longest_us.max(if is_on_change { length_us } else { 0 }),
        }
    }

    /// Returns the evenly weighted values. The last reading holds until `end_us`, if that is later.
    pub fn apply(&self, readings: &[Reading], end_us: i64, values: &mut Vec<Reading>) {
        for (index, reading) in readings.iter().enumerate().filter(|(_, it)| it.is_good()) {
            let until_us = readings.get(index + 1).map_or(end_us, |next| next.at_us);
            if self.holds {
                let first_us = reading.at_us + (-reading.at_us).rem_euclid(self.step_us);
                let times = (first_us..until_us).step_by(self.step_us as usize);
                values.extend(times.map(|at_us| Reading { at_us, ..*reading }));
            } else if until_us == end_us
                || !(1..self.min_interval_us).contains(&(until_us - reading.at_us))
            {
                values.push(*reading);
            }
        }
    }
}
