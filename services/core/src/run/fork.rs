//! What a fork has from its source.
//!
//! Invariant: all of it is in the fork's own events, since the source may be in another partition,
//! or gone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::event::Reusable;

/// What a forked run can still reuse, and what it must not repeat without approval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ForkState {
    /// Results, deadlines and approvals, by address.
    #[serde(rename = "kept")]
    pub reusable: BTreeMap<String, Reusable>,
    /// The source's irreversible steps that the fork has not taken over.
    pub irreversible: Vec<IrreversibleStep>,
    /// The state from which every call is made again.
    pub from: Option<String>,
    pub has_reached_from: bool,
    /// Whether the fork has made a call of its own. After that it reuses no side effect.
    pub has_diverged: bool,
}

/// An irreversible step that a fork's source has started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IrreversibleStep {
    pub place: String,
    pub agent: String,
    /// The address of the step's result.
    pub address: String,
}

impl ForkState {
    /// Returns the inherited result at this address, if the fork may still reuse it.
    pub fn result(&self, address: &str) -> Option<&Reusable> {
        let reusable = self.reusable.get(address).filter(|_| !self.has_reached_from);
        reusable.filter(|reusable| !(reusable.has_effect && self.has_diverged))
    }

    pub(super) fn take_over(&mut self, address: &str) -> Option<Reusable> {
        self.irreversible.retain(|started| started.address != address);
        self.reusable.remove(address)
    }
}
