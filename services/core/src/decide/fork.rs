//! A new run that starts with what an earlier one has done, like an incremental build.
//!
//! The fork is decided from its first state like any run, and a step whose address is among those
//! that it inherited finishes at once.

use std::collections::{BTreeMap, HashSet};

use belay_protocol::Json;
use belay_spec::suggest::choose_among;
use belay_spec::{Plan, SideEffect};
use serde::{Deserialize, Serialize};

use super::Decider;
use super::amend::{approval_address, deadline_address, result_address};
use super::place::Place;
use crate::event::Verdict;
use crate::run::{Call, Irreversible, ROOT, Signal};
use crate::{Event, Fact, Run, Secrets, StepId, Work};

/// All that a fork takes from its source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fork {
    pub(crate) source: String,
    pub(crate) from: Option<String>,
    by: String,
    kept: BTreeMap<String, Heirloom>,
    signals: Vec<Signal>,
    irreversible: Vec<Irreversible>,
    secrets: Secrets,
    /// The source was restored from a backup, so it may have done more than it knows.
    #[serde(default)]
    is_restored: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Heirloom {
    /// A result, a deadline, a time, or null for an approval.
    value: Json,
    has_effect: bool,
}

/// What a person asks of a fork.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForkRequest {
    pub id: String,
    /// This state and all after it run again.
    pub from: Option<String>,
    /// A JSON merge patch for the input.
    pub patch: Option<Json>,
}

impl Fork {
    /// With the fork's input. `then` is the source's plan.
    pub fn of(
        history: &[Event],
        (then, today): (&Plan, &Plan),
        request: &ForkRequest,
        by: String,
    ) -> Result<(Self, Json), String> {
        const UNREADABLE: &str = "the run's history cannot be read";
        let states = &today.workflows[today.workflow()].states;
        if let Some(from) = request.from.as_ref().filter(|from| !states.contains_key(*from)) {
            let choices = choose_among(from, states.keys().map(String::as_str));
            return Err(format!("`{}` has no state `{from}`; {choices}", today.workflow()));
        }
        let mut past = history.first().and_then(Run::begin).ok_or(UNREADABLE)?;
        let fork =
            Self { source: past.id.clone(), from: request.from.clone(), by, ..Self::default() };
        let (found, undone, taken, has_reached_from) = Default::default();
        let mut estate = Estate { then, today, fork, found, undone, taken, has_reached_from };
        // The last event of a run clears its state, and has nothing to hand on.
        for event in history[1..].iter().filter(|it| !matches!(it.fact, Fact::RunEnded { .. })) {
            estate.see(&past, event);
            past.advance(event).ok_or(UNREADABLE)?;
        }
        let input = &past.frame(ROOT).1.input;
        request
            .patch
            .iter()
            .try_for_each(|patch| today.check_patch(input, patch))
            .map_err(|error| error.to_string())?;
        let mut input = input.value().clone();
        match request.patch.as_ref().map(Json::value) {
            Some(patch) if patch.is_object() => json_patch::merge(&mut input, patch),
            Some(_) => return Err("the patch must be an object, such as {\"field\": value}".into()),
            None => {}
        }
        let has_ended = history.last().is_some_and(|it| matches!(it.fact, Fact::RunEnded { .. }));
        Ok((estate.settle(past, has_ended), input.into()))
    }
}

/// Gathers a fork from its source's history.
struct Estate<'a> {
    then: &'a Plan,
    today: &'a Plan,
    fork: Fork,
    /// By address, each with its event and its step.
    found: BTreeMap<String, (i64, StepId, Heirloom)>,
    undone: HashSet<StepId>,
    taken: Vec<(i64, Signal)>,
    /// The event at which the source entered the state `from`.
    has_reached_from: Option<i64>,
}

