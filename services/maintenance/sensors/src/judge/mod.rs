//! Whether a signal was abnormal, against the plant's limits and the machine's own healthy past.
//!
//! Invariant: only data of good quality is ever called normal.

mod baseline;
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
mod window;

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use comparison::Comparison;
use episodes::SteadyState;
use joint::{Profile, Profiles};
use names::Role;
use sampling::Sampling;
pub(crate) use state::{Timeline, activity_signals};
pub(crate) use window::{Grid, WindowReadings};

use crate::SECOND_US;
use crate::batch::{Origin, Reading};
use crate::catalog::SignalMetadata;
use crate::settings::Limits;

/// Fewer readings than this are a spike, and are too few to call normal.
const SUSTAINED: usize = 3;
/// A shorter history may lie wholly within a fault, so it cannot show that a ticket is wrong.
const TRUSTED_HISTORY_US: i64 = 3 * 86_400 * SECOND_US;

/// What one signal did in a ticket's window, and whether that was abnormal.
#[derive(Debug, Serialize, Deserialize)]
pub struct Signal {
    /// The name that the signal is stored under.
    pub name: String,
    /// Where its latest reading came from.
    pub source: Option<Origin>,
    /// Its unit, if a source or a file gave one.
    #[serde(default)]
    pub unit: Option<String>,
    /// How many good readings the window has.
    pub count: usize,
    /// How many of the window's readings were marked as bad.
    #[serde(default)]
    pub bad_count: usize,
    /// How many readings have the time of an earlier one, and another value.
    #[serde(default)]
    pub conflict_count: usize,
    /// The time from the last reading to the end of the window, or to now if that is earlier.
    pub age_seconds: Option<i64>,
    /// Whether the data is good enough to call the signal normal.
    pub quality: Quality,
    /// The lowest good value in the window.
    pub min: Option<f64>,
    /// The highest good value in the window.
    pub max: Option<f64>,
    /// The last good value in the window.
    pub last: Option<f64>,
    /// The median of the baseline.
    pub usual: Option<f64>,
    /// Each way in which the signal was abnormal.
    pub findings: Vec<Finding>,
    /// Whether it has any finding. It is None if it has none but the data is too poor to tell.
    pub abnormal: Option<bool>,
    /// The directions of fault against which the readings are firm evidence.
    #[serde(default)]
    pub rules_out: Vec<Side>,
    /// Points to plot: milliseconds since 1970, and the mean of the readings up to the next point.
    #[serde(default)]
    pub series: Vec<(i64, f64)>,
    /// The lowest and the highest reading behind each point. It is left out if they are the points.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spread: Vec<(f64, f64)>,
    /// The plant's limits for the signal, whether or not they were passed.
    #[serde(default, skip_serializing_if = "Limits::is_empty")]
    pub limits: Limits,
}

/// How far a signal's readings in a window can be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quality {
    /// There are enough readings, and a limit or a baseline to judge them by.
    Good,
    /// The window has no readings.
    Missing,
    /// The window has too few readings to call normal.
    Sparse,
    /// The readings stopped in the first three quarters of the window.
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
    /// There is nothing to compare with, or the machine has not run at this speed before.
    NoReference,
}

/// One way in which a signal was abnormal.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Finding {
    /// It stayed above the plant's `max`.
    AboveLimit {
        /// The limit that was passed.
        limit: f64,
    },
    /// It stayed below the plant's `min`.
    BelowLimit {
        /// The limit that was passed.
        limit: f64,
    },
    /// It was well above its healthy past.
    AboveBaseline {
        /// The median that the window was compared with.
        baseline: f64,
    },
    /// It was well below its healthy past.
    BelowBaseline {
        /// The median that the window was compared with.
        baseline: f64,
    },
    /// It oscillated much more than it used to.
    Swinging {
        /// The median that the window was compared with.
        baseline: f64,
    },
    /// It broke its usual correlation with the other signals.
    OutOfStep {
        /// The signal that weighs most in predicting this one.
        with: String,
    },
}

/// The direction in which a signal is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    /// The signal is too high.
    High,
    /// The signal is too low.
    Low,
}

impl Side {
    const BOTH: [Self; 2] = [Self::High, Self::Low];

    fn sign(self) -> f64 {
        if self == Self::High { 1.0 } else { -1.0 }
    }
}

impl Finding {
    /// Whether it is about one of the plant's limits, and not about the machine's own past.
    pub fn is_past_a_limit(&self) -> bool {
        matches!(self, Self::AboveLimit { .. } | Self::BelowLimit { .. })
    }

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
    /// They are in order of time. Where the history was sampled, a bad reading marks each gap.
    pub readings: Vec<Reading>,
    /// Readings before this time are from the start of the record, and show slow drift.
    pub recent_from_us: i64,
    /// Whether a person named the period, and so knows that it was healthy.
    pub is_pinned: bool,
}

