//! Raising the partitions of a namespace that has data.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::tickets;
use crate::large_values::noise;
use crate::model::Model;
use crate::rig::{Project, each, until};
use crate::runs::pass_on;

pub fn set_partitions(p: &Project, number: u16) {
    let settings = fs::read_to_string(p.path("belay.toml")).unwrap();
    let line = settings.lines().find(|line| line.starts_with("partitions = ")).unwrap();
    p.write("belay.toml", settings.replacen(line, &format!("partitions = {number}"), 1));
}

fn interrupt_at(p: &Project, step: &str) {
    let attempt = p.spawn(p.command(&["repartition"]));
    until(|| attempt.log().contains(step));
}

fn with_status(p: &Project, status: &str) -> usize {
    p.belay(&["runs", "--status", status]).lines().len()
}

#[test]
fn keys_pauses_known_ids_and_waiting_records_outlast_interrupted_attempts() {
    let p = Project::on_kafka();
    fs::create_dir(p.path("shelf")).unwrap();
    p.storage_settings("key_env = 'OLD_KEY'\narchive = 'shelf'\narchive_after = '0s'");
    p.agent("a", "echo", json!({"rate_limit": "100/s"}));
    p.chain(&[json!({"wait": "go"}), pass_on("a")]);
    p.workflow_keys(json!({"key": "${input.of}", "subject": "${input.of}"}));
    let input = |id: usize| json!({"id": id, "of": format!("k{}", id % 4)});
    let large = json!({"id": "large", "of": "alone", "text": noise(2_000_000)});
    for id in 0..16 {
        p.submit([input(id)]);
    }
    p.submit([large.clone()]);
    for id in 0..4 {
        p.belay(&["signal", &format!("w:{id}"), "go"]);
    }
    until(|| with_status(&p, "succeeded") == 4 && with_status(&p, "waiting") == 5);
    assert_eq!(p.belay(&["archive"]).code, 0);
    let ended = p.belay(&["runs", "--status", "succeeded"]).lines();
    assert_eq!(each(&ended, "/tier"), json!(vec!["archived"; 4]));
    p.belay(&["pause", "--agent", "a"]);
    let histories = || ["w:0", "w:4", "w:15"].map(|id| p.belay(&["events", id]).out);
    let before = histories();

    set_partitions(&p, 5);
    p.plain(&["repartition", "--data", "other"]).assert_refused("these nodes are running");
    p.stop();
    p.plain(&["runs"]).assert_refused("belay repartition");
    let signal = json!({"signal": {"name": "go", "value": null, "by": "tester"}});
    let signals = (5..15).map(|id| format!("w:{id}")).map(|run_id| {
        format!(
            "{run_id}|{}\n",
            json!({"version": 1, "run": {"run_id": run_id, "command": signal}})
        )
    });
    let flags = ["-K", "|", "-X", "partitioner=murmur2_random"];
    p.produce("commands", &flags, signals.collect::<String>().as_bytes());
    p.produce("w.in", &[], format!("{}\n{}\n", input(0), input(16)).as_bytes());

    interrupt_at(&p, "Writing partition 3");
    p.plain(&["serve", "--listen", "127.0.0.1:0"]).assert_refused("run it again");
    interrupt_at(&p, "Replacing the snapshots");
    assert_eq!(p.plain(&["repartition", "--json"]).one(), json!({"before": 2, "partitions": 5}));
    assert_eq!(p.plain(&["repartition"]).out, "Partitions: 5, as before.\n");

    assert_eq!(histories(), before);
    for id in ["w:4", "w:15", "w:16", "w:large"] {
        until(|| p.belay(&["signal", id, "go"]).code != 2);
    }
    until(|| with_status(&p, "waiting") == 0);
    assert_eq!(p.calls().len(), 4);
    p.belay(&["resume", "--agent", "a"]);
    until(|| with_status(&p, "succeeded") == 18);
    let called = p.calls().into_iter().filter_map(|call| call["input"]["id"].as_u64());
    let mut called = Vec::from_iter(called);
    called.sort_by_key(|id| id % 4);
    assert_eq!(called, [0, 4, 8, 12, 16, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]);
    assert!(p.belay(&["show", "w:large"]).one()["output"] == large);
    assert_eq!(p.consume("w.out", 18).len(), 18);
    assert_eq!([p.belay(&["replay", "--all"]).code, p.belay(&["verify"]).code], [0, 0]);
    // The command begins by asking the dead node, and then has to make its own copy.
    p.crash();
    assert_eq!(p.plain(&["runs", "--json", "--data", "new"]).lines().len(), 18);
    set_partitions(&p, 3);
    p.plain(&["repartition"]).assert_refused("can only be raised");
}

#[test]
fn timers_threads_schedules_and_stale_outputs_go_on() {
    let p = Project::on_kafka();
    fs::create_dir(p.path("shelf")).unwrap();
    p.storage_settings("archive = 'shelf'\narchive_after = '0s'");
    let model = Model::answering(|_, request| {
        json!(request.to_string().matches("Goal ").count().to_string())
    });
    let _model = model.serve(&p, "default", "");
    p.agent("a", "down-unless:up", json!({"max_retries": 0, "stale_ok": "1h"}));
    p.write("up", "");
    p.chain(&[
        json!({"call": "a", "input": {"v": 5}}),
        json!({"agent": {"goal": "Goal ${input.id}.", "thread": "one"}}),
    ]);
    let end = json!({"name": "end", "end": "succeeded", "output": "${input}"});
    let tick = json!({"name": "tick", "cron": "* * * * * *", "missed": "all", "input": {"second": "${int(scheduled_at)}"}});
    let sleep =
        json!({"name": "sleep", "on_enter": {"sleep": "12s"}, "transitions": [{"target": "end"}]});
    let clock = json!({"name": "clock", "version": 1, "triggers": [tick], "initial_state": "sleep", "states": [sleep, end]});
    p.write("workflows/clock.yaml", clock.to_string());
    p.serve();
    p.produce("w.in", &[], &tickets(0..2));
    p.consume("w.out", 2);
    assert!(p.belay(&["archive"]).one()["archived"].as_u64() >= Some(2));
    until(|| p.belay(&["runs", "--workflow", "clock"]).lines().len() > 1);
    p.stop();

    fs::remove_file(p.path("up")).unwrap();
    set_partitions(&p, 3);
    assert_eq!(p.plain(&["repartition"]).code, 0);
    assert_eq!(p.run([json!({"id": 2})]).one()["output"]["answer"], "3");
    let resumed = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    until(|| {
        let runs = p.belay(&["runs", "--workflow", "clock", "--status", "succeeded"]).lines();
        let seconds = each(&runs, "/output/second");
        let mut ended =
            Vec::from_iter(seconds.as_array().unwrap().iter().filter_map(Value::as_u64));
        ended.sort();
        ended.last() > Some(&resumed) && ended.is_sorted_by(|one, next| one + 1 == *next)
    });
    assert_eq!(p.belay(&["verify"]).code, 0);
}
