//! Labels a signal's values with the operating state, and leaves out stops and transients.

use std::collections::HashMap;
use std::ops::Range;

use super::baseline::quantile;
use super::levels::Levels;
use super::state::State;
use super::{SUSTAINED, Timeline};
use crate::SECOND_US;
use crate::batch::Reading;

/// After a change of state, a signal may take this long to approach its usual level.
const SETTLING_US: i64 = 3 * 3600 * SECOND_US;
/// After a start, a signal may be low for this long without yet rising, as a cold bearing is.
const WARM_UP_US: i64 = 15 * 60 * SECOND_US;
/// Before a change of state, a signal may be moving towards the next one for this long.
const RUN_DOWN_US: i64 = 5 * 60 * SECOND_US;
/// A signal is approaching its usual level if its distance from it has shrunk to this share.
const APPROACH: f64 = 0.9;

/// Consecutive values during which the machine stayed in one state.
#[derive(Clone, Copy)]
pub(super) struct Episode<'a> {
    pub state: State,
    pub values: &'a [Reading],
}

/// The values from when the machine ran steadily in a known state.
#[derive(Default)]
pub(super) struct SteadyState<'a> {
    pub history: Vec<Episode<'a>>,
    pub window: Vec<Episode<'a>>,
    /// How many values the window had, including those from stops and transients.
    pub window_count: usize,
    /// How many of those are in `window`.
    pub steady_count: usize,
    pub is_stopped: bool,
    /// Whether the states come from the signal's own levels, because there is no speed signal.
    pub has_levels: bool,
}

/// The state of each episode and the range of values that it covers. Neighbours differ in state.
#[derive(Default)]
struct Labels(Vec<(State, Range<usize>)>);

impl<'a> SteadyState<'a> {
    /// `all` has the history's values, and then from `window_start` on the window's.
    pub fn of(all: &'a [Reading], window_start: usize, timeline: &Timeline) -> Self {
        let (history, window) = all.split_at(window_start);
        let mut labels = Labels::default();
        // A pinned history may be later than the window, so only each part is in order of time.
        labels.add_by_time(history, timeline);
        labels.add_by_time(window, timeline);
        let by_level = if timeline.has_speeds { None } else { labels.by_level(all, history) };
        let has_levels = by_level.is_some();
        let labels = by_level.unwrap_or(labels);

        let mut steady = Self { window_count: window.len(), has_levels, ..Self::default() };
        let mut has_stop = false;
        let mut medians = HashMap::new();
        for (state, mut kept) in labels.0.iter().cloned() {
            has_stop |= state == State::Stopped && kept.end > window_start;
            let State::Running(speed) = state else { continue };
            if kept.len() < all.len() {
                let median =
                    *medians.entry(speed).or_insert_with(|| labels.median(state, all, history));
                if kept.start > 0 {
                    kept.start += settling(&all[kept.clone()], median);
                }
                if let Some(next) = all.get(kept.end) {
                    let is_stop = labels.state_at(kept.end) == State::Stopped;
                    kept.end -= running_down(&all[kept.clone()], median, next, is_stop);
                }
            }
            let split = window_start.clamp(kept.start, kept.end);
            let episode = |range| Some(Episode { state, values: &all[range] });
            let is_filled = |episode: &Episode| !episode.values.is_empty();
            steady.history.extend(episode(kept.start..split).filter(is_filled));
            steady.window.extend(episode(split..kept.end).filter(is_filled));
            steady.steady_count += kept.end - split;
        }
        steady.is_stopped = has_stop && steady.steady_count < SUSTAINED;
        steady
    }
}

impl Labels {
    fn push(&mut self, state: State, count: usize) {
        match self.0.last_mut() {
            Some((last, range)) if *last == state => range.end += count,
            last => {
                let start = last.map_or(0, |(_, range)| range.end);
                self.0.push((state, start..start + count));
            }
        }
    }

    fn add_by_time(&mut self, mut values: &[Reading], timeline: &Timeline) {
        while let Some((first, rest)) = values.split_first() {
            let until_us = timeline.next_change_us(first.at_us);
            let count = rest.partition_point(|it| it.at_us < until_us);
            self.push(timeline.at(first.at_us), 1 + count);
            values = &rest[count..];
        }
    }

    /// Labels each value with its level instead, or returns None if the signal has only one.
    /// A value between levels keeps the previous one, so that it is still judged.
    fn by_level(&self, all: &[Reading], history: &[Reading]) -> Option<Self> {
        let running = self.values(history, |state| state != State::Stopped);
        let levels = Some(Levels::of(&running)).filter(|levels| !levels.is_empty())?;
        let levels = Some(levels.established(&running)).filter(|levels| !levels.is_empty())?;
        let mut labels = Self::default();
        let mut level = 0;
        for (state, range) in &self.0 {
            if *state == State::Stopped {
                labels.push(State::Stopped, range.len());
                continue;
            }
            for reading in &all[range.clone()] {
                level = levels.find(reading.value).unwrap_or(level);
                labels.push(State::Running(level), 1);
            }
        }
        Some(labels)
    }

    fn state_at(&self, index: usize) -> State {
        self.0[self.0.partition_point(|(_, range)| range.end <= index)].0
    }

    /// Returns the values in the wanted states. `readings` may be only the first of those labelled.
    fn values(&self, readings: &[Reading], is_wanted: impl Fn(State) -> bool) -> Vec<f64> {
        let mut values = Vec::with_capacity(readings.len());
        for (_, range) in self.0.iter().filter(|(state, _)| is_wanted(*state)) {
            let part = readings.get(range.start..range.end.min(readings.len()));
            values.extend(part.unwrap_or_default().iter().map(|it| it.value));
        }
        values
    }

    /// Returns the history's median in that state, or the window's if the history never had it.
    fn median(&self, state: State, all: &[Reading], history: &[Reading]) -> f64 {
        let mut values = self.values(history, |other| other == state);
        if values.is_empty() {
            values = self.values(all, |other| other == state);
        }
        quantile(&mut values, 0.5)
    }
}

/// How many values at the start of an episode are still on their way to the median.
fn settling(episode: &[Reading], median: f64) -> usize {
    let first = episode[0];
    let is_low = first.value < median;
    let is_on_the_way = |it: &&Reading| {
        (it.value < median) == is_low && it.value != median && it.at_us - first.at_us < SETTLING_US
    };
    let way = &episode[..episode.iter().take_while(is_on_the_way).count()];
    let distance = |part: &[Reading]| part.iter().map(|it| (it.value - median).abs()).sum::<f64>();
    let third = way.len() / 3;
    if way.len() < SUSTAINED
        || distance(&way[way.len() - third..]) < APPROACH * distance(&way[..third])
    {
        return way.len();
    }
    way.iter().take_while(|it| is_low && it.at_us - first.at_us < WARM_UP_US).count()
}

/// How many values at the end of an episode are already on their way to the next state. A rise
/// just before a stop is kept, since it may be what tripped the machine.
fn running_down(episode: &[Reading], median: f64, next: &Reading, is_stop: bool) -> usize {
    let is_falling = is_stop || next.value < median;
    let on_the_way = episode.iter().rev().enumerate().take_while(|(index, it)| {
        (it.value < median) == is_falling
            && it.value != median
            && (*index < SUSTAINED || next.at_us - it.at_us < RUN_DOWN_US)
    });
    on_the_way.count()
}
