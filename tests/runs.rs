//! Contracts, errors and resuming, on both logs.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::rig::{Project, each, until};

on_both_logs!(
    bench_measures_and_leaves_nothing_behind,
    a_costly_expression_holds_up_only_its_own_run,
    contracts_are_kept_on_the_way_in_and_out,
    an_id_names_one_run_and_bad_records_are_rejected_alone,
    errors_pass_through_the_three_tiers,
    an_agent_that_keeps_failing_is_passed_by,
    only_the_step_in_flight_runs_again_and_from_its_checkpoint,
    many_runs_survive_crashes_without_going_back_a_step,
    a_run_keeps_its_workflow_and_gets_todays_agent,
);

pub fn pass_on(agent: &str) -> Value {
    json!({"call": agent, "input": "${input}"})
}

pub fn counting(p: &Project) {
    p.agent("count", "count", json!({}));
    let step = |input| json!({"call": "count", "input": input});
    p.chain(&[step(json!({"n": 0})), step(json!("${steps.s0}")), step(json!("${steps.s1}"))]);
}

/// Every step was called under one key, and none after the step that follows it.
pub fn assert_no_step_went_back(p: &Project, runs: usize) {
    let mut steps: Vec<_> =
        p.calls().iter().map(|c| (c["run_id"].to_string(), c["input"]["n"].as_i64())).collect();
    steps.sort_by_key(|(run, _)| run.clone());
    assert!(steps.is_sorted());
    assert_eq!(
        p.calls().iter().map(|call| call["key"].to_string()).collect::<HashSet<_>>().len(),
        3 * runs
    );
}

fn contracts_are_kept_on_the_way_in_and_out(p: &Project) {
    let schema = json!({"properties": {"n": {"type": "integer", "default": 60}}});
    p.agent("a", "echo", json!({"input_schema": schema, "output_schema": schema}));
    p.chain(&[pass_on("a")]);

    assert_eq!(p.run([json!({"id": "工单"})]).one()["output"], json!({"id": "工单", "n": 60}));
    let refused = p.run([json!({"id": 2, "n": "two"})]);
    assert_eq!(
        (refused.code, &refused.one()["waiting"][0]["error_code"], p.calls().len()),
        (3, &json!(901), 1)
    );

    assert_eq!(p.run([json!({"id": 3, "do": "wrong-until:3"})]).one()["status"], "succeeded");
    let attempts = &p.calls()[1..];
    assert_eq!(each(attempts, "/previous_error/code"), json!([null, 902, 902]));
    assert!(attempts.iter().all(|call| call["key"] == attempts[0]["key"]));
}

fn an_id_names_one_run_and_bad_records_are_rejected_alone(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a")]);
    let deep = format!("{{\"id\": 9, \"v\": {}{}}}", "[".repeat(70), "]".repeat(70));
    let lines = [
        r#"{"id":1,"v":1}"#,
        "{oops",
        r#"{"v":1,"id":1}"#,
        r#"{"id":1,"v":2}"#,
        "[]",
        &deep,
        "{}",
        "{}",
    ];
    p.write("in.jsonl", lines.join("\n"));

    let first = p.belay(&["run", "w", "in.jsonl"]);
    assert_eq!(first.code, 1);
    assert_eq!(
        each(&first.lines(), "/error/code"),
        json!([null, 901, null, 912, 901, 913, null, null])
    );
    assert_eq!(first.lines()[3]["source"], "in.jsonl:4");
    assert_eq!(p.belay(&["run", "w", "in.jsonl"]).lines(), first.lines());
    assert_eq!((p.belay(&["runs"]).lines().len(), p.calls().len()), (3, 3));
}

