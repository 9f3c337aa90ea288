//! The engine's metrics, log lines and spans. Each is held back until its batch is committed, so
//! that a batch which is lost and decided again counts once.

mod spans;

use std::time::Duration;

use ahash::HashMap;
use belay_core::{Decision, Effect, Fact, Request, RequestKind, Run, Status};
use belay_protocol::{ModelUsage, StepError, TraceParent};
use belay_spec::Plan;
use belay_telemetry::labels::{self, RunMeters};
use metrics::{Counter, Histogram, counter, histogram};

pub(crate) use spans::SpanStart;

pub(crate) struct Telemetry {
    workflows: HashMap<String, RunMeters>,
    events: Counter,
    commit_seconds: Histogram,
    counts: Vec<(Counter, u64)>,
    times: Vec<(Histogram, f64)>,
    /// The log lines and spans that await the commit. An untraced run that goes well has none.
    deferred: Vec<Box<dyn FnOnce() + Send>>,
}

impl Telemetry {
    pub fn new() -> Self {
        Self {
            workflows: HashMap::default(),
            events: counter!("belay_events_total"),
            commit_seconds: histogram!("belay_commit_seconds"),
            counts: Vec::new(),
            times: Vec::new(),
            deferred: Vec::new(),
        }
    }

    /// Stages the telemetry of a decision. With a `span_start`, the decision also gets a span,
    /// which becomes the parent of its tasks.
    pub fn decided(
        &mut self,
        plan: &Plan,
        run: &Run,
        decision: &mut Decision,
        span_start: Option<SpanStart>,
    ) {
        for event in &decision.events {
            match &event.fact {
                Fact::RunStarted { .. } => {
                    let started = self.meters(run).started.clone();
                    self.count(started);
                }
                Fact::RunEnded { status, .. } => self.ended(run, *status),
                Fact::AttemptFailed { error, .. } => {
                    self.failed(plan, run, decision.secrets.mask_error(error.clone()));
                }
                Fact::RetryScheduled { .. } => self.recovered("retry"),
                Fact::FallbackTaken { .. } => self.recovered("fallback"),
                Fact::StepSucceeded { stale: true, .. } => self.recovered("stale"),
                Fact::StateEntered { error: Some(_), .. } => self.recovered("on_error"),
                Fact::TokensSpent { spend, .. } => {
                    self.spent(run, &decision.secrets.mask_text(&spend.model), spend);
                }
                _ => {}
            }
        }
        for effect in &decision.effects {
            if let Effect::Escalate { request, .. } = effect
                && request.kind != RequestKind::Signal
            {
                self.escalated(plan, run, request);
            }
        }
        if let Some(span_start) = span_start {
            for span in spans::of(span_start, plan, run, decision) {
                self.defer(|| span.end());
            }
        }
    }

    pub fn rejected(&mut self, source: String, trace: Option<TraceParent>, error: &StepError) {
        self.count(counter!("belay_rejected_total"));
        let code = error.code;
        let span = trace.and_then(|trace| spans::of_rejection(trace, code));
        self.defer(move || {
            let trace_id = trace.map(|trace| trace.trace_id.to_string());
            tracing::info!(source, trace_id, code, "a record was rejected");
            span.into_iter().for_each(|span| span.end());
        });
    }

    /// Emits everything that was staged for the batch.
    pub fn committed(&mut self, events: usize, took: Duration) {
        self.events.increment(events as u64);
        self.commit_seconds.record(took);
        self.counts.drain(..).for_each(|(counter, count)| counter.increment(count));
        self.times.drain(..).for_each(|(histogram, seconds)| histogram.record(seconds));
        self.deferred.drain(..).for_each(|defer| defer());
    }

    fn meters(&mut self, run: &Run) -> &RunMeters {
        if !self.workflows.contains_key(&run.workflow) {
            self.workflows.insert(run.workflow.clone(), RunMeters::of(&run.workflow));
        }
        &self.workflows[&run.workflow]
    }

    pub fn count(&mut self, counter: Counter) {
        self.counts.push((counter, 1));
    }

    fn defer(&mut self, deferred: impl FnOnce() + Send + 'static) {
        self.deferred.push(Box::new(deferred));
    }

    fn ended(&mut self, run: &Run, status: Status) {
        let meters = self.meters(run);
        let ended = meters.ended(status).cloned();
        let seconds = meters.seconds.clone();
        ended.into_iter().for_each(|ended| self.count(ended));
        self.times.push((seconds, (run.updated_at_ms - run.started_at_ms).max(0) as f64 / 1e3));

        // Logging every run that succeeds would cost more than running it.
        let is_notable = status != Status::Succeeded || run.trace.is_some_and(|it| it.is_sampled);
        if is_notable || tracing::enabled!(tracing::Level::DEBUG) {
            let run_id = run.id.clone();
            let trace_id = run.trace_id();
            let status = status.name();
            self.defer(move || match is_notable {
                true => tracing::info!(run_id, %trace_id, status, "a run ended"),
                false => tracing::debug!(run_id, %trace_id, status, "a run ended"),
            });
        }
    }

    fn failed(&mut self, plan: &Plan, run: &Run, error: StepError) {
        self.count(
            counter!("belay_attempt_errors_total", "code" => labels::code(plan, error.code)),
        );
        let run_id = run.id.clone();
        let trace_id = run.trace_id();
        self.defer(move || tracing::info!(run_id, %trace_id, %error, "an attempt failed"));
    }

    fn recovered(&mut self, tier: &'static str) {
        self.count(counter!("belay_recoveries_total", "tier" => tier));
    }

    fn escalated(&mut self, plan: &Plan, run: &Run, request: &Request) {
        self.count(counter!("belay_escalations_total", "workflow" => run.workflow.clone()));
        if let Some(code) = request.error_code {
            self.count(
                counter!("belay_escalated_errors_total", "code" => labels::code(plan, code)),
            );
            self.recovered("person");
        }
        let run_id = run.id.clone();
        let trace_id = run.trace_id();
        let state = request.state.clone();
        let code = request.error_code;
        self.defer(
            move || tracing::info!(run_id, %trace_id, state, code, "a run waits for a person"),
        );
    }

    fn spent(&mut self, run: &Run, model: &str, spend: &ModelUsage) {
        // Counters hold whole numbers, so the cost is counted in millionths.
        let millionths = (spend.cost * 1e6).round() as u64;
        let counts = [1, spend.input_tokens.into(), spend.output_tokens.into(), millionths];
        self.counts.extend(labels::model_counters(&run.workflow, model).into_iter().zip(counts));
    }
}
