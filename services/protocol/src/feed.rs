//! A topic of plain records, from which every worker builds its own copy of some data.
//!
//! `belay_kafka::Cluster` implements [`Brokers`]. Every call blocks. Records may come twice, so
//! applying one must be harmless to repeat.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// A record's key and value together may be this long.
pub const MAX_RECORD_BYTES: usize = 4_000_000;

pub trait Brokers: Send + Sync {
    /// The topic `NAMESPACE.NAME`. It is created at its first use, with one partition, so all
    /// followers see one order. Without a `retention` it keeps its records for ever.
    fn internal_topic(&self, name: &str, retention: Option<Duration>) -> Arc<dyn Feed>;

    /// Somebody else's topic, by its whole name. It is never created.
    fn external_topic(&self, topic: &str) -> Arc<dyn Feed>;
}

/// Making one costs nothing: it connects when it is first used.
pub trait Feed: Send + Sync {
    fn topic(&self) -> &str;

    /// Takes keys and values, and returns once all are durable. After an error, some may be.
    fn publish(&self, records: &[(String, Vec<u8>)]) -> Result<()>;

    /// The offsets just past all that is committed now. It costs two round trips.
    fn end(&self, timeout: Duration) -> Result<Offsets>;

    /// Reads every partition that there is now. One whose offset is absent, or is no longer in the
    /// topic, is read from its beginning.
    fn follow(&self, from: &Offsets) -> Result<Box<dyn FeedConsumer>>;

    /// Stands for a job that only one process of the cluster should do at a time.
    fn leader_lease(&self, job: &str) -> Result<Box<dyn LeaderLease>>;
}

pub trait FeedConsumer: Send {
    /// None if nothing came in time. Brokers that are away are waited for, and are not an error.
    fn next(&mut self, timeout: Duration) -> Result<Option<Record>>;

    /// Just past what `next` has given. Save it together with the effect of those records.
    fn offsets(&self) -> &Offsets;
}

/// Dropping it frees the seat.
pub trait LeaderLease: Send {
    /// Ask at least once a minute. Two processes can both hear yes for a few seconds.
    fn is_held(&mut self) -> Result<bool>;
}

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
    pub fn has_reached(&self, end: &Self) -> bool {
        end.0.iter().all(|(partition, end)| self.0.get(partition).unwrap_or(&0) >= end)
    }
}

impl dyn FeedConsumer {
    /// Gives `take` the records up to `end`. Returns false if `patience` ran out first.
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
