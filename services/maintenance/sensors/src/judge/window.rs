//! A signal's readings in a window, in bounded memory however many there are.

use std::ops::Range;

use crate::batch::Reading;

const POINTS: i64 = 60;
/// Past this many readings, neighbours are averaged.
const MAX_VALUES: usize = 1 << 18;

/// Equal steps of time, counted from the start of a window, and back before it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Grid {
    pub(super) start_us: i64,
    pub(super) step_us: i64,
}

/// The totals of each step of a grid that has readings, in order.
#[derive(Default)]
pub(super) struct Steps(Vec<Step>);

struct Step {
    first_us: i64,
    sum: f64,
    count: usize,
}

/// The readings of one signal's window, with their totals.
#[derive(Default)]
pub(crate) struct WindowReadings {
    pub(super) grid: Grid,
    pub(super) steps: Steps,
    /// Each is the mean of `group` readings. Bad ones are here too, until averaging begins.
    pub(super) readings: Vec<Reading>,
    group: usize,
    /// The sum and the count of the good readings that are not yet in `readings`.
    open_group: (f64, usize),
    pub(super) good: usize,
    pub(super) bad: usize,
    pub(super) conflicts: usize,
    /// The number, the lowest value and the highest value of each step in `steps`.
    extremes: Vec<(i64, f64, f64)>,
    pub(super) last: Option<f64>,
    /// How many good readings at the end are equal.
    pub(super) unchanged: usize,
    pub(super) ends_bad: bool,
}

impl Grid {
    pub fn over(window: &Range<i64>) -> Self {
        Self::of(POINTS, window)
    }

    pub fn of(steps: i64, window: &Range<i64>) -> Self {
        let step_us = (window.end - window.start + steps - 1) / steps;
        Self { start_us: window.start, step_us: step_us.max(1) }
    }

    pub(super) fn step_of(self, at_us: i64) -> i64 {
        (at_us - self.start_us).div_euclid(self.step_us)
    }
}

impl Steps {
    /// `good` is in order of time, and no earlier than what was added before.
    pub fn add(&mut self, grid: Grid, good: &[Reading]) {
        let mut rest = good;
        while let Some(first) = rest.first() {
            let start_us = grid.start_us + grid.step_of(first.at_us) * grid.step_us;
            let end_us = start_us + grid.step_us;
            let mut step = (self.0.pop_if(|last| last.first_us >= start_us)).unwrap_or(Step {
                first_us: first.at_us,
                sum: 0.0,
                count: 0,
            });
            let count_before = step.count;
            for reading in rest.iter().take_while(|it| it.at_us < end_us) {
                step.sum += reading.value;
                step.count += 1;
            }
            rest = &rest[step.count - count_before..];
            self.0.push(step);
        }
    }

    /// Gives each step's first time, and its mean.
    pub fn means(&self) -> impl Iterator<Item = (i64, f64)> {
        self.0.iter().map(|step| (step.first_us, step.sum / step.count as f64))
    }
}

