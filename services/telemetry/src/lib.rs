//! Belay's list of metrics, and its export of spans.
//!
//! Invariant: no caller waits on the network here. No label or attribute holds a run's values or an
//! error's message, so none needs masking.

pub mod catalogue;
mod export;
pub mod labels;
mod span;

pub use export::{ExportGuard, is_exporting, samples};
pub use span::{IntakeSpan, Span, SpanKind};
