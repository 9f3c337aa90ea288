//! The Laplace test of whether failures are coming more often or less.

use std::f64::consts::SQRT_2;

use schemars::JsonSchema;
use serde::Serialize;

/// With fewer failures, the statistic is not near enough to normal.
pub const MIN_FAILURES: usize = 5;
const SIGNIFICANCE: f64 = 0.05;

/// The outcome of the test.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct Trend {
    pub direction: Direction,
    /// The Laplace statistic, which is positive if failures lie late in their periods.
    pub statistic: f64,
    /// The chance of a statistic so far from zero, if the rate were constant.
    pub p_value: f64,
}

/// Which way the rate of failures is going, at a significance of 5%.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "TrendDirection")]
pub enum Direction {
    Worsening,
    Improving,
    NoTrend,
}

impl Trend {
    /// Takes the time of each failure since its asset's period began, and that period's length.
    pub fn of(failures: &[(f64, f64)]) -> Option<Self> {
        let offset: f64 = failures.iter().map(|(at, length)| at - length / 2.0).sum();
        let variance: f64 = failures.iter().map(|(_, length)| length * length / 12.0).sum();
        let statistic = offset / variance.sqrt();
        let p_value = libm::erfc(statistic.abs() / SQRT_2);
        let direction = match p_value < SIGNIFICANCE {
            true if statistic > 0.0 => Direction::Worsening,
            true => Direction::Improving,
            false => Direction::NoTrend,
        };
        (failures.len() >= MIN_FAILURES).then_some(Self { direction, statistic, p_value })
    }
}
