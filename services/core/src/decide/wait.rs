//! Steps that wait for a time or a signal.

use belay_protocol::{Code, Json, Millis};
use belay_spec::plan::ActionKind;
use belay_spec::{Join, Schema};

use super::Decider;
use super::place::Place;
use crate::event::Ask;
use crate::run::{Kind, Step};
use crate::{Fact, RequestKind, StepId};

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
                let schema = self.signal_schema(step);
                let value = self.run.signals[index].value.clone();
                self.emit(step, Fact::SignalTaken { step, index: index as u32 });
                self.succeed(
                    step,
                    schema.map_or(value.clone(), |schema| schema.with_defaults(value)),
                );
            }
            (Kind::Wait { signal, .. }, None) => {
                let error = Code::Timeout.error(format!("no signal `{signal}` came in time"));
                self.close_signal_of(step);
                self.fail(step, error);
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
}

pub(super) fn fits(schema: Option<&Schema>, value: &Json) -> Result<(), String> {
    schema
        .map_or(Ok(()), |schema| schema.validate(&schema.with_defaults(value.clone())))
        .map_err(|error| error.to_string())
}
