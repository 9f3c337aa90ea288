//! People, side effects and change in flight, on both logs.

use serde_json::json;

use crate::rig::{Project, each, is_alive, until};
use crate::runs::pass_on;

on_both_logs!(
    a_failed_branch_waits_for_a_checked_answer_while_the_others_go_on,
    the_first_success_wins_and_the_loser_is_stopped_then_undone,
    the_arbiter_picks_among_the_branches_that_succeed,
    an_approval_comes_before_the_call_and_is_answered_once,
    an_irreversible_step_is_never_started_again_on_a_guess,
    an_orderly_stop_leaves_no_irreversible_step_in_doubt,
    cancel_ends_a_childs_process_and_undoes_newest_first,
    cancel_names_the_side_effects_that_stand,
    amend_redoes_only_what_changed_and_keeps_signals,
    amend_warns_of_a_field_that_nothing_knows,
    answers_say_what_was_not_undone_and_warn_with_secrets_masked,
    a_fork_holds_a_reservation_that_its_source_cannot_release,
    a_timer_and_a_wait_outlive_a_restart,
);

fn reversible(p: &Project, name: &str, habit: &str) {
    p.agent(name, habit, json!({"effect": "reversible", "compensate": "undo"}));
    p.agent("undo", "echo", json!({}));
}

