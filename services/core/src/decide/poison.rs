//! Tasks that keep taking their worker down.
//!
//! A worker's end costs every task that it held, those in its queue too, so a loss alone proves
//! nothing. A task that has been lost a few times has its start recorded. If it was then at work
//! each time, it runs apart from all other such tasks, and at last it is given up.

use belay_protocol::{Code, Quarantine, StepError};

use super::Decider;
use crate::run::CallStep;
use crate::{Fact, StepId};

const LOSSES_BEFORE_WATCHING: u32 = 2;
const CRASHES_BEFORE_ISOLATING: u32 = 3;
const CRASHES_BEFORE_GIVING_UP: u32 = 5;

impl Decider<'_> {
    /// Records that the attempt in flight was lost because its worker went down.
    pub(super) fn lose_with_worker(&mut self, step: StepId, reason: &str) {
        if !self.call(step).may_have_happened() {
            let had_started = self.run.steps[&step].flight().is_some_and(|flight| flight.claimed);
            self.record(Fact::WorkerLost { step, had_started });
        }
        self.lose(step, reason, false);
    }
}

pub(super) fn quarantine(call: &CallStep) -> Option<Quarantine> {
    if call.worker_crashes >= CRASHES_BEFORE_ISOLATING {
        return Some(Quarantine::Isolated);
    }
    (call.worker_losses >= LOSSES_BEFORE_WATCHING).then_some(Quarantine::ClaimFirst)
}

/// Returns an error if the call has crashed so many workers that a person must decide.
pub(super) fn give_up_error(call: &CallStep) -> Option<StepError> {
    (call.worker_crashes >= CRASHES_BEFORE_GIVING_UP).then(|| {
        Code::Crashed.error(format!(
            "its worker went down {} times while this call was at work, so the call may be the \
             cause; look at its input and at the memory that it takes",
            call.worker_crashes
        ))
    })
}
