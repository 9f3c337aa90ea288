//! With a key, nothing that Belay keeps for itself holds a run's data in the clear.

use std::fs;

use serde_json::{Value, json};

use crate::knowledge::{import, reports};
use crate::model::Model;
use crate::rig::{Project, each};

on_both_logs!(
    only_what_was_stored_before_the_key_can_be_read_without_it,
    the_maintenance_data_is_sealed_and_outlasts_a_rotation,
    cached_replies_are_sealed_and_outlast_a_rotation,
    a_wrong_key_cannot_write_beside_sealed_runs,
);

/// No part of them repeats, so compression leaves them as they are.
const WORDS: [&str; 3] = ["kqvxwzrlm", "tbnhygcpd", "jfsueaowk"];
/// The settings as the key is set, and then rotated.
const ROTATION: [&str; 3] = ["", "key_env = 'OLD_KEY'", "key_env = 'BOTH_KEYS'"];

/// Which of [`WORDS`] are in any byte of the folders, or of the topics if there are topics.
fn in_the_clear(p: &Project, folders: &[&str], topics: &[&str]) -> [bool; 3] {
    let files = folders.iter().flat_map(|folder| p.files_in(folder));
    let records = topics.iter().filter(|_| p.is_on_kafka()).map(|topic| {
        let records = p.kcat(topic).args(["-Ceq", "-K:"]).output().unwrap().stdout;
        assert!(!records.is_empty(), "{topic}");
        records
    });
    let bytes = Vec::from_iter(files.chain(records)).concat();
    let text = String::from_utf8_lossy(&bytes);
    WORDS.map(|word| text.contains(word))
}

fn only_what_was_stored_before_the_key_can_be_read_without_it(p: &Project) {
    p.agent("a", "echo", json!({"stale_ok": "1h"}));
    p.chain(&[json!({"call": "a", "input": "${input}"})]);
    // No part of them repeats, so compression leaves them as they are.
    let texts = ["Kq7vXw2Zr9Lm", "Tb4nHy8Gc3Pd", "Jf6sUe1Ao5Wi"];
    let run = |id: usize| assert_eq!(p.run([json!({"id": id, "text": texts[id]})]).code, 0);
    run(0);
    p.storage_settings("key_env = 'OLD_KEY'");
    run(1);
    std::fs::create_dir(p.path("shelf")).unwrap();
    p.storage_settings("key_env = 'BOTH_KEYS'\narchive = 'shelf'\narchive_after = '0s'");
    run(2);
    assert_eq!(each(&p.belay(&["runs"]).lines(), "/output/text"), json!(texts));

    let found_in = |places: Vec<Vec<u8>>| {
        let all = String::from_utf8_lossy(&places.concat()).into_owned();
        texts.map(|text| all.contains(text))
    };
    assert_eq!(found_in(p.files_in(".belay")), [true, false, false]);
    if p.is_on_kafka() {
        let topics = ["commands", "events", "snapshots", "tasks.a"];
        let records = topics.map(|topic| p.kcat(topic).arg("-Ceq").output().unwrap().stdout);
        assert_eq!(found_in(records.into()), [true, false, false]);
    }
    assert_eq!(p.belay(&["archive"]).one()["archived"], 3);
    assert_eq!(p.files_in("shelf/runs-1")[0][..4], *b"\xbe\x1aS\xff");
    assert_eq!(p.belay(&["show", "w:1"]).one()["output"]["text"], texts[1]);

    for (settings, complaint) in [
        ("", "encrypted with a key"),
        ("key_env = 'OLD_KEY'", "encrypted with a key"),
        ("key_env = 'PLANT_SECRET'", "PLANT_SECRET does not hold the key"),
    ] {
        p.storage_settings(settings);
        p.plain(&["runs"]).assert_refused(complaint);
    }
    if p.is_on_kafka() {
        p.storage_settings("key_env = 'OLD_KEY'");
        p.plain(&["submit", "w", "in.jsonl", "--data", "new"])
            .assert_refused("encrypted with a key");
        p.storage_settings("key_env = 'BOTH_KEYS'");
        p.produce("commands", &["-p", "0"], &[b"\xbe\x1aS\xff", &[b'x'; 60][..]].concat());
        assert_eq!(p.run([json!({"id": 3})]).code, 0);
        assert_eq!(p.consume("rejected", 1).len(), 1);
    }
}

