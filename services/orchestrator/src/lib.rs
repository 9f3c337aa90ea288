//! The orchestrator reads commands, decides, commits, and then acts.
//!
//! Invariant: nothing that a decision causes is seen outside before its events are durable.
//! [`Engine`] is the same on both logs, which differ only behind [`Log`].

mod changes;
mod circuits;
pub mod cluster_store;
mod dispatch;
pub mod embedded;
mod engine;
mod leases;
mod log;
mod offline;
pub mod placement;
mod plans;
pub mod replica;
mod supervisor;
mod telemetry;
mod timers;
mod waiters;

pub use changes::{Changes, RecentChanges, RunUpdate};
pub use cluster_store::ClusterStore;
pub use dispatch::{Limits, SharedLimits};
pub use engine::{Engine, Recovery};
pub use leases::LEASE_MS;
pub use log::{Envelope, Escalation, Log, Message, Outgoing, OutgoingRecord, Reply};
pub use offline::erase_again;
pub use supervisor::Supervisor;
pub use waiters::{PendingReply, RELAYED, RelayedReply, Until, Waiters};

/// Reads the system clock, in milliseconds since the Unix epoch.
pub fn now_ms() -> belay_protocol::Millis {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as belay_protocol::Millis
}

/// Returns a random number. The operating system seeds it, so processes get different numbers.
pub fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

/// Returns a random id of 16 hexadecimal digits.
pub fn unique_id() -> String {
    format!("{:016x}", random())
}
