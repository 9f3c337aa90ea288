//! What a fork has from its source.
//!
//! Invariant: all of it is in the fork's own events, since the source may be in another partition,
//! or gone.

use std::collections::BTreeMap;

use belay_spec::SideEffect;
use serde::{Deserialize, Serialize};

use crate::event::{IrreversibleStep, Reusable, StepId};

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
    /// The step that has made all of the fork's attempts so far. Its inner steps still come before
    /// the first difference.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_caller: Option<StepId>,
    /// A redo stands for its source, so it keeps that run's side effects until it has one of its own.
    #[serde(default, skip_serializing_if = "belay_protocol::is_default")]
    pub is_redo: bool,
}

impl ForkState {
    /// Returns the inherited result at this address, if the fork may still reuse it.
    pub fn result(&self, address: &str, parent: StepId) -> Option<&Reusable> {
        let has_diverged = self.has_diverged && self.only_caller != Some(parent);
        let reusable = self.reusable.get(address).filter(|_| !self.has_reached_from);
        reusable.filter(|reusable| !(reusable.has_effect && has_diverged))
    }

    pub(super) fn note_attempt(&mut self, step: StepId, effect: SideEffect) {
        if self.is_redo && effect == SideEffect::Repeatable {
            return;
        }
        self.only_caller =
            Some(step).filter(|_| !self.has_diverged || self.only_caller == Some(step));
        self.has_diverged = true;
    }

    pub(super) fn take_over(&mut self, address: &str) -> Option<Reusable> {
        self.irreversible.retain(|started| started.address != address);
        self.reusable.remove(address)
    }
}
