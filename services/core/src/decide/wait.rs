//! Steps that wait for a time or a signal, and the signals themselves.

use super::place::Place;
use super::{Decider, within_limits};
use crate::event::Ask;
use crate::plan::{Action, ActionKind};
use crate::run::{Kind, Step};
use crate::spec::Join;
use crate::{Code, Fact, Json, Millis, Refusal, RequestKind, Schema, StepId};

const MAX_STEERING_BYTES: usize = 8192;
const MAX_UNTAKEN_SIGNALS: usize = 1000;

/// Since when a sleep or a wait has been able to end, and by which of the kept signals.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ripe {
    since_ms: Millis,
    signal: Option<usize>,
}

impl<'a> Decider<'a> {
    pub(super) fn nudge_wait(&mut self, step: StepId) {
        let Some(ripe) = self.ripeness(step) else {
            let Step { kind: Kind::Wait { .. }, request: None, .. } = *self.run.steps[&step] else {
                return;
            };
            let kind = RequestKind::Signal;
            return self.ask(step, Ask { kind, error: None, suggested_action: None, stuck: false });
        };
        if let Some(rival) = self.earlier_rival(step, ripe) {
            self.touched.insert(step);
            return self.nudge_wait(rival);
        }
        match (&self.run.steps[&step].kind, ripe.signal) {
            (_, Some(index)) => {
                let (schema, value) =
                    (self.signal_schema(step), self.run.signals[index].value.clone());
                self.emit(step, Fact::SignalTaken { step, index: index as u32 });
                self.succeed(
                    step,
                    schema.map_or(value.clone(), |schema| schema.with_defaults(value)),
                );
            }
            (Kind::Wait { signal, .. }, None) => {
                self.fail(step, Code::Timeout.error(format!("no signal `{signal}` came in time")));
            }
            _ => self.succeed(step, Json::null()),
        }
    }

    /// None for a step that must go on waiting, and for any other kind of step.
    fn ripeness(&self, step: StepId) -> Option<Ripe> {
        let (name, due_ms) = match &self.run.steps[&step].kind {
            Kind::Sleep { due_ms } => (None, Some(*due_ms)),
            Kind::Wait { signal, due_ms, .. } => (Some(signal), *due_ms),
            _ => return None,
        };
        let signal = self.run.signals.iter().position(|signal| {
            Some(&signal.name) == name
                && due_ms.is_none_or(|due_ms| signal.at_ms <= due_ms)
                && fits(self.signal_schema(step), &signal.value).is_ok()
        });
        let overdue = due_ms.filter(|due_ms| *due_ms <= self.now_ms);
        Some(Ripe {
            since_ms: signal.map(|index| self.run.signals[index].at_ms).or(overdue)?,
            signal,
        })
    }

    /// After a restart or an amendment, several branches of a race can be ripe at once. The winner
    /// is the one that was ripe first, not the one that is written first.
    fn earlier_rival(&self, step: StepId, ripe: Ripe) -> Option<StepId> {
        let is_race = |id: &StepId| {
            matches!(self.group(*id), Some((_, ActionKind::Parallel { join: Join::Any, .. })))
        };
        let race = self.run.lineage(step).filter(is_race).last()?;
        let may_move =
            |id: &StepId| !self.run.steps[id].waits_for_person() && !self.run.is_being_unwound(*id);
        let rivals = self
            .run
            .steps
            .keys()
            .copied()
            .filter(|id| self.run.lineage(*id).any(|around| around == race));
        let earliest =
            rivals.filter(may_move).filter_map(|id| Some((self.ripeness(id)?, id))).min();
        earliest.filter(|(first, _)| *first < ripe).map(|(_, id)| id)
    }

    pub(super) fn signal_schema(&self, step: StepId) -> Option<&'a Schema> {
        match &Place::of(self.run, step)?.action(self.plan)?.kind {
            ActionKind::Wait { schema, .. } => schema.as_deref(),
            _ => None,
        }
    }

    pub(super) fn signal(&mut self, name: String, value: Json, by: String) -> Result<(), Refusal> {
        self.require_live("signal it")?;
        within_limits("the value", &value, self.world)
            .map_err(|e| Refusal::NotAllowed(e.message))?;
        if self.run.signals.len() >= MAX_UNTAKEN_SIGNALS {
            let cause = format!("the run already keeps {MAX_UNTAKEN_SIGNALS} signals for later");
            return Err(Refusal::NotAllowed(cause));
        }
        let waiting: Vec<_> = (self.run.steps.iter())
            .filter(|(_, step)| matches!(&step.kind, Kind::Wait { signal, .. } if *signal == name))
            .map(|(id, _)| *id)
            .collect();
        self.check_signal(&name, &value, &waiting).map_err(Refusal::NotAllowed)?;
        self.emit(crate::run::ROOT, Fact::SignalReceived { name, value, by });
        self.touched.extend(waiting);
        Ok(())
    }

    /// The value must suit a step that waits for it now, or if none does, one that may later.
    fn check_signal(&self, name: &str, value: &Json, waiting: &[StepId]) -> Result<(), String> {
        let states = self.plan.machines.values().flat_map(|machine| machine.states.values());
        let declared: Vec<_> = (states
            .filter_map(|state| state.action.as_ref())
            .flat_map(Action::tree))
        .filter_map(|action| match &action.kind {
            ActionKind::Wait { signal, schema, .. } => Some((signal.as_str(), schema.as_deref())),
            ActionKind::Agent(agent) => Some((agent.steer.as_str(), None)),
            _ => None,
        })
        .collect();
        let actions = self.plan.machines.values().flat_map(|machine| machine.states.values());
        let mut actions = actions.filter_map(|state| state.action.as_ref()).flat_map(Action::tree);
        let steers =
            actions.any(|it| matches!(&it.kind, ActionKind::Agent(agent) if agent.steer == name));
        if steers && value.text().len() > MAX_STEERING_BYTES {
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
                crate::check::choose_among(name, declared.iter().map(|wait| wait.0))
            )),
        }
    }
}

pub(super) fn fits(schema: Option<&Schema>, value: &Json) -> Result<(), String> {
    schema.map_or(Ok(()), |schema| schema.validate(schema.with_defaults(value.clone()).value()))
}
