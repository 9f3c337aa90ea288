//! Events, runs and the state machine that joins them.
//!
//! Invariant: nothing here does I/O or reads a clock. [`decide`] turns a command into events and
//! holds all policy; [`Run::apply`] only records, so the same events always rebuild the same run.

pub mod avro;
mod command;
mod decide;
mod delivery;
mod encoded;
pub mod erasure;
mod event;
mod flow;
mod fork;
pub mod history;
mod hold;
mod line;
pub mod order;
pub mod publish;
pub mod redo;
mod run;
pub mod schedule;
mod secrets;
pub mod shared_row;
mod start;
mod status;
pub mod thread;
mod tier;
pub mod trigger;
mod trigger_error;

pub use command::{Answer, Command, Refusal};
pub use decide::{
    AgentSummary, Choices, Decision, Divergence, DivergenceKind, Effect, ForkError, ForkRequest,
    MemoryWorld, RedoError, RedoPreview, World, decide, decide_without_plan, key_of, mask_rejected,
    route_index,
};
pub use delivery::Delivery;
pub use encoded::Encoded;
pub use event::{AnswerKind, Event, Fact, ROOT, RequestDetails, StepId, Work};
pub use fork::Fork;
pub use line::{Request, RequestKind, RunLine};
pub use run::{ImpossibleHistory, Run};
pub use secrets::{Secrets, StreamMasker};
pub use start::Start;
pub use status::Status;
pub use tier::{ArchiveLocation, Tier, TierName};
