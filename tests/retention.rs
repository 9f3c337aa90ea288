//! Runs that have ended move to the archive, and later only a summary stays.

use std::collections::HashMap;
use std::fs;

use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use crate::encryption::echoing_model;
use crate::large_values::noise;
use crate::rig::{PATIENCE, Project, each, until};
use crate::topics::client_config;

on_both_logs!(
    an_ended_run_is_archived_then_summarised_and_a_live_one_is_never_touched,
    while_the_archive_is_away_nothing_leaves_the_store,
    a_summary_leaves_no_output_for_stale_ok_behind,
    cached_replies_go_by_the_policy_and_by_their_own_time,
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
    assert!(records_trimmed(&p, "commands") > 0);
    assert_eq!(p.belay(&["verify"]).code, 0);

    early().for_each(|input| drop(finish(&p, input)));
    p.run([json!({"id": "late"})]);
    p.belay(&["archive"]);
    assert!(records_trimmed(&p, "events") > 20);
    let runs = p.belay(&["runs"]).out;
    let events = p.belay(&["events", "w:early0"]).out;
    until(|| p.plain(&["runs", "--json", "--data", "follower"]).out == runs);
    // If the trim has overtaken its copy, it answers for the other node while it builds a new one.
    until(|| p.plain(&["verify", "--data", "follower"]).code == 0);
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
    fs::create_dir(p.path("shelf")).unwrap();
    p.storage_settings(ARCHIVE);
    p.write("up", "");
    p.run([json!({"id": "first", "tag": "T1"})]);
    // Enough for a later snapshot in each partition.
    (0..8).for_each(|id| drop(p.run([json!({"id": id, "tag": "other"})])));
    p.belay(&["archive"]);
    assert!(records_trimmed(&p, "events") > 15);
    p.stop();
    fs::remove_dir_all(p.path(".belay")).unwrap();
    fs::remove_file(p.path("up")).unwrap();
    p.belay(&["runs"]);
    assert_eq!(p.run([json!({"id": "last", "tag": "T1"})]).one()["output"], json!({"tag": "T1"}));
}

/// No part of it repeats, so compression leaves it as it is.
const WORD: &str = "Kq7vXw2Zr9Lm";

fn has_word(p: &Project, folder: &str) -> bool {
    String::from_utf8_lossy(&p.files_in(folder).concat()).contains(WORD)
}

/// How many records with this in their key `snapshots` will have once it is compacted.
fn in_snapshots(p: &Project, part_of_key: &str) -> usize {
    let format = ["-Ceq", "-X", "isolation.level=read_committed", "-f", "%p %k=%S\\n"];
    let listing =
        String::from_utf8(p.kcat("snapshots").args(format).output().unwrap().stdout).unwrap();
    let latest: HashMap<_, _> = listing.lines().filter_map(|line| line.rsplit_once('=')).collect();
    latest.iter().filter(|(key, size)| key.contains(part_of_key) && **size != "-1").count()
}

fn a_summary_leaves_no_output_for_stale_ok_behind(p: &Project) {
    p.agent("gauge", "down-unless:up", json!({"stale_ok": "1h", "max_retries": 0}));
    p.chain(&[json!({"call": "gauge", "input": {"tag": "${input.tag}"}})]);
    p.storage_settings("summary_after = '1h'");
    p.write("up", "");
    // On Kafka these leave the same output in both partitions, and one that takes several records.
    (0..4).for_each(|id| assert_eq!(p.run([json!({"id": id, "tag": WORD})]).code, 0));
    assert_eq!(p.run([json!({"id": "large", "tag": noise(3_000_000)})]).code, 0);
    fs::remove_file(p.path("up")).unwrap();
    p.belay(&["archive"]);
    assert_eq!(p.run([json!({"id": "early", "tag": WORD})]).one()["output"]["tag"], WORD);
    assert!(has_word(p, ".belay") && (!p.is_on_kafka() || in_snapshots(p, "output ") > 3));

    p.storage_settings("summary_after = '0s'");
    assert_eq!(p.belay(&["archive"]).one()["summarised"], 6);
    assert!(!has_word(p, ".belay"));
    if p.is_on_kafka() {
        assert_eq!(in_snapshots(p, "output "), 0);
        p.stop();
        fs::remove_dir_all(p.path(".belay")).unwrap();
        assert_eq!(p.belay(&["verify"]).code, 0);
    }
    assert_eq!(p.run([json!({"id": "late", "tag": WORD})]).one()["status"], "waiting");
}

