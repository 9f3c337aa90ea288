//! The console, in a real Chromium. Each function in the Python files of `console/` is one visit.

use serde_json::{Value, json};

use crate::access::{OPERATOR, VIEWER, guarded};
use crate::control::lock_pay_and_wait;
use crate::model::{Model, agent};
use crate::rig::{Process, Project, assert_succeeds, each, python, repository, until};
use crate::runs::pass_on;

on_both_logs!(
    a_viewer_only_looks_and_an_operator_amends_approves_forks_compares_and_cancels,
    the_inbox_retries_a_whole_queue_and_a_form_keeps_what_it_is_not_asked_to_change,
    a_commands_warnings_and_what_it_did_not_undo_are_shown,
    a_models_turns_are_shown_with_their_tools_and_cost,
    a_text_is_shown_while_it_is_written,
    what_will_and_will_not_be_undone_is_said_before_and_after,
    no_answer_is_chosen_in_advance_and_a_late_one_is_told_who_was_first,
    an_approval_shows_its_group_and_deadline_and_a_member_changes_the_call,
    a_long_inbox_keeps_its_place_and_its_drafts_and_is_retried_with_true_counts,
    labels_choose_the_runs_for_a_command,
    a_live_agent_shows_its_delegates_refusals_and_steers_and_keeps_the_readers_place,
    a_calls_inner_steps_are_shown_approved_and_counted_as_side_effects,
    threads_are_listed_and_read_with_their_secrets_masked,
    work_is_paused_seen_in_its_queues_and_resumed,
    schedules_show_their_next_time_and_topics_their_trouble,
    differences_are_marked,
    a_search_shows_that_it_is_busy_and_pages_recover_from_an_outage,
    an_agent_that_answers_is_healthy_though_its_other_processes_do_not_start,
    a_chinese_browser_sees_no_english,
);

/// `name` is a file of `console/` and a function in it, as in `basics.ticket`.
pub fn visit(node: &Process, name: &str, arguments: &[&str]) {
    let (file, function) = name.split_once('.').unwrap();
    let mut command = python();
    command.arg(repository().join(format!("tests/console/{file}.py")));
    command.arg(format!("http://{}/", node.address())).arg(function).args(arguments);
    assert_succeeds(command);
}

/// Merges `more` into workflow `w`.
fn extend_workflow(p: &Project, more: Value) {
    let text = std::fs::read_to_string(p.path("workflows/w.yaml")).unwrap();
    let mut workflow = serde_json::from_str(&text).unwrap();
    json_patch::merge(&mut workflow, &more);
    p.write("workflows/w.yaml", format!("{workflow:#}"));
}

/// Starts a node, and brings a run of `w` to rest for each input.
fn node_with(p: &Project, inputs: impl IntoIterator<Item = Value>) -> Process {
    let node = p.node(&[]);
    p.inputs(inputs);
    let reply = p.plain(&["run", "w", "in.jsonl"]);
    assert!([0, 3].contains(&reply.code), "{reply:?}");
    node
}

#[test]
fn every_text_has_a_translation() {
    let p = Project::new();
    p.chain(&[json!({"wait": "go"})]);
    p.write("openapi.json", p.node(&[]).http("GET /openapi.json", "", "").1);
    let mut command = python();
    command.arg(repository().join("tests/console/texts.py")).arg(p.path("openapi.json"));
    assert_succeeds(command);
}

#[test]
fn a_ticket_is_submitted_corrected_finished_and_played_back_and_its_markup_stays_text() {
    let p = Project::new();
    p.plain(&["init"]);
    let readings = ["import-sensors", "samples/sensors/C0FFEE01.csv", "--device", "C0FFEE01"];
    assert_eq!(p.plain(&[&["maintenance"], &readings[..]].concat()).code, 0);
    visit(&p.node(&[]), "basics.ticket", &[]);
}

fn a_viewer_only_looks_and_an_operator_amends_approves_forks_compares_and_cancels(p: &Project) {
    assert_succeeds({
        let mut copy = std::process::Command::new("cp");
        copy.arg("-r").arg(repository().join("examples/booking/.")).arg(p.path(""));
        copy
    });
    let node = guarded(p, &[]);
    node.address();
    assert_eq!(p.plain(&["run", "booking", "trips.jsonl"]).code, 3);
    visit(&node, "basics.booking", &[VIEWER, OPERATOR]);
}

