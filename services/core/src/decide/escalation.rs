//! Decides where a step's error goes, and handles a person's answer or cancellation.

use belay_protocol::{Code, StepError};
use belay_spec::Join;
use belay_spec::plan::ActionKind;

use super::place::{Place, state_of};
use super::{Decider, Effect};
use crate::event::{PendingOutcome, RequestDetails};
use crate::run::{ROOT, Step, StepKind};
use crate::{Answer, Fact, Refusal, Request, RequestKind, Status, StepId};

impl Decider<'_> {
    /// Gives up on a step. Unless something around it handles the error, the step waits for a
    /// person where it is, so that one answer can fix it while the other branches go on.
    pub(super) fn fail(&mut self, step: StepId, error: StepError) {
        if self.stop_inner_steps(step) {
            return;
        }
        let is_undo = self.run.steps[&step].is_undo();
        if !is_undo && !error.is(Code::ExpressionError) && self.is_caught(step, &error) {
            self.emit(step, Fact::StepFailed { step, error });
        } else if !is_undo && self.is_outage(step, &error) {
            self.fail_over_outage(step, error);
        } else if !is_undo && (error.is(Code::Rejected) || self.goes_back_to_a_model(step, &error))
        {
            // The error fails the workflow that the step is in, and a parent may still handle that.
            let flow_step = self.run.flow_of(self.run.steps[&step].parent.unwrap_or(ROOT)).0;
            self.emit(step, Fact::StepStopped { step });
            self.unwind(flow_step, PendingOutcome::failed(error));
        } else {
            self.escalate(step, error, false);
        }
    }

    /// Whether the step could not do its work, as opposed to having an answer that is an error.
    /// A model that was told of that could go on as if the work were done.
    pub(super) fn is_outage(&self, step: StepId, error: &StepError) -> bool {
        let is_transient = match &self.run.steps[&step].kind {
            StepKind::Call(call) => self.agent(&call.agent).is_transient(error),
            StepKind::Wait { .. } | StepKind::Sleep { .. } | StepKind::Blocked { .. } => false,
            // The error of such a step comes from some call inside it.
            StepKind::Flow(_) | StepKind::Group(_) | StepKind::Agent(_) => {
                let declared = self.plan.contracts().flat_map(|contract| &contract.error_codes);
                let mut same = declared.filter(|it| it.code == error.code && it.name == error.name);
                Code::is_transient(error.code) || same.any(|declared| declared.transient)
            }
        };
        is_transient || error.is(Code::NoModel)
    }

    /// Fails the agent whose tool is down if `on_error` handles that, and otherwise escalates.
    fn fail_over_outage(&mut self, step: StepId, error: StepError) {
        let failed = &self.run.steps[&step];
        let agent = failed.parent.filter(|_| self.run.is_in_an_agent(failed));
        match agent.filter(|agent| self.is_caught(*agent, &error)) {
            Some(agent) => {
                self.emit(step, Fact::StepStopped { step });
                self.unwind(agent, PendingOutcome::failed(error));
            }
            None => self.escalate(step, error, false),
        }
    }

    /// Inside a workflow that is an agent's tool, an error that nothing handles fails that workflow.
    /// Once something irreversible has happened there, a person decides: the model might call again.
    fn goes_back_to_a_model(&self, step: StepId, error: &StepError) -> bool {
        let is_a_tool = |id: &StepId| self.run.is_in_an_agent(&self.run.steps[id]);
        let tool = self.run.lineage(step).skip(1).find(is_a_tool);
        !(error.is(Code::InDoubt) || error.is(Code::ExpressionError))
            && self.run.steps[&step].link().is_none()
            && tool.is_some_and(|tool| self.run.steps[&tool].irreversible_agent.is_none())
    }

    pub(super) fn is_caught(&self, id: StepId, error: &StepError) -> bool {
        let step = &self.run.steps[&id];
        let Some(parent) = step.parent.filter(|_| !step.is_undo()) else { return false };
        if let Some(flow) = self.run.steps[&parent].as_flow() {
            return state_of(self.plan, flow).is_some_and(|state| state.handler(error).is_some());
        }
        if step.link().is_some() {
            return self.goes_to_the_call(id, parent, error);
        }
        // The model is told of a tool's failure, and a failed model call becomes the agent's error.
        if self.run.steps[&parent].as_agent().is_some() {
            // It might call the tool again, and repeat an irreversible inner step.
            let is_committed = step.as_call().is_some() && step.irreversible_agent.is_some();
            return !error.is(Code::InDoubt)
                && !is_committed
                && (step.is_turn() || !self.is_outage(id, error));
        }
        match self.group(parent) {
            Some((group, ActionKind::Parallel { branches, join: Join::Any | Join::Best })) => {
                let failed = group.finished.iter().filter(|branch| branch.outcome.is_err()).count();
                let others_may_win = failed + 1 < branches.len();
                !error.is(Code::InDoubt) && (others_may_win || self.is_caught(parent, error))
            }
            _ if step.optional => !error.is(Code::InDoubt),
            _ => self.is_caught(parent, error),
        }
    }

    /// Escalates the error of a workflow that cannot leave its state.
    pub(super) fn get_stuck(&mut self, flow: StepId, error: StepError) {
        self.escalate(flow, error, true);
    }

    pub(super) fn escalate(&mut self, step: StepId, error: StepError, stuck: bool) {
        let contract =
            self.run.steps[&step].as_call().map(|call| &self.agent(&call.agent).contract);
        let mut declared = contract.into_iter().flat_map(|contract| &contract.error_codes);
        let advice = (declared.find(|declared| declared.code == error.code))
            .and_then(|declared| declared.suggested_action.as_deref())
            .or(Code::suggested_action(error.code))
            .unwrap_or("Retry, give this step's output, or fail the run");
        let advice = match self.run.steps[&step].retry_blocker() {
            Some(agent) if !stuck => format!(
                "The irreversible `{agent}` has happened: give this step's output, or fail the run"
            ),
            _ => advice.to_owned(),
        };
        let kind = RequestKind::Escalation;
        let suggested_action = Some(advice);
        self.open_request(
            step,
            RequestDetails { kind, error: Some(error), suggested_action, stuck },
        );
    }

    pub(super) fn open_request(&mut self, step: StepId, details: RequestDetails) {
        self.emit(step, Fact::RequestOpened { request: self.run.next_request, step, details });
        self.announce(step);
    }

    /// Announces a request as it stands now. A wait without a prompt is for a program, not a person.
    pub(super) fn announce(&mut self, step: StepId) {
        let is_for_a_person = |it: &Request| it.kind != RequestKind::Signal || it.prompt.is_some();
        let Some(request) = self.run.request(step).filter(is_for_a_person) else { return };
        let effects = &mut self.decision.effects;
        effects.pop_if(|last| {
            matches!(last, Effect::Escalate { request: it, .. } if it.request_id == request.request_id)
        });
        effects.push(Effect::Escalate { run_id: self.run.id.clone(), request: Box::new(request) });
    }

    pub(super) fn resolve(
        &mut self,
        request: Option<&str>,
        answer: Answer,
        by: String,
        reason: Option<String>,
        groups: Option<&[String]>,
    ) -> Result<(), Refusal> {
        let (step, open) = self.find_request(request).map_err(Refusal::NotAllowed)?;
        self.check_groups(step, &open, groups)?;
        self.check_answer(step, &open, &answer).map_err(Refusal::NotAllowed)?;
        if let Answer::ApproveWith(input) = &answer {
            self.change_call(step, self.checked_change(step, input).map_err(Refusal::NotAllowed)?);
        }
        let verdict = answer.kind();
        let because = reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
        let refused = Code::Rejected.error(format!("refused by {by}{because}"));
        let request = open.number;
        if self.run.is_suspended() {
            self.touched.extend(self.run.steps.keys());
        }
        self.emit(step, Fact::RequestAnswered { request, answer: verdict, by: by.clone(), reason });
        match (answer, &self.run.steps[&step].kind) {
            (Answer::Retry, _) if !open.details.stuck => {
                self.reset(step, open.details.error.as_ref())
            }
            (Answer::Retry | Answer::Approve | Answer::ApproveWith(_), _) => {}
            // The output is recorded as a signal, so that an amendment keeps it as one.
            (Answer::Output(value), StepKind::Wait { signal, .. }) => {
                let index = self.run.signals.len() as u32;
                let output = self.signal_schema(step).map(|s| s.with_defaults(value.clone()));
                self.emit(
                    step,
                    Fact::SignalReceived { name: signal.clone(), value: value.clone(), by },
                );
                self.emit(step, Fact::SignalTaken { step, index });
                self.succeed(step, output.unwrap_or(value));
            }
            (Answer::Output(output), StepKind::Agent(_)) => {
                self.succeed_with_answer(step, self.answer_given(step, &output).unwrap_or_default())
            }
            (Answer::Output(output), _) => self.succeed(step, output),
            (Answer::Reject, _) => self.fail(step, refused),
            (Answer::Fail, _) => self.fail_run(step, open.details.error.unwrap_or(refused)),
        }
        Ok(())
    }

    fn reset(&mut self, step: StepId, error: Option<&StepError>) {
        let action = Place::of(self.run, step).and_then(|place| place.action(self.plan));
        if let Some(wait) = action.filter(|it| matches!(it.kind, ActionKind::Wait { .. })) {
            let Step { parent, branch, .. } = *self.run.steps[&step].clone();
            self.read_clock_to_open(parent.unwrap_or(ROOT), branch.as_deref(), wait);
        }
        let place = Place::of(self.run, step);
        let due_ms = place.and_then(|place| match &place.action(self.plan)?.kind {
            ActionKind::Wait { timeout, .. } => self.deadline(timeout, place).ok()?,
            _ => None,
        });
        self.emit(step, Fact::StepReset { step, due_ms });
        let was_over_budget = error.is_some_and(|error| error.is(Code::BudgetExceeded));
        if was_over_budget {
            self.renew_call_budgets(step);
        }
        if was_over_budget || self.run.steps[&step].as_agent().is_some() {
            self.renew_allowances(step, was_over_budget);
        }
    }

    /// Fails the whole run over one step. An undo that is given up on is skipped.
    fn fail_run(&mut self, step: StepId, error: StepError) {
        if self.run.steps[&step].is_undo() {
            self.emit(step, Fact::StepFailed { step, error: error.clone() });
        } else if step != ROOT {
            self.emit(step, Fact::StepStopped { step });
        }
        if self.require_live("fail it").is_ok() {
            self.unwind(ROOT, PendingOutcome::failed(error));
        }
    }

    pub(super) fn cancel(&mut self, by: String, reason: Option<String>) -> Result<(), Refusal> {
        let is_ending = !self.run.has_ended() && self.require_live("cancel it").is_err();
        if is_ending || self.run.status() == Status::Cancelled {
            return Ok(());
        }
        self.require_live("cancel it")?;
        self.emit(ROOT, Fact::CancelRequested { by, reason });
        // Whether a step in doubt happened decides how far back to undo. With nothing to undo, the
        // cancellation need not wait for that answer.
        if self.run.undoable.is_empty() {
            let calls = self.run.steps.iter().filter(|(_, step)| step.as_call().is_some());
            let asked = calls.filter(|(_, step)| step.waits_for_person()).map(|(id, _)| *id);
            for step in asked.collect::<Vec<_>>() {
                self.emit(step, Fact::StepStopped { step });
            }
        }
        self.unwind(ROOT, PendingOutcome::new(Status::Cancelled));
        Ok(())
    }
}
