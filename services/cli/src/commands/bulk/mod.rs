//! `belay resolve`, `signal` and `cancel`, with a filter in place of a run

mod journal;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use belay_core::{Command, Status};
use belay_node::{BulkLine, BulkOptions, Purpose, Selection};
use belay_orchestrator::Until;
use belay_protocol::text::one_line;

use super::session::with_client;
use crate::args::Many;
use crate::client::Client;
use crate::global::Global;
use crate::output;
use journal::{Intent, Journal};

#[derive(Default)]
struct Tally {
    runs: usize,
    refused: usize,
}

/// Sends a command to each run that the filter chooses, and prints a line for each.
pub fn send(global: &Global, many: &Many, command: &Command) -> Result<ExitCode> {
    let Many { runs, dry_run, yes } = many;
    ensure!(*dry_run || *yes, "add --dry-run to list the runs, or --yes to go ahead");
    let options =
        BulkOptions { search: runs.search.clone(), through: None, dry_run: *dry_run, yes: *yes };
    let selection =
        Selection { filter: runs.choice.filter(), pagination: runs.choice.pagination(), options };
    selection.check(command)?;
    with_client(global, yes.then_some(Purpose::Control), async |client| {
        let tally = match yes {
            true => {
                let journal = Journal::of(global, &selection, command, many)?;
                carry_out(client, &journal, selection, command, global.json).await?
            }
            false => print_all(client, selection, command, global.json).await?,
        };
        if !global.json {
            output::note(tally.summary(*dry_run));
        }
        Ok(if tally.refused > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    })
}

/// Fixes the key and the range of runs on disk first, so that a repeat after a crash sends no run
/// the command twice, and reaches no run that the first try would have left alone.
async fn carry_out(
    client: &Client,
    journal: &Journal,
    mut selection: Selection,
    command: &Command,
    json: bool,
) -> Result<Tally> {
    let intent = match journal.read()? {
        Some(intent) => {
            output::note("This command was interrupted before, and goes on with the same runs.");
            intent
        }
        None => {
            let Some((first, last)) = first_and_last(client, selection.clone(), command).await?
            else {
                return Ok(Tally::default());
            };
            let intent = Intent::new(&selection, &client.run(&first).await?, last);
            journal.write(&intent)?;
            intent
        }
    };
    intent.narrow(&mut selection);
    let keyed = match command {
        Command::Keyed { .. } => command.clone(),
        _ => command.clone().with_key(Some(intent.key)),
    };
    let tally = print_all(client, selection, &keyed, json).await?;
    journal.remove()?;
    Ok(tally)
}

/// Finds the ids at both ends of the runs that the command is for now.
async fn first_and_last(
    client: &Client,
    mut selection: Selection,
    command: &Command,
) -> Result<Option<(String, String)>> {
    selection.options = BulkOptions { dry_run: true, yes: false, ..selection.options };
    let mut first = None;
    let mut last = None;
    for_each_line(client, selection, command, |line| {
        last = line.result.line.run_id;
        first = first.take().or_else(|| last.clone());
        Ok(())
    })
    .await?;
    Ok(first.zip(last))
}

async fn print_all(
    client: &Client,
    selection: Selection,
    command: &Command,
    json: bool,
) -> Result<Tally> {
    let mut tally = Tally::default();
    for_each_line(client, selection, command, |line| {
        tally.runs += 1;
        tally.refused += usize::from(line.refused.is_some());
        if json { output::print_json(&line) } else { output::print(row(&line)) }
    })
    .await?;
    Ok(tally)
}

async fn for_each_line(
    client: &Client,
    mut selection: Selection,
    command: &Command,
    mut take: impl FnMut(BulkLine) -> Result<()>,
) -> Result<()> {
    let mut until = Until::AtRest;
    while selection.pagination.limit != Some(0) {
        let page = client.command_many(&selection, command, until).await?;
        let pagination = &mut selection.pagination;
        pagination.limit = pagination.limit.map(|limit| limit.saturating_sub(page.lines.len()));
        // These runs take long, so waiting for more of them would only hold up the rest.
        let is_slow =
            |it: &BulkLine| it.refused.is_none() && it.result.line.status == Status::Running;
        if page.lines.iter().any(is_slow) {
            until = Until::Durable;
        }
        page.lines.into_iter().try_for_each(&mut take)?;
        pagination.after = page.next;
        if pagination.after.is_none() {
            break;
        }
    }
    Ok(())
}

fn row(BulkLine { result, refused }: &BulkLine) -> String {
    let mut row = output::runs::row(&result.line);
    if let Some(cause) = refused {
        row += &format!("\n  refused: {}", one_line(cause, usize::MAX));
    }
    let agents: Vec<_> = result.not_undone.iter().map(|effect| effect.agent.as_str()).collect();
    if !agents.is_empty() {
        row += &format!("\n  not undone: {}", agents.join(", "));
    }
    row
}

impl Tally {
    fn summary(&self, is_dry_run: bool) -> String {
        let Self { runs, refused } = self;
        match runs {
            0 => "No run that matches can take this command.".to_owned(),
            _ if is_dry_run => format!("{runs} would get this command. Use --yes to send it."),
            _ => format!("{} took this command, {refused} refused it.", runs - refused),
        }
    }
}
