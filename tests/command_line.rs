//! Projects, input files, and commands that share a data folder.

use std::io::Read;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::rig::{Project, each, repository, until};
use crate::runs::pass_on;

#[test]
fn the_minimal_template_runs_at_once_and_init_replaces_nothing() {
    let p = Project::new();
    p.plain(&["run", "hello", "inputs.jsonl"]).assert_refused("belay init");
    assert_eq!(p.plain(&["init", "--template", "minimal"]).code, 0);
    let lines = p.belay(&["run", "hello", "inputs.jsonl"]).lines();
    assert_eq!(each(&lines, "/output/greeting"), json!(["Hello, world", "Hello, 世界"]));

    p.write("workflows/hello.yaml", "mine");
    p.plain(&["init", "--template", "minimal"]).assert_refused("workflows/hello.yaml");
    p.plain(&["check"]).assert_refused("workflows/hello.yaml:1");
}

#[test]
fn the_repositorys_json_schemas_are_those_of_the_types() {
    let p = Project::new();
    p.plain(&["init"]);
    for (name, _) in belay_node::settings::json_schemas() {
        let [written, kept] = [p.path("schemas"), repository().join("schemas")]
            .map(|folder| std::fs::read(folder.join(name)).unwrap());
        assert!(written == kept, "schemas/{name} is out of date; copy it from a new `belay init`");
    }
}

#[test]
fn cells_are_typed_by_the_schema_and_named_by_map() {
    let p = Project::new();
    p.write(
        "workflows/w.yaml",
        "
name: w
version: 1
input_schema: {properties: {temp: {type: number}, note: {type: string}}, required: [temp]}
initial_state: done
states: [{name: done, end: succeeded, output: '${[input.temp * 1.8, input.note]}'}]
",
    );
    p.write("in.csv", "Week 7\n\nID;Grad;NOTE\n1;85;007\n2;warm;\n3;2,5;\n");
    p.plain(&["run", "w", "in.csv"])
        .assert_refused("in.csv:3: there is no column `temp`; choose one with --map");
    let lines = p.belay(&["run", "w", "in.csv", "--map", "temp=Grad"]).lines();
    assert_eq!(each(&lines, "/output"), json!([[153.0, "007"], null, [4.5, ""]]));
    assert_eq!((&lines[0]["run_id"], &lines[1]["source"]), (&json!("w:1"), &json!("in.csv:5")));
    p.plain(&["run", "w", "absent.csv"]).assert_refused("absent.csv cannot be read");
    p.plain(&["run", "v", "in.csv"]).assert_refused("did you mean `w`?");
}

#[test]
fn submit_only_records_and_the_next_run_does_the_work() {
    let p = Project::new();
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a")]);
    p.inputs([json!({"id": 1}), json!({"id": 2})]);
    assert_eq!(
        each(&p.belay(&["submit", "w", "in.jsonl"]).lines(), "/status"),
        json!(["running", "running"])
    );
    assert_eq!(p.belay(&["cancel", "w:2"]).one()["status"], "cancelled");
    assert!(p.calls().is_empty());
    p.run([json!({"id": 3})]);
    assert_eq!(
        each(&p.belay(&["runs", "--status", "succeeded"]).lines(), "/run_id"),
        json!(["w:1", "w:3"])
    );
    assert_eq!(each(&p.calls(), "/attempt"), json!([1, 1]));
}

