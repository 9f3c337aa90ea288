//! A run's side of keys, priorities and pauses: when it begins, and when its calls go.
//!
//! The orchestrator says what must wait, and later releases it. Waiting is no attempt, so it uses
//! no retry and no timeout.

use belay_protocol::Json;
use belay_spec::Plan;
use belay_spec::expr::Scope;

use super::place::scope_of;
use super::{Decider, Effect};
use crate::order::{DEFAULT_PRIORITY, Hold, KeyCommand, KeyNotice, PRIORITIES, key_id};
use crate::{Delivery, Fact, ROOT, Run, StepId};

/// Evaluates a workflow's key for an input as it was sent. It is `None` if the run has no key, or
/// if the input will be rejected for lack of one.
pub fn key_of(plan: &Plan, input: &Json) -> Option<String> {
    let key = plan.root().key.as_ref()?;
    let input = plan.input_schema().map_or(input.clone(), |it| it.with_defaults(input.clone()));
    key.text_unless_null(&Scope::of("", &[("input", input)])).ok().flatten()
}

/// Checks what the key and the priority make of an input, and returns the id of its key.
pub(super) fn check_input(plan: &Plan, input: &Json) -> Result<Option<String>, String> {
    let workflow = plan.root();
    if workflow.key.is_none() && workflow.priority.is_none() {
        return Ok(None);
    }
    let named = [("input", input.clone())];
    let scope = Scope::of("", &named);
    priority_in(plan, &scope)?;
    let key = workflow.key.as_ref().map_or(Ok(None), |key| key.text_unless_null(&scope));
    let key = key.map_err(|cause| format!("the input has no `key`: {cause}"))?;
    Ok(key.map(|key| key_id(plan.workflow(), &key)))
}

/// An expression that fails has no value yet, as when it reads a step that is still to come.
fn priority_in(plan: &Plan, scope: &Scope) -> Result<u32, String> {
    let text = plan.root().priority.as_ref().and_then(|it| it.text_unless_null(scope).ok()?);
    let Some(text) = text else { return Ok(DEFAULT_PRIORITY) };
    let priority = text.parse().ok().filter(|priority| PRIORITIES.contains(priority));
    priority.ok_or_else(|| format!("`priority` must be a whole number from 1 to 9, not {text}"))
}

impl Run {
    /// Gives the command that frees the run's key, or its place in the key's queue.
    pub(super) fn leaving_key(&self) -> Option<Effect> {
        let key = self.key_id()?.to_owned();
        Some(Effect::Deliver(Delivery::to_key(key, &self.id, KeyCommand::Leave)))
    }
}

impl Decider<'_> {
    /// Records what a new run must wait for. A deferred one takes its place in each queue now.
    pub(super) fn admit(&mut self, key: Option<String>, is_deferred: bool) {
        key.into_iter().for_each(|key| self.record(Fact::KeyRequested { key }));
        if is_deferred {
            let hold = self.world.hold_of_run(self.plan.workflow()).unwrap_or(Hold::Busy);
            self.record(Fact::RunQueued { hold });
            self.join_key(true);
        }
    }

    /// Holds back a run that has not begun, if it must wait, and returns whether it must.
    pub(super) fn hold_run(&mut self) -> bool {
        if self.run.awaits_key() {
            self.join_key(false);
            return true;
        }
        let Some(hold) = self.world.hold_of_run(self.plan.workflow()) else { return false };
        if self.run.queueing.hold != Some(hold) {
            self.record(Fact::RunQueued { hold });
        }
        true
    }

    fn join_key(&mut self, is_deferred: bool) {
        if let Some(key) = self.run.key_id() {
            let join =
                Delivery::to_key(key.to_owned(), &self.run.id, KeyCommand::Join { is_deferred });
            self.decision.effects.push(Effect::Deliver(join));
        }
    }

    pub(super) fn hear_key(&mut self, key: &str, notice: KeyNotice) {
        if self.run.key_id() != Some(key) {
            return;
        }
        if notice != KeyNotice::Expected && self.run.awaits_key() {
            self.record(Fact::KeyGranted {});
        }
        if notice != (KeyNotice::Granted { is_deferred: true }) {
            self.wake();
        }
    }

    /// Refuses a new input that the run could not have started with, or that has another key.
    pub(super) fn check_amendment(&self, input: &Json) -> Result<(), String> {
        if check_input(self.plan, input)?
            != check_input(self.plan, &self.run.flow_of(ROOT).1.input)?
        {
            return Err("a run's `key` cannot be amended; cancel the run, and start another".into());
        }
        Ok(())
    }

    /// Does whatever has come due. A pause may be over too, and the run is then no longer at rest.
    pub(super) fn wake(&mut self) {
        self.touched.extend(self.run.steps.keys());
        let paused = self.run.queued_calls().filter(|(.., hold)| *hold == Hold::Paused);
        for step in paused.map(|(step, ..)| step).collect::<Vec<_>>() {
            self.release(step);
        }
    }

    pub(super) fn release_oldest(&mut self, agent: &str) {
        let oldest = self.run.queued_calls().find(|(_, it, _)| *it == agent).map(|(step, ..)| step);
        oldest.into_iter().for_each(|step| self.release(step));
    }

    /// Tries again to start the attempt of a call that is queued.
    pub(super) fn release(&mut self, step: StepId) {
        let is_queued = self.run.steps.get(&step).is_some_and(|step| step.queued().is_some());
        if is_queued && !self.run.is_being_unwound(step) && !self.run.is_suspended() {
            self.attempt(step);
        }
    }

    /// A call that another call has made needs no room, or the two could wait for each other.
    pub(super) fn hold_of_call(&self, step: StepId) -> Option<Hold> {
        let needs_room = !self.run.is_inside_a_call(&self.run.steps[&step]);
        self.world.hold_of_call(step, &self.call(step).agent, needs_room)
    }

    pub(super) fn queue_call(&mut self, step: StepId, hold: Hold) {
        if self.run.steps[&step].queued().map(|(_, hold)| hold) != Some(hold) {
            let agent = self.call(step).agent.clone();
            self.emit(step, Fact::CallQueued { step, agent, hold });
        }
    }

    /// A step's result that is no priority leaves the run's as it was.
    pub(super) fn update_priority(&mut self) {
        if self.plan.root().priority.is_none()
            || self.run.supersedes.is_some()
            || self.run.has_ended()
            || self.decision.events.is_empty()
        {
            return;
        }
        let priority = priority_in(self.plan, &scope_of(self.run, ROOT)).ok();
        if let Some(priority) = priority.filter(|it| *it != self.run.priority()) {
            self.record(Fact::PrioritySet { priority });
        }
    }
}
