//! Anthropic's Messages API.
//!
//! Invariant: a thinking block is sent only behind the system prompt, tools and messages that it
//! was made behind, since its signature is valid nowhere else.

use belay_protocol::Json;
use belay_protocol::json::digest;
use belay_spec::chat::{Attachment, AttachmentSource, EMPTY_TEXT, End, Reply, ToolCall};
use serde_json::{Map, Value, json};

use super::api::{
    self, Api, Assembler, Content, Entry, Parsed, Rendered, Request, Tokens, ToolResult, Turn,
    items_of, text_of,
};
use super::dialect::Adaptation;

pub(super) struct Messages;

impl Api for Messages {
    /// Anthropic's own clients take the address without `/v1`, and OpenAI's with it.
    fn url(&self, base: Option<&str>) -> String {
        let base = base.unwrap_or("https://api.anthropic.com").trim_end_matches('/');
        format!("{}/v1/messages", base.trim_end_matches("/messages").trim_end_matches("/v1"))
    }

    fn render(&self, request: &Request) -> Rendered {
        let Request { prompt, entries, dialect, .. } = *request;
        let mut body = json!({"system": prompt.instructions});
        let tools = prompt.tools.iter().map(|tool| {
            json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters})
        });
        if !prompt.tools.is_empty() {
            body["tools"] = tools.collect();
        }
        let (messages, prefix) = messages(entries, Json::of(&body).digest());
        // Writing to the cache costs extra, so a prompt that will not grow does not ask for it.
        let will_grow = !prompt.tools.is_empty() || entries.len() > 1;
        if will_grow && !dialect.has(Adaptation::NoCacheControl) {
            body["cache_control"] = json!({"type": "ephemeral"});
        }
        // The API takes only a schema that rules out other fields.
        let schema = prompt.output_schema.as_ref().filter(|it| it["additionalProperties"] == false);
        if let Some(schema) = schema.filter(|_| dialect.takes_output_schema()) {
            body["output_config"] = json!({"format": {"type": "json_schema", "schema": schema}});
        }
        body["messages"] = messages.into();
        body["max_tokens"] = request.max_tokens.into();
        Rendered { body, prefix }
    }

    fn parse(&self, response: &Value) -> Option<Parsed> {
        let content = response["content"].as_array()?;
        let texts = content.iter().filter(|block| block["type"] == "text");
        let calls = content.iter().filter(|block| is_call(block)).map(|block| ToolCall {
            id: text_of(&block["id"]),
            name: text_of(&block["name"]),
            arguments: api::parse_arguments(&block["input"]),
        });
        let stop_reason = response["stop_reason"].as_str();
        let is_cut = matches!(stop_reason, Some("max_tokens" | "model_context_window_exceeded"));
        let explanation = response["stop_details"]["explanation"].as_str();
        let count = |name: &str| response["usage"][name].as_u64();
        let cache_read = count("cache_read_input_tokens");
        let cache_write = count("cache_creation_input_tokens");
        // `input_tokens` leaves out what went to or came from the cache.
        let inputs = [count("input_tokens"), cache_read, cache_write];
        Some(Parsed {
            reply: Reply {
                text: texts.map(|block| text_of(&block["text"])).collect(),
                calls: calls.collect(),
                end: if is_cut { End::Truncated } else { End::Complete },
                ..Reply::default()
            },
            message: content.iter().map(with_parsed_input).collect(),
            refusal: (stop_reason == Some("refusal"))
                .then(|| explanation.unwrap_or("it gave no reason").to_owned()),
            malformed_call: None,
            finish_reason: stop_reason.map(str::to_owned),
            tokens: Tokens {
                input: inputs.into_iter().flatten().reduce(u64::saturating_add),
                cache_read: cache_read.unwrap_or(0),
                cache_write: cache_write.unwrap_or(0),
                output: count("output_tokens"),
            },
        })
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::<Events>::default()
    }

    fn without_reasoning(&self, message: &Value) -> Value {
        items_of(message).iter().filter(|block| !is_thinking(block)).cloned().collect()
    }

    fn call_ids(&self, message: &Value) -> Vec<String> {
        let calls = items_of(message).iter().filter(|block| is_call(block));
        calls.map(|call| text_of(&call["id"])).collect()
    }
}

fn is_call(block: &Value) -> bool {
    block["type"] == "tool_use"
}

fn is_thinking(block: &Value) -> bool {
    block["type"] == "thinking" || block["type"] == "redacted_thinking"
}

/// A stream gives a call's input as text.
fn with_parsed_input(block: &Value) -> Value {
    let mut block = block.clone();
    if let Some(input) = block.get_mut("input") {
        *input = api::parse_arguments(input);
    }
    block
}

/// Gives the messages, and a hash of them that continues `prefix`.
fn messages(entries: &[Entry], mut prefix: String) -> (Vec<Value>, String) {
    let mut messages = Vec::new();
    let mut push = |role: &str, content: Vec<Value>, prefix: &mut String| {
        let message = json!({"role": role, "content": content});
        *prefix = digest(&[prefix, &Json::of(&message).digest()]);
        messages.push(message);
    };
    // All the results of a reply must be in the one message that follows it.
    let mut pending = Vec::new();
    for entry in entries {
        match entry {
            Entry::User(content) => pending.extend(content_blocks(content)),
            Entry::Turn(turn) => {
                push("user", std::mem::take(&mut pending), &mut prefix);
                let blocks = reply_blocks(turn, turn.prefix == prefix);
                push("assistant", blocks, &mut prefix);
                pending.extend(turn.results.iter().map(result_block));
            }
        }
    }
    push("user", pending, &mut prefix);
    (messages, prefix)
}

