//! Stopping and undoing what is inside a step before it ends.

use belay_protocol::{Code, Directive, Json, StepError};
use belay_spec::SideEffect;
use serde_json::json;

use super::{Decider, Effect};
use crate::event::PendingOutcome;
use crate::run::{CallProgress, ROOT, Undoable};
use crate::{Fact, Status, StepId, Work};

impl PendingOutcome {
    pub(super) fn new(status: Status) -> Self {
        Self { status, output: Json::null(), error: None, spared: None, undo_from: ROOT }
    }

    pub(super) fn failed(error: StepError) -> Self {
        Self { error: Some(error), ..Self::new(Status::Failed) }
    }
}

impl Decider<'_> {
    pub(super) fn unwind(&mut self, step: StepId, then: PendingOutcome) {
        if self.run.has_children(step) || self.next_undo(step, &then).is_some() {
            self.emit(step, Fact::UnwindStarted { step, then });
        } else {
            self.conclude(step, then);
        }
    }

    pub(super) fn drive_unwinding(&mut self, step: StepId) {
        let inside: Vec<_> = self.run.inside(step, |_| true).rev().collect();
        let Some(then) = self.run.steps[&step].unwinding.as_deref().cloned() else { return };
        if self.ends_by_the_clock(step, &then) {
            inside.iter().for_each(|inner| self.close_signal_of(*inner));
        }
        inside.into_iter().for_each(|inner| self.stop(inner));
        if self.run.has_children(step) {
            return;
        }
        let Some(Undoable { lineage, key, agent, compensator, input, output }) =
            self.next_undo(step, &then)
        else {
            self.emit(step, Fact::UnwindFinished { step });
            return self.conclude(step, then);
        };
        let work = Work::Undo {
            agent: compensator.clone(),
            input: json!({"input": input, "output": output, "key": key}).into(),
            of: lineage[0],
            of_agent: agent.clone(),
        };
        let undo = self.run.next_step;
        self.emit(
            step,
            Fact::StepOpened { step: undo, parent: step, branch: None, optional: false, work },
        );
        self.touched.insert(undo);
    }

    fn next_undo(&self, inside: StepId, then: &PendingOutcome) -> Option<&Undoable> {
        self.run.undoable.iter().rev().find(|entry| {
            entry.lineage[0] >= then.undo_from
                && entry.lineage.contains(&inside)
                && then.spared.is_none_or(|spared| !entry.lineage.contains(&spared))
        })
    }

    /// Stops a step now if that is safe. If not, it is looked at again when it next reports.
    fn stop(&mut self, id: StepId) {
        let step = &self.run.steps[&id];
        if !self.run.is_being_unwound(id) || self.run.has_children(id) {
            return;
        }
        match step.as_call().map(|call| (call, &call.progress)) {
            Some((call, CallProgress::Sent(flight)))
                if call.may_have_happened() || flight.stopping => {}
            Some((call, CallProgress::Sent(_))) => {
                // A compensator must not overtake the call that it undoes.
                let fact = match call.effect {
                    SideEffect::Reversible => Fact::StopRequested { step: id },
                    _ => Fact::StepStopped { step: id },
                };
                if !step.is_local() {
                    self.send_control(self.run.attempt(id, call), Directive::Stop);
                }
                if matches!(fact, Fact::StepStopped { .. }) {
                    self.count_silent_call(id);
                }
                self.emit(id, fact);
            }
            // How far back to undo depends on whether it happened, which only a person can say.
            Some((_, CallProgress::Failed(error))) if error.is(Code::InDoubt) => {
                if step.request.is_none() {
                    self.escalate(id, error.clone(), false);
                }
            }
            _ => self.emit(id, Fact::StepStopped { step: id }),
        }
    }

    /// Gives a step its outcome, once nothing inside it is left to stop or undo.
    pub(super) fn conclude(
        &mut self,
        step: StepId,
        PendingOutcome { status, output, error, .. }: PendingOutcome,
    ) {
        match (status, error) {
            (Status::Running, _) => {}
            (_, error) if step == ROOT => {
                let result = output.clone();
                let ending = Fact::StepSucceeded {
                    step,
                    output: result,
                    stale: false,
                    reuse_key: None,
                    code_hash: None,
                };
                self.note_secrets_of(&ending);
                self.update_labels();
                let secrets = self.run.secrets.clone();
                let output = secrets.mask_json(output);
                let error = error.map(|it| secrets.mask_error(it));
                self.decision.secrets = secrets;
                self.decision.effects.extend(self.run.leaving_key());
                self.emit(ROOT, Fact::RunEnded { status, output, error });
                let workflow = self.run.workflow.clone();
                let line = self.run.line();
                self.decision.effects.push(Effect::Publish { workflow, line });
            }
            (_, Some(error)) => self.fail(step, error),
            (_, None) => self.succeed(step, output),
        }
    }
}
