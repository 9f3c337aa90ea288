//! `belay redo`: its dry run, its jobs, and the links between runs.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::console::visit;
use crate::model::{Model, agent};
use crate::repartition::set_partitions;
use crate::rig::{Project, each, until};
use crate::runs::pass_on;
use crate::workbench::init;

on_both_logs!(
    new_code_is_noticed_called_again_and_paid_for_only_where_it_matters,
    a_job_is_stopped_and_killed_and_forks_each_run_once,
    changed_files_choose_the_runs_and_live_or_cancelled_ones_must_be_asked_for,
    a_redo_asks_before_it_pays_what_a_fork_may_have_paid,
    the_redos_of_one_key_keep_the_order_of_their_sources,
);

/// Gives `judge` code of its own. It doubles `n` from this value up.
fn write_judge(p: &Project, doubles_from: u32) {
    let code = format!(
        "import json, sys\nprint('{{\"type\": \"ready\"}}', flush=True)\nfor call in map(json.loads, sys.stdin):\n \
         n = call['input']['n']\n \
         print(json.dumps(dict(type='result', id=call['id'], output=dict(n=n * 2 if n >= {doubles_from} else n))), flush=True)\n"
    );
    p.write("judge.py", code);
    p.agent("judge", "", json!({"run": {"command": ["python3", "judge.py"]}}));
}

fn by_run(mut lines: Vec<Value>) -> Vec<Value> {
    lines.sort_by_key(|line| line["run_id"].to_string());
    lines
}

fn calls_of(p: &Project, agent: &str) -> usize {
    p.calls().iter().filter(|call| call["agent"] == agent).count()
}

fn new_code_is_noticed_called_again_and_paid_for_only_where_it_matters(p: &Project) {
    p.agent("read", "echo", json!({}));
    p.agent("pay", "echo", json!({"effect": "irreversible"}));
    write_judge(p, 9);
    p.chain(&[pass_on("read"), pass_on("judge"), json!({"call": "pay", "input": "${steps.s1}"})]);
    p.workflow_keys(json!({"key": "${input.id}"}));
    // The second run has the id that the first one's redo would get.
    p.run([json!({"id": "1", "n": 1}), json!({"id": "1~2", "n": 2})]);
    assert_eq!(p.belay(&["replay", "w:1"]).one()["code_changed"], Value::Null);

    write_judge(p, 2);
    let replayed = p.belay(&["replay", "w:1"]).one();
    assert_eq!((&replayed["same"], &replayed["code_changed"]), (&json!(true), &json!(["judge"])));
    assert!(p.plain(&["replay", "--all"]).out.contains("The code of `judge` has changed"));
    assert!(p.belay(&["redo", "--workflow", "w", "--dry-run"]).lines().is_empty());
    p.belay(&["redo", "--agent", "judge"]).assert_refused("--dry-run");
    p.belay(&["redo", "--agent", "jugde", "--yes"]).assert_refused("`judge`");
    p.belay(&["redo", "--yes"]).assert_refused("no filter");
    let planned = p.belay(&["redo", "--agent", "judge", "--dry-run"]).lines();
    assert_eq!(each(&planned, "/agents"), json!([{"judge": 1}, {"judge": 1}]));
    assert_eq!(planned[0]["downstream"], json!({"calls": 1, "cost": 0.0, "approvals": 1}));

    let redone = p.belay(&["redo", "--agent", "judge", "--yes"]);
    let lines = by_run(redone.lines());
    assert_eq!((redone.code, each(&lines, "/run_id")), (3, json!(["w:1~2~2", "w:1~3"])));
    assert_eq!(each(&lines, "/supersedes"), json!(["w:1~2", "w:1"]));
    assert_eq!(each(&lines, "/waiting/0/original_input"), json!([{"n": 4}, null]));
    assert_eq!([calls_of(p, "read"), calls_of(p, "pay")], [2, 2]);
    assert_eq!(p.belay(&["show", "w:1"]).one()["superseded_by"], "w:1~3");
    if p.is_on_kafka() {
        assert!(p.consume("w.out", 3).iter().any(|line| line["supersedes"] == "w:1"));
    }
    let again = p.belay(&["redo", "--agent", "judge", "--yes"]);
    assert!(again.lines().is_empty() && again.err.contains("has not changed since"), "{again:?}");

    write_judge(p, 3);
    let fork = p.belay(&["fork", "w:1~3", "--id", "copy"]).one();
    assert!(fork["warnings"][0].as_str().unwrap().contains("`judge` has changed"), "{fork}");
    assert_eq!(fork["supersedes"], Value::Null);
    let next = p.belay(&["redo", "--agent", "judge", "--search", "1~3", "--yes"]).one();
    assert_eq!((&next["run_id"], &next["status"]), (&json!("w:1~4"), &json!("succeeded")));
    assert_eq!(calls_of(p, "pay"), 2);

    // On Kafka, a node without a store finds the links in the log.
    p.stop();
    if p.is_on_kafka() {
        std::fs::remove_dir_all(p.path(".belay")).unwrap();
    }
    assert_eq!(p.belay(&["show", "w:1~3"]).one()["superseded_by"], "w:1~4");
    assert_eq!(p.belay(&["verify"]).code, 0);
    if p.is_on_kafka() {
        p.stop();
        set_partitions(p, 3);
        assert_eq!(p.plain(&["repartition"]).code, 0);
        let old = p.belay(&["show", "w:1~3"]).one();
        assert_eq!((&old["superseded_by"], &old["output"]), (&json!("w:1~4"), &json!({"n": 1})));
        assert_eq!(p.belay(&["redo", "--jobs"]).lines().len(), 3);
    }
}

