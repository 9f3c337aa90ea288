//! Commits a batch with one append to `events`, and then sends its tasks; see [`Bundle`].
//!
//! That takes one round trip where a transaction takes three. A task that is lost on its way is
//! [sent again](crate::lost_tasks).

use std::time::Duration;

use anyhow::{Context, Result};
use belay_orchestrator::replica::{Bundle, ExpectedOffset};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureRecord, Producer};

use crate::shared_clients::SharedProducer;
use crate::{Cluster, task_fences};

/// How long an owner that stops waits for its last tasks to go out.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// A task that waits for its batch's commit.
pub(super) struct HeldTask {
    pub topic: String,
    pub partition: u16,
    pub key: String,
    pub record: Vec<u8>,
}

pub(super) struct Appender {
    cluster: Cluster,
    producer: SharedProducer,
    events: String,
    partition: u16,
    expected: ExpectedOffset,
}

impl Appender {
    /// Creates an appender for an owner whose takeover is at this offset. Returns `None` if the
    /// workers could not keep a fence for each partition.
    pub fn new(cluster: &Cluster, partition: u16, takeover: i64) -> Result<Option<Self>> {
        if cluster.partitions() > task_fences::MAX_PARTITIONS {
            return Ok(None);
        }
        let producer = cluster.at_most_once_producer()?;
        let events = cluster.name("events");
        let expected = ExpectedOffset::after_transaction(takeover);
        Ok(Some(Self { cluster: cluster.clone(), producer, events, partition, expected }))
    }

    /// Records that the owner has committed a transaction, whose last record is at this offset.
    pub fn follow_transaction(&mut self, offset: i64) {
        self.expected = ExpectedOffset::after_transaction(offset);
    }

    /// Returns the offset of the commit. After an error the outcome is unknown.
    pub fn commit(&mut self, bundle: &mut Bundle, tasks: &[HeldTask]) -> Result<i64> {
        let bytes = bundle.take_for_append(self.expected);
        let record = FutureRecord::<(), _>::to(&self.events).partition(self.partition.into());
        let sent = self.producer.send_result(record.payload(&bytes)).map_err(|(error, _)| error)?;
        let written = futures_executor::block_on(sent)?.map_err(|(error, _)| error);
        let offset = written.with_context(|| format!("writing to {}", self.events))?.offset;
        let next = self.expected.after_append(offset);
        self.expected = next.context("another node has written to the partition")?;

        let commit = self.cluster.commit_id(self.partition, offset).to_string();
        for HeldTask { topic, partition, key, record } in tasks {
            let header = Header { key: task_fences::HEADER, value: Some(&commit) };
            let headers = OwnedHeaders::new_with_capacity(1).insert(header);
            let to = FutureRecord::to(topic).partition((*partition).into());
            if let Err((cause, _)) =
                self.producer.send_result(to.key(key).headers(headers).payload(record))
            {
                tracing::warn!("a task for {topic} is sent later: {cause}");
            }
        }
        Ok(offset)
    }

    /// Sends the grant of a claim that is committed. A worker that misses it claims again.
    ///
    /// In a transaction it would be hidden until those of the other owners had ended too, since
    /// all write to one partition.
    pub fn send_grant(&self, record: &[u8]) {
        let topic = self.cluster.name("controls");
        let to = FutureRecord::<(), _>::to(&topic).partition(0);
        if let Err((cause, _)) = self.producer.send_result(to.payload(record)) {
            tracing::warn!("a claim is granted later: {cause}");
        }
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        if self.producer.in_flight_count() > 0 {
            let _ = self.producer.flush(CLOSING_TIME);
        }
    }
}
