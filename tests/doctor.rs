//! `belay doctor`

use serde_json::{Value, json};

use crate::maintenance::plant;
use crate::model::Model;
use crate::rig::Project;

#[track_caller]
fn assert_found(lines: &[Value], check: &str, status: &str, words: &str) {
    let is_it = |line: &&Value| line["check"] == check && line.to_string().contains(words);
    let line = lines.iter().find(is_it).unwrap_or_else(|| panic!("{check}: {words}: {lines:#?}"));
    assert_eq!((&line["status"], line["fix"].is_string()), (&json!(status), status != "ok"));
}

#[test]
fn a_new_project_has_no_problem() {
    let reply = plant().plain(&["doctor"]);
    assert!(reply.code == 0 && reply.out.contains("agent ticket_parser: it starts"), "{reply:?}");
    assert!(!reply.out.contains("warning"), "{reply:?}");
}

#[test]
fn each_agent_is_started_and_none_is_called() {
    let p = Project::new();
    let closed = crate::listener::closed_port();
    let url = format!("http://{}/", closed.local_addr().unwrap());
    p.agent("sound", "echo", json!({"effect": "irreversible"}));
    p.agent("needy", "echo", json!({"run": {"env": ["PLANT_URL", "NOT_SET"]}}));
    p.agent("absent", "", json!({"run": {"command": ["no-such-program"]}}));
    p.agent("broken", "", json!({"run": {"command": ["python3", "-c", "import no_such_module"]}}));
    p.agent("web", "", json!({"run": {"command": null, "http": {"url": url}}}));
    p.agent("outside", "", json!({"run": null}));
    p.chain(&[json!({"call": "outside"})]);
    let reply = p.belay(&["doctor"]);
    for (check, status, words) in [
        ("agent sound", "ok", "starts"),
        ("agent needy", "warning", "without NOT_SET,"),
        ("agent absent", "problem", "no-such-program"),
        ("agent broken", "problem", "no_such_module"),
        ("agent web", "problem", "cannot be reached"),
        ("agent outside", "problem", "no `run`"),
    ] {
        assert_found(&reply.lines(), check, status, words);
    }
    assert_eq!((reply.code, p.calls().len()), (1, 0));
}

#[test]
fn each_model_is_asked_by_itself_even_in_a_project_with_mistakes() {
    let p = Project::new();
    let good = Model::new(json!(["hello"])).serve(&p, "good", "");
    let refusal = json!([{"status": "401 No", "body": {"error": "wrong key"}}]);
    let _locked = Model::new(refusal).serve(&p, "locked", "fallback = 'good'");
    let keyless = Model::new(json!(["hello"])).serve(&p, "keyless", "api_key_env = 'NOT_SET'");
    p.chain(&[json!({"call": "nobody"})]);
    let lines = p.belay(&["doctor"]).lines();
    assert_found(&lines, "project", "problem", "`nobody` has no contract");
    assert_found(&lines, "model good", "ok", "answers");
    assert_found(&lines, "model locked", "problem", "wrong key");
    assert_found(&lines, "model keyless", "problem", "set NOT_SET");
    assert_eq!((good.requests().len(), keyless.requests().len()), (1, 0));
    assert_eq!(good.requests()[0]["max_tokens"], 16);
}

#[test]
fn the_sandbox_is_tried_with_the_projects_settings() {
    let p = Project::new();
    p.chain(&[json!({"call": "execute_shell", "input": {"command": "true"}})]);
    assert_found(&p.belay(&["doctor"]).lines(), "sandbox", "ok", "execute_shell");
    p.write("belay.toml", "[sandbox]\nread_only = ['no-such-folder']");
    assert_found(&p.belay(&["doctor"]).lines(), "sandbox", "problem", "no-such-folder");
}

#[test]
fn the_brokers_topics_are_examined_and_none_is_made() {
    let p = Project::on_kafka();
    p.chain(&[json!({"sleep": "1s"})]);
    let examine = || p.plain(&["doctor", "--json"]).lines();
    (0..2).for_each(|_| assert_found(&examine(), "broker", "ok", "will create 14 topics"));
    p.create_topic("events", 2, &[("retention.ms", "1000")]);
    crate::rig::until(|| examine().iter().any(|line| line["status"] == "problem"));
    assert_found(&examine(), "broker", "problem", "retention.ms=1000");
}
