//! Spans that are built whole, with ids that the caller chooses. A run outlives the processes that
//! work on it, so no tracer could hold its context.

use std::time::SystemTime;

use belay_protocol::{StepError, TraceId, TraceParent};
use opentelemetry::trace::{Event, SpanId, Status};
use opentelemetry::{Array, InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SpanData};

use crate::export;

pub use opentelemetry::trace::SpanKind;

/// The most events that a span keeps, since one decision can enter a thousand states.
const MAX_EVENTS: usize = 128;

/// A span being built. It is exported only if [`Span::end`] is called.
#[must_use]
pub struct Span(SpanData);

impl Span {
    /// Starts a span, named after the component of Belay that made it and then its subject.
    pub fn new(
        (component, subject): (&'static str, &str),
        kind: SpanKind,
        own: TraceParent,
        parent: Option<u64>,
        began: SystemTime,
    ) -> Self {
        Self(SpanData {
            span_context: export::context(own),
            parent_span_id: parent.map_or(SpanId::INVALID, SpanId::from),
            parent_span_is_remote: false,
            span_kind: kind,
            name: format!("{component} {subject}").into(),
            start_time: began,
            end_time: began,
            attributes: vec![KeyValue::new("belay.component", component)],
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("belay").build(),
        })
    }

    /// Names the span as OpenTelemetry's conventions for generative AI do.
    pub fn gen_ai(mut self, operation: &'static str, subject: &str) -> Self {
        self.0.name = format!("{operation} {subject}").into();
        self.with("gen_ai.operation.name", operation)
    }

    /// Adds an attribute whose value is a list of texts.
    pub fn with_list(self, name: &'static str, texts: impl IntoIterator<Item = String>) -> Self {
        self.with(name, Value::Array(Array::String(texts.into_iter().map(Into::into).collect())))
    }

    /// Returns a random span id.
    pub fn new_id() -> u64 {
        u64::from_be_bytes(RandomIdGenerator::default().new_span_id().to_bytes())
    }

    /// Adds an attribute.
    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.0.attributes.push(KeyValue::new(name, value));
        self
    }

    /// Adds an attribute whose name an agent has chosen.
    pub fn with_named(mut self, name: String, value: impl Into<Value>) -> Self {
        self.0.attributes.push(KeyValue::new(name, value));
        self
    }

    /// Marks the span as failed. It takes only the code, since a message may quote a run's values.
    pub fn failed(mut self, code: Option<i64>) -> Self {
        self.0.status = Status::error(code.map_or(String::new(), |code| format!("error {code}")));
        self.with("error.type", code.map_or("_OTHER".to_owned(), |code| code.to_string()))
    }

    /// Adds a span event, or counts it as dropped if the span has too many.
    pub fn add_event(&mut self, event: &'static str, details: Vec<(&'static str, String)>) {
        let events = &mut self.0.events;
        if events.events.len() == MAX_EVENTS {
            events.dropped_count += 1;
            return;
        }
        let details = details.into_iter().map(|(name, value)| KeyValue::new(name, value));
        events.events.push(Event::new(event, self.0.start_time, details.collect(), 0));
    }

    /// Ends the span now, and queues it for export.
    pub fn end(mut self) {
        self.0.end_time = SystemTime::now().max(self.0.start_time);
        export::send(self.0);
    }
}

/// Describes an arriving input, for the span that starts or continues its trace.
pub struct IntakeSpan<'a> {
    pub workflow: &'a str,
    pub source: &'a str,
    pub kind: SpanKind,
    /// The trace context that came with the input.
    pub remote_parent: Option<TraceParent>,
}

impl IntakeSpan<'_> {
    /// Returns the start time for the span, or `None` unless spans are exported.
    pub fn now() -> Option<SystemTime> {
        export::is_exporting().then(SystemTime::now)
    }

    /// Decides whether the input's run is sampled. Returns the trace context that the run joins,
    /// and the span to end. Without export the context is the input's own, so that agents still get
    /// it.
    pub fn trace(
        self,
        began: Option<SystemTime>,
        run_id: Result<&str, &StepError>,
    ) -> (Option<TraceParent>, Option<Span>) {
        let Self { workflow, source, kind, remote_parent } = self;
        let Some(began) = began else { return (remote_parent, None) };
        let fresh = || u128::from_be_bytes(RandomIdGenerator::default().new_trace_id().to_bytes());
        let trace_id = remote_parent.map_or_else(|| TraceId(fresh()), |parent| parent.trace_id);
        let is_sampled = export::samples(trace_id, remote_parent);
        let own = TraceParent { trace_id, span_id: Span::new_id(), is_sampled };
        let span = is_sampled.then(|| {
            let parent = remote_parent.map(|parent| parent.span_id);
            let span = Span::new(("intake", workflow), kind, own, parent, began)
                .with("belay.workflow", workflow.to_owned())
                .with("belay.source", source.to_owned());
            match run_id {
                Ok(run_id) => span.with("belay.run_id", run_id.to_owned()),
                Err(error) => span.failed(Some(error.code)),
            }
        });
        (Some(own), span)
    }
}
