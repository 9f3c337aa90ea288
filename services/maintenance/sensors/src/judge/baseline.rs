//! A signal's baseline, and whether a stretch of values departs from it or oscillates about it.
//!
//! A short stretch must deviate much further than a long one, and a signal that wanders by itself
//! further than one that is only noisy. Both follow from how much the baseline's own moving
//! averages vary.

use std::cmp::Ordering;

use super::Side;

/// The lengths of the stretches whose means are judged. Fewer values than the first are a spike.
const STRETCHES: [usize; 7] = [3, 6, 12, 24, 48, 96, 192];
pub(super) const MIN_BASELINE: usize = 30;
/// The mean of k values may deviate by `SPREADS * spread + ERRORS * spread of such means / √k`.
const SPREADS: f64 = 2.0;
const ERRORS: f64 = 20.0;
/// Plant sensors are seldom more accurate than this share of their level, however steady they look.
const MIN_CHANGE: f64 = 0.02;
/// This turns a mean absolute deviation into a standard deviation, for normal noise.
const TO_SIGMA: f64 = 1.25;
/// This share of the baseline is clipped at each end, so a few readings such as 65535 cannot widen it.
const CLIPPED_SHARE: f64 = 0.01;
/// A value's deviation is capped at this many times the threshold, so a spike cannot carry a mean.
const MAX_WEIGHT: f64 = 2.5;
/// A sum this close to its threshold is computed again exactly.
const ROUNDING: f64 = 1e-6;
/// A baseline of more values than this is long enough for its moving averages to be sampled.
const DENSE_BASELINE: usize = 2048;
/// A lasting change of level is held to the threshold of a stretch no longer than this.
const LASTING_STRETCH: usize = 48;

/// The lengths of the stretches in which swings are looked for.
const SWING_STRETCHES: [usize; 5] = [24, 48, 192, 768, 3072];
/// A stretch of k values may swing `SWING_RATIO + SWING_ERRORS / √k` times as far as is usual.
const SWING_RATIO: f64 = 1.75;
const SWING_ERRORS: f64 = 7.0;
/// A step or a single dip is no swing, so a stretch must go from one extreme to the other this often.
const MIN_TURNS: usize = 3;
/// The usual swing is taken from at most this many stretches of the baseline.
const SWING_SAMPLES: usize = 32;
/// About this many values of a long stretch are ranked.
const RANKED_VALUES: usize = 128;

/// The level and the variability of a signal in a healthy period.
pub(super) struct Baseline {
    pub median: f64,
    pub spread: f64,
    /// How far the mean of a stretch may deviate, for each length in `STRETCHES`.
    thresholds: [f64; STRETCHES.len()],
    /// The baseline's values, clipped and with the median subtracted.
    centred: Vec<f64>,
}

/// Returns a quantile of `values`, which must not be empty. It reorders them.
pub(super) fn quantile(values: &mut [f64], share: f64) -> f64 {
    *values.select_nth_unstable_by(rank(values.len(), share), f64::total_cmp).1
}

fn rank(count: usize, share: f64) -> usize {
    ((count as f64 * share) as usize).min(count - 1)
}

/// Maps a float's bits to an integer of the same order, which is quicker to rank. It is its own inverse.
fn sortable(bits: i64) -> i64 {
    bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
}

/// Returns the values that have these ranks, which must be in ascending order.
fn order_statistics<'a, const N: usize>(
    values: impl Iterator<Item = &'a f64>,
    ranks: [usize; N],
) -> [f64; N] {
    let mut keys: Vec<_> = values.map(|value| sortable(value.to_bits().cast_signed())).collect();
    // Splitting at the middle rank first leaves only a part to search for each of the others.
    let middle = ranks[N / 2];
    let (lower, at_middle, upper) = keys.select_nth_unstable(middle);
    ranks.map(|rank| {
        let key = match rank.cmp(&middle) {
            Ordering::Less => *lower.select_nth_unstable(rank).1,
            Ordering::Equal => *at_middle,
            Ordering::Greater => *upper.select_nth_unstable(rank - middle - 1).1,
        };
        f64::from_bits(sortable(key).cast_unsigned())
    })
}

/// Returns prefix sums: entry i is the sum of the first i values.
pub(super) fn prefix_sums(values: impl ExactSizeIterator<Item = f64>) -> Vec<f64> {
    let mut sums = vec![0.0; values.len() + 1];
    let mut sum = 0.0;
    for (entry, value) in sums[1..].iter_mut().zip(values) {
        sum += value;
        *entry = sum;
    }
    sums
}

/// Gives the moving averages of that length, from prefix sums.
pub(super) fn means(sums: &[f64], length: usize) -> impl Iterator<Item = f64> {
    let later = sums.get(length..).unwrap_or_default();
    later.iter().zip(sums).map(move |(to, from)| (to - from) / length as f64)
}

/// Returns the lower and upper octiles of a stretch.
fn extremes(stretch: &[f64]) -> (f64, f64) {
    // The stride is odd, so that values which alternate show both sides.
    let stride = (stretch.len() / RANKED_VALUES) | 1;
    let values = stretch.iter().step_by(stride);
    let ranks = [0.125, 0.874].map(|share| rank(values.len(), share));
    order_statistics(values, ranks).into()
}

fn amplitude(stretch: &[f64]) -> f64 {
    let (low, high) = extremes(stretch);
    (high - low) / 2.0
}

