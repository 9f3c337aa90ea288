//! What each release stored. Each folder `fixtures/format-N` has a README, and its data never changes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::model::Model;
use crate::rig::{Project, assert_succeeds, each, json_lines, python, repository, until};

on_both_logs!(
    format_1_still_opens_and_its_runs_go_on,
    format_2_still_opens_and_its_runs_go_on,
    a_plants_encrypted_data_of_format_2_is_still_used,
);

/// A recording of a stored format, by the end of its folder's name.
struct Fixture(&'static str);

const FORMAT_1: Fixture = Fixture("1");
const FORK_OF_FORMAT_1: Fixture = Fixture("1-fork");
const FORMAT_2: Fixture = Fixture("2");
const PLANT_OF_FORMAT_2: Fixture = Fixture("2-plant");

impl Fixture {
    fn path(&self, name: &str) -> PathBuf {
        repository().join(format!("tests/fixtures/format-{}/{name}", self.0))
    }

    fn recorded(&self, name: &str) -> Vec<Value> {
        json_lines(&fs::read_to_string(self.path(&format!("{name}.jsonl"))).unwrap())
    }

    fn copy(&self, from: &str, to: PathBuf) {
        let mut copy = Command::new("cp");
        copy.arg("-r").arg(self.path(from)).arg(to);
        assert_succeeds(copy);
    }

    /// Gives the project the recorded files and log.
    fn install(&self, p: &Project) {
        self.copy("project/.", p.path(""));
        match p.is_on_kafka() {
            true => load_topics(p, &self.recorded("topics")),
            false => self.copy("data", p.path(".belay")),
        }
    }

    /// Runs a test on a node that has the recorded data folder, and must not build another store.
    fn with_kafka_data(&self, test: fn(&Project)) {
        let p = Project::on_kafka();
        let store = p.kafka_store(".belay");
        fs::create_dir(p.path(".belay")).unwrap();
        self.copy("kafka-data/kafka-belay", store.clone());
        let identity = || fs::read_to_string(store.join("IDENTITY")).unwrap();
        let recorded = identity();
        test(&p);
        assert_eq!(identity(), recorded);
    }

    /// Asserts that these are the recorded runs, and that each still has its recorded history.
    fn assert_has_runs(&self, p: &Project, runs: &[Value]) {
        assert_whole(&json!(runs), &json!(self.recorded(&format!("{}-runs", log_of(p)))), "");
        let with_history = runs.iter().filter(|run| run["tier"] != "summary");
        let events = |run: &Value| p.belay(&["events", run["run_id"].as_str().unwrap()]).lines();
        let events: Vec<_> = with_history.flat_map(events).collect();
        assert_whole(&json!(events), &json!(self.recorded(&format!("{}-events", log_of(p)))), "");
        let replay = p.belay(&["replay", "--all"]);
        assert_eq!(replay.code, 0, "{replay:?}");
    }
}

/// Replaces the recording's model with one that has this answer.
fn model_that_says(p: &Project, answer: &str) -> Model {
    let settings = fs::read_to_string(p.path("belay.toml")).unwrap();
    p.write("belay.toml", settings.split_once("[models").unwrap().0);
    Model::new(json!([answer])).serve(p, "default", "")
}

fn log_of(p: &Project) -> &str {
    if p.is_on_kafka() { "kafka" } else { "embedded" }
}

/// Makes a log of one partition, with each record at the offset that it had.
fn load_topics(p: &Project, records: &[Value]) {
    p.write("topics.jsonl", records.iter().map(|it| format!("{it}\n")).collect::<String>());
    let mut load = python();
    load.arg(repository().join("tests/fixtures/topics.py")).args(["load", p.namespace()]);
    load.stdin(fs::File::open(p.path("topics.jsonl")).unwrap());
    assert_succeeds(load);
}

/// Asserts that all that was recorded is shown. A field that the recording lacks must be null.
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

#[test]
fn a_kafka_nodes_data_folder_of_format_1_is_still_used() {
    FORMAT_1.with_kafka_data(format_1_still_opens_and_its_runs_go_on);
}

#[test]
fn a_kafka_nodes_data_folder_of_format_2_is_still_used() {
    FORMAT_2.with_kafka_data(format_2_still_opens_and_its_runs_go_on);
}

fn format_1_still_opens_and_its_runs_go_on(p: &Project) {
    FORMAT_1.install(p);
    let model = model_that_says(p, "Refunded");
    p.serve();

    let mut runs = p.belay(&["runs"]).lines();
    // Format 1 had a wait's deadline in its events, and not in its request.
    let recorded_events = json!(FORMAT_1.recorded(&format!("{}-events", log_of(p)))).to_string();
    for request in runs.iter_mut().flat_map(|run| run["waiting"].as_array_mut().unwrap()) {
        let due = request["due_at_ms"].take();
        assert!(due.is_null() || recorded_events.contains(&format!(r#""due_ms":{due}"#)));
    }
    FORMAT_1.assert_has_runs(p, &runs);

    assert_eq!(p.belay(&["resolve", "job:broken", "--output", "{}"]).one()["status"], "succeeded");
    assert_eq!(p.belay(&["signal", "job:long", "go"]).one()["status"], "succeeded");
    assert_eq!(p.belay(&["cancel", "job:held"]).one()["status"], "cancelled");
    the_conversation_goes_on(p, &model);
    the_plants_data_is_still_used(p);
    assert_eq!(p.belay(&["verify"]).code, 0);
}

#[test]
fn a_redo_asks_before_it_pays_what_a_fork_of_format_1_has_paid() {
    let p = &Project::new();
    FORMAT_1.copy("project/.", p.path(""));
    FORK_OF_FORMAT_1.copy("data", p.path(".belay"));
    let redo = ["redo", "--workflow", "job", "--status", "waiting", "--from", "begin", "--yes"];
    assert_eq!(p.belay(&redo).lines().len(), 2);
    assert_eq!(p.belay(&["signal", "job:forked~2", "go"]).one()["waiting"][0]["kind"], "approval");
    assert_eq!(p.belay(&["signal", "job:alone~2", "go"]).one()["status"], "succeeded");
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

fn format_2_still_opens_and_its_runs_go_on(p: &Project) {
    FORMAT_2.install(p);
    let model = model_that_says(p, "Continued");
    FORMAT_2.copy(&format!("{}-shelf", log_of(p)), p.path("shelf"));
    p.serve();

    // A schedule makes up for a time that it has missed only if its stored state is read.
    until(|| p.belay(&["runs", "--workflow", "yearly"]).lines().len() == 1);
    let mut runs = p.belay(&["runs"]).lines();
    runs.retain(|run| !run["run_id"].as_str().unwrap().starts_with("yearly:"));
    FORMAT_2.assert_has_runs(p, &runs);
    assert_eq!(p.belay(&["erase", "--list", "--subject", "gone"]).one()["status"], "done");
    assert_eq!(p.belay(&["redo", "--jobs"]).one()["status"], "done");
    assert_eq!(p.belay(&["runs", "--label", "name=behind"]).one()["status"], "queued");

    let status = |run| p.belay(&["show", run]).one()["status"].take();
    assert_eq!(status("job:paused"), "queued");
    assert_eq!(p.belay(&["resume", "--agent", "work"]).code, 0);
    until(|| status("job:paused") == "succeeded");
    assert_eq!(status("job:behind"), "queued");
    let numbers: String = (1..=1000).map(|number| format!("{number} ")).collect();
    assert!(p.belay(&["signal", "job:holder", "go"]).one()["output"] == numbers.repeat(35));
    until(|| status("job:behind") == "succeeded");

    let steps = p.belay(&["resolve", "refund:approval", "--approve"]).one()["output"].take();
    let recorded_events = json!(FORMAT_2.recorded(&format!("{}-events", log_of(p)))).to_string();
    let was_recorded = |step: &str| recorded_events.contains(steps[step].as_str().unwrap());
    assert_eq!(["look", "refund"].map(was_recorded), [true, false]);

    p.inputs([json!({"id": "second", "goal": "Go on"})]);
    assert_eq!(p.belay(&["run", "chat", "in.jsonl"]).one()["output"], "Continued");
    assert!(model.requests()[0]["messages"].to_string().contains("Look, then work"));

    // The subject has an archived run, a redone one and its redo, and the one with the large value.
    let erasure = p.belay(&["erase", "--subject", "kept", "--yes"]).one();
    assert_eq!((&erasure["status"], &erasure["runs"]), (&json!("done"), &json!(4)));
    assert_eq!(p.belay(&["verify"]).code, 0);
}

fn a_plants_encrypted_data_of_format_2_is_still_used(p: &Project) {
    PLANT_OF_FORMAT_2.install(p);
    // Otherwise the recorded tickets would expire with the years.
    let plant = fs::read_to_string(p.path("maintenance.toml")).unwrap();
    p.write("maintenance.toml", format!("duplicate_within_days = 36500\n{plant}"));
    p.serve();

    PLANT_OF_FORMAT_2.assert_has_runs(p, &p.belay(&["runs"]).lines());
    let reviewed = p.belay(&["maintenance", "tickets", "--show", "done"]);
    assert!(reviewed.one().to_string().contains("Replaced the hose"), "{reviewed:?}");
    the_plants_data_is_still_used(p);
    assert_eq!(p.belay(&["show", "maintenance:N-1"]).one()["output"]["duplicate_of"], "T-2");
    assert_eq!(p.belay(&["verify"]).code, 0);
}

#[test]
fn a_gap_in_the_log_is_reported_with_its_offset_and_stops_a_node() {
    let p = Project::on_kafka();
    let mut records = FORMAT_1.recorded("topics");
    records.retain(|record| record["topic"] == "events");
    let of_the_run = records.iter().enumerate().filter(|(_, record)| record["key"] == "job:done");
    let (second, _) = of_the_run.into_iter().nth(1).unwrap();
    // In its place, a definition, which may be repeated.
    records[second]["value"] = records[1]["value"].clone();
    records.extend(["commands", "snapshots"].map(|topic| json!({"topic": topic, "offset": 0})));
    p.write("belay.toml", fs::read(FORMAT_1.path("project/belay.toml")).unwrap());
    load_topics(&p, &records);

    let audit = p.plain(&["verify", "--json"]);
    let problems = audit.one()["problems"].as_array().unwrap().clone();
    assert_eq!((audit.code, each(&problems, "/run_id")), (1, json!(["job:done"])));
    let place = format!("{}@{}: event 3", p.topic("events[0]"), records[second + 1]["offset"]);
    assert!(audit.out.contains(&place), "{audit:?}");
    p.plain(&["runs"]).assert_refused(&place);
}
