//! `belay redo`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use belay_core::Status;
use belay_core::redo::JOB_LABEL;
use belay_node::{ListOptions, NewRedo, Pagination, Purpose, RedoJob, RedoResult, RedoStatus};
use belay_orchestrator::{Until, unique_id};
use belay_protocol::text::count;
use belay_store::{Filter, LabelSelector};
use indicatif::{ProgressBar, ProgressFinish};

use super::history::current_files;
use super::printer::{EXIT_SOME_WAITING, Outcome, Printer, Style};
use super::session::with_client;
use crate::args::Redo;
use crate::client::Client;
use crate::global::Global;
use crate::output;
use crate::output::redo::RedoSummary;

const POLL_EVERY: Duration = Duration::from_millis(100);
const MAX_CAUSES_SHOWN: usize = 5;

pub fn redo(global: &Global, options: &Redo) -> Result<ExitCode> {
    let json = global.json;
    let by = &options.by.name;
    match options {
        Redo { dry_run: true, .. } => dry_run(global, options),
        Redo { yes: true, .. } => {
            let times = options.runs.choice.typed_times().map(Option::unwrap_or_default);
            let new = NewRedo {
                selection: options.selection(),
                pagination: options.runs.choice.pagination(),
                times: Some(times.join(" ")),
                key: Some(options.key.text.clone().unwrap_or_else(unique_id)),
                by: by.clone(),
            };
            with_client(global, Some(Purpose::Run), async |client| {
                follow(client, client.start_redo(&new).await?, json).await
            })
        }
        Redo { resume: Some(id), .. } => with_client(global, Some(Purpose::Run), async |client| {
            follow(client, client.set_redo_running(id, true, by).await?, json).await
        }),
        Redo { stop: Some(id), .. } => {
            with_client(global, Some(Purpose::Control), async |client| {
                let result = client.set_redo_running(id, false, by).await?;
                print_jobs(&[result.job], json)
            })
        }
        Redo { jobs: true, .. } => {
            with_client(global, None, async |client| print_jobs(&client.redo_jobs().await?, json))
        }
        _ => bail!("add --dry-run to list the runs and what they would cost, or --yes to go ahead"),
    }
}

fn print_jobs(jobs: &[RedoJob], json: bool) -> Result<ExitCode> {
    match jobs {
        _ if json => output::print_json_lines(jobs)?,
        [] => output::note("There is no redo job."),
        _ => output::print(output::redo::jobs(jobs))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn dry_run(global: &Global, options: &Redo) -> Result<ExitCode> {
    let (plans, code) = current_files(global)?;
    let selection = options.selection();
    let mut pagination = options.runs.choice.pagination();
    let limit = pagination.limit.take().unwrap_or(usize::MAX);
    with_client(global, None, async |client| {
        let mut summary = RedoSummary::default();
        let mut passed_over = 0;
        let mut causes = Vec::new();
        loop {
            let mut page = client.preview_redo(&selection, &pagination, &plans, &code).await?;
            page.lines.truncate(limit - summary.runs);
            page.lines.iter().for_each(|line| summary.add(line));
            summary.examined += page.runs;
            passed_over += page.passed_over.len();
            causes.extend(page.passed_over.into_iter().take(MAX_CAUSES_SHOWN - causes.len()));
            match global.json {
                true => output::print_json_lines(&page.lines)?,
                false => page.lines.iter().map(output::redo::row).try_for_each(output::print)?,
            }
            pagination.after = page.next;
            if pagination.after.is_none() || summary.runs == limit {
                break;
            }
            // Reading in this process never waits, so Ctrl-C would not be heard.
            tokio::task::yield_now().await;
        }
        if global.json {
            output::note(&summary)
        } else {
            output::print(&summary)?
        }
        note_passed_over(passed_over, &causes);
        if summary.runs == 0 && selection.target == Default::default() {
            output::note("After a change to an agent's code alone, add --agent NAME.");
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn note_passed_over(runs: usize, causes: &[String]) {
    if runs > 0 {
        output::note(format_args!("Passed over {}:", count(runs, "run")));
    }
    causes.iter().take(MAX_CAUSES_SHOWN).for_each(|cause| output::note(format_args!("  {cause}")));
    if runs > MAX_CAUSES_SHOWN {
        output::note(format_args!("  and {} more", runs - MAX_CAUSES_SHOWN));
    }
}

/// Shows a job's progress until it is done or stopped, and then prints the lines of its runs.
async fn follow(client: &Client, result: RedoResult, json: bool) -> Result<ExitCode> {
    let RedoResult { mut job, is_in_effect } = result;
    let id = job.id.clone();
    if !is_in_effect {
        output::note(format_args!(
            "Job {id} is recorded, and begins once a `belay serve` reads it."
        ));
        return Ok(EXIT_SOME_WAITING.into());
    }
    output::note(format_args!("This is job {id}. To stop it: belay redo --stop {id}"));
    let progress = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    while job.status == RedoStatus::Running {
        tokio::time::sleep(POLL_EVERY).await;
        let latest = client.redo_job(&id).await?;
        let is_news = latest.problem != job.problem && latest.status == RedoStatus::Running;
        if let Some(problem) = latest.problem.as_ref().filter(|_| is_news) {
            progress.suspend(|| output::note(format_args!("warning: it keeps trying: {problem}")));
        }
        job = latest;
        progress.set_message(output::redo::progress(&job));
    }
    drop(progress);
    let code = print_runs(client, &job, json).await?;
    output::note(format_args!("{}.", output::redo::progress(&job)));
    note_passed_over(job.passed_over, &job.causes);
    if job.status == RedoStatus::Done {
        return Ok(code);
    }
    let who = job.changed_by.map(|by| format!("{by} has stopped it"));
    let cause = job.problem.or(who).unwrap_or_default();
    output::note(format_args!("The job is not done: {cause}. To go on: belay redo --resume {id}"));
    Ok(ExitCode::FAILURE)
}

async fn print_runs(client: &Client, job: &RedoJob, json: bool) -> Result<ExitCode> {
    if job.redone == 0 {
        return Ok(ExitCode::SUCCESS);
    }
    let label = LabelSelector::of(vec![(JOB_LABEL.to_owned(), job.id.clone())]);
    let filter = Filter { label, ..Filter::default() };
    let mut printer = Printer::new(if json { Style::Json } else { Style::Rows })?;
    let mut pagination = Pagination::default();
    loop {
        let page = client.runs(&filter, &pagination, &ListOptions::default()).await?;
        for mut run in page.lines {
            while run.line.status == Status::Running && job.status == RedoStatus::Done {
                tokio::time::sleep(POLL_EVERY).await;
                run = client.run(run.line.run_id.as_deref().unwrap_or_default()).await?;
            }
            printer.print(&Outcome { line: run.line, source: String::new(), input: None })?;
        }
        pagination.after = page.next;
        if pagination.after.is_none() {
            return printer.finish(Until::AtRest);
        }
    }
}
