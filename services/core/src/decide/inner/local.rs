//! The attempts of a step that runs in the process of its call.

use belay_protocol::inner::{AttemptEnd, LocalStep, StepOutcome};
use belay_protocol::{Attempt, Json, StepError};

use crate::decide::approval::ApprovalState;
use crate::decide::doubt::doubt_if;
use crate::decide::{Decider, within_limits};
use crate::run::CallProgress;
use crate::{Fact, StepId};

impl Decider<'_> {
    pub(in crate::decide) fn drive_local(&mut self, step: StepId, options: LocalStep) {
        let call = self.call(step);
        match &call.progress {
            CallProgress::Failed(error) => self.recover_local(step, options, error.clone()),
            CallProgress::Sent(_) => {}
            CallProgress::BackingOff { due_ms } if *due_ms > self.now_ms => {}
            _ if call.is_idle() => {}
            _ => self.start_local_attempt(step, options),
        }
    }

    fn start_local_attempt(&mut self, step: StepId, options: LocalStep) {
        if self.must_queue(step) {
            return;
        }
        if let Some(error) = options.uses_model.then(|| self.spent_budget(step, true)).flatten() {
            return self.fail(step, error);
        }
        if self.doubt_after_restore(step) {
            return;
        }
        let input = self.call(step).input.clone();
        if self.approval_state(step, &input) != ApprovalState::Cleared {
            return self.request_approval(step, &input);
        }
        let call = self.call(step);
        let attempt = call.attempt() + 1;
        let effect = self.effect_of(call);
        self.emit(step, Fact::AttemptStarted { step, attempt, effect, compensator: None });
        self.reply_about(step, self.state_of(step));
    }

    fn recover_local(&mut self, step: StepId, options: LocalStep, error: StepError) {
        let call = self.call(step);
        if self.agent(&call.agent).is_transient(&error) && call.retries < options.max_retries {
            self.schedule_retry(step);
        } else {
            self.fail(step, error);
        }
    }

    /// Takes the end of an attempt, if that is the one in flight.
    pub(super) fn end_local_attempt(&mut self, step: StepId, end: AttemptEnd) {
        let open = &self.run.steps[&step];
        if !open.is_local() || open.flight().is_none() || self.call(step).attempt() != end.attempt {
            return;
        }
        self.retry_after = end.retry_after_ms.map(|pause_ms| (step, pause_ms));
        match end.usage {
            Some(spend) => self.note_spend(step, spend),
            None if matches!(end.outcome, StepOutcome::Result(_)) => self.count_silent_call(step),
            None => {}
        }
        let call = self.call(step);
        let error = match end.outcome {
            StepOutcome::Result(output) => match within_limits("the output", &output, self.world) {
                Ok(()) => return self.succeed(step, output),
                Err(error) => doubt_if(call.may_have_happened(), error),
            },
            StepOutcome::Declared { code, message } => {
                self.agent(&call.agent).error(code, &message)
            }
            StepOutcome::Named(error) => error.bounded(),
            StepOutcome::Fault(error) => doubt_if(call.may_have_happened(), error.bounded()),
        };
        self.emit(step, Fact::AttemptFailed { step, error, output: Json::null() });
        self.drive(step);
    }

    /// Lets a result settle the doubt over a step whose call was given up for lost, unless a person
    /// has answered since.
    pub(in crate::decide) fn take_late_step(
        &mut self,
        attempt: &Attempt,
        id: &str,
        end: &AttemptEnd,
    ) {
        let Some((call, _)) = self.call_of(attempt) else { return };
        let open = self.open_step(call, id);
        let is_settled_by_it = |step: &StepId| {
            let call = self.call(*step);
            call.local().is_some() && call.is_in_doubt() && call.attempt() == end.attempt
        };
        if let Some(step) = open.filter(is_settled_by_it)
            && matches!(end.outcome, StepOutcome::Result(_))
        {
            self.emit(step, Fact::ReportArrivedLate { step });
            self.end_local_attempt(step, end.clone());
        }
    }
}
