//! A workflow moves from state to state.

use belay_protocol::{Code, StepError};
use belay_spec::expr::Scope;
use belay_spec::plan::State;
use belay_spec::{End, Plan};

use super::place::{scope_of, state_of};
use super::{Decider, checked_input, within_limits};
use crate::event::PendingOutcome;
use crate::run::{FlowPhase, ROOT};
use crate::{Fact, Run, Status, StepId};

impl Decider<'_> {
    pub(super) fn drive_flow(&mut self, step: StepId) {
        let flow = self.run.flow_of(step).1;
        let Some(state) = state_of(self.plan, flow) else { return self.begin_flow(step) };
        match (&flow.phase, state.end) {
            (FlowPhase::Fresh | FlowPhase::Acting, _) => {}
            (FlowPhase::Entered, _) if state.action.is_some() => self.open(step, None),
            (FlowPhase::Failed(error), _) => {
                let handler = state.handler(error).expect("an unhandled error waits at its step");
                self.enter(step, &state.handlers[handler].target, Some(error.clone()));
            }
            // The next decision goes on from here, and reads the clock then.
            (_, None) if !self.has_room_for_a_state() => {}
            _ => self.leave(step, state),
        }
    }

    fn leave(&mut self, step: StepId, state: &State) {
        if state.reads_the_clock() {
            self.read_clock_to_leave(step);
        }
        if let Some(end) = state.end {
            return self.end_flow(step, state, end);
        }
        match choose_target(state, &scope_of(self.run, step)) {
            Ok(target) => self.enter(step, target, None),
            Err(error) => self.get_stuck(step, error),
        }
    }

    fn has_room_for_a_state(&self) -> bool {
        self.states_left > 0 && self.bytes_left > 0
    }

    fn begin_flow(&mut self, step: StepId) {
        if self.run.next_step == ROOT + 1 && self.hold_run() {
            return;
        }
        if step != ROOT {
            self.note_subject_of_child(step);
        }
        let flow = self.run.flow_of(step).1;
        let machine = &self.plan.workflows[&flow.workflow];
        // The root's input was checked before it became a run.
        let check = || {
            let input = checked_input(self.plan, &flow.workflow, flow.input.clone(), self.world)?;
            let verdict = self.check_roles(step, &flow.workflow, &input);
            verdict.map_err(|cause| Code::InvalidInput.error(cause))
        };
        match (step != ROOT).then(check) {
            Some(Err(error)) => self.fail(step, error),
            _ => self.enter(step, &machine.initial, None),
        }
    }

    fn enter(&mut self, step: StepId, state: &str, error: Option<StepError>) {
        let flow = self.run.flow_of(step).1;
        let max_steps = self.plan.workflows[&flow.workflow].max_steps;
        if flow.entered >= max_steps {
            let cause = format!("the run has entered {max_steps} states, which is its `max_steps`");
            self.get_stuck(step, Code::BudgetExceeded.error(cause));
        } else if self.has_room_for_a_state() {
            self.states_left -= 1;
            self.emit(step, Fact::StateEntered { step, state: state.to_owned(), error });
        }
    }

    fn end_flow(&mut self, step: StepId, state: &State, end: End) {
        let scope = scope_of(self.run, step);
        let output = (state.output.json(&scope))
            .map_err(StepError::from)
            .and_then(|output| within_limits("the output", &output, self.world).map(|()| output));
        match (output, end) {
            (Err(error), _) => self.get_stuck(step, error),
            (Ok(output), End::Succeeded) => {
                self.conclude(
                    step,
                    PendingOutcome { output, ..PendingOutcome::new(Status::Succeeded) },
                );
            }
            (Ok(output), End::Failed) => {
                let (workflow, state) = self.run.workflow_and_state(step);
                let cause = format!("`{workflow}` ended in `{state}`, with {}", output.text());
                let of_child = (step != ROOT).then(|| Code::ChildFailed.error(cause));
                let error = scope.variables.error.cloned().or(of_child);
                self.unwind(
                    step,
                    PendingOutcome { output, error, ..PendingOutcome::new(Status::Failed) },
                );
            }
        }
    }
}

/// Returns the target of the first transition whose condition holds.
pub(super) fn choose_target<'p>(state: &'p State, scope: &Scope) -> Result<&'p str, StepError> {
    choose_transition(state, scope).map(|index| state.transitions[index].target.as_str())
}

fn choose_transition(state: &State, scope: &Scope) -> Result<usize, StepError> {
    for (index, transition) in state.transitions.iter().enumerate() {
        let holds = transition.cond.as_ref().map_or(Ok(true), |cond| cond.holds(scope));
        if holds? {
            return Ok(index);
        }
    }
    Err(Code::NoTransition.error(format!("no transition of `{}` holds", scope.variables.state)))
}

/// Returns the index of the transition that a workflow takes from its state now, or for an error
/// the index of its `on_error` handler. Workflow tests measure their coverage by it.
pub fn route_index(
    run: &Run,
    plan: &Plan,
    flow_step: StepId,
    error: Option<&StepError>,
) -> Option<usize> {
    let state = state_of(plan, run.flow_of(flow_step).1)?;
    match error {
        Some(error) => state.handler(error),
        None => choose_transition(state, &scope_of(run, flow_step)).ok(),
    }
}
