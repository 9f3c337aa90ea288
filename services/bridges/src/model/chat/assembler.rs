//! Puts a completion together from its chunks, with the fields that Belay does not know.

use serde_json::{Map, Value, json};

use super::content_text;
use crate::model::api::{Assembler, items_of};

/// Servers repeat these fields in each chunk, while other texts come in pieces.
const LABELS: [&str; 6] = ["role", "id", "type", "format", "channel", "thought_signature"];
/// These fields may come in pieces, or whole and more than once.
const REPEATABLE: [&str; 2] = ["name", "signature"];
/// An entry of these types continues the one before it even without an `index`.
const TEXT_TYPES: [&str; 4] = ["text", "thinking", "reasoning.text", "reasoning.summary"];

#[derive(Default)]
pub(super) struct Chunks {
    message: Map<String, Value>,
    calls: Vec<Value>,
    finish_reason: Value,
    usage: Value,
}

impl Assembler for Chunks {
    fn add(&mut self, mut chunk: Value) -> String {
        let choice = &chunk["choices"][0];
        // Kimi and Groq report the tokens in places of their own.
        let usages = [&chunk["usage"], &choice["usage"], &chunk["x_groq"]["usage"]];
        if let Some(usage) = usages.into_iter().find(|usage| usage.is_object()) {
            self.usage = usage.clone();
        }
        // With the option `n`, the chunks of other choices come in between.
        if choice["index"].as_u64().is_some_and(|index| index > 0) {
            return String::new();
        }
        if choice["finish_reason"].as_str().is_some_and(|reason| !reason.is_empty()) {
            self.finish_reason = choice["finish_reason"].clone();
        }
        let text = content_text(&choice["delta"]["content"]);
        if let Some(Value::Object(mut delta)) =
            chunk.pointer_mut("/choices/0/delta").map(Value::take)
        {
            let calls = delta.shift_remove("tool_calls").unwrap_or_default();
            items_of(&calls).iter().for_each(|piece| self.add_call(piece));
            merge_fields(&mut self.message, delta);
        }
        text
    }

    /// The tokens are reported after the finish reason, so only the stream's end marker ends it.
    fn is_done(&self) -> bool {
        false
    }

    fn finish(mut self: Box<Self>, has_end_marker: bool) -> Option<Value> {
        let has_begun = !self.message.is_empty() || !self.calls.is_empty();
        if self.finish_reason.is_null() && !(has_end_marker && has_begun) {
            return None;
        }
        for call in self.calls.iter_mut().filter_map(Value::as_object_mut) {
            call.shift_remove("index");
        }
        if !self.calls.is_empty() {
            self.message.insert("tool_calls".to_owned(), std::mem::take(&mut self.calls).into());
        }
        let choice = json!({"message": self.message, "finish_reason": self.finish_reason});
        Some(json!({"choices": [choice], "usage": self.usage}))
    }
}

impl Chunks {
    fn add_call(&mut self, piece: &Value) {
        let has_same_index =
            |call: &&mut Value| piece["index"].is_null() || call["index"] == piece["index"];
        match self.calls.iter_mut().rfind(has_same_index) {
            Some(call) if !starts_another_call(call, piece) => merge(call, piece.clone()),
            _ => self.calls.push(piece.clone()),
        }
    }
}

/// Gemini gives all its calls the same index, or none.
fn starts_another_call(call: &Value, piece: &Value) -> bool {
    let has_name =
        |it: &Value| it["function"]["name"].as_str().is_some_and(|name| !name.is_empty());
    let opens = || piece["function"]["arguments"].as_str().is_some_and(|it| it.starts_with('{'));
    let is_complete = || {
        let written = call["function"]["arguments"].as_str().unwrap_or("");
        serde_json::from_str::<Value>(written).is_ok()
    };
    has_name(call) && has_name(piece) && (conflict(call, piece, "id") || opens() && is_complete())
}

