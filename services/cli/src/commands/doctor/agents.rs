//! The checks that start a process: of models, of the sandbox, and of the project's agents.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use belay_authoring::check::{SourceFile, is_workspace_tool};
use belay_node::direct_call::DirectCall;
use belay_node::project::{self, Project};
use belay_protocol::Code;
use belay_spec::chat::MODEL_AGENT;
use belay_spec::{Contract, Runner};
use belay_worker::WorkerConfig;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::{CheckResult, Status};
use crate::global::Global;

const PROBE: &str = "belay-doctor";
const REPLY_TOKENS: u32 = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Prepares a call to a contract with this `run`, under the project's settings.
fn direct_call(global: &Global, run: Value) -> Result<DirectCall> {
    let (mut sources, _) = project::settings_only(&global.node)?;
    let contract = json!({
        "name": PROBE, "version": 1, "input_schema": {}, "output_schema": {}, "timeout": "60s",
        "workspace": run.get("builtin").is_some(), "run": run,
        "error_codes": [{"code": 110, "name": "SANDBOX_UNAVAILABLE"}],
    });
    sources
        .definitions
        .contracts
        .push(SourceFile { path: PROBE.into(), text: contract.to_string() });
    DirectCall::of(sources, &global.node, PROBE)
}

/// Asks a model for a few tokens. Only a real request shows that the address, the key, the name and
/// the account all work.
pub async fn model(name: &str, global: &Global, worker: &WorkerConfig) -> Result<CheckResult> {
    let mut direct_call =
        direct_call(global, json!({"llm": {"model": name, "prompt": "Reply with {}"}}))?;
    for model in direct_call.project.settings.models.values_mut() {
        model.fallback = None;
        model.cache = None;
        model.max_output_tokens = NonZeroU32::new(REPLY_TOKENS.min(model.longest_reply()));
    }
    let check = &format!("model {name}");
    let error = direct_call.make(worker.clone(), json!({}), None, None).await?.error;
    // Any reply will do, even one that is not the JSON that was asked for.
    let Some(error) = error.filter(|error| !error.is(Code::InvalidOutput)) else {
        return Ok(CheckResult::ok(check, "it answers"));
    };
    let fix = match () {
        () if error.is(Code::NoModel) => {
            "set its key, or correct `api_key_env`, `model` or `base_url`"
        }
        () if error.is(Code::ModelRefused) => "correct `provider` or `options`",
        () => "start its server, or correct `base_url`",
    };
    Ok(CheckResult::problem(
        check,
        error.message,
        format!("{fix} under [models.{name}] in belay.toml"),
    ))
}

/// Runs a command that does nothing, with each sandboxed tool that the project uses.
pub async fn sandbox(
    project: &Project,
    global: &Global,
    worker: &WorkerConfig,
) -> Result<Vec<CheckResult>> {
    let runners = project.catalog.contracts.values().filter_map(|contract| contract.run.as_ref());
    let used: BTreeSet<_> = runners.filter_map(|run| run.builtin.as_deref()).collect();
    let mut results = Vec::new();
    for (tool, input) in [
        ("execute_shell", json!({"command": "true"})),
        ("execute_python_code", json!({"code": "pass"})),
    ] {
        if !used.contains(tool) {
            continue;
        }
        let direct_call = direct_call(global, json!({"builtin": tool}))?;
        let found = direct_call.make(worker.clone(), input, None, None).await?;
        let fix = "see to that, or correct [sandbox] in belay.toml";
        results.push(match found.error {
            Some(error) => CheckResult::problem("sandbox", error.message, fix),
            None if found.output["exit_code"] != 0 => {
                CheckResult::problem("sandbox", format!("`{tool}` gave {}", found.output), fix)
            }
            None => CheckResult::ok("sandbox", format!("`{tool}` runs in it")),
        });
    }
    if used.iter().any(|tool| tool.starts_with("git_")) {
        results.push(match tokio::process::Command::new("git").arg("--version").output().await {
            Ok(_) => CheckResult::ok("sandbox", "git is there"),
            Err(cause) => CheckResult::problem(
                "sandbox",
                format!("git cannot be started: {cause}"),
                "install git",
            ),
        });
    }
    if results.is_empty() {
        results.push(CheckResult::ok("sandbox", "none is needed, as no tool runs commands"));
    }
    Ok(results)
}

/// Starts an agent without calling it. It returns None for one that the checks of models and of the
/// sandbox cover.
pub async fn agent(
    contract: &Contract,
    project: &Project,
    worker: &WorkerConfig,
    is_on_kafka: bool,
) -> Option<CheckResult> {
    let check = &format!("agent {}", contract.name);
    let Some(run) = &contract.run else {
        let is_called = project
            .catalog
            .plans
            .values()
            .any(|plan| plan.contracts().any(|it| it.name == contract.name));
        return Some(match is_on_kafka || !is_called {
            true => CheckResult::ok(check, "Belay does not start it"),
            false => {
                let fix = "add one, or use Kafka and serve its task topic";
                CheckResult::problem(check, "its contract has no `run`", fix)
            }
        });
    };
    if run.remote {
        return Some(CheckResult::ok(check, "remote workers run it"));
    }
    let is_a_tool = run.builtin.as_deref().is_some_and(is_workspace_tool);
    if is_a_tool || run.llm.is_some() || contract.name == MODEL_AGENT {
        return None;
    }
    let unset = unset_variables(run).join(", ");
    if let Err(cause) = belay_worker::probe(contract, &project.settings.for_agents(), worker).await
    {
        let set = if unset.is_empty() { String::new() } else { format!("set {unset}, or ") };
        let fix = format!("{set}correct the agent, or `run` in its contract");
        return Some(CheckResult::problem(check, format!("it does not start: {cause}"), fix));
    }
    if let Err(cause) = reach_service(run).await {
        return Some(CheckResult::problem(
            check,
            cause,
            "start the service, or correct `run.http.url`",
        ));
    }
    if unset.is_empty() {
        return Some(CheckResult::ok(check, "it starts"));
    }
    let cause = format!("it starts, but without {unset}, which `run.env` lists");
    Some(CheckResult {
        status: Status::Warning,
        ..CheckResult::problem(check, cause, "set what it needs")
    })
}

/// Lists the variables of `run.env` that are not set. It skips the two that Belay gives, and those
/// of built-in agents, which are optional.
fn unset_variables(run: &Runner) -> Vec<&str> {
    let listed = run.env.iter().map(String::as_str).filter(|_| run.builtin.is_none());
    let outside = listed
        .filter(|name| ![belay_worker::DATA_VARIABLE, belay_worker::KAFKA_VARIABLE].contains(name));
    outside.filter(|name| std::env::var_os(name).is_none()).collect()
}

/// Connects to an HTTP agent and sends nothing, since any request could have an effect. It skips
/// one behind a proxy, where that would show nothing.
async fn reach_service(run: &Runner) -> Result<(), String> {
    let has_proxy = run.env.iter().any(|name| name.to_lowercase().ends_with("_proxy"));
    let Some(service) = run.http.as_ref().filter(|_| !has_proxy) else { return Ok(()) };
    let url = reqwest::Url::parse(&service.url).map_err(|cause| format!("its address: {cause}"))?;
    let host = url.host_str().unwrap_or("");
    let port = url.port_or_known_default().unwrap_or(0);
    let address = format!("{host}:{port}");
    match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&address)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(cause)) => Err(format!("{address} cannot be reached: {cause}")),
        Err(_) => Err(format!("{address} does not answer")),
    }
}
