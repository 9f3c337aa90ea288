//! Warm pools of sub-agent processes.
//!
//! Invariant: every task taken gets exactly one final report, unless the pools are shut down first,
//! and only after any process that was ended over it is gone.

mod backlog;
mod encryption;
pub mod keeper;
mod launch;
mod pool;
mod pools;
mod probe;
mod process;
pub mod protocol;
mod umask;

pub use encryption::Encryption;
pub use launch::{ALWAYS_PASSED, AgentSettings, DATA_VARIABLE, KAFKA_VARIABLE, Permits, Site};
pub use pool::PoolStatus;
pub use pools::Pools;
pub use probe::probe;
pub use umask::make_new_files_private;