fn a_job_is_stopped_and_killed_and_forks_each_run_once(p: &Project) {
    const RUNS: usize = 150;
    p.agent("a", "hold", json!({"timeout": "2m", "run": {"concurrency": 64}}));
    p.chain(&[pass_on("a")]);
    p.release();
    p.run((0..RUNS).map(|id| json!({"id": id})));
    let hold = || std::fs::remove_file(p.path("released")).unwrap();
    let job = || p.belay(&["redo", "--jobs"]).one();
    let command = ["redo", "--from", "s0", "--since", "1d", "--yes"];

    hold();
    let mut first = p.spawn(p.command(&command));
    until(|| calls_of(p, "a") > RUNS);
    let id = job()["id"].as_str().unwrap().to_owned();
    assert_eq!(p.belay(&["redo", "--stop", &id]).one()["status"], "stopped");
    p.release();
    assert_eq!(first.wait(), Some(1));
    // The batch that was under way is finished, and no other begins.
    let started = job()["redone"].as_u64().unwrap() as usize;
    until(|| p.belay(&["runs", "--status", "succeeded"]).lines().len() == RUNS + started);
    assert!(started < RUNS && p.belay(&["runs"]).lines().len() == RUNS + started, "{}", job());

    hold();
    let calls = calls_of(p, "a");
    let mut second = p.spawn(p.command(&["redo", "--resume", &id]));
    until(|| calls_of(p, "a") > calls);
    second.signal(Signal::SIGKILL);
    second.wait();
    if p.is_on_kafka() {
        p.crash();
    }
    p.release();
    if p.is_on_kafka() {
        until(|| job()["status"] == "done");
    } else {
        assert_eq!(p.belay(&command).lines().len(), RUNS);
    }
    assert_eq!(each(&[job()], "/redone"), json!([RUNS]));
    let runs = p.belay(&["runs"]).lines();
    let is_linked = |run: &Value| run["supersedes"].is_string() != run["superseded_by"].is_string();
    assert!(runs.len() == 2 * RUNS && runs.iter().all(is_linked));
}

