//! What will and will not be undone if a run is cancelled, or if a request gets some answer.
//!
//! Invariant: no rule of compensation is repeated here. A copy of the run is decided as the real one
//! would be, with each compensation taken to succeed.

use belay_protocol::{Code, Json};
use schemars::JsonSchema;
use serde::Serialize;

use super::effects::{EffectsByCall, effects_of};
use super::steps::apply_all;
use super::{History, HistoryError, RemainingEffect};
use crate::decide::{decide_on, decide_without_plan};
use crate::run::{CallProgress, Step};
use crate::{Answer, AnswerKind, Command, Event, Fact, MemoryWorld, Refusal, Run, Status, StepId};

/// A command that a person is thinking of sending.
#[derive(Clone, Debug)]
pub enum Assumption {
    Cancel,
    Answer { request: Option<String>, answer: AnswerKind },
}

/// What becomes of a run's side effects. Each list has the oldest first.
#[derive(Debug, Serialize, JsonSchema)]
pub struct EffectForecast {
    /// How the run ends once its compensations are done. It is null if the run goes on.
    pub ends_as: Option<Status>,
    /// The calls that have been undone already.
    pub undone: Vec<RemainingEffect>,
    /// The calls that will be undone, if their compensations succeed.
    pub to_undo: Vec<RemainingEffect>,
    /// The calls that will be undone only if an uncertain call of `not_undone` has not happened.
    pub may_undo: Vec<RemainingEffect>,
    /// The side effects that will remain, if the run fails or is cancelled.
    pub not_undone: Vec<RemainingEffect>,
}

/// Why there is no forecast.
#[derive(Debug, thiserror::Error)]
pub enum ForecastError {
    #[error(transparent)]
    History(#[from] HistoryError),
    /// The run would refuse the command.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// A copy of a run, which is decided without any effect.
struct Trial<'a> {
    history: &'a History<'a>,
    run: Run,
    world: MemoryWorld,
}

impl History<'_> {
    /// Tells what becomes of the run's side effects after a command, or else as it stands. It holds
    /// only names from the project's files, which are never sensitive.
    pub fn forecast(&self, assumed: Option<&Assumption>) -> Result<EffectForecast, ForecastError> {
        let run = apply_all(&mut None, self.events)?.clone();
        let before = effects_of(self.events);
        // An irreversible call in flight or in doubt may turn out either way.
        let (ends_as, if_not) = Trial::new(self, &run).play(assumed, false)?;
        let (_, if_so) = Trial::new(self, &run).play(assumed, true)?;

        let mut forecast = EffectForecast {
            ends_as,
            undone: before.undone.values().cloned().collect(),
            to_undo: Vec::new(),
            may_undo: Vec::new(),
            not_undone: Vec::new(),
        };
        for (call, effect) in &if_not.undone {
            if call.0 >= run.next_step || before.undone.contains_key(call) {
                continue;
            }
            let is_certain = if_so.undone.contains_key(call);
            let list = if is_certain { &mut forecast.to_undo } else { &mut forecast.may_undo };
            list.push(effect.clone());
        }
        if matches!(ends_as, Some(Status::Failed | Status::Cancelled)) {
            let left =
                if_so.remaining.into_iter().filter(|(it, _)| !if_not.undone.contains_key(it));
            forecast.not_undone.extend(left.map(|(call, effect)| {
                let uncertain = if_not.remaining.get(&call).is_none_or(|it| it.uncertain);
                RemainingEffect { uncertain, ..effect }
            }));
        }
        Ok(forecast)
    }
}

impl<'a> Trial<'a> {
    fn new(history: &'a History<'a>, run: &Run) -> Self {
        let mut world = MemoryWorld::starting_at(run.updated_at_ms);
        world.history = history.events.to_vec();
        Self { history, run: run.clone(), world }
    }

