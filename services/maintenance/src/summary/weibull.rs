//! Fits a two-parameter Weibull distribution by maximum likelihood, with suspensions.
//!
//! The bounds come from the Fisher information, on the logarithms of the parameters.

use schemars::JsonSchema;
use serde::Serialize;

/// A fit needs this many times between failures.
pub const MIN_FAILURES: usize = 5;
/// The normal quantile for two-sided bounds of 95%.
const Z: f64 = 1.959_963_984_540_054;
/// A shape outside this range means that the times are all alike, or absurd.
const SHAPES: (f64, f64) = (0.02, 50.0);
const BISECTIONS: usize = 60;
const MAX_POINTS: usize = 120;
/// The shares that have failed, at which the plot has the fitted line and its bounds.
const PLOTTED_SHARES: [f64; 11] = [0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.632, 0.8, 0.9, 0.99];

/// The time for which something ran, and whether it then failed or was only suspended.
#[derive(Clone, Copy)]
pub struct Life {
    /// It is more than zero.
    pub hours: f64,
    pub has_failed: bool,
}

/// A value, with its bounds at 95% confidence.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct Estimate {
    pub value: f64,
    pub lower: f64,
    pub upper: f64,
}

/// What the bounds of the shape say about the risk of failure as time passes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "FailurePattern")]
pub enum Pattern {
    /// The shape is below 1.
    Early,
    /// The bounds include 1.
    Random,
    /// The shape is above 1.
    WearOut,
}

/// A fitted distribution of the time from one failure to the next.
#[derive(Serialize, JsonSchema)]
pub struct Weibull {
    pub failures: usize,
    pub suspensions: usize,
    pub shape: Estimate,
    pub scale_hours: Estimate,
    /// The time by which a tenth have failed.
    pub b10_hours: Estimate,
    pub pattern: Pattern,
    /// The data to plot: hours, and the share that had failed by then, after Kaplan and Meier.
    pub points: Vec<(f64, f64)>,
    /// The fit to plot: a share, and the hours by which it fails.
    pub line: Vec<(f64, Estimate)>,
}

impl Estimate {
    fn of_logarithm(logarithm: f64, variance: f64) -> Self {
        let margin = Z * variance.sqrt();
        let [value, lower, upper] = [0.0, -margin, margin].map(|by| (logarithm + by).exp());
        Self { value, lower, upper }
    }
}

impl Weibull {
    /// Returns None if there are too few failures, or their times are all alike.
    pub fn fit(lives: &[Life]) -> Option<Self> {
        let failed =
            Vec::from_iter(lives.iter().filter(|it| it.has_failed).map(|it| it.hours.ln()));
        if failed.len() < MIN_FAILURES {
            return None;
        }
        let count = failed.len() as f64;
        let mean_failed = failed.iter().sum::<f64>() / count;
        // Times are taken relative to the longest, so that no power of one overflows.
        let longest = lives.iter().map(|life| life.hours.ln()).fold(f64::MIN, f64::max);
        let logs = Vec::from_iter(lives.iter().map(|life| life.hours.ln() - longest));
        let sum = |term: &dyn Fn(f64) -> f64| logs.iter().map(|log| term(*log)).sum::<f64>();
        // With the scale eliminated, the likelihood is highest where this rising function is zero.
        let slope = |shape: f64| {
            let weighted = sum(&|log| log * (shape * log).exp()) / sum(&|log| (shape * log).exp());
            weighted - 1.0 / shape - (mean_failed - longest)
        };
        let shape = root(slope, SHAPES)?;
        let log_scale = (sum(&|log| (shape * log).exp()) / count).ln() / shape;

        let z = |log: f64| shape * (log - log_scale);
        let of_scale = shape * shape * count;
        let of_shape = count + sum(&|log| z(log).powi(2) * z(log).exp());
        let of_both = -shape * sum(&|log| z(log) * z(log).exp());
        let determinant = of_scale * of_shape - of_both * of_both;
        let life_at = |w: f64| {
            let lever = w / shape;
            let variance = of_shape + lever * lever * of_scale + 2.0 * lever * of_both;
            Estimate::of_logarithm(longest + log_scale + lever, variance / determinant)
        };
        let quantile = |share: f64| life_at((-(1.0 - share).ln()).ln());
        let shape = Estimate::of_logarithm(shape.ln(), of_scale / determinant);
        Some(Self {
            failures: failed.len(),
            suspensions: lives.len() - failed.len(),
            shape,
            scale_hours: life_at(0.0),
            b10_hours: quantile(0.1),
            pattern: match shape {
                Estimate { upper: ..1.0, .. } => Pattern::Early,
                Estimate { lower: 1.0.., .. } => Pattern::WearOut,
                _ => Pattern::Random,
            },
            points: points(lives),
            line: PLOTTED_SHARES.into_iter().map(|share| (share, quantile(share))).collect(),
        })
    }
}

