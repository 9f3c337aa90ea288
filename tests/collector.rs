//! Receives OTLP over HTTP on loopback.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use prost::Message;

use crate::rig::until;

/// Ids are in hex.
#[derive(Clone, Debug)]
pub struct Span {
    pub name: String,
    pub trace: String,
    pub id: String,
    pub parent: String,
    /// Its own and its process's, of those that are text.
    pub attributes: BTreeMap<String, String>,
    pub events: Vec<String>,
}

pub struct Collector {
    pub url: String,
    bodies: Arc<Mutex<Vec<Bytes>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Collector {
    pub fn new() -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let socket = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let bodies = Arc::<Mutex<Vec<_>>>::default();
        let kept = bodies.clone();
        let take = axum::routing::post(async move |body: Bytes| kept.lock().unwrap().push(body));
        let routes = axum::Router::new().route("/v1/traces", take);
        runtime.spawn(async { axum::serve(socket, routes).await });
        Self { url, bodies, _runtime: runtime }
    }

    /// Makes a command export here, under a service's name.
    pub fn watch(&self, mut command: Command, service: &str) -> Command {
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url).env("OTEL_SERVICE_NAME", service);
        command.env("NO_PROXY", "127.0.0.1");
        command
    }

    pub fn has_heard(&self, text: &str) -> bool {
        self.bodies.lock().unwrap().iter().any(|body| String::from_utf8_lossy(body).contains(text))
    }

    pub fn spans(&self) -> Vec<Span> {
        let bodies = self.bodies.lock().unwrap().clone();
        let mut spans = Vec::new();
        let requests = bodies.into_iter().map(|it| ExportTraceServiceRequest::decode(it).unwrap());
        for process in requests.flat_map(|request| request.resource_spans) {
            let of_process = process.resource.unwrap().attributes;
            for span in process.scope_spans.into_iter().flat_map(|scope| scope.spans) {
                assert!((1..=span.end_time_unix_nano).contains(&span.start_time_unix_nano));
                spans.push(Span {
                    trace: hex(&span.trace_id),
                    id: hex(&span.span_id),
                    parent: hex(&span.parent_span_id),
                    attributes: of_process
                        .iter()
                        .chain(&span.attributes)
                        .filter_map(text)
                        .collect(),
                    events: span.events.into_iter().map(|event| event.name).collect(),
                    name: span.name,
                });
            }
        }
        spans
    }

    /// A run's spans by name, once there are that many.
    pub fn spans_of(&self, run: &str, count: usize) -> Vec<Span> {
        let mut spans = Vec::new();
        until(|| {
            spans = self.spans();
            spans.retain(|span| span.attributes.get("belay.run_id").is_some_and(|id| id == run));
            spans.len() >= count
        });
        spans.sort_by_key(|span| span.name.clone());
        spans
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn text(attribute: &KeyValue) -> Option<(String, String)> {
    match attribute.value.clone()?.value? {
        any_value::Value::StringValue(text) => Some((attribute.key.clone(), text)),
        _ => None,
    }
}
