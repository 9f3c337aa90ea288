//! OpenAI's Responses API. Belay stores nothing at the provider, and sends the whole conversation.

use belay_spec::chat::{Attachment, AttachmentSource, End, Reply, ToolCall};
use serde_json::{Value, json};

use super::api::{
    self, Api, Assembler, Content, Entry, Parsed, Rendered, Request, Tokens, Turn, items_of,
    text_of,
};
use super::dialect::Adaptation;

/// The API refuses a lower limit.
const FEWEST_OUTPUT_TOKENS: u32 = 16;

pub(super) struct Responses;

impl Api for Responses {
    fn url(&self, base: Option<&str>) -> String {
        api::openai_url(base, "/responses")
    }

    fn render(&self, request: &Request) -> Rendered {
        let prompt = request.prompt;
        let mut body = json!({"store": false, "instructions": prompt.instructions});
        if !request.dialect.has(Adaptation::NoEncryptedReasoning) {
            body["include"] = json!(["reasoning.encrypted_content"]);
        }
        // Strict mode would make each optional argument required.
        let tools = prompt.tools.iter().map(|tool| {
            json!({"type": "function", "name": tool.name, "description": tool.description,
                "parameters": tool.parameters, "strict": false})
        });
        if !prompt.tools.is_empty() {
            body["tools"] = tools.collect();
        }
        if let Some(schema) = request.openai_schema() {
            let format =
                json!({"type": "json_schema", "name": "answer", "schema": schema, "strict": false});
            body["text"] = json!({"format": format});
        }
        body["input"] = request.entries.iter().flat_map(input_items).collect();
        body["max_output_tokens"] = request.max_tokens.max(FEWEST_OUTPUT_TOKENS).into();
        Rendered { body, prefix: String::new() }
    }

    fn parse(&self, response: &Value) -> Option<Parsed> {
        let output = response["output"].as_array()?;
        let status = response["status"].as_str().unwrap_or("completed");
        if !["completed", "incomplete"].contains(&status) {
            return None;
        }
        let messages = || output.iter().filter(|item| item["type"] == "message");
        // Commentary leads up to the answer, and is no part of it.
        let has_answer = messages().any(|message| message["phase"] == "final_answer");
        let answers = messages().filter(|message| !has_answer || message["phase"] != "commentary");
        let calls = output.iter().filter(|item| is_call(item)).map(|item| ToolCall {
            id: text_of(&item["call_id"]),
            name: text_of(&item["name"]),
            arguments: api::parse_arguments(&item["arguments"]),
        });
        let reason = response["incomplete_details"]["reason"].as_str();
        let mut parts = messages().flat_map(|message| items_of(&message["content"]));
        let filtered = (reason == Some("content_filter")).then_some("a filter stopped it");
        let refusal = parts.find_map(|part| part["refusal"].as_str()).or(filtered);
        let usage = &response["usage"];
        let details = &usage["input_tokens_details"];
        Some(Parsed {
            reply: Reply {
                text: answers.map(message_text).collect(),
                calls: calls.collect(),
                end: if status == "incomplete" { End::Truncated } else { End::Complete },
                ..Reply::default()
            },
            message: response["output"].clone(),
            refusal: refusal.map(str::to_owned),
            malformed_call: None,
            finish_reason: Some(reason.unwrap_or(status).to_owned()),
            tokens: Tokens {
                input: usage["input_tokens"].as_u64(),
                cache_read: details["cached_tokens"].as_u64().unwrap_or(0),
                cache_write: details["cache_write_tokens"].as_u64().unwrap_or(0),
                output: usage["output_tokens"].as_u64(),
            },
        })
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::<Events>::default()
    }

    /// An item's id ties it to the reasoning before it, so the ids go too.
    fn without_reasoning(&self, message: &Value) -> Value {
        let plain = items_of(message).iter().filter_map(|item| match item["type"].as_str()? {
            "message" => Some(json!({"role": "assistant", "content": message_text(item)})),
            "function_call" => Some(json!({"type": "function_call", "call_id": item["call_id"],
                "name": item["name"], "arguments": item["arguments"]})),
            _ => None,
        });
        plain.collect()
    }

    fn call_ids(&self, message: &Value) -> Vec<String> {
        let calls = items_of(message).iter().filter(|item| is_call(item));
        calls.map(|call| text_of(&call["call_id"])).collect()
    }
}

fn is_call(item: &Value) -> bool {
    item["type"] == "function_call"
}

fn message_text(message: &Value) -> String {
    items_of(&message["content"]).iter().filter_map(|part| part["text"].as_str()).collect()
}

fn input_items(entry: &Entry) -> Vec<Value> {
    match entry {
        Entry::User(content) => vec![json!({"role": "user", "content": input_content(content)})],
        Entry::Turn(turn) => {
            let results = turn.results.iter().map(|result| {
                let output = input_content(&result.content);
                json!({"type": "function_call_output", "call_id": result.call_id, "output": output})
            });
            reply_items(turn).into_iter().chain(results).collect()
        }
    }
}

fn reply_items(turn: &Turn) -> Vec<Value> {
    let mut items = items_of(&turn.raw).to_vec();
    // A reply that was cut off may end in reasoning, which is refused without the item it led to.
    while items.pop_if(|item| item["type"] == "reasoning").is_some() {}
    if items.is_empty() {
        let message = json!({"role": "assistant", "content": turn.text});
        items.extend((!turn.text.is_empty()).then_some(message));
        items.extend(turn.calls.iter().map(|_| json!({"type": "function_call"})));
    }
    for (item, call) in items.iter_mut().filter(|item| is_call(item)).zip(&turn.calls) {
        item["call_id"] = call.id.clone().into();
        item["name"] = call.name.clone().into();
        item["arguments"] = api::arguments_text(&item["arguments"], &call.arguments);
    }
    items
}

fn input_content(Content { text, attachments }: &Content) -> Value {
    if attachments.is_empty() {
        return text.as_str().into();
    }
    let text = json!({"type": "input_text", "text": text});
    [text].into_iter().chain(attachments.iter().map(attachment_part)).collect()
}

fn attachment_part(attachment: &Attachment) -> Value {
    let url = attachment.url();
    match attachment.source {
        _ if !attachment.is_pdf() => {
            json!({"type": "input_image", "image_url": url, "detail": "auto"})
        }
        AttachmentSource::Url(_) => json!({"type": "input_file", "file_url": url}),
        AttachmentSource::Data(_) => {
            json!({"type": "input_file", "filename": attachment.file_name(), "file_data": url})
        }
    }
}

/// The stream's last event holds the whole response, though some servers leave its items out.
#[derive(Default)]
struct Events {
    items: Vec<Value>,
    response: Option<Value>,
}

impl Assembler for Events {
    fn add(&mut self, mut event: Value) -> String {
        match event["type"].as_str().unwrap_or("") {
            "response.output_text.delta" => return text_of(&event["delta"]),
            "response.output_item.done" => self.items.push(event["item"].take()),
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.response = Some(event["response"].take());
            }
            _ => {}
        }
        String::new()
    }

    fn is_done(&self) -> bool {
        self.response.is_some()
    }

    fn finish(self: Box<Self>, _: bool) -> Option<Value> {
        let mut response = self.response.filter(Value::is_object)?;
        if items_of(&response["output"]).len() <= self.items.len() {
            response["output"] = self.items.into();
        }
        Some(response)
    }
}
