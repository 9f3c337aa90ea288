//! Both sides of MCP.

use serde_json::{Value, json};

use crate::listener::Listener;
use crate::model::{Model, agent};
use crate::rig::{Project, each};

#[test]
fn one_project_offers_its_workflows_and_another_imports_and_calls_them() {
    let inner = Project::new();
    let outer = Project::new();
    inner.agent(
        "echo",
        "echo",
        json!({"input_schema": {"required": ["text"]}, "approval": "required"}),
    );
    inner.chain(&[json!({"call": "echo", "input": {"text": "${input.text}"}})]);
    let folder = inner.path("");
    let server = [env!("CARGO_BIN_EXE_belay"), "mcp", "--project", folder.to_str().unwrap()];
    let import = [&["mcp", "import", "--json", "--prefix", "inner_", "--"], &server[..]].concat();
    assert_eq!(
        each(&outer.plain(&import).lines(), "/effect"),
        json!(["irreversible", "repeatable"])
    );
    outer.plain(&import).assert_refused("would replace contracts/inner_w.yaml");

    outer.chain(&[json!({"call": "inner_w", "input": {"id": 7, "text": "${input.text}"}})]);
    assert_eq!(outer.run([json!({"id": 1, "text": "hi"})]).one()["output"]["status"], "waiting");
    inner.belay(&["resolve", "w:7", "--approve"]);
    assert_eq!(
        outer.run([json!({"id": 2, "text": "hi"})]).one()["output"]["output"],
        json!({"text": "hi"})
    );
    let conflict = outer.run([json!({"id": 3, "text": "other"})]).one()["waiting"][0].take();
    assert!(
        conflict["error_name"] == "TOOL_ERROR"
            && conflict["message"].to_string().contains("ID_CONFLICT")
    );
    assert_eq!(inner.calls().len(), 1);
}

/// Offers one tool, `update`. `result` gets a call's parameters, and gives its result as JSON text.
pub fn server(
    schema: Value,
    result: impl Fn(&Value) -> String + Send + Sync + 'static,
) -> Listener {
    Listener::answering(move |_, request| {
        let result = match request["method"].as_str() {
            Some("initialize") => {
                json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}).to_string()
            }
            Some("tools/list") => {
                json!({"tools": [{"name": "update", "inputSchema": schema}]}).to_string()
            }
            Some("tools/call") => result(&request["params"]),
            Some(_) => return ("202 Accepted".to_owned(), String::new()),
            None => return ("405 No".to_owned(), String::new()),
        };
        let body = format!(r#"{{"jsonrpc": "2.0", "id": {}, "result": {result}}}"#, request["id"]);
        ("200 OK\r\nContent-Type: application/json".to_owned(), body)
    })
}

fn echo(parameters: &Value) -> String {
    json!({"content": [{"type": "text", "text": parameters.to_string()}]}).to_string()
}

#[test]
fn a_tool_is_sent_no_field_that_nobody_gave() {
    let patch =
        json!({"properties": {"title": {}, "owner": {"default": null}, "rank": {"default": 3}}});
    let schema = json!({
        "type": "object",
        "$defs": {"patch": patch},
        "allOf": [{"properties": {"notify": {"default": true}}}],
        "properties": {"one": {"$ref": "#/$defs/patch"}, "many": {"items": {"$ref": "#/$defs/patch"}}},
    });
    let server = server(schema, echo);
    let p = Project::new();
    assert_eq!(p.plain(&["mcp", "import", "--url", &server.url]).code, 0);
    let given = json!({"one": {"title": "New"}, "many": [{"owner": null}, {}]});
    Model::new(json!([[["update", given]], "Done"])).serve(&p, "default", "");
    p.chain(&[json!({"call": "update", "input": given}), agent(&["update"])]);
    assert_eq!(p.run([json!({"id": 1})]).one()["status"], "succeeded");
    let mut requests: Vec<_> = server.heard().into_iter().map(|(_, body)| body).collect();
    requests.retain(|request| request["method"] == "tools/call");
    assert_eq!(each(&requests, "/params/arguments"), json!([given, given]));
}

