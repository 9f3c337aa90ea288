//! `parallel` and `for_each`: opening the branches, and joining them once.

use std::collections::{BTreeSet, HashMap};

use belay_protocol::Json;
use belay_spec::Join;
use belay_spec::plan::{Action, ActionKind};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::place::Place;
use super::{Decider, arbiter};
use crate::event::PendingOutcome;
use crate::run::{FinishedBranch, GroupStep, StepKind};
use crate::{RequestKind, Status, StepId};

impl<'a> Decider<'a> {
    pub(super) fn group(&self, step: StepId) -> Option<(&GroupStep, &'a ActionKind)> {
        let StepKind::Group(group) = &self.run.steps[&step].kind else { return None };
        Some((group, &Place::of(self.run, step)?.action(self.plan)?.kind))
    }

    pub(super) fn drive_group(&mut self, step: StepId) {
        let Some((group, action)) = self.group(step) else { return };
        let is_race = matches!(action, ActionKind::Parallel { join: Join::Any | Join::Best, .. });
        if let Some((failed, error)) = group.failure.clone().filter(|_| !is_race) {
            let then = PendingOutcome { spared: Some(failed), ..PendingOutcome::failed(error) };
            return self.unwind(step, then);
        }
        match action {
            ActionKind::Parallel { branches, join } => self.drive_parallel(step, branches, *join),
            ActionKind::ForEach { max_parallel, .. } => self.drive_for_each(step, *max_parallel),
            _ => {}
        }
    }

    fn drive_parallel(&mut self, step: StepId, branches: &IndexMap<String, Action>, join: Join) {
        let Some((group, _)) = self.group(step) else { return };
        let all_finished = group.finished.len() == branches.len();
        let mut successes = group.finished.iter().filter(|branch| branch.outcome.is_ok());
        if let (Join::Any, Some(first)) = (join, successes.next()) {
            let then = race_outcome(first, json!({}));
            self.unwind(step, then);
        } else if let Some((name, _)) = branches.get_index(group.opened) {
            self.open(step, Some(name.clone()));
        } else if all_finished && join == Join::All {
            let outputs = outputs(group);
            let joined = branches.keys().map(|name| (name.clone(), outputs[name.as_str()].clone()));
            self.succeed(step, Json::of(&joined.collect::<IndexMap<_, _>>()));
        } else if all_finished {
            let last_error = group.finished.last().and_then(|branch| branch.outcome.clone().err());
            match (self.arbitrate(group, branches), last_error) {
                (Some(then), _) => self.unwind(step, then),
                (None, Some(error)) => self.fail(step, error),
                (None, None) => {}
            }
        }
    }

    fn arbitrate(
        &self,
        group: &GroupStep,
        branches: &IndexMap<String, Action>,
    ) -> Option<PendingOutcome> {
        let (finished, candidates): (Vec<_>, Vec<_>) = (branches.iter())
            .filter_map(|(name, action)| {
                let finished = group.finished.iter().find(|branch| branch.branch == *name)?;
                let rules = match &action.kind {
                    ActionKind::Call { agent, .. } => {
                        &self.agent(agent).contract.arbitration_rules[..]
                    }
                    _ => &[],
                };
                let output = finished.outcome.as_ref().ok()?.value();
                Some((finished, arbiter::Candidate { rules, output }))
            })
            .unzip();
        let scores = arbiter::scores(&candidates);
        let named = finished.iter().zip(&scores).map(|(f, score)| (f.branch.clone(), json!(score)));
        Some(race_outcome(finished[arbiter::best(&scores)?], Value::Object(named.collect())))
    }

    fn drive_for_each(&mut self, step: StepId, max_parallel: usize) {
        let Some((group, _)) = self.group(step) else { return };
        let count = group.items.items().map_or(0, <[Json]>::len);
        let at_work = group.opened - group.finished.len();
        if group.finished.len() == count {
            let outputs = outputs(group);
            let in_order = (0..count).map(|index| outputs[index.to_string().as_str()].clone());
            self.succeed(step, Json::of(&in_order.collect::<Vec<_>>()));
        } else if group.opened < count
            && (self.bytes_left > 0 || at_work == 0)
            && (at_work < max_parallel || at_work - self.escalated_items(step) < max_parallel)
        {
            self.open(step, Some(group.opened.to_string()));
        }
    }

    /// Counts the items that wait for a person. They do not count against `max_parallel`.
    fn escalated_items(&self, group: StepId) -> usize {
        let escalated = self.run.steps.range(group + 1..).filter(|(_, step)| {
            step.request.as_ref().is_some_and(|open| open.details.kind == RequestKind::Escalation)
        });
        let is_item = |id: &StepId| self.run.steps[id].parent == Some(group);
        let items = escalated.filter_map(|(id, _)| self.run.lineage(*id).find(is_item));
        items.collect::<BTreeSet<_>>().len()
    }
}

/// Returns each branch's output, which is null for a branch that failed.
fn outputs(group: &GroupStep) -> HashMap<&str, Json> {
    (group.finished.iter())
        .map(|f| (f.branch.as_str(), f.outcome.clone().unwrap_or_default()))
        .collect()
}

fn race_outcome(winner: &FinishedBranch, scores: Value) -> PendingOutcome {
    let output = winner.outcome.as_ref().ok();
    PendingOutcome {
        output: json!({"branch": winner.branch, "output": output, "scores": scores}).into(),
        spared: Some(winner.step),
        ..PendingOutcome::new(Status::Succeeded)
    }
}
