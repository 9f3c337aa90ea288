//! Runs, for people.

use belay_core::order::QueueCause;
use belay_core::{RunLine, Status};
use belay_node::RunView;
use belay_node::requests::{cause, request_facts};
use belay_protocol::text::{one_line, printable};
use comfy_table::{Cell, Color, ColumnConstraint};

use super::{local_time, table};

const TIME: &str = "%Y-%m-%d %H:%M:%S";
const DETAIL_WIDTH: usize = 80;
const ID_WIDTH: usize = 260;

fn name(line: &RunLine) -> &str {
    line.source.as_deref().or(line.run_id.as_deref()).unwrap_or("")
}

/// The one thing worth knowing about a run, beside its status.
pub fn detail(line: &RunLine) -> String {
    match (&line.error, line.waiting.first()) {
        // A rejection is not cut short, since it is shown nowhere else.
        (Some(error), _) if line.status == Status::Rejected => {
            one_line(&error.to_string(), usize::MAX)
        }
        _ if let Some(redo) = &line.superseded_by => {
            one_line(&format!("redone as {redo}"), ID_WIDTH)
        }
        (Some(error), _) => one_line(&error.to_string(), DETAIL_WIDTH),
        (_, Some(request)) => one_line(&cause(request), DETAIL_WIDTH),
        _ if line.queued_for.is_some() => queue_cause(line).unwrap_or_default(),
        _ if line.output.value().is_null() => String::new(),
        _ => one_line(line.output.text(), DETAIL_WIDTH),
    }
}

fn queue_cause(line: &RunLine) -> Option<String> {
    let cause = match line.queued_for? {
        QueueCause::Key => "an earlier run with its key has not ended",
        QueueCause::PausedWorkflow => "its workflow is paused",
        QueueCause::PausedAgent => "an agent that it calls is paused",
    };
    Some(cause.to_owned())
}

/// Writes a run as one row of fixed columns, since runs that are printed as they come cannot be
/// measured first.
pub fn row(line: &RunLine) -> String {
    format!("{:<9}  {:<24}  {}", line.status.name(), one_line(name(line), ID_WIDTH), detail(line))
        .trim_end()
        .to_owned()
}

/// Prints the runs as lines of JSON, or as a table if there are any.
pub fn print_list(runs: &[RunView], json: bool) -> anyhow::Result<()> {
    match json {
        true => super::print_json_lines(runs.iter().map(|run| &run.line)),
        false if runs.is_empty() => Ok(()),
        false => super::print(list(runs)),
    }
}

/// Lays runs out as a table.
pub fn list(runs: &[RunView]) -> String {
    let mut table = table(&["RUN", "STATUS", "STATE", "STARTED", "DETAIL"]);
    table.set_constraints([ColumnConstraint::ContentWidth; 4]);
    for RunView { line, state, started_at_ms, .. } in runs {
        let color = match line.status {
            Status::Succeeded => Color::Green,
            Status::Waiting | Status::Queued => Color::Yellow,
            Status::Running => Color::Reset,
            Status::Failed | Status::Cancelled | Status::Rejected => Color::Red,
        };
        let status = Cell::new(line.status.name()).fg(color);
        let [state, started, detail] =
            [one_line(state, 40), local_time(*started_at_ms, TIME), detail(line)].map(Cell::new);
        let mut row = comfy_table::Row::from([
            Cell::new(one_line(name(line), ID_WIDTH)),
            status,
            state,
            started,
            detail,
        ]);
        row.max_height(1);
        table.add_row(row);
    }
    table.trim_fmt()
}

/// Describes a run in full, with its state and times.
pub fn whole_view(view: &RunView) -> String {
    let [started, updated] =
        [view.started_at_ms, view.updated_at_ms].map(|at_ms| local_time(at_ms, TIME));
    let state = view.state.clone();
    let trace = view.trace_id.clone();
    whole(
        &view.line,
        &[("State", state), ("Started", started), ("Updated", updated), ("Trace", trace)],
    )
}

/// Describes a run in full, with `more` facts after its status.
pub fn whole(line: &RunLine, more: &[(&str, String)]) -> String {
    let mut facts = vec![("Run", name(line).to_owned()), ("Status", line.status.name().to_owned())];
    facts.extend(queue_cause(line).map(|cause| ("Cause", cause)));
    facts.extend_from_slice(more);
    facts.extend(line.supersedes.clone().map(|run| ("Redo of", run)));
    facts.extend(line.superseded_by.clone().map(|run| ("Redone", format!("as {run}"))));
    let labels: Vec<_> = line.labels.iter().map(|(name, it)| format!("{name}={it}")).collect();
    facts.extend((!labels.is_empty()).then(|| ("Labels", labels.join(", "))));
    facts.extend(line.tier.map(|tier| ("Tier", tier.to_string())));
    facts.extend(line.usage.map(|usage| ("Usage", usage.to_string())));
    facts.extend(line.error.as_ref().map(|error| ("Error", error.to_string())));
    facts.extend(
        Some(line.output.value())
            .filter(|output| !output.is_null())
            .map(|output| ("Output", format!("{output:#}"))),
    );
    let requests = line
        .waiting
        .iter()
        .map(|request| paragraph(&request_facts(name(line), request, line.waiting.len() > 1)));
    [paragraph(&facts)].into_iter().chain(requests).collect::<Vec<_>>().join("\n\n")
}

/// Writes labelled facts, one under another.
pub(super) fn paragraph(facts: &[(&str, String)]) -> String {
    let lines = facts
        .iter()
        .map(|(label, text)| format!("{label:<9}{}", printable(text).replace('\n', "\n         ")));
    lines.collect::<Vec<_>>().join("\n")
}
