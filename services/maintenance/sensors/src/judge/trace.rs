//! A signal's readings in a window, in bounded memory however many there are.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::batch::Reading;

const POINTS: i64 = 60;
/// Past this, neighbours are averaged.
const MAX_VALUES: usize = 1 << 18;

/// Equal steps of time, counted from the start of a window, and back before it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Grid {
    pub(super) start_us: i64,
    pub(super) step_us: i64,
}

/// The first time, the sum and the count of each step's readings.
#[derive(Default)]
pub(super) struct Steps(BTreeMap<i64, (i64, f64, f64)>);

#[derive(Default)]
pub(crate) struct Trace {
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
    pub(super) range: Option<(f64, f64)>,
    pub(super) last: Option<f64>,
    /// How many good readings at the end are equal.
    pub(super) unchanged: usize,
    pub(super) ends_bad: bool,
}

impl Grid {
    pub fn over(window: &Range<i64>) -> Self {
        let step_us = (window.end - window.start + POINTS - 1) / POINTS;
        Self { start_us: window.start, step_us: step_us.max(1) }
    }

    pub(super) fn step_of(self, at_us: i64) -> i64 {
        (at_us - self.start_us).div_euclid(self.step_us)
    }
}

impl Steps {
    fn add(&mut self, grid: Grid, good: &[Reading]) {
        let mut rest = good;
        while let Some(first) = rest.first() {
            let step = grid.step_of(first.at_us);
            let (here, later) =
                rest.split_at(rest.partition_point(|it| grid.step_of(it.at_us) == step));
            let (_, sum, count) = self.0.entry(step).or_insert((first.at_us, 0.0, 0.0));
            *sum += here.iter().map(|reading| reading.value).sum::<f64>();
            *count += here.len() as f64;
            rest = later;
        }
    }

    /// Each step's first time, and its mean.
    pub fn means(&self) -> impl Iterator<Item = (i64, f64)> {
        self.0.values().map(|(at_us, sum, count)| (*at_us, sum / count))
    }
}

impl Trace {
    pub fn new(grid: Grid) -> Self {
        Self { grid, group: 1, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.good + self.bad
    }

    /// Pages come in order, and readings of one time are on one page.
    pub fn add(&mut self, mut page: Vec<Reading>) {
        self.ends_bad = page.last().map_or(self.ends_bad, |last| !last.is_good());
        page.iter().for_each(|reading| self.keep(*reading));
        let count = page.len();
        page.retain(Reading::is_good);
        self.good += page.len();
        self.bad += count - page.len();
        self.conflicts += page.windows(2).filter(|pair| pair[0].at_us == pair[1].at_us).count();
        self.steps.add(self.grid, &page);
        for Reading { value, .. } in page {
            let (min, max) = self.range.unwrap_or((value, value));
            self.range = Some((min.min(value), max.max(value)));
            let is_same = self.last.replace(value) == Some(value);
            self.unchanged = if is_same { self.unchanged + 1 } else { 1 };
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
