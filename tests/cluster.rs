//! What only Kafka has: topics for users, and several nodes.

use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::rig::{PATIENCE, Project, each, until};
use crate::runs::{assert_no_step_went_back, counting, pass_on};
use crate::topics::{administer, client_config};

pub fn tickets(ids: std::ops::Range<usize>) -> Vec<u8> {
    ids.map(|id| format!("{{\"id\": {id}}}\n")).collect::<String>().into()
}

fn assert_each_once(results: &[Value], count: usize) {
    let mut ids: Vec<usize> =
        results.iter().map(|line| line["run_id"].as_str().unwrap()[2..].parse().unwrap()).collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..count) && results.iter().all(|line| line["output"]["n"] == 3));
}

#[test]
fn a_ticket_from_kcat_gives_one_report_with_the_roles_in_separate_processes() {
    let p = Project::on_kafka();
    std::fs::remove_file(p.path("belay.toml")).unwrap();
    assert_eq!(p.plain(&["init"]).code, 0);
    let _nodes = [p.node(&["--roles", "orchestrator"]), p.node(&["--roles", "worker"])];
    let ticket = r#"{"id": "T1", "text": "设备 ABC12345 温度传感器读数异常"}"#;
    let records = [
        ticket.as_bytes(),
        b"\xff\xfe",
        ticket.as_bytes(),
        br#"{"id": "T1",  "text": "other"}"#,
        br#"{"text": "on fire"}"#,
    ];
    p.produce("maintenance.in", &["-z", "zstd", "-p", "0"], &records.join(&b'\n'));

    assert_eq!(each(&p.consume("escalations", 1), "/error_name"), json!(["SAFETY_MATTER"]));
    assert_eq!(
        each(&p.consume("maintenance.out", 1), "/output/iso14224/failure_mode/code"),
        json!(["AIR"])
    );
    let rejected = p.consume("rejected", 2);
    assert_eq!(
        (&rejected[0]["original_base64"], &rejected[1]["error"]["code"]),
        (&json!("//4="), &json!(912))
    );
    assert_eq!(rejected[1]["original"].as_str().unwrap().as_bytes(), records[3]);
    assert_eq!(rejected[1]["source"], p.topic("maintenance.in[0]@3"));
}

#[test]
fn losing_a_node_and_then_every_data_folder_loses_and_repeats_nothing() {
    let p = Project::on_kafka();
    p.kafka_settings("snapshot_every = 200");
    counting(&p);
    let a = p.node(&["--data", "a"]);
    let b = p.node(&["--data", "b"]);
    p.produce("w.in", &[], &tickets(0..400));
    until(|| p.calls().len() >= 300);
    drop(a);
    until(|| p.calls().len() >= 800);
    drop(b);
    let c = p.node(&["--data", "c"]);
    p.produce("w.in", &[], &tickets(350..401));
    assert_each_once(&p.consume("w.out", 401), 401);
    assert_no_step_went_back(&p, 401);
    assert!(c.log().contains("restored from a snapshot"));
    let audit = p.plain(&["verify", "--json", "--server", &c.address()]).one();
    assert_eq!((&audit["runs"], &audit["problems"]), (&json!(401), &json!([])));
}

#[test]
fn a_frozen_owner_is_fenced_and_then_works_again() {
    let p = Project::on_kafka();
    counting(&p);
    let frozen = p.node(&["--data", "a"]);
    let other = p.node(&["--data", "b"]);
    p.produce("w.in", &[], &tickets(0..300));
    until(|| p.calls().len() >= 300);
    frozen.signal(Signal::SIGSTOP);
    p.consume("w.out", 300);
    frozen.signal(Signal::SIGCONT);
    p.produce("w.in", &[], &tickets(300..350));
    p.consume("w.out", 350);
    drop(other);
    p.produce("w.in", &[], &tickets(350..400));
    assert_each_once(&p.consume("w.out", 400), 400);
}

#[test]
fn a_long_task_is_started_once_while_workers_and_owners_change() {
    let p = Project::on_kafka();
    p.agent("a", "hold", json!({"timeout": "2m", "run": {"concurrency": 4}}));
    p.chain(&[pass_on("a")]);
    let mut first = p.node(&["--roles", "orchestrator", "--data", "a"]);
    let _worker = p.node(&["--roles", "worker"]);
    p.produce("w.in", &[], &tickets(0..6));
    until(|| p.calls().len() == 6);
    let second = p.node(&["--roles", "orchestrator,api", "--data", "b"]);
    let _other_worker = p.node(&["--roles", "worker"]);
    first.signal(Signal::SIGTERM);
    assert_eq!(first.wait(), Some(0));

    // Open transactions hide the heartbeats for longer than a lease, which must not end it.
    let stalls = ["0", "1"].map(|partition| {
        let mut kcat = p.kcat("commands");
        kcat.args([
            "-P",
            "-p",
            partition,
            "-X",
            &format!("transactional.id={}", p.topic(partition)),
        ]);
        let mut kcat = kcat.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        kcat.stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{:900}\n", "").repeat(10).as_bytes())
            .unwrap();
        kcat
    });
    std::thread::sleep(Duration::from_millis(belay_orchestrator::LEASE_MS as u64 + 4000));
    assert!(stalls.into_iter().all(|mut kcat| kcat.wait().unwrap().success()));
    p.release();
    assert_eq!((p.consume("w.out", 6).len(), p.calls().len()), (6, 6));
    let events =
        |id| p.plain(&["events", &format!("w:{id}"), "--json", "--server", &second.address()]).out;
    assert!((0..6).all(|id| !events(id).contains("AttemptLost")));
    assert_eq!(p.plain(&["runs", "--json", "--server", &second.address()]).lines().len(), 6);
}