impl WindowReadings {
    pub fn new(grid: Grid) -> Self {
        Self { grid, group: 1, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.good + self.bad
    }

    /// Adds the next page. Readings of one time must all be on one page.
    pub fn add(&mut self, mut page: Vec<Reading>) {
        self.ends_bad = page.last().map_or(self.ends_bad, |last| !last.is_good());
        if self.group == 1 && self.readings.len() + page.len() < MAX_VALUES {
            self.readings.extend_from_slice(&page);
        } else {
            page.iter().for_each(|reading| self.keep(*reading));
        }
        let count = page.len();
        page.retain(Reading::is_good);
        self.good += page.len();
        self.bad += count - page.len();
        self.conflicts += page.windows(2).filter(|pair| pair[0].at_us == pair[1].at_us).count();
        self.steps.add(self.grid, &page);

        let Some(last) = page.last().map(|it| it.value) else { return };
        self.add_extremes(&page);
        let equal = page.iter().rev().take_while(|it| it.value == last).count();
        let continues = self.last.replace(last) == Some(last) && equal == page.len();
        self.unchanged = equal + if continues { self.unchanged } else { 0 };
    }

    /// Returns the lowest and the highest good value.
    pub fn range(&self) -> Option<(f64, f64)> {
        let extremes = self.extremes.iter().map(|(_, min, max)| (*min, *max));
        extremes.reduce(|(low, high), (min, max)| (low.min(min), high.max(max)))
    }

    /// Returns the points to plot: each step's first time in milliseconds, and its mean.
    pub fn series(&self) -> Vec<(i64, f64)> {
        // The sum of huge values can overflow.
        let point = |((at_us, mean), (_, min, max)): ((i64, f64), &(i64, f64, f64))| {
            (at_us.div_euclid(1000), rounded(mean).max(*min).min(*max))
        };
        self.steps.means().zip(&self.extremes).map(point).collect()
    }

    /// Returns the lowest and the highest value behind each point of the series. It is empty if
    /// the series already shows them.
    pub fn spread(&self) -> Vec<(f64, f64)> {
        let is_shown = self.extremes.iter().all(|(_, min, max)| min == max);
        let Some((low, high)) = self.range().filter(|_| !is_shown) else { return Vec::new() };
        // A thousandth of the range is finer than a plot shows, and keeps a report short.
        let scale = 10f64.powi((3.0 - (high - low).log10().floor()).clamp(0.0, 15.0) as i32);
        let short = |value: f64| ((value * scale).round() / scale).clamp(low, high);
        self.extremes.iter().map(|(_, min, max)| (short(*min), short(*max))).collect()
    }

    fn add_extremes(&mut self, mut good: &[Reading]) {
        while let Some(first) = good.first() {
            let step = self.grid.step_of(first.at_us);
            let end_us = self.grid.start_us + (step + 1) * self.grid.step_us;
            let (within, later) = good.split_at(good.partition_point(|it| it.at_us < end_us));
            let open = self.extremes.pop_if(|last| last.0 == step);
            let (_, mut min, mut max) = open.unwrap_or((step, first.value, first.value));
            for Reading { value, .. } in within {
                // Good values are never NaN, which `f64::min` would spend time on.
                min = if *value < min { *value } else { min };
                max = if *value > max { *value } else { max };
            }
            self.extremes.push((step, min, max));
            good = later;
        }
    }

    fn keep(&mut self, reading: Reading) {
        if self.group == 1 {
            self.readings.push(reading);
        } else if reading.is_good() {
            self.open_group = (self.open_group.0 + reading.value, self.open_group.1 + 1);
            if self.open_group.1 == self.group {
                let value = std::mem::take(&mut self.open_group).0 / self.group as f64;
                self.readings.push(Reading { value, ..reading });
            }
        }
        if self.readings.len() == MAX_VALUES {
            self.readings.retain(Reading::is_good);
            let pairs = self.readings.as_chunks().0.iter();
            self.readings =
                pairs.map(|[a, b]| Reading { value: a.value.midpoint(b.value), ..*b }).collect();
            self.group *= 2;
        }
    }
}

/// Keeps six significant digits, which is enough for a plot.
fn rounded(value: f64) -> f64 {
    format!("{value:.5e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_peak_is_in_the_spread_though_its_step_spans_two_pages() {
        let reading = |at_us| Reading { at_us, value: if at_us == 61 { 120.0 } else { 60.0 } };
        let mut recorded = WindowReadings::new(Grid::over(&(0..360)));
        recorded.add((0..63).map(reading).collect());
        recorded.add((63..360).map(reading).collect());
        let spread = recorded.spread();
        assert_eq!(recorded.series()[10].1, 70.0);
        assert_eq!((spread.len(), spread[10], spread[11]), (60, (60.0, 120.0), (60.0, 60.0)));
        assert_eq!(recorded.range(), Some((60.0, 120.0)));
    }
}
