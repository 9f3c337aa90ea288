//! What inner steps change for the call that has them.

use std::collections::HashSet;

use belay_protocol::inner::{Pace, RecordedStep, ids_around};
use belay_protocol::{Code, StepError};
use belay_spec::SideEffect;

use crate::decide::Decider;
use crate::event::{Loss, PendingOutcome};
use crate::run::{CallProgress, CallStep, Step};
use crate::{Fact, Status, StepId};

impl Decider<'_> {
    /// Returns the side effect that a call's contract declares, or a local step itself.
    pub(in crate::decide) fn effect_of(&self, call: &CallStep) -> SideEffect {
        call.local_effect().unwrap_or_else(|| self.agent(&call.agent).contract.effect)
    }

    /// Holds a call back while one of its steps waits for a person, and returns whether it does.
    pub(in crate::decide) fn suspend_for_steps(&mut self, step: StepId) -> bool {
        let call = self.call(step);
        if call.inner.is_none() || matches!(call.progress, CallProgress::Sent(_)) {
            return false;
        }
        // A parent is driven before a child that has just come into doubt.
        let waits =
            |it: &Step| it.waits_for_person() || it.as_call().is_some_and(|it| it.is_in_doubt());
        let is_held = self.run.inside(step, waits).next().is_some();
        if is_held && call.progress != CallProgress::Suspended {
            self.emit(step, Fact::CallSuspended { step });
        }
        is_held
    }

    /// Ends an attempt that its worker has given up in good order. Only the steps in `running` had
    /// been given to the agent.
    pub(in crate::decide) fn take_suspension(
        &mut self,
        call: StepId,
        running: &[String],
        is_hasty: bool,
    ) {
        let running = HashSet::<&String>::from_iter(running);
        for step in self.local_steps_in_flight(call) {
            if self.run.steps[&step].link().is_some_and(|link| !running.contains(&link.id)) {
                self.lose_unstarted(step);
            }
        }
        let (how, reason) = match is_hasty {
            true => {
                (Loss::Hasty, "it went another way, so its steps will take as long as at first")
            }
            false => {
                (Loss::Suspended, "it gave up its process, and goes on from its recorded steps")
            }
        };
        self.lose_as(call, how, reason, false);
    }

    /// Ends the local attempts inside an attempt that is ending.
    pub(super) fn cut_off_steps(&mut self, call: StepId, reason: &str) {
        for step in self.local_steps_in_flight(call) {
            self.lose(step, reason, false);
        }
    }

    fn local_steps_in_flight(&self, call: StepId) -> Vec<StepId> {
        let open = self.run.inner_steps(call).map(|(id, _)| (id, &self.run.steps[&id]));
        open.filter(|(_, it)| it.is_local() && it.flight().is_some()).map(|(id, _)| id).collect()
    }

    /// Begins to stop the open steps of a call that gives up, and returns whether it has any. The
    /// call is driven again once they are gone.
    pub(in crate::decide) fn stop_inner_steps(&mut self, call: StepId) -> bool {
        let has_any = self.run.inner_steps(call).next().is_some();
        if has_any {
            let undo_from = StepId::MAX;
            self.unwind(call, PendingOutcome { undo_from, ..PendingOutcome::new(Status::Running) });
        }
        has_any
    }

    /// Refuses a result while a step is open, since nobody would hear how that step ends.
    pub(in crate::decide) fn check_steps_are_done(&self, call: StepId) -> Result<(), StepError> {
        match self.run.inner_steps(call).next() {
            None => Ok(()),
            Some((_, open)) => Err(Code::Diverged.error(format!(
                "the call returned while its step `{}` was still open; wait for every step",
                open.first_name()
            ))),
        }
    }

    /// Lists the steps that the next attempt must ask for, oldest first. It is None if the attempt
    /// may begin its steps unasked, since nothing can be on record for them.
    pub(in crate::decide) fn recorded_steps(&self, call: StepId) -> Option<Vec<RecordedStep>> {
        let Some(record) = &self.call(call).inner else {
            let may_reuse = self.run.fork.is_some() || !self.run.reusable.is_empty();
            return may_reuse.then(Vec::new);
        };
        let mut finished: Vec<_> = record.finished.iter().collect();
        finished.sort_by_key(|(_, step)| step.seq);
        let finished = finished.into_iter().map(|(id, step)| RecordedStep {
            id: id.clone(),
            name: step.name.clone(),
            has_effect: step.has_effect,
            timing: Some(step.timing),
            end_seq: Some(step.seq),
            pace: record.pace_of(step),
        });
        let open = self.run.inner_steps(call).filter_map(|(_, step)| step.link.as_ref());
        let open = open.map(|link| RecordedStep {
            id: link.id.clone(),
            name: link.name.clone(),
            has_effect: true,
            timing: Some(link.timing),
            end_seq: None,
            pace: Pace::Quick,
        });
        let is_inside_a_finished_step =
            |id: &str| ids_around(id).any(|outer| record.finished.contains_key(outer));
        Some(finished.chain(open).filter(|step| !is_inside_a_finished_step(&step.id)).collect())
    }

    /// Whether an inner step's error goes to its call. An outage or a spent budget does so only if
    /// the call has somewhere to go with it, and otherwise waits for a person at the step.
    pub(in crate::decide) fn goes_to_the_call(
        &self,
        step: StepId,
        call: StepId,
        error: &StepError,
    ) -> bool {
        let parent = self.call(call);
        let has_stand_in = self.next_fallback(call).is_some()
            || self.agent(&parent.first_agent).contract.stale_ok.is_some()
                && !parent.has_inner_effect();
        match () {
            () if error.is(Code::InDoubt) => false,
            () if self.is_outage(step, error) => has_stand_in || self.is_caught(call, error),
            () if error.is(Code::BudgetExceeded) => self.is_caught(call, error),
            () => true,
        }
    }
}
