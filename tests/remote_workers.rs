//! Agents that their owners run elsewhere, through the workers of both packages.

use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::access::{OPERATOR, WORKER, guarded};
use crate::proxy;
use crate::rig::{PATIENCE, Process, Project, each, is_alive, repository, until};
use crate::runs::pass_on;

on_both_logs!(
    a_remote_agent_is_served_and_stopped_like_any_other,
    an_irreversible_call_starts_once_whatever_befalls_its_worker,
);

const CALL: &str = r#""type":"call""#;

/// Whose `belay-worker` runs the agent.
#[derive(Clone, Copy)]
pub enum Package {
    Python,
    Node,
}

impl Package {
    /// The command that serves `agent` with one process. The agent's own command is still to add.
    pub fn worker(self, p: &Project, server: &str, agent: &str) -> Command {
        let mut command = match self {
            Self::Python => crate::rig::python(),
            Self::Node => Command::new("node"),
        };
        match self {
            Self::Python => command.args(["-m", "belay_sdk.remote"]),
            Self::Node => command.arg(repository().join("sdk/typescript/src/remote/main.js")),
        };
        command.current_dir(p.path("")).env("PYTHONPATH", repository().join("sdk/python"));
        command.env("BELAY_TOKEN", WORKER);
        command.args(["--server", server, "--agent", agent, "--pool", "1", "--"]);
        command
    }

    fn start(self, p: &Project, server: &str) -> Process {
        let mut command = self.worker(p, server, "a");
        command.arg("python3").arg(repository().join("tests/agent.py")).args(["a", "echo"]);
        p.spawn(command)
    }
}

fn project(p: &Project, mut contract: Value) {
    json_patch::merge(&mut contract, &json!({"run": {"remote": true}}));
    contract["run"]["command"] = Value::Null;
    p.agent("a", "", contract);
    p.chain(&[pass_on("a")]);
}

fn post(node: &Process, path: &str, body: Value) -> Value {
    let (status, reply) = node.http(&format!("POST /v1/{path}"), "", &body.to_string());
    assert_eq!(status, 200, "{reply}");
    serde_json::from_str(&reply).unwrap()
}

fn run(node: &Process, input: Value) -> Value {
    post(node, "workflows/w/runs?wait=true", input)
}

fn until_at_rest(node: &Process, id: &str) -> Value {
    let show = || {
        serde_json::from_str::<Value>(&node.http(&format!("GET /v1/runs/w:{id}"), "", "").1)
            .unwrap()
    };
    until(|| show()["status"] != "running");
    show()
}

fn calls_of(p: &Project, id: &str) -> Vec<Value> {
    p.calls().into_iter().filter(|call| call["input"]["id"] == id).collect()
}

/// Starts a run, and returns its call once the agent has it.
fn hold(p: &Project, node: &Process, id: &str, habit: &str) -> Value {
    post(node, "workflows/w/runs", json!({"id": id, "do": habit}));
    until(|| !calls_of(p, id).is_empty());
    calls_of(p, id).remove(0)
}

fn a_remote_agent_is_served_and_stopped_like_any_other(p: &Project) {
    served_and_stopped(p, Package::Python);
}

fn an_irreversible_call_starts_once_whatever_befalls_its_worker(p: &Project) {
    started_once(p, Package::Python);
}

#[test]
fn the_node_worker_serves_and_stops_an_agent() {
    served_and_stopped(&Project::new(), Package::Node);
}

#[test]
fn the_node_worker_starts_an_irreversible_call_once() {
    started_once(&Project::new(), Package::Node);
}

