//! What runs and threads say to each other.

use belay_protocol::{Json, Millis};
use serde::{Deserialize, Serialize};

use crate::StepId;
use crate::erasure::{Subjects, Turns};

/// The step of an `agent` action that has a thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadMember {
    pub run_id: String,
    pub step: StepId,
}

/// What one run of a thread leaves to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadMemory {
    /// This is null for a thread without a conversation.
    pub conversation: Json,
    /// The next run must mask these sensitive values too.
    pub secrets: Vec<String>,
    /// Whose data the conversation holds, and so every run that continues it.
    #[serde(default, skip_serializing_if = "Subjects::is_empty")]
    pub subjects: Subjects,
}

/// What can be asked of a thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadCommand {
    Join(ThreadMember),
    /// The member's run waits for a person or a signal, and so must the runs behind it.
    Block(ThreadMember),
    /// Without a `memory`, the conversation stays as it was.
    Leave {
        member: ThreadMember,
        memory: Option<ThreadMemory>,
    },
    /// A run has got these subjects since it had the thread. `turns` has its first in each conversation.
    AddSubjects {
        run_id: String,
        subjects: Subjects,
        turns: Turns,
    },
    /// Forgets a conversation that was last saved by this time, unless it is in use.
    Expire {
        until_ms: Millis,
    },
}

/// What a thread tells one of its members.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadNotice {
    /// It is the member's turn.
    Granted(ThreadMemory),
    /// Another member waits for this one, which is to go on, or to leave if it has ended.
    Awaited,
    /// The member whose turn it is waits for a person or a signal.
    Blocked,
}
