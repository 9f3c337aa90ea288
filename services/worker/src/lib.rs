//! Runs agents: a pool of warm processes for each, fed with tasks and giving back reports.
//!
//! Invariant: every task taken gets exactly one final report, unless the pools are shut down first.
//! If a process is killed because of a task, that report comes only once the process is gone.

mod backlog;
mod code;
mod config;
mod encryption;
mod launch;
mod pool;
mod pools;
mod probe;
mod process;
pub mod protocol;
pub mod remote;
pub mod shim;
mod spacing;
mod umask;

pub use code::AgentCode;
pub use config::{AgentSettings, StartDeadlines, WorkerConfig};
pub use encryption::Encryption;
pub use launch::{ALWAYS_PASSED, DATA_VARIABLE, KAFKA_VARIABLE};
pub use pool::PoolStatus;
pub use pools::Pools;
pub use probe::{ProbeError, probe};
pub use umask::make_new_files_private;
