//! The port of `belay serve`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::rig::{PATIENCE, Process, Project, each, until};
use crate::runs::pass_on;

on_both_logs!(
    runs_are_started_read_and_answered_over_http,
    streams_tell_of_changes_and_resume_a_history,
    a_request_is_listed_with_its_form_while_another_branch_works
);

pub fn project(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a")]);
}

fn runs_are_started_read_and_answered_over_http(p: &Project) {
    project(p);
    let node = p.node(&[]);
    let ask = |request, body| {
        let (status, body) = node.http(request, "", body);
        (status, serde_json::from_str::<Value>(&body).unwrap())
    };
    let (status, line) =
        ask("POST /v1/workflows/w/runs?wait=true", r#"{"id": "a/b c", "do": "fail:102"}"#);
    assert_eq!((status, &line["status"]), (200, &json!("waiting")));
    assert_eq!(
        ask("POST /v1/runs/w:a%2Fb%20c/resolve?wait=true", r#"{"answer": {"output": 1}}"#).1["output"],
        1
    );
    assert_eq!(ask("GET /v1/runs", "").1["lines"][0]["state"], "s1");
    for (request, body, expected) in [
        ("POST /v1/workflows/w/runs", r#"{"id": "a/b c"}"#, 409),
        ("POST /v1/workflows/w/runs", "{", 422),
        ("POST /v1/workflows/x/runs", "{}", 404),
        ("GET /v1/runs/w:none", "", 404),
    ] {
        assert_eq!(ask(request, body).0, expected, "{request}");
    }
    let keyed = || node.http("POST /v1/workflows/w/runs?wait=true", "Idempotency-Key: k\r\n", "{}");
    assert_eq!(keyed(), keyed());

    assert_eq!(
        (node.http("GET /healthz", "", "").0, node.http("GET /readyz", "", "").0),
        (200, 200)
    );
    let metrics = node.http("GET /metrics", "", "").1;
    assert!(
        metrics.contains(r#"belay_runs_ended_total{workflow="w",status="succeeded"} 2"#),
        "{metrics}"
    );
    assert!(
        crate::rig::json_lines(&node.log())
            .iter()
            .any(|entry| entry["agent"] == "a" && entry["target"] == "agent")
    );
}

impl Process {
    #[track_caller]
    pub fn ask(&self, request: &str, body: &str) -> Value {
        let (status, body) = self.http(request, "", body);
        assert_eq!(status, 200, "{request}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The lines of an event stream, once it is open.
    pub fn stream(&self, path: &str, headers: &str) -> impl Iterator<Item = String> + use<> {
        let mut stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n{headers}\r\n").unwrap();
        let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
        assert!(lines.any(|line| line == ": open"));
        lines
    }
}

fn streams_tell_of_changes_and_resume_a_history(p: &Project) {
    project(p);
    let node = p.node(&[]);
    let mut changes = node.stream("/v1/stream", "");
    node.ask("POST /v1/workflows/w/runs?wait=true", r#"{"id": 1, "do": "fail:102"}"#);
    assert!(changes.any(|line| line.starts_with(r#"data: {"run_id":"w:1","status":"waiting""#)));

    let history = node.stream("/v1/runs/w:1/stream", "Last-Event-ID: 2\r\n");
    node.ask("POST /v1/runs/w:1/resolve", r#"{"answer": {"output": 1}}"#);
    let told: Vec<Value> = history
        .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
        .collect();
    let (end, events) = told.split_last().unwrap();
    assert_eq!(json!(events), node.ask("GET /v1/runs/w:1/events?after=2", "")["lines"]);
    assert_eq!((&events.last().unwrap()["type"], end), (&json!("RunEnded"), &Value::Null));
}

fn a_request_is_listed_with_its_form_while_another_branch_works(p: &Project) {
    let schema = json!({"properties": {"n": {"type": "integer"}}});
    p.agent("wrong", "wrong-until:9", json!({"output_schema": schema, "max_retries": 0}));
    p.agent("slow", "hold", json!({}));
    p.chain(&[json!({"parallel": {"a": {"call": "wrong", "input": {}}, "b": {"call": "slow", "input": {}}}})]);
    let node = p.node(&[]);
    node.ask("POST /v1/workflows/w/runs", r#"{"id": 1}"#);
    let listed = |whom| node.ask(&format!("GET /v1/runs?waits_for={whom}"), "")["lines"].clone();
    until(|| listed("person")[0]["status"] == "running");
    assert_eq!(listed("signal"), json!([]));
    let queues = node.ask("GET /v1/queues", "");
    assert_eq!((&queues[0]["errors"], &queues[0]["runs"]), (&json!(["INVALID_OUTPUT"]), &json!(1)));

    let request = &node.ask("GET /v1/runs/w:1/story", "")["waiting"][0];
    assert_eq!(
        request["choices"],
        json!({"answers": ["retry", "output", "fail"], "schema": schema, "may_change": false})
    );
    assert_eq!(request["raw_output"], json!({"n": "not a number"}));
    assert_eq!(node.ask("GET /v1/runs/w:1/story?at=2", "")["waiting"], json!([]));

    let agents = node.ask("GET /v1/agents", "");
    assert_eq!(each(agents.as_array().unwrap(), "/recent/failures"), json!([0, 1]));
    until(|| node.ask("GET /v1/agents", "")[0]["pool"]["calls_in_flight"] == 1);
    node.ask("POST /v1/runs/w:1/cancel?wait=true", "");
    assert_eq!(node.ask("GET /v1/queues", ""), json!([]));
}

#[test]
fn pages_go_either_way_and_a_search_cannot_find_a_sensitive_value() {
    let p = Project::new();
    project(&p);
    p.agent("a", "echo", json!({"sensitive": ["/pin"]}));
    let habit = |n| if n % 3 == 0 { "fail:102" } else { "echo" };
    p.run((0..9).map(|n| json!({"id": n, "do": habit(n), "text": format!("Pump P{}", n % 2), "pin": "hush-hush"})));
    let node = p.node(&[]);
    let ids = |options: &str| {
        let mut ids = String::new();
        let mut after = Some(String::new());
        while let Some(cursor) = after {
            let page = node.ask(&format!("GET /v1/runs?limit=2&{options}{cursor}"), "");
            ids.extend(
                page["lines"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| &it["run_id"].as_str().unwrap()[2..]),
            );
            after = page["next"].as_str().map(|next| format!("&after={next}"));
        }
        ids
    };
    for (options, expected) in [
        ("", "012345678"),
        ("workflow=w", "012345678"),
        ("status=succeeded", "124578"),
        ("error=broken", "036"),
        ("search=p1+PUMP", "1357"),
        ("search=w:4", "4"),
        ("search=hush", ""),
        ("until_ms=1", ""),
    ] {
        assert_eq!(ids(options), expected, "{options}");
        assert_eq!(
            ids(&format!("order=newest&{options}")),
            expected.chars().rev().collect::<String>()
        );
    }
    let newest = p.belay(&["runs", "--newest", "--waits-for", "person", "--search", "p0"]).lines();
    assert_eq!(each(&newest, "/run_id"), json!(["w:6", "w:0"]));
    assert_eq!(node.ask("GET /v1/runs?brief=true", "")["lines"][1]["excerpt"], "Pump P1");
    for view in ["runs?brief=true", "runs/w:0/story", "runs/w:1/story?at=1", "agents"] {
        assert!(!node.ask(&format!("GET /v1/{view}"), "").to_string().contains("hush"), "{view}");
    }
}

#[test]
fn every_error_has_the_same_shape() {
    let p = Project::new();
    project(&p);
    let node = p.node(&[]);
    for (request, headers, body, expected) in [
        ("GET /v1/runs?limit=many", "", "", 400),
        ("GET /v1/runs?staus=failed", "", "", 400),
        ("GET /v1/runs/w:1/events/first", "", "", 400),
        ("POST /v1/runs/w:1/resolve", "", r#"{"answer": "maybe"}"#, 400),
        ("GET /v1/runs", "Host: a.example\r\n", "", 403),
        ("GET /v2", "", "", 404),
        ("GET /v1/runs/w:1/stream", "", "", 404),
        ("DELETE /v1/runs", "", "", 405),
    ] {
        let (status, body) = node.http(request, headers, body);
        let error = &serde_json::from_str::<Value>(&body).expect(&body)["error"];
        assert_eq!((status, &error["code"]), (expected, &json!(expected)), "{request}");
        assert!(error["name"].is_string() && error["message"].is_string());
    }

    // Before any of the body has come.
    let mut stream = TcpStream::connect(node.address()).unwrap();
    write!(stream, "POST /v1/workflows/w/runs HTTP/1.0\r\nContent-Length: 999999999\r\n\r\n")
        .unwrap();
    assert!(BufReader::new(stream).lines().next().unwrap().unwrap().contains("413"));
}

#[test]
fn the_servers_files_are_checked_tested_and_drawn() {
    let p = Project::new();
    p.plain(&["init", "--template", "minimal"]);
    let node = p.node(&[]);
    assert_eq!(node.ask("POST /v1/test", "")["results"][0]["failures"], json!([]));
    assert_eq!(node.ask("GET /v1/workflows/hello/graph", ""), p.belay(&["graph", "hello"]).one());
    assert!(node.http("GET /v1/workflows/hello/graph?format=dot", "", "").1.starts_with("digraph"));
    assert_eq!(node.ask("POST /v1/check", "")["mistakes"], json!([]));
    p.write("workflows/bad.yaml", "name: bad");
    assert_eq!(node.ask("POST /v1/check", "")["mistakes"][0]["file"], "workflows/bad.yaml");
}

#[test]
fn schemathesis_finds_no_server_error_and_no_answer_unlike_the_description() {
    let p = Project::new();
    project(&p);
    p.run([json!({"id": "done"}), json!({"id": "stuck", "do": "fail:102"})]);
    let node = p.node(&[]);
    // Once with made-up names, and once with those of real runs, which get further.
    for known in [
        "",
        "[parameters]\n'path.workflow' = 'w'\n'path.run' = 'w:stuck'\n'path.other' = 'w:done'\n'path.state' = 's0'",
    ] {
        p.write("schemathesis.toml", known);
        let mut command = crate::rig::python();
        command.current_dir(p.path("")).args(["-m", "schemathesis.cli", "run", "--seed", "1"]);
        command.args([
            "--max-examples",
            "15",
            "--phases",
            "coverage,fuzzing",
            "--exclude-path-regex",
            "stream$",
        ]);
        command.args(["--checks", "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"]);
        command.arg(format!("http://{}/openapi.json", node.address()));
        crate::rig::assert_succeeds(command);
    }
}

/// The lines after `@ts-expect-error` show that the types are not simply `any`.
const TYPESCRIPT_CLIENT: &str = r#"
import type { components, operations } from "./api";
type Body<Id extends Exclude<keyof operations, "workerOutput">> =
  NonNullable<operations[Id]["requestBody"]>["content"]["application/json"];

const fields = { id: "T-7", text: "Pump is leaking", tags: ["seal"], where: { line: 2 } };
export const input: Body<"start"> = fields;
export const patch: Body<"amend"> = { text: null, where: { line: 3 } };
export const fork: Body<"fork"> = { id: "2", patch: fields };
export const signals: Body<"signal">[] = [fields, 5, "yes", null];
export const answers: Body<"resolve">[] = [{ answer: "retry" }, { answer: { output: fields } }];
export const output: components["schemas"]["Line"]["output"] = fields;
export const filter: operations["runs"]["parameters"]["query"] = { status: "waiting" };
export const agents = (result: components["schemas"]["CommandResult"]): string[] | undefined =>
  result.not_undone?.map((effect) => effect.agent);
// @ts-expect-error
export const notAnObject: Body<"start"> = "text";
// @ts-expect-error
export const unknownAnswer: Body<"resolve"> = { answer: "maybe" };
"#;

#[test]
fn types_generated_from_the_description_accept_inputs_outputs_patches_and_signals() {
    let p = Project::new();
    project(&p);
    p.write("openapi.json", p.node(&[]).http("GET /openapi.json", "", "").1);
    p.write("client.ts", TYPESCRIPT_CLIENT);
    let mut command = std::process::Command::new("bash");
    let script = r#"tools=$("$0" openapi)/.bin
        "$tools/openapi-typescript" openapi.json --output api.d.ts
        "$tools/tsc" --strict --noEmit client.ts"#;
    command.current_dir(p.path("")).args(["-ec", script]);
    command.arg(crate::rig::repository().join("infra/node-tools"));
    crate::rig::assert_succeeds(command);
}
