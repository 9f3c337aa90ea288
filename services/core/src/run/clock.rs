//! An agent's budget of time.

use std::collections::BTreeSet;

use belay_protocol::Millis;
use serde::{Deserialize, Serialize};

use super::{Run, StepId};

/// An agent's deadline. It is paused while all that is open inside waits for a person, for a signal
/// or in a queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Clock {
    deadline_ms: Option<Millis>,
    #[serde(rename = "stands_still", default)]
    is_paused: bool,
    stopped_at_ms: Millis,
    pub has_run_out: bool,
}

impl Clock {
    /// Returns the deadline, unless the clock is paused or its running out has been recorded.
    pub fn due_ms(&self) -> Option<Millis> {
        self.deadline_ms.filter(|_| !self.is_paused && !self.has_run_out)
    }

    /// Whether the agent has used up its time.
    pub fn is_spent(&self, now_ms: Millis) -> bool {
        let until_ms = if self.is_paused { self.stopped_at_ms } else { now_ms };
        self.has_run_out || self.deadline_ms.is_some_and(|deadline_ms| deadline_ms <= until_ms)
    }

    pub(super) fn wind(&mut self, time_ms: Option<Millis>, at_ms: Millis) {
        self.deadline_ms = time_ms.map(|time_ms| at_ms + time_ms);
        self.stopped_at_ms = at_ms;
        self.has_run_out = false;
    }

    fn set(&mut self, is_paused: bool, at_ms: Millis) {
        match (self.is_paused, is_paused) {
            (false, true) => self.stopped_at_ms = at_ms,
            (true, false) => {
                let stood_ms = (at_ms - self.stopped_at_ms).max(0);
                self.deadline_ms = self.deadline_ms.map(|deadline_ms| deadline_ms + stood_ms);
            }
            _ => {}
        }
        self.is_paused = is_paused;
    }
}

impl Run {
    /// Stops or starts the clocks around a step, after a change to it or inside it.
    pub(super) fn set_clocks(&mut self, changed: StepId, at_ms: Millis) {
        // No clock can be paused in a run that has never opened a request or queued a call.
        if self.next_request == 1 && !self.queueing.has_queued_calls {
            return;
        }
        let timed = self.agents_around(changed).filter(|(_, it)| it.clock.deadline_ms.is_some());
        for (id, is_idle) in timed.map(|(id, _)| (id, self.only_waits(id))).collect::<Vec<_>>() {
            self.agent_mut(id).into_iter().for_each(|agent| agent.clock.set(is_idle, at_ms));
        }
    }

    /// Whether each step without children, of this one and those inside it, is held up.
    fn only_waits(&self, around: StepId) -> bool {
        let mut parents = BTreeSet::new();
        self.inside(around, |_| true).rev().chain([around]).all(|id| {
            let step = &self.steps[&id];
            parents.extend(step.parent);
            let is_idle = step.as_call().is_some_and(|call| call.is_idle());
            step.request.is_some() || step.queued().is_some() || is_idle || parents.contains(&id)
        })
    }
}
