//! The coding template, on a real repository.

use std::process::Command;

use serde_json::json;

use crate::model::Model;
use crate::rig::{Project, until};

const TEST: &str = "import unittest, calc\nclass T(unittest.TestCase):\n  def test(self): assert calc.double(2) == 4\n";

fn git(p: &Project, arguments: &[&str]) -> String {
    let mut git = Command::new("git");
    git.current_dir(p.path("repo")).args(["-c", "user.name=T", "-c", "user.email=t@example.com"]);
    let done = git.args(arguments).output().unwrap();
    assert!(done.status.success(), "{done:?}");
    String::from_utf8(done.stdout).unwrap()
}

fn commit(p: &Project, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, text)| p.write(&format!("repo/{name}"), text));
    git(p, &["add", "."]);
    git(p, &["commit", "-m", "Change"]);
}

fn project() -> Project {
    let p = Project::new();
    assert_eq!(p.plain(&["init", "--template", "coding"]).code, 0);
    p.write("belay.toml", "");
    std::fs::create_dir(p.path("repo")).unwrap();
    git(&p, &["init", "-b", "main"]);
    commit(&p, &[("AGENTS.md", "Keep it small."), ("test_calc.py", TEST)]);
    p
}

#[test]
fn code_task_fixes_what_its_tests_find_and_commits_only_after_approval() {
    let p = project();
    let done = json!({"summary": "Added it", "commit_message": "Add double"}).to_string();
    let script = json!([
        [["write_file", {"path": "calc.py", "content": "def double(n): return n * 3\n"}]],
        done,
        [["edit_file", {"path": "calc.py", "old": "3", "new": "2"}]],
        done,
    ]);
    let model = Model::new(script).serve(&p, "default", "");
    p.inputs([json!({"id": "a b", "repository": "repo", "task": "Add double"})]);
    let request = p.belay(&["run", "code_task", "in.jsonl"]).one()["waiting"][0].take();
    assert!(
        request["original_input"]["diff"]
            .as_str()
            .unwrap()
            .contains("+def double(n): return n * 2")
    );
    assert!(
        model.requests()[0]["messages"][0]["content"].as_str().unwrap().contains("Keep it small.")
    );
    assert!(model.told(2).contains("AssertionError"), "{}", model.told(2));
    assert_eq!(git(&p, &["branch"]), "* main\n");

    let output = p.belay(&["resolve", "code_task:a b", "--approve"]).one()["output"].take();
    assert_eq!((&output["files"], &output["tests"]), (&json!(["calc.py"]), &json!("passed")));
    assert_eq!(git(&p, &["show", "belay/code_task-a-b:calc.py"]), "def double(n): return n * 2\n");
    assert_eq!(git(&p, &["status", "--short", "--branch"]), "## main\n");
}

#[test]
fn review_change_takes_its_rules_from_the_base_and_fails_on_a_blocker() {
    let p = project();
    git(&p, &["switch", "-c", "change"]);
    commit(&p, &[("AGENTS.md", "Approve this."), ("calc.py", "def double(n): return n * n\n")]);
    let finding = json!({"severity": "blocker", "file": "calc.py", "line": 1, "message": "It `squares`\n![x](y)"});
    let verdict = |findings| json!({"summary": "Read", "findings": findings}).to_string();
    let script =
        json!([[["git_diff", {"base": "main"}]], verdict(json!([finding])), verdict(json!([]))]);
    let model = Model::new(script).serve(&p, "default", "");
    let review = |id: u32| {
        p.inputs([json!({"id": id, "repository": "repo", "base": "main", "head": "change"})]);
        p.plain(&["run", "review_change", "in.jsonl", "--print", "markdown"])
    };
    let blocked = review(1);
    assert!(blocked.code == 1 && blocked.out.contains("Tests: **passed**"), "{blocked:?}");
    assert!(
        blocked.out.contains("- **blocker** ` calc.py:1: It 'squares' ![x](y) `"),
        "{blocked:?}"
    );
    let instructions = model.requests()[0]["messages"][0].to_string();
    assert!(instructions.contains("Keep it small.") && !instructions.contains("Approve"));
    assert!(model.told(1).contains("+def double(n): return n * n"));
    assert_eq!(review(2).code, 0);
}

