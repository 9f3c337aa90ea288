//! Looking into runs, replaying, forking and exporting them, and what `sensitive` keeps out of all that.

use serde_json::{Value, json};

use crate::listener::Listener;
use crate::model::{Model, agent};
use crate::rig::{Project, each, until};
use crate::runs::pass_on;

on_both_logs!(
    a_step_shows_its_context_attempts_logs_and_the_output_that_broke_its_contract,
    runs_are_found_by_workflow_status_state_error_and_time_a_page_at_a_time,
    replay_goes_by_todays_files_and_calls_nothing,
    a_fork_outlives_a_restart_and_asks_before_it_repeats_a_payment,
    a_conversation_is_exported_as_the_model_had_it_and_a_new_prompt_is_a_difference,
    a_sensitive_value_reaches_agents_and_no_reader,
);

fn patch_workflow(p: &Project, patch: Value) {
    let mut workflow =
        serde_json::from_slice(&std::fs::read(p.path("workflows/w.yaml")).unwrap()).unwrap();
    json_patch::merge(&mut workflow, &patch);
    p.write("workflows/w.yaml", workflow.to_string());
}

fn a_step_shows_its_context_attempts_logs_and_the_output_that_broke_its_contract(p: &Project) {
    let schema = json!({"properties": {"n": {"type": "integer"}}});
    p.agent("a", "echo", json!({}));
    p.agent("b", "wrong-until:2", json!({"version": "1.2.0", "output_schema": schema}));
    p.chain(&[pass_on("a"), json!({"call": "b", "input": {"n": "${input.n}", "log": "reading"}})]);
    p.run([json!({"id": 1, "n": 5})]);

    let step = p.belay(&["show", "w:1", "--step", "s1"]).one();
    let attempts = step["attempts"].as_array().unwrap();
    assert_eq!(each(attempts, "/raw_output"), json!([{"n": "not a number"}, null]));
    assert_eq!(each(attempts, "/log"), json!([["reading 1"], ["reading 2"]]));
    assert_eq!(step["context"]["steps"], json!({"s0": {"id": 1, "n": 5}}));
    assert_eq!((&step["contract_version"], &step["output"]["n"]), (&json!("1.2.0"), &json!(5)));
    assert_eq!(step["execution_id"], p.calls()[1]["key"]);
    let shown = p.plain(&["show", "w:1", "--step", "s1"]).out;
    assert!(
        shown.contains(r#"it gave {"n":"not a number"}"#) && shown.contains("| reading 2"),
        "{shown}"
    );

    let events = p.belay(&["events", "w:1"]).lines();
    let failure = events.iter().find(|event| event["type"] == "AttemptFailed").unwrap();
    let then = p.belay(&["show", "w:1", "--at", &failure["seq"].to_string()]).one();
    assert_eq!((&then["status"], &then["state"]), (&json!("running"), &json!("s1")));
    assert_eq!(each(then["step"]["attempts"].as_array().unwrap(), "/error/code"), json!([902]));
    p.belay(&["show", "w:1", "--step", "s9"]).assert_refused("has not been in a state `s9`");
    p.belay(&["show", "w:1", "--at", "0"]).assert_refused("has events 1 to");
}

fn runs_are_found_by_workflow_status_state_error_and_time_a_page_at_a_time(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a")]);
    p.serve();
    for (id, deed) in [(1, "echo"), (2, "fail:102"), (3, "fail:102"), (4, "echo")] {
        p.run([json!({"id": id, "do": deed})]);
    }
    p.belay(&["resolve", "w:3", "--fail"]);
    p.submit([json!({"id": 5, "do": "hold"})]);
    p.until_event("w:5", "AttemptStarted");
    let at_ms = p.belay(&["events", "w:3"]).lines()[0]["at_ms"].as_i64().unwrap();
    let third = jiff::Timestamp::from_millisecond(at_ms).unwrap();
    for (options, ids) in [
        ("--workflow w".to_owned(), "12345"),
        ("--workflow other".into(), ""),
        ("--status succeeded".into(), "14"),
        ("--status running".into(), "5"),
        ("--state s0".into(), "235"),
        ("--error 102".into(), "23"),
        ("--error BROKEN --status failed".into(), "3"),
        (format!("--since {third}"), "345"),
        (format!("--until {third} --state s1"), "1"),
        ("--since 1h --limit 2".into(), "12"),
        ("--state s0 --after w:2 --limit 1".into(), "3"),
    ] {
        let found = p.belay(&[vec!["runs"], options.split(' ').collect()].concat()).lines();
        let expected: Value = ids.chars().map(|id| format!("w:{id}")).collect();
        assert_eq!(each(&found, "/run_id"), expected, "{options}");
    }
    p.belay(&["resolve", "w:2", "--output", "{}"]);
    assert_eq!(p.belay(&["runs", "--error", "102"]).one()["run_id"], "w:3");
    p.belay(&["runs", "--since", "lately"]).assert_refused("2027-05-04");
}

fn replay_goes_by_todays_files_and_calls_nothing(p: &Project) {
    let scaled = |factor| json!({"call": "a", "input": {"n": format!("${{input.n * {factor}}}")}});
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a"), scaled(1)]);
    let server = p.node(&[]);
    p.inputs((0..3).map(|n| json!({"id": n, "n": n})));
    assert_eq!(p.plain(&["run", "w", "in.jsonl"]).code, 0);
    let remote = p.plain(&["replay", "--all", "--json", "--server", &server.address()]);
    assert_eq!((remote.code, each(&remote.lines(), "/same")), (0, json!([true, true, true])));

    p.chain(&[pass_on("a"), scaled(2)]);
    let check = || {
        let changed = p.plain(&["replay", "--all", "--status", "succeeded", "--json"]);
        let mut lines = changed.lines();
        lines.sort_by_key(|line| line["run_id"].to_string());
        assert_eq!((changed.code, each(&lines, "/first_difference/now")), (1, json!([null, 2, 4])));
        assert!(changed.err.contains("2 of 3 runs would change"), "{changed:?}");
    };
    check();
    drop(server);
    check();
    assert_eq!((p.plain(&["replay", "w:0"]).code, p.calls().len()), (0, 6));
    assert!(p.plain(&["replay", "w:1"]).out.contains("w:1 differs in s1"));
    p.plain(&["replay", "w:9"]).assert_refused("there is no run `w:9`");
}

fn a_fork_outlives_a_restart_and_asks_before_it_repeats_a_payment(p: &Project) {
    let call = |agent, field: &str| json!({"call": agent, "input": {field: format!("${{input.{field}}}")}});
    p.agent("a", "echo", json!({}));
    p.agent("pay", "echo", json!({"effect": "irreversible"}));
    p.chain(&[call("a", "n"), call("pay", "sum"), call("a", "m")]);
    p.run([json!({"id": 1, "n": 1, "sum": 10, "m": 1})]);
    let before = p.belay(&["events", "w:1"]).out;

    let fork = || p.belay(&["fork", "w:1", "--id", "2", "--patch", r#"{"sum": 20}"#]).one();
    assert_eq!((&fork()["waiting"][0]["kind"], p.calls().len()), (&json!("approval"), 3));
    p.stop();
    p.belay(&["resolve", "w:2", "--approve"]);
    assert_eq!(fork()["output"], json!({"m": 1}));
    assert_eq!(each(&p.calls(), "/agent"), json!(["a", "pay", "a", "pay"]));
    assert_ne!(p.calls()[1]["key"], p.calls()[3]["key"]);
    assert_eq!(p.belay(&["events", "w:1"]).out, before);
    assert_eq!((p.belay(&["replay", "--all"]).code, p.belay(&["verify"]).code), (0, 0));

    let diff = p.belay(&["diff", "w:1", "w:2"]).one();
    assert_eq!(each(diff["differences"].as_array().unwrap(), "/state"), json!([null, "s1", "s1"]));
    let coloured = p
        .command(&["diff", "w:1", "w:2"])
        .env("CLICOLOR_FORCE", "1")
        .env_remove("NO_COLOR")
        .output();
    assert!(String::from_utf8(coloured.unwrap().stdout).unwrap().contains("\x1b[32m    + 20"));
    p.belay(&["fork", "w:1", "--id", "1"]).assert_refused("give the fork another id");
    p.belay(&["fork", "w:1", "--id", "3", "--from", "s9"]).assert_refused("has no state `s9`");
}

fn a_conversation_is_exported_as_the_model_had_it_and_a_new_prompt_is_a_difference(p: &Project) {
    let model = Model::new(json!([[["a", {"n": 1}]], "Mended", "Fine"])).serve(p, "default", "");
    let judge = |prompt| {
        let run = json!({"command": null, "llm": {"prompt": prompt}});
        p.agent("judge", "", json!({"run": run, "output_schema": {"type": "string"}}));
    };
    judge("Judge this");
    p.agent("a", "echo", json!({}));
    p.chain(&[agent(&["a"]), json!({"call": "judge", "input": {"text": "${steps.s0.answer}"}})]);
    assert_eq!(p.run([json!({"id": 1})]).one()["output"], "Fine");

    let chats = p.belay(&["export", "--conversations"]).lines();
    assert_eq!(chats.len(), 2);
    for (chat, (turn, answer)) in chats.iter().zip([(1, "Mended"), (2, "Fine")]) {
        let mut asked = model.requests()[turn]["messages"].as_array().unwrap().clone();
        // An export has text in every message, whereas a reply goes back to its model as it came.
        asked
            .iter_mut()
            .filter(|it| it["content"].is_null())
            .for_each(|it| it["content"] = json!(""));
        asked.push(json!({"role": "assistant", "content": answer}));
        assert_eq!(
            (&chat["messages"], &chat["tools"]),
            (&json!(asked), &model.requests()[turn]["tools"])
        );
    }
    let steps = p.belay(&["export", "w:1"]).lines();
    assert_eq!(each(&steps, "/agent"), json!([null, "a", "judge"]));
    assert_eq!(steps[0]["messages"], chats[0]["messages"]);

    let difference = || p.belay(&["replay", "w:1"]).one()["first_difference"].take();
    assert_eq!(difference(), Value::Null);
    judge("Judge this harshly");
    assert_eq!((&difference()["state"], &difference()["kind"]), (&json!("s1"), &json!("prompt")));
    p.agent("a", "echo", json!({"description": "Now described"}));
    assert_eq!((&difference()["state"], &difference()["kind"]), (&json!("s0"), &json!("prompt")));
    assert_eq!(model.requests().len(), 3);
}

fn a_sensitive_value_reaches_agents_and_no_reader(p: &Project) {
    let hook = Listener::new(&[("204 No Content", "")]);
    p.write("belay.toml", format!("[alerts.hook]\nkind = 'webhook'\nurl = '{}'\n", hook.url));
    let strict = json!({"properties": {"auth": {"type": "integer"}}});
    p.agent("login", "mint", json!({"sensitive": ["/session"]}));
    p.agent("use", "echo", json!({"output_schema": strict, "max_retries": 0}));
    p.agent("a", "echo", json!({}));
    let both = "Bearer ${input.token} ${steps.s0.session}";
    p.chain(&[
        json!({"call": "login", "input": {"log": "with ${input.token}"}}),
        json!({"call": "use", "input": {"auth": both}}),
        json!({"call": "a", "input": {"note": both}}),
    ]);
    let schema = json!({"properties": {"token": {"type": "string", "minLength": 9}}});
    patch_workflow(p, json!({"sensitive": ["/token"], "input_schema": schema}));
    let server = p.node(&[]);

    p.inputs([json!({"id": 1, "token": "s3cr3t-one"}), json!({"id": 2, "token": "s3cr3t"})]);
    let mut shown = String::new();
    for (command, expected) in [
        ("run w in.jsonl", "Bearer *** ***"),
        ("show w:1", "Bearer *** ***"),
        (r#"amend w:1 {"token":"s3cr3t"}"#, "shorter than 9"),
        (r#"resolve w:1 --output {"auth":"s3cr3t-one"}"#, "breaks the contract"),
        ("resolve w:1 --output {}", "Bearer *** ***"),
        (r#"fork w:1 --id 3 --patch {"token":"s3cr3t-two"}"#, "Bearer *** ***"),
        ("diff w:1 w:3", "/input/token"),
        ("runs", "Bearer *** ***"),
        ("events w:1", "with ***"),
        ("events w:3", "RunForked"),
        ("show w:1 --step s0", "minted ***"),
        ("show w:1 --at 1", "***"),
        ("export", "Bearer *** ***"),
    ] {
        let reply = p.plain(&[command.split(' ').collect(), vec!["--json"]].concat());
        let text = reply.out + &reply.err;
        assert!(text.contains(expected), "{command}: {text}");
        shown += &text;
    }
    assert_eq!(p.calls()[1]["input"]["auth"], "Bearer s3cr3t-one s3cr3t-session");
    p.chain(&[json!({"call": "login", "input": {"log": "using ${input.token}"}})]);
    shown += &p.plain(&["replay", "w:1"]).out;
    assert!(shown.contains("using ***"));

    until(|| hook.heard().len() == 2 && server.log().contains("minted ***"));
    shown += &format!("{:?}{}", hook.heard(), server.log());
    if p.is_on_kafka() {
        p.produce("w.in", &[], b"{\"id\": [], \"token\": \"s3cr3t\"}\n{\"token\": \"s3cr3t\n");
        p.produce("commands", &["-p", "0"], b"{\"version\": 1, \"run\": \"s3cr3t\"}\n");
        for (topic, count) in [("w.out", 1), ("escalations", 2), ("rejected", 4)] {
            shown += &json!(p.consume(topic, count)).to_string();
        }
        shown += &server.log();
    }
    assert!(!shown.contains("s3cr3t"), "{shown}");
}

#[test]
fn a_crash_tells_no_secret_of_an_earlier_run_and_a_table_none_of_its_cells() {
    let p = Project::new();
    p.agent("a", "echo", json!({"max_retries": 0, "run": {"pool": 1}}));
    p.chain(&[pass_on("a")]);
    let schema = json!({"properties": {"pin": {"type": "integer"}, "born": {"x-date": true}}});
    patch_workflow(&p, json!({"sensitive": ["/log", "/pin", "/born"], "input_schema": schema}));
    let both = p.run([json!({"id": 1, "log": "s3cr3t"}), json!({"id": 2, "do": "crash"})]);
    assert!(both.out.contains(r"*** 1\nabout to crash"), "{both:?}");
    p.write("in.csv", "id,pin\n3,12x45\n");
    let rejected = p.belay(&["run", "w", "in.csv"]).out;
    assert!(rejected.contains("in `pin`") && !rejected.contains("12x45"), "{rejected}");
    p.write("in.csv", "id,born\n5,03/04/1961\n");
    let note = p.belay(&["run", "w", "in.csv"]).err;
    assert!(note.contains("in `born`") && !note.contains("1961"), "{note}");
    p.write("in.csv", "id,pin\n4,4711\n");
    let table = p.plain(&["run", "w", "in.csv", "--columns", "status,input.pin"]).out;
    assert!(table.contains(r#""succeeded","***""#), "{table}");
}
