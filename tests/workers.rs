//! Kafka workers that freeze, are kept busy, or are not Belay's at all.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::cluster::tickets;
use crate::rig::{Project, each, repository, until};
use crate::runs::pass_on;

#[test]
fn a_thawed_worker_starts_none_of_the_tasks_that_it_held() {
    let p = Project::on_kafka();
    // The agent gets ready only once released, so its worker holds tasks that it has not started.
    let agent = repository().join("tests/agent.py");
    let script = format!(
        "until [ -e \"released$SLOW\" ]; do sleep 0.05; done; exec python3 {} a echo",
        agent.display()
    );
    p.agent("a", "", json!({"run": {"command": ["sh", "-c", script], "env": ["SLOW"], "pool": 1, "concurrency": 2}}));
    p.chain(&[pass_on("a")]);
    let _owner = p.node(&["--roles", "orchestrator,api"]);
    let mut slow = p.command(&["serve", "--roles", "worker", "--listen", "127.0.0.1:0"]);
    slow.env("SLOW", "-late");
    let frozen = p.spawn(slow);
    p.produce("w.in", &[], &tickets(0..6));
    until(|| frozen.http("GET /metrics", "", "").1.contains("belay_tasks_waiting{agent=\"a\"} 2"));
    frozen.signal(Signal::SIGSTOP);

    p.release();
    let other = p.node(&["--roles", "worker"]);
    p.consume("w.out", 6);
    p.write("released-late", "");
    frozen.signal(Signal::SIGCONT);
    drop(other);
    p.produce("w.in", &[], &tickets(6..8));
    assert_eq!((p.consume("w.out", 8).len(), p.calls().len()), (8, 8));
}

#[test]
fn quick_tasks_go_past_a_worker_whose_processes_are_all_busy() {
    let p = Project::on_kafka();
    p.agent("a", "echo", json!({"timeout": "5m", "run": {"pool": 1}}));
    p.chain(&[pass_on("a")]);
    p.submit([json!({"id": "slow", "do": "hold"})]);
    until(|| p.calls().len() == 1);
    let _other = p.node(&["--roles", "worker"]);
    p.produce("w.in", &[], &tickets(0..20));
    p.consume("w.out", 20);
    p.release();
    p.consume("w.out", 21);
    assert_eq!(each(&p.calls(), "/attempt"), json!(vec![1; 21]));
}

#[test]
fn the_example_worker_in_python_serves_results_errors_and_a_task_longer_than_a_lease() {
    let p = Project::on_kafka();
    let example = repository().join("examples/outside-worker");
    let parts = ["contracts", "workflows"].map(|part| example.join(part));
    assert!(Command::new("cp").arg("-r").args(parts).arg(p.path("")).status().unwrap().success());
    p.serve();
    let mut python = crate::rig::python();
    python.arg(example.join("worker.py")).args([&std::env::var("KAFKA").unwrap(), p.namespace()]);
    let _worker = p.spawn(python);

    let seconds = belay_orchestrator::LEASE_MS / 1000 + 3;
    p.inputs([
        json!({"text": "pump is leaking"}),
        json!({"text": " "}),
        json!({"id": "slow", "text": "a", "seconds": seconds}),
    ]);
    let lines = p.belay(&["run", "count", "in.jsonl"]).lines();
    assert_eq!(each(&lines, "/output/words"), json!([3, null, 1]));
    assert_eq!(lines[1]["error"]["name"], "EMPTY_TEXT");
    let events = p.belay(&["events", "count:slow"]).lines();
    let count = |kind: &str| events.iter().filter(|event| event["type"] == kind).count();
    assert_eq!((count("AttemptStarted"), count("AttemptLeased")), (1, 1));
}
