//! Compares a window with the history of the same operating state.
//!
//! A fault that has lasted would pass for usual in the recent past. So the window is also compared
//! with the oldest history, which the fault has had the least time to reach.

use super::episodes::{Sample, Settled};
use super::names::Role;
use super::state::State;
use super::usual::{LEAST_BASELINE, Usual, quantile};
use super::{Finding, History, Side};

/// This many values at the end of the history show whether a fault is under way.
const HISTORY_END: usize = 12;
/// Seasons and wear move a healthy machine too, so drift must be this share of the old level.
const LEAST_DRIFT: f64 = 0.15;
/// A smaller change than drift, but enough that the signal cannot speak against a fault.
const LEAST_LEANING: f64 = 0.05;
/// Against the oldest history, swings count only if they fill this share of the window.
const LASTING_SWINGS: f64 = 0.75;

#[derive(Default)]
pub(super) struct Comparison {
    /// Whether most of the window had a baseline.
    pub has_baseline: bool,
    pub has_own_start: bool,
    /// The median of the baseline for the window's last state.
    pub usual: Option<f64>,
    /// The sides towards which the window has moved since the oldest history.
    pub leanings: Vec<Side>,
    above: Option<f64>,
    below: Option<f64>,
    swinging: Option<f64>,
}

fn values_in(samples: &[Sample], state: State) -> Vec<f64> {
    samples.iter().filter(|it| it.state == state).map(|it| it.value).collect()
}

impl Comparison {
    pub fn of(settled: &Settled, history: &History, role: Role) -> Self {
        let mut comparison = Self::default();
        if role == Role::Counter && settled.window.is_sorted_by(|a, b| a.value <= b.value) {
            return comparison;
        }
        let mut states = Vec::new();
        for sample in settled.window.iter().rev() {
            states.extend((!states.contains(&sample.state)).then_some(sample.state));
        }
        let split = settled.history.partition_point(|it| it.at_us < history.recent_from_us);
        let (early, recent) = settled.history.split_at(split);
        let mut compared = 0;
        for state in states {
            let window = values_in(&settled.window, state);
            let mut early = values_in(early, state);
            let mut recent = values_in(recent, state);
            if recent.len() < LEAST_BASELINE {
                recent.splice(..0, std::mem::take(&mut early));
            }
            let usual = if history.is_pinned { Usual::of(&recent) } else { healthy(&recent, role) };
            let Some(mut usual) = usual else {
                comparison.compare_with_own_start(&window);
                continue;
            };
            // A few readings that were held for long say little about how a signal varies.
            if history.readings.len() < LEAST_BASELINE {
                usual.widen(LEAST_DRIFT);
            }
            compared += window.len();
            comparison.compare(&window, &usual);
            let old = [&early[..], &recent[..recent.len() / 4]];
            let old: Vec<_> =
                old.into_iter().filter(|_| !history.is_pinned).filter_map(Usual::of).collect();
            let level = quantile(&mut window[window.len() * 2 / 3..].to_vec(), 0.5);
            let drifted_from = old.iter().filter_map(|old| {
                comparison.compare_with_old(&window, level, old, role).then_some(old.median)
            });
            let median = drifted_from.reduce(|oldest, _| oldest).unwrap_or(usual.median);
            comparison.usual.get_or_insert(median);
            let oldest = old.first().unwrap_or(&usual);
            let room = (2.0 * oldest.spread).max(LEAST_LEANING * oldest.median.abs());
            let leans = |side: &Side| side.sign() * (level - oldest.median) > room;
            comparison.leanings.extend(Side::BOTH.into_iter().filter(leans));
        }
        comparison.has_baseline = compared > 0 && 2 * compared >= settled.window.len();
        comparison
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let above = self.above.map(|baseline| Finding::AboveBaseline { baseline });
        let below = self.below.map(|baseline| Finding::BelowBaseline { baseline });
        let swinging = self.swinging.map(|baseline| Finding::Swinging { baseline });
        above.into_iter().chain(below).chain(swinging)
    }

    fn found_on(&mut self, side: Side) -> &mut Option<f64> {
        if side == Side::High { &mut self.above } else { &mut self.below }
    }

    fn compare(&mut self, window: &[f64], usual: &Usual) {
        for side in Side::BOTH.into_iter().filter(|side| usual.is_left_by(window, *side)) {
            self.found_on(side).get_or_insert(usual.median);
        }
        if usual.swinging_share(window) > 0.0 {
            self.swinging.get_or_insert(usual.median);
        }
    }

    /// Where recording has just begun, a change from the window's start can still be seen.
    fn compare_with_own_start(&mut self, window: &[f64]) {
        let (start, rest) = window.split_at(window.len() / 3);
        if let Some(start) = Usual::of(start) {
            self.has_own_start = true;
            self.compare(rest, &start);
        }
    }

    /// Returns whether `level`, at which the window ends, has drifted from the old one.
    fn compare_with_old(&mut self, window: &[f64], level: f64, old: &Usual, role: Role) -> bool {
        if old.swinging_share(window) >= LASTING_SWINGS {
            self.swinging.get_or_insert(old.median);
        }
        let side = if level > old.median { Side::High } else { Side::Low };
        let room = old.lasting_reach(window.len()).max(LEAST_DRIFT * old.median.abs());
        let has_drifted =
            (level - old.median).abs() > room && !(side == Side::Low && role.improves_by_falling());
        if has_drifted {
            self.found_on(side).get_or_insert(old.median);
        }
        has_drifted
    }
}

/// If the history's end has left its earlier half, a fault is under way, and only that half counts.
fn healthy(recent: &[f64], role: Role) -> Option<Usual> {
    let end = &recent[recent.len().saturating_sub(HISTORY_END)..];
    let has_left = |earlier: &Usual| {
        earlier.is_left_by(end, Side::High)
            || (role != Role::Vibration && earlier.is_left_by(end, Side::Low))
    };
    Usual::of(&recent[..recent.len() / 2]).filter(has_left).or_else(|| Usual::of(recent))
}
