//! Events, runs and the state machine that joins them.
//!
//! Invariant: nothing here does I/O or reads a clock. [`decide`] turns a command into events and
//! holds all policy; [`Run::apply`] only records, so the same events always rebuild the same run.

pub mod avro;
mod command;
mod decide;
mod encoded;
pub mod erasure;
mod event;
mod flow;
pub mod history;
mod line;
pub mod order;
pub mod publish;
pub mod redo;
mod run;
pub mod schedule;
mod secrets;
pub mod shared_row;
pub mod thread;
pub mod trigger;

pub use command::{Answer, Command, Refusal, Start};
pub use decide::{
    AgentSummary, Choices, Decision, Divergence, DivergenceKind, Effect, Fork, ForkError,
    ForkRequest, MemoryWorld, RedoError, RedoPreview, World, decide, decide_without_plan, key_of,
    mask_rejected, route_index,
};
pub use encoded::Encoded;
pub use event::{AnswerKind, Event, Fact, ROOT, RequestDetails, Status, StepId, Work};
pub use line::{Request, RequestKind, RunLine};
pub use run::{ArchiveLocation, ImpossibleHistory, Run, Tier, TierName};
pub use secrets::{Secrets, StreamMasker};
