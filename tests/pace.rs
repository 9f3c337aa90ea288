//! Labels, keys, priorities, rate limits and pauses from end to end.

use serde_json::{Value, json};

use crate::rig::{Project, each, until};
use crate::runs::pass_on;

on_both_logs!(
    runs_are_found_by_their_labels_until_they_are_summaries,
    runs_of_a_key_go_in_the_order_sent_through_a_crash_and_a_lost_disk,
    an_urgent_run_passes_a_backlog,
    calls_that_share_a_rate_limit_are_sent_apart,
    a_pause_holds_runs_and_calls_through_a_crash,
);

fn called(p: &Project) -> Vec<Value> {
    p.calls().iter().map(|call| call["input"]["id"].clone()).collect()
}

fn until_all_have_ended(p: &Project, runs: usize) {
    until(|| p.belay(&["runs", "--status", "succeeded"]).lines().len() == runs);
}

fn runs_are_found_by_their_labels_until_they_are_summaries(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a"), json!({"wait": "go"})]);
    p.workflow_keys(json!({"labels": {"site": "${input.site}", "level": "${steps.s0.level}"}}));
    let sites = [("a,b\\", 1), ("oslo", 1), ("oslo", 2)].into_iter().enumerate();
    p.run(sites.map(|(id, (site, level))| json!({"id": id, "site": site, "level": level})));
    let found = |options: &[&str]| {
        let mut ids = each(&p.belay(&[&["runs"], options].concat()).lines(), "/run_id");
        ids.as_array_mut().unwrap().sort_by_key(ToString::to_string);
        ids
    };
    assert_eq!(found(&["--label", "site=oslo"]), json!(["w:1", "w:2"]));
    p.serve();
    assert_eq!(found(&["--label", "level=1", "--label", "site=a,b\\"]), json!(["w:0"]));
    p.belay(&["amend", "w:1", r#"{"site": "bergen"}"#]);
    assert_eq!(p.belay(&["cancel", "w:2"]).one()["labels"], json!({"site": "oslo", "level": "2"}));
    assert_eq!(found(&["--label", "site=oslo"]), json!(["w:2"]));
    assert_eq!(found(&["--label", "site=oslo", "--status", "waiting"]), json!([]));
    p.belay(&["runs", "--label", "oslo"]).assert_refused("NAME=VALUE");

    p.storage_settings("summary_after = '0s'");
    assert_eq!(p.belay(&["archive"]).code, 0);
    assert_eq!(found(&["--label", "site=oslo"]), json!([]));
    assert_eq!(p.belay(&["verify"]).code, 0);
}

fn runs_of_a_key_go_in_the_order_sent_through_a_crash_and_a_lost_disk(p: &Project) {
    p.storage_settings("");
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"wait": "go"}), pass_on("a")]);
    p.workflow_keys(json!({"key": "${input.of}"}));
    let of = |key: &'static str| move |id: u32| json!({"id": id, "of": key});
    let first = p.run((0..3).map(of("ann")).chain([of("bo")(100)]));
    assert_eq!(first.code, 3);
    assert_eq!(each(&first.lines(), "/status"), json!(["waiting", "queued", "queued", "waiting"]));
    assert_eq!(first.lines()[1]["queued_for"], "key");
    assert_eq!(p.run([json!({"id": "keyless"})]).one()["status"], "rejected");

    p.serve();
    if p.is_on_kafka() {
        let records: String = (3..20).map(|id| format!("{}\n", of("ann")(id))).collect();
        p.produce("w.in", &["-p", "0"], records.as_bytes());
    } else {
        p.submit((3..20).map(of("ann")));
    }
    until(|| p.belay(&["runs", "--status", "queued"]).lines().len() == 19);
    assert_eq!(p.belay(&["cancel", "w:5"]).one()["status"], "cancelled");
    for id in (1..20).filter(|id| *id != 5) {
        assert_eq!(p.belay(&["signal", &format!("w:{id}"), "go"]).one()["status"], "queued");
    }
    p.crash();
    if p.is_on_kafka() {
        std::fs::remove_dir_all(p.path(".belay")).unwrap();
    }
    p.serve();
    p.belay(&["signal", "w:0", "go"]);
    until_all_have_ended(p, 19);
    assert_eq!(called(p), Vec::from_iter((0..20).filter(|id| *id != 5)));
    assert_eq!([p.belay(&["replay", "--all"]).code, p.belay(&["verify"]).code], [0, 0]);
}

