//! The pages whose examples use the clients, the remote worker and the TypeScript package.

use serde_json::json;

use super::in_template;
use super::page::Page;
use crate::npm_package;
use crate::rig::{Project, repository};

const DEFAULT_SERVER: &str = "127.0.0.1:7700";

#[test]
fn clients() {
    let p = Project::new();
    let mut page = in_template("docs/clients.md", "minimal", &p);
    page.shell("belay serve &", &[0]);
    page.replace(DEFAULT_SERVER, &page.server().address());
    p.write("start.py", page.take("python"));
    let python = format!("PYTHONPATH={}/sdk/python python3 -B ../start.py", repository().display());
    assert!(page.shell(&python, &[0]).contains("Ada"));
    npm_package::compile(&p, "start", &page.take("ts"));
    assert!(page.shell("node ../start.mjs", &[0]).contains("Ada"));
}

#[test]
fn remote_workers() {
    const SECRET: &str = "the-support-teams-secret";
    let p = Project::new();
    let mut page = in_template("docs/remote-workers.md", "minimal", &p);
    page.save("yaml");
    let worker = page.take("sh");
    let tokens = page.take("toml").replace('…', SECRET);
    page.write("tokens.toml", &tokens);
    page.shell("env BELAY_TOKENS_FILE=tokens.toml belay serve &", &[0]);
    let worker = worker.replace(DEFAULT_SERVER, &page.server().address());
    let mut bash = std::process::Command::new("bash");
    bash.args(["-c", &worker.replace("belay-worker", "exec python3 -B -m belay_sdk.remote")]);
    bash.env("PYTHONPATH", repository().join("sdk/python")).env("BELAY_TOKEN", SECRET);
    bash.current_dir(p.path("here"));
    let _worker = p.spawn(bash);
    assert!(page.shell("belay run hello inputs.jsonl --json", &[0]).contains("世界"));
}

#[test]
fn typescript() {
    let p = Project::new();
    let mut page = Page::open("docs/typescript.md", &p);
    npm_package::compile(&p, "support", &page.take("ts"));
    let contract = json!({"name": "support", "version": 1, "input_schema": {}, "output_schema": {}, "run": {"command": ["node", "support.mjs"]}});
    p.write("contracts/support.yaml", contract.to_string());
    p.chain(&[json!({"call": "support", "input": {"order": "A7"}})]);
    assert_eq!(p.run([json!({})]).one()["output"], json!({"reply": "Refunded 25"}));
}
