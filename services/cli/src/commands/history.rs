//! `belay replay`, `fork`, `diff` and `export`

use std::process::ExitCode;

use anyhow::Result;
use belay_core::ForkRequest;
use belay_node::{Plans, Purpose, Range, Sweep, project};
use belay_protocol::text::count;

use super::session::with_client;
use crate::args::{Choice, Export, Fork, Replay};
use crate::client::Client;
use crate::global::Global;
use crate::output;
use crate::output::replays::Tally;

/// A server goes by its own files.
fn todays_plans(global: &Global) -> Result<Plans> {
    Ok(if global.server.is_some() {
        Plans::new()
    } else {
        project::load(&global.node)?.catalog.plans
    })
}

pub fn replay(global: &Global, Replay { run, choice, .. }: &Replay) -> Result<ExitCode> {
    let today = todays_plans(global)?;
    let filter = choice.filter();
    let mut tally = Tally::default();
    with_client(global, None, async |client| {
        let fetch = async |range: &Range| client.replay(&filter, range, &today).await;
        sweep(run, choice, fetch, |lines| {
            lines.iter().for_each(|line| tally.add(line));
            if global.json {
                return output::print_json_lines(lines);
            }
            let shown = lines.iter().filter(|line| run.is_some() || !line.same);
            shown.map(output::replays::one).try_for_each(output::print)
        })
        .await?;
        match (run, global.json) {
            (Some(_), _) => {}
            (None, true) => output::note(&tally),
            (None, false) => output::print(&tally)?,
        }
        Ok(if tally.has_differences() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    })
}

pub async fn export(client: &Client, options: &Export) -> Result<ExitCode> {
    let Export { run, conversations, agent, choice } = options;
    let what = &belay_node::Export { conversations: *conversations, agent: agent.clone() };
    let filter = choice.filter();
    let mut exported = 0;
    let fetch = async |range: &Range| client.export(&filter, range, what).await;
    let runs = sweep(run, choice, fetch, |lines| {
        exported += lines.len();
        output::print_json_lines(lines)
    })
    .await?;
    let noun = if what.conversations { "conversation" } else { "step" };
    output::note(format_args!("Exported {} of {}.", count(exported, noun), count(runs, "run")));
    Ok(ExitCode::SUCCESS)
}

/// Goes through the pages, and returns how many runs were read.
async fn sweep<T>(
    run: &Option<String>,
    choice: &Choice,
    fetch: impl AsyncFn(&Range) -> Result<Sweep<T>>,
    mut take: impl FnMut(&[T]) -> Result<()>,
) -> Result<usize> {
    let mut range = choice.range(run.clone());
    let mut runs = 0;
    let mut passed_over = 0;
    let mut first_cause = None;
    while range.limit != Some(0) {
        let page = fetch(&range).await?;
        take(&page.lines)?;
        runs += page.runs;
        passed_over += page.passed_over.len();
        first_cause = first_cause.or(page.passed_over.into_iter().next());
        range.after = page.next;
        range.limit = range.limit.map(|it| it.saturating_sub(page.runs));
        if range.after.is_none() {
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
    // A mistake in today's files does not stop other commands that steer a run, and must stop this.
    todays_plans(global)?;
    with_client(global, Some(Purpose::Steer), async |client| {
        let line = client.fork(&run, &ForkRequest { id, from, patch }, &by.name).await?;
        super::steer::print_line(&line, global.json)
    })
}

pub async fn diff(client: &Client, a: &str, b: &str, json: bool) -> Result<ExitCode> {
    let diff = client.diff(a, b).await?;
    if json { output::print_json(&diff) } else { output::print(output::diff::list(a, b, &diff)) }?;
    Ok(ExitCode::SUCCESS)
}
