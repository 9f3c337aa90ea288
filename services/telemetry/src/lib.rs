//! What Belay tells those who watch it: the list of metrics, and the export of spans.
//!
//! Invariant: nothing here waits on the network for a caller, and no label or attribute holds a
//! run's values or an error's message. So none needs masking.

pub mod catalogue;
mod export;
pub mod labels;
mod span;

pub use export::{ExportGuard, is_exporting, samples};
pub use span::{IntakeSpan, Span, SpanKind};
