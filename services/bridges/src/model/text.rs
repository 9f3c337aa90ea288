//! Finds reasoning and tool calls that a server has left in a reply's text.
//!
//! That happens when the server's parser does not match the model's chat template.

use std::sync::LazyLock;

use belay_spec::chat::{self, Prompt};
use regex::Regex;
use serde_json::Value;

pub(super) const THINK_START: &str = "<think>";
pub(super) const THINK_END: &str = "</think>";

/// These open a call in the templates of Qwen, Llama, Mistral, DeepSeek, Kimi, gpt-oss and others.
static CALL_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"<(\w+:)?tool_calls?>|<function[=_]|<invoke name=|\[TOOL_CALLS\]|<[|｜]+(tool|python_tag|DSML)|to=functions\.";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Removes reasoning whose opening tag was in the prompt, so that only the closing one came back.
pub(super) fn after_unopened_thinking(text: &str) -> &str {
    let Some((before, after)) = text.split_once(THINK_END) else { return text };
    let continues_sentence = before.ends_with(' ')
        && after.trim_start_matches(' ').starts_with(|c: char| c.is_lowercase() || c == '.');
    let is_mentioned = before.contains(THINK_START) || is_quoting(before) || continues_sentence;
    if is_mentioned || is_json(chat::bare_text(text)) { text } else { after.trim_start() }
}

/// Tells whether a reply without calls holds one as text. Belay does not make such a call, since
/// the model may only be repeating what it has read.
pub(super) fn holds_a_call(text: &str, prompt: &Prompt) -> bool {
    let text = chat::bare_text(text);
    let is_tool = |name: &str| prompt.tools.iter().any(|tool| tool.name == name);
    match serde_json::from_str::<Value>(text) {
        _ if prompt.tools.is_empty() => false,
        Ok(value) => {
            let call = value.get("tool_calls").unwrap_or(&value);
            let call = call.get(0).unwrap_or(call);
            let call = call.get("function").unwrap_or(call);
            let is_asked_for = (prompt.output_schema.as_ref())
                .is_some_and(|schema| schema["properties"].get("name").is_some());
            !is_asked_for
                && call["name"].as_str().is_some_and(is_tool)
                && call.get("arguments").or(call.get("parameters")).is_some()
        }
        Err(_) => CALL_MARKER.find(text).is_some_and(|marker| {
            let (before, rest) = text.split_at(marker.start());
            let starts_line = before.is_empty() || before.ends_with('\n');
            let names_tool = prompt.tools.iter().any(|tool| rest.contains(&tool.name));
            !is_quoting(before) && (starts_line || names_tool)
        }),
    }
}

/// Tells whether what follows this text is inside code or quotation marks.
fn is_quoting(before: &str) -> bool {
    let line = before.rsplit('\n').next().unwrap_or(before);
    let opens_quote = [" \"", " '"].iter().any(|quote| before.ends_with(quote));
    opens_quote || line.matches('`').count() % 2 == 1 || before.matches("```").count() % 2 == 1
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

#[cfg(test)]
mod tests {
    use belay_spec::chat::Tool;

    use super::*;

    #[test]
    fn a_lone_closing_tag_ends_reasoning_unless_it_is_only_mentioned() {
        for reply in ["Count them.\n</think>\n\nThree.", "hm</think>Three.", "So. </think> Three."]
        {
            assert_eq!(after_unopened_thinking(reply), "Three.");
        }
        for reply in ["End with `</think>`.", "The tag </think> ends it.", "{\"a\":\"x</think>\"}"]
        {
            assert_eq!(after_unopened_thinking(reply), reply);
        }
    }

    #[test]
    fn a_call_in_any_template_is_found_and_talk_of_one_is_not() {
        let tool = Tool { name: "stock".into(), description: "".into(), parameters: Value::Null };
        let prompt = Prompt { tools: vec![tool], ..Prompt::default() };
        for (reply, is_call) in [
            ("<tool_call>\n{\"name\": \"invented\"}\n</tool_call>", true),
            ("I will look. <function=stock>{}</function>", true),
            ("[TOOL_CALLS]stock[ARGS]{}", true),
            ("<｜tool▁calls▁begin｜>stock", true),
            ("<|tool_calls_section_begin|>", true),
            ("```json\n{\"name\": \"stock\", \"parameters\": {}}\n```", true),
            ("{\"name\": \"stock\", \"count\": 3}", false),
            ("{\"bug\": \"<tool_call> stock is not parsed\"}", false),
            ("Qwen writes `<tool_call>` before it calls stock.", false),
            ("It is:\n```\n<tool_call>stock\n```\nas text.", false),
        ] {
            assert_eq!(holds_a_call(reply, &prompt), is_call, "{reply}");
            assert!(!holds_a_call(reply, &Prompt::default()));
        }
    }
}