    /// Goes on until the run ends or needs the result of some other call.
    fn play(
        mut self,
        assumed: Option<&Assumption>,
        doubted_calls_happened: bool,
    ) -> Result<(Option<Status>, EffectsByCall), ForecastError> {
        // A workflow that loops could start and stop new calls without end.
        let rounds = self.run.undoable.len() + self.run.steps.len();
        if let Some(assumed) = assumed.filter(|_| !self.run.has_ended()) {
            self.assume(assumed)?;
        }
        for _ in 0..rounds {
            let open = self.run.steps.keys();
            let endings: Vec<_> =
                open.filter_map(|step| self.ending_of(*step, doubted_calls_happened)).collect();
            if endings.is_empty() {
                break;
            }
            endings.into_iter().try_for_each(|fact| self.record(fact))?;
            self.send(Command::Wake)?;
        }
        let ends_as = self.run.has_ended().then(|| self.run.status());
        Ok((ends_as, effects_of(&self.world.history)))
    }

    fn assume(&mut self, assumed: &Assumption) -> Result<(), ForecastError> {
        let Assumption::Answer { request, answer } = assumed.clone() else {
            return self.send(Command::Cancel { by: String::new(), reason: None });
        };
        let answer = match answer {
            AnswerKind::Output => return self.assume_output(request.as_deref()),
            AnswerKind::Retry => Answer::Retry,
            AnswerKind::Fail => Answer::Fail,
            AnswerKind::Approve => Answer::Approve,
            AnswerKind::Reject => Answer::Reject,
        };
        self.send(Command::Resolve {
            request,
            answer,
            by: String::new(),
            reason: None,
            groups: None,
        })
    }

    /// The output is not known, so this foresees something only where nothing will read it.
    fn assume_output(&mut self, request: Option<&str>) -> Result<(), ForecastError> {
        let is_asked = |step: &Step| {
            step.request.as_ref().is_some_and(|open| request.is_none_or(|id| id == open.id()))
        };
        let Some((&id, step)) = self.run.steps.iter().find(|(_, step)| is_asked(step)) else {
            let cause = "that request is not open, and may have been answered";
            return Err(Refusal::NotAllowed(cause.to_owned()).into());
        };
        if step.is_undo() || self.run.is_being_unwound(id) {
            self.record(succeeded(id))?;
            self.send(Command::Wake)?;
        }
        Ok(())
    }

    /// Gives the fact that ends a compensation, or a call that is being stopped.
    fn ending_of(&self, id: StepId, doubted_calls_happened: bool) -> Option<Fact> {
        let step = &self.run.steps[&id];
        let call = step.as_call()?;
        if !(step.is_undo() || self.run.is_being_unwound(id)) || self.run.has_children(id) {
            return None;
        }
        let is_doubted = call.may_have_happened()
            || matches!(&call.progress, CallProgress::Failed(error) if error.is(Code::InDoubt));
        let succeeds = step.is_undo() || is_doubted && doubted_calls_happened;
        Some(if succeeds { succeeded(id) } else { Fact::StepStopped { step: id } })
    }

    fn record(&mut self, fact: Fact) -> Result<(), HistoryError> {
        let run_id = self.run.id.clone();
        let event = Event { run_id, seq: self.run.seq + 1, at_ms: self.world.now_ms, fact };
        self.run.apply_next(&event).ok_or(HistoryError::Unreadable)?;
        self.world.history.push(event);
        Ok(())
    }

    fn send(&mut self, command: Command) -> Result<(), ForecastError> {
        let decision = match self.history.plan {
            Some(plan) => decide_on(&mut self.run, plan, command, &mut self.world)?,
            None => {
                let cause = "it cannot be loaded";
                decide_without_plan(&mut self.run, cause, command, self.world.now_ms)?
            }
        };
        self.world.history.extend(decision.events);
        Ok(())
    }
}

fn succeeded(step: StepId) -> Fact {
    Fact::StepSucceeded {
        step,
        output: Json::null(),
        stale: false,
        reuse_key: None,
        code_hash: None,
    }
}