/// Everything that is needed to judge one signal.
pub(crate) struct SignalData<'a> {
    pub name: &'a str,
    pub source: Origin,
    pub details: SignalMetadata,
    pub recorded: WindowReadings,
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

impl SignalData<'_> {
    fn role(&self) -> Role {
        Role::of(self.name, self.details.unit.as_deref())
    }

    fn sampling(&self) -> Sampling {
        let window = &self.recorded.readings;
        Sampling::choose(&self.history.readings, window, &self.time, self.details.is_on_change)
    }

    /// Returns the window's readings, preceded by the value that still held when it began.
    fn window(&self, sampling: &Sampling) -> Cow<'_, [Reading]> {
        let held = self.previous.filter(|it| sampling.holds && it.is_good() && self.is_recording);
        // Unless its protocol says so, a long silence is no sign that a value is unchanged.
        let held = held.filter(|it| {
            self.details.is_on_change || self.time.start - it.at_us <= sampling.longest_silence_us
        });
        let readings = self.recorded.readings.as_slice();
        match held {
            Some(held) => [&[Reading { at_us: self.time.start, ..held }], readings].concat().into(),
            None => readings.into(),
        }
    }

    pub fn judge(&self, timeline: &Timeline) -> (Signal, Profiles) {
        let recorded = &self.recorded;
        let sampling = self.sampling();
        let window = self.window(&sampling);
        let end_us = if self.is_recording { self.time.end } else { self.last_us.unwrap_or(0) + 1 };
        let mut values = Vec::with_capacity(self.history.readings.len() + window.len());
        sampling.apply(&self.history.readings, i64::MIN, &mut values);
        let window_start = values.len();
        sampling.apply(&window, end_us, &mut values);
        let steady = SteadyState::of(&values, window_start, timeline);
        let comparison = Comparison::of(&steady, &self.history, self.role());
        let mut findings =
            limits::findings(self.limits, &window, end_us, sampling.sustained_us, timeline);
        findings.extend(comparison.findings());
        let quality = self.quality(&sampling, &window, &steady, &comparison);
        let is_normal = matches!(quality, Quality::Good | Quality::Steady).then_some(false);
        let is_ruled_out = |side: &Side| {
            let points_away = |finding: &Finding| finding.side().is_some_and(|it| it != *side);
            let is_past_other_limit = findings.iter().any(Finding::is_past_a_limit);
            let has_reference = self.limits.on(*side).is_some()
                || is_past_other_limit
                || (comparison.has_baseline && self.is_trusted() && !steady.has_levels);
            quality == Quality::Good
                && has_reference
                && 2 * steady.steady_count >= steady.window_count
                && findings.iter().all(points_away)
                && !comparison.trends.contains(side)
        };
        let range = recorded.range();
        let held = window.first().filter(|it| it.is_good()).map(|it| it.value);
        let signal = Signal {
            name: self.name.to_owned(),
            source: Some(self.source),
            unit: self.details.unit.clone(),
            count: recorded.good,
            bad_count: recorded.bad,
            conflict_count: recorded.conflicts,
            age_seconds: self.age_us().map(|us| us / SECOND_US),
            quality,
            min: range.map(|(min, _)| min).or(held),
            max: range.map(|(_, max)| max).or(held),
            last: recorded.last.or(held),
            usual: comparison.usual,
            abnormal: if findings.is_empty() { is_normal } else { Some(true) },
            rules_out: Side::BOTH.into_iter().filter(is_ruled_out).collect(),
            findings,
            series: recorded.series(),
            spread: recorded.spread(),
            limits: self.limits,
        };
        let profile = |episodes| Profile::of(episodes, recorded.grid);
        (signal, Profiles { history: profile(&steady.history), window: profile(&steady.window) })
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
        steady: &SteadyState,
        comparison: &Comparison,
    ) -> Quality {
        let recorded = &self.recorded;
        let quarter_us = (self.time.end - self.time.start) / 4;
        let is_held = sampling.holds && self.is_recording;
        let longest_silence_us =
            if is_held { sampling.longest_silence_us.max(quarter_us) } else { quarter_us };
        let is_covered =
            is_held && window.first().is_some_and(|it| self.time.end - it.at_us >= quarter_us);
        let has_limit = !self.limits.is_empty();
        match recorded.good {
            _ if window.is_empty() && recorded.count() == 0 => Quality::Missing,
            _ if recorded.ends_bad || 4 * recorded.bad >= recorded.count().max(1) => Quality::Bad,
            _ if 4 * recorded.conflicts >= recorded.count().max(1) => Quality::Conflicting,
            _ if steady.is_stopped => Quality::Stopped,
            ..SUSTAINED if !is_covered => Quality::Sparse,
            _ if self.age_us() > Some(longest_silence_us) => Quality::Stale,
            good if recorded.unchanged >= SUSTAINED.max(good.div_ceil(2)) => Quality::Flat,
            _ if comparison.has_baseline || has_limit => Quality::Good,
            _ if comparison.has_own_start => Quality::Steady,
            _ => Quality::NoReference,
        }
    }
}
