//! Events, snapshots and indexes in RocksDB.
//!
//! Invariant: a batch of events and all that follows from them go into one write, so the two never
//! disagree. With the embedded backend the events here are the log; on Kafka they are a replica.

mod archive;
mod archive_erasure;
mod archive_layout;
mod audit;
mod audit_snapshots;
mod carry;
mod chunk_collector;
mod chunks;
mod class;
mod erasure;
mod error;
mod expiry;
mod filter;
mod flush;
mod forget;
pub mod group;
mod index_entries;
mod keys;
mod label_selector;
mod live_runs;
mod object_storage;
mod open;
mod open_requests;
mod outputs;
mod queued;
mod replica;
mod request_counts;
mod restore;
mod rows;
mod schedules;
mod search;
mod store;
mod threads;
mod write_buffer;

pub use archive_layout::OBJECT_SPAN_MS;
pub use audit::{Audit, Problem};
pub use belay_encryption::Keys;
pub use carry::CarriedEvent;
pub use class::Queue;
pub use erasure::runs_of;
pub use error::{ArchiveError, StoreError};
pub use filter::{Awaited, Filter};
pub use index_entries::Activity;
pub use label_selector::{InvalidLabel, LabelSelector};
pub use object_storage::Archive;
pub use open::StoreOptions;
pub use outputs::ExpiredOutput;
pub use queued::{QueueId, QueuePlace, Rank};
pub use replica::{Gap, Position, TopicIds};
pub use request_counts::RequestCount;
pub use rows::Row;
pub use search::{Order, RunKey};
pub use store::Store;
pub use write_buffer::{Durability, WriteBuffer, WrittenRun};
