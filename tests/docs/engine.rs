//! The pages whose examples are workflows and agents of a reader's own.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::in_template;
use super::page::Page;
use crate::model::Model;
use crate::rig::{Project, repository};

const SCHEMAS: &str = "version: 1\ninput_schema: {}\noutput_schema: {}\n";

fn contract(name: &str) -> String {
    format!("name: {name}\n{SCHEMAS}")
}

fn booking() -> Project {
    let p = Project::new();
    let example = repository().join("examples/booking");
    let parts = ["agents", "contracts", "workflows", "trips.jsonl"].map(|part| example.join(part));
    assert!(Command::new("cp").arg("-r").args(parts).arg(p.path("")).status().unwrap().success());
    p
}

fn fields(object: &Value) -> BTreeSet<&String> {
    object.as_object().unwrap().keys().collect()
}

#[test]
fn the_booking_example_leaves_one_hold_and_one_payment() {
    let p = booking();
    Page::open("examples/booking/README.md", &p).run("0 failed");
    let mut left = p.files_in(".belay/desk");
    left.sort();
    assert_eq!(left, [&b"140"[..], b"2027-05-04"]);
}

#[test]
fn writing_agents() {
    let p = Project::new();
    let mut page = Page::open("docs/writing-agents.md", &p);
    page.run(r#""words": 4"#);
}

#[test]
fn python() {
    let p = Project::new();
    let mut page = Page::open("docs/python.md", &p);
    page.run("Wrote");
    page.save("python");
    page.save("yaml");
    page.run("refunded 30.0");
    page.save("python");
    let pytest = "$BELAY_PYTHON -m pytest -p belay_sdk.pytest_plugin";
    page.shell(&format!("PYTHONPATH=agents PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {pytest}"), &[0]);
}

#[test]
fn inner_steps() {
    let p = Project::new();
    let mut page = in_template("docs/inner-steps.md", "minimal", &p);
    let contract = "name: desk\nversion: 1\ninput_schema: {}\noutput_schema: {}\n";
    page.check_as("contracts/desk.yaml", contract);
    page.save("yaml");
    assert!(page.shell("belay test", &[0]).contains("1 passed"));
}

#[test]
fn frameworks() {
    let p = Project::new();
    let mut page = Page::open("docs/frameworks.md", &p);
    page.leave("# agents/support.py", "tests/python/test_frameworks.py makes the same changes");
}

#[test]
fn agents() {
    let p = Project::new();
    let model = Model::answering(|turn, _| match turn {
        0 => json!([["stock_level", {"part": "6204-2RS"}]]),
        _ => json!("Yes, there are three."),
    });
    let mut page = Page::open("docs/agents.md", &p);
    page.replace("http://127.0.0.1:8080/v1", &model.0.url);
    page.run("Wrote");
    for language in ["toml", "yaml", "python", "yaml"] {
        page.save(language);
    }
    page.run("Yes, there are three.");
    assert!(model.told(1).contains(r#""count":3"#));

    for tool in ["read_speed", "set_speed", "shut_down"] {
        page.write(&format!("contracts/{tool}.yaml"), &contract(tool));
    }
    let state = "  - name: s\n    end: succeeded\n    on_enter:\n      ";
    page.replace("order_status", "stock_level");
    for _ in ["roles", "threads", "attachments"] {
        page.check_as(
            "workflows/w.yaml",
            &format!("name: w\nversion: 1\ninitial_state: s\nstates:\n{state}"),
        );
    }
    assert_eq!(page.json()["attachments"][0]["media_type"], "image/png");
    page.shell("echo '{\"id\": 2, \"question\": \"And seals?\"}' | belay submit ask -", &[0]);
    page.replace("ask:1", "ask:2");
    page.run("succeeded");
    assert!(json!(model.requests()).to_string().contains("Look in the night store too"));

    page.save("yaml");
    page.shell("belay test ask | grep 'it looks in the store'", &[0]);
    let case = page.json();
    page.write("cases.jsonl", &case.to_string());
    page.shell("belay eval ask cases.jsonl", &[0]);
}

#[test]
fn triggers() {
    let p = Project::new();
    let mut page = Page::open("docs/triggers.md", &p);
    page.save("yaml");
    page.save("yaml");
    page.run("3 passed");
    page.check_as("belay.toml", "");
}

#[test]
fn history() {
    let p = booking();
    let mut page = Page::open("docs/history.md", &p);
    page.replace("belay run booking -", "belay run booking - || [ $? = 1 ]");
    page.run("NO_HOTEL");
    page.transcript();
    page.transcript();
    let workflow = fs::read_to_string(p.path("workflows/booking.yaml")).unwrap();
    page.write("workflows/booking.yaml", &workflow.replacen("input.city", "input.city.trim()", 1));
    page.transcript();
    page.transcript();
    assert_eq!(page.json(), p.belay(&["replay", "booking:3"]).one());
    page.replace("triage", "booking");
    page.run("");
    page.check_as("contracts/c.yaml", &contract("c"));
}

#[test]
fn redo() {
    let p = booking();
    let mut page = Page::open("docs/redo.md", &p);
    page.replace("belay run booking -", "belay run booking - || [ $? = 1 ]");
    page.run("NO_HOTEL");
    let workflow = fs::read_to_string(p.path("workflows/booking.yaml")).unwrap();
    page.write("workflows/booking.yaml", &workflow.replacen("input.city", "input.city.trim()", 1));
    page.transcript();
}

#[test]
fn workflows() {
    let p = Project::new();
    let mut page = in_template("docs/workflows.md", "maintenance", &p);
    page.shell("rm workflows/*", &[0]);
    page.check_as("workflows/triage.yaml", "");
    let ticket = json!({"id": 1, "text": "Pump B0117E40 is leaking"});
    page.shell(&format!("echo '{ticket}' | belay run triage - | grep 'Ticket 1 is in en'"), &[0]);
    let booking = booking();
    booking.plain(&["run", "booking", "trips.jsonl"]);
    page.replace("belay signal", &format!("belay --project {} signal", booking.path("").display()));
    page.run("booking:1");
    page.check_as("contracts/c.yaml", &contract("c"));

    let sums = page.take("yaml").replace('\n', "\n      ");
    let condition = page.take("yaml");
    let states = format!(
        "  - name: a
    on_enter:
      workflow: echo
      {sums}
    transitions:
      - target: z
        {condition}
  - {{name: z, end: succeeded, output: '${{steps.a}}'}}"
    );
    let head = |name| format!("name: {name}\nversion: 1\ninitial_state: a\nstates:\n");
    page.write("workflows/sums.yaml", &(head("sums") + &states));
    page.write(
        "workflows/echo.yaml",
        &(head("echo") + "- {name: a, end: succeeded, output: '${input}'}"),
    );
    let lines = json!([{"price": 19.99, "count": 3}]);
    let order = json!({"total": 25.00, "lines": lines, "count": 30, "ordered_on": "2020-01-01"});
    let printed = page.shell(&format!("echo '{order}' | belay run sums - --json"), &[0]);
    assert!(printed.contains(r#"{"half":12.5,"due":59.97,"boxes":2}"#), "{printed}");

    let cases = page.take("yaml");
    booking.write("workflows/booking.test.yaml", cases);
    assert!(booking.plain(&["test"]).out.contains("1 passed"));
}

#[test]
fn the_command_line() {
    let p = Project::new();
    let booking = booking();
    let mut page = Page::open("docs/command-line.md", &booking);
    page.run("signal confirm");
    let shown = page.json();
    page.run("booking:1");
    p.plain(&["init"]);
    p.write("t.json", r#"{"text": "Smoke from the panel"}"#);
    let line = p.belay(&["run", "maintenance", "t.json"]).one();
    assert_eq!(fields(&shown), fields(&line));
    assert_eq!(fields(&shown["waiting"][0]), fields(&line["waiting"][0]));
}

#[test]
fn contracts() {
    let p = Project::new();
    let mut page = in_template("docs/contracts.md", "minimal", &p);
    page.check_as("contracts/gauge_reader.yaml", "");
}

#[test]
fn rest() {
    let p = Project::new();
    let mut page = in_template("docs/rest.md", "minimal", &p);
    page.check_as("contracts/order.yaml", "");
    page.check_as("contracts/basic.yaml", &contract("basic"));
    page.check_as("contracts/oauth.yaml", &contract("oauth"));
}

#[test]
fn approvals() {
    let p = Project::new();
    let mut page = Page::open("docs/approvals.md", &p);
    (0..3).for_each(|_| page.save("yaml"));
    page.run("2 passed");
}

#[test]
fn many_runs() {
    Page::open("docs/many-runs.md", &booking()).run("took this command, 0 refused it");
}

#[test]
fn errors() {
    let p = Project::new();
    let mut page = in_template("docs/errors.md", "minimal", &p);
    page.check_as("contracts/c.yaml", &contract("c"));
    page.check_as("belay.toml", "");
}

#[test]
fn models() {
    let p = Project::new();
    let mut page = in_template("docs/models.md", "minimal", &p);
    page.check_as("belay.toml", "");
    page.check_as("belay.toml", "");
    page.check_as("contracts/classify.yaml", "");
}

#[test]
fn mcp() {
    let p = Project::new();
    let mut page = in_template("docs/mcp.md", "minimal", &p);
    page.leave("pip install", "`make test-all` has the real server");
    page.check_as("contracts/c.yaml", &contract("c"));
    page.replace("/srv/plant", ".");
    let server = page.json()["mcpServers"]["plant"].take();
    let words = server["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let command = format!("{} {}", server["command"], words.collect::<Vec<_>>().join(" "));
    page.shell(&format!("belay mcp import -- {command} | grep belay_show_run"), &[0]);
}

#[test]
fn sandbox() {
    let p = Project::new();
    let mut page = in_template("docs/sandbox.md", "minimal", &p);
    page.check_as("workflows/script.yaml", "");
    assert_eq!(page.json()["limit"], "memory");
    page.check_as("belay.toml", "");
}

#[test]
fn streaming() {
    let p = Project::new();
    in_template("docs/streaming.md", "minimal", &p).run("RunEnded");
}

#[test]
fn order_and_pace() {
    let p = Project::new();
    let mut page = Page::open("docs/order-and-pace.md", &p);
    page.save("yaml");
    page.save("yaml");
    page.run("an agent that it calls is paused");
    page.check_as("contracts/erp.yaml", &contract("erp"));
    page.save("yaml");
    page.run("0 failed");
}

#[test]
fn erasing() {
    let p = Project::new();
    let mut page = Page::open("docs/erasing.md", &p);
    page.save("yaml");
    page.run("Erased 1 run.");
}

#[test]
fn console() {
    let p = Project::new();
    let mut page = Page::open("docs/console.md", &p);
    page.leave("import", "it needs a browser, where the workbench's pages make the same call");
    assert_eq!(page.json()["term:Report"], "报告");
}
