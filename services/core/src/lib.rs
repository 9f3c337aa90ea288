//! Contracts, workflows and the state machine of a run.
//!
//! Invariant: nothing here does I/O or reads a clock. [`decide`] turns a command into events and
//! holds all policy; [`Run::apply`] only records, so the same events always rebuild the same run.

pub mod avro;
pub mod chat;
pub mod check;
mod command;
mod decide;
mod event;
mod expr;
mod failure;
pub mod history;
mod json;
mod line;
mod plan;
pub mod rehearsal;
mod run;
mod schema;
mod secrets;
pub mod spec;
mod task;
mod trace;
pub mod units;
mod usage;
pub mod workspace;

pub use command::{Answer, Command, Refusal, Start};
pub use decide::{
    Decision, Divergence, Effect, Fork, ForkRequest, World, decide, decide_without_plan,
};
pub use event::{Event, Fact, Status, Work};
pub use expr::render_text;
pub use failure::{Code, StepError};
pub use json::{Json, JsonSize, LongNumber, check_numbers};
pub use line::{Request, RequestKind, RunLine};
pub use plan::Plan;
pub use run::{ImpossibleHistory, Run, Shelf, StepId, Tier};
pub use schema::Schema;
pub use secrets::{MASK, Secrets};
pub use task::{Attempt, Control, Discretion, Order, Outcome, Remarks, Report, Suspicion, Task};
pub use trace::{TraceId, TraceParent};
pub use usage::{BudgetLeft, Spend, Usage};

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

/// Of one input, output, checkpoint or signal, as JSON.
pub const MAX_VALUE_BYTES: usize = 64 << 20;
