//! What a person should know after a command: the side effects that were not undone, and the
//! fields of a patch that nothing reads.

use std::collections::{BTreeMap, HashMap, HashSet};

use belay_protocol::inner::InnerStep;
use belay_protocol::{Code, Json};
use belay_spec::suggest::choose_among;
use belay_spec::{Schema, SideEffect};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::History;
use crate::{Event, Fact, StepId, Work};

/// A patch can have any number of fields, and each warning compares one with all the known ones.
const MAX_WARNINGS: usize = 20;

/// A call with a side effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RemainingEffect {
    /// The agent that was called.
    pub agent: String,
    /// The state that called it, which may be in a child workflow.
    pub state: String,
    /// True if the call gave no result, so that it may or may not have happened.
    pub uncertain: bool,
}

/// A step, and one of the agents that it tried.
type AgentCall<'a> = (StepId, &'a str);

/// Follows a history, and keeps the calls whose side effects remain.
#[derive(Default)]
struct EffectTracker<'a> {
    /// The state that each step is in. For a workflow's own step, it is the state last entered.
    states: HashMap<StepId, &'a str>,
    /// The agent that each step names, which a fallback may replace.
    first_agents: HashMap<StepId, &'a str>,
    current_agents: HashMap<StepId, &'a str>,
    /// The calls that have started and that are not repeatable.
    with_effect: HashSet<AgentCall<'a>>,
    /// The call that each compensation step undoes.
    compensations: HashMap<StepId, AgentCall<'a>>,
    /// The addresses of the results that a fork took over. Their side effects are its source's.
    inherited: HashSet<&'a str>,
    /// The calls that are not undone, each with whether it is uncertain.
    remaining: BTreeMap<AgentCall<'a>, bool>,
    /// The calls that a compensation has undone, in the same form.
    undone: BTreeMap<AgentCall<'a>, bool>,
}

/// A history's side effects, each under its step and its agent.
pub(super) struct EffectsByCall {
    pub remaining: BTreeMap<(StepId, String), RemainingEffect>,
    pub undone: BTreeMap<(StepId, String), RemainingEffect>,
}

/// Sorts the side effects of a history into those that remain and those that are undone.
pub(super) fn effects_of(events: &[Event]) -> EffectsByCall {
    let mut tracker = EffectTracker::default();
    events.iter().for_each(|event| tracker.apply(&event.fact));
    let describe = |calls: &BTreeMap<AgentCall, bool>| {
        let effects = calls.iter().map(|(&(step, agent), &uncertain)| {
            let state = tracker.states.get(&step).copied().unwrap_or_default().to_owned();
            (
                (step, agent.to_owned()),
                RemainingEffect { agent: agent.to_owned(), state, uncertain },
            )
        });
        effects.collect()
    };
    EffectsByCall { remaining: describe(&tracker.remaining), undone: describe(&tracker.undone) }
}

impl History<'_> {
    /// Lists the side effects that have not been undone, oldest first. The list holds only names
    /// from the project's files, which are never sensitive.
    pub fn remaining_effects(&self) -> Vec<RemainingEffect> {
        effects_of(self.events).remaining.into_values().collect()
    }

    /// Warns of each field that a patch has added to this run's input, and that its workflow does
    /// not name. A patch may add any field, so a misspelt one would otherwise pass unseen.
    ///
    /// `patched` is the run whose input was patched: this one, or the source of this fork.
    pub fn patch_warnings(&self, patch: &Json, patched: &History) -> Vec<String> {
        let (Some(plan), Some(Fact::RunStarted { input, .. })) =
            (self.plan, patched.events.first().map(|event| &event.fact))
        else {
            return Vec::new();
        };
        let given = input.fields().into_iter().flatten().map(|(name, _)| name.as_str());
        let declared = plan.input_schema().into_iter().flat_map(Schema::properties);
        let known: HashSet<_> =
            given.chain(declared.map(|(name, _)| name)).chain(plan.input_fields()).collect();
        // A sensitive value can be the name of a field.
        let choices: Vec<_> = known.iter().map(|name| self.secrets.mask_text(name)).collect();
        let added = patch.fields().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let unknown = added.filter(|(name, _)| !known.contains(name.as_str()));
        let warnings = unknown.take(MAX_WARNINGS).map(|(name, _)| {
            let name = self.secrets.mask_text(name);
            let advice = choose_among(&name, choices.iter().map(AsRef::as_ref));
            format!("`{name}` was added, but the workflow does not name it; {advice}")
        });
        warnings.collect()
    }
}

impl<'a> EffectTracker<'a> {
    fn apply(&mut self, fact: &'a Fact) {
        match fact {
            Fact::StateEntered { step, state, .. } => {
                self.states.insert(*step, state);
            }
            Fact::StepOpened { step, parent, work, .. } => self.open(*step, *parent, work),
            Fact::FallbackTaken { step, agent } => {
                self.current_agents.insert(*step, agent);
            }
            Fact::Inherited { address, .. } => {
                self.inherited.insert(address);
            }
            Fact::EffectCarried { step, from, address, .. }
                if !self.inherited.contains(address.as_str()) =>
            {
                self.remaining.retain(|(earlier, _), _| earlier != from);
                if let Some(agent) = self.current_agents.get(from).copied() {
                    self.current_agents.insert(*step, agent);
                }
                self.with_effect.extend(self.call(step));
            }
            Fact::AttemptStarted { step, effect, .. } if *effect != SideEffect::Repeatable => {
                self.with_effect.extend(self.call(step));
            }
            Fact::StepSucceeded { step, .. } => {
                if let Some(undone) = self.compensations.get(step) {
                    self.undone.extend(self.remaining.remove_entry(undone));
                }
                let call = self.call(step).filter(|call| self.with_effect.contains(call));
                self.remaining.extend(call.map(|call| (call, false)));
            }
            Fact::AttemptFailed { step, error, .. } if error.is(Code::InDoubt) => self.doubt(step),
            Fact::CallDoubted { step, .. } => self.doubt(step),
            Fact::ReportArrivedLate { step } => self.forget(step),
            // A person who has a step start over has said that its call did not happen.
            Fact::StepReset { step, .. } => {
                self.forget(step);
                self.current_agents.extend(self.first_agents.get(step).map(|it| (*step, *it)));
            }
            _ => {}
        }
    }

    fn open(&mut self, step: StepId, parent: StepId, work: &'a Work) {
        let state = self.states.get(&parent).copied().unwrap_or_default();
        self.states.insert(step, state);
        match work {
            Work::Call { agent, .. } | Work::Inner { asked: InnerStep { name: agent, .. } } => {
                self.first_agents.insert(step, agent);
                self.current_agents.insert(step, agent);
            }
            // A reversible call is compensated even if it gave no result.
            Work::Undo { of, of_agent, .. } => {
                self.remaining.entry((*of, of_agent)).or_insert(true);
                self.compensations.insert(step, (*of, of_agent));
            }
            _ => {}
        }
    }

    /// The call that a step is making. A compensation does not count as one.
    fn call(&self, step: &StepId) -> Option<AgentCall<'a>> {
        Some((*step, self.current_agents.get(step)?))
    }

    fn doubt(&mut self, step: &StepId) {
        if let Some(call) = self.call(step) {
            self.with_effect.insert(call);
            self.remaining.insert(call, true);
        }
    }

    fn forget(&mut self, step: &StepId) {
        if let Some(call) = self.call(step) {
            self.remaining.remove(&call);
        }
    }
}