fn the_inbox_retries_a_whole_queue_and_a_form_keeps_what_it_is_not_asked_to_change(p: &Project) {
    p.agent("a", "down-unless:mended", json!({"max_retries": 0}));
    let schema = json!({"type": "object", "required": ["n"], "properties": {
        "n": {"type": "integer", "maximum": 5}, "ok": {"type": "boolean"}, "tags": {"type": "array"},
        "where": {"type": "object", "properties": {"line": {"enum": ["A", "B"]}}},
    }});
    p.chain(&[pass_on("a"), json!({"wait": "go", "schema": schema})]);
    let node =
        node_with(p, (1..=3).map(|id| json!({"id": id, "serial": 9_007_199_254_740_993_i64})));
    p.write("mended", "");
    visit(&node, "basics.queue", &[]);
    let output = json!({"n": 4, "ok": false, "tags": ["x"], "where": {"line": "B"}});
    assert_eq!(node.ask("GET /v1/runs/w:1", "")["output"], output);
}

fn a_commands_warnings_and_what_it_did_not_undo_are_shown(p: &Project) {
    lock_pay_and_wait(p);
    visit(&node_with(p, [json!({"id": 1})]), "basics.outcomes", &[]);
}

fn a_models_turns_are_shown_with_their_tools_and_cost(p: &Project) {
    let model = Model::new(json!([[["gauge", {"log": "<u>reading</u>"}]], "<i>worn</i>"]));
    let _model = model.serve(p, "default", "input_price = 3\noutput_price = 15");
    p.agent("gauge", "echo", json!({}));
    p.chain(&[agent(&["gauge"])]);
    visit(&node_with(p, [json!({"id": 1})]), "basics.conversation", &[]);
}

