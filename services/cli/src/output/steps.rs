//! One step in full, and a run at one of its events, for people.

use belay_core::history::{
    AttemptView, ExpressionContext, RequestRecord, RunAtEvent, StepTree, StepView, Visit,
};
use belay_protocol::text::one_line;
use belay_protocol::{Json, Millis, StepError};

use super::diff::place;
use super::local_time;
use super::runs::paragraph;

const TIME: &str = "%Y-%m-%d %H:%M:%S%.3f";
/// A longer value is spread over lines.
const LINE_WIDTH: usize = 100;
/// A value is cut after this many lines, and `--json` has the rest.
const MAX_VALUE_LINES: usize = 60;
const MAX_LINE_WIDTH: usize = 2000;

type Facts = Vec<(&'static str, String)>;

/// Describes a run as it stood after an event.
pub fn at(run: &RunAtEvent) -> String {
    let event = &run.event;
    let time = local_time(event.at_ms, TIME);
    let mut facts = vec![
        ("Run", run.run_id.clone()),
        ("After", format!("event {}, {}, at {time}", event.seq, event.kind)),
        ("Status", run.status.name().to_owned()),
        ("State", run.state.clone()),
    ];
    facts.extend(run.error.as_ref().map(|error| ("Error", error.to_string())));
    facts.extend(value(&run.output).map(|text| ("Output", text)));
    facts.extend(run.context.as_ref().and_then(variables));
    let step = run.step.as_ref().map(|step| tree(step, None));
    [paragraph(&facts)].into_iter().chain(step).collect::<Vec<_>>().join("\n\n")
}

pub fn visit(visit: &Visit) -> String {
    tree(&visit.tree, Some(&visit.context))
}

/// Describes a step, and indents the steps inside it.
fn tree(StepTree { step, inside }: &StepTree, context: Option<&ExpressionContext>) -> String {
    let inside = inside.iter().map(|it| format!("  {}", tree(it, None).replace('\n', "\n  ")));
    let all: Vec<_> = [paragraph(&facts(step, context))].into_iter().chain(inside).collect();
    all.join("\n\n").lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

fn facts(step: &StepView, context: Option<&ExpressionContext>) -> Facts {
    let flags =
        [(step.stale, ", stale"), (step.reused, ", reused"), (step.superseded, ", superseded")];
    let remarks: String = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
    let action = match (&step.agent, &step.contract_version) {
        (Some(agent), Some(version)) => format!("{} {agent}, version {version}", step.kind),
        (Some(agent), None) => format!("{} {agent}", step.kind),
        (None, _) => step.kind.to_string(),
    };
    let started = local_time(step.started_at_ms, TIME);
    let took = took(step.started_at_ms, step.ended_at_ms);
    let mut facts = vec![
        ("State", place(&step.state, step.visit, step.branch.as_deref())),
        ("Status", format!("{}{remarks}", step.status)),
        ("Started", format!("{started}, at event {}{took}", step.seq)),
    ];
    if let Some(key) = &step.execution_id {
        facts.extend([("Action", action), ("Id", key.clone())]);
    }
    facts.extend(context.and_then(variables));
    facts.extend(value(&step.input).map(|text| ("Input", text)));
    facts.extend(step.attempts.iter().map(|it| ("Attempt", attempt(it))));
    facts.extend(step.requests.iter().map(|it| ("Asked", request(it))));
    facts.extend(step.error.as_ref().map(|error| ("Error", error.to_string())));
    facts.extend(value(&step.output).map(|text| ("Output", text)));
    facts.extend(step.next.clone().map(|next| ("Next", next)));
    facts
}

fn variables(context: &ExpressionContext) -> Option<(&'static str, String)> {
    let error = Json::of(&context.error);
    let results = context.steps.fields().into_iter().flatten();
    let named = [("input".to_owned(), &context.input), ("error".to_owned(), &error)]
        .into_iter()
        .chain(results.map(|(state, result)| (format!("steps.{state}"), result)));
    let lines = named.filter_map(|(name, it)| Some(format!("{name} = {}", value(it)?)));
    lines.reduce(|all, line| all + "\n" + &line).map(|text| ("Context", text))
}

fn attempt(attempt: &AttemptView) -> String {
    let AttemptView { agent, attempt: number, .. } = attempt;
    let outcome = attempt.outcome.map_or("in flight".to_owned(), |outcome| outcome.to_string());
    let took = took(attempt.started_at_ms, attempt.ended_at_ms);
    let worker = attempt.worker.as_ref().map_or(String::new(), |worker| format!(", on {worker}"));
    let mut lines = vec![format!("{number} of {agent}: {outcome}{took}{worker}")];
    lines.extend(attempt.error.as_ref().map(StepError::to_string).or(attempt.lost_because.clone()));
    lines.extend(value(&attempt.raw_output).map(|text| format!("it gave {text}")));
    lines.extend(value(&attempt.checkpoint).map(|text| format!("it saved {text}")));
    lines.extend(attempt.log.iter().flatten().map(|line| format!("| {line}")));
    lines.join("\n")
}

fn request(request: &RequestRecord) -> String {
    let by = request.by.as_deref().unwrap_or("");
    let answer = request.answer.map(|answer| format!(": {answer}, by {by}"));
    let reason = request.reason.as_ref().map(|reason| format!(" ({reason})"));
    [Some(request.details.kind.name().to_owned()), answer, reason].into_iter().flatten().collect()
}

fn value(value: &Json) -> Option<String> {
    let compact = Some(value).filter(|value| !value.is_null())?.text();
    if compact.len() <= LINE_WIDTH {
        return Some(compact.to_owned());
    }
    let spread = format!("{:#}", value.value());
    let shown = spread.lines().take(MAX_VALUE_LINES).map(|line| one_line(line, MAX_LINE_WIDTH));
    let left = spread.lines().count().checked_sub(MAX_VALUE_LINES).filter(|left| *left > 0);
    let rest = left.map(|left| format!("… and {left} more lines, which --json has"));
    Some(shown.chain(rest).collect::<Vec<_>>().join("\n"))
}

fn took(started_at_ms: Millis, ended_at_ms: Option<Millis>) -> String {
    ended_at_ms.map_or(String::new(), |end| format!(", took {} ms", end - started_at_ms))
}
