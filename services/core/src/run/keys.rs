//! Idempotency keys.
//!
//! A key is the run's token and the step's lineage hash. Neither rests on the clock or on the order
//! in which branches finish, so a run that is submitted again after a restore gets the same keys.
//! A run stored in format 1 has no such hashes, and keeps the steps' numbers in their place.

use std::fmt::Write;
use std::num::NonZeroU64;

use belay_protocol::Millis;
use belay_protocol::json::{digest, hash_of_parts};
use compact_str::ToCompactString;

use super::{Run, Step, StepId, StepKind};

/// Stands for a step's place under its ancestors, and for how often they have started over.
pub(crate) type LineageHash = NonZeroU64;

/// Makes the token of a run whose first event has none, as in format 1.
pub(super) fn token_by_time(run_id: &str, started_at_ms: Millis) -> String {
    digest(&[run_id, &started_at_ms.to_string()])
}

fn extend(hash: LineageHash, parts: &[&str]) -> LineageHash {
    let before = hash.get().to_compact_string();
    let whole = hash_of_parts([before.as_str()].into_iter().chain(parts.iter().copied()));
    let start = whole.as_bytes().first_chunk().map(|bytes| u64::from_be_bytes(*bytes));
    start.and_then(NonZeroU64::new).unwrap_or(hash)
}

impl Step {
    /// Gives new keys to the steps that open inside this one, so that they are not taken for
    /// repeats.
    pub(super) fn renew_keys(&mut self) {
        self.lineage_hash = self.lineage_hash.map(|hash| extend(hash, &["again"]));
    }
}

impl Run {
    /// Whether a Belay that wrote format 1 started the run.
    pub fn is_of_format_1(&self) -> bool {
        self.token == token_by_time(&self.id, self.started_at_ms)
    }

    /// Returns the lineage hash of a step that is about to open.
    pub(super) fn lineage_hash_of(&self, step: &Step) -> Option<LineageHash> {
        let parent = self.steps.get(&step.parent?)?;
        let hash = parent.lineage_hash?;
        let agent = step.as_call().map_or("", |call| &call.agent);
        Some(match (step.as_call().and_then(|call| call.undoes.as_ref()), &parent.kind) {
            (Some((of, of_agent)), _) => {
                let undone = self.undoable.iter().rfind(|entry| entry.lineage[0] == *of);
                extend(hash, &["undo", undone.map_or("", |entry| &entry.key), of_agent])
            }
            (None, StepKind::Flow(flow)) => {
                extend(hash, &[&flow.state, &flow.visit().to_compact_string(), agent])
            }
            (None, StepKind::Call(call)) => extend(hash, &[&step.link()?.id, agent, &call.agent]),
            (None, _) => extend(hash, &[step.branch.as_deref().unwrap_or(""), agent]),
        })
    }

    /// Returns the idempotency key of an open step.
    pub(crate) fn key(&self, step: StepId) -> String {
        // An agent can work out the key of a local step, and so need not wait to be told it.
        if let Some(open) = self.steps.get(&step).filter(|open| open.is_local())
            && let Some((parent, link)) = open.parent.zip(open.link())
        {
            return format!("{}-{}", self.key(parent), link.id);
        }
        match self.steps.get(&step).and_then(|step| step.lineage_hash) {
            Some(hash) => {
                let mut key = String::with_capacity(self.token.len() + 17);
                let _ = write!(key, "{}-{hash:016x}", self.token);
                key
            }
            None => format!("{}-{step}", self.token),
        }
    }

    /// Returns the open step that has this idempotency key.
    pub(crate) fn step_of_key(&self, key: &str) -> Option<StepId> {
        let suffix = key.strip_prefix(&self.token)?.strip_prefix('-')?;
        if self.steps.first_key_value()?.1.lineage_hash.is_none() {
            return suffix.parse().ok().filter(|step| self.steps.contains_key(step));
        }
        let hash = u64::from_str_radix(suffix, 16).ok().and_then(NonZeroU64::new);
        self.steps.iter().find(|(_, step)| step.lineage_hash == hash).map(|(id, _)| *id)
    }
}
