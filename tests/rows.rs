//! Records without an id run once, wherever their file is.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::{Project, each};

on_both_logs!(
    a_file_that_was_moved_runs_only_its_new_rows,
    rows_that_are_stored_under_their_path_do_not_run_again,
);

fn paying(p: &Project) {
    p.agent("pay", "echo", json!({"effect": "irreversible"}));
    p.chain(&[json!({"call": "pay", "input": {"to": "${input.to}"}})]);
}

fn run_ids(p: &Project, file: &str) -> Value {
    each(&p.belay(&["run", "w", file]).lines(), "/run_id")
}

fn a_file_that_was_moved_runs_only_its_new_rows(p: &Project) {
    paying(p);
    p.write("monday.csv", "to\nann\nann\nbob\n");
    let first = p.belay(&["run", "w", "monday.csv"]);
    assert_eq!(p.calls().len(), 3);

    fs::rename(p.path("monday.csv"), p.path("renamed.csv")).unwrap();
    let again = p.belay(&["run", "w", "renamed.csv"]);
    assert_eq!(again.lines(), first.lines());
    assert!(again.err.contains("3 records without an id had run from another file"), "{again:?}");
    assert!(again.err.contains("renamed.csv:2 is the same as monday.csv:2"), "{again:?}");

    p.write("done/copy.csv", "to\ncat\nann\nann\nbob\nann\n");
    assert_eq!(p.belay(&["run", "w", "done/copy.csv"]).code, 0);
    let mut paid: Vec<_> = p.calls().iter().map(|call| call["input"]["to"].to_string()).collect();
    paid.sort();
    assert_eq!(paid.concat(), r#""ann""ann""ann""bob""cat""#);
}

fn rows_that_are_stored_under_their_path_do_not_run_again(p: &Project) {
    paying(p);
    let mut node = p.node(&[]);
    // This is the request that the command line of version 0.1 sent for a row.
    let stored = [("a.csv", 2, 0, "ann"), ("a.csv", 3, 1, "ann"), ("b.csv", 2, 0, "ann")].map(
        |(file, line, repeat, to)| {
            let query = format!("wait=true&source={file}:{line}&key={file}%23{repeat}");
            let request = format!("POST /v1/workflows/w/runs?{query}");
            let (_, body) = node.http(&request, "", &json!({"to": to}).to_string());
            serde_json::from_str::<Value>(&body).unwrap()["run_id"].take()
        },
    );
    node.signal(Signal::SIGTERM);
    assert_eq!(node.wait(), Some(0));
    p.write("b.csv", "to\nann\n");
    p.write("moved/a.csv", "to\nann\nann\nbob\n");
    for _ in 0..2 {
        assert_eq!(run_ids(p, "b.csv"), json!([stored[2]]));
        assert_eq!(run_ids(p, "moved/a.csv").as_array().unwrap()[..2], stored[..2]);
        assert_eq!(p.calls().len(), 4);
        p.stop();
    }
}
