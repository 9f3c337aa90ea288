//! Both sides of MCP.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use serde_json::{Value, json};

use crate::access::{OPERATOR, VIEWER, guarded};
use crate::listener::Listener;
use crate::model::{Model, agent};
use crate::rig::{Project, each, is_alive, repository, until};

on_both_logs!(the_tools_of_a_server_share_a_session_within_a_run_and_with_no_other_run);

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
    Listener::answering(move |_, request| respond(request, &schema, &result))
}

/// Answers as a server with the old handshake does.
fn respond(request: &Value, schema: &Value, result: impl Fn(&Value) -> String) -> (String, String) {
    let answer = match request["method"].as_str() {
        Some("initialize") => {
            let about = json!({"name": "s", "version": "1"});
            let result = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about});
            format!(r#""result": {result}"#)
        }
        Some("tools/list") => {
            format!(
                r#""result": {}"#,
                json!({"tools": [{"name": "update", "inputSchema": schema}]})
            )
        }
        Some("tools/call") => format!(r#""result": {}"#, result(&request["params"])),
        Some(_) if request.get("id").is_none() => {
            return ("202 Accepted".to_owned(), String::new());
        }
        Some(_) => r#""error": {"code": -32601, "message": "no such method"}"#.to_owned(),
        None => return ("405 No".to_owned(), String::new()),
    };
    let body = format!(r#"{{"jsonrpc": "2.0", "id": {}, {answer}}}"#, request["id"]);
    ("200 OK\r\nContent-Type: application/json".to_owned(), body)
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

/// Adds the tools of `mcp_server.py` as contracts. `mcp` is merged into their `run.mcp`.
fn memory_server(p: &Project, revision: &str, mut mcp: Value) {
    mcp["command"] = json!(["python3", repository().join("tests/mcp_server.py"), revision]);
    for tool in ["put", "get", "crash"] {
        let run = json!({"command": null, "mcp": mcp});
        p.agent(tool, "", json!({"run": run, "effect": "irreversible"}));
    }
}

fn put() -> Value {
    json!({"call": "put", "input": {"value": "${input.id}"}})
}

fn the_tools_of_a_server_share_a_session_within_a_run_and_with_no_other_run(p: &Project) {
    memory_server(p, "current", json!({"max_sessions": 2}));
    let get = json!({"call": "get"});
    p.chain(&[json!({"parallel": {"a": get, "b": get}}), put(), get.clone()]);
    p.serve();
    let lines = p.run((1..=5).map(|id| json!({"id": id}))).lines();
    assert_eq!(each(&lines, "/output/value"), json!([1, 2, 3, 4, 5]));
    let pids: HashSet<_> = lines.iter().map(|line| line["output"]["pid"].clone()).collect();
    assert_eq!(pids.len(), 5);
    until(|| !pids.iter().any(is_alive));
}

#[test]
fn a_run_that_waits_keeps_its_session_until_another_needs_the_place() {
    let p = Project::new();
    memory_server(&p, "old", json!({"max_sessions": 2}));
    p.chain(&[put(), json!({"wait": "go"}), json!({"call": "get"})]);
    p.serve();
    for id in 1..=3 {
        assert_eq!(p.run([json!({"id": id})]).one()["status"], "waiting");
    }
    let value_of = |run| p.belay(&["signal", run, "go"]).one()["output"]["value"].take();
    assert_eq!(["w:3", "w:2", "w:1"].map(value_of), [json!(3), json!(2), json!(null)]);
}

#[test]
fn a_command_that_has_exited_is_started_again_and_only_a_call_that_it_took_is_in_doubt() {
    let p = Project::new();
    memory_server(&p, "old", json!({"session": "shared"}));
    p.chain(&[put(), json!({"call": "crash"}), put()]);
    p.serve();
    assert_eq!(p.run([json!({"id": 1})]).one()["waiting"][0]["error_code"], 906);
    assert_eq!(p.belay(&["resolve", "w:1", "--output", "{}"]).one()["output"]["value"], 1);
}

#[test]
fn a_restarted_server_is_joined_again_and_a_call_that_it_refused_is_not_in_doubt() {
    let error = |id: Value, code: i32| json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "No valid session"}});
    // Each row has how the server refuses, then the second step's error and how often it was made.
    for (status, body, code, calls) in [
        ("404 Not Found", json!(null), None, 2),
        ("400 Bad Request", json!("unknown session"), None, 2),
        ("400 Bad Request", error(json!(null), -32000), None, 2),
        ("400 Bad Request", error(json!("server-error"), -32600), None, 2),
        ("400 Bad Request", error(json!("echo"), -32000), None, 2),
        ("401 Unauthorized", json!(null), Some(904), 1),
        ("429 Too Many Requests", json!(null), Some(904), 1),
        ("500 Internal Server Error", error(json!(null), -32603), Some(906), 1),
        ("502 Bad Gateway", json!(null), Some(906), 1),
    ] {
        let row = format!("{status} {body}");
        let has_session = AtomicBool::new(false);
        let made = Arc::new(AtomicUsize::new(0));
        let counter = made.clone();
        let server = Listener::answering(move |_, request| {
            has_session.fetch_or(request["method"] == "initialize", SeqCst);
            if request.get("id").is_some() && !has_session.load(SeqCst) {
                let body = body.to_string().replace(r#""echo""#, &request["id"].to_string());
                return (format!("{status}\r\nContent-Type: application/json"), body);
            }
            let (status, body) = respond(request, &json!({}), |parameters| {
                // The server restarts after each call.
                has_session.store(false, SeqCst);
                counter.fetch_add(1, SeqCst);
                echo(parameters)
            });
            (format!("{status}\r\nMcp-Session-Id: s"), body)
        });
        let p = Project::new();
        let run = json!({"command": null, "mcp": {"url": server.url}});
        p.agent("pay", "", json!({"run": run, "effect": "irreversible", "max_retries": 0}));
        p.chain(&[json!({"call": "pay"}), json!({"call": "pay"})]);
        let line = p.run([json!({"id": 1})]).one();
        let outcome = (line["waiting"][0]["error_code"].as_i64(), made.load(SeqCst));
        assert_eq!(outcome, (code, calls), "{row}: {line}");
    }
}

