//! A request to a language model and its reply, in a form that belongs to no provider.

mod answer;
mod attachment;
mod raw;

use belay_protocol::{Json, is_default};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{LlmRunner, render_text};

pub use answer::{answer_format, answer_in, bare_text, without_thinking};
pub use attachment::{Attachment, AttachmentError, AttachmentSource};
pub use raw::{HistoryForm, Raw, RawReply};

/// The built-in agent that takes a [`Prompt`] and gives a [`Reply`].
pub const MODEL_AGENT: &str = "belay-model";

/// This is a cautious estimate for an unknown tokeniser: prose has about four, and Chinese three.
pub const BYTES_PER_TOKEN: usize = 3;

/// It stands in for a message without text, which providers refuse.
pub const EMPTY_TEXT: &str = "(nothing)";

/// All that a model is shown for one turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prompt {
    /// The model's name in `belay.toml`.
    pub model: String,
    /// The system prompt.
    pub instructions: String,
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
    pub output_schema: Option<Value>,
}

/// One message of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "lowercase")]
pub enum Message {
    User {
        text: String,
        #[serde(default, skip_serializing_if = "is_default")]
        attachments: Vec<Attachment>,
    },
    /// Here each call has a unique id, and an object for its arguments.
    Assistant(Reply),
    /// The results of a reply's calls follow it, in the order of the calls.
    Tool {
        call_id: String,
        text: String,
        failed: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        attachments: Vec<Attachment>,
    },
}

/// A tool as it is offered to a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments, which are an object.
    pub parameters: Value,
}

/// What a model said in one turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "is_default")]
    pub end: End,
    /// The name of the model that answered, which may be a fallback.
    #[serde(skip_serializing_if = "is_default")]
    pub model: String,
    /// How many tokens that model has room for in a prompt.
    #[serde(skip_serializing_if = "is_default")]
    pub prompt_tokens_max: Option<u32>,
    /// Stored runs are pinned to a contract that allows no new field, so this keeps its old name.
    #[serde(rename = "reasoning", skip_serializing_if = "is_default")]
    pub raw: Raw,
}

/// A model's request that a tool be called.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Arguments that were not valid JSON are kept as text.
    pub arguments: Value,
}

/// How a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    #[default]
    Complete,
    /// The reply was cut off at the limit on output tokens.
    Truncated,
    /// There is no reply, as the prompt did not fit the context window.
    Overflow,
}

impl Message {
    /// Makes a user's message that has only text.
    pub fn user(text: impl Into<String>) -> Self {
        Self::User { text: text.into(), attachments: Vec::new() }
    }

    /// Lists the files that come with the message.
    pub fn attachments(&self) -> &[Attachment] {
        match self {
            Self::User { attachments, .. } | Self::Tool { attachments, .. } => attachments,
            Self::Assistant(_) => &[],
        }
    }

    /// Counts the bytes of its JSON that a model does not read as text. Those are the content of
    /// its attachments, and the copy of a reply that is sent in its raw form.
    pub fn unread_bytes(&self) -> usize {
        match self {
            Self::Assistant(reply) => reply.raw.message().map_or(0, |message| {
                Json::of(reply).text().len().saturating_sub(Json::of(message).text().len())
            }),
            _ => self.attachments().iter().map(Attachment::encoded_bytes).sum(),
        }
    }
}

impl LlmRunner {
    /// Builds the prompt of a call's first attempt.
    pub fn prompt_for(&self, input: &Value, output_schema: &Value) -> Result<Prompt, String> {
        let format = answer_format(output_schema);
        let (instructions, text) = if self.prompt.contains("${") {
            let filled = render_text(&self.prompt, input.clone().into())
                .map_err(|error| error.to_string())?;
            (format, filled.as_str().map_or_else(|| filled.to_string(), str::to_owned))
        } else {
            (format!("{}\n\n{format}", self.prompt), input.to_string())
        };
        let model = self.model.clone();
        let output_schema = Some(output_schema.clone());
        let messages = vec![Message::user(text)];
        Ok(Prompt { model, instructions, messages, output_schema, ..Prompt::default() })
    }
}

/// Adapts a schema for a tool's parameters. Providers take only one that says it is of an object,
/// and some require its `properties`.
pub fn object_schema(schema: Option<&Value>) -> Map<String, Value> {
    let mut schema = schema.and_then(Value::as_object).cloned().unwrap_or_default();
    // Providers refuse these keywords at the top level. The contract still checks them.
    schema.retain(|keyword, _| {
        !["oneOf", "anyOf", "allOf", "not", "enum"].contains(&keyword.as_str())
    });
    schema.insert("type".to_owned(), "object".into());
    schema.entry("properties").or_insert(Map::new().into());
    schema
}
