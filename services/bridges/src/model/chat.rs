//! OpenAI's chat completions API, which llama.cpp, vLLM, Ollama and most other providers offer too.

mod assembler;

use belay_spec::chat::{Attachment, End, Reply, ToolCall};
use serde_json::{Value, json};

use super::api::{
    self, Api, Assembler, Content, Entry, Parsed, Rendered, Request, Tokens, Turn, items_of,
    text_of,
};
use super::dialect::{Adaptation, Dialect};
use super::text;

/// Google documents this value for calls that Gemini did not make.
const SKIP_SIGNATURE: &str = "skip_thought_signature_validator";
/// Kimi refuses an empty text.
const NO_REASONING: &str = "(none)";
const ACKNOWLEDGEMENT: &str = "I have the results.";
const ABOUT_ATTACHMENTS: &str = "These files are attached to the results above.";

pub(super) struct ChatCompletions;

impl Api for ChatCompletions {
    fn url(&self, base: Option<&str>) -> String {
        api::openai_url(base, "/chat/completions")
    }

    fn render(&self, request: &Request) -> Rendered {
        let Request { prompt, dialect, .. } = *request;
        let mut body = json!({});
        if !prompt.tools.is_empty() {
            let tools =
                prompt.tools.iter().map(|tool| json!({"type": "function", "function": tool}));
            body["tools"] = tools.collect();
        }
        if let Some(schema) = request.openai_schema() {
            body["response_format"] =
                json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}});
        }
        body["messages"] = messages(request).into();
        let is_renamed = dialect.has(Adaptation::MaxCompletionTokens);
        let limit = if is_renamed { "max_completion_tokens" } else { "max_tokens" };
        body[limit] = request.max_tokens.into();
        // Without this a stream reports no tokens.
        if !dialect.has(Adaptation::NoStream) && !dialect.has(Adaptation::NoStreamOptions) {
            body["stream_options"] = json!({"include_usage": true});
        }
        Rendered { body, prefix: String::new() }
    }

    fn parse(&self, response: &Value) -> Option<Parsed> {
        let choice = response["choices"].get(0).filter(|it| it["finish_reason"] != "error")?;
        let message = choice.get("message").filter(|message| message.is_object())?;
        let finish_reason = choice["finish_reason"].as_str().unwrap_or("");
        let mut text = content_text(&message["content"]);
        let has_reasoning = |name: &str| message[name].as_str().is_some_and(|it| !it.is_empty());
        if !has_reasoning("reasoning_content") && !has_reasoning("reasoning") {
            text = text::after_unopened_thinking(&text).to_owned();
        }
        let calls = items_of(&message["tool_calls"]).iter().map(|call| ToolCall {
            id: text_of(&call["id"]),
            name: text_of(&call["function"]["name"]),
            arguments: api::parse_arguments(&call["function"]["arguments"]),
        });
        let is_cut = ["length", "model_length"].contains(&finish_reason);
        let end = if is_cut { End::Truncated } else { End::Complete };
        let filtered = (finish_reason == "content_filter").then_some("a filter stopped it");
        let refusal = message["refusal"].as_str().filter(|reason| !reason.is_empty()).or(filtered);
        let is_malformed = finish_reason.to_lowercase().contains("malformed_function_call");
        Some(Parsed {
            reply: Reply { text, calls: calls.collect(), end, ..Reply::default() },
            message: message.clone(),
            refusal: refusal.map(str::to_owned),
            malformed_call: is_malformed.then(|| "the server could not read it".to_owned()),
            finish_reason: choice["finish_reason"].as_str().map(str::to_owned),
            tokens: tokens(&response["usage"]),
        })
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::<assembler::Chunks>::default()
    }

    fn without_reasoning(&self, message: &Value) -> Value {
        let mut plain = message.clone();
        keep_only(&mut plain, &["role", "content", "tool_calls"]);
        if message["content"].is_array() {
            plain["content"] = content_text(&message["content"]).into();
        }
        calls_of(&mut plain).for_each(|call| keep_only(call, &["id", "type", "function"]));
        plain
    }

    fn call_ids(&self, message: &Value) -> Vec<String> {
        items_of(&message["tool_calls"]).iter().map(|call| text_of(&call["id"])).collect()
    }
}

fn messages(request: &Request) -> Vec<Value> {
    let dialect = request.dialect;
    let mut messages = vec![json!({"role": "system", "content": request.prompt.instructions})];
    // A tool's message can hold only text, so its files go into the user's message after it.
    let mut pending = Content::default();
    for entry in request.entries {
        match entry {
            Entry::User(content) => pending.append(&content.text, &content.attachments),
            Entry::Turn(turn) => {
                push_user(&mut messages, std::mem::take(&mut pending), dialect);
                messages.push(padded(assistant(turn), dialect));
                for result in &turn.results {
                    let Content { text, attachments } = &result.content;
                    let id = &result.call_id;
                    messages.push(json!({"role": "tool", "tool_call_id": id, "content": text}));
                    pending.attachments.extend_from_slice(attachments);
                }
                if !pending.attachments.is_empty() {
                    pending.append(ABOUT_ATTACHMENTS, &[]);
                }
            }
        }
    }
    push_user(&mut messages, pending, dialect);
    messages
}

