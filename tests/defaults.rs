//! Ordinary use, with default settings, repeats no side effect and changes no value.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::listener::Listener;
use crate::rig::{Project, each, until};
use crate::runs::pass_on;

on_both_logs!(a_command_sent_again_with_its_key_counts_once);

fn a_command_sent_again_with_its_key_counts_once(p: &Project) {
    p.agent("dose", "echo", json!({"effect": "irreversible"}));
    let wait = json!({"wait": "go"});
    p.chain(&[wait.clone(), pass_on("dose"), wait, pass_on("dose")]);
    let node = p.node(&[]);
    node.http("POST /v1/workflows/w/runs?wait=true", "", r#"{"id": 1}"#);
    let press = |key: &str| {
        let header = format!("Idempotency-Key: {key}\r\n");
        node.http("POST /v1/runs/w:1/signals/go?wait=true", &header, "{}").0
    };
    assert_eq!([press("one"), press("one")], [200, 200]);
    assert_eq!(p.plain(&["signal", "w:1", "go", "--key", "one"]).code, 0);
    p.plain(&["cancel", "w:1", "--key", "one"]).assert_refused("another command");
    assert_eq!(p.calls().len(), 1);
    assert_eq!([press("two"), press("two"), press("three")], [200, 200, 409]);
    assert_eq!((p.calls().len(), p.plain(&["verify"]).code), (2, 0));
}

#[test]
fn a_number_that_would_be_rounded_is_refused_wherever_it_enters() {
    let p = Project::new();
    p.chain(&[json!({"wait": "go"})]);
    let node = p.node(&[]);
    let long = r#"{"serial": 89490200001234567891}"#;
    let (status, line) = node.http("POST /v1/workflows/w/runs", "", long);
    assert!(status == 422 && line.contains("89490200001234567891"), "{line}");
    p.run([json!({"id": 1})]);
    p.belay(&["signal", "w:1", "go", long]).assert_refused("put it in quotes");
    assert_eq!(node.http("POST /v1/runs/w:1/amend", "", long).0, 400);
}

#[test]
fn a_retry_waits_as_long_as_the_service_asks() {
    let service = Listener::new(&[("429 Busy\r\nRetry-After: 600", "{}")]);
    let p = Project::new();
    p.agent("a", "", json!({"run": {"command": null, "http": {"url": service.url}}}));
    p.chain(&[pass_on("a")]);
    p.submit([json!({"id": 1})]);
    p.until_event("w:1", "RetryScheduled");
    let retry = p.belay(&["events", "w:1"]).lines().pop().unwrap();
    assert_eq!(retry["due_ms"].as_i64().unwrap() - retry["at_ms"].as_i64().unwrap(), 600_000);
}

#[test]
fn after_a_restore_a_live_run_asks_before_it_pays_and_a_new_one_has_its_old_keys() {
    let p = Project::new();
    p.agent("pay", "echo", json!({"effect": "irreversible"}));
    p.chain(&[json!({"wait": "go"}), pass_on("pay")]);
    let pay = |id: &str| {
        p.run([json!({"id": id})]);
        p.belay(&["signal", &format!("w:{id}"), "go"]).one()
    };
    p.run([json!({"id": "live"})]);
    p.serve();
    assert_eq!(p.belay(&["backup", "monday"]).code, 0);
    assert_eq!(each(&[pay("live"), pay("new")], "/status"), json!(["succeeded", "succeeded"]));
    p.stop();

    assert_eq!(p.belay(&["restore", "monday", "--replace"]).code, 0);
    assert_eq!(pay("live")["waiting"][0]["error_code"], 906);
    assert_eq!(p.belay(&["resolve", "w:live", "--output", "{}"]).one()["status"], "succeeded");
    pay("new");
    std::fs::remove_dir_all(p.path(".belay")).unwrap();
    pay("new");
    let keys = each(&p.calls(), "/key");
    assert!(keys[1] == keys[2] && keys[2] != keys[3] && keys[4].is_null(), "{keys}");
}

#[test]
fn a_call_that_is_at_work_in_every_crash_goes_to_a_person_and_one_that_waits_does_not() {
    let p = Project::new();
    p.agent("a", "echo", json!({"timeout": "5m", "run": {"pool": 1}}));
    p.chain(&[pass_on("a")]);
    p.submit([json!({"id": "fatal", "do": "hold"})]);
    until(|| p.calls().len() == 1);
    p.submit([json!({"id": "queued"})]);
    let starts = || p.calls().iter().filter(|call| call["run_id"] == "w:fatal").count();
    for crash in 1..=7 {
        until(|| starts() == crash);
        p.crash();
        p.serve();
    }
    let lines = p.run([json!({"id": "fatal", "do": "hold"}), json!({"id": "queued"})]).lines();
    assert_eq!(each(&lines, "/waiting/0/error_code"), json!([904, null]));
    assert_eq!((starts(), &lines[1]["status"]), (7, &json!("succeeded")));
}

#[test]
fn stopping_in_order_never_counts_against_a_call() {
    let p = Project::new();
    p.agent("a", "hold", json!({"timeout": "5m"}));
    p.chain(&[pass_on("a")]);
    p.submit([json!({"id": 1})]);
    for stop in 1..=4 {
        until(|| p.calls().len() == stop);
        p.stop();
        p.serve();
    }
    p.release();
    p.until_event("w:1", "RunEnded");
    let events = p.belay(&["events", "w:1"]).lines();
    assert!(events.iter().any(|event| event["claim"] == true), "it was never under suspicion");
    assert!(!events.iter().any(|event| event["had_started"] == true));
}

#[test]
fn the_result_of_a_worker_that_was_frozen_settles_its_doubt() {
    let p = Project::on_kafka();
    p.agent("pay", "hold", json!({"effect": "irreversible", "timeout": "5m"}));
    p.chain(&[pass_on("pay")]);
    let owner = p.node(&["--roles", "orchestrator,api"]);
    let worker = p.node(&["--roles", "worker"]);
    let line = || serde_json::from_str::<Value>(&owner.http("GET /v1/runs/w:1", "", "").1).unwrap();
    owner.http("POST /v1/workflows/w/runs", "", r#"{"id": 1}"#);
    until(|| p.calls().len() == 1);
    worker.signal(Signal::SIGSTOP);
    until(|| line()["waiting"][0]["error_code"] == 906);
    worker.signal(Signal::SIGCONT);
    p.release();
    until(|| line()["status"] == "succeeded");
    assert_eq!(p.calls().len(), 1);
}

#[test]
fn a_fork_and_an_amendment_reuse_thousands_of_results() {
    let p = Project::new();
    p.agent("a", "echo", json!({}));
    let call = |input: Value| json!({"call": "a", "input": input});
    let each_item =
        json!({"for_each": "${lists.range(1500)}", "do": call(json!({"n": "${item}"}))});
    p.chain(&[call(json!({"tag": "${input.tag}"})), each_item, json!({"wait": "go"})]);
    p.run([json!({"id": 1, "tag": 1})]);
    assert_eq!(p.belay(&["fork", "w:1", "--id", "2"]).one()["status"], "waiting");
    assert_eq!(p.belay(&["amend", "w:2", r#"{"tag": 2}"#]).one()["status"], "waiting");
    assert_eq!((p.calls().len(), p.belay(&["verify"]).code), (1502, 0));
}

#[test]
fn a_large_workflow_with_loops_is_checked_and_drawn() {
    let p = Project::new();
    p.agent("a", "echo", json!({}));
    let state = |n: usize, reads: usize| {
        let ways = json!([
            {"target": format!("s{}", n / 2), "cond": "result.n == 1"},
            {"target": format!("s{}", 300.min(n + 7)), "cond": "result.n == 2"},
            {"target": format!("s{}", n + 1)},
        ]);
        let input = if n == 0 { json!({}) } else { json!(format!("${{steps.s{reads}}}")) };
        json!({"name": format!("s{n}"), "on_enter": {"call": "a", "input": input}, "transitions": ways})
    };
    let write = |last_reads: usize| {
        let states = (0..300).map(|n| state(n, if n == 299 { last_reads } else { 0 }));
        let states: Vec<_> = states.chain([json!({"name": "s300", "end": "succeeded"})]).collect();
        let workflow = json!({"name": "w", "version": 1, "initial_state": "s0", "states": states});
        p.write("workflows/w.yaml", format!("{workflow:#}"));
    };
    write(150);
    let check = p.plain(&["check"]);
    assert!((check.out + &check.err).contains("`steps.s150` may be missing"));
    write(0);
    let picture = p.plain(&["graph", "w", "--format", "svg"]).out;
    assert!(picture.contains(">s300<") && picture.matches("<path").count() >= 900);
}