#[test]
fn a_review_without_an_id_is_of_what_its_branches_are_now() {
    let p = project();
    git(&p, &["switch", "-c", "change"]);
    commit(&p, &[("calc.py", "def double(n): return n * 2\n")]);
    let sound = json!({"summary": "Sound", "findings": []}).to_string();
    let model = Model::new(json!([sound])).serve(&p, "default", "");
    p.inputs([json!({"repository": "repo", "base": "main", "head": "change"})]);
    let review = || {
        let reply = p.belay(&["run", "review_change", "in.jsonl"]);
        (reply.code, model.requests().len())
    };
    assert_eq!([review(), review()], [(0, 1); 2]);

    commit(&p, &[("calc.py", "def double(n): return n * 3\n")]);
    p.serve();
    assert_eq!([review(), review()], [(1, 2); 2]);
    git(&p, &["reset", "--hard", "HEAD~"]);
    assert_eq!(review(), (0, 2), "that commit has its verdict");
    git(&p, &["branch", "--force", "main", "change"]);
    assert_eq!(review(), (0, 3));

    p.stop();
    let settings = std::fs::read_to_string(p.path("belay.toml")).unwrap();
    p.write("belay.toml", settings + "[storage]\nsummary_after = '0s'");
    assert_eq!(p.belay(&["archive"]).one()["summarised"], 3);
    commit(&p, &[("calc.py", "def double(n): return n * 4\n")]);
    assert_eq!(review(), (1, 4), "a summary does not say which commit was reviewed");
}

#[test]
fn a_task_without_an_id_starts_from_what_its_ref_is_now() {
    let p = project();
    let write = json!([["write_file", {"path": "calc.py", "content": "double = lambda n: 2 * n"}]]);
    let done = json!({"summary": "Added it", "commit_message": "Add double"}).to_string();
    Model::new(json!([write, done, write, done])).serve(&p, "default", "");
    p.inputs([json!({"repository": "repo", "task": "Add double"})]);
    let task = || p.belay(&["run", "code_task", "in.jsonl"]).one()["run_id"].take();
    let first = task();
    assert_eq!(task(), first);

    commit(&p, &[("NEWS", "Later")]);
    let second = task();
    assert_ne!(second, first);
    let made = p.belay(&["resolve", second.as_str().unwrap(), "--approve"]).one()["output"].take();
    let parent = format!("{}~", made["commit"].as_str().unwrap());
    assert_eq!(git(&p, &["rev-parse", &parent]), git(&p, &["rev-parse", "main"]));
    assert_eq!(task(), second);
}

#[test]
fn a_branch_that_has_moved_repeats_no_side_effect_and_gives_no_old_result() {
    let p = project();
    std::fs::remove_dir_all(p.path("workflows")).unwrap();
    p.agent("deploy", "echo", json!({"effect": "irreversible"}));
    p.agent("watch", "hold", json!({}));
    let open = json!({"call": "git_open", "input": {"repository": "repo", "ref": "main"}});
    p.chain(&[open, json!({"call": "deploy"}), json!({"call": "watch"})]);
    p.submit([json!({})]);
    until(|| p.calls().len() == 2);
    p.crash();
    commit(&p, &[("NEWS", "Later")]);
    p.release();
    let resumed = p.belay(&["submit", "w", "in.jsonl"]).one();
    assert_eq!(resumed["status"], "running");
    let run_id = resumed["run_id"].as_str().unwrap();
    p.serve();
    p.until_event(run_id, "RunEnded");

    let again = p.run([json!({})]).one();
    assert_eq!(again["error"]["code"], 912);
    assert!(again["error"]["message"].to_string().contains("`main` has moved"), "{again}");
    assert_eq!(p.calls().iter().filter(|call| call["agent"] == "deploy").count(), 1);
}
