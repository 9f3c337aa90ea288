//! `belay new agent`

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use belay_node::project;
use belay_protocol::text::shell_word;
use belay_spec::chat::MODEL_AGENT;
use include_dir::{Dir, include_dir};
use serde_json::json;

use super::{init, node_agent};
use crate::args::Language;
use crate::global::Global;
use crate::output;
use crate::template::{Files, files_of};

const CONTRACT: &str = include_str!("../../../../templates/agent/contract.yaml");
const PYTHON: &str = include_str!("../../../../templates/agent/agent.py");
static PYTHON_PACKAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../sdk/python/belay_sdk");
const PACKAGE: &str = "belay_sdk";
const RUST: &str = include_str!("../../../protocol/examples/word_count.rs");
const RUST_HELPER: &str = include_str!("../../../protocol/src/agent.rs");
const RUST_MANIFEST: &str = r#"[package]
name = "agent"
version = "0.1.0"
edition = "2021"

[dependencies]
serde = { version = "1", features = ["derive"] }
serde_json = "1"

# It stands alone, even inside another Cargo workspace.
[workspace]
"#;
const FROM_CODE: &str = "# `belay check --fix` writes the two schemas from the types in the code.
schemas_from_code: true
input_schema:";
const SAMPLE_INPUT: &str = r#"'{"texts": ["pump leaks", "fan hums"]}'"#;

struct Code {
    files: Files,
    /// The project's agents share these files, so they are written only if none is there yet.
    helper: Files,
    command: Vec<String>,
    build: Option<String>,
}

pub fn agent(global: &Global, name: &str, language: Language) -> Result<ExitCode> {
    let folder = &global.node.project;
    let sources = project::read(&global.node)?;
    let is_defined = project::check(&sources, &global.node)
        .is_ok_and(|it| it.catalog.contracts.contains_key(name));
    ensure!(
        !is_defined && name != MODEL_AGENT,
        "there is already an agent `{name}`; choose another name"
    );

    let Code { mut files, helper, command, build } = code(folder, name, language);
    let contract = (CONTRACT.replacen("COMMAND", &json!(command).to_string(), 1)).replacen(
        "NAME",
        &json!(name).to_string(),
        1,
    );
    let contract = match language {
        Language::Python => contract.replacen("input_schema:", FROM_CODE, 1),
        _ => contract,
    };
    files.insert(0, (format!("contracts/{name}.yaml").into(), contract.into()));
    let paths = |files: &Files| files.iter().map(|it| it.0.display().to_string()).collect();
    let mut in_the_way: Vec<String> = paths(&files);
    in_the_way.retain(|path| folder.join(path).exists());
    ensure!(
        in_the_way.is_empty(),
        "nothing was written, as it would replace {}; choose another name",
        in_the_way.join(", ")
    );
    let mut written: Vec<String> = paths(&files);
    if helper.iter().all(|(path, _)| !folder.join(path).exists()) {
        let top = helper.first().map(|(path, _)| path.iter().take(2).collect::<PathBuf>());
        written.extend(top.map(|path| path.display().to_string()));
        files.extend(helper);
    }
    init::write(folder, &files)?;

    if global.json {
        output::print_json(&json!({"agent": name, "files": written}))?;
    } else {
        let place = folder.display().to_string();
        let enter = (place != ".").then(|| format!("cd {}", shell_word(&place)));
        let call = format!("belay call {name} {SAMPLE_INPUT}");
        let steps: Vec<_> = enter.into_iter().chain(build).chain([call]).collect();
        output::print(format_args!(
            "Wrote {}. Try:\n\n  {}",
            summary(&written).join(", "),
            steps.join("\n  ")
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Names a package's folder in place of its files.
fn summary(paths: &[String]) -> Vec<&str> {
    let mut names: Vec<_> = paths
        .iter()
        .map(|path| path.find("sdk/").map_or(&**path, |at| &path[..at + "sdk/".len()]))
        .collect();
    names.dedup();
    names
}

fn code(folder: &Path, name: &str, language: Language) -> Code {
    match language {
        Language::Python => {
            // A copy beside the agent would hide a package that is installed.
            let copy = (!is_python_module(PACKAGE))
                .then(|| files_of(&PYTHON_PACKAGE, &format!("agents/{PACKAGE}")));
            let suffix = if name == PACKAGE || is_python_module(name) { "_main" } else { "" };
            let path = format!("agents/{name}{suffix}.py");
            Code {
                files: vec![(path.clone().into(), PYTHON.into())],
                helper: copy.unwrap_or_default(),
                command: vec!["python3".to_owned(), path],
                build: None,
            }
        }
        Language::Javascript | Language::Typescript => {
            let is_typescript = matches!(language, Language::Typescript);
            if is_typescript {
                node_agent::warn_of_old_node();
            }
            let (path, files) = node_agent::files(folder, name, is_typescript);
            Code { files, helper: Vec::new(), command: vec!["node".to_owned(), path], build: None }
        }
        Language::Rust => {
            let main = RUST
                .replace("use belay_protocol::agent as belay;", "#[allow(dead_code)]\nmod belay;");
            let files = [
                ("Cargo.toml", RUST_MANIFEST),
                (".gitignore", "target/\n"),
                ("src/main.rs", &main),
                ("src/belay.rs", RUST_HELPER),
            ];
            let home = format!("agents/{name}");
            Code {
                files: files
                    .map(|(path, text)| (format!("{home}/{path}").into(), text.into()))
                    .into(),
                helper: Vec::new(),
                command: vec![format!("{home}/target/release/agent")],
                build: Some(format!(
                    "cargo build --release --manifest-path {home}/Cargo.toml --target-dir {home}/target"
                )),
            }
        }
    }
}

/// Whether Python has a module of this name. A script called `email.py` would hide that module from
/// every agent in its folder.
fn is_python_module(name: &str) -> bool {
    let question = "import sys, importlib.util as u; print(u.find_spec(sys.argv[1]) is not None)";
    let answer = Command::new("python3").args(["-I", "-c", question, name]).output();
    answer.is_ok_and(|answer| answer.stdout.starts_with(b"True"))
}
