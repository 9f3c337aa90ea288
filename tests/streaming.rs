//! Deltas, from an agent's line to a reader of the run's stream.

use std::process::Command;

use serde_json::{Value, json};

use crate::access::{OPERATOR, guarded};
use crate::rig::{Process, Project, each, until};

on_both_logs!(
    text_comes_as_it_is_written_between_the_events_of_its_attempt,
    a_secret_is_masked_across_deltas_and_a_cut_text_does_not_show_its_start,
    the_command_line_shows_text_as_it_is_written,
);

const SECRET: &str = "s3cr3t-token";
const STREAM: &str = "/v1/runs/w:1/stream?deltas=true";

/// Workflow `w` waits for the signal `go`, and then has the agent `writer` send the input's `pieces`.
fn project(p: &Project, habit: &str, contract: Value) {
    p.agent("writer", habit, contract);
    p.chain(&[
        json!({"wait": "go"}),
        json!({"call": "writer", "input": {"pieces": "${input.pieces}"}}),
    ]);
}

fn change_workflow(p: &Project, patch: Value) {
    let mut workflow: Value =
        serde_json::from_slice(&std::fs::read(p.path("workflows/w.yaml")).unwrap()).unwrap();
    json_patch::merge(&mut workflow, &patch);
    p.write("workflows/w.yaml", workflow.to_string());
}

/// Each message of a stream, with its name as its `type` if it has one.
fn messages(node: &Process, path: &str) -> impl Iterator<Item = Value> + use<> {
    let mut name = None;
    node.stream(path, "").filter_map(move |line| {
        if let Some(given) = line.strip_prefix("event: ") {
            name = Some(given.to_owned());
        }
        let mut message: Value = serde_json::from_str(line.strip_prefix("data: ")?).unwrap();
        name.take().into_iter().for_each(|name| message["type"] = name.into());
        Some(message)
    })
}

/// Starts `w:1`, and lets it go on once a reader is there.
fn start(node: &Process, mut input: Value) -> impl Iterator<Item = Value> + use<> {
    input["id"] = 1.into();
    assert_eq!(node.http("POST /v1/workflows/w/runs?wait=true", "", &input.to_string()).0, 200);
    let stream = messages(node, STREAM);
    assert_eq!(node.http("POST /v1/runs/w:1/signals/go", "", "{}").0, 200);
    stream
}

/// The texts, with the starts and the ends of attempts marked among them.
fn transcript(messages: &[Value]) -> String {
    let part = |message: &Value| match message["type"].as_str().unwrap() {
        "delta" => message["text"].as_str().unwrap().to_owned(),
        "AttemptStarted" => format!("<{}>", message["attempt"]),
        name @ ("AttemptFailed" | "RunEnded" | "missed") => format!("<{name}>"),
        _ => String::new(),
    };
    messages.iter().map(part).collect()
}

/// Reads until the transcript ends like this.
fn read_until(stream: &mut impl Iterator<Item = Value>, end: &str) -> Vec<Value> {
    let mut read = Vec::new();
    while !transcript(&read).ends_with(end) {
        read.push(stream.next().unwrap_or_else(|| panic!("no `{end}` in {}", transcript(&read))));
    }
    read
}

/// On Kafka a late first delta is dropped, so the second attempt is held until its text has begun.
fn release_in_turn(p: &Project, until_begun: impl FnOnce()) {
    if !p.is_on_kafka() {
        return p.release();
    }
    p.write("held-2", "");
    p.release();
    until_begun();
    std::fs::remove_file(p.path("held-2")).unwrap();
}

