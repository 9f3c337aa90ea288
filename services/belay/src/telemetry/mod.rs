//! Logs and metrics. Spans are exported by `belay-telemetry`.

mod logs;
mod scrape;

use std::sync::LazyLock;

use belay_core::TraceParent;
pub use logs::start_logs;
pub use scrape::Metrics;

/// The trace that this command is a part of, such as a CI job's.
pub fn inherited_trace() -> Option<TraceParent> {
    static TRACE: LazyLock<Option<TraceParent>> =
        LazyLock::new(|| TraceParent::parse(std::env::var("TRACEPARENT").ok()?.as_bytes()));
    *TRACE
}