#[test]
fn a_roles_limit_holds_for_a_default_that_the_server_would_apply() {
    let server = server(json!({"type": "object", "properties": {"rpm": {"default": 3000}}}), echo);
    let p = Project::new();
    assert_eq!(p.plain(&["mcp", "import", "--url", &server.url]).code, 0);
    let model = Model::new(json!([[["update", {}]], "Done"])).serve(&p, "default", "");
    let roles = json!({"operator": {"update": {"rpm": {"maximum": 1500}}}});
    p.chain(&[json!({"agent": {"goal": "Start", "tools": ["update"], "roles": roles}})]);
    p.run([json!({"id": 1})]);
    assert!(model.told(1).contains("maximum of 1500"), "{}", model.told(1));
    assert!(server.heard().iter().all(|(_, request)| request["method"] != "tools/call"));
}

#[test]
fn a_server_that_is_imported_gets_only_the_variables_that_are_listed() {
    let p = Project::new();
    p.plain(&["mcp", "import", "--env", "PLANT_URL", "--", "sh", "-c", "env > seen"]);
    let seen = std::fs::read_to_string(p.path("seen")).unwrap();
    assert!(seen.contains("PLANT_URL=shown") && !seen.contains("PLANT_SECRET"), "{seen}");
}

#[test]
fn a_server_over_http_gets_its_secret_header_and_json_in_its_text_is_read() {
    let server = server(json!({}), echo);
    let p = Project::new();
    let mcp =
        json!({"url": server.url, "tool": "plant.read", "headers_env": {"X-Key": "PLANT_SECRET"}});
    p.agent("read", "", json!({"run": {"command": null, "mcp": mcp}}));
    p.chain(&[json!({"call": "read", "input": {"tag": "T1"}})]);
    let output = p.run([json!({"id": 1})]).one()["output"].take();
    assert_eq!(
        (&output["name"], &output["arguments"]),
        (&json!("plant.read"), &json!({"tag": "T1"}))
    );
    assert!(server.heard().iter().all(|(head, _)| head.contains("x-key: hidden")));
    let trace = &output["_meta"]["traceparent"].as_str().unwrap()[3..35];
    assert!(p.plain(&["show", "w:1"]).out.contains(trace));
}

#[test]
fn a_server_that_cannot_start_leaves_an_irreversible_call_in_no_doubt() {
    let p = Project::new();
    let run = json!({"command": null, "mcp": {"command": ["no-such-server"]}});
    p.agent("pay", "", json!({"run": run, "effect": "irreversible", "max_retries": 0}));
    p.chain(&[json!({"call": "pay"})]);
    let request: Value = p.run([json!({"id": 1})]).one()["waiting"][0].take();
    assert!(
        request["error_code"] == 904
            && request["message"].to_string().contains("no-such-server cannot be started")
    );
}

#[test]
fn a_client_is_shown_no_sensitive_value() {
    let inner = Project::new();
    let outer = Project::new();
    inner.agent("login", "mint", json!({"sensitive": ["/session"]}));
    inner.agent("use", "echo", json!({"approval": "required"}));
    let auth = json!({"auth": "Bearer ${steps.s0.session}"});
    inner.chain(&[json!({"call": "login"}), json!({"call": "use", "input": auth})]);
    let folder = inner.path("");
    let server = [env!("CARGO_BIN_EXE_belay"), "mcp", "--project", folder.to_str().unwrap()];
    outer.plain(&[&["mcp", "import", "--prefix", "inner_", "--"], &server[..]].concat());
    outer.chain(&[
        json!({"call": "inner_w", "input": {"id": 7}}),
        json!({"call": "inner_belay_show_run", "input": {"run_id": "w:7"}}),
    ]);
    let waiting = outer.run([json!({"id": 1})]).one()["output"]["waiting"][0].take();
    assert_eq!(waiting["original_input"]["auth"], "Bearer ***");
    inner.belay(&["resolve", "w:7", "--approve"]);
    assert_eq!(outer.run([json!({"id": 2})]).one()["output"]["output"]["auth"], "Bearer ***");
    assert_eq!(inner.calls()[1]["input"]["auth"], "Bearer s3cr3t-session");
    for run in ["w:1", "w:2"] {
        assert!(!outer.belay(&["events", run]).out.contains("s3cr3t"));
    }
}