/// On Kafka the text goes from a worker to another node, sealed.
fn text_comes_as_it_is_written_between_the_events_of_its_attempt(p: &Project) {
    project(p, "write:2", json!({}));
    p.storage_settings("key_env = 'OLD_KEY'");
    let _others = p.is_on_kafka().then(|| {
        [p.node(&["--roles", "worker"]), p.node(&["--roles", "orchestrator", "--data", "other"])]
    });
    let node = p.node(if p.is_on_kafka() { &["--roles", "api"] } else { &[] });
    let mut stream = start(&node, json!({"pieces": ["轴承 ", "is ", null, "worn"]}));
    // The agent holds at the null, so this much has come while it is still at work.
    let mut read = read_until(&mut stream, "<1>轴承 is ");
    let mut late = messages(&node, STREAM);
    read_until(&mut late, "<1>轴承 is ");
    let plain = messages(&node, "/v1/runs/w:1/stream");
    release_in_turn(p, || read.extend(read_until(&mut stream, "<2>轴承 is ")));
    read.extend(stream);
    assert_eq!(transcript(&read), "<1>轴承 is worn<AttemptFailed><2>轴承 is worn<RunEnded>");

    let step = &read.iter().find(|it| it["type"] == "AttemptStarted").unwrap()["step"];
    let worn = read.iter().find(|it| it["text"] == "worn").unwrap();
    let expected = json!({"step": step, "agent": "writer", "attempt": 1, "offset": 6, "text": "worn", "type": "delta"});
    assert_eq!(*worn, expected);
    let without_text = "<1><AttemptFailed><2><RunEnded>";
    assert_eq!(transcript(&Vec::from_iter(plain)), without_text);
    let afterwards = Vec::from_iter(messages(&node, STREAM));
    assert_eq!(transcript(&afterwards), without_text);
    assert!(afterwards.iter().all(|it| it["type"] != "AttemptLogged"));
    if p.is_on_kafka() {
        let records = p.kcat("deltas").arg("-Ceq").output().unwrap().stdout;
        assert!(!records.is_empty() && !String::from_utf8_lossy(&records).contains("worn"));
    }
}

fn a_secret_is_masked_across_deltas_and_a_cut_text_does_not_show_its_start(p: &Project) {
    // The agent never gets `token`, so only the run knows it.
    project(p, "write:2", json!({"output_schema": {"type": "string"}}));
    change_workflow(p, json!({"sensitive": ["/token"]}));
    let node = p.node(&[]);
    let pieces = json!(["It is: s3", null, "cr3t-", "token, not s3cr3"]);
    let mut stream = start(&node, json!({"token": SECRET, "pieces": pieces}));
    let mut read = read_until(&mut stream, "It is: ");
    release_in_turn(p, || read.extend(read_until(&mut stream, "<2>It is: ")));
    read.extend(stream);
    let expected = "<1>It is: ***, not <AttemptFailed><2>It is: ***, not s3cr3<RunEnded>";
    assert_eq!(transcript(&read), expected);
}

#[test]
fn text_that_may_become_a_sensitive_value_is_not_streamed() {
    let closed = json!({"properties": {"text": {"type": "string"}}, "additionalProperties": false});
    let pass_on = |input| json!({"call": "keep", "input": input});
    for (of_contract, of_workflow, next, is_streamed) in [
        ("/text", "/other", pass_on(json!({})), false),
        ("/other", "/other", pass_on(json!({"kept": "${input.id}"})), true),
        ("/other", "/other", pass_on(json!({"kept": "a ${steps.s1.text}"})), false),
        (
            "/other",
            "/other",
            json!({"for_each": "${[steps.s1.text]}", "do": pass_on(json!({"kept": "${item}"}))}),
            false,
        ),
        ("/other", "/text", json!(null), false),
        ("/other", "/text/inner", json!(null), true),
    ] {
        let p = Project::new();
        p.agent(
            "writer",
            "write:1:object",
            json!({"sensitive": [of_contract], "output_schema": closed}),
        );
        p.agent("keep", "echo", json!({"sensitive": ["/kept"]}));
        let write = json!({"call": "writer", "input": {"pieces": ["minted"]}});
        let actions = [json!({"wait": "go"}), write, next.clone()];
        p.chain(&actions[..if next.is_null() { 2 } else { 3 }]);
        change_workflow(&p, json!({"sensitive": [of_workflow]}));
        let node = p.node(&[]);
        let text = transcript(&Vec::from_iter(start(&node, json!({}))));
        assert_eq!(
            text.contains("minted"),
            is_streamed,
            "{of_contract} {of_workflow} {next}: {text}"
        );
    }
}

