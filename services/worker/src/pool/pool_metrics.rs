//! The metrics of one agent, looked up once, and the span of each call.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use belay_protocol::{ModelCall, ModelUsage, Outcome, ReportMetadata, Task, TraceParent};
use belay_telemetry::{Span, SpanKind, is_exporting};
use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use crate::protocol::MetricKind;

/// An agent's further names are counted together, so that its labels stay bounded.
const MAX_OWN_NAMES: usize = 50;
const OTHER_NAME: &str = "other";
const MAX_OWN_NAME_BYTES: usize = 64;

/// The metrics that are labelled with one agent.
pub(super) struct PoolMetrics {
    pub waiting: Gauge,
    pub processes: Gauge,
    pub slots: Gauge,
    pub busy: Gauge,
    pub crashes: Counter,
    pub start_failures: Counter,
    seconds: Histogram,
    failures: Counter,
    /// The names of the metrics that the agent keeps itself.
    own_names: Mutex<HashSet<String>>,
}

impl PoolMetrics {
    pub fn of(agent: &str) -> Self {
        let labels = [("agent", agent.to_owned())];
        // Like every series, these exist from the start.
        let others = [("agent", agent.to_owned()), ("name", OTHER_NAME.to_owned())];
        counter!("belay_agent_events_total", &others).increment(0);
        drop(histogram!("belay_agent_operation_seconds", &others));
        Self {
            waiting: gauge!("belay_tasks_waiting", &labels),
            processes: gauge!("belay_agent_processes", &labels),
            slots: gauge!("belay_agent_slots", &labels),
            busy: gauge!("belay_agent_slots_busy", &labels),
            crashes: counter!("belay_agent_crashes_total", &labels),
            start_failures: counter!("belay_agent_start_failures_total", &labels),
            seconds: histogram!("belay_step_seconds", &labels),
            failures: counter!("belay_step_failures_total", &labels),
            own_names: Mutex::default(),
        }
    }

    /// Records a measurement of the agent's own.
    pub fn record_own(&self, agent: &str, name: &str, kind: MetricKind, value: f64) {
        let mut names = self.own_names.lock().unwrap_or_else(PoisonError::into_inner);
        let is_a_name = name.len() <= MAX_OWN_NAME_BYTES
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        if is_a_name && names.len() < MAX_OWN_NAMES {
            names.insert(name.to_owned());
        }
        let name = if names.contains(name) { name } else { OTHER_NAME };
        let labels = [("agent", agent.to_owned()), ("name", name.to_owned())];
        match kind {
            MetricKind::Counter => {
                counter!("belay_agent_events_total", &labels).increment(value as u64)
            }
            MetricKind::Histogram => {
                histogram!("belay_agent_operation_seconds", &labels).record(value)
            }
        }
    }

    /// Counts a call, and exports its span.
    pub fn call_ended(
        &self,
        task: &Task,
        took: Duration,
        outcome: &Outcome,
        metadata: Option<&ReportMetadata>,
    ) {
        let code = match outcome {
            Outcome::Error { code, .. } => Some(*code),
            Outcome::Fault(error) | Outcome::Withdrawn { fault: Some(error), .. } => {
                Some(error.code)
            }
            _ => None,
        };
        self.seconds.record(took);
        code.inspect(|_| self.failures.increment(1));

        let Some(mut span) = span(task, took) else { return };
        if let Some(call) = metadata.and_then(|metadata| metadata.model_call.as_ref()) {
            span = of_model_call(span, call);
        } else if task.is_tool {
            span = (span.gen_ai("execute_tool", &task.attempt.agent))
                .with("gen_ai.tool.name", task.attempt.agent.clone())
                .with("gen_ai.tool.type", "function");
        }
        if let Some(spend) = metadata.and_then(|metadata| metadata.usage.as_ref()) {
            span = with_usage(span, spend);
        }
        match outcome {
            Outcome::Result { .. } => span.with("belay.outcome", "result"),
            _ if code.is_some() => span.with("belay.outcome", "error").failed(code),
            _ => span.with("belay.outcome", "cut_off"),
        }
        .end();
    }
}

/// Adds what a model call has cost to its span.
pub(super) fn with_usage(span: Span, spend: &ModelUsage) -> Span {
    (span.with("gen_ai.usage.input_tokens", i64::from(spend.input_tokens)))
        .with("gen_ai.usage.output_tokens", i64::from(spend.output_tokens))
        .with("belay.cost", spend.cost)
}

fn of_model_call(span: Span, call: &ModelCall) -> Span {
    let span = (span.gen_ai("chat", &call.request_model))
        .with("gen_ai.provider.name", call.provider.clone())
        .with("gen_ai.request.model", call.request_model.clone());
    let Some(reason) = call.finish_reason.clone() else { return span };
    span.with_list("gen_ai.response.finish_reasons", [reason])
        .with("gen_ai.usage.cache_read.input_tokens", i64::from(call.cache_read_tokens))
        .with("gen_ai.usage.cache_creation.input_tokens", i64::from(call.cache_write_tokens))
}

/// Builds the span that the agent's `traceparent` names, if it is to be exported.
fn span(task: &Task, took: Duration) -> Option<Span> {
    let own = is_exporting().then(|| TraceParent::parse(task.traceparent.as_bytes()))??;
    let attempt = &task.attempt;
    let began = SystemTime::now() - took;
    let kind = if task.is_tool { SpanKind::Internal } else { SpanKind::Client };
    own.is_sampled.then(|| {
        Span::new(("agent", &attempt.agent), kind, own, task.parent_span, began)
            .with("belay.run_id", attempt.run_id.clone())
            .with("belay.agent", attempt.agent.clone())
            .with("belay.attempt", i64::from(attempt.number))
    })
}
