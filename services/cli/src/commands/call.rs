//! `belay call`

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use belay_node::direct_call::{self, CallOutcome, DirectCall};
use belay_node::project;
use belay_protocol::text::{one_line, printable};
use belay_spec::suggest::choose_among;
use belay_spec::{Contract, SideEffect};
use serde_json::{Value, json};

use crate::args::CallArgs;
use crate::global::Global;
use crate::output;

const CHECKPOINTS_SHOWN: usize = 20;
const WIDTH: usize = 2000;

pub async fn call(global: &Global, options: &CallArgs) -> Result<ExitCode> {
    ensure!(global.server.is_none(), "this starts the agent here; run it without --server");
    let mut sources = project::read(&global.node)?;
    let name = &options.agent;
    // An agent is tried while the workflow that will call it is half written.
    sources.definitions.workflows.clear();
    let project = project::check(&sources, &global.node)?;
    let Some(contract) =
        project.catalog.contracts.get(name).or(project.catalog.unused_builtins.get(name))
    else {
        let choices = choose_among(name, project.catalog.contracts.keys().map(String::as_str));
        bail!("there is no agent `{name}`; {choices}");
    };
    ensure!(
        contract.run.is_some(),
        "the contract of `{name}` has no `run`, so it cannot be started"
    );
    ensure!(
        contract.remote_runner().is_none(),
        "`{name}` runs on remote workers, which connect only to `belay serve`; call it from a workflow there"
    );
    let input = read_input(&options.input)?;
    if let Some(risk) = risk(contract).filter(|_| !options.yes) {
        bail!(
            "`{name}` {risk}, and this would really call it, with no run to record or undo that; add --yes if you mean it"
        );
    }

    let direct_call =
        DirectCall { allows_effects: options.yes, ..DirectCall::of(sources, &global.node, name)? };
    let worker = direct_call::worker_config(&global.node, &project.settings)?;
    let outcome =
        direct_call.make(worker, input, options.checkpoint.clone(), options.id.as_deref()).await?;
    if global.json {
        let mut line = json!(outcome);
        line["status"] = if outcome.error.is_some() { "failed" } else { "succeeded" }.into();
        output::print_json(&line)?;
    } else {
        print_outcome(&outcome, contract)?;
    }
    Ok(if outcome.error.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Parses the input. The error does not quote it, since it may be sensitive.
fn read_input(given: &str) -> Result<Value> {
    let text = if given == "-" { std::io::read_to_string(std::io::stdin())? } else { given.into() };
    belay_protocol::Json::parse(text.trim_start_matches('\u{feff}').as_bytes())
        .context("the input is not JSON; on the command line, put single quotes around it")
}

fn risk(contract: &Contract) -> Option<&'static str> {
    match contract.effect {
        SideEffect::Irreversible => Some("is irreversible"),
        SideEffect::Reversible => Some("has a side effect"),
        SideEffect::Repeatable => contract.approval.as_ref().map(|_| "needs approval"),
    }
}

/// Prints the outcome for people. Only the agent's output goes to standard output.
fn print_outcome(outcome: &CallOutcome, contract: &Contract) -> Result<()> {
    let say = |label: &str, text: &str| {
        output::note(format_args!("{label:<11}{}", one_line(text, WIDTH)))
    };
    // The message of a crash ends with the log's last lines.
    let last_words = outcome.error.iter().flat_map(|error| error.message.lines().rev());
    let repeated = outcome.log.iter().rev().zip(last_words).take_while(|(a, b)| a == b).count();
    outcome.log[..outcome.log.len() - repeated].iter().for_each(|line| say("log", line));
    let skipped = outcome.checkpoints.len().saturating_sub(CHECKPOINTS_SHOWN);
    if skipped > 0 {
        say("checkpoint", &format!("[{skipped} earlier ones are left out]"));
    }
    outcome.checkpoints[skipped..].iter().for_each(|state| say("checkpoint", &state.to_string()));
    for (label, value) in [("usage", &outcome.usage), ("returned", &outcome.raw_output)] {
        if !value.is_null() {
            say(label, &value.to_string());
        }
    }
    let Some(error) = &outcome.error else {
        return output::print(printable(&format!("{:#}", outcome.output)));
    };
    output::note(format_args!("error: {error}"));
    let declared = contract.error_codes.iter().find(|declared| declared.code == error.code);
    if let Some(advice) = declared.and_then(|declared| declared.suggested_action.as_ref()) {
        say("advice", advice);
    }
    Ok(())
}
