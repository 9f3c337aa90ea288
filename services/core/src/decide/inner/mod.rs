//! Inner steps: what a call asks for while it runs, and what its worker is told.
//!
//! Invariant: a step that has finished is answered from its event, and never opened again.

mod budget;
mod index;
mod local;
mod parent;

use belay_protocol::inner::{InnerStep, StepReply, StepReport, StepState};
use belay_protocol::{Code, Directive, Json, StepError};
use belay_spec::SideEffect;

use super::doubt::doubt_if;
use super::{Decider, Effect, within_limits};
use crate::run::{CallProgress, FinishedStep, Step, fingerprint};
use crate::{Fact, StepId, Work};

pub(super) use index::StepIndex;

const MAX_INNER_STEPS: u32 = 10_000;
const MAX_NAME_BYTES: usize = 200;

impl Decider<'_> {
    /// Takes a worker's news of the inner steps of a call that is in flight.
    pub(super) fn hear_of_steps(&mut self, call: StepId, worker: &str, reports: Vec<StepReport>) {
        let attempt = self.run.attempt(call, self.call(call));
        for report in reports {
            let flight = self.in_flight(&attempt).and_then(|_| self.run.steps[&call].flight());
            let Some(flight) = flight else {
                report.end.iter().for_each(|end| self.take_late_step(&attempt, &report.id, end));
                continue;
            };
            if flight.worker.as_ref().is_some_and(|holder| holder != worker) {
                return;
            }
            if let Err(error) = self.hear_of_step(call, worker, report) {
                self.send_control(attempt.clone(), Directive::Stop);
                let error = doubt_if(self.call(call).may_have_happened(), error);
                self.emit(call, Fact::AttemptFailed { step: call, error, output: Json::null() });
            }
            // Reports then have the same effect whether they come together or one by one.
            self.drive_touched();
        }
    }

    fn hear_of_step(
        &mut self,
        call: StepId,
        worker: &str,
        StepReport { id, asked, is_started, end }: StepReport,
    ) -> Result<(), StepError> {
        let first_effect = self.decision.effects.len();
        if let Some(asked) = asked.filter(|_| !self.run.is_being_unwound(call)) {
            self.ask_for_step(call, worker, InnerStep { id: id.clone(), ..asked })?;
        }
        if is_started {
            let made = self.decision.effects.split_off(first_effect);
            self.decision.effects.extend(made.into_iter().filter(|it| !is_reply(it, &id)));
        }
        let is_running = is_started && end.is_none();
        if let (Some(end), Some(step)) = (end, self.open_step(call, &id)) {
            self.end_local_attempt(step, end);
        }
        if !is_running && !self.has_replied(first_effect, &id) {
            self.reply_with_state(call, &id);
        }
        Ok(())
    }

    /// Opens a step, or finds it among those of earlier attempts.
    fn ask_for_step(
        &mut self,
        call: StepId,
        worker: &str,
        asked: InnerStep,
    ) -> Result<(), StepError> {
        let asked = self.with_defaults(asked);
        let open = self.open_step(call, &asked.id);
        if let Some(finished) = self.finished_step(call, &asked.id) {
            return same_as_recorded(&asked, &finished.name, &finished.fingerprint);
        } else if let Some(step) = open.map(|step| self.call(step)) {
            let recorded =
                fingerprint(step.first_name(), step.local().is_some(), step.as_proposed());
            same_as_recorded(&asked, step.first_name(), &recorded)?;
        } else {
            self.check_new_step(call, &asked)?;
        }
        // Only the holder of the call's lease is told to start, so no second worker can.
        let is_unleased = self.run.steps[&call].flight().is_some_and(|it| it.worker.is_none());
        if is_unleased && asked.local.is_some_and(|local| local.irreversible) {
            self.lease_to(call, worker);
        }
        let step = open.unwrap_or(self.run.next_step);
        match open {
            None => self.open_inner_step(call, asked),
            Some(step) if self.call(step).is_idle() => {
                self.emit(step, Fact::InnerStepResumed { step })
            }
            Some(_) => {}
        }
        self.drive(step);
        Ok(())
    }

    pub(super) fn open_inner_step(&mut self, call: StepId, asked: InnerStep) {
        let number = self.call(call).inner.as_ref().map_or(0, |record| record.opened) + 1;
        self.open_work(call, Some(number.to_string()), Work::Inner { asked }, None);
    }

    fn with_defaults(&self, asked: InnerStep) -> InnerStep {
        match self.plan.agents.get(&asked.name).filter(|_| asked.local.is_none()) {
            Some(agent) => InnerStep { input: agent.input.with_defaults(asked.input), ..asked },
            None => asked,
        }
    }

    pub(super) fn check_new_step(&self, call: StepId, asked: &InnerStep) -> Result<(), StepError> {
        let parent = self.call(call);
        let contract = &self.agent(&parent.agent).contract;
        let agent = &contract.name;
        let name = &asked.name;
        let opened = parent.inner.as_ref().map_or(0, |record| record.opened);
        let fits = |text: &String| (1..=MAX_NAME_BYTES).contains(&text.len());
        let cause = if !fits(&asked.id) || !fits(name) {
            format!("an inner step's id and name must each have 1 to {MAX_NAME_BYTES} bytes")
        } else if contract.effect == SideEffect::Irreversible {
            format!(
                "`{agent}` is irreversible, so it cannot be run again to go on after `{name}`; \
                 make its contract repeatable, and its steps irreversible"
            )
        } else if asked.local.is_none() && !contract.invokes.contains(name) {
            format!("`{agent}` may not invoke `{name}`; list it under `invokes` in its contract")
        } else if opened >= MAX_INNER_STEPS {
            let cause = format!("a call may have {MAX_INNER_STEPS} inner steps; split its work");
            return Err(Code::TooLarge.error(cause));
        } else {
            return within_limits(&format!("the input of `{name}`"), &asked.input, self.world);
        };
        Err(Code::InvalidInput.error(cause))
    }

    fn open_step(&mut self, call: StepId, id: &str) -> Option<StepId> {
        self.step_index.find(self.run, call, id)
    }

    fn finished_step(&self, call: StepId, id: &str) -> Option<&FinishedStep> {
        self.run.steps.get(&call)?.as_call()?.inner.as_ref()?.finished.get(id)
    }

    fn has_replied(&self, first_effect: usize, id: &str) -> bool {
        self.decision.effects[first_effect..].iter().any(|effect| is_reply(effect, id))
    }

    /// Tells the worker how a step stands. While older events are still being fetched after a
    /// restore, there may be no answer yet, and the worker asks again.
    fn reply_with_state(&mut self, call: StepId, id: &str) {
        let state = match self.finished_step(call, id).map(|finished| finished.seq) {
            Some(seq) => self.fact_at(seq).as_ref().and_then(state_after),
            None => self.open_step(call, id).map(|step| self.state_of(step)),
        };
        state.into_iter().for_each(|state| self.reply(call, id.to_owned(), state));
    }

    fn state_of(&self, step: StepId) -> StepState {
        let call = self.call(step);
        let is_waiting = self.run.steps[&step].waits_for_person()
            || self.run.inside(step, Step::waits_for_person).next().is_some();
        match call.progress {
            _ if is_waiting => StepState::Waiting,
            CallProgress::Sent(_) if call.local().is_some() => {
                let is_budgeted = self.calls_a_model(&self.run.steps[&step]);
                let budget = is_budgeted.then(|| self.budget_left(step)).flatten();
                StepState::Started { attempt: call.attempt(), budget }
            }
            _ => StepState::Pending,
        }
    }

    /// Tells the worker of a call about one of its steps, if the call is in flight.
    fn reply(&mut self, call: StepId, id: String, state: StepState) {
        let secrets = match &state {
            _ if self.run.secrets.is_empty() => Vec::new(),
            StepState::Succeeded(output) => self.run.secrets.among(&[output.text()]),
            StepState::Failed(error) => self.run.secrets.among(&[&error.message]),
            _ => Vec::new(),
        };
        let Some(flight) = self.run.steps.get(&call).and_then(|step| step.flight()) else { return };
        let reply = StepReply { id, worker: flight.worker.clone(), state, secrets };
        let attempt = self.run.attempt(call, self.call(call));
        self.send_control(attempt, Directive::Step(Box::new(reply)));
    }

    fn reply_about(&mut self, step: StepId, state: StepState) {
        let step = &self.run.steps[&step];
        if let Some((call, link)) = step.parent.zip(step.link()) {
            self.reply(call, link.id.clone(), state);
        }
    }

    /// Does what a fact that is about to be recorded means for inner steps.
    pub(super) fn before_inner_steps_change(&mut self, fact: &Fact) {
        match fact {
            Fact::AttemptFailed { step, error, .. } => self.cut_off_steps(*step, &error.message),
            Fact::AttemptLost { step, reason, .. } => self.cut_off_steps(*step, reason),
            Fact::StepSucceeded { step, .. } | Fact::StepFailed { step, .. } => {
                let closing = &self.run.steps[step];
                // The agent has its own result already. With secrets, its worker must learn of them.
                let is_own = closing.is_local() && closing.flight().is_some();
                match closing.link().and_then(|_| state_after(fact)) {
                    Some(StepState::Succeeded(_)) if is_own && self.run.secrets.is_empty() => {
                        self.reply_about(*step, StepState::Accepted)
                    }
                    Some(state) => self.reply_about(*step, state),
                    None => {}
                }
            }
            Fact::RequestOpened { step, .. } => {
                for around in self.run.lineage(*step).collect::<Vec<_>>() {
                    self.reply_about(around, StepState::Waiting);
                }
            }
            _ => {}
        }
    }
}

fn is_reply(effect: &Effect, id: &str) -> bool {
    let Effect::Tell(control) = effect else { return false };
    matches!(&control.directive, Directive::Step(reply) if reply.id == id)
}

fn state_after(fact: &Fact) -> Option<StepState> {
    match fact {
        Fact::StepSucceeded { output, .. } => Some(StepState::Succeeded(output.clone())),
        Fact::StepFailed { error, .. } => Some(StepState::Failed(error.clone())),
        _ => None,
    }
}

fn same_as_recorded(asked: &InnerStep, name: &str, recorded: &str) -> Result<(), StepError> {
    if fingerprint(&asked.name, asked.local.is_some(), &asked.input) == recorded {
        return Ok(());
    }
    Err(belay_protocol::inner::divergence(Some(&asked.name), name))
}
