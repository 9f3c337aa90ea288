//! Compares a window with the history of the same operating state.
//!
//! A fault that has lasted would pass for usual in the recent past. So the window is also compared
//! with the oldest history, which the fault has had the least time to reach.

use super::baseline::{Baseline, MIN_BASELINE, quantile};
use super::episodes::{Episode, SteadyState};
use super::names::Role;
use super::state::State;
use super::{Finding, History, Side};

/// This many values at the end of the history show whether a fault is under way.
const HISTORY_END: usize = 12;
/// Seasons and wear move a healthy machine too, so drift must be this share of the old level.
const MIN_DRIFT: f64 = 0.15;
/// A level that has moved by this share has not drifted, but is no evidence against a fault either.
const MIN_TREND: f64 = 0.05;
/// Against the oldest history, swings count only if they fill this share of the window.
const LASTING_SWINGS: f64 = 0.75;

/// How a signal's window differs from its history.
#[derive(Default)]
pub(super) struct Comparison {
    /// Whether most of the window had a baseline.
    pub has_baseline: bool,
    pub has_own_start: bool,
    /// The median of the baseline for the window's last state.
    pub usual: Option<f64>,
    /// The sides towards which the window has moved since the oldest history.
    pub trends: Vec<Side>,
    above: Option<f64>,
    below: Option<f64>,
    swinging: Option<f64>,
}

/// Returns that state's values from before `split_us`, and those from then on.
fn values_in(episodes: &[Episode], state: State, split_us: i64) -> (Vec<f64>, Vec<f64>) {
    let mut earlier = Vec::new();
    let mut later = Vec::new();
    for Episode { values, .. } in episodes.iter().filter(|it| it.state == state) {
        let (before, after) = values.split_at(values.partition_point(|it| it.at_us < split_us));
        earlier.extend(before.iter().map(|it| it.value));
        later.extend(after.iter().map(|it| it.value));
    }
    (earlier, later)
}

impl Comparison {
    pub fn of(steady: &SteadyState, history: &History, role: Role) -> Self {
        let mut comparison = Self::default();
        let window_values = steady.window.iter().flat_map(|episode| episode.values);
        if role == Role::Counter && window_values.is_sorted_by(|a, b| a.value <= b.value) {
            return comparison;
        }
        let mut states = Vec::new();
        for episode in steady.window.iter().rev() {
            states.extend((!states.contains(&episode.state)).then_some(episode.state));
        }
        let mut compared = 0;
        for state in states {
            let (_, window) = values_in(&steady.window, state, i64::MIN);
            let (mut early, mut recent) = values_in(&steady.history, state, history.recent_from_us);
            if recent.len() < MIN_BASELINE {
                recent.splice(..0, std::mem::take(&mut early));
            }
            let usual =
                if history.is_pinned { Baseline::of(&recent) } else { healthy(&recent, role) };
            let Some(mut usual) = usual else {
                comparison.compare_with_own_start(&window);
                continue;
            };
            // A few readings that were held for long say little about how a signal varies.
            if history.readings.len() < MIN_BASELINE {
                usual.widen(MIN_DRIFT);
            }
            compared += window.len();
            comparison.compare(&window, &usual);
            let old = [&early[..], &recent[..recent.len() / 4]];
            let old: Vec<_> =
                old.into_iter().filter(|_| !history.is_pinned).filter_map(Baseline::of).collect();
            let level = quantile(&mut window[window.len() * 2 / 3..].to_vec(), 0.5);
            let drifted_from = old.iter().filter_map(|old| {
                comparison.compare_with_old(&window, level, old, role).then_some(old.median)
            });
            let median = drifted_from.reduce(|oldest, _| oldest).unwrap_or(usual.median);
            comparison.usual.get_or_insert(median);
            let oldest = old.first().unwrap_or(&usual);
            let room = (2.0 * oldest.spread).max(MIN_TREND * oldest.median.abs());
            let leans = |side: &Side| side.sign() * (level - oldest.median) > room;
            comparison.trends.extend(Side::BOTH.into_iter().filter(leans));
        }
        comparison.has_baseline = compared > 0 && 2 * compared >= steady.steady_count;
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

    fn compare(&mut self, window: &[f64], usual: &Baseline) {
        for side in Side::BOTH.into_iter().filter(|side| usual.is_exceeded_by(window, *side)) {
            self.found_on(side).get_or_insert(usual.median);
        }
        if usual.is_swinging(window, 0.0) {
            self.swinging.get_or_insert(usual.median);
        }
    }

    /// Where recording has just begun, a change from the window's start can still be seen.
    fn compare_with_own_start(&mut self, window: &[f64]) {
        let (start, rest) = window.split_at(window.len() / 3);
        if let Some(start) = Baseline::of(start) {
            self.has_own_start = true;
            self.compare(rest, &start);
        }
    }

    /// Compares the window with an old baseline, and returns whether its final `level` has drifted
    /// from that.
    fn compare_with_old(&mut self, window: &[f64], level: f64, old: &Baseline, role: Role) -> bool {
        if old.is_swinging(window, LASTING_SWINGS) {
            self.swinging.get_or_insert(old.median);
        }
        let side = if level > old.median { Side::High } else { Side::Low };
        let room = old.lasting_threshold(window.len()).max(MIN_DRIFT * old.median.abs());
        let has_drifted =
            (level - old.median).abs() > room && !(side == Side::Low && role.improves_by_falling());
        if has_drifted {
            self.found_on(side).get_or_insert(old.median);
        }
        has_drifted
    }
}

/// Fits the baseline. If the history's end departs from its first half, a fault is under way, and
/// only that half is used.
fn healthy(recent: &[f64], role: Role) -> Option<Baseline> {
    let end = &recent[recent.len().saturating_sub(HISTORY_END)..];
    let has_left = |earlier: &Baseline| {
        earlier.is_exceeded_by(end, Side::High)
            || (role != Role::Vibration && earlier.is_exceeded_by(end, Side::Low))
    };
    Baseline::of(&recent[..recent.len() / 2]).filter(has_left).or_else(|| Baseline::of(recent))
}
