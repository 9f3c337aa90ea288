//! Writes a contract for each tool of an MCP server. From then on its schemas and descriptions are
//! the project's own, which the server cannot change behind anyone's back.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use belay_authoring::check::is_workspace_tool;
use belay_bridges::mcp::{Listing, TOOL_ERROR, list_tools};
use belay_spec::suggest::choose_among;
use belay_spec::{Label, McpRunner, SessionScope};
use serde_json::{Value, json};

use crate::args::McpImport;
use crate::global::Global;
use crate::output;

const MAX_NAME_CHARS: usize = 64;

/// Carries out `belay mcp import`. It writes nothing if any file would be replaced.
pub async fn import(global: &Global, options: &McpImport) -> Result<ExitCode> {
    // The server's command is to mean now what it will mean to a worker.
    std::env::set_current_dir(&global.node.project)
        .with_context(|| format!("there is no folder {}", global.node.project.display()))?;
    let mut server = McpRunner {
        command: options.command.iter().cloned().map(Label).collect(),
        url: options.url.clone(),
        headers_env: options.header_env.iter().cloned().collect(),
        ..McpRunner::default()
    };
    ensure!(
        server.url.iter().all(|url| !url.contains("${")),
        "`${{…}}` in --url would be sent as it stands; write the address out, or give --header-env"
    );
    let listed = options.env.iter().map(String::as_str);
    let variables: Vec<_> = belay_worker::ALWAYS_PASSED.into_iter().chain(listed).collect();
    let Listing { mut tools, is_stateless } = list_tools(&server, &variables).await?;
    if is_stateless {
        server.session = SessionScope::Shared;
    }
    let name_of = |tool: &Value| tool["name"].as_str().unwrap_or("").to_owned();
    let names: Vec<_> = tools.iter().map(name_of).collect();
    for wanted in &options.tools {
        let choices = choose_among(wanted, names.iter().map(String::as_str));
        ensure!(names.contains(wanted), "the server has no tool `{wanted}`; {choices}");
    }
    tools.retain(|tool| options.tools.is_empty() || options.tools.contains(&name_of(tool)));

    let mut files: Vec<(String, Value)> = Vec::new();
    for tool in &tools {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let name: String = (options.prefix.clone() + &name_of(tool))
            .chars()
            .map(plain)
            .take(MAX_NAME_CHARS)
            .collect();
        ensure!(
            !is_workspace_tool(&name),
            "`{name}` would take the place of the sandboxed built-in; give --prefix"
        );
        let path = format!("contracts/{name}.yaml");
        ensure!(
            !std::path::Path::new(&path).exists() && files.iter().all(|(other, _)| *other != path),
            "nothing was written, as it would replace {path}; remove that, or give --prefix or --tools"
        );
        files.push((path, contract(&name, tool, &server, &options.env)));
    }
    std::fs::create_dir_all("contracts").context("contracts/ cannot be made")?;
    for (path, contract) in &files {
        let head = "# yaml-language-server: $schema=../schemas/contract.schema.json\n";
        std::fs::write(path, format!("{head}{}", serde_saphyr::to_string(contract)?))
            .with_context(|| format!("{path} cannot be written"))?;
        let effect = contract["effect"].as_str().unwrap_or("");
        match global.json {
            true => output::print_json(&json!({"file": path, "effect": effect}))?,
            false => output::print(format_args!("{path} ({effect})"))?,
        }
    }
    if !global.json {
        output::note("Read each one: its `effect` and description are only the server's word.");
    }
    Ok(ExitCode::SUCCESS)
}

fn contract(name: &str, tool: &Value, server: &McpRunner, env: &[String]) -> Value {
    // Unless the server says otherwise, a call may do harm if it is made twice.
    let is_safe =
        ["readOnlyHint", "idempotentHint"].iter().any(|hint| tool["annotations"][hint] == true);
    let mut mcp =
        json!(McpRunner { tool: tool["name"].as_str().map(str::to_owned), ..server.clone() });
    let is_unused = |value: &Value| [json!(null), json!([]), json!({})].contains(value);
    mcp.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !is_unused(value)));
    json!({
        "name": name,
        "version": 1,
        "description": tool["description"].as_str().unwrap_or(name),
        "input_schema": tool["inputSchema"],
        "output_schema": tool.get("outputSchema").unwrap_or(&json!({})),
        "error_codes": [{"code": TOOL_ERROR, "name": "TOOL_ERROR"}],
        "effect": if is_safe { "repeatable" } else { "irreversible" },
        "run": {"mcp": mcp, "env": env, "pool": 1},
    })
}
