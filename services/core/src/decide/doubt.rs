//! Irreversible steps that may or may not have happened: after a restore, and when a report is late.

use belay_protocol::{Attempt, Code, Directive, Millis, Outcome, StepError};
use belay_spec::SideEffect;

use super::Decider;
use crate::run::{CallProgress, CallStep};
use crate::{Event, Fact, Run, StepId};

const SINCE_THE_BACKUP: &str =
    "the run was restored from an earlier copy, and may have come to this step since";

impl Run {
    /// Records that the store was restored from a backup, so the run may have done more than its
    /// events say. Returns `None` for a run that has ended.
    pub fn note_restore(&mut self, at_ms: Millis) -> Option<Event> {
        let fact = Fact::RunRestored {};
        let event = Event { run_id: self.id.clone(), seq: self.seq + 1, at_ms, fact };
        self.apply_next(&event).map(|()| event)
    }
}

impl Decider<'_> {
    /// Asks a person if the call may have been made in the time that a restore has lost, and
    /// returns whether it did.
    pub(super) fn doubt_after_restore(&mut self, step: StepId) -> bool {
        let call = self.call(step);
        let is_unsure = self.run.is_restored
            && self.effect_of(call) == SideEffect::Irreversible
            && !call.has_started_since_restore
            && !(call.is_reset && was_doubted(call));
        if is_unsure {
            let error = in_doubt(SINCE_THE_BACKUP);
            self.emit(step, Fact::CallDoubted { step, error: error.clone() });
            self.escalate(step, error, false);
        }
        is_unsure
    }

    /// Returns the step that is in doubt about this very attempt.
    pub(super) fn doubted(&self, attempt: &Attempt) -> Option<StepId> {
        let (step, call) = self.call_of(attempt)?;
        (call.is_in_doubt() && call.attempt() == attempt.number).then_some(step)
    }

    /// Puts an attempt that is in doubt back in flight if this outcome tells what became of it, so
    /// that its report is handled like any other.
    pub(super) fn reopen_for(&mut self, attempt: &Attempt, outcome: &Outcome) -> Option<StepId> {
        let (step, call) = self.call_of(attempt)?;
        let is_doubted = self.doubted(attempt).is_some();
        // A person has said that it did not happen, and the next attempt can still be held back.
        let is_about_to_repeat = was_doubted(call)
            && call.attempt() == attempt.number + 1
            && matches!(&call.progress, CallProgress::Sent(flight) if !flight.claimed);
        let is_held_back = was_doubted(call)
            && call.attempt() == attempt.number
            && matches!(call.progress, CallProgress::Queued(_));
        let is_news = match outcome {
            Outcome::Error { .. } => is_doubted,
            Outcome::Result { output } => match self.check_result(step, output) {
                Ok(()) => is_doubted || is_about_to_repeat || is_held_back,
                // A result that breaks the contract is shown to the person, once.
                Err(breach) => is_doubted && call.previous_error != Some(in_doubt(&breach.message)),
            },
            _ => false,
        };
        if is_news && is_about_to_repeat {
            self.send_control(self.run.attempt(step, call), Directive::Stop);
        }
        is_news.then(|| self.emit(step, Fact::ReportArrivedLate { step }))?;
        Some(step)
    }

    pub(super) fn call_of(&self, attempt: &Attempt) -> Option<(StepId, &CallStep)> {
        let step = self.run.step_of_key(&attempt.key)?;
        Some((step, self.run.steps[&step].as_call().filter(|call| call.agent == attempt.agent)?))
    }
}

fn was_doubted(call: &CallStep) -> bool {
    call.previous_error.as_ref().is_some_and(|error| error.is(Code::InDoubt))
}

pub(super) fn doubt_if(may_have_happened: bool, error: StepError) -> StepError {
    if may_have_happened { in_doubt(&error.message) } else { error }
}

pub(super) fn in_doubt(cause: &str) -> StepError {
    Code::InDoubt.error(format!("this irreversible step may or may not have happened: {cause}"))
}