#[test]
fn inputs_whose_transaction_a_rebalance_has_failed_are_each_taken_once() {
    let p = Project::on_kafka();
    counting(&p);
    let node = p.node(&[]);
    // It reads another topic, so its coming and going changes only the group's generation.
    let mut config = client_config();
    config.set("group.id", p.topic("intake")).set("enable.auto.commit", "false");
    config.set("partition.assignment.strategy", "cooperative-sticky");
    let visitor: BaseConsumer = config.set("heartbeat.interval.ms", "100").create().unwrap();
    let producer: BaseProducer = client_config().create().unwrap();
    let inputs = p.topic("w.in");
    let send =
        |record: &[u8]| producer.send(BaseRecord::<(), _>::to(&inputs).payload(record)).unwrap();
    let began = Instant::now();
    let mut rounds = 0;
    while !node.log().contains("intake tries a batch again") {
        assert!(began.elapsed() < PATIENCE, "no rebalance came during a transaction");
        match rounds % 20 {
            0 => visitor.subscribe(&[&p.topic("escalations")]).unwrap(),
            10 => visitor.unsubscribe(),
            _ => {}
        }
        send(b"no JSON");
        // Repeats keep a transaction open for most of the time, and make no more work.
        for _ in 0..10 {
            send(&tickets(rounds..rounds + 1));
            visitor.poll(Duration::from_millis(5));
        }
        rounds += 1;
    }
    producer.flush(PATIENCE).unwrap();
    drop(visitor);

    assert_each_once(&p.consume("w.out", rounds), rounds);
    assert_eq!((p.consume("rejected", rounds).len(), p.calls().len()), (rounds, 3 * rounds));
}

#[test]
fn any_kafka_client_can_serve_a_contract_that_has_no_run() {
    let p = Project::on_kafka();
    p.agent("outside", "", json!({"run": null}));
    p.chain(&[pass_on("outside")]);
    p.submit((0..4).map(|id| json!({"id": id})));
    for task in p.consume("tasks.outside", 4) {
        let (attempt, run_id) = (&task["attempt"], task["attempt"]["run_id"].as_str().unwrap());
        let report = json!({"attempt": attempt, "outcome": {"result": {"output": {"n": 3}}}});
        let record =
            json!({"version": 1, "run": {"run_id": run_id, "command": {"report": report}}});
        p.produce(
            "commands",
            &["-k", run_id, "-X", "partitioner=murmur2_random"],
            format!("nonsense\n{{\"version\": 2}}\n{record}\n{record}").as_bytes(),
        );
    }
    assert!(p.consume("rejected", 8).iter().any(|record| record["original"] == "nonsense"));
    assert_each_once(&p.consume("w.out", 4), 4);
}

#[test]
fn a_command_needs_no_server_to_read_and_settings_that_would_lose_runs_are_refused() {
    let p = Project::on_kafka();
    counting(&p);
    p.run([json!({"id": 1})]);
    p.stop();
    assert_eq!(p.plain(&["show", "w:1", "--json", "--data", "elsewhere"]).one()["output"]["n"], 3);

    // The same folder name under another namespace stands for a cluster that was set up anew.
    let other = Project::on_kafka();
    counting(&other);
    other.write(".belay/lock", "");
    std::fs::rename(p.kafka_store(".belay"), other.kafka_store(".belay")).unwrap();
    other.plain(&["show", "w:1"]).assert_refused(&other.topic("events"));
    std::fs::rename(other.kafka_store(".belay"), p.kafka_store(".belay")).unwrap();

    p.write("belay.toml", "[kafka]\npartitions = 3\n");
    p.plain(&["serve"]).assert_refused("partitions = 2");
}

#[test]
fn finished_tasks_do_not_run_again_when_their_groups_offsets_are_lost() {
    let p = Project::on_kafka();
    counting(&p);
    p.run((0..5).map(|id| json!({"id": id})));
    p.stop();
    for (names, next) in [(&["workers"][..], 5), (&["workers", "workers.count"], 10)] {
        let groups: Vec<_> = names.iter().map(|name| p.topic(name)).collect();
        let groups: Vec<_> = groups.iter().map(String::as_str).collect();
        let deleted =
            administer(async |admin, options| admin.delete_groups(&groups, options).await);
        assert!(deleted.unwrap().iter().all(Result::is_ok));
        assert_eq!(p.run((next..next + 5).map(|id| json!({"id": id}))).code, 0);
        assert_eq!(p.calls().len(), 3 * (next + 5));
        p.stop();
    }
}

