//! The clients of both packages, against a server whose connections break.

use std::collections::HashSet;
use std::process::Command;
use std::sync::Mutex;

use serde_json::json;

use crate::access::{OPERATOR, guarded};
use crate::model::{self, Model};
use crate::npm_package;
use crate::proxy;
use crate::rig::{Project, python, repository};
use crate::runs::pass_on;

on_both_logs!(the_blocking_client_does_all_that_it_says);

fn the_blocking_client_does_all_that_it_says(p: &Project) {
    passes(p, python_client(), "blocking");
}

#[test]
fn the_async_client_does_all_that_it_says() {
    passes(&Project::new(), python_client(), "async");
}

#[test]
fn the_npm_package_installs_and_its_client_does_all_that_it_says() {
    let p = Project::new();
    npm_package::compile(&p, "client", include_str!("packages/client.mts"));
    let mut node = Command::new("node");
    node.arg("client.mjs");
    passes(&p, node, "");
}

fn python_client() -> Command {
    let mut python = python();
    python.arg(repository().join("tests/packages/client.py"));
    python.env("PYTHONPATH", repository().join("sdk/python"));
    python
}

fn passes(p: &Project, mut client: Command, kind: &str) {
    let _model = Model::new(json!(["It is worn."])).serve(p, "default", "");
    p.agent("writer", "write:2", json!({"timeout": "5m"}));
    p.agent("a", "echo", json!({}));
    p.agent("cashier", "echo", json!({"approval": "required"}));
    for (name, action) in
        [("chat", model::agent(&[])), ("mend", pass_on("a")), ("pay", pass_on("cashier"))]
    {
        let state =
            json!({"name": "s", "on_enter": action, "end": "succeeded", "output": "${result}"});
        let workflow = json!({"name": name, "version": 1, "initial_state": "s", "states": [state]});
        p.write(&format!("workflows/{name}.yaml"), workflow.to_string());
    }
    p.chain(&[
        json!({"wait": "go"}),
        json!({"call": "writer", "input": {"pieces": "${input.pieces}"}}),
    ]);
    let node = guarded(p, &[]);

    // It keeps the marks that it has seen, and whether the next answer is to be dropped.
    let state = Mutex::new((HashSet::new(), false));
    let proxy = proxy::start(vec![node.address()], move |traffic| {
        let (seen, drops_answer) = &mut *state.lock().unwrap();
        let mut is_first = |mark| traffic.contains(mark) && seen.insert(mark);
        *drops_answer |= is_first("/workflows/w/runs") || is_first("/signals/go");
        let is_dropped = traffic.starts_with("HTTP/1.1 200") && std::mem::take(drops_answer);
        !is_dropped && !is_first("event: delta")
    });
    client.args([&proxy, kind]).current_dir(p.path("")).env("BELAY_TOKEN", OPERATOR);
    let mut client = p.spawn(client);
    assert_eq!(client.wait(), Some(0));
}
