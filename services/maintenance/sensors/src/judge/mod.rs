//! Whether a signal was abnormal, against the plant's limits and the machine's own healthy past.
//!
//! Invariant: only data of good quality is ever called normal.

mod comparison;
mod episodes;
pub(crate) mod joint;
mod levels;
mod limits;
mod names;
mod sampling;
mod state;
#[cfg(test)]
mod tests;
mod trace;
mod usual;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use comparison::Comparison;
use episodes::Settled;
use joint::{Profile, Profiles};
use names::Role;
use sampling::Sampling;
pub(crate) use state::{Timeline, activity_signals};
pub(crate) use trace::{Grid, Trace};

use crate::SECOND_US;
use crate::batch::{Origin, Reading};
use crate::catalog::Details;
use crate::settings::Limits;

/// Fewer readings than this are a spike, and are too few to call normal.
const SUSTAINED: usize = 3;
/// A shorter history may lie wholly within a fault, so it cannot show that a ticket is wrong.
const TRUSTED_HISTORY_US: i64 = 3 * 86_400 * SECOND_US;

#[derive(Debug, Serialize, Deserialize)]
pub struct Signal {
    pub name: String,
    pub source: Option<Origin>,
    #[serde(default)]
    pub unit: Option<String>,
    /// How many good readings the window has.
    pub count: usize,
    #[serde(default)]
    pub bad_count: usize,
    /// How many readings have the time of an earlier one, and another value.
    #[serde(default)]
    pub conflict_count: usize,
    /// From the last reading to the end of the window, or to now if that is earlier.
    pub age_seconds: Option<i64>,
    pub quality: Quality,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub last: Option<f64>,
    /// The median of the baseline.
    pub usual: Option<f64>,
    pub findings: Vec<Finding>,
    pub abnormal: Option<bool>,
    /// The faults against which the readings are firm evidence.
    #[serde(default)]
    pub rules_out: Vec<Side>,
    /// For a plot: milliseconds since 1970, and the mean of the readings from then on.
    #[serde(default)]
    pub series: Vec<(i64, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quality {
    Good,
    Missing,
    Sparse,
    /// It stopped in the first three quarters of the window.
    Stale,
    /// At least the later half of its readings are equal.
    Flat,
    /// The source marks the last reading, or a quarter of them, as not to be trusted.
    Bad,
    /// A quarter of its readings are in conflict with another of the same time.
    Conflicting,
    /// The machine was stopped, or had not yet settled after a start.
    Stopped,
    /// There is neither a limit nor a baseline, so it was compared with the window's own start.
    Steady,
    /// There is too little even for that, or the machine has not run at this speed before.
    NoReference,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Finding {
    AboveLimit { limit: f64 },
    BelowLimit { limit: f64 },
    AboveBaseline { baseline: f64 },
    BelowBaseline { baseline: f64 },
    Swinging { baseline: f64 },
    OutOfStep { with: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    High,
    Low,
}

impl Side {
    const BOTH: [Self; 2] = [Self::High, Self::Low];

    fn sign(self) -> f64 {
        if self == Self::High { 1.0 } else { -1.0 }
    }
}

impl Finding {
    fn side(&self) -> Option<Side> {
        match self {
            Self::AboveLimit { .. } | Self::AboveBaseline { .. } => Some(Side::High),
            Self::BelowLimit { .. } | Self::BelowBaseline { .. } => Some(Side::Low),
            Self::Swinging { .. } | Self::OutOfStep { .. } => None,
        }
    }
}

/// The past that a window is compared with.
#[derive(Default)]
pub(crate) struct History {
    /// They are in order. A bad reading also marks where a sample breaks off.
    pub readings: Vec<Reading>,
    /// Readings before this time are from the start of the record, and show slow drift.
    pub recent_from_us: i64,
    /// Whether a person named the period, and so knows that it was healthy.
    pub is_pinned: bool,
}

/// All that is known of one signal.
pub(crate) struct Evidence<'a> {
    pub name: &'a str,
    pub source: Origin,
    pub details: Details,
    pub trace: Trace,
    pub history: History,
    pub limits: Limits,
    /// The last reading before the window, which may still hold.
    pub previous: Option<Reading>,
    /// The time of the last reading before the window's end.
    pub last_us: Option<i64>,
    /// The part of the window that has passed.
    pub time: Range<i64>,
    /// While a source is down, silence does not mean that a value is unchanged.
    pub is_recording: bool,
}

impl Evidence<'_> {
    fn role(&self) -> Role {
        Role::of(self.name, self.details.unit.as_deref())
    }

    fn sampling(&self) -> Sampling {
        let window = &self.trace.readings;
        Sampling::choose(&self.history.readings, window, &self.time, self.details.is_on_change)
    }

    /// The window's readings, after the value that still held when it began.
    fn window(&self, sampling: &Sampling) -> Vec<Reading> {
        let held = self.previous.filter(|it| sampling.holds && it.is_good() && self.is_recording);
        // Unless its protocol says so, a long silence is no sign that a value is unchanged.
        let held = held.filter(|it| {
            self.details.is_on_change || self.time.start - it.at_us <= sampling.longest_silence_us
        });
        let held = held.map(|reading| Reading { at_us: self.time.start, ..reading });
        held.into_iter().chain(self.trace.readings.iter().copied()).collect()
    }

    pub fn judge(&self, timeline: &Timeline) -> (Signal, Profiles) {
        let trace = &self.trace;
        let sampling = self.sampling();
        let window = self.window(&sampling);
        let end_us = if self.is_recording { self.time.end } else { self.last_us.unwrap_or(0) + 1 };
        let settled = Settled::of(
            &sampling.apply(&self.history.readings, i64::MIN),
            &sampling.apply(&window, end_us),
            timeline,
        );
        let comparison = Comparison::of(&settled, &self.history, self.role());
        let mut findings =
            limits::findings(self.limits, &window, end_us, sampling.sustained_us, timeline);
        findings.extend(comparison.findings());
        let quality = self.quality(&sampling, &window, &settled, &comparison);
        let is_normal = matches!(quality, Quality::Good | Quality::Steady).then_some(false);
        let is_ruled_out = |side: &Side| {
            let points_away = |finding: &Finding| finding.side().is_some_and(|it| it != *side);
            let is_past_other_limit = findings.iter().any(|finding| {
                matches!(finding, Finding::AboveLimit { .. } | Finding::BelowLimit { .. })
            });
            let has_reference = self.limits.on(*side).is_some()
                || is_past_other_limit
                || (comparison.has_baseline && self.is_trusted() && !settled.has_levels);
            quality == Quality::Good
                && has_reference
                && 2 * settled.window.len() >= settled.window_count
                && findings.iter().all(points_away)
                && !comparison.leanings.contains(side)
        };
        let plotted = |(at_us, mean): (i64, f64)| {
            let rounded: f64 = format!("{mean:.5e}").parse().ok()?;
            rounded.is_finite().then_some((at_us.div_euclid(1000), rounded))
        };
        let held = window.first().filter(|it| it.is_good()).map(|it| it.value);
        let signal = Signal {
            name: self.name.to_owned(),
            source: Some(self.source),
            unit: self.details.unit.clone(),
            count: trace.good,
            bad_count: trace.bad,
            conflict_count: trace.conflicts,
            age_seconds: self.age_us().map(|us| us / SECOND_US),
            quality,
            min: trace.range.map(|(min, _)| min).or(held),
            max: trace.range.map(|(_, max)| max).or(held),
            last: trace.last.or(held),
            usual: comparison.usual,
            abnormal: if findings.is_empty() { is_normal } else { Some(true) },
            rules_out: Side::BOTH.into_iter().filter(is_ruled_out).collect(),
            findings,
            series: trace.steps.means().filter_map(plotted).collect(),
        };
        let profile = |samples| Profile::of(samples, trace.grid);
        (signal, Profiles { history: profile(&settled.history), window: profile(&settled.window) })
    }

    fn age_us(&self) -> Option<i64> {
        self.last_us.map(|last_us| (self.time.end - last_us).max(0))
    }

    fn is_trusted(&self) -> bool {
        let readings = &self.history.readings;
        let ends = readings.first().zip(readings.last());
        self.history.is_pinned
            || ends.is_some_and(|(first, last)| last.at_us - first.at_us >= TRUSTED_HISTORY_US)
    }

    fn quality(
        &self,
        sampling: &Sampling,
        window: &[Reading],
        settled: &Settled,
        comparison: &Comparison,
    ) -> Quality {
        let trace = &self.trace;
        let quarter_us = (self.time.end - self.time.start) / 4;
        let is_held = sampling.holds && self.is_recording;
        let longest_silence_us =
            if is_held { sampling.longest_silence_us.max(quarter_us) } else { quarter_us };
        let is_covered =
            is_held && window.first().is_some_and(|it| self.time.end - it.at_us >= quarter_us);
        let has_limit = self.limits.min.or(self.limits.max).is_some();
        match trace.good {
            _ if window.is_empty() && trace.count() == 0 => Quality::Missing,
            _ if trace.ends_bad || 4 * trace.bad >= trace.count().max(1) => Quality::Bad,
            _ if 4 * trace.conflicts >= trace.count().max(1) => Quality::Conflicting,
            _ if settled.is_stopped => Quality::Stopped,
            ..SUSTAINED if !is_covered => Quality::Sparse,
            _ if self.age_us() > Some(longest_silence_us) => Quality::Stale,
            good if trace.unchanged >= SUSTAINED.max(good.div_ceil(2)) => Quality::Flat,
            _ if comparison.has_baseline || has_limit => Quality::Good,
            _ if comparison.has_own_start => Quality::Steady,
            _ => Quality::NoReference,
        }
    }
}
