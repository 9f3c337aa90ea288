//! Makes a replay wait in the queues in which its recorded run waited.

use std::collections::{BTreeMap, VecDeque};

use super::Replay;
use crate::order::Hold;
use crate::{Event, Fact, StepId};

/// What the orchestrator held back, and the replay has not come to yet.
#[derive(Default)]
pub(crate) struct RecordedHolds {
    is_run_held: bool,
    /// Each time that a step wanted to call. It is `None` if the attempt started.
    calls: BTreeMap<StepId, VecDeque<Option<HeldCall>>>,
}

struct HeldCall {
    seq: i64,
    agent: String,
    hold: Hold,
}

impl RecordedHolds {
    pub(super) fn new(events: &[Event]) -> Self {
        let mut holds = Self::default();
        for Event { seq, fact, .. } in events {
            match fact {
                Fact::KeyRequested { .. } | Fact::RunQueued { .. } => holds.is_run_held = true,
                Fact::AttemptStarted { step, .. } => {
                    holds.calls.entry(*step).or_default().push_back(None);
                }
                Fact::CallQueued { step, agent, hold } => {
                    let held = HeldCall { seq: *seq, agent: agent.clone(), hold: *hold };
                    holds.calls.entry(*step).or_default().push_back(Some(held));
                }
                _ => {}
            }
        }
        holds
    }

    pub fn of_run(&self) -> Option<Hold> {
        self.is_run_held.then_some(Hold::Busy)
    }

    pub fn of_call(&self, step: StepId, agent: &str) -> Option<Hold> {
        self.next(step).filter(|held| held.agent == agent).map(|held| held.hold)
    }

    pub(super) fn note_decided(&mut self, fact: &Fact) {
        if let Fact::AttemptStarted { step, .. } | Fact::CallQueued { step, .. } = fact {
            self.calls.get_mut(step).and_then(VecDeque::pop_front);
        }
    }

    fn next(&self, step: StepId) -> Option<&HeldCall> {
        self.calls.get(&step)?.front()?.as_ref()
    }
}

impl Replay<'_> {
    /// Lets the run begin when the recorded one did, and queues a call when that was queued.
    pub(super) fn feed_holds(&mut self, event: &Event) {
        let Some(holds) = self.world.lookups.as_mut().map(|it| &mut it.holds) else { return };
        match event.fact {
            Fact::StateEntered { .. } => holds.is_run_held = false,
            Fact::CallQueued { step, .. }
                if holds.next(step).is_some_and(|it| it.seq == event.seq) =>
            {
                // How long a retry waits makes no difference.
                let due_ms = self.pause_of(step).unwrap_or(event.at_ms).max(event.at_ms);
                self.decide(|decider| {
                    decider.now_ms = due_ms;
                    decider.release(step);
                    decider.drive(step);
                    decider.now_ms = event.at_ms;
                });
            }
            _ => {}
        }
    }
}