fn a_failed_branch_waits_for_a_checked_answer_while_the_others_go_on(p: &Project) {
    p.agent("a", "echo", json!({"output_schema": {"properties": {"n": {"type": "integer"}}}}));
    let branch = |deed, optional| json!({"call": "a", "input": {"do": deed}, "optional": optional});
    p.chain(&[json!({"parallel": {
        "x": branch("fail:102", false), "y": branch("fail:102", false),
        "spare": branch("fail:102", true), "slow": branch("sleep:0.3", false),
    }})]);
    let waiting = p.run([json!({"id": 1})]).one()["waiting"].as_array().unwrap().clone();
    assert_eq!(
        (each(&waiting, "/branch"), &waiting[0]["suggested_action"]),
        (json!(["x", "y"]), &json!("Mend it"))
    );

    let answer = |branch: usize, output| {
        p.belay(&[
            "resolve",
            "w:1",
            "--request",
            waiting[branch]["request_id"].as_str().unwrap(),
            "--output",
            output,
        ])
    };
    p.belay(&["resolve", "w:1", "--retry"]).assert_refused("--request");
    answer(0, r#"{"n": "one"}"#).assert_refused("breaks the contract");
    assert_eq!(answer(0, r#"{"n": 1}"#).one()["status"], "waiting");
    answer(0, r#"{"n": 9}"#).assert_refused("not open");
    let joined = json!({"x": {"n": 1}, "y": {"n": 2}, "spare": null, "slow": {"do": "sleep:0.3"}});
    assert_eq!((answer(1, r#"{"n": 2}"#).one()["output"].clone(), p.calls().len()), (joined, 4));
}

fn the_first_success_wins_and_the_loser_is_stopped_then_undone(p: &Project) {
    reversible(p, "slow", "hold");
    p.chain(&[
        json!({"join": "any", "parallel": {"slow": pass_on("slow"), "told": {"wait": "go"}}}),
    ]);
    p.submit([json!({"id": 1})]);
    until(|| !p.calls().is_empty());
    assert_eq!(
        p.belay(&["signal", "w:1", "go", "7"]).one()["output"],
        json!({"branch": "told", "output": 7, "scores": {}})
    );
    let calls = p.calls();
    assert!(!is_alive(&calls[0]["pid"]));
    assert_eq!(
        calls[1]["input"],
        json!({"input": {"id": 1}, "output": null, "key": calls[0]["key"]})
    );
}

fn an_approval_comes_before_the_call_and_is_answered_once(p: &Project) {
    p.agent("a", "echo", json!({"approval": "required"}));
    p.chain(&[pass_on("a")]);
    assert_eq!(
        each(&p.run([json!({"id": 1}), json!({"id": 2})]).lines(), "/waiting/0/kind"),
        json!(["approval", "approval"])
    );
    p.belay(&["resolve", "w:1", "--retry"]).assert_refused("--approve");
    assert_eq!(p.belay(&["resolve", "w:1", "--reject"]).one()["error"]["code"], 907);
    p.belay(&["resolve", "w:1", "--approve"]).assert_refused("failed");
    assert_eq!(p.belay(&["resolve", "w:2", "--approve"]).one()["status"], "succeeded");
    assert_eq!(each(&p.calls(), "/run_id"), json!(["w:2"]));
}

fn an_irreversible_step_is_never_started_again_on_a_guess(p: &Project) {
    p.agent("order", "hold", json!({"effect": "irreversible"}));
    p.chain(&[pass_on("order")]);
    let lines = p
        .run([json!({"id": "busy", "do": "fail-until:2"}), json!({"id": "crash", "do": "crash"})])
        .lines();
    assert_eq!((each(&lines, "/waiting/0/error_code"), p.calls().len()), (json!([null, 906]), 3));

    p.submit([json!({"id": 1})]);
    until(|| p.calls().len() == 4);
    p.crash();
    p.release();
    assert_eq!(
        (&p.run([json!({"id": 1})]).one()["waiting"][0]["error_code"], p.calls().len()),
        (&json!(906), 4)
    );
    assert_eq!(p.belay(&["resolve", "w:1", "--retry"]).one()["status"], "succeeded");
    assert_eq!(p.calls()[3]["key"], p.calls()[4]["key"]);
}

fn cancel_ends_a_childs_process_and_undoes_newest_first(p: &Project) {
    reversible(p, "lock", "echo");
    p.agent("slow", "hold", json!({}));
    p.write(
        "workflows/child.yaml",
        "
name: child
version: 1
initial_state: lock
states:
  - {name: lock, on_enter: {call: lock, input: {room: 2}}, transitions: [{target: work}]}
  - {name: work, on_enter: {call: slow}, end: succeeded}
",
    );
    p.chain(&[json!({"call": "lock", "input": {"room": 1}}), json!({"workflow": "child"})]);
    p.submit([json!({"id": 1})]);
    until(|| p.calls().len() == 3);
    assert_eq!(p.belay(&["cancel", "w:1"]).one()["status"], "cancelled");
    assert_eq!(each(&p.calls()[3..], "/input/output/room"), json!([2, 1]));
    until(|| !is_alive(&p.calls()[2]["pid"]));
    assert_eq!(each(&p.belay(&["runs"]).lines(), "/run_id"), json!(["w:1"]));
}

fn cancel_names_the_side_effects_that_stand(p: &Project) {
    reversible(p, "lock", "echo");
    p.agent("pay", "echo", json!({"effect": "irreversible"}));
    p.chain(&[
        json!({"call": "lock"}),
        json!({"wait": "card"}),
        json!({"call": "pay", "input": {"do": "${input.deed}"}}),
        json!({"call": "lock"}),
        json!({"wait": "review"}),
    ]);
    let deeds = [("early", "echo"), ("late", "echo"), ("doubt", "crash")];
    p.run(deeds.map(|(id, deed)| json!({"id": id, "deed": deed})));
    p.belay(&["signal", "w:late", "card"]);
    p.belay(&["signal", "w:doubt", "card"]);
    let advice = p.belay(&["cancel", "w:doubt"]).one()["waiting"][0]["suggested_action"].take();
    assert!(advice.to_string().contains("will not run again"), "{advice}");
    let standing = |command: &[&str]| {
        let reply = p.plain(command);
        assert!(reply.code == 0 && reply.out.contains("cancelled"), "{reply:?}");
        reply.err.lines().filter(|it| it.contains("undone")).map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(standing(&["cancel", "w:early"]), [""; 0]);
    assert_eq!(
        standing(&["cancel", "w:late"]),
        ["not undone: `lock` in s0", "not undone: `pay` in s2"]
    );
    assert_eq!(
        standing(&["resolve", "w:doubt", "--fail"]),
        ["not undone: `pay` in s2, which may or may not have happened"]
    );
}

/// A workflow whose payment keeps its lock from being undone. After the signal `go`, a call fails.
pub fn lock_pay_and_wait(p: &Project) {
    reversible(p, "lock", "echo");
    p.agent("pay", "echo", json!({"effect": "irreversible", "sensitive": ["/card"]}));
    p.agent("broken", "fail:102", json!({}));
    p.chain(&[
        json!({"call": "lock"}),
        json!({"call": "pay", "input": {"card": "hush-hush"}}),
        json!({"wait": "go"}),
        json!({"call": "broken"}),
    ]);
}

fn answers_say_what_was_not_undone_and_warn_with_secrets_masked(p: &Project) {
    lock_pay_and_wait(p);
    let node = p.node(&[]);
    let post = |path: &str, body| node.ask(&format!("POST /v1/{path}?wait=true"), body);
    for input in [r#"{"id": 1}"#, r#"{"id": 2}"#, r#"{"id": 3}"#] {
        post("workflows/w/runs", input);
    }
    let warning = |name| {
        json!([format!("`{name}` was added, but the workflow does not name it; choose one of id")])
    };
    assert_eq!(post("runs/w:1/amend", r#"{"hush-hush": 1}"#)["warnings"], warning("***"));
    let fork = post("runs/w:2/fork", r#"{"id": "4", "patch": {"guests": 3}}"#);
    assert_eq!((&fork["run_id"], &fork["warnings"]), (&json!("w:4"), &warning("guests")));

    let remaining = json!([
        {"agent": "lock", "state": "s0", "uncertain": false},
        {"agent": "pay", "state": "s1", "uncertain": false},
    ]);
    assert_eq!(post("runs/w:1/cancel", "")["not_undone"], remaining);
    assert_eq!(node.ask("GET /v1/runs/w:1/not-undone", ""), remaining);
    let waiting = post("runs/w:2/signals/go", "");
    assert!(waiting["status"] == "waiting" && waiting.get("not_undone").is_none(), "{waiting}");
    assert_eq!(post("runs/w:2/resolve", r#"{"answer": "fail"}"#)["not_undone"], remaining);
    // The fork has made no call of its own, and its source's are not its to undo.
    assert_eq!(post("runs/w:4/cancel", "").get("not_undone"), None);

    let json = |command: &[&str]| p.plain(&[command, &["--json"]].concat()).one();
    assert_eq!(json(&["amend", "w:3", r#"{"guests": 3}"#])["warnings"], warning("guests"));
    assert_eq!(json(&["cancel", "w:3"])["not_undone"], remaining);
}

#[test]
fn a_signal_that_fails_its_run_names_the_fallback_that_had_the_side_effect() {
    let p = Project::new();
    let contract = json!({"effect": "irreversible", "max_retries": 0, "fallback": ["post"]});
    p.agent("mail", "fail:101", contract);
    p.agent("post", "echo", json!({"effect": "irreversible"}));
    p.chain(&[json!({"call": "mail"}), json!({"wait": "go"})]);
    let workflow = std::fs::read_to_string(p.path("workflows/w.yaml")).unwrap();
    p.write("workflows/w.yaml", workflow.replace("succeeded", "failed"));
    p.run([json!({"id": 1})]);
    assert_eq!(each(&p.calls(), "/agent"), json!(["mail", "post"]));
    let answer = p.node(&[]).ask("POST /v1/runs/w:1/signals/go?wait=true", "");
    assert_eq!(answer["not_undone"], json!([{"agent": "post", "state": "s0", "uncertain": false}]));
}

fn a_fork_holds_a_reservation_that_its_source_cannot_release(p: &Project) {
    reversible(p, "lock", "echo");
    p.chain(&[json!({"call": "lock"}), json!({"wait": "go"})]);
    p.run([json!({"id": 1})]);
    assert_eq!(p.belay(&["fork", "w:1", "--id", "2"]).one()["status"], "waiting");
    assert_eq!(p.belay(&["cancel", "w:1"]).one()["status"], "cancelled");
    let [source, fork, undo] = &p.calls()[..] else { panic!("{:?}", p.calls()) };
    assert!(undo["input"]["key"] == source["key"] && fork["key"] != source["key"]);
}

fn amend_warns_of_a_field_that_nothing_knows(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"wait": "go"}), json!({"call": "a", "input": {"day": "${input.day}"}})]);
    p.run([json!({"id": 1, "nights": 2})]);
    p.plain(&["amend", "w:1", r#"{"nigths": 3}"#]).assert_refused("did you mean `nights`?");
    let reply = p.plain(&["amend", "w:1", r#"{"guests": 3, "nights": 4, "day": 5}"#]);
    let warnings: Vec<_> = reply.err.lines().filter(|it| it.starts_with("warning")).collect();
    assert!(reply.code == 0 && warnings.len() == 1, "{reply:?}");
    assert!(warnings[0].contains("`guests`"));
}

fn amend_redoes_only_what_changed_and_keeps_signals(p: &Project) {
    reversible(p, "lock", "echo");
    p.agent("search", "echo", json!({}));
    p.agent("pay", "echo", json!({"effect": "irreversible"}));
    p.chain(&[
        json!({"call": "lock", "input": {"day": "${input.day}"}}),
        json!({"call": "search", "input": {"city": "${input.city}"}}),
        json!({"wait": "card"}),
        json!({"wait": "confirm"}),
        json!({"call": "pay"}),
        json!({"wait": "review"}),
    ]);
    p.run([json!({"id": 1, "day": 1, "city": "北京"})]);
    p.belay(&["signal", "w:1", "card"]);
    assert_eq!(
        p.belay(&["amend", "w:1", r#"{"day": 2}"#]).one()["waiting"][0]["signal"],
        "confirm"
    );
    p.belay(&["signal", "w:1", "confirm"]);
    p.belay(&["amend", "w:1", r#"{"day": 3}"#]).assert_refused("irreversible `pay`");
    assert_eq!(p.belay(&["amend", "w:1", r#"{"note": "unused"}"#]).one()["status"], "waiting");
    assert_eq!(each(&p.calls(), "/agent"), json!(["lock", "search", "undo", "lock", "pay"]));
    assert_ne!(p.calls()[0]["key"], p.calls()[3]["key"]);
}

fn a_timer_and_a_wait_outlive_a_restart(p: &Project) {
    p.chain(&[json!({"sleep": "2s"}), json!({"wait": "go", "schema": {"type": "integer"}})]);
    p.submit([json!({"id": 1})]);
    p.stop();
    assert_eq!(p.run([json!({"id": 1})]).one()["waiting"][0]["kind"], "signal");
    let events = p.belay(&["events", "w:1"]).lines();
    let sleep = &events[2];
    let woke = &events[3];
    assert!(
        woke["type"] == "StepSucceeded"
            && woke["at_ms"].as_i64() >= sleep["work"]["Sleep"]["due_ms"].as_i64()
    );

    p.belay(&["signal", "w:1", "og"]).assert_refused("did you mean `go`?");
    p.belay(&["signal", "w:1", "go", "\"text\""]).assert_refused("integer");
    assert_eq!(p.belay(&["signal", "w:1", "go", "5"]).one()["output"], 5);
}

fn an_orderly_stop_leaves_no_irreversible_step_in_doubt(p: &Project) {
    p.agent("order", "echo", json!({"effect": "irreversible"}));
    p.chain(&[pass_on("order")]);
    let records = || (0..150).map(|id| json!({"id": id}));
    p.submit(records());
    until(|| !p.calls().is_empty());
    p.stop();
    assert_eq!((p.run(records()).code, p.calls().len()), (0, 150));
}

fn the_arbiter_picks_among_the_branches_that_succeed(p: &Project) {
    p.agent(
        "a",
        "echo",
        json!({"arbitration_rules": [
            {"name": "fit", "type": "float", "min": 0, "max": 1, "weight": 3},
            {"name": "age", "type": "integer", "prefer": "lower"},
        ]}),
    );
    let offer =
        |fit, age, deed| json!({"call": "a", "input": {"fit": fit, "age": age, "do": deed}});
    let branches = json!({"old": offer(0.75, 9, "echo"), "new": offer(0.5, 1, "echo"), "down": offer(1.0, 0, "fail:102")});
    p.chain(&[json!({"join": "best", "parallel": branches})]);
    let picked = p.run([json!({"id": 1})]).one()["output"].clone();
    assert_eq!(
        (&picked["branch"], &picked["scores"]),
        (&json!("new"), &json!({"old": 0.5625, "new": 0.625}))
    );
}