#[test]
fn workflows_are_offered_over_http_behind_tokens_and_roles() {
    let inner = Project::new();
    inner.agent("echo", "echo", json!({}));
    inner.chain(&[json!({"call": "echo", "input": {"n": "${input.id}"}})]);
    let node = guarded(&inner, &[]);
    let ask = |token: &str, method: &str, parameters: Value| {
        let headers = format!(
            "Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\n"
        );
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters});
        let (status, body) = node.http("POST /mcp", &headers, &request.to_string());
        (status, serde_json::from_str::<Value>(&body).expect(&body)["result"].take())
    };
    let client = json!({"name": "c", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    assert_eq!(ask("wrong", "initialize", hello.clone()).0, 401);
    assert_eq!(ask(VIEWER, "initialize", hello).1["protocolVersion"], "2025-06-18");
    let start = json!({"name": "w", "arguments": {"id": 1}});
    let refusal = ask(VIEWER, "tools/call", start.clone()).1;
    assert!(refusal["isError"] == true && refusal.to_string().contains("may only view"));
    assert!(inner.calls().is_empty());
    assert_eq!(ask(OPERATOR, "tools/call", start).1["structuredContent"]["output"]["n"], 1);
    let show = json!({"name": "belay_show_run", "arguments": {"run_id": "w:1"}});
    assert_eq!(ask(VIEWER, "tools/call", show).1["structuredContent"]["status"], "succeeded");
    assert_eq!(inner.belay(&["events", "w:1"]).lines()[0]["source"], "night shift, from mcp");

    // Another Belay speaks the current revision to it, and sees it go down.
    let outer = Project::new();
    let with_token = |arguments: &[&str]| {
        let mut command = outer.command(arguments);
        command.env("INNER_TOKEN", format!("Bearer {OPERATOR}"));
        outer.spawn(command)
    };
    let url = format!("http://{}/mcp", node.address());
    let login = "Authorization=INNER_TOKEN";
    let import = ["mcp", "import", "--prefix", "inner_", "--url", &url, "--header-env", login];
    assert_eq!(with_token(&import).wait(), Some(0));
    let contract = std::fs::read_to_string(outer.path("contracts/inner_w.yaml")).unwrap();
    assert!(contract.contains("session: shared"), "{contract}");
    outer.write("contracts/inner_w.yaml", contract + "max_retries: 0\n");
    outer.chain(&[json!({"call": "inner_w", "input": {"id": "${input.id}"}})]);
    let server = with_token(&["serve", "--listen", "127.0.0.1:0"]);
    server.address();
    assert_eq!(outer.run([json!({"id": 2})]).one()["output"]["output"]["n"], 2);
    drop(node);
    assert_eq!(outer.run([json!({"id": 3})]).one()["waiting"][0]["error_code"], 904);
}
