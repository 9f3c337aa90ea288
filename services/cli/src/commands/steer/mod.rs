//! `belay resolve`, `signal`, `cancel` and `amend`

mod effects;

use std::process::ExitCode;

use anyhow::Result;
use belay_core::{Command, RunLine, Status};
use belay_node::Purpose;
use belay_protocol::Json;
use belay_protocol::text::printable;
use belay_spec::Schema;
use belay_spec::suggest::choose_among;

use super::session::with_client;
use crate::client::Client;
use crate::global::Global;
use crate::output;
use effects::Effects;

const MAX_REMARKS: usize = 20;

pub fn steer(global: &Global, run: &str, command: Command) -> Result<ExitCode> {
    with_client(global, Some(Purpose::Steer), async |client| {
        let line = client.command(run, &command).await?;
        let code = print_line(&line, global.json)?;
        let remarks = match command.without_key() {
            _ if global.json => return Ok(code),
            _ if matches!(line.status, Status::Cancelled | Status::Failed) => {
                effects_that_stand(client, run).await
            }
            Command::Amend { patch, .. } => unknown_fields(client, run, patch).await,
            _ => return Ok(code),
        };
        // The command has done its job, whatever became of the reading after it.
        let remarks = remarks.unwrap_or_else(|error| {
            vec![format!("warning: the outcome could not be looked over: {error:#}")]
        });
        remarks.iter().take(MAX_REMARKS).for_each(|it| output::note(printable(it)));
        if remarks.len() > MAX_REMARKS {
            output::note(format_args!("and {} more", remarks.len() - MAX_REMARKS));
        }
        Ok(code)
    })
}

pub fn print_line(line: &RunLine, json: bool) -> Result<ExitCode> {
    if json { output::print_json(line) } else { output::print(output::runs::whole(line, &[])) }?;
    Ok(ExitCode::SUCCESS)
}

async fn effects_that_stand(client: &Client, run: &str) -> Result<Vec<String>> {
    let mut effects = Effects::default();
    let mut next = Some(0);
    while let Some(after_seq) = next {
        let page = client.events(run, after_seq).await?;
        page.lines.iter().for_each(|event| effects.see(&serde_json::json!(event)));
        next = page.next;
    }
    Ok(effects.standing())
}

/// A patch may add any field that `input_schema` allows, so a slip of the pen would pass unseen.
async fn unknown_fields(client: &Client, run: &str, patch: &Json) -> Result<Vec<String>> {
    let start = client.at(run, 1).await?;
    let workflow = client.workflow(&start.workflow).await?;
    let schema = workflow.input_schema.as_ref().and_then(|it| Schema::compile(it).ok());
    let given = start.context.iter().filter_map(|it| it.input.fields()).flat_map(|it| it.keys());
    let known: Vec<_> = (given.chain(&workflow.input_fields).map(String::as_str))
        .chain(schema.iter().flat_map(Schema::properties).map(|(name, _)| name))
        .collect();
    let patched = patch.value().as_object().into_iter().flatten();
    let unknown =
        patched.filter(|(name, value)| !value.is_null() && !known.contains(&name.as_str()));
    let warnings = unknown.map(|(name, _)| {
        let choices = choose_among(name, known.iter().copied());
        format!("warning: `{name}` was added, but the workflow does not name it; {choices}")
    });
    Ok(warnings.collect())
}
