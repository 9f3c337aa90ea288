//! Sorts a signal's values by operating state, and leaves out stops and the passages between states.

use super::levels::Levels;
use super::state::State;
use super::usual::quantile;
use super::{SUSTAINED, Timeline};
use crate::SECOND_US;
use crate::batch::Reading;

/// After a change of state, a signal may take this long to approach its usual level.
const SETTLING_US: i64 = 3 * 3600 * SECOND_US;
/// For this long it may be low without yet rising, as a cold bearing is.
const WARM_UP_US: i64 = 15 * 60 * SECOND_US;
/// Before a change, it may be on its way to the next state for this long.
const RUN_DOWN_US: i64 = 5 * 60 * SECOND_US;
/// It is approaching if its distance from the usual level has shrunk to this share.
const APPROACH: f64 = 0.9;

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub at_us: i64,
    pub value: f64,
    pub state: State,
}

/// The values from when the machine ran steadily in a known state.
pub(super) struct Settled {
    pub history: Vec<Sample>,
    pub window: Vec<Sample>,
    /// How many values the window had, settled or not.
    pub window_count: usize,
    pub is_stopped: bool,
    /// Whether the states are the signal's own levels, for want of a speed to tell them by.
    pub has_levels: bool,
}

impl Settled {
    pub fn of(history: &[Reading], window: &[Reading], timeline: &Timeline) -> Self {
        let label = |it: &Reading| Sample {
            at_us: it.at_us,
            value: it.value,
            state: timeline.at(it.at_us),
        };
        let mut all: Vec<_> = history.iter().chain(window).map(label).collect();
        let has_levels = !timeline.has_speeds && label_by_level(&mut all, history.len());
        let has_stop = all[history.len()..].iter().any(|it| it.state == State::Stopped);
        let mut settled = Self {
            history: Vec::new(),
            window: Vec::new(),
            window_count: window.len(),
            is_stopped: false,
            has_levels,
        };
        let mut medians: Vec<(State, f64)> = Vec::new();
        let mut start = 0;
        for episode in all.chunk_by(|a, b| a.state == b.state) {
            let end = start + episode.len();
            let state = episode[0].state;
            let mut kept = if matches!(state, State::Running(_)) { start..end } else { end..end };
            if !kept.is_empty() && episode.len() < all.len() {
                let known = medians.iter().find(|(known, _)| *known == state).map(|it| it.1);
                let median = known.unwrap_or_else(|| median_in(state, &all, history.len()));
                medians.extend(known.is_none().then_some((state, median)));
                if start > 0 {
                    kept.start += settling(episode, median);
                }
                if let Some(next) = all.get(end) {
                    kept.end -= running_down(&all[kept.clone()], median, next);
                }
            }
            let split = history.len().clamp(kept.start, kept.end);
            settled.history.extend(&all[kept.start..split]);
            settled.window.extend(&all[split..kept.end]);
            start = end;
        }
        settled.is_stopped = has_stop && settled.window.len() < SUSTAINED;
        settled
    }
}

/// A value keeps the level before it until it reaches another, so one between levels is judged.
/// Returns whether the signal has levels.
fn label_by_level(all: &mut [Sample], history_count: usize) -> bool {
    let running = all[..history_count].iter().filter(|it| it.state != State::Stopped);
    let values: Vec<_> = running.map(|it| it.value).collect();
    let levels = Levels::of(&values).established(&values);
    if levels.is_empty() {
        return false;
    }
    let mut level = 0;
    for sample in all.iter_mut().filter(|it| it.state != State::Stopped) {
        level = levels.find(sample.value).unwrap_or(level);
        sample.state = State::Running(level);
    }
    true
}

/// The history's median in that state, or the window's if the history never had it.
fn median_in(state: State, all: &[Sample], history_count: usize) -> f64 {
    let history = &all[..history_count];
    let known = if history.iter().any(|it| it.state == state) { history } else { all };
    let mut values: Vec<_> =
        known.iter().filter(|it| it.state == state).map(|it| it.value).collect();
    quantile(&mut values, 0.5)
}

/// How many values at the start of an episode are still on their way to the median.
fn settling(episode: &[Sample], median: f64) -> usize {
    let first = episode[0];
    let is_low = first.value < median;
    let is_on_the_way = |it: &&Sample| {
        (it.value < median) == is_low && it.value != median && it.at_us - first.at_us < SETTLING_US
    };
    let way = &episode[..episode.iter().take_while(is_on_the_way).count()];
    let distance = |part: &[Sample]| part.iter().map(|it| (it.value - median).abs()).sum::<f64>();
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
fn running_down(episode: &[Sample], median: f64, next: &Sample) -> usize {
    let is_falling = next.state == State::Stopped || next.value < median;
    let on_the_way = episode.iter().rev().enumerate().take_while(|(index, it)| {
        (it.value < median) == is_falling
            && it.value != median
            && (*index < SUSTAINED || next.at_us - it.at_us < RUN_DOWN_US)
    });
    on_the_way.count()
}
