//! The distinct levels at which a signal dwells, such as the two speeds of a fan.

use std::ops::RangeInclusive;

const QUANTILES: usize = 128;
/// Two levels are at least this share of the larger one apart.
const MIN_GAP: f64 = 0.1;
/// The gap between two levels is at least this many times the usual gap between quantiles.
const GAP_RATIO: f64 = 12.0;
/// A cluster of fewer quantiles is a ramp or a tail.
const MIN_QUANTILES: usize = 3;
/// Each level's range is widened by this share of it.
const MARGIN: f64 = 0.04;
/// A signal that changes level more often than this is coarse or noisy, and does not dwell.
const MIN_DWELL: usize = 6;

/// The range of each level, in ascending order. It is empty if the signal has only one level.
#[derive(Default)]
pub(super) struct Levels(Vec<RangeInclusive<f64>>);

impl Levels {
    /// `values` are in order of time.
    pub fn of(values: &[f64]) -> Self {
        if values.len() < 4 * MIN_DWELL {
            return Self::default();
        }
        let mut sorted: Vec<_> =
            values.iter().copied().step_by(values.len().div_ceil(4 * QUANTILES)).collect();
        sorted.sort_unstable_by(f64::total_cmp);
        let quantile = |rank| sorted[(2 * rank + 1) * sorted.len() / (2 * QUANTILES)];
        let quantiles: Vec<_> = (0..QUANTILES).map(quantile).collect();
        let mut gaps: Vec<_> = quantiles.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let least_gap = GAP_RATIO * super::baseline::quantile(&mut gaps, 0.5);
        let clusters = quantiles
            .chunk_by(|low, high| high - low <= least_gap.max(MIN_GAP * low.abs().max(high.abs())));
        let ranges = clusters.filter(|cluster| cluster.len() >= MIN_QUANTILES).map(|cluster| {
            let low = cluster[0];
            let high = cluster[cluster.len() - 1];
            let margin = MARGIN * low.abs().max(high.abs());
            low - margin..=high + margin
        });
        let levels = Self(ranges.collect());
        if levels.0.len() < 2 || levels.visits(values).len() * MIN_DWELL > values.len() {
            return Self::default();
        }
        levels
    }

    /// Keeps the levels that the machine had from the start and came back to. One that appears
    /// later, or only once, may be a fault, and must not become usual.
    pub fn established(self, values: &[f64]) -> Self {
        let visits = self.visits(values);
        let is_established = |level: usize| {
            let mut starts = visits.iter().filter(|(visited, _)| *visited == level);
            starts.next().is_some_and(|(_, first)| *first < values.len() / 3)
                && starts.next().is_some()
                && self.dwells_at(level, values)
        };
        let kept = self.0.iter().enumerate().filter(|(level, _)| is_established(*level));
        let kept: Vec<_> = kept.map(|(_, range)| range.clone()).collect();
        if kept.len() < 2 { Self::default() } else { Self(kept) }
    }

    /// An analyser repeats each result until its next, so two stray results can look like two
    /// visits. A true visit lasts, or has different values.
    fn dwells_at(&self, level: usize, values: &[f64]) -> bool {
        let is_there = |value: &f64| self.find(*value) == Some(level);
        let stays = values.chunk_by(|a, b| is_there(a) == is_there(b));
        let mut stays = stays.filter(|stay| is_there(&stay[0]));
        stays.any(|stay| stay.len() >= MIN_DWELL || stay.iter().any(|value| *value != stay[0]))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn find(&self, value: f64) -> Option<usize> {
        self.0.iter().position(|range| range.contains(&value))
    }

    /// Returns the level of each visit, and the index at which the visit began.
    fn visits(&self, values: &[f64]) -> Vec<(usize, usize)> {
        let found = values.iter().enumerate();
        let mut visits: Vec<_> =
            found.filter_map(|(index, value)| Some((self.find(*value)?, index))).collect();
        visits.dedup_by_key(|(level, _)| *level);
        visits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stray_results_that_are_held_make_no_level_and_a_lasting_stay_does() {
        for (held, has_levels) in [(5, false), (8, true)] {
            let results =
                (0..100).map(|n| if n % 25 == 10 { 2.0 } else { 20.0 + f64::from(n % 7) / 10.0 });
            let values = Vec::from_iter(results.flat_map(|result| vec![result; held]));
            assert!(!Levels::of(&values).is_empty());
            assert_eq!(!Levels::of(&values).established(&values).is_empty(), has_levels);
        }
    }
}
