//! Sends spans to an OTLP collector from a thread of its own, as the `OTEL_*` variables say.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use belay_protocol::{TraceId, TraceParent};
use metrics::counter;
use opentelemetry::trace::{SpanContext, SpanKind, TraceContextExt, TraceFlags};
use opentelemetry::{Context, Key, KeyValue};
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Config, SamplingDecision, SpanData, SpanExporter,
    SpanProcessor,
};

/// How many spans may wait for export. The SDK's default of 2,048 would not hold the spans of a
/// file of a few hundred tickets.
const QUEUE_LENGTH: usize = 32_768;
const FLUSH_TIME: Duration = Duration::from_secs(2);

struct Pipeline {
    processor: BatchSpanProcessor,
    config: Config,
}

static PIPELINE: OnceLock<Pipeline> = OnceLock::new();

/// Keeps the export of spans running. Dropping it flushes the spans that are queued.
pub struct ExportGuard(());

impl ExportGuard {
    /// Starts the export if the environment asks for it. Call it outside any async runtime. A wrong
    /// setting is only a warning, since work must continue.
    pub fn start() -> Option<Self> {
        let pipeline = is_wanted().then(Pipeline::new)?;
        let pipeline = pipeline.map_err(|cause| tracing::warn!("no traces are exported: {cause}"));
        PIPELINE.set(pipeline.ok()?).ok().map(Self)
    }
}

impl Drop for ExportGuard {
    fn drop(&mut self) {
        let _ = PIPELINE.get().map(|it| it.processor.shutdown_with_timeout(FLUSH_TIME));
    }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_lowercase();
    (!value.is_empty()).then_some(value)
}

fn otlp_variable(setting: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
}

fn is_wanted() -> bool {
    let names_otlp = |exporters: String| exporters.split(',').any(|name| name.trim() == "otlp");
    let has_endpoint = otlp_variable("ENDPOINT").is_some();
    variable("OTEL_SDK_DISABLED").is_none_or(|it| it != "true")
        && variable("OTEL_TRACES_EXPORTER").map_or(has_endpoint, names_otlp)
}

impl Pipeline {
    fn new() -> Result<Self, String> {
        if otlp_variable("PROTOCOL").is_some_and(|protocol| protocol == "grpc") {
            return Err("Belay has no gRPC; set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, \
                        and the endpoint to the collector's HTTP port, usually 4318"
                .to_owned());
        }
        let is_web = |url: &String| url.starts_with("http://") || url.starts_with("https://");
        if otlp_variable("ENDPOINT").is_some_and(|url| !is_web(&url)) {
            return Err("the OTLP endpoint must begin with http:// or https://".to_owned());
        }
        let otlp = (opentelemetry_otlp::SpanExporter::builder().with_http())
            .with_protocol(Protocol::HttpBinary)
            .build()
            .map_err(|cause| cause.to_string())?;
        let batches = match variable("OTEL_BSP_MAX_QUEUE_SIZE") {
            Some(_) => BatchConfigBuilder::default(),
            None => BatchConfigBuilder::default().with_max_queue_size(QUEUE_LENGTH),
        };
        let exporter = MonitoredExporter { otlp, is_failing: AtomicBool::new(false) };
        let mut processor = BatchSpanProcessor::new(exporter, batches.build());
        let config = Config::default();
        processor.set_resource(&resource(&config.resource));
        Ok(Self { processor, config })
    }
}

/// Combines Belay's own resource attributes with those from the environment, which take priority.
fn resource(detected: &Resource) -> Resource {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let own = [
        KeyValue::new("service.name", "belay"),
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("host.name", host.trim().to_owned()),
        KeyValue::new("process.pid", i64::from(std::process::id())),
    ];
    let is_placeholder = |key: &Key, value: &str| {
        key.as_str() == "service.name" && value.starts_with("unknown_service")
    };
    let given = (detected.iter().filter(|(key, value)| !is_placeholder(key, &value.as_str())))
        .map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    Resource::builder_empty().with_attributes(own).with_attributes(given).build()
}

/// Whether this process exports spans.
pub fn is_exporting() -> bool {
    PIPELINE.get().is_some()
}

/// Whether `OTEL_TRACES_SAMPLER` samples a trace. Nodes with the same settings always agree.
pub fn samples(trace_id: TraceId, parent: Option<TraceParent>) -> bool {
    let Some(Pipeline { config, .. }) = PIPELINE.get() else { return false };
    let parent = parent.map(|it| Context::new().with_remote_span_context(context(it)));
    let trace_id = trace_id.0.into();
    let kind = SpanKind::Server;
    let verdict = config.sampler.should_sample(parent.as_ref(), trace_id, "", &kind, &[], &[]);
    verdict.decision == SamplingDecision::RecordAndSample
}

/// Converts a `traceparent` to the SDK's form.
pub(crate) fn context(parent: TraceParent) -> SpanContext {
    let flags = TraceFlags::default().with_sampled(parent.is_sampled);
    SpanContext::new(
        parent.trace_id.0.into(),
        parent.span_id.into(),
        flags,
        true,
        Default::default(),
    )
}

/// Queues a span for export, or drops it if the queue is full.
pub(crate) fn send(span: SpanData) {
    if let Some(pipeline) = PIPELINE.get() {
        counter!("belay_spans_made_total").increment(1);
        pipeline.processor.on_end(span);
    }
}

/// Counts the exported spans, and logs once when the collector fails and once when it recovers.
#[derive(Debug)]
struct MonitoredExporter {
    otlp: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for MonitoredExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len() as u64;
        let outcome = self.otlp.export(batch).await;
        match (&outcome, self.is_failing.swap(outcome.is_err(), Ordering::Relaxed)) {
            (Err(cause), false) => {
                tracing::warn!("spans are dropped until the OTLP collector takes them: {cause}");
            }
            (Ok(()), true) => tracing::info!("the OTLP collector takes spans again"),
            _ => {}
        }
        outcome.inspect(|()| counter!("belay_spans_exported_total").increment(count))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
