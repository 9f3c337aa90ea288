//! `belay replay`, `fork`, `diff` and `export`

use std::process::ExitCode;

use anyhow::Result;
use belay_core::ForkRequest;
use belay_core::redo::CodeHashes;
use belay_node::{Pagination, Plans, Purpose, ScanPage, project};
use belay_protocol::Json;
use belay_protocol::text::count;
use serde::Deserialize;

use super::session::with_client;
use crate::args::{Export, Fork, Replay, RunSelection};
use crate::client::Client;
use crate::global::Global;
use crate::output;
use crate::output::replays::ReplaySummary;
use crate::revisions::Revisers;

/// Compiles the project here, and hashes its agents' code. With `--server` it gives neither, since
/// a server goes by its own files.
pub(super) fn current_files(global: &Global) -> Result<(Plans, CodeHashes)> {
    if global.server.is_some() {
        return Ok(Default::default());
    }
    let project = project::load(&global.node)?;
    let code = project.code_hashes(&global.node.project);
    Ok((project.catalog.plans, code))
}

pub fn replay(global: &Global, Replay { run, choice, .. }: &Replay) -> Result<ExitCode> {
    let (plans, code) = current_files(global)?;
    let filter = choice.filter();
    let mut summary = ReplaySummary::default();
    with_client(global, None, async |client| {
        let fetch = async |pagination: &Pagination| {
            let mut page = client.replay(run.as_deref(), &filter, pagination, &plans).await?;
            page.lines.iter_mut().for_each(|line| line.compare_code(&code));
            Ok(page)
        };
        scan(choice, fetch, |lines| {
            lines.iter().for_each(|line| summary.add(line));
            if global.json {
                return output::print_json_lines(lines);
            }
            let shown = lines.iter().filter(|line| run.is_some() || !line.same);
            shown.map(output::replays::one).try_for_each(output::print)
        })
        .await?;
        match (run, global.json) {
            (Some(_), true) => {}
            (Some(_), false) => summary.code_warnings().for_each(output::note),
            (None, true) => output::note(&summary),
            (None, false) => output::print(&summary)?,
        }
        Ok(if summary.has_differences() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    })
}

pub async fn export(client: &Client, options: &Export, revisers: &Revisers) -> Result<ExitCode> {
    let Export { run, conversations, agent, choice } = options;
    let what = &belay_node::ExportOptions { conversations: *conversations, agent: agent.clone() };
    let filter = choice.filter();
    let mut exported = 0;
    let fetch = async |pagination: &Pagination| {
        let mut page = client.export(run.as_deref(), &filter, pagination, what).await?;
        for step in page.lines.iter_mut().filter(|_| !conversations) {
            revise(step, client, revisers).await?;
        }
        Ok(page)
    };
    let runs = scan(choice, fetch, |lines| {
        exported += lines.len();
        output::print_json_lines(lines)
    })
    .await?;
    let noun = if what.conversations { "conversation" } else { "step" };
    output::note(format_args!("Exported {} of {}.", count(exported, noun), count(runs, "run")));
    Ok(ExitCode::SUCCESS)
}

/// The fields of an exported step by which its corrections are found.
#[derive(Deserialize)]
struct StepOutput {
    run_id: String,
    output: Json,
}

/// Gives a step its output as it stands after people's corrections.
async fn revise(step: &mut Json, client: &Client, revisers: &Revisers) -> Result<()> {
    let StepOutput { run_id, output } = serde_json::from_str(step.text())?;
    if let Some(revised) = revisers.revise(client, &run_id, &output).await? {
        let mut fields = step.value().clone();
        fields["output"] = revised.value().clone();
        *step = fields.into();
    }
    Ok(())
}

/// Goes through the pages, and returns how many runs were read.
async fn scan<T>(
    choice: &RunSelection,
    fetch: impl AsyncFn(&Pagination) -> Result<ScanPage<T>>,
    mut take: impl FnMut(&[T]) -> Result<()>,
) -> Result<usize> {
    let mut pagination = choice.pagination();
    let mut runs = 0;
    let mut passed_over = 0;
    let mut first_cause = None;
    while pagination.limit != Some(0) {
        let page = fetch(&pagination).await?;
        take(&page.lines)?;
        runs += page.runs;
        passed_over += page.passed_over.len();
        first_cause = first_cause.or(page.passed_over.into_iter().next());
        pagination.after = page.next;
        pagination.limit = pagination.limit.map(|it| it.saturating_sub(page.runs));
        if pagination.after.is_none() {
            break;
        }
        // Reading in this process never waits, so Ctrl-C would not be heard.
        tokio::task::yield_now().await;
    }
    if let Some(cause) = first_cause {
        let runs = count(passed_over, "run");
        output::note(format_args!("Passed over {runs} without a history. The first: {cause}"));
    }
    Ok(runs - passed_over)
}

pub fn fork(global: &Global, Fork { run, id, from, patch, by }: Fork) -> Result<ExitCode> {
    // A mistake in the current files does not stop other commands to a run, but must stop a fork.
    current_files(global)?;
    with_client(global, Some(Purpose::Control), async |client| {
        let result = client.fork(&run, &ForkRequest { id, from, patch }, &by.name).await?;
        super::control::print_result(&result, global.json)
    })
}

pub async fn diff(client: &Client, a: &str, b: &str, json: bool) -> Result<ExitCode> {
    let diff = client.diff(a, b).await?;
    if json { output::print_json(&diff) } else { output::print(output::diff::list(a, b, &diff)) }?;
    Ok(ExitCode::SUCCESS)
}
