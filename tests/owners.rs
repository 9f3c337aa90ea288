//! A cluster in which each partition is kept by its owner and one standby.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use belay_orchestrator::replica::records::{Content, SNAPSHOTS, SnapshotRecord};
use nix::sys::signal::Signal;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::cluster::tickets;
use crate::large_values::noise;
use crate::rig::{PATIENCE, Process, Project, each, until};
use crate::runs::pass_on;
use crate::topics::client_config;

pub fn gauge(node: &Process, name: &str) -> Option<usize> {
    let page = node.http("GET /metrics", "", "").1;
    page.lines().find_map(|line| line.strip_prefix(&format!("belay_{name} "))?.parse().ok())
}

fn shares(nodes: &[Process], name: &str) -> Vec<usize> {
    nodes.iter().map(|node| gauge(node, name).unwrap_or(0)).collect()
}

fn settings(p: &Project, more: &str) {
    p.write("belay.toml", format!("[kafka]\ntask_partitions = 2\nsnapshot_every = 50\n{more}"));
}

/// Starts four orchestrators, and waits until each owns one partition and stands by for another.
fn four_orchestrators(p: &Project) -> Vec<Process> {
    let start = |data| p.node(&["--roles", "orchestrator,api", "--data", data]);
    let nodes = Vec::from(["a", "b", "c", "d"].map(start));
    until_even(&nodes);
    nodes
}

fn until_even(nodes: &[Process]) {
    until(|| shares(nodes, "partitions_kept") == [2; 4]);
    until(|| shares(nodes, "partitions_owned") == [1; 4]);
}

/// Goes through a list in pages of seven.
fn all_pages(node: &Process, query: &str) -> Vec<Value> {
    let mut lines = Vec::new();
    let mut after = String::new();
    loop {
        let page = node.ask(&format!("GET /v1/runs?limit=7&{query}{after}"), "");
        lines.extend(page["lines"].as_array().unwrap().clone());
        let Some(next) = page["next"].as_str() else { return lines };
        after = format!("&after={next}");
    }
}

/// Plays the oldest orchestrator, and announces no layout. So no node copies a partition that is lost.
fn stall_the_layout(topic: &str, joined: mpsc::Sender<()>, has_left: &AtomicBool) {
    let producer: BaseProducer = client_config().create().unwrap();
    let member = json!({"id": "", "kind": "orchestrator", "started_at_ms": 0, "is_leaving": false, "holdings": {}});
    let began = Instant::now();
    for beat in
        (1..).take_while(|_| !has_left.load(Ordering::Relaxed) && began.elapsed() < PATIENCE)
    {
        let status =
            json!({"member": member, "inbox": 1, "has_left": false, "beat": beat, "number": beat});
        let status = status.to_string();
        producer.send(BaseRecord::<(), _>::to(topic).partition(0).payload(&status)).unwrap();
        producer.flush(PATIENCE).unwrap();
        let _ = joined.send(());
        std::thread::sleep(Duration::from_millis(200));
    }
}