/// Imports a case, a manual and readings, and makes a correction, all marked with the word.
fn add_plant_data(p: &Project, word: &str) {
    let cases = format!("id,text,site_code\nA{word},{word} pump leaking,{word}\nB,fan noisy,FAN\n");
    import(p, "cases.csv", cases);
    import(p, &format!("{word}.md"), format!("# Pump\n\nTighten the {word} of a leaking pump."));
    p.write("readings.csv", format!("time,{word}\n2026-01-01T01:00:00Z,71.5\n"));
    assert_eq!(
        p.belay(&["maintenance", "import-sensors", "readings.csv", "--device", word]).code,
        0
    );
    p.write(
        "fix.csv",
        format!("ticket_id,text,site_code\nC{word},{word} belt squealing,x{word}\n"),
    );
    assert_eq!(p.belay(&["run", "correct", "fix.csv"]).code, 0);
}

fn assert_has_plant_data(p: &Project, words: &[&str]) {
    let tickets = words.iter().flat_map(|word| {
        ["pump leaking", "belt squealing"].map(|text| {
            json!({"text": format!("{word} {text}"), "device_id": word, "reported_at": "2026-01-01T02:00:00Z"})
        })
    });
    let found = reports(p, tickets.collect());
    assert_eq!(found.len(), 2 * words.len());
    for (word, [leak, belt]) in words.iter().zip(found.as_chunks().0) {
        assert_eq!(leak["similar_cases"][0]["id"], format!("A{word}"), "{leak}");
        assert!(leak.to_string().contains(&format!("{word}.md")), "{leak}");
        assert_eq!(leak["sensors"]["signals"][0]["last"], 71.5, "{leak}");
        assert_eq!(belt["site_code"], format!("x{word}"));
    }
}

fn plant_in(p: &Project) {
    let _ = fs::remove_file(p.path("belay.toml"));
    assert_eq!(p.plain(&["init"]).code, 0);
    p.write("maintenance.toml", "");
}

fn the_maintenance_data_is_sealed_and_outlasts_a_rotation(p: &Project) {
    plant_in(p);
    for (turn, settings) in ROTATION.into_iter().enumerate() {
        p.storage_settings(settings);
        add_plant_data(p, WORDS[turn]);
        assert_has_plant_data(p, &WORDS[..=turn]);
    }
    assert_eq!(in_the_clear(p, &[".belay"], &[]), [true, false, false]);

    p.stop();
    let before = p.files_in(".belay/maintenance");
    for settings in ["", "key_env = 'OLD_KEY'"] {
        p.storage_settings(settings);
        for command in [
            "maintenance index",
            "maintenance import-history cases.csv",
            "maintenance import-sensors readings.csv --device P1",
            "run maintenance samples/tickets.csv",
        ] {
            p.plain(&Vec::from_iter(command.split(' '))).assert_refused("encrypted with a key");
        }
    }
    assert!(p.files_in(".belay/maintenance") == before, "a refused command changes nothing");

    p.storage_settings(ROTATION[2]);
    if p.is_on_kafka() {
        let topics = ["knowledge", "sensor-imports"];
        assert_eq!(in_the_clear(p, &[], &topics), [true, false, false]);
        fs::remove_dir_all(p.path(".belay")).unwrap();
    } else {
        assert_eq!(p.belay(&["backup", "copy"]).code, 0);
        assert_eq!(in_the_clear(p, &["copy"], &[]), [true, false, false]);
        fs::remove_dir_all(p.path(".belay")).unwrap();
        assert_eq!(p.belay(&["restore", "copy"]).code, 0);
    }
    assert_has_plant_data(p, &WORDS);
}