impl Baseline {
    /// `values` are in order of time.
    pub fn of(values: &[f64]) -> Option<Self> {
        let count = Some(values.len()).filter(|count| *count >= MIN_BASELINE)?;
        let clipped = (count as f64 * CLIPPED_SHARE).ceil() as usize;
        let ranks = [clipped, count / 2, count - 1 - clipped];
        let [low, median, high] = order_statistics(values.iter(), ranks);
        let centred: Vec<_> = values.iter().map(|value| value.clamp(low, high) - median).collect();
        let sums = prefix_sums(centred.iter().copied());
        let spread_of = |length: usize| {
            let taken = (count + 1).checked_sub(length).filter(|taken| *taken >= 2 * length)?;
            // Stretches that overlap add little, so a long baseline skips some.
            let stride = if count > DENSE_BASELINE { length.div_ceil(2) } else { 1 };
            let distances =
                (0..taken).step_by(stride).map(|at| (sums[at + length] - sums[at]).abs());
            let values = distances.len() * length;
            Some(TO_SIGMA * distances.sum::<f64>() / values as f64)
        };
        let spread = spread_of(1)?;
        let least = (MIN_CHANGE * median.abs()).max(f64::MIN_POSITIVE);
        let thresholds = STRETCHES.map(|length| {
            let error = spread_of(length).unwrap_or(spread).min(spread) / (length as f64).sqrt();
            (SPREADS * spread + ERRORS * error).max(least)
        });
        Some(Self { median, spread, thresholds, centred })
    }

    /// Raises each threshold to at least this share of the median.
    pub fn widen(&mut self, share: f64) {
        self.thresholds = self.thresholds.map(|threshold| threshold.max(share * self.median.abs()));
    }

    pub fn is_exceeded_by(&self, values: &[f64], side: Side) -> bool {
        let distances = || values.iter().map(|value| side.sign() * (value - self.median));
        // Clipped like this, no distance is less than under any one threshold. So one set of sums
        // clears most lengths, and only the rest need their own.
        let floor = -MAX_WEIGHT * self.thresholds.into_iter().fold(f64::MAX, f64::min);
        let ceiling = MAX_WEIGHT * self.thresholds.into_iter().fold(0.0, f64::max);
        let upper_bounds = prefix_sums(distances().map(|it| it.clamp(floor, ceiling)));
        STRETCHES.into_iter().zip(self.thresholds).any(|(length, threshold)| {
            let safe_sum = (1.0 - ROUNDING) * threshold * length as f64;
            let ends = upper_bounds.get(length..).unwrap_or_default();
            let cleared =
                ends.iter().zip(&upper_bounds).filter(|(to, from)| *to - *from < safe_sum);
            cleared.count() < ends.len() && {
                let shares = distances().map(|it| (it / threshold).clamp(-MAX_WEIGHT, MAX_WEIGHT));
                means(&prefix_sums(shares), length).any(|mean| mean > 1.0)
            }
        })
    }

    /// How far a level may lie from the median, if it has lasted for so many values.
    pub fn lasting_threshold(&self, count: usize) -> f64 {
        let fitting = STRETCHES.iter().rposition(|length| *length <= count.min(LASTING_STRETCH));
        fitting.map_or(f64::INFINITY, |index| self.thresholds[index])
    }

    /// Whether, at some length, at least one of the stretches of `values` oscillates, and at least
    /// that share of them.
    pub fn is_swinging(&self, values: &[f64], share: f64) -> bool {
        SWING_STRETCHES.into_iter().filter(|length| *length <= values.len()).any(|length| {
            let ratio = SWING_RATIO + SWING_ERRORS / (length as f64).sqrt();
            // Half the spread is a floor for a coarse sensor, which mostly repeats one value.
            let usual = self.usual_amplitude(length).max(self.spread / 2.0);
            let threshold = (ratio * usual).max(MIN_CHANGE * self.median.abs());
            let mut stretches = values.windows(length).rev().step_by(length / 2);
            let mut needed = ((share * stretches.len() as f64).ceil() as usize).max(1);
            while needed > 0 && needed <= stretches.len() {
                needed -=
                    usize::from(stretches.next().is_some_and(|it| self.swings(it, threshold)));
            }
            needed == 0
        })
    }

    fn usual_amplitude(&self, length: usize) -> f64 {
        let count = self.centred.len() / length;
        if count < 3 {
            return amplitude(&self.centred);
        }
        let wanted = SWING_SAMPLES.min(1536 / length).max(3);
        let stretches = self.centred.chunks_exact(length).step_by((count / wanted).max(1));
        quantile(&mut stretches.map(amplitude).collect::<Vec<_>>(), 0.9)
    }

    fn swings(&self, stretch: &[f64], threshold: f64) -> bool {
        // Counting is cheaper than ranking, and clears nearly every stretch.
        let far = stretch.iter().filter(|value| (*value - self.median).abs() > threshold).count();
        if far < stretch.len() / 8 {
            return false;
        }
        let (low, high) = extremes(stretch);
        let margin = (high - low) / 4.0;
        let at_extremes = stretch.iter().filter(|it| **it <= low + margin || **it >= high - margin);
        let mut visits: Vec<_> = at_extremes.map(|value| *value >= high - margin).collect();
        visits.dedup();
        high - low > 2.0 * threshold && visits.len() > MIN_TURNS
    }
}
