//! Asks for an answer in a given form, and finds it in a reply's text.

use belay_protocol::Json;
use serde_json::Value;

use crate::Schema;

/// Removes the `<think>` blocks that a reply starts with.
pub fn without_thinking(text: &str) -> &str {
    let mut text = text.trim_start_matches('\u{feff}').trim();
    while let Some(thinking) = text.strip_prefix("<think>") {
        text = thinking.split_once("</think>").map_or("", |(_, after)| after).trim();
    }
    text
}

/// Removes a reply's reasoning, and a code fence around the whole of what remains.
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
        // These are two code blocks with prose between them.
        _ if inside.contains(&format!("\n{fence}")) => text,
        Some((first, code)) if is_language(first) => code.trim_matches(['\r', '\n']),
        _ => inside.strip_prefix("json").unwrap_or(inside).trim(),
    }
}

/// Finds the answer in a reply: JSON that fits the schema, or text if the schema allows that.
/// The error is worded for the model.
pub fn answer_in(text: &str, schema: Option<&Schema>) -> Result<Value, String> {
    let text = bare_text(text);
    let Some(schema) = schema else { return Ok(text.into()) };
    // Strictly, a schema that lists fields and names no type accepts any text too.
    let has = |keyword| schema.source().get(keyword).is_some();
    let wants_object = !has("type") && (has("properties") || has("required"));
    let fitting = |value: Value| match wants_object && !value.is_object() {
        true => Err("it is not a JSON object".to_owned()),
        false => schema.validate(&Json::of(&value)).map(|()| value).map_err(|it| it.to_string()),
    };
    // Some servers put the opening tag in the prompt, and so give only the closing one.
    let after_thinking = || bare_text(text.split_once("</think>").map_or(text, |(_, after)| after));
    let parsed =
        Json::parse::<Value>(text.as_bytes()).or_else(|_| Json::parse(after_thinking().as_bytes()));
    (parsed.map_err(|cause| format!("it is not JSON: {cause}")))
        .and_then(|value| fitting(schema.with_defaults(value.into()).value().clone()))
        .or_else(|cause| fitting(text.into()).map_err(|_| cause))
}

/// Gives the sentence of a system prompt that asks for an answer with this schema.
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
