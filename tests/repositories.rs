//! A model opens only the repositories that its workflow names.

use std::process::Command;

use serde_json::{Value, json};

use crate::model::Model;
use crate::rig::{Project, assert_succeeds};

/// With the repositories `ours`, `docs` and `private`, and two more ways to call `git_open`.
fn project() -> Project {
    let p = Project::new();
    for name in ["ours", "docs", "private"] {
        p.write(&format!("{name}/README"), format!("All about {name}"));
        let mut git = Command::new("sh");
        let script = "git init && git add . && git -c user.name=T -c user.email=t@t commit -m A";
        git.args(["-c", script]).current_dir(p.path(name));
        assert_succeeds(git);
    }
    let run = json!({"command": null, "builtin": "git_open"});
    p.agent("checkout", "", json!({"run": run, "workspace": true}));
    let open = json!({"call": "git_open", "input": {"repository": "${input.repository}"}});
    let state = json!({"name": "s", "on_enter": open, "end": "succeeded", "output": "${result}"});
    let workflow = json!({"name": "look", "version": 1, "initial_state": "s", "states": [state]});
    p.write("workflows/look.yaml", workflow.to_string());
    p
}

/// Which of the calls, each a tool and a repository, show the model a README.
fn opened(p: &Project, before: &[Value], roles: Value, calls: &[(&str, &str)]) -> Vec<bool> {
    let replies = calls.iter().map(|(tool, name)| json!([[tool, {"repository": name}]]));
    p.write("belay.toml", "");
    let model = Model::new(replies.chain([json!("Done")]).collect()).serve(p, "default", "");
    let tools = ["git_open", "checkout", "look"];
    let agent = json!({"agent": {"goal": "Read", "tools": tools, "roles": roles}});
    p.chain(&[before, &[agent]].concat());
    let line = p.run([json!({"id": 1, "code": "ours"})]).one();
    assert_eq!(line["status"], "succeeded", "{line}");
    let is_shown = |turn| {
        let told = model.told(turn);
        assert!(told.contains("All about") || told.contains("Error"), "{told}");
        told.contains("All about")
    };
    (1..=calls.len()).map(is_shown).collect()
}

#[test]
fn by_any_route_only_what_the_workflow_opens_can_be_opened() {
    let p = project();
    let open = |name| json!({"call": "git_open", "input": {"repository": name}});
    let absolute = p.path("private").display().to_string();
    let calls = [
        ("git_open", "private"),
        ("git_open", &absolute),
        ("git_open", "ours/../private"),
        ("checkout", "private"),
        ("look", "private"),
        ("git_open", "./ours/"),
        ("checkout", "docs"),
        ("look", "ours"),
    ];
    assert_eq!(
        opened(&p, &[open("${input.code}"), open("docs")], json!({}), &calls),
        [false, false, false, false, false, true, true, true]
    );
}

#[test]
fn a_workflow_that_names_none_allows_none() {
    let calls = [("git_open", "ours"), ("look", "ours")];
    assert_eq!(opened(&project(), &[], json!({}), &calls), [false; 2]);
}

#[test]
fn a_role_can_name_them() {
    let limit = |schema| json!({"repository": schema});
    let limits = json!({
        "git_open": limit(json!({"enum": ["ours"]})),
        "checkout": limit(json!({"pattern": "^docs"})),
    });
    let calls = [
        ("git_open", "ours"),
        ("checkout", "docs"),
        ("checkout", "docs/../private"),
        ("look", "private"),
    ];
    assert_eq!(
        opened(&project(), &[], json!({"reader": limits}), &calls),
        [true, true, false, false]
    );
}