#[test]
fn other_commands_go_through_a_run_which_finishes_their_work_too() {
    let p = Project::new();
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a"), json!({"sleep": "${input.nap}"})]);
    p.write("held.json", r#"{"id": "held", "do": "hold", "nap": "1ms"}"#);
    let mut owner = p.spawn(p.command(&["run", "w", "held.json"]));
    until(|| !p.calls().is_empty());

    assert_eq!(p.belay(&["show", "w:held"]).one()["status"], "running");
    assert_eq!(p.run([json!({"id": "quick", "nap": "1ms"})]).code, 0);
    p.inputs([json!({"id": "left", "nap": "1s"})]);
    assert_eq!(p.belay(&["submit", "w", "in.jsonl"]).code, 0);
    p.release();
    assert_eq!(owner.wait(), Some(0));
    assert_eq!(p.belay(&["show", "w:left"]).one()["status"], "succeeded");
}

#[test]
fn a_command_takes_over_when_the_owner_dies() {
    let p = Project::new();
    p.agent("a", "hold", json!({}));
    p.chain(&[pass_on("a")]);
    p.serve();
    p.inputs([json!({"id": 1})]);
    let mut guest = p.spawn(p.command(&["run", "w", "in.jsonl"]));
    until(|| !p.calls().is_empty());
    p.crash();
    p.release();
    assert_eq!(guest.wait(), Some(0));
}

#[test]
fn a_server_takes_up_changed_files_and_outlasts_broken_ones() {
    let p = Project::new();
    p.agent("a", "echo", json!({"run": {"command": ["./wrong"]}}));
    p.chain(&[pass_on("a")]);
    p.serve();
    assert_eq!(p.run([json!({"id": 1})]).code, 3);
    p.agent("a", "echo", json!({}));
    assert_eq!(p.belay(&["resolve", "w:1", "--retry"]).one()["status"], "succeeded");
    p.chain(&[pass_on("b")]);
    p.run([json!({"id": 2})]).assert_refused("`b` has no contract");
    p.stop();
}

#[test]
fn tables_show_the_runs_and_no_control_characters() {
    let p = Project::new();
    p.agent("a", "fail:102", json!({}));
    p.chain(&[pass_on("a")]);
    p.inputs([json!({"id": "x\u{1b}[2J"})]);
    let id = "w:x\u{1b}[2J";
    for (command, words) in [
        (&["run", "w", "in.jsonl"][..], "waiting"),
        (&["runs"], "102 BROKEN"),
        (&["show", id], "Mend it"),
        (&["events", id], "AttemptFailed"),
    ] {
        let reply = p.plain(command);
        assert!(
            reply.out.contains(words) && !(reply.out.clone() + &reply.err).contains('\u{1b}'),
            "{reply:?}"
        );
    }
}

#[test]
fn embedded_a_contract_without_run_is_refused() {
    let p = Project::new();
    p.agent("a", "", json!({"run": null}));
    p.chain(&[pass_on("a")]);
    assert_eq!(p.plain(&["check"]).code, 0);
    p.run([json!({"id": 1})]).assert_refused("has no `run`");
    p.plain(&["serve"]).assert_refused("has no `run`");
}

#[test]
fn an_owner_that_is_done_with_its_own_runs_still_answers_for_a_guests() {
    let p = Project::new();
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a"), json!({"sleep": "${input.nap}"})]);
    p.write("own.json", r#"{"id": "own", "do": "hold", "nap": "1ms"}"#);
    p.write("guest.json", r#"{"id": "guest", "nap": "1h"}"#);
    let mut owner = p.spawn(p.command(&["run", "w", "own.json"]));
    until(|| p.calls().len() == 1);
    let mut guest = p.spawn(p.command(&["run", "w", "guest.json"]));
    p.until_event("w:guest", "StepSucceeded");
    p.release();
    until(|| owner.log().contains("1 succeeded"));
    assert_eq!(p.belay(&["cancel", "w:guest"]).one()["status"], "cancelled");
    assert_eq!((guest.wait(), owner.wait()), (Some(1), Some(0)));
}

#[test]
fn a_read_that_nobody_takes_the_output_of_ends_on_a_signal() {
    let p = Project::new();
    p.chain(&[json!({"wait": "go"})]);
    p.run([json!({"id": 1, "text": "long ".repeat(400_000)})]);
    let mut events = p.command(&["events", "w:1", "--json"]);
    let mut events = events.stdout(Stdio::piped()).spawn().unwrap();
    events.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    kill(Pid::from_raw(events.id() as i32), Signal::SIGTERM).unwrap();
    until(|| events.try_wait().unwrap().is_some());
    assert_eq!(events.wait().unwrap().code(), Some(130));
}

#[test]
fn a_second_run_of_a_file_says_that_its_results_are_from_earlier() {
    let p = Project::new();
    p.plain(&["init", "--template", "minimal"]);
    let [first, second] = [(); 2].map(|()| p.plain(&["run", "hello", "inputs.jsonl"]));
    assert_eq!(first.out, second.out);
    assert!(!first.err.contains("belay fork"), "{}", first.err);
    assert!(second.err.contains("from earlier") && second.err.contains("belay fork hello:"));
}

#[test]
fn a_mistake_in_any_part_of_the_plants_file_stops_check_and_run() {
    let p = Project::new();
    p.plain(&["init"]);
    for (text, words) in [
        ("timezon = 'UTC'", "maintenance.toml:1: unknown key `timezon`"),
        ("[sensors]\nretension = '1d'", "did you mean `retention`?"),
        ("[limits]\n\nheat = { min = 9, max = 1 }", "maintenance.toml:3: the `min` of `heat`"),
        ("[sensors.mqtt.a]\nurl = 'mqtt://me:hunter2@h'", "maintenance.toml:2: a login"),
    ] {
        p.write("maintenance.toml", text);
        p.plain(&["run", "maintenance", "samples/tickets.csv"]).assert_refused(words);
        let found = p.belay(&["check"]);
        assert_eq!((found.code, &found.lines()[0]["file"]), (2, &json!("maintenance.toml")));
        assert!(!found.out.contains("hunter2"));
    }
    let utf_16 = "\u{feff}timezone = 'Asia/Shanghai'\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    p.write("maintenance.toml", utf_16.collect::<Vec<_>>());
    assert_eq!(p.plain(&["run", "maintenance", "samples/tickets.csv"]).code, 3);
}