/// Finds where a rising function is zero, if it is within the range.
fn root(function: impl Fn(f64) -> f64, (mut low, mut high): (f64, f64)) -> Option<f64> {
    let is_within = function(low) < 0.0 && function(high) > 0.0;
    for _ in 0..BISECTIONS {
        let middle = (low * high).sqrt();
        *(if function(middle) < 0.0 { &mut low } else { &mut high }) = middle;
    }
    is_within.then_some(low)
}

/// Each point is halfway up its step of the Kaplan-Meier curve, so that the last is below 1.
fn points(lives: &[Life]) -> Vec<(f64, f64)> {
    let mut lives = lives.to_vec();
    lives.sort_by(|a, b| a.hours.total_cmp(&b.hours));
    let mut points = Vec::new();
    let mut at_risk = lives.len();
    let mut surviving = 1.0;
    for tied in lives.chunk_by(|a, b| a.hours == b.hours) {
        let failed = tied.iter().filter(|life| life.has_failed).count();
        let step = surviving * failed as f64 / at_risk as f64;
        points.extend((failed > 0).then_some((tied[0].hours, 1.0 - surviving + step / 2.0)));
        surviving -= step;
        at_risk -= tied.len();
    }
    let every = points.len().div_ceil(MAX_POINTS).max(1);
    let last = points.len().saturating_sub(1);
    let kept = points.into_iter().enumerate().filter(|(at, _)| at % every == 0 || *at == last);
    kept.map(|(_, point)| point).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(failures: &[f64], suspensions: &[f64]) -> Option<Weibull> {
        let failed = failures.iter().map(|hours| Life { hours: *hours, has_failed: true });
        let suspended = suspensions.iter().map(|hours| Life { hours: *hours, has_failed: false });
        Weibull::fit(&Vec::from_iter(failed.chain(suspended)))
    }

    /// The expected values are those of `WeibullFitter` in lifelines 0.30.
    #[test]
    fn the_fit_and_its_errors_are_those_of_lifelines() {
        let weibull =
            fit(&[310., 480., 520., 690., 720., 905., 1100.], &[150., 800., 1200.]).unwrap();
        let error = |it: Estimate| it.value * (it.upper / it.value).ln() / Z;
        for (found, expected) in [
            (weibull.shape.value, 2.53958),
            (error(weibull.shape), 0.779109),
            (weibull.scale_hours.value, 905.117),
            (error(weibull.scale_hours), 134.921),
            (weibull.b10_hours.value, 373.138),
            (error(weibull.b10_hours), 118.393),
        ] {
            assert!((found / expected - 1.0).abs() < 1e-3, "{found} is not {expected}");
        }
        assert_eq!((weibull.pattern, weibull.suspensions), (Pattern::WearOut, 3));
        assert!((weibull.points[0].1 - 0.5 / 9.0).abs() < 1e-9);
    }

    #[test]
    fn too_few_or_equal_times_give_no_fit() {
        assert!(fit(&[1., 2., 3., 4.], &[5., 6.]).is_none());
        assert!(fit(&[24.; 9], &[12.]).is_none());
    }
}
