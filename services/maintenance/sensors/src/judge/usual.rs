//! What is usual for a signal, and whether a stretch of values leaves it or swings about it.
//!
//! A short stretch must stray much further than a long one, and a signal that wanders by itself
//! further than one that is only noisy. Both follow from how much the baseline's own means of
//! that many values vary.

use super::Side;

/// The lengths of the stretches whose means are judged. Fewer values than the first are a spike.
const STRETCHES: [usize; 7] = [3, 6, 12, 24, 48, 96, 192];
pub(super) const LEAST_BASELINE: usize = 30;
/// A stretch of k values may stray by `SPREADS * spread + ERRORS * spread of such means / √k`.
const SPREADS: f64 = 2.0;
const ERRORS: f64 = 20.0;
/// Plant sensors are seldom more accurate than this share of their level, however steady they look.
const LEAST_CHANGE: f64 = 0.02;
/// Turns a mean absolute deviation into a standard deviation, for normal noise.
const TO_SIGMA: f64 = 1.25;
/// This share of the baseline is clipped at each end, so a few readings such as 65535 cannot widen it.
const CLIPPED_SHARE: f64 = 0.01;
/// One value counts as this many times the reach at most, so a spike cannot carry a mean.
const MOST_WEIGHT: f64 = 2.5;
const DENSE_BASELINE: usize = 2048;
/// A level that has lasted is given the reach of a stretch no longer than this.
const LASTING_STRETCH: usize = 48;

/// The lengths of the stretches in which swings are looked for.
const SWING_STRETCHES: [usize; 5] = [24, 48, 192, 768, 3072];
/// A stretch of k values may swing `SWING_RATIO + SWING_ERRORS / √k` times as far as is usual.
const SWING_RATIO: f64 = 1.75;
const SWING_ERRORS: f64 = 7.0;
/// A step or a single dip is no swing, so a stretch must go from one extreme to the other this often.
const LEAST_TURNS: usize = 3;
/// The usual swing is taken from at most this many stretches of the baseline.
const SWING_SAMPLES: usize = 32;
/// About this many values of a long stretch are ranked.
const RANKED_VALUES: usize = 128;

pub(super) struct Usual {
    pub median: f64,
    pub spread: f64,
    /// One for each of `STRETCHES`.
    reaches: [f64; STRETCHES.len()],
    /// The baseline, clipped and less its median.
    centred: Vec<f64>,
}

/// Reorders `values`, which must not be empty.
pub(super) fn quantile(values: &mut [f64], share: f64) -> f64 {
    let rank = ((values.len() as f64 * share) as usize).min(values.len() - 1);
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

/// Entry i is the sum of the first i values.
pub(super) fn running_sums(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut sum = 0.0;
    let sums = values.map(|value| {
        sum += value;
        sum
    });
    [0.0].into_iter().chain(sums).collect()
}

/// The mean of every stretch of that length.
pub(super) fn means(sums: &[f64], length: usize) -> impl Iterator<Item = f64> {
    let later = sums.get(length..).unwrap_or_default();
    later.iter().zip(sums).map(move |(to, from)| (to - from) / length as f64)
}

/// The values that an eighth of the stretch lies under, and over.
fn extremes(stretch: &[f64]) -> (f64, f64) {
    // The stride is odd, so that values which alternate show both sides.
    let stride = (stretch.len() / RANKED_VALUES) | 1;
    let mut values: Vec<_> = stretch.iter().copied().step_by(stride).collect();
    (quantile(&mut values, 0.125), quantile(&mut values, 0.874))
}

fn amplitude(stretch: &[f64]) -> f64 {
    let (low, high) = extremes(stretch);
    (high - low) / 2.0
}

impl Usual {
    /// `values` are in order of time.
    pub fn of(values: &[f64]) -> Option<Self> {
        let count = Some(values.len()).filter(|count| *count >= LEAST_BASELINE)?;
        let clipped = (count as f64 * CLIPPED_SHARE).ceil() as usize;
        let mut centred = values.to_vec();
        let (lower, median, upper) = centred.select_nth_unstable_by(count / 2, f64::total_cmp);
        let median = *median;
        let low = *lower.select_nth_unstable_by(clipped, f64::total_cmp).1;
        let high = *upper.select_nth_unstable_by(upper.len() - 1 - clipped, f64::total_cmp).1;
        for (centred, value) in centred.iter_mut().zip(values) {
            *centred = value.clamp(low, high) - median;
        }
        let sums = running_sums(centred.iter().copied());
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
        let least = (LEAST_CHANGE * median.abs()).max(f64::MIN_POSITIVE);
        let reaches = STRETCHES.map(|length| {
            let error = spread_of(length).unwrap_or(spread).min(spread) / (length as f64).sqrt();
            (SPREADS * spread + ERRORS * error).max(least)
        });
        Some(Self { median, spread, reaches, centred })
    }

    /// Raises each reach to at least this share of the median.
    pub fn widen(&mut self, share: f64) {
        self.reaches = self.reaches.map(|reach| reach.max(share * self.median.abs()));
    }

    pub fn is_left_by(&self, values: &[f64], side: Side) -> bool {
        let distances = || values.iter().map(|value| side.sign() * (value - self.median));
        let furthest = distances().fold(0.0, f64::max);
        let mut reached =
            STRETCHES.into_iter().zip(self.reaches).filter(|(_, reach)| furthest > *reach);
        reached.any(|(length, reach)| {
            let shares = distances().map(|it| (it / reach).clamp(-MOST_WEIGHT, MOST_WEIGHT));
            means(&running_sums(shares), length).any(|mean| mean > 1.0)
        })
    }

    /// How far a level may lie from the median, if it has lasted for so many values.
    pub fn lasting_reach(&self, count: usize) -> f64 {
        let fitting = STRETCHES.iter().rposition(|length| *length <= count.min(LASTING_STRETCH));
        fitting.map_or(f64::INFINITY, |index| self.reaches[index])
    }

    /// The share of the stretches of `values` that swing, for the length at which most do.
    pub fn swinging_share(&self, values: &[f64]) -> f64 {
        let lengths = SWING_STRETCHES.into_iter().filter(|length| *length <= values.len());
        let shares = lengths.map(|length| {
            let ratio = SWING_RATIO + SWING_ERRORS / (length as f64).sqrt();
            // Half the spread is a floor for a coarse sensor, which mostly repeats one value.
            let usual = self.usual_amplitude(length).max(self.spread / 2.0);
            let reach = (ratio * usual).max(LEAST_CHANGE * self.median.abs());
            let stretches = values.windows(length).rev().step_by(length / 2);
            let count = stretches.len();
            stretches.filter(|stretch| self.swings(stretch, reach)).count() as f64 / count as f64
        });
        shares.fold(0.0, f64::max)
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

    fn swings(&self, stretch: &[f64], reach: f64) -> bool {
        // Counting is cheaper than ranking, and clears nearly every stretch.
        let far = stretch.iter().filter(|value| (*value - self.median).abs() > reach).count();
        if far < stretch.len() / 8 {
            return false;
        }
        let (low, high) = extremes(stretch);
        let margin = (high - low) / 4.0;
        let at_extremes = stretch.iter().filter(|it| **it <= low + margin || **it >= high - margin);
        let mut visits: Vec<_> = at_extremes.map(|value| *value >= high - margin).collect();
        visits.dedup();
        high - low > 2.0 * reach && visits.len() > LEAST_TURNS
    }
}
