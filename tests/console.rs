//! The console, in a real Chromium. Each function of `console.py` is one visit.

use serde_json::json;

use crate::access::{OPERATOR, VIEWER, guarded};
use crate::model::{Model, agent};
use crate::rig::{Process, Project, assert_succeeds, python, repository};

fn visit(node: &Process, scenario: &str, arguments: &[&str]) {
    let mut command = python();
    command.arg(repository().join("tests/console.py"));
    command.arg(format!("http://{}/", node.address())).arg(scenario).args(arguments);
    assert_succeeds(command);
}

#[test]
fn a_ticket_is_submitted_corrected_finished_and_played_back_and_its_markup_stays_text() {
    let p = Project::new();
    p.plain(&["init"]);
    let readings = ["import-sensors", "samples/sensors/C0FFEE01.csv", "--device", "C0FFEE01"];
    assert_eq!(p.plain(&[&["maintenance"], &readings[..]].concat()).code, 0);
    visit(&p.node(&[]), "ticket", &[]);
}

#[test]
fn a_viewer_only_looks_and_an_operator_amends_approves_forks_compares_and_cancels() {
    let p = Project::new();
    assert_succeeds({
        let mut copy = std::process::Command::new("cp");
        copy.arg("-r").arg(repository().join("examples/booking/.")).arg(p.path(""));
        copy
    });
    assert_eq!(p.plain(&["run", "booking", "trips.jsonl"]).code, 3);
    visit(&guarded(&p, &[]), "booking", &[VIEWER, OPERATOR]);
}

#[test]
fn the_inbox_retries_a_whole_queue_and_a_form_keeps_what_it_is_not_asked_to_change() {
    let p = Project::new();
    p.agent("a", "down-unless:mended", json!({"max_retries": 0}));
    let schema = json!({"type": "object", "required": ["n"], "properties": {
        "n": {"type": "integer", "maximum": 5}, "ok": {"type": "boolean"}, "tags": {"type": "array"},
        "where": {"type": "object", "properties": {"line": {"enum": ["A", "B"]}}},
    }});
    p.chain(&[crate::runs::pass_on("a"), json!({"wait": "go", "schema": schema})]);
    p.run((1..=3).map(|id| json!({"id": id, "serial": 9_007_199_254_740_993_i64})));
    p.write("mended", "");
    visit(&p.node(&[]), "queue", &[]);
    let output = json!({"n": 4, "ok": false, "tags": ["x"], "where": {"line": "B"}});
    assert_eq!(p.belay(&["show", "w:1"]).one()["output"], output);
}

#[test]
fn a_commands_warnings_and_what_it_did_not_undo_are_shown() {
    let p = Project::new();
    crate::control::lock_pay_and_wait(&p);
    p.run([json!({"id": 1})]);
    visit(&p.node(&[]), "outcomes", &[]);
}

#[test]
fn a_models_turns_are_shown_with_their_tools_and_cost() {
    let p = Project::new();
    let model = Model::new(json!([[["gauge", {"log": "<u>reading</u>"}]], "<i>worn</i>"]));
    let _model = model.serve(&p, "default", "input_price = 3\noutput_price = 15");
    p.agent("gauge", "echo", json!({}));
    p.chain(&[agent(&["gauge"])]);
    p.run([json!({"id": 1})]);
    visit(&p.node(&[]), "conversation", &[]);
}

#[test]
fn a_text_is_shown_while_it_is_written() {
    let p = Project::new();
    p.agent("writer", "write:1", json!({"timeout": "2m"}));
    p.chain(&[json!({"call": "writer", "input": {"pieces": ["<i>worn", "</i> ", null, "out"]}})]);
    let node = p.node(&[]);
    assert_eq!(node.http("POST /v1/workflows/w/runs", "", r#"{"id": 1}"#).0, 200);
    visit(&node, "writing", &[p.path("released").to_str().unwrap()]);
}
