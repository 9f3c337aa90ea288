//! `belay resolve`, `signal`, `cancel` and `amend`

use std::process::ExitCode;

use anyhow::{Result, bail};
use belay_core::Command;
use belay_core::history::RemainingEffect;
use belay_node::{CommandResult, Purpose};

use super::session::with_client;
use crate::args::Many;
use crate::global::Global;
use crate::output;

const MAX_EFFECTS_SHOWN: usize = 20;

/// Sends a command to the run that is named, or else to those that the filters choose.
pub fn send_to(
    global: &Global,
    run: Option<String>,
    many: &Many,
    command: Command,
) -> Result<ExitCode> {
    match (run, many.is_used()) {
        (Some(run), false) => send(global, &run, command),
        (None, true) => super::bulk::send(global, many, &command),
        (Some(_), true) => bail!("give either a run, or filters with --dry-run or --yes"),
        (None, false) => bail!("name a run, or choose runs with filters such as --workflow"),
    }
}

/// Sends a command to a run, and prints the run once it is at rest.
pub fn send(global: &Global, run: &str, command: Command) -> Result<ExitCode> {
    with_client(global, Some(Purpose::Control), async |client| {
        print_result(&client.command(run, &command).await?, global.json)
    })
}

/// Prints the run's line. For people, what was not undone and the warnings go to standard error.
pub fn print_result(result: &CommandResult, json: bool) -> Result<ExitCode> {
    if json {
        output::print_json(result)?;
        return Ok(ExitCode::SUCCESS);
    }
    let CommandResult { line, not_undone, warnings } = result;
    output::print(output::runs::whole(line, &[]))?;
    for RemainingEffect { agent, state, uncertain } in not_undone.iter().take(MAX_EFFECTS_SHOWN) {
        let doubt = if *uncertain { ", which may or may not have happened" } else { "" };
        output::note(format_args!("not undone: `{agent}` in {state}{doubt}"));
    }
    if not_undone.len() > MAX_EFFECTS_SHOWN {
        output::note(format_args!("and {} more", not_undone.len() - MAX_EFFECTS_SHOWN));
    }
    warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
    Ok(ExitCode::SUCCESS)
}
