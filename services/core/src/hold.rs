//! Why work waits in a queue.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why the orchestrator holds a run or a call back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hold {
    /// It goes by itself, once there is room and its turn has come.
    Busy,
    /// Its workflow or its agent is paused.
    Paused,
}

/// Why a run has the status `queued`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QueueCause {
    Key,
    PausedWorkflow,
    PausedAgent,
}