#[test]
fn history_that_was_imported_with_a_key_needs_it_before_any_run_exists() {
    let p = Project::new();
    plant_in(&p);
    p.storage_settings("key_env = 'BOTH_KEYS'");
    import(&p, "cases.csv", "text\npump leaking\n");
    assert_eq!(p.belay(&["backup", "copy"]).code, 0);
    assert_eq!(p.belay(&["restore", "copy", "--data", "restored"]).code, 0);
    p.storage_settings("key_env = 'OLD_KEY'");
    for data in [".belay", "restored"] {
        p.belay(&["run", "maintenance", "samples/tickets.csv", "--data", data])
            .assert_refused("encrypted with a key");
    }
}

fn a_wrong_key_cannot_write_beside_sealed_runs(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"call": "a", "input": {"note": WORDS[0]}})]);
    p.storage_settings("key_env = 'BOTH_KEYS'");
    assert_eq!(p.run([json!({"id": 1})]).code, 0);
    assert_eq!(in_the_clear(p, &[".belay"], &["events"]), [false; 3], "the workflow is sealed too");

    p.storage_settings("key_env = 'OLD_KEY'");
    p.write("rows.csv", "time,text,flow\n2026-01-01T01:00:00Z,pump leaking,3\n");
    for command in ["import-history rows.csv", "import-sensors rows.csv --device P1"] {
        p.plain(&Vec::from_iter(["maintenance"].into_iter().chain(command.split(' '))))
            .assert_refused("encrypted with a key");
    }
}

/// Workflow `w` asks a model about the input's `text`, and the model answers with that text.
pub fn echoing_model(p: &Project) -> Model {
    let contract = json!({"run": {"command": null, "llm": {"prompt": "Repeat it"}}, "output_schema": {"type": "object"}});
    p.agent("ask", "", contract);
    p.chain(&[json!({"call": "ask", "input": {"text": "${input.text}"}})]);
    Model::answering(|_, request| request["messages"][1]["content"].clone())
}

fn cached_replies_are_sealed_and_outlast_a_rotation(p: &Project) {
    let mut model = echoing_model(p);
    for (turn, settings) in ROTATION.into_iter().enumerate() {
        p.storage_settings(settings);
        model = model.serve(p, "default", "cache = '1h'");
        let words = &WORDS[..=turn];
        let inputs =
            words.iter().map(|word| json!({"id": format!("{turn}-{}", &word[..1]), "text": word}));
        assert_eq!(each(&p.run(inputs).lines(), "/output/text"), json!(words));
        assert_eq!(model.requests().len(), turn + 1, "only the new word is asked about");
    }
    assert_eq!(in_the_clear(p, &[".belay/models"], &[]), [true, false, false]);
}

#[test]
fn a_users_agent_never_gets_the_key() {
    let p = Project::new();
    p.agent("a", "environment", json!({"run": {"env": ["OLD_KEY", "PLANT_URL"]}}));
    p.chain(&[json!({"call": "a", "input": {}})]);
    p.storage_settings("key_env = 'OLD_KEY'");
    let reply = p.run([json!({})]);
    let names: Vec<Value> = reply.one()["output"]["names"].as_array().unwrap().clone();
    assert!(names.contains(&json!("PLANT_URL")), "{names:?}");
    assert!(!names.iter().any(|name| name.to_string().contains("KEY")), "{names:?}");
    assert!(reply.err.contains("remove it from `run.env`"), "{reply:?}");
}

#[test]
fn with_a_key_git_stages_no_workspace_in_the_data_folder() {
    for (settings, is_on_disk) in [("", true), ("key_env = 'OLD_KEY'", false)] {
        let p = Project::new();
        let script = "git init -q repo && git -C repo -c user.name=t -c user.email=t@example.org \
            commit -q --allow-empty -m first";
        let mut shell = std::process::Command::new("sh");
        shell.current_dir(p.path("")).args(["-c", script]);
        crate::rig::assert_succeeds(shell);
        p.chain(&[
            json!({"call": "git_open", "input": {"repository": "repo"}}),
            json!({"call": "write_file", "input": {"path": "f", "content": WORDS[0]}}),
            json!({"call": "git_diff", "input": {}}),
        ]);
        p.storage_settings(settings);
        let line = p.run([json!({})]).one();
        assert!(line["output"]["diff"].to_string().contains(WORDS[0]), "{line}");
        assert_eq!(p.path(".belay/git").exists(), is_on_disk);
    }
}
