//! A new run that starts with what an earlier one has done, like an incremental build.
//!
//! The fork is decided from its first state like any run, and a step whose address is among those
//! that it inherited finishes at once.

use std::collections::{BTreeMap, HashSet};

use belay_protocol::Json;
use belay_protocol::inner::is_nested;
use belay_spec::suggest::choose_among;
use belay_spec::{Plan, SideEffect};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Decider;
use super::agent::thread_address;
use super::amend::{approval_address, deadline_address, result_address};
use super::approval::change_address;
use super::place::Place;
use crate::event::AnswerKind;
use crate::fork::{Fork, InheritedResult};
use crate::history::HistoryError;
use crate::redo::Redo;
use crate::run::{BufferedSignal, CallStep, ForkState, IrreversibleStep, ROOT};
use crate::{Encoded, Event, Fact, Run, StepId, Work};

/// The terms on which a fork reuses results.
pub(super) struct Reuse<'a> {
    /// The source's plan.
    pub then: &'a Plan,
    pub today: &'a Plan,
    pub redo: Option<Redo>,
}

/// A fork with its input, and what was learnt of its source on the way.
pub(super) struct Inheritance {
    pub fork: Fork,
    pub input: Json,
    /// The source's steps that the fork may take something from.
    pub inherited: HashSet<StepId>,
    /// Whether the source called the agent that a redo is for.
    pub has_called: bool,
}

/// The options of a fork.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkRequest {
    /// The new run is `WORKFLOW:ID`.
    pub id: String,
    /// This state and all after it run again.
    pub from: Option<String>,
    /// A JSON merge patch for the input.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub patch: Option<Json>,
}

/// Why a run cannot be forked as requested.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ForkError {
    #[error("`{workflow}` has no state `{state}`; {suggestion}")]
    NoSuchState { workflow: String, state: String, suggestion: String },
    #[error("the patch must be an object, such as {{\"field\": value}}")]
    PatchNotAnObject,
    #[error("{0}")]
    InvalidPatch(String),
    #[error(transparent)]
    History(#[from] HistoryError),
}

impl Fork {
    /// Builds a fork from its source's history, and returns it with the fork's input. `then` is the
    /// source's plan, and `today` is the fork's.
    pub fn of(
        history: &[Event],
        (then, today): (&Plan, &Plan),
        request: &ForkRequest,
        by: String,
    ) -> Result<(Self, Json), ForkError> {
        let gathered = Self::gather(history, Reuse { then, today, redo: None }, request, by)?;
        Ok((gathered.fork, gathered.input))
    }

    pub(super) fn gather(
        history: &[Event],
        Reuse { then, today, redo }: Reuse,
        request: &ForkRequest,
        by: String,
    ) -> Result<Inheritance, ForkError> {
        let states = &today.workflows[today.workflow()].states;
        if let Some(from) = request.from.as_ref().filter(|from| !states.contains_key(*from)) {
            let suggestion = choose_among(from, states.keys().map(String::as_str));
            let workflow = today.workflow().to_owned();
            return Err(ForkError::NoSuchState { workflow, state: from.clone(), suggestion });
        }
        let mut past = history.first().and_then(Run::begin).ok_or(HistoryError::Unreadable)?;
        let fork = Self {
            source: past.id.clone(),
            from: request.from.clone(),
            by,
            redo,
            ..Self::default()
        };
        let mut builder = ForkBuilder {
            then,
            today,
            fork,
            found: BTreeMap::new(),
            undone: HashSet::new(),
            redone: HashSet::new(),
            handed_down: BTreeMap::new(),
            taken: Vec::new(),
            from_seq: None,
        };
        // The last event of a run clears its state, and holds nothing to inherit.
        for event in history[1..].iter().filter(|it| !matches!(it.fact, Fact::RunEnded { .. })) {
            builder.observe(&past, event);
            past.apply_next(event).ok_or(HistoryError::Unreadable)?;
        }
        let input = &past.flow_of(ROOT).1.input;
        let checked = request.patch.iter().try_for_each(|patch| today.check_patch(input, patch));
        checked.map_err(|cause| ForkError::InvalidPatch(cause.to_string()))?;
        let input = match request.patch.as_ref().map(Json::value) {
            Some(patch) if patch.is_object() => {
                let mut input = input.value().clone();
                json_patch::merge(&mut input, patch);
                input.into()
            }
            Some(_) => return Err(ForkError::PatchNotAnObject),
            None => input.clone(),
        };
        let has_ended = history.last().is_some_and(|it| matches!(it.fact, Fact::RunEnded { .. }));
        Ok(builder.build(past, has_ended, input))
    }
}

