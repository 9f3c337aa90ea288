//! Anthropic's Messages API.

use belay_spec::chat::{End, Message, Prompt, Reply, ToolCall};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::Parsed;
use super::endpoint::Dialect;

const VERSION: &str = "2023-06-01";

/// Anthropic's own clients take the address without `/v1`, and OpenAI's with it.
pub(super) fn url(base: Option<&str>) -> String {
    let base = base.unwrap_or("https://api.anthropic.com").trim_end_matches('/');
    format!("{}/v1/messages", base.trim_end_matches("/messages").trim_end_matches("/v1"))
}

pub(super) fn sign(request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
    let request = request.header("anthropic-version", VERSION);
    key.iter().fold(request, |request, key| request.header("x-api-key", *key))
}

pub(super) fn body(prompt: &Prompt, model: &str, max_tokens: u32, dialect: Dialect) -> Value {
    // All the results of one reply must be in the one message that follows it.
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for (role, blocks) in prompt.messages.iter().map(|message| blocks(message, model)) {
        match turns.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(blocks),
            _ => turns.push((role, blocks)),
        }
    }
    let messages = turns.iter().map(|(role, content)| json!({"role": role, "content": content}));
    let mut body = json!({
        "system": prompt.instructions,
        "messages": Value::from_iter(messages),
        "max_tokens": max_tokens,
    });
    let tools = prompt.tools.iter().map(|tool| {
        json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters})
    });
    if !prompt.tools.is_empty() {
        body["tools"] = tools.collect();
    }
    // It takes only a schema that rules out other fields.
    let schema = prompt.output_schema.as_ref().filter(|it| it["additionalProperties"] == false);
    if let Some(schema) = schema.filter(|_| !dialect.refuses_output_schema) {
        body["output_config"] = json!({"format": {"type": "json_schema", "schema": schema}});
    }
    body
}

fn blocks(message: &Message, model: &str) -> (&'static str, Vec<Value>) {
    // A block without text is refused.
    let text =
        |text: &str| (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}));
    match message {
        Message::User { text: said } => ("user", Vec::from_iter(text(said).or(text("(nothing)")))),
        Message::Tool { call_id, text, failed } => {
            let result = json!({"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": failed});
            ("user", vec![result])
        }
        Message::Assistant(reply) => {
            let thinking = reply.reasoning.as_array().filter(|_| reply.model == model);
            let calls = reply.calls.iter().map(|call| {
                json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})
            });
            let thinking = thinking.into_iter().flatten().cloned();
            ("assistant", thinking.chain(text(&reply.text)).chain(calls).collect())
        }
    }
}

/// None if this is no message.
pub(super) fn parse(response: &Value) -> Option<Parsed> {
    let content = response.get("content")?.as_array()?;
    let of_kind = |kind: &'static str| {
        content
            .iter()
            .filter(move |block| block["type"].as_str().is_some_and(|t| t.ends_with(kind)))
    };
    let text = |value: &Value| value.as_str().unwrap_or("").to_owned();
    let calls = content.iter().filter(|block| block["type"] == "tool_use").map(|block| ToolCall {
        id: text(&block["id"]),
        name: text(&block["name"]),
        arguments: block["input"].clone(),
    });
    let calls: Vec<_> = calls.collect();
    let stop = text(&response["stop_reason"]);
    // Both `thinking` and `redacted_thinking`.
    let thinking: Vec<_> = of_kind("thinking").filter(|_| !calls.is_empty()).cloned().collect();
    let is_cut = ["max_tokens", "model_context_window_exceeded"].contains(&stop.as_str());
    let reply = Reply {
        text: of_kind("text").map(|block| text(&block["text"])).collect(),
        calls,
        end: if is_cut { End::Truncated } else { End::Complete },
        reasoning: if thinking.is_empty() { Value::Null } else { thinking.into() },
        ..Reply::default()
    };
    let reason = response["stop_details"]["explanation"].as_str().unwrap_or("it gave no reason");
    // `input_tokens` leaves out what went to or came from the provider's cache.
    let inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
    let input_tokens = inputs.iter().filter_map(|name| response["usage"][name].as_u64());
    Some(Parsed {
        reply,
        refusal: (stop == "refusal").then(|| reason.to_owned()),
        input_tokens: input_tokens.reduce(u64::saturating_add),
        output_tokens: response["usage"]["output_tokens"].as_u64(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_may_be_given_in_either_style() {
        for base in ["http://h", "http://h/", "http://h/v1", "http://h/v1/messages"] {
            assert_eq!(url(Some(base)), "http://h/v1/messages");
        }
    }

    #[test]
    fn a_cut_reply_and_a_refusal_are_told_from_an_answer() {
        let stopped = |reason| parse(&json!({"content": [], "stop_reason": reason})).unwrap();
        assert_eq!(stopped("end_turn").reply, Reply::default());
        assert_eq!(stopped("max_tokens").reply.end, End::Truncated);
        assert_eq!(stopped("model_context_window_exceeded").reply.end, End::Truncated);
        assert!(stopped("refusal").refusal.is_some());
        assert!(parse(&json!({"type": "error", "error": {"type": "overloaded_error"}})).is_none());
    }
}
