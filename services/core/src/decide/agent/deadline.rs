//! Stops an agent whose budget of time is spent.

use belay_protocol::Directive;
use belay_spec::SideEffect;

use crate::decide::Decider;
use crate::event::PendingOutcome;
use crate::run::{Step, StepKind};
use crate::{Fact, StepId};

impl Decider<'_> {
    /// Ends all inside the agent that can be ended safely. A tool with a side effect is left to
    /// finish, and so is a workflow that has begun an irreversible step.
    pub(super) fn run_out_of_time(&mut self, agent: StepId) {
        self.emit(agent, Fact::DeadlinePassed { step: agent });
        for id in self.run.inside(agent, |_| true).collect::<Vec<_>>() {
            let Some(step) = self.run.steps.get(&id) else { continue };
            if step.is_undo() || step.unwinding.is_some() || self.run.is_being_unwound(id) {
                continue;
            }
            let Some(error) = self.spent_budget(id, false) else { continue };
            let is_a_tool = self.run.is_in_an_agent(step);
            match &step.kind {
                StepKind::Flow(_) if is_a_tool && !self.has_begun_irreversible(id) => {
                    self.unwind(id, PendingOutcome::failed(error))
                }
                // Its next model call is refused, so it ends soon, and with no step cut off.
                StepKind::Call(call) if call.inner.is_some() => {}
                StepKind::Call(call) if is_a_tool && call.effect == SideEffect::Repeatable => {
                    if step.flight().is_some() {
                        self.send_control(self.run.attempt(id, call), Directive::Stop);
                        self.count_silent_call(id);
                    }
                    self.emit(id, Fact::StepFailed { step: id, error });
                }
                _ => {}
            }
        }
    }

    fn has_begun_irreversible(&self, flow: StepId) -> bool {
        let is_irreversible =
            |step: &Step| step.as_call().is_some_and(|it| it.effect == SideEffect::Irreversible);
        self.run.steps[&flow].irreversible_agent.is_some()
            || self.run.inside(flow, is_irreversible).next().is_some()
    }
}
