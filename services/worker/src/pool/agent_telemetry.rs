//! The spans inside a call: those of its local steps, and those that the agent makes itself.

use std::time::{Duration, SystemTime};

use belay_protocol::inner::{AttemptEnd, StepOutcome};
use belay_protocol::text::shorten;
use belay_protocol::{Task, TraceParent};
use belay_telemetry::{Span, SpanKind, is_exporting};
use serde_json::Value;

use super::open_steps::OpenStep;
use crate::protocol::SpanLine;

const MAX_ATTRIBUTES: usize = 32;
const MAX_TEXT_BYTES: usize = 256;
const MAX_LINE_BYTES: usize = 4096;

/// Shortens a line of an agent's log.
pub(super) fn bounded_line(line: &str) -> String {
    shorten(line.to_owned(), MAX_LINE_BYTES)
}

/// Gives a step's attempt its span, and returns the `traceparent` for the agent.
pub(super) fn begin_step(task: &Task, step: &mut OpenStep) -> String {
    let Some(call) = exported(task) else { return task.traceparent.clone() };
    step.span_id = Span::new_id();
    TraceParent { span_id: step.span_id, ..call }.into()
}

/// Exports the span of an attempt at a local step.
pub(super) fn export_step(task: &Task, step: &OpenStep, end: &AttemptEnd) {
    let Some(call) = exported(task) else { return };
    let span_id = Some(step.span_id).filter(|id| *id != 0).unwrap_or_else(Span::new_id);
    let own = TraceParent { span_id, ..call };
    let mut span = inside(task, ("step", &step.name), own, call.span_id, step.began.elapsed())
        .with("belay.attempt", i64::from(end.attempt));
    if step.uses_model {
        span = span.gen_ai("chat", &step.name);
    }
    if let Some(spend) = &end.usage {
        span = super::pool_metrics::with_usage(span, spend);
    }
    let code = match &end.outcome {
        StepOutcome::Result(_) => return span.with("belay.outcome", "result").end(),
        StepOutcome::Declared { code, .. } => *code,
        StepOutcome::Named(error) | StepOutcome::Fault(error) => error.code,
    };
    span.with("belay.outcome", "error").failed(Some(code)).end();
}

/// Exports a span of the agent's own. Its attributes are left out unless it `shows_values`.
pub(super) fn export_own(task: &Task, line: SpanLine, shows_values: bool) {
    let Some(call) = exported(task) else { return };
    let id_of = |hex: Option<String>| u64::from_str_radix(&hex?, 16).ok().filter(|id| *id != 0);
    let own = TraceParent { span_id: id_of(line.span_id).unwrap_or_else(Span::new_id), ..call };
    let parent = id_of(line.parent_id).unwrap_or(call.span_id);
    let took = Duration::try_from_secs_f64(line.duration_ms / 1000.0).unwrap_or_default();
    let name = shorten(line.name, MAX_TEXT_BYTES);
    let mut span = inside(task, ("span", &name), own, parent, took);
    for (name, value) in line.attributes.into_iter().take(MAX_ATTRIBUTES).filter(|_| shows_values) {
        let name = shorten(name, MAX_TEXT_BYTES);
        span = match value {
            Value::Bool(flag) => span.with_named(name, flag),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => span.with_named(name, whole),
                None => span.with_named(name, number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => span.with_named(name, shorten(text, MAX_TEXT_BYTES)),
            _ => span,
        };
    }
    if line.error.is_some() { span.failed(None) } else { span }.end();
}

/// Returns the span of a call, if it is to be exported.
fn exported(task: &Task) -> Option<TraceParent> {
    let call = is_exporting().then(|| TraceParent::parse(task.traceparent.as_bytes()))??;
    call.is_sampled.then_some(call)
}

fn inside(
    task: &Task,
    name: (&'static str, &str),
    own: TraceParent,
    parent: u64,
    took: Duration,
) -> Span {
    let now = SystemTime::now();
    let began = now.checked_sub(took).filter(|it| *it > SystemTime::UNIX_EPOCH).unwrap_or(now);
    Span::new(name, SpanKind::Internal, own, Some(parent), began)
        .with("belay.run_id", task.attempt.run_id.clone())
        .with("belay.agent", task.attempt.agent.clone())
}
