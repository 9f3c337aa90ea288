//! The ids of a run's trace and spans.

use belay_protocol::{TraceId, TraceParent, parse_hex};

use super::Run;

impl Run {
    /// Returns the id of the trace that the run's spans and log lines carry.
    pub fn trace_id(&self) -> TraceId {
        self.span_at(0).trace_id
    }

    /// Returns the span for one of the run's events. A run that joined no trace has one of its own,
    /// which follows from its token and so needs no storing.
    pub fn span_at(&self, seq: i64) -> TraceParent {
        let token = parse_hex(self.token.as_bytes()).unwrap_or_default();
        TraceParent {
            trace_id: self.trace.map_or(TraceId(token << 32 | token >> 64), |it| it.trace_id),
            span_id: (token as u64 ^ seq as u64).max(1),
            is_sampled: self.trace.is_none_or(|joined| joined.is_sampled),
        }
    }
}
