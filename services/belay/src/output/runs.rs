//! Runs, for people.

use belay_core::{Request, RequestKind, RunLine, Status};
use comfy_table::{Cell, Color, ColumnConstraint};

use super::{brief, harmless, local_time, shell_word, table};
use crate::node::RunView;

const TIME: &str = "%Y-%m-%d %H:%M:%S";
const DETAIL_WIDTH: usize = 80;
const INPUT_WIDTH: usize = 400;
const ID_WIDTH: usize = 260;

fn name(line: &RunLine) -> &str {
    line.source.as_deref().or(line.run_id.as_deref()).unwrap_or("")
}

/// The one thing worth knowing about a run, beside its status.
pub fn detail(line: &RunLine) -> String {
    match (&line.error, line.waiting.first()) {
        // It is shown nowhere else.
        (Some(error), _) if line.status == Status::Rejected => {
            brief(&error.to_string(), usize::MAX)
        }
        (Some(error), _) => brief(&error.to_string(), DETAIL_WIDTH),
        (_, Some(request)) => brief(&cause(request), DETAIL_WIDTH),
        _ if line.output.value().is_null() => String::new(),
        _ => brief(line.output.text(), DETAIL_WIDTH),
    }
}

pub(super) fn cause(request: &Request) -> String {
    let text = |part: &Option<String>| part.clone().unwrap_or_default();
    match request.kind {
        RequestKind::Approval => format!("approval to call {}", text(&request.failed_subagent)),
        RequestKind::Signal => {
            format!("signal {} {}", text(&request.signal), text(&request.prompt))
                .trim_end()
                .to_owned()
        }
        RequestKind::Escalation => {
            format!(
                "{} {}: {}",
                request.error_code.unwrap_or(0),
                text(&request.error_name),
                text(&request.message)
            )
        }
    }
}

/// For runs that are printed as they come, so the columns cannot be measured first.
pub fn row(line: &RunLine) -> String {
    format!("{:<9}  {:<24}  {}", line.status.name(), brief(name(line), ID_WIDTH), detail(line))
        .trim_end()
        .to_owned()
}

pub fn list(runs: &[RunView]) -> String {
    let mut table = table(&["RUN", "STATUS", "STATE", "STARTED", "DETAIL"]);
    table.set_constraints([ColumnConstraint::ContentWidth; 4]);
    for RunView { line, state, started_at_ms, .. } in runs {
        let color = match line.status {
            Status::Succeeded => Color::Green,
            Status::Waiting => Color::Yellow,
            Status::Running => Color::Reset,
            Status::Failed | Status::Cancelled | Status::Rejected => Color::Red,
        };
        let status = Cell::new(line.status.name()).fg(color);
        let [state, started, detail] =
            [brief(state, 40), local_time(*started_at_ms, TIME), detail(line)].map(Cell::new);
        let mut row = comfy_table::Row::from([
            Cell::new(brief(name(line), ID_WIDTH)),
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

pub fn whole(line: &RunLine, more: &[(&str, String)]) -> String {
    let mut facts = vec![("Run", name(line).to_owned()), ("Status", line.status.name().to_owned())];
    facts.extend_from_slice(more);
    facts.extend(line.tier.clone().map(|tier| ("Tier", tier)));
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

pub fn request_facts(
    run_id: &str,
    request: &Request,
    is_one_of_many: bool,
) -> Vec<(&'static str, String)> {
    let run = shell_word(run_id);
    let which =
        if is_one_of_many { format!(" --request {}", request.request_id) } else { String::new() };
    let command = match (request.kind, &request.signal) {
        (RequestKind::Signal, Some(signal)) => {
            format!("belay signal {run} {} JSON", shell_word(signal))
        }
        (RequestKind::Approval, _) => format!("belay resolve {run}{which} --approve | --reject"),
        _ => format!("belay resolve {run}{which} --retry | --output JSON | --fail"),
    };
    let place = [Some(&request.state), request.branch.as_ref(), request.failed_subagent.as_ref()];
    let input = Some(request.original_input.text()).filter(|input| *input != "null");
    let facts = [
        (
            "Waiting",
            Some(format!(
                "{} in {}",
                request.request_id,
                place.into_iter().flatten().cloned().collect::<Vec<_>>().join(" / ")
            )),
        ),
        ("For", Some(cause(request))),
        ("Input", input.map(|input| shown_input(request, input))),
        ("Advice", request.suggested_action.clone()),
        ("Answer", Some(command)),
    ];
    facts.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

/// Nobody can approve what they are shown only the start of.
fn shown_input(request: &Request, input: &str) -> String {
    let fields = request.original_input.value().as_object();
    match fields.filter(|_| request.kind == RequestKind::Approval && input.len() > INPUT_WIDTH) {
        Some(fields) => {
            let field = |(name, value): (&String, &serde_json::Value)| match value.as_str() {
                Some(text) => format!("{name}: {}", text.trim_end().replace('\n', "\n  ")),
                None => format!("{name}: {value}"),
            };
            fields.iter().map(field).collect::<Vec<_>>().join("\n")
        }
        None => brief(input, INPUT_WIDTH),
    }
}

pub(super) fn paragraph(facts: &[(&str, String)]) -> String {
    let lines = facts
        .iter()
        .map(|(label, text)| format!("{label:<9}{}", harmless(text).replace('\n', "\n         ")));
    lines.collect::<Vec<_>>().join("\n")
}
