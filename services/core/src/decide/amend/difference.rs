//! Finds where a history would first have gone another way with a new input.

use std::collections::HashMap;

use belay_protocol::Json;
use belay_spec::Plan;
use belay_spec::expr::{Scope, Template};
use belay_spec::plan::ActionKind;

use crate::decide::flow::choose_target;
use crate::decide::place::{Place, scope_of, state_of};
use crate::run::{Flow, ROOT, StepKind};
use crate::{Event, Fact, Run, StepId, Work};

/// Where the run's own workflow goes back to, and the first step that no longer stands.
#[derive(Clone)]
pub(super) struct RewindPoint {
    pub after_seq: i64,
    pub flow: Flow,
    /// The first step that opened after `after_seq`. The steps from here up to `cut` are unchanged.
    pub first_step: StepId,
    pub cut: StepId,
}

/// Evaluates a history's expressions again with a new input, until one gives another value.
pub(super) struct DifferenceSearch<'a> {
    plan: &'a Plan,
    /// The new input of each workflow, and the new list of each `for_each`, where it has changed.
    changed: HashMap<StepId, Json>,
    /// The point just before the current action of the run's own workflow opened.
    state_start: Option<RewindPoint>,
    first: Option<RewindPoint>,
}

impl<'a> DifferenceSearch<'a> {
    pub fn new(plan: &'a Plan, input: Json) -> Self {
        Self { plan, changed: [(ROOT, input)].into(), state_start: None, first: None }
    }

    /// Looks at what led to `event`, which `run` is about to apply.
    pub fn observe(&mut self, run: &Run, event: &Event) {
        let here = || RewindPoint {
            after_seq: run.seq,
            flow: run.flow_of(ROOT).1.clone(),
            first_step: run.next_step,
            cut: run.next_step,
        };
        match &event.fact {
            // What an earlier amendment went back over no longer counts.
            Fact::RunRewound { to_seq, .. } => {
                self.first.take_if(|difference| difference.after_seq >= *to_seq);
                self.changed.retain(|step, _| *step == ROOT);
            }
            _ if self.first.is_some() => {}
            Fact::StepOpened { work: Work::Undo { .. }, .. } => {}
            fact => {
                if let Fact::StepOpened { parent: ROOT, .. } = fact {
                    self.state_start = Some(here());
                }
                if self.differs(run, fact) == Some(true) {
                    let is_between_states = matches!(fact, Fact::StateEntered { step: ROOT, .. });
                    self.first =
                        if is_between_states { Some(here()) } else { self.within_state(run) };
                }
            }
        }
    }

    /// Returns where the run must go back to, if anywhere. A child or a list that has changed and
    /// is still open must be opened again, even if all that it has done so far is unchanged.
    pub fn finish(self, run: &Run) -> Option<RewindPoint> {
        let is_open = self.changed.keys().any(|step| *step != ROOT && run.steps.contains_key(step));
        self.first.clone().or_else(|| self.within_state(run).filter(|_| is_open))
    }

    fn within_state(&self, run: &Run) -> Option<RewindPoint> {
        Some(RewindPoint { cut: run.next_step, ..self.state_start.clone()? })
    }

    /// Returns whether the new input changes this fact, or `None` if it evaluated no expression.
    fn differs(&mut self, run: &Run, fact: &Fact) -> Option<bool> {
        match fact {
            Fact::StateEntered { step, state, error: None } => {
                let flow = self.amended(run, *step)?;
                let scope = Scope { variables: flow.variables(), ..scope_of(run, *step) };
                Some(choose_target(state_of(self.plan, &flow)?, &scope) != Ok(state))
            }
            Fact::StepOpened { step, parent, branch, work, .. } => self.opens_otherwise(
                run,
                *step,
                Place::under(run, *parent, branch.as_deref()),
                work,
            ),
            Fact::StepSucceeded { step, output, .. } => {
                let new = self.changed.get(step)?;
                match &run.steps[step].kind {
                    StepKind::Group(group) => {
                        Some(new.items()?.len() != group.items.items()?.len())
                    }
                    _ => {
                        let flow = self.amended(run, *step)?;
                        let scope = Scope { variables: flow.variables(), ..scope_of(run, *step) };
                        Some(
                            state_of(self.plan, &flow)
                                .is_none_or(|end| end.output.json(&scope).as_ref() != Ok(output)),
                        )
                    }
                }
            }
            // A failed step's error may quote the value that has changed.
            Fact::StepFailed { step, .. } => Some(self.changed.contains_key(step)),
            _ => None,
        }
    }

    fn opens_otherwise(
        &mut self,
        run: &Run,
        step: StepId,
        place: Place,
        work: &Work,
    ) -> Option<bool> {
        let action = place.action(self.plan)?;
        let before = place.scope();
        let flow = self
            .amended(run, place.flow_step())
            .unwrap_or_else(|| run.flow_of(place.flow_step()).1.clone());
        let new_item = place
            .item_source()
            .and_then(|(list, index)| Some(self.changed.get(&list)?.items()?.get(index)));
        if new_item == Some(None) {
            return Some(true);
        }
        let after = Scope {
            variables: flow.variables(),
            item: new_item.unwrap_or(before.item),
            run_id: before.run_id.clone(),
            named: &[],
        };
        let schema = self.plan.input_schema_of(&action.kind);
        let value = |template: &Template, scope| {
            let value = template.json(scope).ok()?;
            Some(schema.map_or(value.clone(), |schema| schema.with_defaults(value)))
        };
        let mut values =
            action.templates().into_iter().map(|(_, t)| (value(t, &before), value(t, &after)));
        let (_, new) = values.find(|(old, new)| old != new)?;

        // If the new input or list is valid, only a difference inside the step counts.
        let is_sound = |new: &Json| match (&action.kind, work) {
            (ActionKind::ForEach { .. }, Work::Group { .. }) => new.is_list(),
            (_, Work::Child { input, .. }) => {
                schema.is_none_or(|s| s.validate(input).and(s.validate(new)).is_ok())
            }
            _ => false,
        };
        Some(new.filter(is_sound).map(|new| self.changed.insert(step, new)).is_none())
    }

    /// Returns a workflow with its new input, or `None` if its input is unchanged.
    fn amended(&self, run: &Run, flow_step: StepId) -> Option<Flow> {
        Some(Flow {
            input: self.changed.get(&flow_step)?.clone(),
            ..run.flow_of(flow_step).1.clone()
        })
    }
}
