//! Gives a later attempt the outcomes of steps that ran side by side in the order that they first had.
//!
//! An outcome is withheld until all that happened while its step was open has happened again. So a
//! race has the same winner, and a timeout that passed passes again. Where the order is not enough
//! for that, as with a timeout around several steps, the next attempt is paced: each step takes its first time.
//!
//! Invariant: a step never takes much longer than it first did, or a timeout could pass that never had.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use belay_protocol::Millis;
use belay_protocol::inner::{Pace, RecordedStep, StepState, Timing, ids_inside};
use tokio::time::Instant;

/// How much longer than at first a step may take. The log's times lag behind the agent's own.
const SLACK: Duration = Duration::from_millis(250);
/// The most of a gap between two outcomes that is kept. Threads that wake at once run in any order.
const MAX_GAP: Duration = Duration::from_millis(10);
/// How long a step that began unasked may have run before its start was logged.
const MAX_UNLOGGED: Duration = Duration::from_millis(50);
/// No timeout is taken to be shorter than this.
const HASTY_FROM: Duration = Duration::from_millis(100);

/// The numbers of a step's last event and of its first. One that has not finished comes last.
type Place = (i64, i64);

struct Recorded {
    place: Place,
    timing: Timing,
    has_had_effect: bool,
    pace: Pace,
    /// When it has taken as long as at first. It is set once the step has been asked for.
    due: Option<Instant>,
}

impl Recorded {
    /// When its outcome is told at the latest.
    fn deadline(&self) -> Option<Instant> {
        // If a timeout passed around a side effect that is done, its fallback would repeat that.
        Some(self.due? + if self.has_had_effect { Duration::ZERO } else { SLACK })
    }
}

#[derive(Default)]
pub(super) struct ReplayOrder {
    /// The numbers of the events that have yet to happen again.
    awaited: BTreeSet<i64>,
    recorded: BTreeMap<String, Recorded>,
    withheld: BTreeMap<Place, (String, StepState)>,
    deadlines: BTreeSet<(Instant, Place)>,
    /// The latest outcome that was told: its event's number and time, and when it was told.
    latest: Option<(i64, Millis, Instant)>,
    /// How much sooner than at first the hurried outcomes have been told, in all.
    time_saved: Duration,
    is_paced: bool,
    has_given_up: bool,
}

impl ReplayOrder {
    pub fn new(steps: &[RecordedStep]) -> Self {
        let mut order = Self { is_paced: true, ..Self::default() };
        for step in steps {
            let Some(timing) = step.timing else { continue };
            order.awaited.extend([timing.opened_seq].into_iter().chain(step.end_seq));
            let place = (step.end_seq.unwrap_or(i64::MAX), timing.opened_seq);
            let has_had_effect = step.has_had_effect();
            let recorded = Recorded { place, timing, has_had_effect, pace: step.pace, due: None };
            order.recorded.insert(step.id.clone(), recorded);
        }
        order
    }

    pub fn note_asked(&mut self, id: &str, now: Instant) {
        if let Some(step) = self.recorded.get_mut(id) {
            let Timing { open_for_ms, ended_at_ms, .. } = step.timing;
            // A step that began unasked is logged late, which shows as a gap after the outcome before.
            let gap = self.latest.zip(ended_at_ms).map(|((_, latest_ms, told_at), ended_ms)| {
                duration(ended_ms - open_for_ms - latest_ms).saturating_sub(now - told_at)
            });
            let unlogged =
                gap.filter(|_| !step.has_had_effect).unwrap_or_default().min(MAX_UNLOGGED);
            step.due = Some(now + unlogged + duration(open_for_ms));
            self.awaited.remove(&step.timing.opened_seq);
        }
    }

    /// Stops waiting for the steps inside one that has ended without asking for them.
    pub fn forget_inside(&mut self, outer: &str) {
        let left_out = self.recorded.extract_if(ids_inside(outer), |_, it| it.due.is_none());
        for (_, Recorded { place: (end_seq, opened_seq), .. }) in left_out {
            self.awaited.remove(&opened_seq);
            self.awaited.remove(&end_seq);
        }
    }

    /// Stops waiting for the first order, since this attempt has gone on in an order of its own.
    pub fn give_up(&mut self) {
        self.awaited.clear();
        self.has_given_up = true;
    }