fn push_user(messages: &mut Vec<Value>, Content { text, attachments }: Content, dialect: Dialect) {
    let follows_result = messages.last().is_some_and(|last| last["role"] == "tool");
    if follows_result && text.is_empty() {
        return;
    }
    if follows_result && dialect.has(Adaptation::AlternateRoles) {
        messages.push(padded(json!({"role": "assistant", "content": ACKNOWLEDGEMENT}), dialect));
    }
    let content = if attachments.is_empty() {
        Value::from(text)
    } else {
        let text = json!({"type": "text", "text": text});
        [text].into_iter().chain(attachments.iter().map(attachment_part)).collect()
    };
    messages.push(json!({"role": "user", "content": content}));
}

fn attachment_part(attachment: &Attachment) -> Value {
    let url = attachment.url();
    if attachment.is_pdf() {
        json!({"type": "file", "file": {"filename": attachment.file_name(), "file_data": url}})
    } else {
        json!({"type": "image_url", "image_url": {"url": url}})
    }
}

/// A raw message is changed only where a server would refuse it, as with broken arguments.
fn assistant(turn: &Turn) -> Value {
    let mut message = if turn.raw.is_object() { turn.raw.clone() } else { rebuilt(turn) };
    message["role"] = "assistant".into();
    for (written, call) in calls_of(&mut message).zip(&turn.calls) {
        if !written["function"].is_object() {
            *written = json!({"function": {}});
        }
        let arguments = api::arguments_text(&written["function"]["arguments"], &call.arguments);
        written["id"] = call.id.clone().into();
        written["type"] = "function".into();
        written["function"]["name"] = call.name.clone().into();
        written["function"]["arguments"] = arguments;
    }
    if turn.calls.is_empty() {
        message.as_object_mut().and_then(|fields| fields.shift_remove("tool_calls"));
        if content_text(&message["content"]).trim().is_empty() {
            message["content"] = turn.text.clone().into();
        }
    }
    message
}

/// Makes a message for a turn that has no raw one. [`assistant`] fills in its calls.
fn rebuilt(turn: &Turn) -> Value {
    let stored = &turn.stored_reasoning;
    let calls = (0..turn.calls.len()).map(|index| match &stored["extra_content"][index] {
        extra @ Value::Object(_) => json!({"function": {}, "extra_content": extra}),
        _ => json!({"function": {}}),
    });
    let calls = Value::from_iter(calls);
    let mut message = json!({"role": "assistant", "content": turn.text, "tool_calls": calls});
    if let Some(reasoning) = stored.get("reasoning_content") {
        message["reasoning_content"] = reasoning.clone();
    }
    message
}

fn padded(mut message: Value, dialect: Dialect) -> Value {
    let lacks_reasoning = message["reasoning_content"].as_str().is_none_or(str::is_empty);
    if lacks_reasoning && dialect.has(Adaptation::PadReasoning) {
        message["reasoning_content"] = NO_REASONING.into();
    }
    // Gemini signs only the first call of a reply.
    let unsigned = calls_of(&mut message).next().filter(|call| call["extra_content"].is_null());
    if let Some(call) = unsigned.filter(|_| dialect.has(Adaptation::PadSignatures)) {
        call["extra_content"] = json!({"google": {"thought_signature": SKIP_SIGNATURE}});
    }
    message
}

fn calls_of(message: &mut Value) -> impl Iterator<Item = &mut Value> {
    message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten()
}

fn keep_only(object: &mut Value, names: &[&str]) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|name, _| names.contains(&name.as_str()));
    }
}

/// Content is text, or a list of parts among which Mistral puts its reasoning.
fn content_text(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        other => text_of(other),
    }
}

fn tokens(usage: &Value) -> Tokens {
    let input = usage["prompt_tokens"].as_u64();
    // Some servers count the reasoning only in the total.
    let beyond_input = usage["total_tokens"].as_u64().zip(input);
    let beyond_input = beyond_input.and_then(|(total, input)| total.checked_sub(input));
    let details = &usage["prompt_tokens_details"];
    // OpenAI, DeepSeek and Kimi each have their own name for this count.
    let cached =
        [&details["cached_tokens"], &usage["prompt_cache_hit_tokens"], &usage["cached_tokens"]];
    Tokens {
        input,
        cache_read: cached.into_iter().filter_map(Value::as_u64).max().unwrap_or(0),
        cache_write: details["cache_write_tokens"].as_u64().unwrap_or(0),
        output: usage["completion_tokens"].as_u64().max(beyond_input),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(message: Value, finish_reason: &str) -> Parsed {
        let choice = json!({"message": message, "finish_reason": finish_reason});
        ChatCompletions.parse(&json!({"choices": [choice]})).unwrap()
    }

    #[test]
    fn arguments_are_read_however_a_server_gives_them() {
        let written = [json!("{\"a\": 1}"), json!({"a": 1}), json!(""), json!("{\"a\": ")];
        let calls = written.map(|a| json!({"id": "c", "function": {"name": "t", "arguments": a}}));
        let reply = parsed(json!({"content": null, "tool_calls": calls}), "length").reply;
        let arguments: Value = reply.calls.into_iter().map(|call| call.arguments).collect();
        assert_eq!(arguments, json!([{"a": 1}, {"a": 1}, {}, "{\"a\": "]));
        assert_eq!(reply.end, End::Truncated);
    }

    #[test]
    fn a_refusal_is_no_answer_and_an_error_is_no_completion() {
        assert_eq!(parsed(json!({"refusal": "No."}), "stop").refusal.unwrap(), "No.");
        assert!(parsed(json!({"content": "Half"}), "content_filter").refusal.is_some());
        assert!(parsed(json!({"content": "Yes", "refusal": null}), "stop").refusal.is_none());
        for response in [json!({"choices": []}), json!({"error": {}})] {
            assert!(ChatCompletions.parse(&response).is_none());
        }
    }
}