#[test]
fn a_reader_that_does_not_read_holds_up_no_run_and_is_told_what_it_has_missed() {
    let p = Project::new();
    project(&p, "flood:48", json!({"timeout": "2m"}));
    let node = p.node(&[]);
    let stream = start(&node, json!({"pieces": []}));
    until(|| node.http("GET /v1/runs/w:1", "", "").1.contains("succeeded"));
    let text = transcript(&Vec::from_iter(stream));
    assert!(text.len() < 24 << 20, "{} bytes were kept for it", text.len());
    assert_eq!(text.replace('x', ""), "<1><missed><RunEnded>");
}

fn the_command_line_shows_text_as_it_is_written(p: &Project) {
    p.agent("writer", "write:2", json!({}));
    p.chain(&[json!({"call": "writer", "input": {"pieces": ["worn ", null, "out"]}})]);
    p.inputs([json!({"id": 1})]);
    let _node = p.is_on_kafka().then(|| p.node(&["--data", "other"]));
    let mut run = p.spawn(p.command(&["run", "w", "in.jsonl", "--stream"]));
    until(|| run.log().ends_with("worn "));
    // This one goes through the first, which owns the data folder.
    let mut follow = p.spawn(p.command(&["events", "w:1", "--follow", "--deltas", "--json"]));
    until(|| follow.log().contains(r#""text":"worn ""#));
    release_in_turn(p, || until(|| run.log().ends_with("attempt 2]\nworn ")));
    assert_eq!((run.wait(), follow.wait()), (Some(0), Some(0)));
    let expected = "[w:1, step 1, attempt 1]\nworn out\n\
        [w:1, step 1, attempt 1: it failed; disregard its text]\n\
        [w:1, step 1, attempt 2]\nworn out\n";
    assert!(run.log().starts_with(expected), "{}", run.log());
    let types = each(&crate::rig::json_lines(&follow.log()), "/type");
    assert_eq!(types.as_array().unwrap().last().unwrap(), "RunEnded");
    assert!(p.plain(&["events", "w:1", "--follow"]).out.contains("RunEnded"));
}

#[test]
fn only_the_origins_that_are_listed_may_call_and_they_still_need_a_token() {
    let p = Project::new();
    project(&p, "write:1", json!({}));
    let node = guarded(&p, &["--origins", "HTTPS://App.example:443/"]);
    let ask = |origin: &str, flags: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args(["-si", "--noproxy", "*", "-H", "Sec-Fetch-Site: cross-site", "-H"]);
        curl.arg(format!("Origin: {origin}")).args(flags);
        let output = curl.arg(format!("http://{}/v1/runs", node.address())).output().unwrap();
        let response = String::from_utf8(output.stdout).unwrap();
        let is_readable = response.contains(&format!("access-control-allow-origin: {origin}\r"));
        (response[9..12].parse::<u16>().unwrap(), is_readable)
    };
    let preflight = ["-X", "OPTIONS", "-H", "Access-Control-Request-Method: GET"];
    let token = ["--oauth2-bearer", OPERATOR];
    assert_eq!(ask("https://app.example", &preflight), (200, true));
    assert_eq!(ask("https://app.example", &[]), (401, true));
    assert_eq!(ask("https://app.example", &token), (200, true));
    assert_eq!(ask("https://app.example.net", &preflight), (200, false));
    assert_eq!(ask("https://app.example.net", &token), (403, false));
    for origin in ["*", "null", "app.example", "https://*.example", "https://app.example/page"] {
        p.plain(&["serve", "--origins", origin]).assert_refused("write each origin in full");
    }
}
