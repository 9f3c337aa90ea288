//! Steps that wait for a time or a signal.

use belay_protocol::{Code, Json, Millis};
use belay_spec::plan::ActionKind;
use belay_spec::{Join, Schema};

use super::Decider;
use super::place::Place;
use crate::event::RequestDetails;
use crate::run::{Step, StepKind};
use crate::{Fact, RequestKind, StepId};

/// Says since when a sleep or a wait has been able to end, and which buffered signal ends it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Readiness {
    since_ms: Millis,
    signal: Option<usize>,
}

impl<'a> Decider<'a> {
    pub(super) fn drive_wait(&mut self, step: StepId) {
        let Some(ready) = self.readiness(step) else {
            let Step { kind: StepKind::Wait { .. }, request: None, .. } = *self.run.steps[&step]
            else {
                return;
            };
            let kind = RequestKind::Signal;
            return self.open_request(
                step,
                RequestDetails { kind, error: None, suggested_action: None, stuck: false },
            );
        };
        if let Some(rival) = self.earlier_rival(step, ready) {
            self.touched.insert(step);
            return self.drive_wait(rival);
        }
        match (&self.run.steps[&step].kind, ready.signal) {
            (_, Some(index)) => {
                let schema = self.signal_schema(step);
                let value = self.run.signals[index].value.clone();
                self.emit(step, Fact::SignalTaken { step, index: index as u32 });
                self.succeed(
                    step,
                    schema.map_or(value.clone(), |schema| schema.with_defaults(value)),
                );
            }
            (StepKind::Wait { signal, .. }, None) => {
                let error = Code::Timeout.error(format!("no signal `{signal}` came in time"));
                self.close_signal_of(step);
                self.fail(step, error);
            }
            _ => self.succeed(step, Json::null()),
        }
    }

    /// Returns `None` for a step that must go on waiting, and for any other kind of step.
    fn readiness(&self, step: StepId) -> Option<Readiness> {
        let (name, due_ms) = match &self.run.steps[&step].kind {
            StepKind::Sleep { due_ms } => (None, Some(*due_ms)),
            StepKind::Wait { signal, due_ms, .. } => (Some(signal), *due_ms),
            _ => return None,
        };
        let signal = self.run.signals.iter().position(|signal| {
            Some(&signal.name) == name
                && due_ms.is_none_or(|due_ms| signal.at_ms <= due_ms)
                && fits(self.signal_schema(step), &signal.value).is_ok()
        });
        let overdue = due_ms.filter(|due_ms| *due_ms <= self.now_ms);
        Some(Readiness {
            since_ms: signal.map(|index| self.run.signals[index].at_ms).or(overdue)?,
            signal,
        })
    }

    /// Finds a branch of the same race that was ready sooner. After a restart or an amendment
    /// several can be ready at once, and the earliest wins, wherever it is written.
    fn earlier_rival(&self, step: StepId, ready: Readiness) -> Option<StepId> {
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
            rivals.filter(may_move).filter_map(|id| Some((self.readiness(id)?, id))).min();
        earliest.filter(|(first, _)| *first < ready).map(|(_, id)| id)
    }

    pub(super) fn signal_schema(&self, step: StepId) -> Option<&'a Schema> {
        match &Place::of(self.run, step)?.action(self.plan)?.kind {
            ActionKind::Wait { schema, .. } => schema.as_deref(),
            _ => None,
        }
    }
}

pub(super) fn fits(schema: Option<&Schema>, value: &Json) -> Result<(), String> {
    schema
        .map_or(Ok(()), |schema| schema.validate(&schema.with_defaults(value.clone())))
        .map_err(|error| error.to_string())
}
