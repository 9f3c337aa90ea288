//! What the first release stored. `fixtures/format-1` has a README, and never changes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::model::Model;
use crate::rig::{Project, assert_succeeds, each, json_lines, repository};

on_both_logs!(format_1_still_opens_and_its_runs_go_on);

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/fixtures/format-1").join(name)
}

fn recorded(name: &str) -> Vec<Value> {
    json_lines(&fs::read_to_string(fixture(&format!("{name}.jsonl"))).unwrap())
}

fn copy(p: &Project, from: &str, to: &str) {
    let mut copy = Command::new("cp");
    copy.arg("-r").arg(fixture(from)).arg(p.path(to));
    assert_succeeds(copy);
}

/// Asserts that all that was recorded is shown. A field that format 1 lacked must be null.
#[track_caller]
fn assert_whole(shown: &Value, recorded: &Value, at: &str) {
    match (shown, recorded) {
        (Value::Object(fields), Value::Object(recorded_fields)) => {
            assert!(recorded_fields.keys().all(|name| fields.contains_key(name)), "{at}: {shown}");
            for (name, value) in fields {
                assert_whole(value, &recorded[name], &format!("{at}/{name}"));
            }
        }
        (Value::Array(items), Value::Array(recorded_items)) => {
            assert_eq!(items.len(), recorded_items.len(), "{at}");
            for (index, item) in items.iter().enumerate() {
                assert_whole(item, &recorded[index], &format!("{at}/{index}"));
            }
        }
        _ => assert_eq!(shown, recorded, "{at}"),
    }
}

fn format_1_still_opens_and_its_runs_go_on(p: &Project) {
    copy(p, "project/.", "");
    let settings = fs::read_to_string(p.path("belay.toml")).unwrap();
    p.write("belay.toml", settings.split_once("[models").unwrap().0);
    let model = Model::new(json!(["Refunded"])).serve(p, "default", "");
    let log = if p.is_on_kafka() { "kafka" } else { "embedded" };
    match p.is_on_kafka() {
        true => p.load_topics(&recorded("topics")),
        false => copy(p, "data", ".belay"),
    }
    p.serve();

    let mut runs = p.belay(&["runs"]).lines();
    // Format 1 had a wait's deadline in its events, and not in its request.
    let recorded_events = json!(recorded(&format!("{log}-events"))).to_string();
    for request in runs.iter_mut().flat_map(|run| run["waiting"].as_array_mut().unwrap()) {
        let due = request["due_at_ms"].take();
        assert!(due.is_null() || recorded_events.contains(&format!(r#""due_ms":{due}"#)));
    }
    assert_whole(&json!(runs), &json!(recorded(&format!("{log}-runs"))), "");
    let events = |run: &Value| p.belay(&["events", run["run_id"].as_str().unwrap()]).lines();
    let events: Vec<_> = runs.iter().flat_map(events).collect();
    assert_whole(&json!(events), &json!(recorded(&format!("{log}-events"))), "");
    let replay = p.belay(&["replay", "--all"]);
    assert_eq!(replay.code, 0, "{replay:?}");

    assert_eq!(p.belay(&["resolve", "job:broken", "--output", "{}"]).one()["status"], "succeeded");
    assert_eq!(p.belay(&["signal", "job:long", "go"]).one()["status"], "succeeded");
    assert_eq!(p.belay(&["cancel", "job:held"]).one()["status"], "cancelled");
    the_conversation_goes_on(p, &model);
    the_plants_data_is_still_used(p);
    assert_eq!(p.belay(&["verify"]).code, 0);
}

fn the_conversation_goes_on(p: &Project, model: &Model) {
    assert_eq!(p.belay(&["resolve", "ask:waiting", "--approve"]).one()["output"], "Refunded");
    let requests = model.requests();
    assert_eq!(requests.len(), 1);
    let messages = requests[0]["messages"].to_string();
    for earlier in ["Look, then refund", "A-0", "A-1"] {
        assert!(messages.contains(earlier), "{messages}");
    }
}

fn the_plants_data_is_still_used(p: &Project) {
    let isolated = ["resolve", "maintenance:T-6", "--output", r#"{"action_taken": "Isolated"}"#];
    assert_eq!(p.belay(&isolated).one()["status"], "succeeded");

    let ticket = |id, text| json!({"id": id, "text": text, "device_id": "B0117E40", "reported_at": "2026-03-14 15:00"});
    p.inputs([
        ticket("N-1", "Feed pump vibration high"),
        ticket("N-2", "Conveyor idler squealing"),
    ]);
    let lines = p.belay(&["run", "maintenance", "in.jsonl"]).lines();
    let report = |id: &str| &lines.iter().find(|line| line["run_id"] == id).unwrap()["output"];
    let pump = report("maintenance:N-1");
    assert!(pump["similar_cases"].to_string().contains("WO-101"), "{pump}");
    assert!(pump["sensors"]["signals"].to_string().contains("vibration"), "{pump}");
    let conveyor = report("maintenance:N-2");
    assert!(conveyor["similar_cases"].to_string().contains("C-1"), "{conveyor}");
}

#[test]
fn a_gap_in_the_log_is_reported_with_its_offset_and_stops_a_node() {
    let p = Project::on_kafka();
    let mut records = recorded("topics");
    records.retain(|record| record["topic"] == "events");
    let of_the_run = records.iter().enumerate().filter(|(_, record)| record["key"] == "job:done");
    let (second, _) = of_the_run.into_iter().nth(1).unwrap();
    // In its place, a definition, which may be repeated.
    records[second]["value"] = records[1]["value"].clone();
    p.write("belay.toml", fs::read(fixture("project/belay.toml")).unwrap());
    p.load_topics(&records);

    let audit = p.plain(&["verify", "--json"]);
    let problems = audit.one()["problems"].as_array().unwrap().clone();
    assert_eq!((audit.code, each(&problems, "/run_id")), (1, json!(["job:done"])));
    let place = format!("{}@{}: event 3", p.topic("events[0]"), records[second + 1]["offset"]);
    assert!(audit.out.contains(&place), "{audit:?}");
    p.plain(&["runs"]).assert_refused(&place);
}
