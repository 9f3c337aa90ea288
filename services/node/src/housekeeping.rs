//! What the passes that delete old data share.

use std::time::Duration;

/// The pause between two passes.
pub const PASS_EVERY: Duration = Duration::from_secs(600);

/// A pass that fails loses nothing, so it is counted and logged, and the node goes on.
pub fn report_failure(cause: anyhow::Error) {
    metrics::counter!("belay_retention_failures_total").increment(1);
    tracing::warn!("old data stays where it is for now: {cause:#}");
}
