//! `belay erase`

use std::process::ExitCode;

use anyhow::Result;
use belay_core::erasure::{Erasure, ErasureStatus, subject_hash};
use belay_node::{Pagination, Purpose};
use belay_protocol::text::count;

use super::printer::EXIT_SOME_WAITING;
use super::session::with_client;
use crate::args::Erase;
use crate::client::Client;
use crate::global::Global;
use crate::output;

const NO_RUN: &str = "No run has this subject. Check the value, and that its workflow had a `subject` \
    when the run started.";

pub fn erase(global: &Global, options: &Erase) -> Result<ExitCode> {
    let hash = options.subject.as_deref().map(subject_hash);
    let purpose = options.yes.then_some(Purpose::Control);
    with_client(global, purpose, async |client| match &options.subject {
        Some(subject) if options.yes => {
            report(&client.erase(subject, &options.by.name).await?, global.json)
        }
        Some(subject) if options.dry_run => preview(client, subject, global.json).await,
        _ => list(client, hash.as_deref(), global.json).await,
    })
}

async fn preview(client: &Client, subject: &str, json: bool) -> Result<ExitCode> {
    let mut pagination = Pagination::default();
    let mut runs = 0;
    loop {
        let page = client.runs_to_erase(subject, &pagination).await?;
        runs += page.lines.len();
        output::runs::print_list(&page.lines, json)?;
        pagination.after = page.next;
        if pagination.after.is_none() {
            break;
        }
    }
    match runs {
        0 => output::note(NO_RUN),
        _ => output::note(format_args!(
            "With --yes, {} would be erased. Any that has not ended is cancelled first.",
            count(runs, "run")
        )),
    }
    Ok(ExitCode::SUCCESS)
}

fn report(erasure: &Erasure, json: bool) -> Result<ExitCode> {
    let is_done = erasure.status == ErasureStatus::Done;
    if json {
        output::print_json(erasure)?;
    } else {
        let so_far = if is_done { "" } else { " so far" };
        output::print(format_args!("Erased {}{so_far}.", count(erasure.runs, "run")))?;
    }
    if is_done && erasure.runs == 0 {
        output::note(NO_RUN);
    }
    for run_id in &erasure.waiting_for {
        output::note(format_args!("Run `{run_id}` cannot end by itself; `belay show` says why."));
    }
    erasure.problem.iter().for_each(|problem| output::note(format_args!("warning: {problem}")));
    if is_done {
        return Ok(ExitCode::SUCCESS);
    }
    output::note(
        "The erasure goes on while Belay runs, and `belay erase --list` shows when it is done.",
    );
    Ok(EXIT_SOME_WAITING.into())
}

async fn list(client: &Client, hash: Option<&str>, json: bool) -> Result<ExitCode> {
    let mut erasures = client.erasures().await?;
    erasures.retain(|erasure| hash.is_none_or(|hash| hash == erasure.request.subject_hash));
    if json {
        output::print_json_lines(&erasures)?;
    } else if erasures.is_empty() {
        output::note("Nothing has been erased.");
    } else {
        output::print(output::erasures::list(&erasures))?;
    }
    Ok(ExitCode::SUCCESS)
}
