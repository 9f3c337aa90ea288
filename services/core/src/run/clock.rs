//! An agent's budget of time.

use std::collections::BTreeSet;

use belay_protocol::Millis;
use serde::{Deserialize, Serialize};

use super::{Run, StepId};

/// Stands still while all that is open inside the agent waits for a person or a signal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Clock {
    deadline_ms: Option<Millis>,
    #[serde(default)]
    stands_still: bool,
    stopped_at_ms: Millis,
    pub has_run_out: bool,
}

impl Clock {
    /// None while it stands still, and once that has been seen to.
    pub fn due_ms(&self) -> Option<Millis> {
        self.deadline_ms.filter(|_| !self.stands_still && !self.has_run_out)
    }

    pub fn is_spent(&self, now_ms: Millis) -> bool {
        let until_ms = if self.stands_still { self.stopped_at_ms } else { now_ms };
        self.has_run_out || self.deadline_ms.is_some_and(|deadline_ms| deadline_ms <= until_ms)
    }

    pub(super) fn wind(&mut self, time_ms: Option<Millis>, at_ms: Millis) {
        self.deadline_ms = time_ms.map(|time_ms| at_ms + time_ms);
        self.stopped_at_ms = at_ms;
        self.has_run_out = false;
    }

    fn set(&mut self, stands_still: bool, at_ms: Millis) {
        match (self.stands_still, stands_still) {
            (false, true) => self.stopped_at_ms = at_ms,
            (true, false) => {
                let stood_ms = (at_ms - self.stopped_at_ms).max(0);
                self.deadline_ms = self.deadline_ms.map(|deadline_ms| deadline_ms + stood_ms);
            }
            _ => {}
        }
        self.stands_still = stands_still;
    }
}

impl Run {
    /// Stops or starts the clocks around a step, after a change to it or inside it.
    pub(super) fn set_clocks(&mut self, changed: StepId, at_ms: Millis) {
        // None can stand still in a run that has never asked for anything.
        if self.next_request == 1 {
            return;
        }
        let timed = self.agents_around(changed).filter(|(_, it)| it.clock.deadline_ms.is_some());
        for (id, is_idle) in timed.map(|(id, _)| (id, self.only_waits(id))).collect::<Vec<_>>() {
            self.agent_mut(id).into_iter().for_each(|agent| agent.clock.set(is_idle, at_ms));
        }
    }

    /// Whether each step without children, of this one and those inside it, has a request open.
    fn only_waits(&self, around: StepId) -> bool {
        let mut parents = BTreeSet::new();
        self.inside(around, |_| true).rev().chain([around]).all(|id| {
            let step = &self.steps[&id];
            parents.extend(step.parent);
            step.request.is_some() || parents.contains(&id)
        })
    }
}
