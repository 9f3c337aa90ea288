//! Runs that have ended move to the archive, and later only a summary stays.

use std::fs;

use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use crate::large_values::noise;
use crate::rig::{PATIENCE, Project, each};
use crate::topics::client_config;

on_both_logs!(
    an_ended_run_is_archived_then_summarised_and_a_live_one_is_never_touched,
    while_the_archive_is_away_nothing_leaves_the_store,
);

const ARCHIVE: &str = "archive = 'shelf'\narchive_after = '0s'";

/// Each run calls an agent, and ends at the signal `go`.
fn gated(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"wait": "go"}), json!({"call": "a", "input": "${input}"})]);
}

fn finish(p: &Project, input: Value) -> Value {
    let id = p.run([input]).one()["run_id"].take();
    p.belay(&["signal", id.as_str().unwrap(), "go"]).one()
}

fn an_ended_run_is_archived_then_summarised_and_a_live_one_is_never_touched(p: &Project) {
    gated(p);
    let input = json!({"id": "done", "text": noise(100_000)});
    p.run([json!({"id": "live"})]);
    let mut line = finish(p, input.clone());
    let events = p.belay(&["events", "w:done"]).out;
    assert_eq!(p.belay(&["archive"]).one()["archived"], 0, "by default nothing moves");

    fs::create_dir(p.path("shelf")).unwrap();
    p.storage_settings(ARCHIVE);
    let tidied = p.belay(&["archive"]).one();
    assert!(tidied["archived"] == 1 && tidied["chunks_deleted"].as_u64() > Some(0), "{tidied}");
    assert_eq!(p.belay(&["archive"]).one()["archived"], 0);
    assert_eq!(each(&p.belay(&["runs"]).lines(), "/tier"), json!([null, "archived"]));
    line["tier"] = "archived".into();
    assert!(p.run([input.clone()]).one() == line && p.belay(&["events", "w:done"]).out == events);
    assert!(p.belay(&["show", "w:done"]).one()["output"] == input);
    assert_eq!(p.belay(&["replay", "w:done"]).one()["same"], true);
    assert_eq!(p.belay(&["verify"]).code, 0);

    let folder = fs::read_dir(p.path("shelf/runs-1")).unwrap().next().unwrap().unwrap().path();
    fs::write(folder.join("0000000000001-left-by-a-crash"), "history").unwrap();
    p.storage_settings("archive = 'shelf'\nsummary_after = '0s'");
    assert_eq!(
        (p.belay(&["archive"]).one()["summarised"].take(), p.files_in("shelf/runs-1").len()),
        (json!(1), 0)
    );
    for command in ["events w:done", "replay w:done", "diff w:done w:live", "fork w:done --id 2"] {
        p.belay(&command.split(' ').collect::<Vec<_>>()).assert_refused("only a summary");
    }
    let replay = p.belay(&["replay", "--all"]);
    assert_eq!((replay.code, each(&replay.lines(), "/run_id")), (0, json!(["w:live"])));
    assert!(replay.err.contains("1 run") && replay.err.contains("only a summary"), "{replay:?}");
    let lines = p.run([input, json!({"id": "done", "text": "new"})]).lines();
    assert_eq!(
        [each(&lines, "/status"), each(&lines, "/output")],
        [json!(["succeeded", "rejected"]), json!([null, null])]
    );
    assert_eq!(p.belay(&["signal", "w:live", "go"]).one()["output"], json!({"id": "live"}));
    assert_eq!((p.calls().len(), p.belay(&["verify"]).code), (2, 0));
}

