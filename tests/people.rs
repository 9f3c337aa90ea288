//! Approvals by groups, and commands for many runs at once.

use serde_json::{Value, json};

use crate::listener::Listener;
use crate::rig::{Process, Project, each, until};

on_both_logs!(
    an_approval_outlives_a_crash_and_goes_to_the_next_group,
    many_runs_are_answered_signalled_and_cancelled,
);

fn node_with_groups(p: &Project) -> Process {
    let entry = |group: &str| {
        let secret = format!("the-secret-of-{group}");
        format!(
            "[[token]]\nname = '{group}'\nrole = 'operator'\nsecret = '{secret}'\ngroups = ['{group}']\n"
        )
    };
    p.write("tokens.toml", ["deputies", "interns"].map(entry).concat());
    let mut command = p.command(&["serve", "--listen", "127.0.0.1:0"]);
    command.env("BELAY_TOKENS_FILE", "tokens.toml");
    p.spawn(command)
}

fn an_approval_outlives_a_crash_and_goes_to_the_next_group(p: &Project) {
    let webhook = Listener::new(&[("204 No Content", "")]);
    p.kafka_settings(&format!("[alerts.all]\nkind = 'webhook'\nurl = '{}'", webhook.url));
    let ask = json!([{"group": "managers", "within": "1s"}, {"group": "deputies"}]);
    p.agent("a", "", json!({"approval": {"when": "input.amount > 100", "ask": ask}}));
    p.chain(&[json!({"call": "a", "input": "${input}"}), json!({"wait": "go", "prompt": "Done?"})]);
    p.serve();
    assert_eq!(p.run([json!({"id": 1, "amount": 120})]).one()["waiting"][0]["kind"], "approval");
    p.crash();

    let node = node_with_groups(p);
    let has_heard = |field: &str, text: &str| webhook.heard().iter().any(|it| it.1[field] == text);
    until(|| has_heard("group", "deputies"));
    let post = |group: &str, path: &str, body: Value| {
        let login = format!("Authorization: Bearer the-secret-of-{group}\r\n");
        node.http(&format!("POST /v1/{path}"), &login, &body.to_string())
    };
    let approve = json!({"answer": "approve"});
    assert_eq!(post("interns", "runs/w:1/resolve", approve.clone()).0, 403);
    let (status, page) = post("interns", "resolve?workflow=w&yes=true", approve.clone());
    assert!(
        status == 200 && page.contains(r#""refused":"only `managers` or `deputies`"#),
        "{page}"
    );
    assert_eq!(post("deputies", "resolve?workflow=w", approve).0, 400);
    let lower = json!({"answer": {"approve_with": {"amount": 80}}});
    assert_eq!(post("deputies", "runs/w:1/resolve?wait=true", lower).0, 200);
    assert_eq!(each(&p.calls(), "/input"), json!([{"amount": 80}]));
    until(|| has_heard("prompt", "Done?"));
    assert!(has_heard("group", "managers"));
    for command in [&["replay", "w:1"][..], &["verify"]] {
        assert_eq!(p.plain(command).code, 0);
    }
}

fn many_runs_are_answered_signalled_and_cancelled(p: &Project) {
    p.agent("a", "", json!({"approval": "required"}));
    p.chain(&[json!({"wait": "go"}), json!({"call": "a"}), json!({"wait": "go"})]);
    p.run((0..6).map(|id| json!({"id": id})));
    let all = |words: &str| p.belay(&Vec::from_iter(words.split(' ').chain(["--workflow", "w"])));
    all("cancel").assert_refused("--dry-run");
    p.belay(&["cancel", "--limit", "1", "--yes"]).assert_refused("no filter");
    assert_eq!(all("signal go --dry-run").lines().len(), 6);
    let misspelt = all("signal og --yes");
    assert!(misspelt.code == 1 && misspelt.lines().iter().all(|it| it["refused"].is_string()));

    let signalled = all("signal go 7 --limit 4 --yes").lines();
    assert_eq!(each(&signalled, "/waiting/0/kind"), json!(vec!["approval"; 4]));
    let first = signalled[0]["run_id"].as_str().unwrap();
    p.belay(&["resolve", first, "--approve", "--input", r#"{"n": 1}"#]);
    assert_eq!(
        each(&all("resolve --approve --yes").lines(), "/waiting/0/signal"),
        json!(vec!["go"; 3])
    );
    assert_eq!(each(&p.calls(), "/input"), json!([{"n": 1}, {}, {}, {}]));

    // The command has finished, so the same words are a new one.
    let ended = all("signal go 7 --limit 4 --yes").lines();
    assert_eq!(each(&ended, "/output"), json!(vec![7; 4]));
    assert_eq!(each(&all("cancel --yes").lines(), "/status"), json!(vec!["cancelled"; 2]));
    assert_eq!(all("cancel --yes").lines().len(), 0);
}

#[test]
fn a_command_that_is_cut_off_and_repeated_reaches_each_of_its_runs_once() {
    let p = Project::new();
    p.chain(&vec![json!({"wait": "go"}); 3]);
    p.run((0..620).map(|id| json!({"id": id})));
    let signal = ["signal", "go", "--state", "s0", "--limit", "600", "--yes", "--json"];
    let again = ["signal", "go", "--status", "waiting", "--limit", "600", "--yes", "--json"];
    for (command, state, count) in [(signal, "s1", 600), (again, "s2", 600)] {
        // With its output closed, the command dies as it prints its first page.
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert!(!p.command(&command).stdout(writer).status().unwrap().success());
        assert_eq!(p.belay(&["runs", "--state", state]).lines().len(), 500);
        assert!(p.plain(&command).err.contains("interrupted"));
        assert_eq!(p.belay(&["runs", "--state", state]).lines().len(), count);
    }
    assert_eq!(p.belay(&["runs", "--state", "s0"]).lines().len(), 20);
}

#[test]
fn an_open_circuit_leads_no_call_around_its_approval() {
    let p = Project::new();
    let more = json!({
        "approval": {"when": "input.amount > 100"}, "fallback": ["b"], "max_retries": 0,
        "circuit_breaker": {"failures": 1, "cooldown": "1h"},
    });
    p.agent("a", "fail:101", more);
    p.agent("b", "", json!({}));
    p.chain(&[json!({"call": "a", "input": "${input}"})]);
    p.serve();
    assert_eq!(p.run([json!({"id": 1, "amount": 20})]).one()["status"], "succeeded");
    assert_eq!(p.run([json!({"id": 2, "amount": 120})]).one()["waiting"][0]["kind"], "approval");
    assert_eq!(p.belay(&["resolve", "w:2", "--approve"]).one()["status"], "succeeded");
    assert_eq!(each(&p.calls(), "/agent"), json!(["a", "b", "b"]));
}

#[test]
fn a_retry_of_many_runs_leaves_steps_in_doubt_unless_it_names_their_error() {
    let p = Project::new();
    p.agent("a", "crash", json!({"effect": "irreversible"}));
    p.chain(&[json!({"call": "a"})]);
    assert_eq!(p.run([json!({"id": 1})]).one()["waiting"][0]["error_code"], 906);
    assert_eq!(p.belay(&["resolve", "--workflow", "w", "--retry", "--yes"]).lines().len(), 0);
    assert_eq!(p.calls().len(), 1);
    assert_eq!(p.belay(&["resolve", "--error", "906", "--retry", "--yes"]).lines().len(), 1);
    assert_eq!(p.calls().len(), 2);
}
