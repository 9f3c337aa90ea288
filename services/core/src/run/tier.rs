//! Where the history of a run that has ended is, once it has left the store.

use std::fmt;

use belay_protocol::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Run;

/// Where an ended run's history has moved to. A run only ever moves down this list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Archived(ArchiveLocation),
    /// The history is deleted. Only the run's id, status and times are left.
    Summary,
}

/// One run's place in an object of the archive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArchiveLocation {
    pub object: String,
    pub offset: u64,
    pub length: u64,
    /// When the last of the object's runs ended. They are all deleted together, by this time.
    pub newest_ms: Millis,
}

/// A run's tier without its location, as the run's line shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TierName {
    Archived,
    Summary,
}

impl fmt::Display for TierName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Tier {
    /// Returns the tier without its location.
    pub fn name(&self) -> TierName {
        match self {
            Self::Archived(_) => TierName::Archived,
            Self::Summary => TierName::Summary,
        }
    }

    fn rank(tier: Option<&Self>) -> u8 {
        match tier {
            None => 0,
            Some(Self::Archived(_)) => 1,
            Some(Self::Summary) => 2,
        }
    }
}

impl Run {
    /// Moves an ended run down to this tier, and returns whether it moved.
    pub fn move_to(&mut self, tier: Tier) -> bool {
        let moves = self.has_ended() && Tier::rank(Some(&tier)) > Tier::rank(self.tier.as_ref());
        if moves {
            // Labels are users' data, of which a summary keeps none.
            self.labels.retain(|_, _| tier != Tier::Summary);
            self.tier = Some(tier);
        }
        moves
    }

    /// Cuts an ended run to a summary that belongs to nobody.
    pub fn erase(&mut self) {
        self.move_to(Tier::Summary);
        self.subjects.clear();
        self.is_erased = true;
    }

    /// Names the key that a shared log must encrypt the run's records with, if they can be erased.
    pub fn key_name(&self) -> Option<&str> {
        (!self.subjects.is_empty()).then_some(&self.id)
    }

    /// Links an ended run to its redo, and returns whether that changed it. Like a move to another
    /// tier, this is no event, since the run's history is closed and may have left the store.
    pub fn supersede(&mut self, by: String) -> bool {
        let changes = self.has_ended() && self.superseded_by.is_none();
        if changes {
            self.superseded_by = Some(by);
        }
        changes
    }

    /// Whether this is a later state of the same run.
    pub fn is_after(&self, other: &Self) -> bool {
        let progress = |run: &Self| {
            (run.seq, Tier::rank(run.tier.as_ref()), run.is_erased, run.superseded_by.is_some())
        };
        progress(self) > progress(other)
    }
}