impl Estate<'_> {
    /// Notes `event`, which `run` is about to apply.
    fn see(&mut self, run: &Run, event: &Event) -> Option<()> {
        let call = |step| run.steps.get(step)?.as_call().filter(|call| call.undoes.is_none());
        let is_in_from = || self.fork.from.as_deref() == Some(run.state());
        let (address, step, value, has_effect) = match &event.fact {
            Fact::StateEntered { step: ROOT, state, .. }
                if Some(state) == self.fork.from.as_ref() =>
            {
                self.has_reached_from.get_or_insert(event.seq);
                return None;
            }
            Fact::RunRewound { to_seq, .. } => {
                self.taken.retain(|(seq, _)| seq <= to_seq);
                // Whatever still stands comes up again, and only then is its order known.
                let has_from = self.fork.from.is_some();
                self.found
                    .retain(|_, (seq, _, it)| *seq <= *to_seq || !(has_from || it.has_effect));
                self.has_reached_from.take_if(|seq| *seq > *to_seq);
                return None;
            }
            Fact::StepOpened { work: Work::Undo { of, .. }, .. } => {
                self.undone.insert(*of);
                return None;
            }
            Fact::SignalTaken { index, .. } if !is_in_from() => {
                self.taken.push((event.seq, run.signals.get(*index as usize)?.clone()));
                return None;
            }
            // Like a side effect, a time holds only until the fork goes its own way.
            Fact::ClockRead { address, time_ms, .. } if self.has_reached_from.is_none() => {
                (address.clone(), &ROOT, Json::of(time_ms), true)
            }
            Fact::CallDoubted { step, .. } => {
                let effect = SideEffect::Irreversible;
                return self.note_start(Place::of(run, *step)?, call(step)?, effect);
            }
            Fact::AttemptStarted { step, effect, .. }
            | Fact::EffectCarried { step, effect, .. } => {
                return self.note_start(Place::of(run, *step)?, call(step)?, *effect);
            }
            Fact::StepOpened {
                step,
                parent,
                branch,
                work: Work::Sleep { due_ms } | Work::Wait { due_ms: Some(due_ms), .. },
                ..
            } if !is_in_from() => {
                let place = Place::under(run, *parent, branch.as_deref());
                let address = deadline_address(place, &place.action(self.then)?.kind)?;
                (address, step, Json::of(due_ms), false)
            }
            Fact::StepSucceeded { step, output, stale: false, .. }
                if self.has_reached_from.is_none() =>
            {
                let call = call(step).filter(|call| self.still_holds(call, output))?;
                let address =
                    result_address(Place::of(run, *step)?, &call.first_agent, &call.input);
                let has_effect = self.effects(call).any(|it| it != SideEffect::Repeatable);
                (address, step, output.clone(), has_effect)
            }
            Fact::RequestAnswered { request, answer: Verdict::Approve, .. } if !is_in_from() => {
                let step = run.asker(*request)?;
                let call = call(step).filter(|call| self.is_unchanged(call))?;
                self.effects(call).all(|it| it != SideEffect::Irreversible).then_some(())?;
                (approval_address(Place::of(run, *step)?, call), step, Json::null(), false)
            }
            _ => return None,
        };
        self.found.insert(address, (event.seq, *step, Heirloom { value, has_effect }));
        Some(())
    }

    fn note_start(&mut self, place: Place, call: &Call, effect: SideEffect) -> Option<()> {
        self.effects(call).chain([effect]).find(|it| *it == SideEffect::Irreversible)?;
        let address = result_address(place, &call.first_agent, &call.input);
        let started = Irreversible { place: place.address(), agent: call.agent.clone(), address };
        if self.fork.irreversible.last() != Some(&started) {
            self.fork.irreversible.push(started);
        }
        Some(())
    }

    /// By the contract of then, and by today's.
    fn effects(&self, call: &Call) -> impl Iterator<Item = SideEffect> {
        let agents = [self.then, self.today].map(|plan| plan.agents.get(&call.first_agent));
        agents.into_iter().flatten().map(|agent| agent.contract.effect)
    }

    fn is_unchanged(&self, call: &Call) -> bool {
        [&call.first_agent, &call.agent].iter().all(|agent| {
            self.then.version_of(agent) == self.today.version_of(agent)
                && self.then.prompt_of(agent) == self.today.prompt_of(agent)
        })
    }

    /// A workspace is built up again, as after an amendment.
    fn still_holds(&self, call: &Call, output: &Json) -> bool {
        let agent = self.today.agents.get(&call.first_agent);
        self.is_unchanged(call)
            && agent.is_some_and(|agent| {
                !agent.contract.workspace && agent.output.validate(output).is_ok()
            })
    }

    /// A step that a live source can still undo is the fork's to make again, approval and all.
    fn settle(mut self, last: Run, has_ended: bool) -> Fork {
        let undoable = last.undoable.iter().filter(|_| !has_ended);
        let revocable: HashSet<_> = undoable.map(|entry| entry.lineage[0]).collect();
        self.found.retain(|_, (_, step, it)| {
            !(revocable.contains(step) || it.has_effect && self.undone.contains(step))
        });
        // If the source is itself a fork, what its own source did has happened too.
        let older = last.heritage.into_iter().flat_map(|heritage| heritage.irreversible);
        Fork {
            kept: self.found.into_iter().map(|(address, (_, _, it))| (address, it)).collect(),
            signals: self.taken.into_iter().map(|(_, signal)| signal).chain(last.signals).collect(),
            irreversible: older.chain(self.fork.irreversible).collect(),
            secrets: last.secrets,
            is_restored: last.is_restored,
            ..self.fork
        }
    }
}

impl Decider<'_> {
    pub(super) fn inherit(&mut self, fork: &Fork) {
        self.note_initial_secrets(&fork.secrets);
        self.record(Fact::RunForked {
            source: fork.source.clone(),
            from: fork.from.clone(),
            by: fork.by.clone(),
            signals: Json::of(&fork.signals),
            irreversible: Json::of(&fork.irreversible),
        });
        if fork.is_restored {
            self.record(Fact::RunRestored {});
        }
        for (address, Heirloom { value, has_effect }) in fork.kept.clone() {
            self.record(Fact::Inherited { address, value, has_effect });
        }
    }

    /// Whether this call may do again what the run's source has begun and cannot take back. The
    /// same agent anywhere counts, since today's files may have moved the step.
    pub(super) fn repeats_source(&self, step: StepId) -> bool {
        let (Some(heritage), call) = (&self.run.heritage, self.call(step)) else { return false };
        let place = Place::of(self.run, step).map(Place::address);
        self.agent(&call.agent).contract.effect == SideEffect::Irreversible
            && heritage.irreversible.iter().any(|started| {
                Some(&started.place) == place.as_ref()
                    || [&call.agent, &call.first_agent].contains(&&started.agent)
            })
    }
}