    /// Takes an outcome. Call [`Self::next_outcome`] before the next one is pushed.
    pub fn push(&mut self, id: String, outcome: StepState) {
        let step = self.recorded.get(&id);
        // A new step began after all the recorded ones, and so waits for none.
        let place = step.map_or((0, 0), |step| step.place);
        self.deadlines.extend(step.and_then(|step| Some((step.deadline()?, place))));
        self.withheld.insert(place, (id, outcome));
    }

    /// Notes the time that a step took, which a retry of the step around it will not wait again.
    pub fn note_saved(&mut self, time: Duration) {
        self.time_saved += time;
    }

    /// Whether the attempt is so far ahead of its first pace that a timeout may have failed to pass.
    pub fn is_hasty(&self) -> bool {
        self.time_saved >= HASTY_FROM
    }

    /// Call it once every recorded step has been asked for. A timeout that passed after that would
    /// lead to a fallback that nothing holds back.
    pub fn stop_pacing(&mut self) {
        self.is_paced = false;
    }

    pub fn is_idle(&self) -> bool {
        self.deadlines.is_empty()
    }

    /// When [`Self::next_outcome`] will give one if nothing changes.
    pub fn deadline(&self, may_overtake: bool, now: Instant) -> Option<Instant> {
        self.next(may_overtake, now).map(|(at, _)| at)
    }

    /// Returns an outcome whose turn has come, or one that is overdue if it `may_overtake`.
    pub fn next_outcome(
        &mut self,
        may_overtake: bool,
        now: Instant,
    ) -> Option<(String, StepState)> {
        let (_, place) = self.next(may_overtake, now).filter(|(at, _)| *at <= now)?;
        let (id, outcome) = self.withheld.remove(&place)?;
        if let Some(step) = self.recorded.remove(&id) {
            self.awaited.remove(&place.0);
            self.deadlines.remove(&(step.deadline()?, place));
            // A timer is always a little late, which would add up over many paced steps.
            let told_at = if step.pace == Pace::Kept { step.due?.min(now) } else { now };
            self.latest = step.timing.ended_at_ms.map(|at_ms| (place.0, at_ms, told_at));
            if step.pace == Pace::Hurried {
                self.time_saved += step.due?.saturating_duration_since(now);
            }
        }
        Some((id, outcome))
    }

    fn next(&self, may_overtake: bool, now: Instant) -> Option<(Instant, Place)> {
        let (&place @ (end_seq, opened_seq), (id, _)) = self.withheld.first_key_value()?;
        let Some(step) = self.recorded.get(id) else { return Some((now, place)) };
        let beside = self.latest.filter(|(seq, ..)| (opened_seq..end_seq).contains(seq));
        let turn_at = beside.filter(|_| !self.has_given_up).map_or(now, |(_, at_ms, told_at)| {
            let gap = step.timing.ended_at_ms.map_or(MAX_GAP, |own_ms| duration(own_ms - at_ms));
            told_at + gap.min(MAX_GAP)
        });
        let turn_at = step
            .due
            .filter(|_| self.is_paced && step.pace == Pace::Kept)
            .map_or(turn_at, |due| due.max(turn_at));
        let has_turn = self.awaited.range(opened_seq..end_seq).next().is_none();
        let overdue = self.deadlines.first().copied().filter(|_| may_overtake);
        has_turn.then_some((turn_at, place)).into_iter().chain(overdue).min()
    }
}

