//! Plays the inner steps of a mocked call, as its agent and its worker would.

use belay_protocol::Outcome;
use belay_protocol::inner::{
    AttemptEnd, DEFAULT_RETRIES, InnerStep, LocalStep, StepOutcome, StepReport, StepState,
};
use belay_spec::plan::Agent;
use belay_spec::{Mock, MockStep, SideEffect};

use super::mocked_error::error_outcome;

const WORKER: &str = "test";

/// Returns the report that asks for the step at `index`, or None after the last.
pub(super) fn ask(mock: &Mock, index: usize) -> Option<Outcome> {
    let step = mock.steps.get(index)?;
    let local = step.invoke.is_none().then_some(LocalStep {
        irreversible: step.effect == SideEffect::Irreversible,
        approval: step.approval,
        uses_model: step.uses_model,
        max_retries: DEFAULT_RETRIES,
    });
    let id = index.to_string();
    let name = step.invoke.clone().or(step.name.clone()).unwrap_or_default();
    let input = step.input.clone().into();
    let asked = Some(InnerStep { id: id.clone(), name, input, local, traceparent: None });
    Some(report(StepReport { id, asked, ..StepReport::default() }))
}

/// Returns what the call reports on hearing how the step at `index` stands, other than its success.
pub(super) fn react(
    step: &MockStep,
    index: usize,
    state: StepState,
    agent: &Agent,
) -> Result<Option<Outcome>, String> {
    Ok(match state {
        StepState::Started { attempt, .. } => {
            let outcome = outcome(step, agent)?;
            let end = Some(AttemptEnd { attempt, outcome, usage: None, retry_after_ms: None });
            Some(report(StepReport { id: index.to_string(), end, ..StepReport::default() }))
        }
        StepState::Waiting => Some(Outcome::Suspended { running: Vec::new(), is_hasty: false }),
        StepState::Failed(error) => Some(Outcome::Fault(error)),
        StepState::Pending | StepState::Accepted | StepState::Succeeded(_) => None,
    })
}

/// Checks that a step is one that its agent could ask for.
pub(super) fn check(step: &MockStep, agent: &Agent) -> Result<(), String> {
    let caller = &agent.contract.name;
    let has_options = step.effect != SideEffect::Repeatable || step.approval || step.uses_model;
    match (&step.invoke, &step.name) {
        (Some(name), None) if !agent.contract.invokes.contains(name) => {
            Err(format!("`{caller}` does not list `{name}` under `invokes`"))
        }
        (Some(name), None) if has_options || step.output.is_some() || step.error.is_some() => {
            Err(format!("`{name}` is invoked, so its contract and its own mocks describe it"))
        }
        (Some(_), None) => Ok(()),
        (None, Some(_)) if step.effect == SideEffect::Reversible => {
            Err("only an invoked contract can be reversible".to_owned())
        }
        (None, Some(_)) => outcome(step, agent).map(drop),
        _ => Err("a step needs either `name` or `invoke`".to_owned()),
    }
}

fn outcome(step: &MockStep, agent: &Agent) -> Result<StepOutcome, String> {
    match (&step.output, &step.error) {
        (Some(output), None) => Ok(StepOutcome::Result(output.clone().into())),
        (None, Some(label)) => match error_outcome(label, agent)? {
            Outcome::Error { code, message } => Ok(StepOutcome::Declared { code, message }),
            Outcome::Fault(fault) => Ok(StepOutcome::Fault(fault)),
            _ => unreachable!("an error is declared, or is a fault"),
        },
        _ => Err("a step needs either `output` or `error`".to_owned()),
    }
}

fn report(report: StepReport) -> Outcome {
    Outcome::Steps { worker: WORKER.to_owned(), reports: vec![report] }
}
