//! Follows short secrets through a run, so that masking can tell a copy from a coincidence.
//!
//! What comes from outside was not made from a secret. An expression's value was, if it read one.
//! An agent's output may have been, if that agent has been given one in this run.

use std::collections::BTreeSet;

use belay_protocol::Json;
use belay_protocol::json::digest;
use belay_spec::expr::{Expression, Scope, Template};
use belay_spec::plan::{Action, ActionKind};
use serde_json::Value;

use super::Decider;
use super::place::{Place, scope_of, state_of};
use crate::run::{CallStep, ROOT, StepKind};
use crate::secrets::Provenance;
use crate::{Fact, StepId, Work};

/// What can keep a secret, and give it back later.
enum Holder<'a> {
    Contract(&'a str),
    Conversation(StepId),
    Workspace,
    /// Stands for all of the others, when the secret was in use before it was marked.
    Anything,
}

impl Holder<'_> {
    fn fingerprint(&self) -> String {
        match self {
            Self::Contract(name) => digest(&["contract", name]),
            Self::Conversation(step) => digest(&["conversation", &step.to_string()]),
            Self::Workspace => digest(&["workspace"]),
            Self::Anything => digest(&["anything"]),
        }
    }
}

impl Decider<'_> {
    /// Records where a fact is about to take short secrets. `is_new` says that it brought a new
    /// one.
    pub(super) fn trace_secrets(&mut self, fact: &Fact, is_new: bool) {
        if is_new {
            let found = self.trace_new_secret(fact);
            self.note_provenance(found);
        }
        let mut found = Provenance::default();
        match fact {
            Fact::SignalReceived { value, .. } | Fact::InputAmended { input: value, .. } => {
                found.coincidences = self.matches_in(value);
            }
            Fact::StepOpened { step, parent, branch, work, .. } => {
                let place = Place::under(self.run, *parent, branch.as_deref());
                self.trace_opening(*parent, place, work, &mut found);
                self.note_provenance(std::mem::take(&mut found));
                found.holders = self.holders_given(*step, work);
            }
            Fact::StepSucceeded { step, output, .. } => {
                self.trace_result(*step, output, &mut found);
                self.note_provenance(std::mem::take(&mut found));
                found.holders = self.conversation_told(self.run.steps[step].parent, output);
            }
            Fact::StepFailed { step, error } => {
                found.holders =
                    self.conversation_told(self.run.steps[step].parent, &Json::of(error));
            }
            Fact::CallChanged { step, input } => {
                let agent = self.call(*step).first_agent.clone();
                found.holders =
                    self.holders_given(*step, &Work::Call { agent, input: input.clone() });
                found.holders.extend(self.conversation_told(self.run.steps[step].parent, input));
            }
            Fact::ThreadJoined { step, value, .. } => {
                found.holders = self.conversation_told(Some(*step), value);
            }
            Fact::SignalTaken { step, index } => {
                let steering = &self.run.signals[*index as usize].value;
                found.holders = self.conversation_told(Some(*step), steering);
            }
            _ => {}
        }
        self.note_provenance(found);
    }

    /// Marks each match in the run's data as a coincidence, for a secret that has just come from
    /// outside and so cannot have been copied yet.
    pub(super) fn trace_held_data(&self) -> Provenance {
        let flows = self.run.steps.values().filter_map(|step| step.as_flow());
        let held = flows.flat_map(|flow| flow.results.values().chain([&flow.input]));
        let coincidences = held.flat_map(|value| self.matches_in(value)).collect();
        Provenance { coincidences, ..Provenance::default() }
    }

    fn trace_new_secret(&self, fact: &Fact) -> Provenance {
        let is_from_outside = match fact {
            Fact::SignalReceived { .. } | Fact::InputAmended { .. } => true,
            Fact::StepSucceeded { step, .. } | Fact::AttemptFailed { step, .. } => {
                let call = self.run.steps[step].as_call();
                call.is_some_and(|call| {
                    !self.holds_a_secret(&call.input) && !shares_with_steps(call)
                })
            }
            _ => false,
        };
        if is_from_outside { self.trace_held_data() } else { self.trace_late_secret(fact) }
    }

    /// Traces a secret that was marked only after it was in use. Any input field that a step has
    /// read may be its source.
    fn trace_late_secret(&self, fact: &Fact) -> Provenance {
        let flow = self.run.flow_of(ROOT).1;
        let machine = &self.plan.workflows[&flow.workflow];
        let marked = self.marked_expressions(fact);
        let is_told_apart = |state: &str| marked.is_some() && state == flow.state;
        let visited = flow.visits.keys().filter(|state| !is_told_apart(state) || flow.visit() > 1);
        let read = visited.flat_map(|state| machine.states[state.as_str()].expressions());
        let read: Vec<_> = read.chain(marked.iter().flatten().copied()).collect();
        let is_read = |name: &str| {
            let mut reads = read.iter().flat_map(|expression| expression.reads());
            reads.any(|(variable, field)| variable == "input" && field.is_none_or(|it| it == name))
        };
        let mut found = Provenance::default();
        found.holders.insert(Holder::Anything.fingerprint());
        for (name, field) in flow.input.fields().into_iter().flatten() {
            let side = if is_read(name) { &mut found.holders } else { &mut found.coincidences };
            side.extend(self.run.secrets.matches_in(name, field.value()));
        }
        found
    }

    /// Returns the expressions that fill the marked fields, where the run's own workflow calls an
    /// agent or ends.
    fn marked_expressions(&self, fact: &Fact) -> Option<Vec<&Expression>> {
        let flow = self.run.flow_of(ROOT).1;
        let state = state_of(self.plan, flow)?;
        let (template, pointers): (_, Vec<_>) = match (fact, state.action.as_ref()) {
            (Fact::StepSucceeded { step: ROOT, .. }, None) => {
                (&state.output, self.plan.workflows[&flow.workflow].sensitive.iter().collect())
            }
            (
                Fact::StepOpened { parent: ROOT, .. },
                Some(Action { kind: ActionKind::Call { agent, input }, .. }),
            ) => (input, self.plan.pointers_of_call(agent).collect()),
            _ => return None,
        };
        let parts = pointers.into_iter().flat_map(|pointer| template.parts_at(pointer));
        Some(parts.flat_map(|(part, _)| part.expressions("")).map(|(_, it)| it).collect())
    }

    fn trace_opening(&self, parent: StepId, place: Place, work: &Work, found: &mut Provenance) {
        if self.run.steps[&parent].as_agent().is_some() {
            if let Work::Call { input, .. } | Work::Child { input, .. } = work
                && !self.may_hold_secret(&Holder::Conversation(parent))
            {
                found.coincidences = self.matches_in(input);
            }
            return;
        }
        let values: Vec<(&str, Json)> = match work {
            Work::Call { input, .. } | Work::Child { input, .. } | Work::Group { items: input } => {
                vec![("", input.clone())]
            }
            Work::Wait { prompt, .. } => vec![("prompt", Json::of(prompt))],
            Work::Agent { input } => {
                vec![
                    ("goal", Json::of(&input.goal)),
                    ("instructions", Json::of(&input.instructions)),
                ]
            }
            Work::Inner { .. } | Work::Undo { .. } | Work::Sleep { .. } | Work::Blocked { .. } => {
                return;
            }
        };
        let templates = place.action(self.plan).into_iter().flat_map(Action::templates);
        for ((_, template), (name, value)) in templates.zip(values) {
            self.trace_template(template, &place.scope(), name, value.value(), found);
        }
    }

    fn trace_result(&self, step: StepId, output: &Json, found: &mut Provenance) {
        let is_clean = match &self.run.steps[&step].kind {
            StepKind::Flow(flow) => {
                let Some(end) = state_of(self.plan, flow).filter(|it| it.end.is_some()) else {
                    return;
                };
                let scope = scope_of(self.run, step);
                return self.trace_template(&end.output, &scope, "", output.value(), found);
            }
            StepKind::Call(call) => match self.run.owning_agent(step) {
                Some(agent) => !self.may_hold_secret(&Holder::Conversation(agent)),
                None => self.is_unexposed(call),
            },
            StepKind::Agent(_) => !self.may_hold_secret(&Holder::Conversation(step)),
            _ => false,
        };
        if is_clean {
            found.coincidences = self.matches_in(output);
        }
    }

    fn trace_template(
        &self,
        template: &Template,
        scope: &Scope,
        name: &str,
        value: &Value,
        found: &mut Provenance,
    ) {
        match template {
            Template::Map(fields) => fields.iter().for_each(|(key, field)| {
                self.trace_template(field, scope, key, &value[key], found);
            }),
            Template::List(items) => items.iter().enumerate().for_each(|(index, item)| {
                self.trace_template(item, scope, name, &value[index], found);
            }),
            leaf => {
                let matches = self.run.secrets.matches_in(name, value);
                if matches.is_empty() {
                    return;
                }
                let expressions = leaf.expressions("");
                let mut sources = expressions.iter().flat_map(|(_, it)| it.sources(scope));
                if !sources.any(|(key, source)| self.run.secrets.are_in(key, source.value())) {
                    found.coincidences.extend(matches);
                } else if !value.is_object() {
                    // The fields of an object keep their keys, and so whatever is known of them.
                    found.holders.extend(matches);
                }
            }
        }
    }

    fn holders_given(&self, step: StepId, work: &Work) -> BTreeSet<String> {
        let holders = match work {
            Work::Call { agent, input } if self.holds_a_secret(input) => {
                let workspace = self.plan.uses_workspace(agent).then_some(Holder::Workspace);
                workspace.into_iter().chain([Holder::Contract(agent)]).collect()
            }
            Work::Inner { asked } if asked.local.is_none() && self.holds_a_secret(&asked.input) => {
                let workspace = self.plan.uses_workspace(&asked.name).then_some(Holder::Workspace);
                workspace.into_iter().chain([Holder::Contract(&asked.name)]).collect()
            }
            Work::Agent { input } if self.holds_a_secret(&Json::of(input)) => {
                vec![Holder::Conversation(step)]
            }
            _ => Vec::new(),
        };
        holders.iter().map(Holder::fingerprint).collect()
    }

    fn conversation_told(&self, step: Option<StepId>, told: &Json) -> BTreeSet<String> {
        let agent = step.filter(|step| self.run.steps[step].as_agent().is_some());
        let exposed = agent.filter(|_| self.holds_a_secret(told));
        exposed.map(|agent| Holder::Conversation(agent).fingerprint()).into_iter().collect()
    }

    fn is_unexposed(&self, call: &CallStep) -> bool {
        !(self.holds_a_secret(&call.input)
            || shares_with_steps(call)
            || self.may_hold_secret(&Holder::Contract(&call.first_agent))
            || self.plan.uses_workspace(&call.agent) && self.may_hold_secret(&Holder::Workspace))
    }

    /// Whether this holder may have been given a secret. Format 1 recorded no holders, so there any
    /// may have been.
    fn may_hold_secret(&self, holder: &Holder) -> bool {
        self.run.secrets.provenance().is_none_or(|Provenance { holders, .. }| {
            holders.is_empty()
                || holders.contains(&holder.fingerprint())
                || holders.contains(&Holder::Anything.fingerprint())
        })
    }

    fn holds_a_secret(&self, value: &Json) -> bool {
        self.run.secrets.are_in("", value.value())
    }

    fn matches_in(&self, value: &Json) -> BTreeSet<String> {
        self.run.secrets.matches_in("", value.value())
    }
}

/// Whether the call's process also sees the values of inner steps, which its input does not show.
fn shares_with_steps(call: &CallStep) -> bool {
    call.inner.is_some() || call.local().is_some()
}
