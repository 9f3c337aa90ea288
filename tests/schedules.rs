//! Schedules, on both logs.

use std::collections::BTreeSet;

use serde_json::json;

use crate::rig::{Process, Project, until};

on_both_logs!(each_time_starts_one_run_through_crashes_and_a_new_name);

fn every_second(p: &Project, name: &str) {
    let input = json!({"second": "${int(scheduled_at)}"});
    p.workflow_keys(json!({"triggers": [
        {"name": name, "cron": "* * * * * *", "missed": "all", "input": input},
        {"name": "rare", "cron": "0 2 29 2 *", "timezone": "Europe/Oslo", "input": {"second": 0}},
    ]}));
}

/// The scheduled second of each run that has ended, in order.
fn seconds(node: &Process) -> Vec<i64> {
    let page = node.ask("GET /v1/runs?status=succeeded&limit=1000", "");
    let outputs = page["lines"].as_array().unwrap().iter().map(|line| &line["output"]["second"]);
    let mut seconds: Vec<_> = outputs.map(|second| second.as_i64().unwrap()).collect();
    seconds.sort();
    seconds
}

fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

fn each_time_starts_one_run_through_crashes_and_a_new_name(p: &Project) {
    p.write(
        "workflows/w.yaml",
        json!({"name": "w", "version": 1, "initial_state": "a",
            "states": [{"name": "a", "end": "succeeded", "output": "${input}"}]})
        .to_string(),
    );
    every_second(p, "tick");
    let other = p.is_on_kafka().then(|| p.node(&["--data", "other"]));
    let node = p.node(&[]);
    until(|| seconds(&node).len() >= 2);
    drop((node, other));

    let stopped = now();
    until(|| now() > stopped + 2);
    every_second(p, "tock");
    let node = p.node(&[]);
    // The runs of one partition may end before earlier ones of another.
    until(|| {
        let all = seconds(&node);
        all.last() > Some(&(stopped + 4)) && all.windows(2).all(|pair| pair[0] + 1 == pair[1])
    });

    let listed = node.ask("GET /v1/triggers", "");
    let names = listed.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    assert_eq!(names.collect::<BTreeSet<_>>(), ["rare", "tock"].into());
    let [rare, tock] = [&listed[0], &listed[1]];
    assert!(rare["last_at_ms"].is_null() && rare["next_at_ms"].as_i64() > Some(now() * 1000));
    assert_eq!(tock["next_at_ms"], tock["last_at_ms"].as_i64().unwrap() + 1000);
    assert!(tock["last_run_id"].as_str().unwrap().starts_with("w:tock-20"), "{tock}");
    drop(node);
    assert_eq!(p.plain(&["verify"]).code, 0);
}
