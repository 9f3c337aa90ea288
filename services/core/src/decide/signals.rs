//! Which signals a run takes.
//!
//! A signal that comes early is kept. One that comes after its wait has run out of time is refused,
//! since it would otherwise answer a later wait that its sender never saw.

use belay_protocol::{Code, Json};
use belay_spec::Join;
use belay_spec::plan::{Action, ActionKind};

use super::wait::fits;
use super::{Decider, within_limits};
use crate::event::PendingOutcome;
use crate::run::{ROOT, Step, StepKind};
use crate::{Fact, Refusal, StepId};

const MAX_STEERING_BYTES: usize = 8192;
const MAX_BUFFERED_SIGNALS: usize = 1000;

impl<'a> Decider<'a> {
    pub(super) fn signal(&mut self, name: String, value: Json, by: String) -> Result<(), Refusal> {
        self.require_live("signal it")?;
        within_limits("the value", &value, self.world)
            .map_err(|error| Refusal::NotAllowed(error.message))?;
        let waits = self.run.steps.keys().filter(|step| self.awaited_by(**step) == Some(&name));
        let (late, waiting): (Vec<_>, Vec<_>) = waits.partition(|step| self.is_too_late(**step));
        self.check_value(&name, &value, &waiting).map_err(Refusal::NotAllowed)?;
        if waiting.is_empty() && !self.would_steer_next(&name) {
            self.check_buffering(&name, &value, !late.is_empty()).map_err(Refusal::NotAllowed)?;
        }
        self.emit(ROOT, Fact::SignalReceived { name, value, by });
        self.touched.extend(waiting);
        Ok(())
    }

    /// Refuses this step's signal from now on, until the run waits for it again.
    pub(super) fn close_signal_of(&mut self, step: StepId) {
        let name = self.awaited_by(step).filter(|name| !self.run.closed_signals.contains(*name));
        if let Some(name) = name.cloned() {
            self.record(Fact::SignalClosed { name });
        }
    }

    /// Whether it is the clock that ends what is inside this step: a timeout, a spent budget, or a
    /// `sleep` that has won a race.
    pub(super) fn ends_by_the_clock(&self, step: StepId, then: &PendingOutcome) -> bool {
        let winner = self.group(step).and_then(|(group, action)| {
            let ActionKind::Parallel { branches, .. } = action else { return None };
            let won = group.finished.iter().find(|branch| Some(branch.step) == then.spared)?;
            branches.get(&won.branch)
        });
        winner.is_some_and(|action| matches!(action.kind, ActionKind::Sleep { .. }))
            || then.error.iter().any(|it| it.is(Code::Timeout) || it.is(Code::BudgetExceeded))
    }

    fn awaited_by(&self, step: StepId) -> Option<&String> {
        match &self.run.steps[&step].kind {
            StepKind::Wait { signal, .. } => Some(signal),
            _ => None,
        }
    }

    /// Whether a wait's time is up. Its timer may not have fired yet, as when Belay was down.
    fn is_too_late(&self, wait: StepId) -> bool {
        let is_overdue = |step: &Step| match step.kind {
            StepKind::Sleep { due_ms } | StepKind::Wait { due_ms: Some(due_ms), .. } => {
                due_ms < self.now_ms
            }
            _ => false,
        };
        let is_race = |step: &StepId| {
            matches!(self.group(*step), Some((_, ActionKind::Parallel { join: Join::Any, .. })))
        };
        let is_won_by_a_sleep = |race: StepId| {
            let mut branches = self.run.steps.values().filter(|step| step.parent == Some(race));
            branches.any(|step| matches!(step.kind, StepKind::Sleep { .. }) && is_overdue(step))
        };
        let step = &self.run.steps[&wait];
        is_overdue(step)
            || step.waits_for_person()
            || self.run.lineage(wait).filter(is_race).any(is_won_by_a_sleep)
    }

    /// Whether an agent at work is steered by this name, and has no such signal waiting.
    fn would_steer_next(&self, name: &str) -> bool {
        let mut agents = self.run.steps.iter().filter(|(_, step)| step.as_agent().is_some());
        agents.any(|(step, _)| self.conversation(*step).1.steer == name)
            && !self.run.signals.iter().any(|signal| signal.name == name)
    }

    fn check_buffering(&self, name: &str, value: &Json, is_late: bool) -> Result<(), String> {
        if is_late || self.run.closed_signals.contains(name) {
            return Err(format!(
                "the wait for `{name}` has timed out, and the run takes that signal only once it \
                 waits for it again; `belay show` tells what followed"
            ));
        }
        let buffered = self.run.signals.iter().map(|signal| &signal.value);
        let bytes: usize = buffered.chain([value]).map(|value| value.text().len()).sum();
        let max_bytes = self.world.max_value_bytes();
        if self.run.signals.len() >= MAX_BUFFERED_SIGNALS || bytes > max_bytes {
            return Err(format!(
                "a run keeps at most {MAX_BUFFERED_SIGNALS} signals for later, of {max_bytes} bytes in \
                 all; send this one when the run waits for it"
            ));
        }
        Ok(())
    }

    /// Checks a signal against the steps that wait for it now, or if none does, those that may
    /// later.
    fn check_value(&self, name: &str, value: &Json, waiting: &[StepId]) -> Result<(), String> {
        let declared: Vec<_> = (self.actions())
            .filter_map(|action| match &action.kind {
                ActionKind::Wait { signal, schema, .. } => {
                    Some((signal.as_str(), schema.as_deref()))
                }
                ActionKind::Agent(agent) => Some((agent.steer.as_str(), None)),
                _ => None,
            })
            .collect();
        let steers = |it: &Action| matches!(&it.kind, ActionKind::Agent(it) if it.steer == name);
        if value.text().len() > MAX_STEERING_BYTES && self.actions().any(steers) {
            return Err(format!(
                "it stays in every prompt, so keep it to {MAX_STEERING_BYTES} bytes"
            ));
        }
        let schemas: Vec<_> = match waiting {
            [] => declared.iter().filter(|wait| wait.0 == name).map(|wait| wait.1).collect(),
            steps => steps.iter().map(|step| self.signal_schema(*step)).collect(),
        };
        match schemas.into_iter().map(|schema| fits(schema, value)).reduce(Result::or) {
            Some(fits) => fits.map_err(|cause| format!("the value does not fit `{name}`: {cause}")),
            None => Err(format!(
                "this run never waits for a signal `{name}`; {}",
                belay_spec::suggest::choose_among(name, declared.iter().map(|wait| wait.0))
            )),
        }
    }

    fn actions(&self) -> impl Iterator<Item = &'a Action> + use<'a> {
        self.plan.workflows.values().flat_map(|machine| machine.actions())
    }
}