fn while_the_archive_is_away_nothing_leaves_the_store(p: &Project) {
    gated(p);
    p.storage_settings(ARCHIVE);
    finish(p, json!({"id": 1}));
    p.belay(&["archive"]).assert_refused("there is no folder");
    assert_eq!(p.belay(&["show", "w:1"]).one().get("tier"), None);

    fs::create_dir(p.path("shelf")).unwrap();
    p.belay(&["archive"]);
    fs::rename(p.path("shelf"), p.path("unmounted")).unwrap();
    fs::create_dir(p.path("shelf")).unwrap();
    p.belay(&["show", "w:1"]).assert_refused("run `w:1` cannot be read from runs-1/");
    assert_eq!(p.belay(&["verify"]).code, 1);
    assert_eq!(finish(p, json!({"id": 2}))["status"], "succeeded");
    p.belay(&["archive"]).assert_refused("not the one that has the earlier runs");
}

/// Over all the topic's partitions.
fn records_trimmed(p: &Project, topic: &str) -> i64 {
    let client: BaseConsumer = client_config().create().unwrap();
    (0..2).map(|n| client.fetch_watermarks(&p.topic(topic), n, PATIENCE).unwrap().0).sum()
}

#[test]
fn kafka_is_trimmed_only_behind_what_is_archived_and_other_nodes_still_have_every_run() {
    let p = Project::on_kafka();
    gated(&p);
    fs::create_dir(p.path("shelf")).unwrap();
    p.storage_settings(ARCHIVE);
    // With these ids, each partition has a live run at its start.
    let early = || (0..4).map(|n| json!({"id": format!("early{n}")}));
    p.run(early());
    let stale = p.node(&["--data", "stale", "--roles", "api"]);
    p.plain(&["runs", "--data", "stale"]);
    drop(stale);
    (0..4).for_each(|id| drop(finish(&p, json!({"id": id}))));
    let follower = p.node(&["--data", "follower", "--roles", "api"]);
    p.belay(&["archive"]);
    let behind_the_live = records_trimmed(&p, "events");
    assert!(records_trimmed(&p, "commands") > 0);
    assert_eq!(p.belay(&["verify"]).code, 0);

    early().for_each(|input| drop(finish(&p, input)));
    p.run([json!({"id": "late"})]);
    p.belay(&["archive"]);
    assert!(records_trimmed(&p, "events") > behind_the_live + 40);
    let (runs, events) = (p.belay(&["runs"]).out, p.belay(&["events", "w:early0"]).out);
    crate::rig::until(|| p.plain(&["runs", "--json", "--data", "follower"]).out == runs);
    drop(follower);
    for data in ["follower", "stale", "new"] {
        assert_eq!(p.plain(&["runs", "--json", "--data", data]).out, runs, "{data}");
        assert_eq!(p.plain(&["events", "w:early0", "--json", "--data", data]).out, events);
        assert_eq!(p.plain(&["verify", "--data", data]).code, 0, "{data}");
    }
    p.stop();
    fs::remove_dir_all(p.path(".belay")).unwrap();
    assert_eq!(p.belay(&["signal", "w:late", "go"]).one()["status"], "succeeded");
    assert_eq!((p.run(early()).code, p.calls().len()), (0, 9));
}

#[test]
fn an_output_for_stale_ok_outlasts_a_trim_and_the_loss_of_the_store() {
    let p = Project::on_kafka();
    p.agent("gauge", "down-unless:up", json!({"stale_ok": "1h", "max_retries": 0}));
    p.chain(&[json!({"call": "gauge", "input": {"tag": "${input.tag}"}})]);
    p.storage_settings("summary_after = '0s'");
    p.write("up", "");
    p.run([json!({"id": "first", "tag": "T1"})]);
    // Enough for a later snapshot in each partition.
    (0..8).for_each(|id| drop(p.run([json!({"id": id, "tag": "other"})])));
    p.belay(&["archive"]);
    assert!(records_trimmed(&p, "events") > 40);
    p.stop();
    fs::remove_dir_all(p.path(".belay")).unwrap();
    fs::remove_file(p.path("up")).unwrap();
    p.belay(&["runs"]);
    assert_eq!(p.run([json!({"id": "last", "tag": "T1"})]).one()["output"], json!({"tag": "T1"}));
}
