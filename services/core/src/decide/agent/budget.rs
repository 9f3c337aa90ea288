//! Budgets of steps, tokens and cost. An agent spends from its own budget and from each one around it.
//!
//! What a model call costs is known only afterwards. So a call in flight has a step set aside for
//! it, and all the calls under a budget of tokens or cost take turns, however they are nested.

use belay_protocol::{BudgetLeft, Code, Millis, ModelUsage, StepError};
use belay_spec::units::Duration;

use crate::decide::Decider;
use crate::run::{CallProgress, Conversation, Stage, Step, StepKind};
use crate::{Fact, StepId};

impl Conversation {
    fn steps_left(&self) -> usize {
        self.allowance().steps.saturating_sub(self.usage.steps - self.usage_before.steps) as usize
    }

    fn tokens_left(&self) -> Option<i64> {
        Some(self.allowance().tokens? - (self.usage.tokens - self.usage_before.tokens))
    }

    fn cost_left(&self) -> Option<f64> {
        Some(self.allowance().cost? - (self.usage.cost - self.usage_before.cost))
    }

    /// Tells whether it has a budget of tokens or cost.
    fn is_metered(&self) -> bool {
        self.allowance().tokens.is_some() || self.allowance().cost.is_some()
    }

    /// Describes the budget that is spent, or that has fewer steps left than are needed.
    fn spent(&self, now_ms: Millis, steps_needed: usize) -> Option<String> {
        let allowance = self.allowance();
        if steps_needed > self.steps_left() {
            Some(format!("{} steps", allowance.steps))
        } else if self.tokens_left().is_some_and(|left| left <= 0) {
            Some(format!("{} tokens", allowance.tokens?))
        } else if self.cost_left().is_some_and(|left| left < 1e-9) {
            Some(format!("{} in cost", allowance.cost?))
        } else {
            let time = Duration { ms: allowance.time_ms? };
            self.clock.is_spent(now_ms).then(|| time.to_string())
        }
    }
}

impl Decider<'_> {
    /// Gives the error for the innermost budget that is spent. A call that is already counted
    /// needs no further step.
    pub(in crate::decide) fn spent_budget(
        &self,
        step: StepId,
        needs_step: bool,
    ) -> Option<StepError> {
        if let Some(error) = self.spent_call_budget(step) {
            return Some(error);
        }
        self.run.agents_around(step).enumerate().find_map(|(depth, (id, agent))| {
            let whose = if depth == 0 { "the agent" } else { "the agent that called this one" };
            let spent =
                agent.spent(self.now_ms, if needs_step { self.steps_needed(id) } else { 0 })?;
            Some(Code::BudgetExceeded.error(format!("{whose} has spent its budget of {spent}")))
        })
    }

    /// Counts one more call, and those in flight that are charged only when they report.
    fn steps_needed(&self, agent: StepId) -> usize {
        1 + self.run.inside(agent, |step| self.owes_a_step(step)).count()
    }

    /// A turn is counted as it opens.
    fn owes_a_step(&self, step: &Step) -> bool {
        step.flight().is_some() && self.calls_a_model(step) && !step.is_turn()
    }

    /// An undo must go ahead whatever it costs. A call with inner steps is charged through those.
    pub(in crate::decide) fn calls_a_model(&self, step: &Step) -> bool {
        !step.is_undo()
            && step.as_call().is_some_and(|call| match call.local() {
                Some(options) => options.uses_model,
                None => call.inner.is_none() && self.agent(&call.agent).contract.uses_model,
            })
    }

    /// A call that reports no tokens, as when it is cut off or times out, was a step all the same.
    pub(in crate::decide) fn count_silent_call(&mut self, step: StepId) {
        let has_budget = || {
            self.run.agents_around(step).next().is_some()
                || self.budgets_around(step).next().is_some()
        };
        if self.owes_a_step(&self.run.steps[&step]) && has_budget() {
            let spend = ModelUsage { model: "unknown".to_owned(), ..ModelUsage::default() };
            self.emit(step, Fact::TokensSpent { step, spend });
        }
    }

    /// Gives the least that any enclosing agent has left, or None if tokens and cost are unlimited.
    pub(in crate::decide) fn budget_left(&self, step: StepId) -> Option<BudgetLeft> {
        let agents = || self.run.agents_around(step).map(|(_, agent)| agent);
        let mut all = self.call_budgets_left(step);
        all.extend(
            agents().map(|it| BudgetLeft { tokens: it.tokens_left(), cost: it.cost_left() }),
        );
        let tokens = all.iter().filter_map(|left| left.tokens).min();
        let cost = all.iter().filter_map(|left| left.cost).reduce(f64::min);
        Some(BudgetLeft { tokens, cost }).filter(|left| *left != BudgetLeft::default())
    }

    /// Tells whether a call or an agent is ready to ask a model, and must let those under way finish.
    pub(in crate::decide) fn must_queue(&self, step: StepId) -> bool {
        self.wants_a_model(&self.run.steps[&step])
            && self.run.agents_around(step).any(|(id, agent)| self.is_full(id, agent))
    }

    /// A call is under way through its retries, but not while it waits for a person.
    fn is_full(&self, id: StepId, agent: &Conversation) -> bool {
        let is_under_way = |step: &Step| {
            !step.as_call().is_some_and(|call| call.is_idle())
                && step.request.is_none()
                && self.calls_a_model(step)
                && !self.wants_a_model(step)
        };
        (agent.is_metered() || self.steps_needed(id) > agent.steps_left())
            && self.run.inside(id, is_under_way).next().is_some()
    }

    fn wants_a_model(&self, step: &Step) -> bool {
        step.request.is_none()
            && match &step.kind {
                StepKind::Agent(agent) => agent.stage == Stage::Ready && !agent.awaits_thread(),
                StepKind::Call(call) => {
                    call.progress == CallProgress::Ready
                        && self.calls_a_model(step)
                        && !step.is_turn()
                        && !call.is_idle()
                }
                _ => false,
            }
    }

    /// Nudges the oldest step inside the agent that need queue no longer. Its move nudges the next.
    pub(super) fn serve_queue(&mut self, agent: StepId) {
        if self.run.agents_around(agent).any(|(id, agent)| self.is_full(id, agent)) {
            return;
        }
        let next = (self.run.inside(agent, |step| self.wants_a_model(step)))
            .find(|id| !self.run.is_being_unwound(*id) && !self.must_queue(*id));
        self.touched.extend(next);
    }

    /// A person's retry renews the budget of the step if it is an agent, and of each enclosing
    /// agent that would stop it again at once.
    pub(in crate::decide) fn renew_allowances(&mut self, step: StepId, was_over_budget: bool) {
        let is_spent =
            |id, agent: &Conversation| agent.spent(self.now_ms, self.steps_needed(id)).is_some();
        // If no budget is spent, one had too little left to pay for the prompt.
        let was_short =
            was_over_budget && !self.run.agents_around(step).any(|(id, it)| is_spent(id, it));
        let due = self.run.agents_around(step).filter(|(id, agent)| {
            *id == step || is_spent(*id, agent) || (was_short && agent.is_metered())
        });
        for step in due.map(|(id, _)| id).collect::<Vec<_>>() {
            self.emit(step, Fact::AllowanceRenewed { step });
        }
    }
}