#[test]
fn four_nodes_divide_the_runs_and_any_node_or_command_answers_for_all() {
    let p = Project::on_kafka();
    fs::create_dir(p.path("shelf")).unwrap();
    settings(&p, "[storage]\nkey_env = 'OLD_KEY'\narchive = 'shelf'\narchive_after = '0s'");
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a"), json!({"wait": "go"}), pass_on("a")]);
    let _worker = p.node(&["--roles", "worker"]);
    let mut alone = p.node(&["--roles", "orchestrator", "--data", "a"]);
    p.inputs((0..40).map(|id| json!({"id": id, "text": "confidential"})));
    assert_eq!(p.plain(&["run", "w", "in.jsonl"]).code, 3);
    alone.signal(Signal::SIGTERM);
    assert_eq!(alone.wait(), Some(0));

    let nodes = four_orchestrators(&p);
    let api = p.node(&["--roles", "api", "--data", "api"]);
    let oldest = all_pages(&api, "");
    assert_eq!((oldest.len(), gauge(&api, "partitions_kept")), (40, Some(0)));
    assert!(oldest.is_sorted_by_key(|run| run["started_at_ms"].as_i64()));
    for node in nodes.iter().chain([&api]) {
        assert!(all_pages(node, "order=newest&status=waiting").iter().rev().eq(&oldest));
        assert_eq!(node.ask("GET /v1/queues", "")[0]["runs"], 40);
        assert_eq!(gauge(node, "runs_live"), Some(40));
        assert_eq!(gauge(node, r#"requests_waiting{kind="signal"}"#), Some(40));
    }
    assert_eq!(all_pages(&api, "search=confidential&brief=true").len(), 40);
    assert_eq!(api.ask("GET /v1/agents", "")[0]["recent"]["attempts"], 40);

    let ask = |words: &[&str]| p.plain(&[words, &["--json", "--server", &api.address()]].concat());
    let mut changes = api.stream("/v1/stream", "");
    let mut history = api.stream("/v1/runs/w:0/stream", "");
    assert_eq!(p.plain(&["signal", "w:0", "go", "--json"]).one()["status"], "succeeded");
    assert!(changes.any(|line| line.contains(r#""run_id":"w:0","status":"succeeded""#)));
    assert!(history.any(|line| line.contains("RunEnded")));
    for (id, node) in (1..13).zip(nodes.iter().chain([&api]).cycle()) {
        node.ask(&format!("POST /v1/runs/w:{id}/cancel"), "{}");
        assert_eq!(node.ask(&format!("GET /v1/runs/w:{id}"), "")["status"], "cancelled");
    }
    ask(&["signal", "w:none", "go"]).assert_refused("no run");
    for id in ["f1", "f2", "f3"] {
        assert_eq!(ask(&["fork", "w:0", "--id", id]).one()["status"], "succeeded");
    }
    assert_eq!(ask(&["cancel", "--status", "waiting", "--yes"]).lines().len(), 27);
    assert_eq!(ask(&["replay", "--all"]).lines().len(), 43);

    let large = json!({"id": "large", "text": noise(2_000_000)});
    api.ask("POST /v1/workflows/w/runs?wait=true", &large.to_string());
    assert!(ask(&["signal", "w:large", "go"]).one()["output"] == large);
    let events = ask(&["events", "w:large"]).out;
    let archived = ask(&["archive"]);
    assert_eq!(archived.code, 0, "{archived:?}");
    assert_eq!(each(&all_pages(&api, "brief=true"), "/tier"), json!(vec!["archived"; 44]));
    assert!(p.plain(&["events", "w:large", "--json"]).out == events);
    let exchanged = p.kcat("peers").args(["-C", "-e", "-q"]).output().unwrap().stdout;
    assert!(exchanged.len() > 2_000_000 && !String::from_utf8_lossy(&exchanged).contains("confid"));

    // A node that has stalled for a moment leaves the others with spare copies for a while.
    until_even(&nodes);
    drop((api, nodes));
    let kept = ["a", "b", "c", "d"].map(|data| {
        assert_eq!(p.plain(&["verify", "--data", data]).code, 0);
        let reader = Project::new();
        fs::create_dir(reader.path(".belay")).unwrap();
        reader.write("belay.toml", "[storage]\nkey_env = 'OLD_KEY'");
        let mut copy = std::process::Command::new("cp");
        copy.arg("-r").arg(p.kafka_store(data)).arg(reader.path(".belay/embedded"));
        crate::rig::assert_succeeds(copy);
        reader.belay(&["runs"]).lines().len()
    });
    assert!(kept.iter().sum::<usize>() == 2 * 44 && kept.iter().all(|it| *it < 34), "{kept:?}");
    assert_eq!(p.plain(&["runs", "--json"]).lines().len(), 44);
}

#[test]
fn a_standby_takes_over_and_a_list_says_what_it_lacks() {
    let p = Project::on_kafka();
    settings(&p, "");
    p.agent("a", "down-unless:up", json!({"max_retries": 0, "stale_ok": "1h"}));
    p.agent("held", "hold", json!({"timeout": "2m", "run": {"concurrency": 16}}));
    p.chain(&[
        json!({"call": "a", "input": {"v": 5}}),
        json!({"call": "held", "input": "${steps.s0}"}),
    ]);
    p.write("up", "");
    let _worker = p.node(&["--roles", "worker"]);
    let mut nodes = four_orchestrators(&p);
    let api = p.node(&["--roles", "api", "--data", "api"]);

    // One partition makes the output, and the others' owners find it there.
    p.produce("w.in", &[], &tickets(0..1));
    until(|| p.calls().len() == 2);
    fs::remove_file(p.path("up")).unwrap();
    p.inputs((1..12).map(|id| json!({"id": id})));
    let mut waiting = p.spawn(p.command(&["run", "w", "in.jsonl", "--json"]));
    until(|| p.calls().len() == 24);

    // The replies that the owner was to pass on are lost with it.
    drop(nodes.remove(0));
    until(|| shares(&nodes, "partitions_owned").iter().sum::<usize>() == 4);
    p.release();
    assert_eq!(waiting.wait(), Some(0));
    assert_eq!(each(&p.consume("w.out", 12), "/output/v"), json!(vec![5; 12]));
    until(|| shares(&nodes, "partitions_kept").iter().sum::<usize>() == 8);
    assert_eq!((all_pages(&api, "status=succeeded").len(), p.calls().len()), (12, 24));

    let has_left = AtomicBool::new(false);
    let topic = p.topic("peers");
    let refusal = std::thread::scope(|threads| {
        let (joined, has_joined) = mpsc::channel();
        threads.spawn(|| stall_the_layout(&topic, joined, &has_left));
        has_joined.recv().unwrap();
        nodes.truncate(1);
        until(|| api.http("GET /v1/runs?partial=true", "", "").1.contains("missing_partitions"));
        let refusal = api.http("GET /v1/runs", "", "");
        p.plain(&["runs", "--server", &api.address()]).assert_refused("the list is not complete");
        has_left.store(true, Ordering::Relaxed);
        refusal
    });
    assert!(refusal.0 == 503 && refusal.1.contains("no node answers for partition"), "{refusal:?}");
    until(|| api.http("GET /v1/runs", "", "").0 == 200);
    assert_eq!(all_pages(&api, "").len(), 12);
}

#[test]
fn verify_finds_a_snapshot_that_the_events_do_not_lead_to() {
    let p = Project::on_kafka();
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a")]);
    p.run((0..4).map(|id| json!({"id": id})));
    p.stop();
    assert_eq!(p.plain(&["verify"]).code, 0);
    let stray = SnapshotRecord {
        after: 0,
        content: Content::Checkpoint {
            version: 1,
            run: json!({
                "id": "w:stray", "workflow": "w", "definition": "", "source": "", "started_at_ms": 0,
                "updated_at_ms": 0, "seq": 2, "input_digest": "", "token": "", "steps": {},
                "next_step": 1, "next_request": 1, "undoable": [], "signals": [], "kept": {},
                "ending": {"status": "succeeded", "state": "s0", "output": null},
            })
            .to_string(),
        },
    };
    p.write("stray", SNAPSHOTS.encode(&stray));
    let mut kcat = p.kcat("snapshots");
    kcat.args(["-P", "-p", "0", "-k", "w:stray"]).arg(p.path("stray"));
    crate::rig::assert_succeeds(kcat);
    let audit = p.plain(&["verify", "--json"]);
    assert_eq!(
        (audit.code, each(audit.one()["problems"].as_array().unwrap(), "/run_id")),
        (1, json!(["w:stray"]))
    );
}
