//! What Belay needs to know of a provider's API. Each API's own file implements it.

use belay_spec::chat::{Attachment, Prompt, Reply, ToolCall};
use serde_json::{Value, json};

use super::dialect::Dialect;

/// One wire format for requests and replies.
pub(super) trait Api: Sync {
    /// Gives the address that requests are posted to.
    fn url(&self, base: Option<&str>) -> String;

    /// Writes a request's body, without the model's name and options.
    fn render(&self, request: &Request) -> Rendered;

    /// Reads a whole response. It gives None if the response holds no reply.
    fn parse(&self, response: &Value) -> Option<Parsed>;

    /// Starts to put a response together from a stream.
    fn assembler(&self) -> Box<dyn Assembler>;

    /// Removes a raw reply's reasoning, its signatures, and all else that is not standard.
    fn without_reasoning(&self, message: &Value) -> Value;

    /// Lists the ids of a raw reply's calls, as the server gave them.
    fn call_ids(&self, message: &Value) -> Vec<String>;
}

/// Puts together, from server-sent events, the response that a plain request would have had.
pub(super) trait Assembler: Send {
    /// Takes the next event, and gives the text that it adds to the answer.
    fn add(&mut self, event: Value) -> String;

    /// Tells whether the stream's last event has come.
    fn is_done(&self) -> bool;

    /// Gives the response, or None if the stream ended before the reply did.
    fn finish(self: Box<Self>, has_end_marker: bool) -> Option<Value>;
}

/// All that goes into one request.
pub(super) struct Request<'a> {
    pub prompt: &'a Prompt,
    /// These are the prompt's messages, in the form in which this model is to see them.
    pub entries: &'a [Entry],
    pub max_tokens: u32,
    pub dialect: Dialect,
}

/// A part of a conversation. Two user entries never follow each other.
pub(super) enum Entry {
    User(Content),
    Turn(Turn),
}

/// The text and the files of a user's message or of a tool's result.
#[derive(Default)]
pub(super) struct Content {
    pub text: String,
    pub attachments: Vec<Attachment>,
}

/// A reply, with the results of its calls.
pub(super) struct Turn {
    /// This is never empty in a turn without calls.
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The reply in the provider's format, or null if another model made it.
    pub raw: Value,
    /// The hash of the prompt behind which the reasoning in `raw` is valid.
    pub prefix: String,
    /// The reasoning of this model's reply in stored format 1, or else null.
    pub stored_reasoning: Value,
    pub results: Vec<ToolResult>,
}

pub(super) struct ToolResult {
    pub call_id: String,
    pub content: Content,
    pub failed: bool,
}

impl Content {
    /// Adds a paragraph, and the files that come with it.
    pub fn append(&mut self, text: &str, attachments: &[Attachment]) {
        if !self.text.is_empty() {
            self.text += "\n\n";
        }
        self.text += text;
        self.attachments.extend_from_slice(attachments);
    }
}

/// A request's body. Its messages come after all that is constant, so that it only grows.
pub(super) struct Rendered {
    pub body: Value,
    /// This becomes the reply's [`belay_spec::chat::RawReply::prefix`].
    pub prefix: String,
}

/// What a provider's response says.
#[derive(Default)]
pub(super) struct Parsed {
    pub reply: Reply,
    /// This is the reply in the provider's format.
    pub message: Value,
    /// The model or its provider declined to answer, for this reason.
    pub refusal: Option<String>,
    /// The server could not read a tool call that the model attempted, for this reason.
    pub malformed_call: Option<String>,
    pub finish_reason: Option<String>,
    pub tokens: Tokens,
}

/// The tokens that a server has counted.
#[derive(Clone, Copy, Default)]
pub(super) struct Tokens {
    /// This includes the tokens that were read from the cache or written to it.
    pub input: Option<u64>,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: Option<u64>,
}

/// Reads a string, and takes any other value as empty.
pub(super) fn text_of(value: &Value) -> String {
    value.as_str().unwrap_or("").to_owned()
}

/// Reads a list, and takes any other value as empty.
pub(super) fn items_of(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Reads a call's arguments, which come as JSON text or as the object itself.
pub(super) fn parse_arguments(given: &Value) -> Value {
    match given {
        Value::String(written) if written.trim().is_empty() => json!({}),
        Value::String(written) => serde_json::from_str(written).unwrap_or_else(|_| json!(written)),
        other => other.clone(),
    }
}

/// Keeps arguments as the model wrote them unless they are broken, which servers refuse.
pub(super) fn arguments_text(written: &Value, mended: &Value) -> Value {
    let parsed = written.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    if parsed.as_ref() == Some(mended) { written.clone() } else { mended.to_string().into() }
}

/// Adds a path to an address that may already end with it, and may have a query.
pub(super) fn openai_url(base: Option<&str>, path: &str) -> String {
    let base = base.unwrap_or("https://api.openai.com/v1");
    let (base, query) = base.split_at(base.find('?').unwrap_or(base.len()));
    let base = base.trim_end_matches('/');
    let root = base.trim_end_matches("/chat/completions").trim_end_matches("/responses");
    format!("{root}{path}{query}")
}

impl Request<'_> {
    /// Gives the schema for OpenAI's structured output. With tools, a schema would keep some
    /// servers from ever calling one.
    pub fn openai_schema(&self) -> Option<&Value> {
        let is_usable = self.prompt.tools.is_empty() && self.dialect.takes_output_schema();
        self.prompt.output_schema.as_ref().filter(|schema| is_usable && schema["type"] == "object")
    }
}
