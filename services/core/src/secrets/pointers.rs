//! What a `sensitive` pointer marks in a value.

use belay_protocol::json::whole;
use serde_json::Value;

/// Calls `found` with each marked scalar and its key. In the pointer, `*` matches every item or
/// field.
pub(super) fn gather(pointer: &str, value: &Value, found: &mut impl FnMut(&str, &Value)) {
    let tokens: Vec<_> =
        pointer.split('/').skip(1).map(|it| it.replace("~1", "/").replace("~0", "~")).collect();
    descend(&tokens, "", value, found);
}

fn descend(tokens: &[String], name: &str, value: &Value, found: &mut impl FnMut(&str, &Value)) {
    let (token, rest) = tokens.split_first().map_or(("*", tokens), |(it, rest)| (it, rest));
    match value {
        Value::Object(fields) => {
            let chosen = fields.iter().filter(|(key, _)| token == "*" || token == *key);
            chosen.for_each(|(key, field)| descend(rest, key, field, found));
        }
        Value::Array(items) => {
            let chosen =
                items.iter().enumerate().filter(|(at, _)| token == "*" || token.parse() == Ok(*at));
            chosen.for_each(|(_, item)| descend(rest, name, item, found));
        }
        _ if tokens.is_empty() => found(name, value),
        _ => {}
    }
}

/// Returns the text by which a scalar is matched. That of a boolean includes its key, since masking
/// every `true` would leave little to read.
pub(super) fn spelling(name: &str, value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => {
            Some(whole(number).map_or_else(|| number.to_string(), |whole| whole.to_string()))
        }
        Value::Bool(truth) => Some(format!("{}:{truth}", Value::from(name))),
        _ => None,
    }
}
