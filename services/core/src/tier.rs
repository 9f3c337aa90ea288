//! Where the history of a run that has ended is, once it has left the store.

use std::fmt;

use belay_protocol::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

    pub(crate) fn rank(tier: Option<&Self>) -> u8 {
        match tier {
            None => 0,
            Some(Self::Archived(_)) => 1,
            Some(Self::Summary) => 2,
        }
    }
}
