//! The nodes of a cluster, and the version of the project that each has.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::{Process, Project, each, until};
use crate::runs::pass_on;

fn nodes(node: &Process) -> Vec<Value> {
    serde_json::from_value(node.ask("GET /v1/nodes", "")).unwrap()
}

fn shows(node: &Process, sample: &str) -> bool {
    node.http("GET /metrics", "", "").1.contains(sample)
}

#[test]
fn every_node_shows_which_nodes_have_another_project() {
    let p = Project::on_kafka();
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a")]);
    let first = p.node(&[]);
    p.kafka_settings(
        "# A comment, and a setting of this node's own.\nproperties.client.rack = 'b'",
    );
    let _same = p.node(&["--roles", "worker"]);
    until(|| nodes(&first).len() == 2);
    assert!(shows(&first, "belay_project_versions 1"));
    assert_eq!(first.http("POST /v1/reload", "", "").0, 200);

    p.agent("a", "count", json!({}));
    let mut other = p.node(&["--roles", "worker"]);
    until(|| [&first, &other].iter().all(|node| shows(node, "belay_project_versions 2")));
    let all = nodes(&first);
    assert_eq!(each(&all[1..], "/roles"), json!([["worker"], ["worker"]]));
    let versions = each(&all, "/project_version");
    assert!(versions[0] == versions[1] && versions[1] != versions[2]);
    assert!(shows(&other, &format!("belay_project_info{{version={}}} 1", versions[2])));
    p.inputs([json!({})]);
    p.plain(&["run", "w", "in.jsonl"]).assert_refused("restart `belay serve`");

    other.signal(Signal::SIGTERM);
    assert_eq!(other.wait(), Some(0));
    until(|| shows(&first, "belay_project_versions 1"));
}

#[test]
fn a_difference_that_outlasts_a_rollout_is_a_warning() {
    let p = Project::on_kafka();
    p.agent("a", "echo", json!({}));
    let node = p.node(&[]);
    for id in ["old", "older"] {
        let entry = json!({
            "version": 1, "id": id, "host": "h", "roles": [], "belay_version": "0",
            "project_version": id, "started_at_ms": 0,
        });
        p.produce("registry", &["-k", &format!("node {id}")], entry.to_string().as_bytes());
    }
    let is_warning = |line: &str| line.contains("WARN") && line.contains("older on h has older");
    until(|| node.log().lines().any(is_warning));
}

#[test]
fn an_embedded_node_shows_the_version_that_it_has_taken_up() {
    let p = Project::new();
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a")]);
    let node = p.node(&[]);
    let version = || nodes(&node).remove(0)["project_version"].take();
    let before = version();
    assert!(shows(&node, &format!("belay_project_info{{version={before}}} 1")));
    p.chain(&[pass_on("a"), pass_on("a")]);
    until(|| version() != before);
    assert!(shows(&node, &format!("belay_project_info{{version={before}}} 0")));
}
