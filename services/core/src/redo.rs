//! A redo: a fork that takes the place of its source.
//!
//! Invariant: the id of a run's redo follows from that run's id, so however often it is started,
//! and by whichever job, there is one.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use belay_protocol::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each redo has this label, with its job's id as the value. No workflow can have such a label.
pub const JOB_LABEL: &str = "belay.redo";
const GENERATION_MARK: char = '~';

/// A hash of each agent's code, for the agents whose code Belay can see.
pub type CodeHashes = BTreeMap<String, u32>;

/// Which runs are redone, and how much of each. With neither field, it is the runs that today's
/// files would change, and what they change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RedoTarget {
    /// Takes the runs that called this agent, and makes its calls again.
    pub agent: Option<String>,
    /// Takes the runs that were in this state, and makes every call from there on again.
    pub from: Option<String>,
}

/// What makes a fork a redo.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Redo {
    pub job: String,
    /// The agent whose results are not reused.
    pub agent: Option<String>,
    /// When the first run of the chain started.
    pub first_started_at_ms: Millis,
}

/// An amount of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "RedoEstimate")]
pub struct Estimate {
    pub calls: u64,
    /// What those calls spent on models the last time.
    pub cost: f64,
    /// How many of them are irreversible, and would wait for approval.
    pub approvals: u64,
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        // Rounding keeps floating-point noise out of the printed sum.
        self.cost = ((self.cost + other.cost) * 1e9).round() / 1e9;
        self.approvals += other.approvals;
    }
}

/// Splits a run's id into that of the first run of its chain, and its place in the chain.
pub fn generation(run_id: &str, is_redo: bool) -> (&str, u32) {
    let parts = run_id.rsplit_once(GENERATION_MARK).filter(|_| is_redo);
    parts.and_then(|(first, number)| Some((first, number.parse().ok()?))).unwrap_or((run_id, 1))
}

/// Lists the ids for a run's redo. It gets the first that no other run has.
pub fn successor_ids(run_id: &str, is_redo: bool) -> impl Iterator<Item = String> {
    let (first, number) = generation(run_id, is_redo);
    (number.saturating_add(1)..=u32::MAX).map(move |next| format!("{first}{GENERATION_MARK}{next}"))
}

/// The run that a redo has taken the place of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Predecessor {
    pub run_id: String,
    /// When the first run of the chain started.
    pub first_started_at_ms: Millis,
}
