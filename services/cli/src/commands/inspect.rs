//! `belay runs`, `show` and `events`

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result};
use belay_node::ListOptions;
use belay_orchestrator::cluster_store::require_all;
use belay_protocol::text::shell_word;

use crate::args::{Runs, Show};
use crate::client::Client;
use crate::output;

pub async fn runs(client: &Client, Runs { search, choice }: &Runs, json: bool) -> Result<ExitCode> {
    let filter = choice.filter();
    let mut pagination = choice.pagination();
    let mut shown = 0;
    let mut missing = BTreeSet::new();
    let options = ListOptions { search: search.clone(), brief: false };
    while pagination.limit != Some(0) {
        let page = client.available_runs(&filter, &pagination, &options).await?;
        missing.extend(page.missing_partitions);
        pagination.limit = pagination.limit.map(|limit| limit.saturating_sub(page.lines.len()));
        shown += page.lines.len();
        output::runs::print_list(&page.lines, json)?;
        pagination.after = page.next;
        if pagination.after.is_none() {
            break;
        }
    }
    require_all(&Vec::from_iter(missing)).context("the list is not complete")?;
    match pagination.after {
        _ if json => {}
        Some(last) => {
            output::note(format_args!("For the next page, add --after {}", shell_word(&last)))
        }
        None if shown > 0 => {}
        None => output::note(
            "No run matches. Check the options, --project and --data, or start some with `belay run`.",
        ),
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn show(
    client: &Client,
    Show { run, step, visit, at }: &Show,
    json: bool,
) -> Result<ExitCode> {
    match (step, at) {
        (Some(state), _) => {
            let visits = client.visits(run, state, *visit).await?;
            let texts = || visits.iter().map(output::steps::visit).collect::<Vec<_>>();
            if json {
                output::print_json_lines(&visits)
            } else {
                output::print(texts().join("\n\n"))
            }
        }
        (_, Some(seq)) => {
            let then = client.at(run, *seq).await?;
            if json { output::print_json(&then) } else { output::print(output::steps::at(&then)) }
        }
        _ => {
            let run = client.run(run).await?;
            if json {
                output::print_json(&run.line)
            } else {
                output::print(output::runs::whole_view(&run))
            }
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

pub async fn events(client: &Client, run_id: &str, json: bool) -> Result<ExitCode> {
    let mut next = Some(0);
    while let Some(after_seq) = next {
        let page = client.events(run_id, after_seq).await?;
        next = page.next;
        if json {
            page.lines.iter().try_for_each(output::print_json)
        } else {
            output::print(output::events::list(&page.lines))
        }?;
    }
    Ok(ExitCode::SUCCESS)
}
