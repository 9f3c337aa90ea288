//! A long number that comes from outside is kept whole, or refused.

use serde_json::{Value, json};

use crate::listener::Listener;
use crate::mcp;
use crate::model::{Model, agent};
use crate::rig::{Project, each};

const LONG: &str = "89490200001234567891";

/// The output of one call, or else its error's code.
fn outcome(run: Value) -> Value {
    let p = Project::new();
    p.agent("a", "", json!({"run": run}));
    let mut line = p.belay(&["call", "a", "{}"]).one();
    match line["error"]["message"].as_str() {
        Some(message) => {
            assert!(message.contains("send it as text"), "{message}");
            line["error"]["code"].take()
        }
        None => line["output"].take(),
    }
}

#[test]
fn a_services_reply_is_never_rounded() {
    for (number, expected) in [
        (LONG, json!(902)),
        ("18446744073709551615", json!({"n": u64::MAX})),
        ("6.02e23", json!({"n": 6.02e23})),
    ] {
        let reply = format!(r#"{{"n": {number}}}"#);
        let text = json!([{"type": "text", "text": reply}]);
        for result in [
            format!(r#"{{"content": {text}}}"#),
            format!(r#"{{"content": {text}, "structuredContent": {reply}}}"#),
        ] {
            let server = mcp::server(json!({}), move |_| result.clone());
            assert_eq!(outcome(json!({"command": null, "mcp": {"url": server.url}})), expected);
        }
        let service = Listener::answering(move |_, _| ("200 OK".to_owned(), reply.clone()));
        assert_eq!(outcome(json!({"command": null, "http": {"url": service.url}})), expected);
    }
    let bare = |_: &Value| format!(r#"{{"content": [], "structuredContent": {{"n": {LONG}}}}}"#);
    let server = mcp::server(json!({}), bare);
    assert_eq!(outcome(json!({"command": null, "mcp": {"url": server.url}})), 902);
}

#[test]
fn a_javascript_agent_passes_a_long_integer_on_whole() {
    let p = Project::new();
    p.plain(&["init", "--template", "minimal"]);
    p.plain(&["new", "agent", "a", "--language", "javascript"]);
    p.write(
        "agents/a.mjs",
        "import { serve } from './belay-sdk/index.js';\nserve((input) => ({ ...input, words: 0 }));",
    );
    let texts = [r#"a \":9007199254740993"#];
    let mut input = json!({"texts": texts, "ids": [9007199254740993_u64, i64::MIN, 1.5, 7]});
    let output = p.belay(&["call", "a", &input.to_string()]).one()["output"].take();
    input["words"] = 0.into();
    assert_eq!(output, input);
}

#[test]
fn a_models_call_with_a_long_integer_is_not_made() {
    let p = Project::new();
    let reply = |number: &str| {
        let function = json!({"name": "a", "arguments": format!(r#"{{"n": {number}}}"#)});
        let message =
            json!({"tool_calls": [{"id": "c", "type": "function", "function": function}]});
        let choice = json!({"message": message, "finish_reason": "tool_calls"});
        json!({"status": "200 OK", "body": {"choices": [choice]}})
    };
    let model = Model::new(json!([reply(LONG), reply("6.02e23"), "Done"])).serve(&p, "default", "");
    p.agent("a", "echo", json!({}));
    p.chain(&[agent(&["a"])]);
    assert_eq!(p.run([json!({"id": 1})]).one()["status"], "succeeded");
    assert!(model.told(1).contains("give it as text"), "{}", model.told(1));
    assert_eq!(each(&p.calls(), "/input/n"), json!([6.02e23]));
}