/// Tells whether both entries have this field, with different values.
fn conflict(one: &Value, other: &Value, name: &str) -> bool {
    let is_set = |entry: &Value| !entry[name].is_null() && entry[name] != "";
    is_set(one) && is_set(other) && one[name] != other[name]
}

fn merge_fields(fields: &mut Map<String, Value>, pieces: Map<String, Value>) {
    for (name, piece) in pieces {
        let is_label = LABELS.contains(&name.as_str());
        let is_repeatable = REPEATABLE.contains(&name.as_str());
        let field = fields.entry(name).or_insert(Value::Null);
        let is_known = is_label && field.as_str().is_some_and(|label| !label.is_empty());
        if !(is_known || is_repeatable && *field == piece) {
            merge(field, piece);
        }
    }
}

fn merge(whole: &mut Value, piece: Value) {
    let as_part = |text: &str| json!({"type": "text", "text": text});
    match (whole, piece) {
        (_, Value::Null) => {}
        (Value::String(text), Value::String(more)) => text.push_str(&more),
        (Value::Object(fields), Value::Object(pieces)) => merge_fields(fields, pieces),
        // Mistral's content changes between text and a list of parts.
        (Value::Array(_), Value::String(text)) if text.is_empty() => {}
        (Value::Array(entries), Value::String(text)) => add_entry(entries, as_part(&text)),
        (whole, Value::Array(pieces)) => {
            let mut entries = match whole.take() {
                Value::Array(entries) => entries,
                Value::String(text) if !text.is_empty() => vec![as_part(&text)],
                _ => Vec::new(),
            };
            pieces.into_iter().for_each(|piece| add_entry(&mut entries, piece));
            *whole = entries.into();
        }
        (whole, piece) => *whole = piece,
    }
}

/// OpenRouter sends one block of reasoning as many entries, and its signature fits only the whole.
fn add_entry(entries: &mut Vec<Value>, piece: Value) {
    let continued = if piece["index"].is_null() {
        let is_text = TEXT_TYPES.iter().any(|kind| piece["type"] == *kind);
        entries.last_mut().filter(|_| is_text)
    } else {
        entries.iter_mut().rfind(|entry| entry["index"] == piece["index"])
    };
    let is_same = |entry: &&mut Value| {
        let is_signed = entry["signature"].as_str().is_some_and(|it| !it.is_empty());
        let has_more_text = piece["text"].as_str().is_some_and(|it| !it.is_empty());
        let is_closed = is_signed && has_more_text && entry["signature"] != piece["signature"];
        !(conflict(entry, &piece, "type") || conflict(entry, &piece, "id") || is_closed)
    };
    match continued.filter(is_same) {
        Some(entry) => merge(entry, piece),
        None => entries.push(piece),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assembled(deltas: Value) -> Value {
        let mut chunks = Box::<Chunks>::default();
        for delta in items_of(&deltas) {
            chunks.add(json!({"choices": [{"delta": delta}]}));
        }
        chunks.finish(true).unwrap()["choices"][0]["message"].take()
    }

    #[test]
    fn calls_that_share_an_index_stay_apart() {
        let call = |id: &str| json!({"id": id, "function": {"name": "t", "arguments": "{}"}});
        for ids in [["a", "b"], ["", ""]] {
            let deltas = ids.map(|id| json!({"role": "assistant", "tool_calls": [call(id)]}));
            let expected = json!({"role": "assistant", "tool_calls": ids.map(call)});
            assert_eq!(assembled(json!(deltas)), expected);
        }
    }

    #[test]
    fn content_may_change_between_parts_and_text() {
        let part = |text: &str| json!({"type": "text", "text": text});
        let thinking = |text| json!({"type": "thinking", "thinking": [part(text)]});
        let contents =
            [json!(""), json!([thinking("h")]), json!([thinking("m")]), json!("Y"), json!("es")];
        let deltas = contents.map(|content| json!({"content": content}));
        assert_eq!(assembled(json!(deltas))["content"], json!([thinking("hm"), part("Yes")]));
    }
}
