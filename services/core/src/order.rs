//! The order in which work goes: what holds runs and calls back, and the commands for keys, rate
//! limits and pauses.
//!
//! A key or a rate limit lives in the partition of its id, as a thread does. Each of these commands
//! is committed with the decision that sends it, and is harmless to repeat.

use std::ops::RangeInclusive;

use belay_protocol::Millis;
use belay_protocol::json::digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Start;
use crate::shared_row::RowChange;

pub use crate::hold::{Hold, QueueCause};

/// The priorities. The lowest number goes first.
pub const PRIORITIES: RangeInclusive<u32> = 1..=9;
/// The priority of a run that has none of its own.
pub const DEFAULT_PRIORITY: u32 = 5;

/// What a run stands in a queue for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lane {
    Key,
    Start,
    Agent(String),
}

/// A command that is not for a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OrderCommand {
    /// This is for the key with the command's id, and is about this run.
    Key { run_id: String, command: KeyCommand },
    /// This is about the rate limit of this name.
    Rate { name: String, command: RateCommand },
    /// This is sent to every partition.
    Pause(Pause),
    /// This is for the shared row with the command's id.
    Row(RowChange),
}

/// What can be asked of a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyCommand {
    /// Takes a place for the run, and then passes its start on. Runs start in partitions of their
    /// own, so their joins alone would come in any order.
    Arrive(Start),
    /// Asks for the key. A deferred join sets no run in motion.
    Join {
        is_deferred: bool,
    },
    Leave,
}

/// What a key tells the run at the head of its queue.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyNotice {
    /// The key is the run's. This is sent only to a run that has joined.
    Granted { is_deferred: bool },
    /// The run is to join or to go on, or else to leave.
    Expected,
}

/// The ends of a key's queue. The key has no such row while nobody holds it.
#[derive(Serialize, Deserialize)]
pub struct KeyQueue {
    pub holder: String,
    pub last: String,
}

/// Passes the turn at a rate limit between partitions. Only the one that has it makes calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RateCommand {
    /// A partition asks the limit for a turn.
    Request(TurnRequest),
    /// The limit gives a partition a turn.
    Grant(Turn),
    /// A partition has finished its turn.
    Return(Turn),
}

/// A partition's wish for a turn at a rate limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnRequest {
    pub partition: u16,
    /// Any id in that partition.
    pub address: String,
    /// The priority of its most urgent call.
    pub priority: u32,
    /// Whether it has asked before, and a command may have been lost since.
    pub is_repeat: bool,
}

/// One partition's use of a rate limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// Counts the limit's turns from 1.
    pub number: u64,
    /// When the latest call of any partition started, in microseconds since the Unix epoch.
    pub last_call_us: i64,
}

/// What can be paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PauseKind {
    Workflow,
    Agent,
}

/// The latest pause or resumption of a workflow or an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    pub kind: PauseKind,
    pub name: String,
    pub is_paused: bool,
    pub by: String,
    pub reason: Option<String>,
    /// Of two that cross, the later one holds in every partition.
    pub at_ms: Millis,
}

impl PauseKind {
    /// Returns the kind as users see it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Workflow => "workflow",
            Self::Agent => "agent",
        }
    }
}

impl Pause {
    /// The keys of all pauses' rows begin with this.
    pub const ROWS: &str = "pause/";

    /// Returns the key of the row that each partition keeps it in.
    pub fn row_key(&self) -> String {
        format!("{}{}/{}", Self::ROWS, self.kind.name(), self.name)
    }
}

/// Gives the id of a workflow's key. No run has such an id, and it hides the key.
pub fn key_id(workflow: &str, key: &str) -> String {
    format!("key/{}", digest(&[workflow, key]))
}
