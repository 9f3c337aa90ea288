//! The conditions of a search for runs.

use belay_core::{RequestKind, Run, Status};
use belay_protocol::{Json, Millis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::LabelSelector;
use crate::class::Class;

/// Selects the runs that meet every condition that is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Filter {
    pub workflow: Option<String>,
    /// Any of these workflows, with commas between.
    pub workflows: Option<String>,
    pub status: Option<Status>,
    /// The state that the run is in, or ended in.
    pub state: Option<String>,
    /// The code or the name of an error that the run ended with, or has escalated.
    pub error: Option<String>,
    /// What the run waits for, even if its other branches are still running.
    pub waits_for: Option<Awaited>,
    /// Labels that the run has all of, as `site=oslo,urgency=high`. In a value, write a comma as
    /// `\,` and a backslash as `\\`.
    pub label: Option<LabelSelector>,
    /// The run started at or after this time.
    pub since_ms: Option<Millis>,
    /// The run started before this time.
    pub until_ms: Option<Millis>,
}

/// What a run can wait for from outside.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Awaited {
    /// An escalation or an approval.
    Person,
    Signal,
}

impl Filter {
    /// Whether the run meets every condition other than the times.
    pub fn matches(&self, run: &Run) -> bool {
        self.matches_class(&Class::of(run)) && self.label.as_ref().is_none_or(|it| it.matches(run))
    }

    /// Whether there is no condition but `workflows`, which a server sets for a limited caller.
    pub fn is_blank(&self) -> bool {
        Json::of(&Self { workflows: None, ..self.clone() }) == Json::of(&Self::default())
    }

    /// Whether any run of this workflow could match.
    pub fn takes_workflow(&self, workflow: &str) -> bool {
        self.workflow.as_ref().is_none_or(|wanted| wanted == workflow)
            && self.workflows.as_ref().is_none_or(|all| all.split(',').any(|it| it == workflow))
    }

    pub(crate) fn matches_class<S: Ord + AsRef<str>>(&self, class: &Class<S>) -> bool {
        let Class(workflow, status, state, errors, kinds) = class;
        let has_error = |wanted: &String| {
            errors.iter().any(|(code, name)| {
                wanted.parse() == Ok(*code) || wanted.eq_ignore_ascii_case(name.as_ref())
            })
        };
        let awaits = |wanted| {
            kinds.iter().any(|kind| (*kind == RequestKind::Signal) == (wanted == Awaited::Signal))
        };
        self.takes_workflow(workflow.as_ref())
            && self.status.is_none_or(|wanted| wanted == *status)
            && self.state.as_ref().is_none_or(|wanted| wanted == state.as_ref())
            && self.error.as_ref().is_none_or(has_error)
            && self.waits_for.is_none_or(awaits)
    }

    /// Whether there is no condition beside the labels and the times.
    pub(crate) fn takes_any_class(&self) -> bool {
        (self.status, self.waits_for) == (None, None)
            && [&self.workflow, &self.workflows, &self.state, &self.error] == [&None; 4]
    }
}
