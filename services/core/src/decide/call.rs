//! Calling an agent: attempts, then retries, fallbacks and a stale result.

use belay_protocol::json::digest;
use belay_protocol::{Code, Json, Millis, Quarantine, StepError, Task, TraceParent};
use belay_spec::plan::Agent;
use belay_spec::{Backoff, SideEffect};

use super::approval::ApprovalState;
use super::place::flow_id;
use super::{Decider, Effect, poison, within_limits};
use crate::run::{CallProgress, CallStep, ROOT};
use crate::{Fact, StepId};

const FIRST_BACKOFF_MS: Millis = 200;
const LONGEST_BACKOFF_MS: Millis = 60_000;
const LONGEST_RETRY_AFTER_MS: Millis = 3_600_000;

impl<'a> Decider<'a> {
    pub(super) fn call(&self, step: StepId) -> &CallStep {
        self.run.steps[&step].as_call().expect("the step is a call")
    }

    pub(super) fn agent(&self, name: &str) -> &'a Agent {
        &self.plan.agents[name]
    }

    pub(super) fn drive_call(&mut self, step: StepId) {
        if let Some(options) = self.call(step).local() {
            return self.drive_local(step, options);
        }
        if self.suspend_for_steps(step) {
            return;
        }
        match &self.call(step).progress {
            CallProgress::Sent(_) | CallProgress::Queued(_) => {}
            CallProgress::BackingOff { due_ms } if *due_ms > self.now_ms => {}
            CallProgress::Ready
            | CallProgress::Suspended
            | CallProgress::Lost
            | CallProgress::BackingOff { .. } => self.attempt(step),
            CallProgress::Failed(error) => self.recover(step, error.clone()),
        }
    }

    pub(super) fn attempt(&mut self, step: StepId) {
        let call = self.call(step);
        let agent = self.agent(&call.agent);
        let contract = &agent.contract;
        if contract.uses_model && self.must_queue(step) {
            return;
        }
        // The first agent's defaults went in when the step opened.
        let has_defaults = call.agent == call.first_agent && call.undoes.is_none();
        let input = call.input.clone();
        let input = if has_defaults { input } else { agent.input.with_defaults(input) };
        if let Err(cause) = agent.input.validate(&input) {
            let cause = format!("the input breaks the contract of `{}`: {cause}", contract.name);
            return self.fail(step, Code::InvalidInput.error(cause));
        }
        if let Err(error) = self.check_permission(step, &input) {
            return self.fail(step, error);
        }
        if let Some(error) = poison::give_up_error(call) {
            return self.fail(step, error);
        }
        let approval = self.approval_state(step, &input);
        if let ApprovalState::GivenFor(changed) = approval {
            return self.change_call(step, changed);
        }
        let hold = self.hold_of_call(step);
        // A fallback may need no approval, so an open circuit must not lead around this one.
        // An open circuit lets one trial through, which a call that must wait would waste.
        if let Some(agent) = self.next_fallback(step)
            && approval == ApprovalState::Cleared
            && self.call(step).inner.is_none()
            && hold.is_none()
            && self.world.circuit_is_open(contract)
        {
            return self.emit(step, Fact::FallbackTaken { step, agent });
        }
        let owning_agent = self.run.owning_agent(step);
        let is_budgeted = self.calls_a_model(&self.run.steps[&step]);
        // A model turn was counted against the budget when it opened, and must not count twice.
        let spent = is_budgeted.then(|| self.spent_budget(step, owning_agent.is_none()));
        if let Some(error) = spent.flatten() {
            return self.fail(step, error);
        }
        let budget = is_budgeted.then(|| self.budget_left(step)).flatten().map(Box::new);
        let input = owning_agent.map_or(input, |agent| self.prompt(agent));
        let workspace = contract.workspace.then(|| Json::of(&self.run.flow_of(ROOT).1.workspace));
        // Parallel branches can each keep the workspace within the limit, and together exceed it.
        let fits = |workspace| within_limits("the workspace", workspace, self.world);
        if let Some(Err(error)) = workspace.as_ref().map(fits) {
            return self.fail(step, error);
        }
        if self.doubt_after_restore(step) {
            return;
        }
        if approval == ApprovalState::Needed {
            return self.request_approval(step, &input);
        }
        if let Some(hold) = hold {
            return self.queue_call(step, hold);
        }
        self.world.note_attempt(&contract.name);

        let call = self.call(step);
        let attempt = call.attempt() + 1;
        let effect = contract.effect;
        let fresh = call.is_reset;
        let compensator = contract.compensate.clone().filter(|_| call.undoes.is_none());
        self.emit(step, Fact::AttemptStarted { step, attempt, effect, compensator });
        let call = self.call(step);
        let quarantine = poison::quarantine(call);
        let invoker = call.link.as_ref().and_then(|link| link.traceparent.as_ref());
        let invoker = invoker.and_then(|text| TraceParent::parse(text.as_bytes()));
        let task = Task {
            sensitive: self.redaction_rules(call, &input, workspace.as_ref()),
            attempt: self.run.attempt(step, call),
            caller: flow_id(self.run, self.run.flow_of(step).0),
            input,
            checkpoint: call.checkpoint.clone(),
            previous_error: call.previous_error.clone(),
            traceparent: self.run.span_at(self.run.seq).into(),
            parent_span: invoker.map(|it| it.span_id).or_else(|| self.enclosing_agent_span(step)),
            recorded_steps: self.recorded_steps(step),
            retried_steps: call.inner.iter().flat_map(|it| it.retried.iter().cloned()).collect(),
            is_tool: owning_agent.is_none() && self.run.is_in_an_agent(&self.run.steps[&step]),
            timeout_ms: contract.timeout.ms,
            needs_claim: effect == SideEffect::Irreversible,
            alone: call.alone || quarantine == Some(Quarantine::Isolated),
            quarantine,
            stream: self.stream_position(step),
            fresh,
            checks_code: self.run.supersedes.is_some(),
            workspace,
            budget,
        };
        self.decision.effects.push(Effect::Send(task));
    }

    /// Checks a call against the roles around it. No role forbids an undo, which is Belay's own
    /// call.
    pub(super) fn check_permission(&self, step: StepId, input: &Json) -> Result<(), StepError> {
        let call = self.call(step);
        let verdict = call.undoes.is_none().then(|| self.check_roles(step, &call.agent, input));
        verdict.unwrap_or(Ok(())).map_err(|cause| Code::InvalidInput.error(cause))?;
        self.check_repository(step, input)
    }

    fn recover(&mut self, step: StepId, error: StepError) {
        let call = self.call(step);
        let agent = self.agent(&call.agent);
        if !agent.is_transient(&error) {
            self.fail(step, error);
        } else if call.retries < agent.contract.max_retries {
            self.schedule_retry(step);
        } else if self.stop_inner_steps(step) {
            // The call comes here again once they have stopped.
        } else if let Some(agent) = self.next_fallback(step) {
            self.emit(step, Fact::FallbackTaken { step, agent });
        } else if let Some(output) = self.stale_output(step) {
            self.emit(
                step,
                Fact::StepSucceeded { step, output, stale: true, reuse_key: None, code_hash: None },
            );
        } else {
            self.fail(step, error);
        }
    }

    pub(super) fn schedule_retry(&mut self, step: StepId) {
        let call = self.call(step);
        let backoff = self.agent(&call.agent).contract.retry_backoff;
        let pause = backoff_ms(backoff, call.retries, &self.run.key(step));
        let asked = self.retry_after.filter(|(asking_step, _)| *asking_step == step);
        let pause = pause.max(asked.map_or(0, |(_, ms)| ms.min(LONGEST_RETRY_AFTER_MS)));
        self.emit(step, Fact::RetryScheduled { step, due_ms: self.now_ms + pause });
    }

    /// No agent takes over from one whose inner steps have had a side effect.
    pub(super) fn next_fallback(&self, step: StepId) -> Option<String> {
        let call = Some(self.call(step)).filter(|call| !call.has_inner_effect())?;
        let fallbacks = &self.agent(&call.first_agent).contract.fallback;
        let tried = fallbacks.iter().rposition(|name| *name == call.agent);
        fallbacks.get(tried.map_or(0, |index| index + 1)).cloned()
    }

    /// Returns the key to file this call's output under, if its contract has `stale_ok`.
    pub(super) fn reuse_key(&self, step: StepId) -> Option<String> {
        let call = self.call(step);
        let contract = &self.agent(&call.first_agent).contract;
        contract.stale_ok.map(|_| reuse_key(&contract.name, &call.input))
    }

    fn stale_output(&mut self, step: StepId) -> Option<Json> {
        let call = Some(self.call(step)).filter(|call| !call.has_inner_effect())?;
        let agent = self.agent(&call.first_agent);
        let (output, at_ms) = self.world.last_good(&self.reuse_key(step)?)?;
        // The output may date from another version of the contract.
        let fits = agent.output.validate(&output).is_ok();
        (fits && self.now_ms - at_ms <= agent.contract.stale_ok?.ms).then_some(output)
    }
}

pub(super) fn reuse_key(agent: &str, input: &Json) -> String {
    digest(&[agent, &input.digest()])
}

/// Returns the pause before a retry. Its jitter of up to a quarter comes from the key, so that runs
/// spread out and a replay agrees.
fn backoff_ms(backoff: Backoff, retries: u32, key: &str) -> Millis {
    match backoff {
        Backoff::Fixed(pause) => pause.ms,
        Backoff::Exponential => {
            let pause = (FIRST_BACKOFF_MS << retries.min(16)).min(LONGEST_BACKOFF_MS);
            let noise = blake3::hash(key.as_bytes()).as_bytes()[retries as usize % 32];
            pause + pause * Millis::from(noise) / 1024
        }
    }
}