fn duration(ms: Millis) -> Duration {
    Duration::from_millis(ms.try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is its id, with the numbers of its events, which are also their times in seconds.
    fn order_of(steps: &[(&str, i64, Option<i64>)]) -> ReplayOrder {
        let recorded = steps.iter().map(|&(id, opened_seq, end_seq)| RecordedStep {
            id: id.to_owned(),
            timing: Some(Timing {
                opened_seq,
                open_for_ms: (end_seq.unwrap_or(9) - opened_seq) * 1000,
                ended_at_ms: end_seq.map(|seq| seq * 1000),
            }),
            end_seq,
            has_effect: id == "paid",
            pace: match id {
                "paced" => Pace::Kept,
                "quick" => Pace::Quick,
                _ => Pace::Hurried,
            },
            ..RecordedStep::default()
        });
        ReplayOrder::new(&Vec::from_iter(recorded))
    }

    fn told(order: &mut ReplayOrder, now: Instant) -> Vec<String> {
        std::iter::from_fn(|| order.next_outcome(true, now)).map(|(id, _)| id).collect()
    }

    fn told_after_asking(order: &mut ReplayOrder, id: &str, now: Instant) -> Vec<String> {
        order.note_asked(id, now);
        order.push(id.to_owned(), StepState::Accepted);
        told(order, now)
    }

    #[test]
    fn a_race_ends_as_it_first_did_with_a_gap_between_its_outcomes() {
        let steps = [("slow", 1, Some(5)), ("quick", 2, Some(3)), ("pay", 4, Some(6))];
        let mut order = order_of(&steps);
        let now = Instant::now();
        assert!(told_after_asking(&mut order, "slow", now).is_empty());
        assert_eq!(told_after_asking(&mut order, "quick", now), ["quick"]);
        assert!(told_after_asking(&mut order, "pay", now).is_empty());
        assert_eq!(told(&mut order, now + MAX_GAP), ["slow"]);
        assert_eq!(told(&mut order, now + 2 * MAX_GAP), ["pay"]);
    }

    #[test]
    fn steps_that_came_in_turn_may_come_in_any_order_and_have_no_gap() {
        let mut order = order_of(&[("a", 1, Some(2)), ("b", 3, Some(4)), ("c", 5, Some(6))]);
        for id in ["b", "a", "c", "new"] {
            assert_eq!(told_after_asking(&mut order, id, Instant::now()), [id]);
        }
    }

    #[test]
    fn each_outcome_is_withheld_for_as_long_as_its_own_step_first_took() {
        let steps = [("paid", 1, Some(6)), ("short", 4, Some(7)), ("late", 5, None)];
        let mut order = order_of(&steps);
        let now = Instant::now();
        for id in ["paid", "short"] {
            assert!(told_after_asking(&mut order, id, now).is_empty());
        }
        assert_eq!(order.deadline(false, now), None);
        for (id, seconds, slack) in [("short", 3, SLACK), ("paid", 5, Duration::ZERO)] {
            let deadline = now + Duration::from_secs(seconds) + slack;
            assert_eq!(order.deadline(true, now), Some(deadline));
            assert_eq!(told(&mut order, deadline), [id]);
        }
    }

    #[test]
    fn a_paced_step_takes_its_first_time_and_only_a_hurried_one_makes_an_attempt_hasty() {
        let steps = [("paced", 1, Some(3)), ("quick", 4, Some(5)), ("plain", 6, Some(7))];
        let mut order = order_of(&steps);
        let now = Instant::now();
        let due = now + Duration::from_secs(2);
        assert!(told_after_asking(&mut order, "paced", now).is_empty());
        assert_eq!(order.deadline(true, now), Some(due));
        assert_eq!(told(&mut order, due), ["paced"]);
        for id in ["quick", "plain"] {
            assert_eq!(told_after_asking(&mut order, id, due), [id]);
            assert_eq!(order.is_hasty(), id == "plain");
        }
    }

    #[test]
    fn a_paced_step_makes_up_for_a_start_that_was_logged_late() {
        let mut order = order_of(&[("quick", 1, Some(2)), ("paced", 3, Some(4))]);
        let now = Instant::now();
        assert_eq!(told_after_asking(&mut order, "quick", now), ["quick"]);
        assert!(told_after_asking(&mut order, "paced", now).is_empty());
        assert_eq!(order.deadline(true, now), Some(now + Duration::from_secs(1) + MAX_UNLOGGED));
    }

    #[test]
    fn no_step_is_paced_once_all_have_been_asked_for() {
        let mut order = order_of(&[("paced", 1, Some(2))]);
        let now = Instant::now();
        assert!(told_after_asking(&mut order, "paced", now).is_empty());
        order.stop_pacing();
        assert_eq!(told(&mut order, now), ["paced"]);
    }

    #[test]
    fn a_step_does_not_wait_for_one_that_it_has_left_out() {
        let mut order = order_of(&[("outer", 1, None), ("outer/inner", 2, Some(3))]);
        order.forget_inside("outer");
        assert_eq!(told_after_asking(&mut order, "outer", Instant::now()), ["outer"]);
    }
}
