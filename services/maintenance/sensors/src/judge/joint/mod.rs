//! Finds signals that break their correlation with the others, though each is in its own range: a
//! current that is high for the flow, or one bearing warmer than its twin.

mod regression;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::baseline::MIN_BASELINE;
use super::episodes::Episode;
use super::window::Steps;
use super::{Finding, Grid, Quality, Signal};
use regression::Regression;

/// At most this many signals are compared, since the work grows with the cube of their number.
pub(crate) const MAX_JOINED: usize = 64;
/// A profile has this many steps for each point of a plot.
const STEPS_IN_A_POINT: i64 = 4;
const MAX_ROWS: usize = 2048;
/// A regression needs this many rows for each signal, and is reliable with `AMPLE_ROWS_EACH`.
const MIN_ROWS_EACH: usize = 3;
const AMPLE_ROWS_EACH: usize = 8;
/// This many rows at the end of the history show whether a fault is under way.
const HISTORY_END: usize = 48;
/// A residual counts only if it is at least this share of the signal's level.
const MIN_RESIDUAL: f64 = 0.01;
/// Correlations move a little with the seasons, so against older history a residual must be larger.
const MIN_OLD_RESIDUAL: f64 = 0.02;

/// A down-sampled signal: the number of each step of time, in order, and the mean of its values.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Profile(Vec<(i64, f64)>);

/// One signal's history and window, down-sampled for the regression.
pub(crate) struct Profiles {
    pub history: Profile,
    pub window: Profile,
}

impl Profile {
    pub(super) fn of(episodes: &[Episode], grid: Grid) -> Self {
        let fine = Grid { step_us: (grid.step_us / STEPS_IN_A_POINT).max(1), ..grid };
        let mut steps = Steps::default();
        episodes.iter().for_each(|episode| steps.add(fine, episode.values));
        Self(steps.means().map(|(at_us, mean)| (fine.step_of(at_us), mean)).collect())
    }

    /// Groups the steps into rows of that many, and gives each row's mean.
    fn rows(&self, steps: i64) -> impl Iterator<Item = (i64, f64)> {
        let rows = self.0.chunk_by(move |a, b| a.0.div_euclid(steps) == b.0.div_euclid(steps));
        rows.map(move |row| {
            (row[0].0.div_euclid(steps), row.iter().map(|it| it.1).sum::<f64>() / row.len() as f64)
        })
    }

    /// How many steps go into a row, so that each row has a value and there are not too many.
    fn row_steps(&self) -> i64 {
        let mut gaps: Vec<_> = self.0.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        gaps.sort_unstable();
        let gap = gaps.get(gaps.len() / 2).copied().unwrap_or(1);
        gap * self.0.len().div_ceil(MAX_ROWS).max(1) as i64
    }
}

/// Builds a row for each time at which most of the signals have a value. A missing value is NaN.
fn table<'a>(profiles: impl ExactSizeIterator<Item = &'a Profile>, steps: i64) -> Vec<Vec<f64>> {
    let width = profiles.len();
    let mut rows = BTreeMap::new();
    for (column, profile) in profiles.enumerate() {
        for (row, mean) in profile.rows(steps) {
            rows.entry(row).or_insert_with(|| vec![f64::NAN; width])[column] = mean;
        }
    }
    let is_filled = |row: &Vec<f64>| 2 * row.iter().filter(|it| it.is_finite()).count() > width;
    rows.into_values().filter(is_filled).collect()
}

fn complete_rows(rows: &[Vec<f64>], columns: &[usize]) -> Vec<Vec<f64>> {
    let chosen = rows.iter().map(|row| columns.iter().map(|it| row[*it]).collect::<Vec<_>>());
    chosen.filter(|row| row.iter().all(|value| value.is_finite())).collect()
}

/// Adds a finding to each signal that is out of step. `profiles` belong to the first `MAX_JOINED`
/// signals.
pub(crate) fn compare(signals: &mut [Signal], profiles: &[Profiles], is_pinned: bool) {
    let is_clear = |index: &usize| {
        signals[*index].quality == Quality::Good
            && signals[*index].findings.is_empty()
            && profiles[*index].history.0.len() >= MIN_BASELINE
    };
    let clear: Vec<_> = (0..profiles.len()).filter(is_clear).collect();
    if clear.len() < 2 {
        return;
    }
    let chosen = || clear.iter().map(|index| &profiles[*index]);
    let mut steps: Vec<_> =
        chosen().map(|it| it.history.row_steps().max(it.window.row_steps())).collect();
    steps.sort_unstable();
    let steps = steps[steps.len() / 2];
    let history = table(chosen().map(|it| &it.history), steps);
    let window = table(chosen().map(|it| &it.window), steps);
    let is_dense = |rows: &[Vec<f64>], column: usize| {
        10 * rows.iter().filter(|row| row[column].is_finite()).count() >= 8 * rows.len()
    };
    let columns = (0..clear.len()).filter(|it| is_dense(&history, *it) && is_dense(&window, *it));
    let columns: Vec<_> = columns.take(history.len() / MIN_ROWS_EACH).collect();
    let history = complete_rows(&history, &columns);
    let window = complete_rows(&window, &columns);
    if columns.len() < 2 || history.len() < MIN_BASELINE.max(2 * columns.len()) {
        return;
    }
    for (column, partner) in healthy(&history, is_pinned).departures(&window) {
        let with = signals[clear[columns[partner]]].name.clone();
        let signal = &mut signals[clear[columns[column]]];
        signal.findings.push(Finding::OutOfStep { with });
        signal.abnormal = Some(true);
        signal.rules_out.clear();
    }
}

/// Fits the regression. If the history's end departs from the pattern of its start, only the start
/// is used.
fn healthy(history: &[Vec<f64>], is_pinned: bool) -> Regression {
    let count = (history.len() / 3).max(AMPLE_ROWS_EACH * history[0].len()).max(MIN_BASELINE);
    let start = (!is_pinned && count < history.len())
        .then(|| Regression::fit(&history[..count], MIN_OLD_RESIDUAL));
    let end = &history[history.len().saturating_sub(HISTORY_END)..];
    start
        .filter(|start| !start.departures(end).is_empty())
        .unwrap_or_else(|| Regression::fit(history, MIN_RESIDUAL))
}