fn errors_pass_through_the_three_tiers(p: &Project) {
    p.agent(
        "main",
        "down-unless:up",
        json!({"fallback": ["spare"], "max_retries": 1, "stale_ok": "1h"}),
    );
    p.agent("spare", "fail:101", json!({"max_retries": 0, "output_schema": {"required": ["v"]}}));
    p.agent("after", "echo", json!({}));
    p.chain(&[
        json!({"call": "main", "input": {"v": "${input.v}"}}),
        json!({"call": "after", "input": {"v": "${steps.s0.v}", "stale": "${stale.s0}"}}),
    ]);

    let request = p.run([json!({"id": 1, "v": 5})]).one()["waiting"][0].clone();
    assert_eq!(each(&p.calls(), "/agent"), json!(["main", "main", "spare"]));
    assert_eq!(
        (&request["error_code"], &request["original_input"]),
        (&json!(101), &json!({"v": 5}))
    );

    p.write("up", "");
    assert_eq!(
        p.belay(&["resolve", "w:1", "--retry"]).one()["output"],
        json!({"v": 5, "stale": false})
    );
    assert!(
        p.calls()[..2].iter().all(|earlier| earlier["pid"] != p.calls()[3]["pid"]),
        "a retry gets today's code"
    );
    p.belay(&["resolve", "w:1", "--fail"]).assert_refused("nothing in run `w:1` waits");

    std::fs::remove_file(p.path("up")).unwrap();
    let lines = p.run([json!({"id": 2, "v": 5}), json!({"id": 3, "v": 6})]).lines();
    assert_eq!(each(&lines, "/output"), json!([{"v": 5, "stale": true}, null]));
    let failed = p.belay(&["resolve", "w:3", "--fail", "--reason", "no gateway"]).one();
    assert_eq!((&failed["status"], &failed["error"]["name"]), (&json!("failed"), &json!("BUSY")));
    let events = p.belay(&["events", "w:3"]).lines();
    let answer = events.iter().find(|event| event["type"] == "RequestAnswered").unwrap();
    assert_eq!((&answer["by"], &answer["reason"]), (&json!("tester"), &json!("no gateway")));
}

fn an_agent_that_keeps_failing_is_passed_by(p: &Project) {
    p.agent(
        "main",
        "fail:101",
        json!({"fallback": ["spare"], "circuit_breaker": {"failures": 2, "cooldown": "1h"}}),
    );
    p.agent("spare", "echo", json!({}));
    p.chain(&[pass_on("main"), pass_on("main"), pass_on("main")]);
    assert_eq!(p.run([json!({"id": 1})]).code, 0);
    assert_eq!(each(&p.calls(), "/agent"), json!(["main", "main", "spare", "spare", "spare"]));
}

fn only_the_step_in_flight_runs_again_and_from_its_checkpoint(p: &Project) {
    p.agent("first", "echo", json!({}));
    p.agent("long", "resume", json!({"max_retries": 0}));
    p.chain(&[pass_on("first"), pass_on("long")]);
    p.submit([json!({"id": 1})]);
    p.until_event("w:1", "CheckpointSaved");
    p.crash();

    assert_eq!(p.run([json!({"id": 1})]).one()["output"], json!({"row": 7}));
    let calls = p.calls();
    assert_eq!(
        (each(&calls, "/agent"), each(&calls, "/attempt")),
        (json!(["first", "long", "long"]), json!([1, 1, 2]))
    );
    assert_eq!(calls[1]["key"], calls[2]["key"]);
}

fn many_runs_survive_crashes_without_going_back_a_step(p: &Project) {
    counting(p);
    let records = || (0..300).map(|id| json!({"id": id}));
    p.submit(records());
    for calls in [200, 500] {
        p.serve();
        until(|| p.calls().len() >= calls);
        p.crash();
    }
    assert_eq!(each(&p.run(records()).lines(), "/output/n"), json!(vec![3; 300]));
    assert_no_step_went_back(p, 300);
}

fn a_run_keeps_its_workflow_and_gets_todays_agent(p: &Project) {
    p.agent("a", "echo", json!({"run": {"command": ["./no-such-program"]}, "max_retries": 0}));
    p.chain(&[json!({"call": "a", "input": {"version": "old"}})]);
    let request = p.run([json!({"id": 1})]).one()["waiting"][0].clone();
    assert!(
        request["error_code"] == 904 && request["message"].to_string().contains("no-such-program"),
        "{request}"
    );

    p.stop();
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"call": "a", "input": {"version": "new"}})]);
    assert_eq!(p.belay(&["resolve", "w:1", "--retry"]).one()["output"]["version"], "old");
    assert_eq!(p.run([json!({"id": 2})]).one()["output"]["version"], "new");
}

fn bench_measures_and_leaves_nothing_behind(p: &Project) {
    let figures = p.plain(&["bench", "--runs", "20", "--json"]).one();
    assert!(figures["runs_per_s"].as_f64() > Some(0.0) && figures["p50_ms"].as_f64() > Some(0.0));
    assert_eq!(figures["floor_ms"].is_null(), p.is_on_kafka());
    assert_eq!(std::fs::read_dir(p.path(".belay")).unwrap().count(), 0);
}

fn a_costly_expression_holds_up_only_its_own_run(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"call": "a", "input": {"text": "${input.text.replace('x', input.text)}"}})]);
    let lines = p.run([json!({"text": "x".repeat(100_000)}), json!({"text": "xx"})]).lines();
    assert_eq!(
        (&lines[0]["waiting"][0]["error_code"], &lines[1]["output"]["text"]),
        (&json!(910), &json!("xxxx"))
    );
}
