//! OpenAI's chat completions, as llama.cpp, vLLM, Ollama and most gateways also speak them.

use belay_spec::chat::{End, Message, Prompt, Reply, ToolCall};
use serde_json::{Value, json};

use super::Parsed;
use super::endpoint::Dialect;

pub(super) fn url(base: Option<&str>) -> String {
    let base = base.unwrap_or("https://api.openai.com/v1");
    let (base, query) = base.split_at(base.find('?').unwrap_or(base.len()));
    format!(
        "{}/chat/completions{query}",
        base.trim_end_matches('/').trim_end_matches("/chat/completions")
    )
}

pub(super) fn body(prompt: &Prompt, model: &str, max_tokens: u32, dialect: Dialect) -> Value {
    let system = json!({"role": "system", "content": prompt.instructions});
    let messages = prompt.messages.iter().map(|message| match message {
        Message::User { text } => json!({"role": "user", "content": text}),
        Message::Assistant(reply) => assistant(reply, model),
        Message::Tool { call_id, text, .. } => {
            json!({"role": "tool", "tool_call_id": call_id, "content": text})
        }
    });
    let limit =
        if dialect.wants_max_completion_tokens { "max_completion_tokens" } else { "max_tokens" };
    let mut body = json!({"messages": Value::from_iter([system].into_iter().chain(messages)), limit: max_tokens});
    // With tools, a schema would keep some servers from ever calling one.
    let schema = prompt.output_schema.as_ref().filter(|schema| schema["type"] == "object");
    if !prompt.tools.is_empty() {
        let tools = prompt.tools.iter().map(|tool| json!({"type": "function", "function": tool}));
        body["tools"] = tools.collect();
    } else if let Some(schema) = schema.filter(|_| !dialect.refuses_output_schema) {
        body["response_format"] =
            json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}});
    }
    body
}

fn assistant(reply: &Reply, model: &str) -> Value {
    let mut message = json!({"role": "assistant", "content": reply.text});
    let reasoning = if reply.model == model { &reply.reasoning } else { &Value::Null };
    if !reply.calls.is_empty() {
        let calls = reply.calls.iter().enumerate().map(|(index, call)| {
            let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
            let mut call = json!({"id": call.id, "type": "function", "function": function});
            if let extra @ Value::Object(_) = &reasoning["extra_content"][index] {
                call["extra_content"] = extra.clone();
            }
            call
        });
        message["tool_calls"] = calls.collect();
    }
    if let Some(thought) = reasoning.get("reasoning_content") {
        message["reasoning_content"] = thought.clone();
    }
    message
}

/// None if this is no completion.
pub(super) fn parse(response: &Value) -> Option<Parsed> {
    let choice =
        response.get("choices")?.get(0).filter(|choice| choice["finish_reason"] != "error")?;
    let message = choice.get("message")?;
    let text = match &message["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        other => other.as_str().unwrap_or("").to_owned(),
    };
    let calls = message["tool_calls"].as_array().map_or(&[][..], Vec::as_slice);
    let filtered = (choice["finish_reason"] == "content_filter").then_some("a filter stopped it");
    let refusal = message["refusal"].as_str().filter(|reason| !reason.is_empty()).or(filtered);
    let end = if choice["finish_reason"] == "length" { End::Truncated } else { End::Complete };
    let reasoning = reasoning(message, calls);
    let calls = calls.iter().map(tool_call).collect();
    let count = |name: &str| response["usage"][name].as_u64();
    // Some servers count the thinking only in the total.
    let beyond_the_prompt = count("total_tokens")
        .zip(count("prompt_tokens"))
        .and_then(|(all, prompt)| all.checked_sub(prompt));
    Some(Parsed {
        reply: Reply { text, calls, end, reasoning, ..Reply::default() },
        refusal: refusal.map(str::to_owned),
        input_tokens: count("prompt_tokens"),
        output_tokens: count("completion_tokens").max(beyond_the_prompt),
    })
}

fn tool_call(call: &Value) -> ToolCall {
    let text = |value: &Value| value.as_str().unwrap_or("").to_owned();
    let arguments = match &call["function"]["arguments"] {
        Value::String(written) if written.trim().is_empty() => json!({}),
        Value::String(written) => serde_json::from_str(written).unwrap_or_else(|_| json!(written)),
        // Some servers give the object itself.
        other => other.clone(),
    };
    ToolCall { id: text(&call["id"]), name: text(&call["function"]["name"]), arguments }
}

/// DeepSeek and Gemini refuse a tool's result unless they get back the thought that led to it.
fn reasoning(message: &Value, calls: &[Value]) -> Value {
    let mut kept = Value::Null;
    if message["reasoning_content"].is_string() && !calls.is_empty() {
        kept["reasoning_content"] = message["reasoning_content"].clone();
    }
    if calls.iter().any(|call| call["extra_content"].is_object()) {
        kept["extra_content"] = calls.iter().map(|call| call["extra_content"].clone()).collect();
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(message: Value, finish_reason: &str) -> Parsed {
        parse(&json!({"choices": [{"message": message, "finish_reason": finish_reason}]})).unwrap()
    }

    #[test]
    fn arguments_are_read_however_a_server_gives_them() {
        let written = [json!("{\"a\": 1}"), json!({"a": 1}), json!(""), json!("{\"a\": ")];
        let calls = written.map(|a| json!({"id": "c", "function": {"name": "t", "arguments": a}}));
        let reply = parsed(json!({"content": null, "tool_calls": calls}), "length").reply;
        let arguments: Value = reply.calls.into_iter().map(|call| call.arguments).collect();
        assert_eq!(
            (arguments, reply.end),
            (json!([{"a": 1}, {"a": 1}, {}, "{\"a\": "]), End::Truncated)
        );
    }

    #[test]
    fn a_refusal_is_no_answer_and_an_error_is_no_completion() {
        assert_eq!(parsed(json!({"refusal": "No."}), "stop").refusal.unwrap(), "No.");
        assert!(parsed(json!({"content": "Half"}), "content_filter").refusal.is_some());
        assert!(parsed(json!({"content": "Yes", "refusal": null}), "stop").refusal.is_none());
        assert!(parse(&json!({"choices": []})).or(parse(&json!({"error": {}}))).is_none());
    }

    #[test]
    fn reasoning_goes_back_only_to_the_model_that_it_came_from() {
        let call = json!({"id": "c", "function": {"name": "t"}, "extra_content": {"sign": 1}});
        let said = json!({"reasoning_content": "hm", "tool_calls": [call]});
        let reply = Reply { model: "m".into(), ..parsed(said, "tool_calls").reply };
        let same = assistant(&reply, "m");
        let other = assistant(&reply, "fallback").to_string();
        assert_eq!(same["reasoning_content"], "hm");
        assert_eq!(same["tool_calls"][0]["extra_content"], json!({"sign": 1}));
        assert!(!other.contains("hm") && !other.contains("sign"), "{other}");
    }
}
