//! Events, checkpoints and indexes in RocksDB.
//!
//! Invariant: a batch of events and all that follows from them go into one write, so the two never
//! disagree. Embedded, the events here are the log; on Kafka they are a copy of it.

mod archive;
mod audit;
mod census;
mod chunks;
mod class;
mod copy;
mod entries;
mod error;
mod expiry;
mod filter;
pub mod group;
mod keys;
mod open;
mod outputs;
mod rest;
mod restored;
mod search;
mod store;
mod write_buffer;

pub use archive::Archive;
pub use audit::{Audit, Problem};
pub use belay_encryption::Keys;
pub use census::RequestCount;
pub use class::Queue;
pub use copy::{Gap, Position, TopicIds};
pub use entries::Activity;
pub use error::{ArchiveError, StoreError};
pub use filter::{Awaited, Filter};
pub use open::StoreOptions;
pub use outputs::ExpiredOutput;
pub use search::{Order, RunKey};
pub use store::Store;
pub use write_buffer::{Durability, WriteBuffer};