fn changed_files_choose_the_runs_and_live_or_cancelled_ones_must_be_asked_for(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"call": "a", "input": {"n": "${input.n}"}}), json!({"wait": "go"})]);
    std::fs::create_dir(p.path("shelf")).unwrap();
    p.storage_settings("archive = 'shelf'\narchive_after = '0s'");
    p.run(
        ["same", "ended", "cancelled", "live"]
            .map(|id| json!({"id": id, "n": if id == "same" { 1 } else { 9 }})),
    );
    for run in ["w:same", "w:ended"] {
        p.belay(&["signal", run, "go"]);
    }
    p.belay(&["cancel", "w:cancelled"]);
    p.belay(&["archive"]);
    assert_eq!(p.belay(&["show", "w:ended"]).one()["tier"], "archived");

    p.stop();
    p.chain(&[
        json!({"call": "a", "input": {"n": "${input.n > 5 ? 5 : input.n}"}}),
        json!({"wait": "go"}),
    ]);
    let planned = p.plain(&["redo", "--workflow", "w", "--dry-run", "--json"]);
    assert_eq!(planned.one()["first_difference"]["path"], "/n");
    for words in ["1 of 4 runs", "add --status cancelled", "add --status waiting"] {
        assert!(planned.err.contains(words), "{planned:?}");
    }
    let redone = p.belay(&["redo", "--workflow", "w", "--yes"]).one();
    assert_eq!((&redone["run_id"], &redone["status"]), (&json!("w:ended~2"), &json!("succeeded")));
    let old = p.belay(&["show", "w:ended"]).one();
    assert_eq!((&old["tier"], &old["superseded_by"]), (&json!("archived"), &json!("w:ended~2")));

    assert_eq!(p.belay(&["redo", "--status", "waiting", "--yes"]).one()["supersedes"], "w:live");
    assert_eq!(p.belay(&["show", "w:live"]).one()["status"], "cancelled");
    assert_eq!(
        p.belay(&["redo", "--status", "cancelled", "--yes"]).one()["supersedes"],
        "w:cancelled"
    );
    assert_eq!(p.belay(&["verify"]).code, 0);

    p.storage_settings("archive = 'shelf'\nsummary_after = '0s'");
    p.belay(&["archive"]);
    assert_eq!(p.belay(&["show", "w:same"]).one()["tier"], "summary");
    let summaries = p.belay(&["redo", "--agent", "a", "--status", "succeeded", "--yes"]);
    assert!(summaries.lines().is_empty() && summaries.err.contains("summary"), "{summaries:?}");
    assert_eq!(p.belay(&["show", "w:ended"]).one()["superseded_by"], "w:ended~2");
}

/// `check` gets `field` of the input, and the run stops before `pay` if there is none.
fn paying(p: &Project, field: &str, pay: Value) {
    p.stop();
    p.agent("check", "echo", json!({}));
    ["pay", "charge"]
        .into_iter()
        .for_each(|it| p.agent(it, "echo", json!({"effect": "irreversible"})));
    p.chain(&[json!({"call": "check", "input": {"n": format!("${{input.{field}}}")}}), pay]);
}

fn pay() -> Value {
    json!({"call": "pay", "input": {"n": 5}})
}

fn redo_all(p: &Project) -> Value {
    p.belay(&["redo", "--workflow", "w", "--yes"]).one()
}

fn a_redo_asks_before_it_pays_what_a_fork_may_have_paid(p: &Project) {
    paying(p, "n", json!({"call": "pay", "input": "${input.missing}"}));
    p.run([json!({"id": 1, "n": 1})]);
    assert_eq!(p.belay(&["resolve", "w:1", "--fail"]).one()["status"], "failed");
    paying(p, "n", pay());
    for id in ["trial", "other"] {
        assert_eq!(p.belay(&["fork", "w:1", "--id", id]).one()["status"], "succeeded");
    }
    assert_eq!(p.belay(&["redo", "--workflow", "w", "--dry-run"]).one()["approvals"], 1);
    assert_eq!(redo_all(p)["waiting"][0]["kind"], "approval");
    assert_eq!(calls_of(p, "pay"), 2);
}

#[test]
fn a_redo_asks_before_a_payment_that_has_moved_and_has_another_name() {
    let p = &Project::new();
    paying(p, "n", pay());
    p.run([json!({"id": 1, "n": 1})]);
    let charge = json!({"call": "charge", "input": {"n": 5}});
    p.chain(&[json!({"sleep": "0s"}), json!({"sleep": "0s"}), charge]);
    assert_eq!(redo_all(p)["waiting"][0]["kind"], "approval");
    assert_eq!(calls_of(p, "charge"), 0);
}

#[test]
fn a_payment_is_still_reused_after_a_redo_that_failed_before_it() {
    let p = &Project::new();
    paying(p, "n", pay());
    p.run([json!({"id": 1, "n": 1, "m": 2})]);
    paying(p, "missing", pay());
    redo_all(p);
    assert_eq!(p.belay(&["resolve", "w:1~2", "--fail"]).one()["status"], "failed");
    paying(p, "m", pay());
    assert_eq!(redo_all(p)["status"], "succeeded");
    assert_eq!(calls_of(p, "pay"), 1);
}

#[test]
fn a_fallbacks_result_is_found_after_a_redo_has_reused_it() {
    let p = &Project::new();
    p.agent("a", "fail:101", json!({"max_retries": 0, "fallback": ["spare"]}));
    ["spare", "z"].into_iter().for_each(|it| p.agent(it, "echo", json!({})));
    p.chain(&[pass_on("a"), pass_on("z")]);
    p.run([json!({"id": 1})]);
    p.belay(&["redo", "--agent", "z", "--yes"]);
    assert_eq!(p.belay(&["redo", "--agent", "spare", "--dry-run"]).one()["run_id"], "w:1~2");
}