#[test]
fn topics_that_could_lose_runs_are_refused() {
    let size = ("max.message.bytes", "5000");
    let for_ever = ("retention.ms", "-1");
    for (topic, settings, expected) in [
        ("events", &[size][..], "retention.ms=604800000, which would lose runs"),
        (
            "tasks.count",
            &[size, for_ever, ("unclean.leader.election.enable", "true")],
            "set it to false",
        ),
        ("snapshots", &[size], "set it to compact"),
        ("commands", &[size, for_ever], "Belay needs 1000000"),
        ("w.out", &[("max.message.bytes", "5000")], "Belay needs 1000000"),
    ] {
        let p = Project::on_kafka();
        counting(&p);
        p.create_topic(topic, 2, settings);
        p.plain(&["serve"]).assert_refused(expected);
    }
    let p = Project::on_kafka();
    p.kafka_settings("replication_factor = 3");
    p.plain(&["runs"]).assert_refused("lower `replication_factor`");
}

#[test]
fn any_node_answers_and_steers_for_the_whole_cluster() {
    let p = Project::on_kafka();
    p.agent("a", "fail:102", json!({}));
    p.chain(&[pass_on("a")]);
    let _deciding = p.node(&["--roles", "orchestrator,worker", "--data", "a"]);
    let api = p.node(&["--roles", "api", "--data", "b"]);
    let ask = |words: &[&str]| p.plain(&[words, &["--json", "--server", &api.address()]].concat());
    p.inputs((0..4).map(|id| json!({"id": id})));
    assert_eq!(ask(&["run", "w", "in.jsonl"]).code, 3);
    ask(&["resolve", "w:0", "--output", "{}"]);
    ask(&["cancel", "w:1"]);
    ask(&["amend", "w:2", r#"{"do": "echo"}"#]);
    let mut runs = ask(&["runs"]).lines();
    runs.sort_by_key(|run| run["run_id"].to_string());
    assert_eq!(each(&runs, "/status"), json!(["succeeded", "cancelled", "succeeded", "waiting"]));
}

#[test]
fn a_record_past_a_limit_fails_alone() {
    let p = Project::on_kafka();
    counting(&p);
    p.serve();
    let deep = |levels| format!("{{\"x\": {}{}}}", "[".repeat(levels), "]".repeat(levels));
    let records = [deep(70), deep(100_000), r#"{"id": 0}"#.to_owned()];
    p.produce("w.in", &["-p", "0"], records.join("\n").as_bytes());
    assert_each_once(&p.consume("w.out", 1), 1);
    assert_eq!(each(&p.consume("rejected", 2), "/error/code"), json!([913, 901]));
}

#[test]
fn snapshots_that_were_deleted_and_begun_again_are_not_trusted() {
    let p = Project::on_kafka();
    p.kafka_settings("snapshot_every = 10");
    counting(&p);
    p.run((0..6).map(|id| json!({"id": id})));
    p.stop();
    p.delete_topic("snapshots");
    p.run((6..12).map(|id| json!({"id": id})));
    p.stop();
    std::fs::remove_dir_all(p.path(".belay")).unwrap();
    assert_eq!((p.run((0..12).map(|id| json!({"id": id}))).code, p.calls().len()), (0, 36));
    assert_eq!(p.belay(&["verify"]).code, 0);
}

#[test]
fn a_wide_fan_out_of_large_inputs_is_spread_over_many_transactions() {
    let p = Project::on_kafka();
    p.agent("a", "count", json!({"run": {"concurrency": 24}}));
    let each_item = json!({"call": "a", "input": {"n": "${item}", "text": "${input.text}"}});
    p.chain(&[json!({"for_each": "${lists.range(12)}", "do": each_item})]);
    let lines = p.run((0..4).map(|id| json!({"id": id, "text": "x".repeat(800_000)}))).lines();
    assert_eq!(each(&lines, "/output/11/n"), json!([12, 12, 12, 12]));
    let events = p.belay(&["events", "w:0"]).lines();
    let before_any_result = events.iter().take_while(|event| event["type"] != "StepSucceeded");
    let first_decision = before_any_result.filter(|event| event["at_ms"] == events[0]["at_ms"]);
    assert_eq!(first_decision.filter(|event| event["type"] == "AttemptStarted").count(), 9);
}

#[test]
fn a_node_gets_ready_while_the_log_is_never_quiet() {
    let p = Project::on_kafka();
    p.kafka_settings("snapshot_every = 10");
    let again = json!({"name": "a", "on_enter": {"sleep": "1ms"}, "transitions": [{"target": "done", "cond": "visits < 0"}, {"target": "a"}]});
    let states = json!([again, {"name": "done", "end": "succeeded"}]);
    p.write("workflows/w.yaml", json!({"name": "w", "version": 1, "max_steps": 10_000_000, "initial_state": "a", "states": states}).to_string());
    p.submit((0..6).map(|id| json!({"id": id})));
    let late = p.node(&["--data", "late", "--roles", "api"]);
    until(|| late.http("GET /readyz", "", "").0 == 200);
}
