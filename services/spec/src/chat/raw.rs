//! A reply in its provider's own format, which is how the model that made it must see it again.

use belay_protocol::is_default;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The part of a reply that only its provider understands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Raw {
    Reply(Box<RawReply>),
    /// Stored format 1 kept only a reply's reasoning. It is null if there was none.
    Reasoning(Value),
}

/// A reply as it came, and what is needed to tell whether it can be sent back so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RawReply {
    /// A hash of the API, the address and the model that made the reply.
    pub source: String,
    /// The message, blocks or items. It is null if the server sent only an error about them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Value,
    /// A hash of the prompt that it answered, if its reasoning is valid only behind that prompt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix: String,
    /// How the earlier turns were sent. Later requests send them in the same way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: HistoryForm,
    /// Why a tool call that the model attempted could not be read as one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub malformed_call: Option<String>,
}

/// The forms in which earlier turns can be sent, from the most exact to the most widely accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HistoryForm {
    #[default]
    Verbatim,
    WithoutReasoning,
    /// The turns are told as text, inside one message from the user.
    Transcript,
}

impl Default for Raw {
    fn default() -> Self {
        Self::Reasoning(Value::Null)
    }
}

impl Raw {
    /// Gives the raw reply, which a mock and a reply in stored format 1 lack.
    pub fn reply(&self) -> Option<&RawReply> {
        match self {
            Self::Reply(reply) => Some(reply),
            Self::Reasoning(_) => None,
        }
    }

    /// Gives the provider's own message, if it was kept.
    pub fn message(&self) -> Option<&Value> {
        self.reply().map(|reply| &reply.message).filter(|message| !message.is_null())
    }
}
