//! `belay verify`, disks that fill up, and stores that are damaged.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{Project, json_lines};
use crate::runs::counting;

on_both_logs!(verify_rebuilds_every_run_with_or_without_a_server);

fn ids(range: std::ops::Range<usize>) -> impl Iterator<Item = Value> {
    range.map(|id| json!({"id": id}))
}

fn verify_rebuilds_every_run_with_or_without_a_server(p: &Project) {
    counting(p);
    p.serve();
    p.run(ids(0..5));
    // How many events there are depends on which calls had to queue.
    let events: usize =
        (0..5).map(|id| p.belay(&["events", &format!("w:{id}")]).lines().len()).sum();
    let sound = json!({"runs": 5, "events": events, "problem_count": 0, "problems": []});
    assert_eq!(p.belay(&["verify"]).one(), sound);
    p.stop();
    assert_eq!(p.plain(&["verify", "--json"]).one(), sound);
}

#[test]
fn a_full_disk_stops_the_run_and_loses_nothing_that_was_printed() {
    let p = Project::new();
    counting(&p);
    // Text that does not compress, in a few batches.
    let text = |id: usize| {
        (0..300)
            .map(|n| blake3::hash(format!("{id} {n}").as_bytes()).to_string())
            .collect::<String>()
    };
    p.inputs((0..200).map(|id| json!({"id": id, "text": text(id)})));
    fs::create_dir(p.path("small")).unwrap();
    let script = r#"
        mount -t tmpfs -o size=2m tmpfs small || exit 99
        head -n 20 in.jsonl | "$0" run w - --json --data small || exit 98
        "$0" run w in.jsonl --json --data small
        status=$?
        cp -r small .belay; exit $status"#;
    let mut shell = Command::new("unshare");
    shell.args(["--map-root-user", "--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_belay")]);
    let full = shell.current_dir(p.path("")).output().unwrap();
    let complaint = String::from_utf8_lossy(&full.stderr);
    assert!(full.status.code() == Some(2) && complaint.contains("No space left"), "{full:?}");

    assert_eq!(p.belay(&["verify"]).code, 0);
    let printed = json_lines(&String::from_utf8_lossy(&full.stdout));
    let kept = p.belay(&["runs"]).lines();
    assert!(printed.len() >= 20 && printed.iter().all(|line| kept.contains(line)));
    let finished = p.belay(&["run", "w", "in.jsonl"]);
    assert_eq!((finished.code, finished.lines().len()), (0, 200));
}

/// Overwrites a little of the middle of the largest file of that kind.
fn damage(store: &Path, extension: &str) -> PathBuf {
    let files = fs::read_dir(store).unwrap().map(|file| file.unwrap().path());
    let files = files.filter(|file| file.extension().is_some_and(|it| it == extension));
    let file = files.max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 16].iter_mut().for_each(|byte| *byte = !*byte);
    fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn damage_to_the_latest_writes_is_refused_until_it_is_salvaged() {
    let p = Project::new();
    counting(&p);
    p.run(ids(0..40));
    let file = damage(&p.path(".belay/embedded"), "log");
    let before = fs::read(&file).unwrap();
    p.belay(&["run", "w", "in.jsonl"]).assert_refused("the store is damaged");
    assert_eq!((p.belay(&["verify"]).code, fs::read(&file).unwrap()), (1, before));

    assert_eq!(p.belay(&["verify", "--salvage"]).code, 0);
    assert_eq!(p.belay(&["run", "w", "in.jsonl"]).code, 0);
}

#[test]
fn damage_to_older_data_is_reported_and_never_taken_for_an_empty_store() {
    let p = Project::new();
    counting(&p);
    p.run(ids(0..200));
    p.run(ids(200..201));
    damage(&p.path(".belay/embedded"), "sst");
    let audit = p.belay(&["verify"]);
    assert!(audit.code == 1 && audit.out.contains("checksum"), "{audit:?}");
    fs::remove_file(p.path(".belay/embedded/CURRENT")).unwrap();
    for command in [&["runs"][..], &["run", "w", "in.jsonl"]] {
        p.belay(command).assert_refused("has lost its file CURRENT");
    }
}

#[test]
fn on_kafka_a_damaged_store_is_built_again() {
    let p = Project::on_kafka();
    counting(&p);
    let results = p.run(ids(0..40)).lines();
    p.stop();
    damage(&p.kafka_store(".belay"), "log");
    assert_eq!(p.run(ids(0..40)).lines(), results);
    assert_eq!((p.calls().len(), p.belay(&["verify"]).code), (120, 0));
}
