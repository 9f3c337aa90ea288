//! Feeds, which are topics of plain records from which every worker builds its own copy of some
//! data.
//!
//! `belay_kafka::Cluster` implements [`Brokers`]. Every call blocks. Records may arrive twice, so
//! applying one must be idempotent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The most bytes that a record's key and value may have together.
pub const MAX_RECORD_BYTES: usize = 4_000_000;

/// Opens feeds on a Kafka cluster.
pub trait Brokers: Send + Sync {
    /// Opens the topic `NAMESPACE.NAME`. It is created on first use with one partition, so all
    /// consumers see one order. Without a `retention` it keeps its records forever.
    fn internal_topic(&self, name: &str, retention: Option<Duration>) -> Arc<dyn Feed>;

    /// Opens a topic that belongs to someone else, by its full name. Belay never creates it.
    fn external_topic(&self, topic: &str) -> Arc<dyn Feed>;
}

/// A handle on one topic. Creating it is free, since it connects only when it is first used.
pub trait Feed: Send + Sync {
    /// Returns the topic's full name.
    fn topic(&self) -> &str;

    /// Writes keys and values, and returns once all are durable. After an error, some may be
    /// durable.
    fn publish(&self, records: &[(String, Vec<u8>)]) -> Result<()>;

    /// Returns the offsets just past everything that is committed now. It costs two round trips.
    fn end(&self, timeout: Duration) -> Result<Offsets>;

    /// Returns the offsets of the first records that have not been deleted.
    fn start(&self, timeout: Duration) -> Result<Offsets>;

    /// Deletes the records before these offsets.
    fn delete_before(&self, offsets: &Offsets) -> Result<()>;

    /// Starts reading every partition that exists now. A partition whose offset is not given, or is
    /// no longer in the topic, is read from its beginning.
    fn follow(&self, from: &Offsets) -> Result<Box<dyn FeedConsumer>>;

    /// Competes for a job that only one process of the cluster should do at a time.
    fn leader_lease(&self, job: &str) -> Result<Box<dyn LeaderLease>>;
}

/// Reads a feed's records in order.
pub trait FeedConsumer: Send {
    /// Returns the next record, or `None` after the timeout. Unreachable brokers are not an error.
    fn next(&mut self, timeout: Duration) -> Result<Option<Record>>;

    /// Returns the offsets just past what `next` has given. Save them together with the effect of
    /// those records.
    fn offsets(&self) -> &Offsets;
}

/// A process's bid to be the leader for a job. Dropping it releases the lease.
pub trait LeaderLease: Send {
    /// Whether this process is the leader. Call it at least once a minute. For a few seconds, two
    /// processes can both be told that they are.
    fn is_held(&mut self) -> Result<bool>;
}

/// One record of a feed. `at_ms` is its Kafka timestamp.
#[derive(Clone, Debug)]
pub struct Record {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub at_ms: Option<i64>,
}

/// The next offset to read, by partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offsets(pub BTreeMap<i32, i64>);

impl Offsets {
    /// Whether every partition has been read at least as far as in `end`.
    pub fn has_reached(&self, end: &Self) -> bool {
        end.0.iter().all(|(partition, end)| self.0.get(partition).unwrap_or(&0) >= end)
    }
}

impl dyn FeedConsumer {
    /// Passes the records up to `end` to `take`. Returns false if the timeout came first.
    pub fn catch_up(
        &mut self,
        end: &Offsets,
        timeout: Duration,
        mut take: impl FnMut(Record) -> Result<()>,
    ) -> Result<bool> {
        let began = Instant::now();
        while !self.offsets().has_reached(end) {
            if began.elapsed() > timeout {
                return Ok(false);
            }
            self.next(Duration::from_millis(20))?.map_or(Ok(()), &mut take)?;
        }
        Ok(true)
    }
}