fn an_urgent_run_passes_a_backlog(p: &Project) {
    // Priority holds within a partition.
    p.write("belay.toml", "[kafka]\npartitions = 1\ntask_partitions = 1");
    p.agent("a", "hold", json!({"timeout": "5m", "run": {"pool": 1}}));
    p.chain(&[pass_on("a")]);
    p.workflow_keys(json!({"priority": "${input.rank}"}));
    p.submit((0..100).map(|id| json!({"id": id})));
    p.submit([json!({"id": "urgent", "rank": 1})]);
    let queues = p.belay(&["queues"]).one()["queues"].take();
    assert_eq!((&queues[0]["priority"], &queues[0]["runs"]), (&json!(1), &json!(1)));
    assert!(queues[1]["runs"].as_u64().unwrap() > 90, "{queues}");
    p.release();
    until_all_have_ended(p, 101);
    assert!(called(p)[..20].contains(&json!("urgent")), "{:?}", called(p));
}

/// The times are the orchestrator's own, so a slow machine can only move them further apart.
fn calls_that_share_a_rate_limit_are_sent_apart(p: &Project) {
    let limit = json!({"rate_limit": {"rate": "10/s", "name": "erp"}});
    p.agent("a", "fail-until:2", limit.clone());
    p.agent("b", "echo", limit);
    p.chain(&[pass_on("a"), pass_on("b")]);
    assert_eq!(p.run((0..6).map(|id| json!({"id": id}))).code, 0);
    let events = (0..6).flat_map(|id| p.belay(&["events", &format!("w:{id}")]).lines());
    let attempts = events.filter(|event| event["type"] == "AttemptStarted");
    let mut times: Vec<_> = attempts.map(|event| event["at_ms"].as_i64().unwrap()).collect();
    times.sort();
    assert!(times.len() == 18 && times.is_sorted_by(|one, next| next - one >= 100), "{times:?}");
    assert_eq!(p.belay(&["replay", "--all"]).code, 0);
}

fn a_pause_holds_runs_and_calls_through_a_crash(p: &Project) {
    p.agent("pay", "echo", json!({"max_retries": 0, "rate_limit": "6000/m"}));
    p.chain(&[pass_on("pay")]);
    p.belay(&["pause", "--agent", "pax"]).assert_refused("did you mean `pay`?");
    assert_eq!(
        p.belay(&["pause", "--agent", "pay", "--reason", "down"]).one()["is_in_effect"],
        true
    );
    let causes = |ids: std::ops::Range<u32>| {
        let reply = p.run(ids.map(|id| json!({"id": id})));
        assert_eq!(reply.code, 3, "{reply:?}");
        each(&reply.lines(), "/queued_for")
    };
    assert_eq!(causes(0..4), json!(vec!["paused_agent"; 4]));
    p.serve();
    p.belay(&["pause", "w"]);
    assert_eq!(causes(4..8), json!(vec!["paused_workflow"; 4]));
    p.crash();

    let node = p.node(&[]);
    until(|| node.http("GET /readyz", "", "").0 == 200);
    let pace: Value = serde_json::from_str(&node.http("GET /v1/pace", "", "").1).unwrap();
    let column = |list: &str, field| each(pace[list].as_array().unwrap(), field);
    assert_eq!(column("pauses", "/reason"), json!(["down", null]));
    assert_eq!(column("limits", "/calls_per_second"), json!([100.0]));
    assert_eq!(column("queues", "/waits_for"), json!(["start", "agent"]));
    assert_eq!(column("queues", "/runs"), json!([4, 4]));
    let shows = |line: &str| node.http("GET /metrics", "", "").1.replace('"', "").contains(line);
    assert!(shows("belay_paused{kind=agent,name=pay} 1") && p.calls().is_empty());
    assert_eq!(node.http("POST /v1/agents/pay/resume", "", "").0, 200);
    until(|| p.calls().len() == 4);
    until(|| shows("belay_runs_queued{waits_for=agent,name=pay} 0"));
    assert!(shows("belay_runs_queued{waits_for=start,name=w} 4"));
    assert_eq!(p.plain(&["resume", "w"]).out, "Resumed workflow `w`\n");
    until(|| p.calls().len() == 8);
    assert_eq!(each(&p.calls(), "/attempt"), json!(vec![1; 8]));
}