#[test]
fn the_advice_for_a_repeated_id_is_one_that_the_run_still_allows() {
    let p = Project::new();
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"call": "a", "input": "${input}"})]);
    let advice = || {
        p.inputs([json!({"id": 1})]);
        p.plain(&["run", "w", "in.jsonl"]).err
    };
    p.run([json!({"id": 1})]);
    assert!(advice().contains("belay fork w:1"));
    let conflict = p.run([json!({"id": 1, "more": true})]).one();
    assert!(conflict["error"]["message"].as_str().unwrap().ends_with("an id of its own"));

    p.storage_settings("summary_after = '0s'");
    assert_eq!(p.belay(&["archive"]).one()["summarised"], 1);
    assert!(advice().contains("give it another id"));
}

#[test]
fn a_summary_leaves_no_piece_of_a_snapshot_that_an_earlier_owner_wrote() {
    let p = Project::on_kafka();
    gated(&p);
    p.storage_settings("");
    p.run([json!({"id": "large", "text": noise(3_000_000)})]);
    let mut others = 0..;
    until(|| {
        p.run(others.by_ref().take(8).map(|id| json!({"id": id})));
        in_snapshots(&p, "w:large") > 0
    });
    // The first release wrote a large snapshot in pieces, such as this second one of two.
    let records = crate::forensics::records(&p).remove("snapshots").unwrap();
    let partition = records.iter().find(|it| it.key() == Some(b"w:large")).unwrap().partition();
    let flags = ["-k", "1 of w:large", "-p", &partition.to_string()];
    p.produce("snapshots", &flags, b"\xbe\x1aP\xff\x01\0\0\0\x02\0\0\0piece");
    assert_eq!(in_snapshots(&p, "w:large"), 2);
    p.storage_settings("summary_after = '0s'");
    p.belay(&["cancel", "w:large"]);
    assert_eq!(p.belay(&["archive"]).one()["summarised"], 1);
    assert_eq!(in_snapshots(&p, "w:large"), 1);
    assert_eq!(p.plain(&["show", "w:large", "--json", "--data", "new"]).one()["tier"], "summary");
}

fn cached_replies_go_by_the_policy_and_by_their_own_time(p: &Project) {
    let mut model = echoing_model(p);
    for (id, (policy, cache, stays)) in [
        ("", "cache = '1h'", true),
        ("summary_after = '1h'", "cache = '1h'", true),
        ("summary_after = '0s'", "cache = '1h'", false),
        ("", "cache = '1ms'", false),
        ("", "", false),
    ]
    .into_iter()
    .enumerate()
    {
        p.storage_settings("");
        model = model.serve(p, "default", "cache = '1h'");
        assert_eq!(p.run([json!({"id": id, "text": WORD})]).code, 0);
        p.storage_settings(policy);
        model = model.serve(p, "default", cache);
        let archived = p.belay(&["archive"]);
        assert_eq!(archived.code, 0, "{archived:?}");
        assert_eq!(has_word(p, ".belay/models"), stays, "{policy}, {cache}");
    }
}

#[test]
fn archive_without_a_policy_waits_to_learn_who_keeps_the_partitions() {
    let p = Project::on_kafka();
    gated(&p);
    p.run([json!({"id": 1})]);
    p.stop();
    for data in [".belay", "new"] {
        let archived = p.plain(&["archive", "--json", "--data", data]);
        assert_eq!(archived.one()["archived"], 0);
    }
}

#[test]
fn a_node_that_is_only_a_worker_deletes_its_own_cached_replies() {
    let p = Project::on_kafka();
    let model = echoing_model(&p).serve(&p, "default", "cache = '1h'");
    assert_eq!(p.run([json!({"id": 1, "text": WORD})]).code, 0);
    p.storage_settings("summary_after = '0s'");
    let _model = model.serve(&p, "default", "cache = '1h'");
    assert!(has_word(&p, ".belay/models"));
    let _worker = p.node(&["--roles", "worker"]);
    until(|| !has_word(&p, ".belay/models"));
}

#[test]
fn an_alert_that_was_never_sent_goes_with_its_runs_history() {
    let p = Project::new();
    p.agent("a", "fail:102", json!({}));
    p.chain(&[json!({"call": "a", "input": "${input}"})]);
    p.write("belay.toml", "[alerts.desk]\nkind = 'webhook'\nurl_env = 'NOT_SET'");
    assert_eq!(p.run([json!({"id": 1, "text": WORD})]).one()["status"], "waiting");
    p.storage_settings("summary_after = '0s'");
    p.belay(&["cancel", "w:1"]);
    assert_eq!(p.belay(&["archive"]).one()["summarised"], 1);
    assert!(!has_word(&p, ".belay"));
}
