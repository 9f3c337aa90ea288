//! The search index groups runs into classes, whose runs are alike in all that a filter tests.

use std::collections::{BTreeMap, BTreeSet};

use belay_core::{RequestKind, Run, Status};
use belay_protocol::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keys;
use crate::store::encode;

/// The runs that wait in one state for the same things.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    pub workflow: String,
    state: String,
    kinds: BTreeSet<RequestKind>,
    errors: Vec<String>,
    runs: usize,
    oldest_started_at_ms: Millis,
}

impl Queue {
    /// Adds up the queues of several stores. Each count stops at `limit`.
    pub fn merge(parts: impl IntoIterator<Item = Self>, limit: usize) -> Vec<Self> {
        let mut merged = BTreeMap::new();
        for part in parts {
            let Self { workflow, state, kinds, errors, .. } = &part;
            let cause = (workflow.clone(), state.clone(), errors.clone(), kinds.clone());
            let add = |whole: &mut Self| {
                whole.runs = (whole.runs + part.runs).min(limit);
                whole.oldest_started_at_ms =
                    whole.oldest_started_at_ms.min(part.oldest_started_at_ms);
            };
            merged.entry(cause).and_modify(add).or_insert(part);
        }
        merged.into_values().collect()
    }
}

/// A run's workflow, status, state, errors and open requests. In a key it is JSON, which holds no
/// zero byte. An entry is deleted by computing its key again, so this is a stored format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Class<S: Ord>(
    pub S,
    pub Status,
    pub S,
    pub BTreeSet<(i64, S)>,
    pub BTreeSet<RequestKind>,
);

impl<'a> Class<&'a str> {
    pub fn of(run: &'a Run) -> Self {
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
        .then(|| keys::run_in_class(&encode(&Class::of(run)), run.started_at_ms, &run.id))
}
