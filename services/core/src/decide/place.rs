//! Where a step sits in its workflow: its action, what its expressions see, and its address.

use std::fmt::Write;

use belay_protocol::Json;
use belay_protocol::json::digest;
use belay_spec::Plan;
use belay_spec::expr::Scope;
use belay_spec::plan::{Action, ActionKind, State};

use crate::run::{Flow, ROOT, StepKind};
use crate::{Run, StepId};

/// A place under a step that is open. The step at that place may not be, yet.
#[derive(Clone, Copy)]
pub(super) struct Place<'r> {
    run: &'r Run,
    parent: StepId,
    branch: Option<&'r str>,
}

impl<'r> Place<'r> {
    /// Returns the place of a child of `parent`.
    pub fn under(run: &'r Run, parent: StepId, branch: Option<&'r str>) -> Self {
        Self { run, parent, branch }
    }

    /// Returns the place of any open step but the root.
    pub fn of(run: &'r Run, step: StepId) -> Option<Self> {
        let step = run.steps.get(&step)?;
        // Inner steps may open in any order, so their place is their id, and not their number.
        let branch = step.link().map(|link| link.id.as_str()).or(step.branch.as_deref());
        Some(Self::under(run, step.parent?, branch))
    }

    fn in_flow(self) -> Option<&'r Flow> {
        self.run.steps[&self.parent].as_flow()
    }

    /// Returns the action that the workflow has at this place.
    pub fn action(self, plan: &Plan) -> Option<&Action> {
        if let Some(flow) = self.in_flow() {
            return state_of(plan, flow)?.action.as_ref();
        }
        match &Self::of(self.run, self.parent)?.action(plan)?.kind {
            ActionKind::Parallel { branches, .. } => branches.get(self.branch?),
            ActionKind::ForEach { each, .. } => Some(each),
            _ => None,
        }
    }

    /// Returns the step that the place is under.
    pub fn parent(self) -> StepId {
        self.parent
    }

    /// Counts the steps around this place.
    pub fn depth(self) -> usize {
        self.run.lineage(self.parent).count()
    }

    /// Returns what the expressions at this place can read.
    pub fn scope(self) -> Scope<'r> {
        Scope { item: self.item(), ..scope_of(self.run, self.flow_step()) }
    }

    /// Returns the step of the workflow that the place is in.
    pub fn flow_step(self) -> StepId {
        self.run.flow_of(self.parent).0
    }

    /// Returns the innermost `for_each` around the place, and the index of its item.
    pub fn item_source(self) -> Option<(StepId, usize)> {
        let StepKind::Group(group) = &self.run.steps[&self.parent].kind else { return None };
        match group.items.is_list() {
            true => Some((self.parent, self.branch?.parse().ok()?)),
            false => Self::of(self.run, self.parent)?.item_source(),
        }
    }

    fn item(self) -> Option<&'r Json> {
        let (list, index) = self.item_source()?;
        let StepKind::Group(group) = &self.run.steps[&list].kind else { return None };
        group.items.items()?.get(index)
    }

    /// Returns the states, visits and branches from the root down. Unlike a step's number, this
    /// address is the same when the run is decided again.
    pub fn address(self) -> String {
        let mut address = Self::of(self.run, self.parent).map(Self::address).unwrap_or_default();
        let _ = match self.in_flow() {
            Some(flow) => write!(address, "/{:?}#{}", flow.state, flow.visit()),
            None => write!(address, "/{:?}", self.branch.unwrap_or("")),
        };
        address
    }
}

pub(super) fn state_of<'p>(plan: &'p Plan, flow: &Flow) -> Option<&'p State> {
    plan.workflows.get(&flow.workflow)?.states.get(&flow.state)
}

/// Returns what the expressions of a workflow can read outside any `for_each`.
pub(super) fn scope_of(run: &Run, flow_step: StepId) -> Scope<'_> {
    Scope {
        run_id: flow_id(run, flow_step),
        variables: run.flow_of(flow_step).1.variables(),
        item: None,
        named: &[],
    }
}

/// Returns the `run_id` that a workflow sees. A child's has a `#` before its first colon, which no
/// workflow's name may hold, so it cannot equal a real run's.
pub(super) fn flow_id(run: &Run, flow_step: StepId) -> String {
    match Place::of(run, flow_step).filter(|_| flow_step != ROOT) {
        Some(place) => {
            let workflow = &run.flow_of(flow_step).1.workflow;
            format!("{workflow}#{}@{}", &digest(&[&place.address()])[..12], run.id)
        }
        None => run.id.clone(),
    }
}
