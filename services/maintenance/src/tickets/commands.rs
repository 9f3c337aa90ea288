//! `belay maintenance tickets` and `review`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use belay_cli::output::csv::Dialect;
use belay_cli::{Client, Global, output, with_client};
use belay_core::{Status, TierName};
use belay_node::{Error, ListOptions, Pagination, Purpose};
use belay_orchestrator::Until;
use belay_protocol::text::{count, one_line};
use belay_triage::History;
use serde_json::{Value, json};

use super::queue::{Queue, Shelf, State, TicketLine};
use super::review::{self, CORRECT, Correction, ReviewRequest};
use super::{Ticket, WORKFLOW, filter, is_at_rest, is_done};
use crate::cases;

const TEXT_CHARS: usize = 60;
/// The exit status of a command whose run waits for a person.
const WAITING: u8 = 3;

/// Carries out `tickets`.
pub fn list(
    global: &Global,
    shelf: Shelf,
    asset: Option<&str>,
    csv: Option<Dialect>,
) -> Result<ExitCode> {
    let history = &cases::history(global)?;
    with_client(global, None, async |client| {
        let mut tickets = Vec::new();
        let mut archived = 0;
        let mut failure = None;
        let mut pagination = Pagination::default();
        loop {
            let page = client.runs(&filter(), &pagination, &ListOptions::default()).await?;
            for run in page.lines {
                let Some(run_id) = run.line.run_id.as_deref().filter(|_| is_at_rest(&run)) else {
                    continue;
                };
                match run.line.tier {
                    None => tickets.extend(Ticket::of(
                        &run,
                        &first_input(client, run_id).await?,
                        history,
                    )),
                    Some(TierName::Archived) if is_done(run_id, history) || failure.is_some() => {
                        archived += 1
                    }
                    Some(TierName::Archived) => {
                        match read_archived(client, run_id, history).await {
                            Ok(ticket) => tickets.extend(ticket),
                            Err(cause) => {
                                archived += 1;
                                failure = Some(cause);
                            }
                        }
                    }
                    Some(TierName::Summary) => {}
                }
            }
            pagination.after = page.next;
            if pagination.after.is_none() {
                break;
            }
        }
        let left_out = count(archived, "archived ticket");
        match &failure {
            Some(cause) => output::note(format!("The list leaves out {left_out}: {cause:#}")),
            None if archived > 0 && matches!(shelf, Shelf::Done | Shelf::All) => {
                output::note(format!(
                    "The list leaves out {left_out} that nobody needs to review."
                ));
            }
            None => {}
        }
        let queue = Queue::of(tickets.iter(), asset, history);
        match csv {
            Some(dialect) => output::print(queue.csv(shelf, dialect))?,
            None if global.json => output::print_json_lines(queue.lines(shelf))?,
            None => print_table(queue.lines(shelf))?,
        }
        Ok(if failure.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    })
}

/// A list has no outputs of archived runs.
async fn read_archived(client: &Client, run_id: &str, history: &History) -> Result<Option<Ticket>> {
    Ok(Ticket::of(&client.run(run_id).await?, &first_input(client, run_id).await?, history))
}

/// Carries out `review`.
pub fn review(
    global: &Global,
    ticket: &str,
    request: &ReviewRequest,
    by: &str,
) -> Result<ExitCode> {
    let mut history = cases::history(global)?;
    let prefix = format!("{WORKFLOW}:");
    let run_id = format!("{prefix}{}", ticket.strip_prefix(&prefix).unwrap_or(ticket));
    with_client(global, Some(Purpose::Run), async |client| {
        let run = client.run(&run_id).await?;
        let input = first_input(client, &run_id).await?;
        let mut code = ExitCode::SUCCESS;
        if let Some(correction) = Correction::of((&run, &input), request, by, &history)? {
            let send = |new| async move {
                client.start(CORRECT, &new, Until::AtRest).await.map_err(Error::refused)
            };
            let status = |id: String| async move { Some(client.run(&id).await.ok()?.line.status) };
            let line = correction.start(send, status).await?;
            if line.status == Status::Queued {
                output::note(format!("The review is kept, but {}", review::hold_up(&line)));
                return Ok(WAITING.into());
            }
            history.catch_up()?;
            let hold_up = review::hold_up(&line);
            ensure!(correction.is_recorded(&line, &history), "it is not recorded, as {hold_up}");
            if line.status != Status::Succeeded {
                output::note(format!("It is recorded but not yet written back, as {hold_up}"));
                code = WAITING.into();
            }
        }
        let ticket = review::ticket(&run, &input, &history)?;
        let line = TicketLine::of(&ticket, State::of(&ticket, &history), &history);
        if global.json {
            output::print_json(&line)?
        } else {
            print_table([line].into_iter())?
        }
        Ok(code)
    })
}

/// Returns the input that a run started with, masked.
pub async fn first_input(client: &Client, run_id: &str) -> Result<Value> {
    let first = client.events(run_id, 0).await?.lines.into_iter().next();
    Ok(first.and_then(|mut event| event.fields.remove("input")).unwrap_or_default())
}

fn print_table(lines: impl Iterator<Item = TicketLine>) -> Result<()> {
    let mut table = output::table(&["TICKET", "STATE", "URGENCY", "ASSET", "MODE", "TEXT", "NOTE"]);
    for line in lines {
        let report = line.report.as_ref();
        let mode = report.and_then(|it| it.coding.iso14224.failure_mode.as_ref());
        let duplicates = Vec::from_iter(line.duplicates.iter().map(|it| it.id.as_str()));
        let notes = [
            report.filter(|it| it.needs_review).map(|_| "needs review".to_owned()),
            line.reviews.last().and_then(|it| Some(format!("by {}", it.by.as_ref()?))),
            (!duplicates.is_empty()).then(|| format!("also {}", duplicates.join(", "))),
            line.waits_for.clone(),
        ];
        let cells = [
            line.id.as_str(),
            json!(line.state).as_str().unwrap_or_default(),
            report.map_or("", |it| &it.recommendation.urgency),
            line.device_id.as_deref().unwrap_or_default(),
            mode.map_or("", |mode| &mode.code),
            &line.text,
            &Vec::from_iter(notes.into_iter().flatten()).join("; "),
        ]
        .map(|cell: &str| one_line(cell, TEXT_CHARS));
        table.add_row(cells);
    }
    if table.is_empty() {
        output::print("There is no such ticket.")
    } else {
        output::print(table.trim_fmt())
    }
}
