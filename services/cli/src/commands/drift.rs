//! Compares the schemas in contracts with those that the types in their agents' code give.

use anyhow::{Context, Result};
use belay_authoring::check::{Diagnostic, Document, SourceFile};
use belay_node::direct_call::worker_config;
use belay_node::project::{Project, ProjectFiles};
use belay_protocol::text::one_line;
use belay_spec::Contract;
use belay_worker::WorkerConfig;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::global::Global;
use crate::output;

const AGENTS_AT_ONCE: usize = 4;
const MAX_VALUE_WIDTH: usize = 200;

/// Starts each agent with `schemas_from_code`, and reports what differs. With `fix`, it writes the
/// code's schemas into the contract instead.
pub async fn find(
    global: &Global,
    files: &ProjectFiles,
    project: &Project,
    fix: bool,
) -> Result<Vec<Diagnostic>> {
    let typed = files.definitions.contracts.iter().filter_map(|file| {
        let contract: Contract = Document::parse(file).ok()?.typed(&mut Vec::new())?;
        contract.schemas_from_code.then_some((file, contract))
    });
    let typed: Vec<_> = typed.collect();
    if typed.is_empty() {
        return Ok(Vec::new());
    }
    let worker = worker_config(&global.node, &project.settings)?;
    let asked = stream::iter(&typed).map(|(_, contract)| schemas_of(contract, project, &worker));
    let answers: Vec<_> = asked.buffered(AGENTS_AT_ONCE).collect().await;

    let mut found = Vec::new();
    for ((file, contract), answer) in typed.into_iter().zip(answers) {
        let Ok(document) = Document::parse(file) else { continue };
        let schemas = match answer {
            Ok(schemas) => schemas,
            Err(cause) => {
                let cause = format!("`{}` gave no schemas: {cause}", contract.name);
                let fix = "correct the agent, or remove this line and write the schemas by hand";
                found.push(document.diagnose("/schemas_from_code", cause, fix.to_owned()));
                continue;
            }
        };
        let mut text = file.text.clone();
        for (key, written) in
            [("input_schema", &contract.input_schema), ("output_schema", &contract.output_schema)]
        {
            let at = format!("/{key}");
            let Some((at, cause)) = first_difference(at, written, &schemas[key]) else { continue };
            match fix.then(|| with_schema(&text, key, &schemas[key])).flatten() {
                Some(fixed) => text = fixed,
                None if fix => {
                    let fix = format!("write `{key}: {}`", schemas[key]);
                    found.push(document.diagnose(&at, cause, fix));
                }
                None => {
                    let fix =
                        "run `belay check --fix` to take the code's schemas, or correct the code";
                    found.push(document.diagnose(&at, cause, fix.to_owned()));
                }
            }
        }
        if text != file.text {
            let path = global.node.project.join(&file.path);
            std::fs::write(&path, text).with_context(|| format!("writing {}", path.display()))?;
            output::note(format_args!("Wrote the code's schemas to {}.", file.path));
        }
    }
    Ok(found)
}

async fn schemas_of(
    contract: &Contract,
    project: &Project,
    worker: &WorkerConfig,
) -> Result<Value, String> {
    let said = belay_worker::probe(contract, &project.settings.for_agents(), worker).await;
    let said = said.map_err(|cause| cause.to_string())?;
    let agents = said.contracts.value().as_object().ok_or("its `ready` line has no `contracts`")?;
    // A program with one agent serves any contract that starts it.
    let only = agents.values().next().filter(|_| agents.len() == 1);
    let schemas =
        agents.get(&contract.name).or(only).ok_or("its code has no agent of that name")?;
    match &schemas["error"] {
        Value::String(cause) => Err(cause.clone()),
        _ if schemas["input_schema"].is_null() || schemas["output_schema"].is_null() => {
            Err("it lacks `input_schema` or `output_schema`".to_owned())
        }
        _ => Ok(schemas.clone()),
    }
}

/// Returns the JSON pointer at which two schemas first differ, and says how.
fn first_difference(at: String, written: &Value, coded: &Value) -> Option<(String, String)> {
    let show = |value: &Value| one_line(&value.to_string(), MAX_VALUE_WIDTH);
    let difference = match (written, coded) {
        _ if written == coded => return None,
        (Value::Object(ours), Value::Object(theirs)) => {
            let key =
                ours.keys().chain(theirs.keys()).find(|key| ours.get(*key) != theirs.get(*key))?;
            let inside = format!("{at}/{}", belay_spec::expr::pointer_token(key));
            match (ours.get(key), theirs.get(key)) {
                (Some(written), Some(coded)) => return first_difference(inside, written, coded),
                (Some(_), None) => return Some((inside, drifted(format!("no `{key}` here")))),
                (None, coded) => format!("`{key}: {}` here", show(coded?)),
            }
        }
        _ => format!("{} in place of {}", show(coded), show(written)),
    };
    Some((at, drifted(difference)))
}

fn drifted(difference: String) -> String {
    format!("the contract has drifted from the code, whose types give {difference}")
}

/// Replaces one top-level key, and leaves the rest of the file as it is, with its comments.
/// Returns None for a file that is laid out in a way that this would spoil.
fn with_schema(text: &str, key: &str, schema: &Value) -> Option<String> {
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let first = lines.iter().position(|line| line.starts_with(&format!("{key}:")))?;
    let is_a_key = |line: &&str| !line.starts_with([' ', '\t', '\r', '\n', '#', '}']);
    let length = lines[first + 1..].iter().position(is_a_key).unwrap_or(lines.len() - first - 1);
    // The comments and the empty lines at its end belong to the next key.
    let is_content = |line: &&str| !line.trim().is_empty() && !line.starts_with('#');
    let last = first + lines[first..=first + length].iter().rposition(is_content)?;
    let block = serde_saphyr::to_string(&json!({key: schema})).ok()?;
    let text = [lines[..first].concat(), block, lines[last + 1..].concat()].concat();
    let file = SourceFile { path: String::new(), text };
    let read: Value = Document::parse(&file).ok()?.typed(&mut Vec::new())?;
    (read[key] == *schema).then_some(file.text)
}
