//! What `/metrics` says of the work.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::rig::{Process, Project, until};

on_both_logs!(each_tier_is_counted_and_waiting_requests_are_known_right_after_a_crash);

/// By series, without `belay_` and without quotes.
fn scrape(node: &Process) -> BTreeMap<String, f64> {
    let page = node.http("GET /metrics", "", "").1.replace('"', "");
    let samples = page.lines().filter_map(|line| line.strip_prefix("belay_")?.rsplit_once(' '));
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

/// Counters move just after the commit that a caller hears of.
#[track_caller]
fn until_shown(node: &Process, expected: &[(&str, u32)]) {
    let mut last = Vec::new();
    until(|| {
        let page = scrape(node);
        let wrong = expected.iter().filter(|it| page.get(it.0) != Some(&it.1.into()));
        let wrong: Vec<_> = wrong.map(|it| (it, page.get(it.0).copied())).collect();
        if wrong != last {
            println!("not yet: {wrong:?}");
        }
        last = wrong;
        last.is_empty()
    });
}

fn start(node: &Process, workflow: &str, input: Value) {
    let request = format!("POST /v1/workflows/{workflow}/runs?wait=true");
    assert_eq!(node.http(&request, "", &input.to_string()).0, 200);
}

fn each_tier_is_counted_and_waiting_requests_are_known_right_after_a_crash(p: &Project) {
    p.agent("a", "echo", json!({"max_retries": 1, "fallback": ["b"]}));
    p.agent("b", "echo", json!({"max_retries": 0}));
    p.agent("guarded", "echo", json!({"approval": "required"}));
    let beside_a_sleep = json!({"parallel": {"x": {"call": "guarded"}, "y": {"sleep": "1h"}}});
    p.chain(&[json!({"call": "a", "input": "${input}"}), json!({"wait": "go"}), beside_a_sleep]);
    let node = p.node(&[]);
    let untouched = ["attempt_errors_total{code=906}", "agent_crashes_total{agent=a}"];
    until_shown(&node, &untouched.map(|series| (series, 0)));

    start(&node, "w", json!({"id": "down", "do": "fail:101"}));
    start(&node, "w", json!({"id": "odd", "do": "fail:4711"}));
    start(&node, "w", json!({"id": "waits"}));
    start(&node, "w", json!({"id": "asks"}));
    node.http("POST /v1/runs/w:asks/signals/go", "", "1");
    assert_eq!(node.http("POST /v1/workflows/w/runs", "", "[]").0, 422);
    let waiting = [
        ("requests_waiting{kind=escalation}", 2),
        ("requests_waiting{kind=approval}", 1),
        ("requests_waiting{kind=signal}", 1),
        ("runs_live", 4),
    ];
    until_shown(&node, &waiting);
    until_shown(
        &node,
        &[
            ("runs_started_total{workflow=w}", 4),
            ("rejected_total", 1),
            ("attempt_errors_total{code=101}", 3),
            ("attempt_errors_total{code=999}", 1),
            ("escalated_errors_total{code=101}", 1),
            ("recoveries_total{tier=retry}", 1),
            ("recoveries_total{tier=fallback}", 1),
            ("recoveries_total{tier=person}", 2),
            ("step_seconds_count{agent=a}", 5),
            ("step_failures_total{agent=a}", 3),
            ("agent_slots{agent=a}", 2),
            ("agent_slots_busy{agent=a}", 0),
        ],
    );
    // Later events of its run must not make the request look younger.
    for _ in 0..20 {
        node.http("POST /v1/runs/w:down/signals/go", "", "1");
    }
    let events = p.plain(&["events", "w:down", "--json"]).lines();
    let opened = events.iter().find(|event| event["type"] == "RequestOpened").unwrap();
    let age = || (belay_orchestrator::now_ms() - opened["at_ms"].as_i64().unwrap()) as f64 / 1e3;
    drop(node);

    let node = p.node(&[]);
    until(|| node.http("GET /readyz", "", "").0 == 200);
    let least = age();
    let page = scrape(&node);
    let most = age();
    assert!(waiting.iter().all(|(series, count)| page[*series] == f64::from(*count)), "{page:?}");
    assert!((least..=most).contains(&page["oldest_request_age_seconds{kind=escalation}"]));
    for run in ["w:down", "w:odd"] {
        assert_eq!(p.plain(&["cancel", run]).code, 0);
    }
    until_shown(
        &node,
        &[
            ("requests_waiting{kind=escalation}", 0),
            ("oldest_request_age_seconds{kind=escalation}", 0),
            ("runs_ended_total{workflow=w,status=cancelled}", 2),
            ("run_seconds_count{workflow=w}", 2),
        ],
    );
}

#[test]
fn an_agent_cannot_mint_series_with_names_of_models() {
    let p = Project::new();
    let agent = r#"
import json, sys
print('{"type": "ready"}', flush=True)
for call in map(json.loads, sys.stdin):
    usage = {"model": call["key"], "input_tokens": 10, "cost": 0.5}
    print(json.dumps({"type": "result", "id": call["id"], "output": {}, "usage": usage}), flush=True)
"#;
    p.agent("a", "", json!({"run": {"command": ["python3", "-c", agent]}}));
    p.chain(&[json!({"for_each": "${input.items}", "do": {"call": "a"}})]);
    let node = p.node(&[]);
    start(&node, "w", json!({"items": vec![0; 40]}));
    until_shown(
        &node,
        &[
            ("model_tokens_total{workflow=w,model=other,kind=input}", 240),
            ("model_cost_millionths_total{workflow=w,model=other}", 12_000_000),
        ],
    );
    assert_eq!(scrape(&node).keys().filter(|it| it.starts_with("model_calls_total")).count(), 17);
}

#[test]
fn lag_is_known_while_nothing_consumes_and_comes_back_to_zero() {
    let p = Project::on_kafka();
    // The agent has room for every task, so that none waits in the orchestrator.
    p.agent("a", "echo", json!({"run": {"concurrency": 4}}));
    p.chain(&[json!({"call": "a"})]);
    let [inputs, commands, tasks] = ["inputs,name=w", "commands,name=", "tasks,name=a"]
        .map(|labels| format!("consumer_lag{{stream={labels}}}"));
    let api = p.node(&["--roles", "api", "--data", "api"]);
    p.produce("w.in", &[], "{}\n".repeat(7).as_bytes());
    until_shown(&api, &[(&inputs, 7), (&tasks, 0), ("partitions", 2), ("partitions_owned", 0)]);

    let orchestrator = p.node(&["--roles", "orchestrator"]);
    until_shown(&orchestrator, &[("runs_live", 7), ("partitions_owned", 2)]);
    until_shown(&api, &[(&inputs, 0), (&commands, 0), (&tasks, 7), ("kafka_unreachable", 0)]);
    drop(orchestrator);

    let _worker = p.node(&["--roles", "worker"]);
    until_shown(&api, &[(&tasks, 0)]);
    // A slow call adds heartbeats to its answer.
    until(|| scrape(&api)[&commands] >= 7.0);
    p.produce("w.in", &[], "{}\n".repeat(200).as_bytes());
    until_shown(&api, &[(&inputs, 200)]);
}