fn served_and_stopped(p: &Project, package: Package) {
    project(p, json!({"max_retries": 0, "timeout": "5m", "sensitive": ["/pin"]}));
    let node = p.node(&[]);
    let input = json!({"id": "early", "pin": "s3cr3t-pin", "log": "saw s3cr3t-pin"});
    post(&node, "workflows/w/runs", input);
    let mut worker = package.start(p, &node.address());
    assert_eq!(until_at_rest(&node, "early")["status"], "succeeded");
    let events = node.http("GET /v1/runs/w:early/events", "", "").1;
    assert!(events.contains("saw *** ") && !worker.log().contains("s3cr3t"), "{events}");

    let text = "轴".repeat(400_000);
    assert_eq!(run(&node, json!({"do": "edit", "text": text}))["output"]["text"], text + "!");
    let names = run(&node, json!({"do": "environment"}))["output"]["names"].to_string();
    assert!(names.contains("PYTHONPATH") && !names.contains("BELAY_TOKEN"), "{names}");
    assert_eq!(run(&node, json!({"do": "fail:102"}))["waiting"][0]["error_name"], "BROKEN");
    let crash = run(&node, json!({"do": "crash"}))["waiting"][0].take();
    assert_eq!(crash["error_code"], 904);
    assert!(crash["message"].as_str().unwrap().contains("about to crash"), "{crash}");

    let cancelled = hold(p, &node, "cancelled", "hold");
    assert_eq!(post(&node, "runs/w:cancelled/cancel?wait=true", json!({}))["status"], "cancelled");
    until(|| !is_alive(&cancelled["pid"]));

    // A killed worker takes its agent with it. The next attempt uses no retry, and has the checkpoint.
    let orphan = hold(p, &node, "resumed", "resume");
    until(|| node.http("GET /v1/runs/w:resumed/events", "", "").1.contains("CheckpointSaved"));
    drop(std::mem::replace(&mut worker, package.start(p, &node.address())));
    until(|| !is_alive(&orphan["pid"]));
    assert_eq!(until_at_rest(&node, "resumed")["output"], json!({"row": 7}));

    // A worker that is asked to stop finishes its call, and takes no other.
    hold(p, &node, "last", "hold");
    worker.signal(Signal::SIGTERM);
    until(|| {
        node.http("GET /v1/agents", "", "").1.contains(r#""ready_processes":0,"calls_in_flight":1"#)
    });
    post(&node, "workflows/w/runs", json!({"id": "left"}));
    p.release();
    assert_eq!(worker.wait(), Some(0));
    assert_eq!(until_at_rest(&node, "last")["status"], "succeeded");
    assert_eq!([calls_of(p, "last").len(), calls_of(p, "left").len()], [1, 0]);
}

fn started_once(p: &Project, package: Package) {
    project(p, json!({"effect": "irreversible", "timeout": "5m"}));
    let node = p.node(&[]);
    let (has_seen_call, seen_call) = mpsc::channel();
    let (has_frozen, frozen) = mpsc::channel::<()>();
    let frozen = Mutex::new(frozen);
    let [has_cut_call, has_cut_result] = [false; 2].map(AtomicBool::new);
    let proxy = proxy::start(vec![node.address()], move |traffic| {
        if traffic.contains(CALL) && traffic.contains("frozen") && has_seen_call.send(()).is_ok() {
            let _ = frozen.lock().unwrap().recv_timeout(PATIENCE);
        }
        let cuts = |words, has_cut: &AtomicBool| {
            traffic.contains(words) && !has_cut.swap(true, Ordering::Relaxed)
        };
        !cuts(CALL, &has_cut_call) && !cuts(r#""type": "result""#, &has_cut_result)
    });
    let worker = package.start(p, &proxy);

    // The connection breaks under the call, and again under its result.
    assert_eq!(run(&node, json!({"id": "broken"}))["status"], "succeeded");
    assert_eq!(each(&calls_of(p, "broken"), "/attempt"), json!([1]));

    // The call reaches a worker that is frozen, and that thaws after a person has had it made elsewhere.
    post(&node, "workflows/w/runs", json!({"id": "frozen"}));
    seen_call.recv_timeout(PATIENCE).unwrap();
    worker.signal(Signal::SIGSTOP);
    drop((has_frozen, seen_call));
    assert_eq!(until_at_rest(&node, "frozen")["waiting"][0]["error_name"], "IN_DOUBT");
    assert!(calls_of(p, "frozen").is_empty(), "the call came before the worker froze");
    let mut other = package.start(p, &node.address());
    let retried = post(&node, "runs/w:frozen/resolve?wait=true", json!({"answer": "retry"}));
    assert_eq!(retried["status"], "succeeded");
    other.signal(Signal::SIGTERM);
    assert_eq!(other.wait(), Some(0));
    worker.signal(Signal::SIGCONT);
    assert_eq!(run(&node, json!({"id": "thawed"}))["status"], "succeeded");
    assert_eq!(calls_of(p, "frozen").len(), 1);

    // The worker dies in the middle of a call.
    hold(p, &node, "killed", "hold");
    drop(worker);
    let _next = package.start(p, &node.address());
    assert_eq!(until_at_rest(&node, "killed")["waiting"][0]["error_name"], "IN_DOUBT");
    assert_eq!(calls_of(p, "killed").len(), 1);
}

#[test]
fn a_call_that_a_dead_worker_never_fetched_is_not_in_doubt() {
    let p = Project::new();
    project(&p, json!({"effect": "irreversible"}));
    let node = p.node(&[]);
    let id = post(&node, "workers", json!({"agent": "a"}))["id"].take();
    let output = format!("POST /v1/workers/{}/output", id.as_str().unwrap());
    // A piece that is sent again, with more behind it, counts once.
    for (offset, piece, status) in
        [(0, r#"{"type":"#, 200), (9, "x", 400), (0, "{\"type\":\"ready\"}\n", 200)]
    {
        assert_eq!(node.http(&format!("{output}?offset={offset}"), "", piece).0, status);
    }
    post(&node, "workflows/w/runs", json!({"id": 1}));
    until(|| node.http("GET /v1/runs/w:1/events", "", "").1.contains("AttemptLeased"));
    let _worker = Package::Python.start(&p, &node.address());
    assert_eq!(until_at_rest(&node, "1")["status"], "succeeded");
    assert_eq!(each(&p.calls(), "/attempt"), json!([2]));
    assert_eq!(node.http(&format!("{output}?offset=17"), "", "").0, 410);
}

#[test]
fn a_call_that_times_out_has_its_remote_process_killed() {
    let p = Project::new();
    project(&p, json!({"timeout": "5s", "max_retries": 0}));
    let node = p.node(&[]);
    let _worker = Package::Python.start(&p, &node.address());
    assert_eq!(run(&node, json!({"do": "hold"}))["waiting"][0]["error_code"], 903);
    assert!(!is_alive(&p.calls()[0]["pid"]));
}

mod on_kafka {
    use super::*;

    #[test]
    fn a_worker_behind_a_load_balancer_outlives_either_node() {
        let p = Project::on_kafka();
        project(&p, json!({}));
        let owner = p.node(&["--roles", "orchestrator,worker"]);
        let start = |data| p.node(&["--roles", "api", "--data", data]);
        let mut nodes = vec![start("first"), start("second")];
        for node in &nodes {
            until(|| node.http("GET /v1/nodes", "", "").1.matches("project_version").count() == 3);
        }
        let proxy = proxy::start(nodes.iter().map(Process::address).collect(), |_| true);
        let _worker = Package::Python.start(&p, &proxy);
        for id in 0..4 {
            assert_eq!(run(&nodes[id % 2], json!({"id": id}))["status"], "succeeded");
        }
        let has_it = |node: &Process| {
            node.http("GET /v1/agents", "", "").1.contains(r#""ready_processes":1"#)
        };
        let mut holder = None;
        until(|| {
            holder = nodes.iter().position(has_it);
            holder.is_some()
        });
        let mut leaving = nodes.remove(holder.unwrap());
        leaving.signal(Signal::SIGTERM);
        assert_eq!(leaving.wait(), Some(0));
        for id in 4..8 {
            assert_eq!(run(&nodes[0], json!({"id": id}))["status"], "succeeded");
        }
        assert_eq!(p.calls().len(), 8, "{}", owner.log());
    }

    #[test]
    fn a_worker_that_its_balancer_keeps_sending_elsewhere_asks_for_affinity() {
        let p = Project::on_kafka();
        project(&p, json!({}));
        let nodes = ["first", "second"].map(|data| p.node(&["--roles", "api", "--data", data]));
        until(|| nodes[1].http("GET /v1/nodes", "", "").1.matches("project_version").count() == 2);
        let mut servers = vec![nodes[1].address(); 1000];
        servers[0] = nodes[0].address();
        let worker = Package::Python.start(&p, &proxy::start(servers, |_| true));
        until(|| worker.log().contains("affinity by client address"));
    }
}

#[test]
fn a_worker_that_cannot_serve_says_why_and_exits() {
    let p = Project::new();
    project(&p, json!({}));
    p.agent("local", "echo", json!({}));
    let node = guarded(&p, &[]);
    let ready = r#"echo '{"type":"ready"}'; cat"#;
    for package in [Package::Python, Package::Node] {
        for (agent, token, script, words) in [
            ("a", OPERATOR, ready, "`night shift` may not take tasks"),
            ("a", "an-unknown-secret", ready, "the token is missing or unknown"),
            ("b", WORKER, ready, "`laptop` may not serve `b`"),
            ("local", WORKER, ready, "`local` has no contract with `run: {remote: true}`"),
            (
                "a",
                WORKER,
                "echo no such module >&2; exit 3",
                "status 3 before it printed {\"type\":\"ready\"}\nno such module",
            ),
        ] {
            let mut command = package.worker(&p, &node.address(), agent);
            command.env("BELAY_TOKEN", token).args(["sh", "-c", script]);
            let mut worker = p.spawn(command);
            assert_eq!(worker.wait(), Some(2));
            assert!(worker.log().contains(words), "{}", worker.log());
        }
    }
}

#[test]
fn what_cannot_work_with_a_remote_agent_is_refused() {
    let p = Project::new();
    project(&p, json!({}));
    p.run([json!({})]).assert_refused("start `belay serve` for them first");
    p.plain(&["call", "a", "{}"]).assert_refused("runs on remote workers");
    project(&p, json!({"run": {"pool": 4, "env": ["A"]}, "resources": {"cpu": 1}}));
    let mistakes = p.plain(&["check"]);
    let text = mistakes.out + &mistakes.err;
    assert_eq!(text.matches("no effect on a remote worker").count(), 3, "{text}");
}
