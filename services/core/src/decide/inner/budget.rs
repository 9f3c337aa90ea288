//! The `budget` of a contract, which holds for the model calls among the inner steps of one call.

use belay_protocol::{BudgetLeft, Code, StepError, Usage};
use belay_spec::CallBudget;

use crate::decide::Decider;
use crate::{Fact, StepId};

impl Decider<'_> {
    /// Returns each call at or around a step that has a budget, with what it has spent.
    pub(in crate::decide) fn budgets_around(
        &self,
        step: StepId,
    ) -> impl Iterator<Item = (StepId, &CallBudget, Usage)> {
        self.run.lineage(step).filter_map(|id| {
            let call = self.run.steps.get(&id)?.as_call()?;
            let usage = call.inner.as_ref()?.usage;
            Some((id, self.agent(&call.agent).contract.budget.as_ref()?, usage))
        })
    }

    /// Describes the part of a call's budget that has no room for one more model call.
    fn spent_part(&self, call: StepId, budget: &CallBudget, usage: Usage) -> Option<String> {
        let in_flight = self.run.inside(call, |it| it.flight().is_some() && self.calls_a_model(it));
        let steps = usage.steps.saturating_add(in_flight.count() as u32);
        let left = left_of(budget, usage);
        if budget.steps.is_some_and(|most| steps >= most.get()) {
            Some(format!("{} steps", budget.steps?))
        } else if left.tokens.is_some_and(|tokens| tokens <= 0) {
            Some(format!("{} tokens", budget.tokens?))
        } else {
            left.cost.filter(|cost| *cost < 1e-9).and(budget.cost).map(|it| format!("{it} in cost"))
        }
    }

    /// Gives the error for the innermost budget of a call that is spent.
    pub(in crate::decide) fn spent_call_budget(&self, step: StepId) -> Option<StepError> {
        self.budgets_around(step).filter(|(call, ..)| *call != step).find_map(
            |(call, budget, usage)| {
                let spent = self.spent_part(call, budget, usage)?;
                let agent = &self.call(call).agent;
                Some(
                    Code::BudgetExceeded
                        .error(format!("`{agent}` has spent its budget of {spent}")),
                )
            },
        )
    }

    /// Returns what each call around a step has left.
    pub(in crate::decide) fn call_budgets_left(&self, step: StepId) -> Vec<BudgetLeft> {
        self.budgets_around(step).map(|(_, budget, usage)| left_of(budget, usage)).collect()
    }

    /// Renews each budget that would stop a step again as soon as a person has retried it. One of
    /// tokens or cost may also have had too little left to pay for a prompt.
    pub(in crate::decide) fn renew_call_budgets(&mut self, step: StepId) {
        let due = self.budgets_around(step).filter(|(call, budget, usage)| {
            budget.tokens.is_some()
                || budget.cost.is_some()
                || self.spent_part(*call, budget, *usage).is_some()
        });
        for step in due.map(|(call, ..)| call).collect::<Vec<_>>() {
            self.emit(step, Fact::AllowanceRenewed { step });
        }
    }
}

fn left_of(budget: &CallBudget, usage: Usage) -> BudgetLeft {
    let most_tokens = budget.tokens.map(|tokens| tokens.get().min(i64::MAX as u64) as i64);
    let tokens = most_tokens.map(|most| most - usage.tokens);
    BudgetLeft { tokens, cost: budget.cost.map(|most| most - usage.cost) }
}