fn the_redos_of_one_key_keep_the_order_of_their_sources(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a")]);
    p.workflow_keys(json!({"key": "one"}));
    // The ids fall, and on the embedded log there are more than a batch of them.
    let ids = Vec::from_iter((0..if p.is_on_kafka() { 12 } else { 80 }).rev());
    for id in ids.iter().filter(|_| p.is_on_kafka()) {
        p.run([json!({"id": id})]);
    }
    p.run(ids.iter().map(|id| json!({"id": id})));
    assert_eq!(p.belay(&["redo", "--from", "s0", "--yes"]).code, 0);
    assert_eq!(each(&p.calls(), "/input/id"), json!(ids.repeat(2)));
}

#[test]
fn a_redo_whose_state_was_renamed_does_not_write_to_the_thread() {
    let p = Project::new();
    let _model = Model::answering(|_, _| json!("Noted.")).serve(&p, "default", "");
    let mut action = agent(&[]);
    action["agent"]["thread"] = json!("talk");
    p.chain(&[action.clone()]);
    p.run([json!({"id": 1})]);
    p.chain(&[json!({"sleep": "0s"}), action]);
    assert_eq!(redo_all(&p)["status"], "succeeded");
    assert_eq!(p.node(&[]).ask("GET /v1/threads", "")["lines"][0]["run_id"], "w:1");
}

#[test]
fn a_tools_redo_reuses_the_turns_that_see_the_same_and_leaves_the_thread_alone() {
    let p = Project::new();
    let model = Model::new(json!([[["judge", {"n": 2}]], "first", "second"]));
    let _model = model.serve(&p, "default", "input_price = 1000\noutput_price = 0");
    write_judge(&p, 9);
    let mut action = agent(&["judge"]);
    action["agent"]["thread"] = json!("talk");
    p.chain(&[action]);
    let usage = p.run([json!({"id": 1})]).one()["usage"].take();
    write_judge(&p, 1);
    let planned = p.belay(&["redo", "--agent", "judge", "--dry-run"]).one();
    assert_eq!(planned["downstream"]["cost"], usage["cost"].as_f64().unwrap() / 2.0);
    assert_eq!(p.belay(&["redo", "--from", "s0", "--dry-run"]).one()["cost"], usage["cost"]);

    let redone = p.belay(&["redo", "--agent", "judge", "--yes"]).one();
    assert_eq!(
        (&redone["output"]["answer"], &redone["usage"]["steps"]),
        (&json!("second"), &json!(1))
    );
    assert_eq!(p.node(&[]).ask("GET /v1/threads", "")["lines"][0]["run_id"], "w:1");
}

#[test]
fn a_redone_ticket_is_in_the_queue_once_and_keeps_its_review() {
    let p = Project::new();
    init(&p);
    // Without an id or a time, a ticket is known by its text and by when its run started.
    p.write("t.csv", "device_id,text\nP1,Pump seal is leaking oil\n");
    let run = p.belay(&["run", "maintenance", "t.csv"]).one();
    let review = |run: &Value| {
        let reply = p.belay(&["maintenance", "review", run["run_id"].as_str().unwrap()]);
        assert_eq!(reply.code, 0, "{reply:?}");
    };
    review(&run);
    let summary = || p.belay(&["maintenance", "summary"]).one()["total"]["failures"].take();
    assert_eq!(summary(), 1);
    let next_second = belay_orchestrator::now_ms() / 1000 + 1;
    until(|| belay_orchestrator::now_ms() / 1000 > next_second);

    let redone = p.belay(&["redo", "--agent", "iso14224_draft", "--yes"]).one();
    assert!(p.belay(&["maintenance", "tickets"]).lines().is_empty());
    assert_eq!(
        p.belay(&["maintenance", "tickets", "--show", "done"]).one()["run_id"],
        redone["run_id"]
    );
    review(&redone);
    assert_eq!(summary(), 1);
}

#[test]
fn the_console_previews_a_redo_starts_it_and_links_the_runs() {
    let p = Project::new();
    write_judge(&p, 9);
    p.chain(&[pass_on("judge")]);
    p.run([json!({"id": 1, "n": 1}), json!({"id": 2, "n": 2})]);
    visit(&p.node(&[]), "redo.preview_and_start", &[]);
}