fn reply_blocks(turn: &Turn, keeps_thinking: bool) -> Vec<Value> {
    let is_blank = |block: &Value| block["text"].as_str().is_some_and(|it| it.trim().is_empty());
    let mut blocks = items_of(&turn.raw).to_vec();
    // The API refuses a text block without text, and a message that ends in thinking.
    blocks.retain(|block| !is_blank(block) && (keeps_thinking || !is_thinking(block)));
    while blocks.pop_if(|block| is_thinking(block)).is_some() {}
    if blocks.is_empty() {
        blocks.extend(Some(json!({"type": "text", "text": turn.text})).filter(|it| !is_blank(it)));
        blocks.extend(turn.calls.iter().map(|_| json!({"type": "tool_use"})));
    }
    for (block, call) in blocks.iter_mut().filter(|block| is_call(block)).zip(&turn.calls) {
        block["id"] = call.id.clone().into();
        block["name"] = call.name.clone().into();
        block["input"] = call.arguments.clone();
    }
    blocks
}

fn result_block(ToolResult { call_id, content, failed }: &ToolResult) -> Value {
    let content = if content.attachments.is_empty() {
        Value::from(content.text.as_str())
    } else {
        content_blocks(content).collect()
    };
    json!({"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": failed})
}

fn content_blocks(Content { text, attachments }: &Content) -> impl Iterator<Item = Value> {
    let text = if text.trim().is_empty() { EMPTY_TEXT } else { text };
    attachments.iter().map(attachment_block).chain([json!({"type": "text", "text": text})])
}

fn attachment_block(attachment: &Attachment) -> Value {
    let source = match &attachment.source {
        AttachmentSource::Url(url) => json!({"type": "url", "url": url}),
        AttachmentSource::Data(data) => {
            json!({"type": "base64", "media_type": attachment.media_type, "data": data})
        }
    };
    json!({"type": if attachment.is_pdf() { "document" } else { "image" }, "source": source})
}

#[derive(Default)]
struct Events {
    /// Each block has its index in the stream.
    blocks: Vec<(Value, Map<String, Value>)>,
    /// These are the message's fields other than its content and its usage.
    fields: Map<String, Value>,
    usage: Map<String, Value>,
    is_done: bool,
}

impl Assembler for Events {
    fn add(&mut self, event: Value) -> String {
        let set = |fields: &mut Map<_, _>, given: &Value| {
            let given = given.as_object().into_iter().flatten().filter(|(_, it)| !it.is_null());
            fields.extend(given.map(|(name, value)| (name.clone(), value.clone())));
        };
        match event["type"].as_str().unwrap_or("") {
            "message_start" => set(&mut self.usage, &event["message"]["usage"]),
            "content_block_start" => {
                let block = &event["content_block"];
                let fields = block.as_object().cloned().unwrap_or_default();
                self.blocks.push((event["index"].clone(), fields));
                return text_of(&block["text"]);
            }
            "content_block_delta" => {
                self.add_delta(&event["index"], &event["delta"]);
                return text_of(&event["delta"]["text"]);
            }
            "message_delta" => {
                set(&mut self.fields, &event["delta"]);
                set(&mut self.usage, &event["usage"]);
            }
            "message_stop" => self.is_done = true,
            _ => {}
        }
        String::new()
    }

    fn is_done(&self) -> bool {
        self.is_done
    }

    fn finish(self: Box<Self>, _: bool) -> Option<Value> {
        let mut message = Value::Object(self.fields);
        message["content"] = self.blocks.into_iter().map(|(_, block)| Value::from(block)).collect();
        message["usage"] = self.usage.into();
        self.is_done.then_some(message)
    }
}

impl Events {
    /// Each field of a delta continues the block's field of the same name, with two exceptions.
    fn add_delta(&mut self, index: &Value, delta: &Value) {
        let Some((_, block)) = self.blocks.iter_mut().rfind(|(known, _)| known == index) else {
            return;
        };
        for (name, piece) in delta.as_object().into_iter().flatten() {
            let name = match name.as_str() {
                "type" => continue,
                "partial_json" if piece == "" => continue,
                "partial_json" => "input",
                "citation" => "citations",
                name => name,
            };
            match (block.entry(name).or_insert(Value::Null), piece) {
                (Value::String(text), Value::String(more)) => text.push_str(more),
                (Value::Array(citations), _) if name == "citations" => {
                    citations.push(piece.clone())
                }
                (field, _) if name == "citations" => *field = json!([piece]),
                (field, _) => *field = piece.clone(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_may_be_given_in_either_style() {
        for base in ["http://h", "http://h/", "http://h/v1", "http://h/v1/messages"] {
            assert_eq!(Messages.url(Some(base)), "http://h/v1/messages");
        }
    }

    #[test]
    fn a_cut_reply_and_a_refusal_are_told_from_an_answer() {
        let stopped = |why| Messages.parse(&json!({"content": [], "stop_reason": why})).unwrap();
        assert_eq!(stopped("end_turn").reply, Reply::default());
        assert_eq!(stopped("max_tokens").reply.end, End::Truncated);
        assert_eq!(stopped("model_context_window_exceeded").reply.end, End::Truncated);
        assert!(stopped("refusal").refusal.is_some());
        let error = json!({"type": "error", "error": {"type": "overloaded_error"}});
        assert!(Messages.parse(&error).is_none());
    }
}