/// Gathers a fork from its source's history.
struct ForkBuilder<'a> {
    then: &'a Plan,
    today: &'a Plan,
    fork: Fork,
    /// What can be inherited, by address, each with the numbers of its event and its step.
    found: BTreeMap<String, (i64, StepId, InheritedResult)>,
    undone: HashSet<StepId>,
    /// The calls of the agent that a redo is for, and the steps around them.
    redone: HashSet<StepId>,
    /// What the source has itself inherited, by address. It is kept only for a redo.
    handed_down: BTreeMap<String, InheritedResult>,
    taken: Vec<(i64, BufferedSignal)>,
    /// The event at which the source entered the state `from`.
    from_seq: Option<i64>,
}

impl ForkBuilder<'_> {
    /// Notes `event`, which `run` is about to apply.
    fn observe(&mut self, run: &Run, event: &Event) -> Option<()> {
        self.note_redone(run, &event.fact);
        let mut code_hash = None;
        let call = |step| run.steps.get(step)?.as_call().filter(|call| call.undoes.is_none());
        let is_in_from = || self.fork.from.as_deref() == Some(run.state());
        let (address, step, value, has_effect) = match &event.fact {
            Fact::StateEntered { step: ROOT, state, .. }
                if Some(state) == self.fork.from.as_ref() =>
            {
                self.from_seq.get_or_insert(event.seq);
                return None;
            }
            Fact::RunRewound { to_seq, .. } => {
                self.taken.retain(|(seq, _)| seq <= to_seq);
                // A step that the amendment kept comes up again, and only then is its order known.
                let has_from = self.fork.from.is_some();
                self.found
                    .retain(|_, (seq, _, it)| *seq <= *to_seq || !(has_from || it.has_effect));
                self.from_seq.take_if(|seq| *seq > *to_seq);
                return None;
            }
            Fact::Inherited { address, value, has_effect, code_hash } => {
                self.fork.redo.as_ref()?;
                let result = InheritedResult {
                    value: value.clone(),
                    has_effect: *has_effect,
                    code_hash: *code_hash,
                };
                self.handed_down.insert(address.clone(), result);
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
            // Like a side effect, a clock reading holds only until the fork diverges.
            Fact::ClockRead { address, time_ms, .. } if self.from_seq.is_none() => {
                (address.clone(), &ROOT, Json::of(time_ms), true)
            }
            Fact::ThreadJoined { step, value, .. } => {
                (thread_address(run, *step)?, step, value.clone(), false)
            }
            Fact::CallDoubted { step, .. } => {
                let effect = SideEffect::Irreversible;
                return self.note_start(run, *step, call(step)?, effect);
            }
            Fact::AttemptStarted { step, effect, .. }
            | Fact::EffectCarried { step, effect, .. } => {
                return self.note_start(run, *step, call(step)?, *effect);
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
            Fact::StepSucceeded { step, output, stale: false, code_hash: made_by, .. }
                if self.from_seq.is_none() =>
            {
                let call = call(step).filter(|call| self.still_holds(call, output))?;
                // What an irreversible inner step has done stands, whatever code asked for it.
                let stands = call.local_effect() == Some(SideEffect::Irreversible);
                (stands || !self.redone.contains(step)).then_some(())?;
                code_hash = made_by.filter(|_| call.agent == call.first_agent);
                let address =
                    result_address(Place::of(run, *step)?, call.first_name(), call.as_proposed());
                let has_effect = call.has_inner_effect()
                    || self.effects(call).any(|it| it != SideEffect::Repeatable);
                (address, step, output.clone(), has_effect)
            }
            Fact::RequestAnswered { request, answer: AnswerKind::Approve, .. } if !is_in_from() => {
                let step = run.step_of_request(*request)?;
                let call = call(step).filter(|call| self.is_unchanged(call))?;
                self.effects(call).all(|it| it != SideEffect::Irreversible).then_some(())?;
                (approval_address(Place::of(run, *step)?, call), step, Json::null(), false)
            }
            _ => return None,
        };
        match call(step).filter(|call| call.proposed_input.is_some()) {
            Some(call) => {
                let input = InheritedResult {
                    value: call.input.clone(),
                    has_effect: false,
                    code_hash: None,
                };
                self.found.insert(change_address(&address), (event.seq, *step, input))
            }
            None => self.found.remove(&change_address(&address)),
        };
        self.found
            .insert(address, (event.seq, *step, InheritedResult { value, has_effect, code_hash }));
        Some(())
    }

    fn note_redone(&mut self, run: &Run, fact: &Fact) -> Option<()> {
        let agent = self.fork.redo.as_ref()?.agent.as_ref()?;
        let (Fact::AttemptStarted { step, .. } | Fact::StepSucceeded { step, .. }) = fact else {
            return None;
        };
        let call = run.steps.get(step)?.as_call().filter(|call| call.undoes.is_none())?;
        // A result that the source itself reused does not show which other agents had a part.
        let is_reused = call.attempts.is_empty() && matches!(fact, Fact::StepSucceeded { .. });
        let contract = &self.then.agents.get(&call.first_agent)?.contract;
        let is_reachable = contract.invokes.contains(agent) || contract.fallback.contains(agent);
        let may_have_called = is_reused && call.local().is_none() && is_reachable;
        if may_have_called || [&call.first_agent, &call.agent].contains(&agent) {
            self.redone.extend(run.lineage(*step));
        }
        Some(())
    }

    fn note_start(
        &mut self,
        run: &Run,
        step: StepId,
        call: &CallStep,
        effect: SideEffect,
    ) -> Option<()> {
        self.effects(call).chain([effect]).find(|it| *it == SideEffect::Irreversible)?;
        let place = Place::of(run, step)?;
        let started = IrreversibleStep {
            place: place.address(),
            agent: call.name().clone(),
            address: result_address(place, call.first_name(), call.as_proposed()),
            call: place_of_call(run, step),
        };
        if self.fork.irreversible.last() != Some(&started) {
            self.fork.irreversible.push(started);
        }
        Some(())
    }

    /// Returns the call's side effect under the source's contract and under today's.
    fn effects(&self, call: &CallStep) -> impl Iterator<Item = SideEffect> {
        let agents = [self.then, self.today].map(|plan| plan.agents.get(&call.first_agent));
        let local = call.local_effect();
        agents.into_iter().flatten().map(move |agent| local.unwrap_or(agent.contract.effect))
    }

    fn is_unchanged(&self, call: &CallStep) -> bool {
        let invoked = call.inner.iter().flat_map(|record| &record.invoked);
        [&call.first_agent, &call.agent].into_iter().chain(invoked).all(|agent| {
            self.then.version_of(agent) == self.today.version_of(agent)
                && self.then.prompt_of(agent) == self.today.prompt_of(agent)
        })
    }

    /// Whether a result can be inherited. That of a workspace tool cannot, since a fork rebuilds
    /// its workspace.
    fn still_holds(&self, call: &CallStep, output: &Json) -> bool {
        let agent = self.today.agents.get(&call.first_agent);
        // Any other contract that it invoked must be looked at by itself, so the call is made again.
        let mut invoked = call.inner.iter().flat_map(|record| &record.invoked);
        let has_only_results = invoked.all(|name| {
            self.today.agents.get(name).map(|agent| &agent.contract).is_some_and(|it| {
                !it.workspace && it.effect != SideEffect::Reversible && it.invokes.is_empty()
            })
        });
        self.is_unchanged(call)
            && has_only_results
            && agent.is_some_and(|agent| {
                !agent.contract.workspace
                    && (call.local().is_some() || agent.output.validate(output).is_ok())
            })
    }

    /// Returns the results of irreversible steps that an earlier redo could still have reused, such
    /// as one that failed before it came to them.
    fn unused_results(&mut self, earlier: &ForkState) -> BTreeMap<String, InheritedResult> {
        let could_reuse = earlier.is_redo && !earlier.has_diverged && !earlier.has_reached_from;
        if !could_reuse || self.fork.from.is_some() {
            return BTreeMap::new();
        }
        let target = self.fork.redo.as_ref().and_then(|redo| redo.agent.as_ref());
        let stands = |step: &&IrreversibleStep| {
            let contract = self.today.agents.get(&step.agent);
            let fits = |it: &InheritedResult| {
                contract.is_none_or(|agent| agent.output.validate(&it.value).is_ok())
            };
            Some(&step.agent) != target
                && self.then.version_of(&step.agent) == self.today.version_of(&step.agent)
                && self.handed_down.get(&step.address).is_some_and(fits)
        };
        let addresses: Vec<_> = (earlier.irreversible.iter().filter(stands))
            .flat_map(|step| [step.address.clone(), change_address(&step.address)])
            .collect();
        addresses.iter().filter_map(|address| self.handed_down.remove_entry(address)).collect()
    }

    /// Leaves out each step that the source has undone or can still undo. The fork must make that
    /// call again, and get its own approval.
    fn build(mut self, last: Run, has_ended: bool, input: Json) -> Inheritance {
        let undoable = last.undoable.iter().filter(|_| !has_ended);
        let revocable: HashSet<_> = undoable.map(|entry| entry.lineage[0]).collect();
        self.found.retain(|_, (_, step, it)| {
            !(revocable.contains(step) || it.has_effect && self.undone.contains(step))
        });
        let unused = last.fork.as_ref().map(|it| self.unused_results(it)).unwrap_or_default();
        // If the source is itself a fork, what its own source did has happened too.
        let older = last.fork.into_iter().flat_map(|fork| fork.irreversible);
        let inherited = self.found.values().map(|(_, step, _)| *step).collect();
        let found = self.found.into_iter().map(|(address, (_, _, it))| (address, it));
        let fork = Fork {
            reusable: unused.into_iter().chain(found).collect(),
            signals: self.taken.into_iter().map(|(_, signal)| signal).chain(last.signals).collect(),
            irreversible: older.chain(self.fork.irreversible).collect(),
            secrets: last.secrets,
            is_restored: last.is_restored,
            subjects: last.subjects,
            ..self.fork
        };
        Inheritance { fork, input, inherited, has_called: !self.redone.is_empty() }
    }
}

/// Returns the place of the call that has this step, if it is an inner one.
fn place_of_call(run: &Run, step: StepId) -> Option<String> {
    let step = run.steps.get(&step).filter(|it| it.link().is_some())?;
    Some(Place::of(run, step.parent?)?.address())
}

impl Decider<'_> {
    pub(super) fn inherit(&mut self, fork: &Fork) {
        self.note_initial_secrets(&fork.secrets);
        self.inherit_subjects(&fork.subjects);
        self.record(Fact::RunForked {
            source: fork.source.clone(),
            from: fork.from.clone(),
            by: fork.by.clone(),
            signals: Encoded::new(&fork.signals),
            irreversible: Encoded::new(&fork.irreversible),
            redo: fork.redo.clone(),
        });
        if fork.is_restored {
            self.record(Fact::RunRestored {});
        }
        for (address, InheritedResult { value, has_effect, code_hash }) in fork.reusable.clone() {
            self.record(Fact::Inherited { address, value, has_effect, code_hash });
        }
    }

    /// Whether this call may repeat an irreversible step that an earlier run has started. A redo
    /// stands for that run, so any step that it has not taken over may be this one by another name.
    pub(super) fn may_repeat(&self, step: StepId) -> bool {
        let is_unsettled = |fork: &ForkState| fork.is_redo && !fork.irreversible.is_empty();
        self.run.fork.as_deref().is_some_and(is_unsettled)
            && self.effect_of(self.call(step)) == SideEffect::Irreversible
            || self.repeats_source(step)
    }

    /// Whether the source has started this irreversible step. The same agent anywhere counts, since
    /// today's files may have moved the step, and so does any step inside the same call.
    pub(super) fn repeats_source(&self, step: StepId) -> bool {
        let (Some(fork), call) = (&self.run.fork, self.call(step)) else { return false };
        let own_place = || Place::of(self.run, step).map(Place::address);
        let place = place_of_call(self.run, step).or_else(own_place);
        self.effect_of(call) == SideEffect::Irreversible
            && fork.irreversible.iter().any(|started| {
                Some(started.call.as_ref().unwrap_or(&started.place)) == place.as_ref()
                    || started
                        .call
                        .as_ref()
                        .zip(place.as_ref())
                        .is_some_and(|(its, own)| is_nested(its, own))
                    || [call.name(), call.first_name()].contains(&&started.agent)
            })
    }
}
