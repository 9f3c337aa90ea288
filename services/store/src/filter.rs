//! What runs are chosen by.

use belay_core::{RequestKind, Run, Status};
use belay_protocol::Millis;
use serde::{Deserialize, Serialize};

use crate::class::Class;

/// Whatever is given must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    pub workflow: Option<String>,
    pub status: Option<Status>,
    /// The one that it is in, or ended in.
    pub state: Option<String>,
    /// The code or the name of an error that it ended with, or waits over.
    pub error: Option<String>,
    /// Even while other branches go on.
    pub waits_for: Option<Awaited>,
    /// Started at or after this time, and before the next.
    pub since_ms: Option<Millis>,
    pub until_ms: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Awaited {
    /// An escalation or an approval.
    Person,
    Signal,
}

impl Filter {
    pub fn matches(&self, run: &Run) -> bool {
        self.admits_class(&Class::of(run))
    }

    pub(crate) fn admits_class<S: Ord + AsRef<str>>(&self, class: &Class<S>) -> bool {
        let Class(workflow, status, state, errors, kinds) = class;
        let has_error = |wanted: &String| {
            errors.iter().any(|(code, name)| {
                wanted.parse() == Ok(*code) || wanted.eq_ignore_ascii_case(name.as_ref())
            })
        };
        let awaits = |wanted| {
            kinds.iter().any(|kind| (*kind == RequestKind::Signal) == (wanted == Awaited::Signal))
        };
        self.workflow.as_ref().is_none_or(|wanted| wanted == workflow.as_ref())
            && self.status.is_none_or(|wanted| wanted == *status)
            && self.state.as_ref().is_none_or(|wanted| wanted == state.as_ref())
            && self.error.as_ref().is_none_or(has_error)
            && self.waits_for.is_none_or(awaits)
    }

    pub(crate) fn is_of_time_alone(&self) -> bool {
        (self.status, self.waits_for) == (None, None)
            && [&self.workflow, &self.state, &self.error] == [&None; 3]
    }
}
