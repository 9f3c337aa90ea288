//! The status of a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hold::QueueCause;

/// Where a run stands. `queued` is for one that its key or a pause holds, and `rejected` for an
/// input that never became a run.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Waiting,
    Succeeded,
    Failed,
    Cancelled,
    Rejected,
    Queued,
}

impl Status {
    /// Returns the status as users see it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Rejected => "rejected",
            Self::Queued => "queued",
        }
    }

    /// A run that waits for its key goes on by itself, for as long as the runs before it do.
    pub(crate) fn is_at_rest(self, cause: Option<QueueCause>) -> bool {
        self != Self::Running && cause != Some(QueueCause::Key)
    }
}