fn a_text_is_shown_while_it_is_written(p: &Project) {
    p.agent("writer", "write:1", json!({"timeout": "2m"}));
    p.chain(&[json!({"call": "writer", "input": {"pieces": ["<i>worn", "</i> ", null, "out"]}})]);
    let node = p.node(&[]);
    assert_eq!(node.http("POST /v1/workflows/w/runs", "", r#"{"id": 1}"#).0, 200);
    visit(&node, "basics.writing", &[p.path("released").to_str().unwrap()]);
}

/// A payment between reversible steps, the last of which has an undo that fails.
fn booking(p: &Project) {
    lock_pay_and_wait(p);
    p.agent("seat", "echo", json!({"effect": "reversible", "compensate": "broken"}));
    p.chain(&[
        json!({"call": "lock"}),
        json!({"call": "pay", "input": {"do": "${input.deed}"}}),
        json!({"call": "lock"}),
        json!({"call": "seat"}),
        json!({"wait": "go"}),
    ]);
}

fn what_will_and_will_not_be_undone_is_said_before_and_after(p: &Project) {
    booking(p);
    let node = p.node(&[]);
    visit(&node, "answers.undo", &[]);
    assert_eq!(p.calls().iter().filter(|call| call["agent"] == "pay").count(), 3);
    let effects = |options| node.http(&format!("GET /v1/runs/w:2/effects?{options}"), "", "").0;
    let options = ["cancel=true", "cancel=true&answer=fail", "answer=approve"];
    assert_eq!(options.map(effects), [200, 400, 409]);
    assert_eq!(node.ask("GET /v1/runs/w:2", "")["status"], "waiting");
}

fn no_answer_is_chosen_in_advance_and_a_late_one_is_told_who_was_first(p: &Project) {
    p.agent("pay", "echo", json!({"effect": "irreversible", "approval": "required"}));
    p.chain(&[pass_on("pay")]);
    visit(&p.node(&[]), "answers.approval", &[]);
}

fn an_approval_shows_its_group_and_deadline_and_a_member_changes_the_call(p: &Project) {
    let fields = json!({"amount": {"type": "number", "maximum": 5000}, "card": {"type": "string"}});
    let approval = json!({"ask": [{"group": "managers", "within": "4h"}]});
    let schema = json!({"type": "object", "properties": fields});
    p.agent(
        "pay",
        "echo",
        json!({"input_schema": schema, "sensitive": ["/card"], "approval": approval}),
    );
    p.chain(&[json!({"call": "pay", "input": {"amount": 120, "card": "hush-hush"}})]);
    let entry = |name, secret, groups| {
        format!(
            "[[token]]\nname = '{name}'\nrole = 'operator'\nsecret = '{secret}'\ngroups = {groups}\n"
        )
    };
    p.write("tokens.toml", entry("sam", VIEWER, "[]") + &entry("kim", OPERATOR, "['managers']"));
    let mut serve = p.command(&["serve", "--listen", "127.0.0.1:0"]);
    serve.env("BELAY_TOKENS_FILE", "tokens.toml");
    let node = p.spawn(serve);
    node.address();
    p.inputs([json!({"id": 1})]);
    assert_eq!(p.plain(&["run", "w", "in.jsonl"]).code, 3);
    visit(&node, "answers.groups", &[VIEWER, OPERATOR]);
    assert_eq!(each(&p.calls(), "/input"), json!([{"amount": 80, "card": "hush-hush"}]));
}

fn a_long_inbox_keeps_its_place_and_its_drafts_and_is_retried_with_true_counts(p: &Project) {
    p.agent("a", "down-unless:mended", json!({"max_retries": 0, "run": {"concurrency": 16}}));
    p.chain(&[pass_on("a")]);
    let node = node_with(p, (0..150).map(|id| json!({"id": id})));
    visit(&node, "answers.long_inbox", &[p.path("mended").to_str().unwrap()]);
    let succeeded = || node.ask("GET /v1/runs?status=succeeded", "")["lines"].take();
    until(|| succeeded().as_array().unwrap().len() == 148);
}

fn labels_choose_the_runs_for_a_command(p: &Project) {
    lock_pay_and_wait(p);
    extend_workflow(p, json!({"labels": {"site": "${input.site}"}}));
    visit(&p.node(&[]), "answers.labels", &[]);
}

fn a_live_agent_shows_its_delegates_refusals_and_steers_and_keeps_the_readers_place(p: &Project) {
    let readings: Vec<_> = (0..100).map(|n| format!("reading {n}")).collect();
    let model = Model::new(json!([
        [["wrench", {}], ["expert", {}]],
        "<i>worn</i>",
        [["gauge", {"readings": readings}]],
        [["nothing", {}]],
        "Replace it",
    ]));
    let _model = model.serve(p, "default", "input_price = 0.02\noutput_price = 0.02");
    p.agent("gauge", "echo", json!({"approval": "required"}));
    let ask = json!({"name": "ask", "on_enter": {"agent": {"goal": "Why?"}}, "end": "succeeded"});
    let expert = json!({"name": "expert", "version": 1, "initial_state": "ask", "states": [ask]});
    p.write("workflows/expert.yaml", format!("{expert:#}"));
    p.chain(&[agent(&["gauge", "expert"])]);
    visit(&p.node(&[]), "reading.live_agent", &[]);
}

fn a_calls_inner_steps_are_shown_approved_and_counted_as_side_effects(p: &Project) {
    let command = json!(["python3", repository().join("tests/console/clerk.py")]);
    p.agent("clerk", "", json!({"run": {"command": command}}));
    p.chain(&[pass_on("clerk"), json!({"wait": "go"})]);
    visit(&p.node(&[]), "reading.inner_steps", &[]);
}

fn threads_are_listed_and_read_with_their_secrets_masked(p: &Project) {
    let model = Model::answering(|_, request| {
        let last = request["messages"].as_array().unwrap().last().unwrap();
        match (last["role"].as_str(), last["content"].as_str()) {
            (Some("tool"), _) => json!("Done"),
            (_, Some(goal)) if goal.contains("asks") => json!([["pay", {}]]),
            _ => json!([["login", {}]]),
        }
    });
    let _model = model.serve(p, "default", "");
    p.agent("login", "mint", json!({"sensitive": ["/session"]}));
    p.agent("pay", "echo", json!({"approval": "required"}));
    let tools = ["login", "pay"];
    p.chain(&[
        json!({"agent": {"goal": "Goal ${input.id}", "thread": "${input.of}", "tools": tools}}),
    ]);
    let node = p.node(&[]);
    visit(&node, "reading.threads", &[]);
    for view in ["threads", "runs/w:3/threads/2"] {
        let (status, text) = node.http(&format!("GET /v1/{view}"), "", "");
        assert!(status == 200 && !text.contains("s3cr3t") && !text.contains("thread/"), "{text}");
    }
}

fn work_is_paused_seen_in_its_queues_and_resumed(p: &Project) {
    p.agent("erp", "echo", json!({"rate_limit": "50/s"}));
    p.chain(&[pass_on("erp"), json!({"wait": "go"})]);
    extend_workflow(p, json!({"key": "${input.of}"}));
    visit(&p.node(&[]), "operating.pauses", &[]);
    assert_eq!(each(&p.calls(), "/run_id"), json!(["w:1"]));
}

#[test]
fn a_subject_is_erased_after_a_look_at_its_runs() {
    let p = &Project::new();
    p.chain(&[json!({"wait": "go"})]);
    extend_workflow(p, json!({"subject": "${input.of}"}));
    visit(&p.node(&[]), "operating.erasures", &[]);
    assert_eq!(each(&p.belay(&["runs"]).lines(), "/tier"), json!(["summary", null]));
}

fn schedules_show_their_next_time_and_topics_their_trouble(p: &Project) {
    let nightly = json!({"name": "nightly", "cron": "0 2 * * *", "timezone": "Asia/Shanghai"});
    let mut triggers = vec![nightly];
    let mut topics = Vec::new();
    p.chain(&[json!({"wait": "go"})]);
    if p.is_on_kafka() {
        p.create_topic("notices", 1, &[]);
        topics = vec![p.topic("absent"), p.topic("notices")];
        triggers.push(json!({"name": "crm", "topic": topics[0]}));
        p.chain(&[json!({"publish": topics[1], "value": 1}), json!({"wait": "go"})]);
    }
    extend_workflow(p, json!({"triggers": triggers}));
    let topics: Vec<_> = topics.iter().map(String::as_str).collect();
    visit(&p.node(&[]), "operating.triggers", &topics);
}

fn differences_are_marked(p: &Project) {
    p.chain(&[json!({"wait": "go"})]);
    visit(&p.node(&[]), "reading.compare", &[]);
}

fn a_search_shows_that_it_is_busy_and_pages_recover_from_an_outage(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a")]);
    visit(&p.node(&[]), "reading.search_and_outage", &[]);
}

fn an_agent_that_answers_is_healthy_though_its_other_processes_do_not_start(p: &Project) {
    // Only the first process starts. The others fail once it has answered.
    let script = "mkdir first && exec python3 \"$0\" lonely echo
        until [ -e released ]; do sleep 0.05; done; exit 1";
    let command = json!(["sh", "-c", script, repository().join("tests/agent.py")]);
    p.agent("lonely", "echo", json!({"run": {"command": command, "pool": 2}}));
    p.agent("faraway", "echo", json!({"run": {"command": null, "remote": true}}));
    p.chain(&[pass_on("lonely")]);
    let node = node_with(p, [json!({"id": 1})]);
    p.release();
    until(|| node.log().matches("an agent did not start").count() >= 3);
    visit(&node, "reading.health", &[]);
}

fn a_chinese_browser_sees_no_english(p: &Project) {
    booking(p);
    // Each page is named with something that it shows once it has loaded.
    let pages = [
        "runs tbody",
        "runs?search=nothing .empty",
        "inbox .request",
        "run/w:1 .step",
        "run/w:2 .effects",
        "run/w:3?tab=events .events summary",
        "compare?a=w:1&b=w:3 .diff",
        "queues .card",
        "triggers .empty",
        "threads .empty",
        "redo .card .muted",
        "workflows tbody",
        "workflows/w h1",
        "agents tbody",
        "agents/pay .columns",
        "submit form",
    ];
    visit(&p.node(&[]), "chinese.tour", &pages);
}
