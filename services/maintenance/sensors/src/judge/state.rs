//! When a machine was stopped, and at which of its speeds it ran.

use std::ops::Range;

use super::SignalData;
use super::baseline::quantile;
use super::levels::Levels;
use super::names::Role;
use crate::batch::Reading;

const MAX_ACTIVITY_SIGNALS: usize = 5;
/// A signal under this share of its running level says that the machine is stopped.
const STOPPED_SHARE: f64 = 0.1;
/// A standby machine runs seldom, so its running level is near the top of its readings.
const RUNNING_QUANTILE: f64 = 0.98;

/// A machine's operating state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Stopped,
    /// The machine runs at the speed with this index.
    Running(usize),
    /// The machine has several known speeds, and runs at none of them.
    Unfamiliar,
}

/// A machine's changes of state, in order. If there are none, it is taken to run at one speed.
#[derive(Default)]
pub(crate) struct Timeline {
    changes: Vec<(i64, State)>,
    pub(super) has_speeds: bool,
}

/// Chooses the signals that show whether the machine runs, given their names and units. Vibration
/// is a last resort, since it also comes from the machines nearby.
pub(crate) fn activity_signals<'a>(signals: &[(&'a str, Option<&str>)]) -> Vec<&'a str> {
    let with_role = |role: Role| {
        let fitting = signals.iter().filter(move |(name, unit)| Role::of(name, *unit) == role);
        fitting.map(|(name, _)| *name)
    };
    let mut chosen: Vec<_> = with_role(Role::Speed).chain(with_role(Role::Load)).collect();
    if chosen.is_empty() {
        chosen.extend(with_role(Role::Vibration));
    }
    chosen.truncate(MAX_ACTIVITY_SIGNALS);
    chosen
}

/// One signal's evidence of the machine's state.
struct Activity {
    readings: Vec<Reading>,
    stopped_below: f64,
    speeds: Levels,
}

impl Activity {
    /// Returns None for a signal that is silent in the window, or that has never moved off zero.
    fn of(signal_data: &SignalData) -> Option<Self> {
        let sampling = signal_data.sampling();
        let window =
            Some(signal_data.window(&sampling)).filter(|it| it.iter().any(Reading::is_good))?;
        let all = signal_data.history.readings.iter().chain(window.iter());
        let mut readings: Vec<_> = all.copied().filter(Reading::is_good).collect();
        readings.sort_by_key(|reading| reading.at_us);
        let mut sizes: Vec<_> = readings.iter().map(|reading| reading.value.abs()).collect();
        // A fault can raise vibration tenfold, and health must not then pass for a stop.
        if signal_data.role() == Role::Vibration {
            sizes.truncate(sizes.len().div_ceil(3));
        }
        let running = Some(quantile(&mut sizes, RUNNING_QUANTILE)).filter(|size| *size > 0.0)?;
        let stopped_below = STOPPED_SHARE * running;
        // A signal that swings through zero is a waveform, whose small values are no stop.
        let is_signed = |sign: f64| {
            let beyond = readings.iter().filter(|it| sign * it.value > stopped_below);
            10 * beyond.count() > readings.len()
        };
        if signal_data.role() != Role::Speed && is_signed(1.0) && is_signed(-1.0) {
            return None;
        }
        let mut speeds = Levels::default();
        if signal_data.role() == Role::Speed {
            let mut history = Vec::new();
            sampling.apply(&signal_data.history.readings, i64::MIN, &mut history);
            let values = history.iter().map(|it| it.value).filter(|it| it.abs() >= stopped_below);
            speeds = Levels::of(&values.collect::<Vec<_>>());
        }
        Some(Self { readings, stopped_below, speeds })
    }
}

impl Timeline {
    /// The machine is stopped while most of these signals say so, so one dead sensor is a finding.
    pub fn of<'a>(signals: impl IntoIterator<Item = &'a SignalData<'a>>) -> Self {
        let signals: Vec<_> = signals.into_iter().filter_map(Activity::of).collect();
        let speed = signals.iter().position(|signal| !signal.speeds.is_empty());
        let mut events = Vec::new();
        for (index, signal) in signals.iter().enumerate() {
            events.extend(signal.readings.iter().map(|reading| (index, *reading)));
        }
        events.sort_by_key(|(_, reading)| reading.at_us);
        let mut latest: Vec<Option<f64>> = vec![None; signals.len()];
        let mut changes: Vec<(i64, State)> = Vec::new();
        for moment in events.chunk_by(|a, b| a.1.at_us == b.1.at_us) {
            for (index, reading) in moment {
                latest[*index] = Some(reading.value);
            }
            let is_low = |(signal, value): &(&Activity, &Option<f64>)| {
                value.is_some_and(|value| value.abs() < signal.stopped_below)
            };
            let low = signals.iter().zip(&latest).filter(is_low).count();
            let state = match speed {
                _ if 2 * low > latest.iter().flatten().count() => State::Stopped,
                Some(index) => (latest[index].and_then(|value| signals[index].speeds.find(value)))
                    .map_or(State::Unfamiliar, State::Running),
                None => State::Running(0),
            };
            if changes.last().is_none_or(|(_, last)| *last != state) {
                changes.push((moment[0].1.at_us, state));
            }
        }
        Self { changes, has_speeds: speed.is_some() }
    }

    pub(super) fn at(&self, at_us: i64) -> State {
        let next = self.changes.partition_point(|(from_us, _)| *from_us <= at_us);
        self.changes.get(next.saturating_sub(1)).map_or(State::Running(0), |(_, state)| *state)
    }

    /// Returns when the state next changes after `at_us`, or `i64::MAX` if it never does.
    pub(super) fn next_change_us(&self, at_us: i64) -> i64 {
        let next = self.changes.partition_point(|(from_us, _)| *from_us <= at_us);
        self.changes.get(next).map_or(i64::MAX, |(from_us, _)| *from_us)
    }

    /// Returns how long the machine was stopped in `time`, or None if no signal shows whether it
    /// runs.
    pub fn stopped_us(&self, time: &Range<i64>) -> Option<i64> {
        let ends = self.changes.iter().skip(1).map(|(at_us, _)| *at_us).chain([time.end]);
        let stops = self.changes.iter().zip(ends).filter(|((_, it), _)| *it == State::Stopped);
        let lengths = stops
            .map(|((from_us, _), to_us)| (to_us.min(time.end) - time.start.max(*from_us)).max(0));
        (!self.changes.is_empty()).then(|| lengths.sum())
    }
}
