//! What runs are filed under, and chosen by.

use std::collections::BTreeSet;

use belay_core::{Millis, RequestKind, Run, Status};
use serde::{Deserialize, Serialize};

use crate::keys;
use crate::store::encode;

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

/// The runs that wait in one state for the same things.
#[derive(Serialize)]
pub struct Queue {
    workflow: String,
    state: String,
    kinds: BTreeSet<RequestKind>,
    errors: Vec<String>,
    runs: usize,
    oldest_started_at_ms: Millis,
}

/// A run's workflow, status, state, errors and open requests. In a key it is JSON, which holds no
/// zero byte.
#[derive(Serialize, Deserialize)]
pub(crate) struct Class<S: Ord>(S, Status, S, BTreeSet<(i64, S)>, BTreeSet<RequestKind>);

impl<'a> Class<&'a str> {
    fn of(run: &'a Run) -> Self {
        let errors = run.errors().map(|error| (error.code, error.name.as_str())).collect();
        let kinds = run.open_requests().map(|(_, kind)| kind).collect();
        Self(&run.workflow, run.status(), run.state(), errors, kinds)
    }
}

impl Class<String> {
    pub fn waits(&self) -> bool {
        !self.4.is_empty()
    }

    pub fn into_queue(self, runs: usize, oldest_started_at_ms: Millis) -> Queue {
        let Self(workflow, _, state, errors, kinds) = self;
        let errors = errors.into_iter().map(|(_, name)| name).collect();
        Queue { workflow, state, kinds, errors, runs, oldest_started_at_ms }
    }
}

pub(crate) fn class_key(run: &Run) -> Option<Vec<u8>> {
    (!run.has_attempts_in_flight() || run.open_requests().next().is_some())
        .then(|| keys::classed(&encode(&Class::of(run)), run.started_at_ms, &run.id))
}

impl Filter {
    pub fn admits(&self, run: &Run) -> bool {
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
