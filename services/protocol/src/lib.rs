//! What crosses a process boundary: JSON values, errors, tasks, and the line protocol of agents.

// `belay new agent` copies this module's file into projects, so it must stand alone.
pub mod agent;
pub mod delta;
mod error;
pub mod feed;
pub mod inner;
pub mod json;
mod task;
pub mod text;
mod trace;
mod usage;
pub mod workspace;

pub use error::{Code, StepError};
pub use json::{Json, JsonSize, LimitError, LongNumber, check_numbers};
pub use task::{
    Attempt, Control, Directive, Outcome, Quarantine, RedactionRules, Report, ReportMetadata, Task,
};
pub use trace::{TraceId, TraceParent, parse_hex};
pub use usage::{BudgetLeft, ModelCall, ModelUsage, Usage};

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

/// The most that one input, output, checkpoint or signal may take as JSON.
pub const MAX_VALUE_BYTES: usize = 64 << 20;

/// Lets serde omit unused keys from stored definitions, so that a new key changes no old hash.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
