//! A request to a language model and its reply, in no provider's own terms.

use belay_protocol::{Json, is_default};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{LlmRunner, Schema, render_text};

/// The built-in agent that takes a [`Prompt`] and gives a [`Reply`].
pub const MODEL_AGENT: &str = "belay-model";

/// A careful guess where the tokeniser is not known: prose has about four, and Chinese three.
pub const BYTES_PER_TOKEN: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prompt {
    pub model: String,
    pub instructions: String,
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
    pub output_schema: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "lowercase")]
pub enum Message {
    User {
        text: String,
    },
    /// Each call has an id of its own, and an object for its arguments.
    Assistant(Reply),
    Tool {
        call_id: String,
        text: String,
        failed: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// JSON Schema of an object.
    pub parameters: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "is_default")]
    pub end: End,
    /// The one that answered, which may be a fallback.
    #[serde(skip_serializing_if = "is_default")]
    pub model: String,
    /// How many tokens that model has room for in a prompt.
    #[serde(skip_serializing_if = "is_default")]
    pub prompt_tokens_max: Option<u32>,
    /// Reasoning that the same model must be shown again as it came, since it may be signed.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As text if they were not JSON.
    pub arguments: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    #[default]
    Complete,
    /// Cut off at the limit on output tokens.
    Truncated,
    /// There is no reply, as the prompt did not fit the context window.
    Overflow,
}

impl LlmRunner {
    /// What its model is first asked.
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
        let messages = vec![Message::User { text }];
        Ok(Prompt { model, instructions, messages, output_schema, ..Prompt::default() })
    }
}

/// Without leading `<think>` blocks.
pub fn without_thinking(text: &str) -> &str {
    let mut text = text.trim_start_matches('\u{feff}').trim();
    while let Some(thinking) = text.strip_prefix("<think>") {
        text = thinking.split_once("</think>").map_or("", |(_, after)| after).trim();
    }
    text
}

/// What a reply says, without reasoning and without a code fence around the whole of it.
pub fn bare_text(text: &str) -> &str {
    let text = without_thinking(text);
    let mark = if text.starts_with('~') { '~' } else { '`' };
    let fence = &text[..text.len() - text.trim_start_matches(mark).len()];
    let Some(inside) = text[fence.len()..].strip_suffix(fence).filter(|_| fence.len() >= 3) else {
        return text;
    };
    let is_language =
        |word: &str| word.trim().chars().all(|c| c.is_alphanumeric() || "+#-".contains(c));
    match inside.split_once('\n') {
        // Two blocks with prose between them.
        _ if inside.contains(&format!("\n{fence}")) => text,
        Some((first, code)) if is_language(first) => code.trim_matches(['\r', '\n']),
        _ => inside.strip_prefix("json").unwrap_or(inside).trim(),
    }
}

/// The answer in a reply: JSON that fits the schema, or else text where the schema allows text.
pub fn answer_in(text: &str, schema: Option<&Schema>) -> Result<Value, String> {
    let text = bare_text(text);
    let Some(schema) = schema else { return Ok(text.into()) };
    // By the letter, a schema that lists fields and names no type takes any text too.
    let has = |keyword| schema.source().get(keyword).is_some();
    let wants_object = !has("type") && (has("properties") || has("required"));
    let fitting = |value: Value| match wants_object && !value.is_object() {
        true => Err("it is not a JSON object".to_owned()),
        false => {
            schema.validate(&Json::of(&value)).map(|()| value).map_err(|error| error.to_string())
        }
    };
    // Some servers put the opening tag in the prompt, and so give only the closing one.
    let after_thinking = || bare_text(text.split_once("</think>").map_or(text, |(_, after)| after));
    let parsed =
        Json::parse::<Value>(text.as_bytes()).or_else(|_| Json::parse(after_thinking().as_bytes()));
    (parsed.map_err(|cause| format!("it is not JSON: {cause}")))
        .and_then(|value| fitting(schema.with_defaults(value.into()).value().clone()))
        .or_else(|cause| fitting(text.into()).map_err(|_| cause))
}

/// Providers take only a schema that says it is of an object, and some want its `properties`.
pub fn object_schema(schema: Option<&Value>) -> Map<String, Value> {
    let mut schema = schema.and_then(Value::as_object).cloned().unwrap_or_default();
    // Neither takes these at the top. The contract still checks them.
    schema.retain(|keyword, _| {
        !["oneOf", "anyOf", "allOf", "not", "enum"].contains(&keyword.as_str())
    });
    schema.insert("type".to_owned(), "object".into());
    schema.entry("properties").or_insert(Map::new().into());
    schema
}

/// The sentence of a system prompt that asks for such an answer.
pub fn answer_format(schema: &Value) -> String {
    match schema.get("type").and_then(Value::as_str) {
        Some("string") => {
            format!("Your answer is text alone, which fits this JSON Schema: {schema}")
        }
        _ => format!("Your answer is JSON alone, which fits this JSON Schema: {schema}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reasoning_and_an_enclosing_fence_are_no_part_of_the_answer() {
        for (reply, bare) in [
            ("<think>{\"a\": 0}</think>\n```json\n{\"a\": 1}\n```\n", "{\"a\": 1}"),
            ("\u{feff}<think>a</think> <think>b</think>yes", "yes"),
            ("````c++\n```\nint x;\n````", "```\nint x;"),
            ("~~~\nx\n~~~", "x"),
            ("```", "```"),
            ("<think>never closed", ""),
            ("```json{\"a\": 1}```", "{\"a\": 1}"),
            ("```\r\n  indented\r\n```", "  indented"),
            ("```a\nx\n```\nor\n```b\ny\n```", "```a\nx\n```\nor\n```b\ny\n```"),
            ("tags look like <think>\n</think> this", "tags look like <think>\n</think> this"),
        ] {
            assert_eq!(bare_text(reply), bare);
        }
    }

    #[test]
    fn an_answer_is_json_unless_the_schema_takes_text() {
        let answer = |text, schema| answer_in(text, Some(&Schema::compile(&schema).unwrap()));
        assert_eq!(answer("42", json!({"type": "string"})), Ok(json!("42")));
        assert_eq!(answer("OHE", json!({"enum": ["OHE"]})), Ok(json!("OHE")));
        assert_eq!(answer("{}", json!({"properties": {"n": {"default": 1}}})), Ok(json!({"n": 1})));
        assert!(answer("Sure!", json!({"type": "object"})).unwrap_err().contains("not JSON"));
        assert!(answer("{\"n\": 1}", json!({"required": ["m"]})).unwrap_err().contains("required"));
        assert_eq!(answer("hm</think>[1]", json!({"type": "array"})), Ok(json!([1])));
        assert_eq!(answer_in("{}", None), Ok(json!("{}")));
    }
}
