//! Carries deltas from workers to every node that has readers, through a short-lived topic.
//!
//! Nothing here waits for the brokers. Readers notice a record that is lost or repeated by the
//! deltas' offsets.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use belay_orchestrator::Supervisor;
use belay_orchestrator::replica::records::{read_versioned, versioned};
use belay_protocol::delta::{Delta, DeltaQueue, DeltaSink};
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureRecord, Producer};
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::lock;
use crate::{Cluster, POLL, group, run_with_restarts, wire};

pub(crate) const TOPIC: &str = "deltas";
/// After a record, a worker gathers deltas for this long. The first after a quiet spell goes at once.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
/// This much text fits one record.
const MAX_BATCH_BYTES: usize = 768 << 10;
/// A reader starts this many records back, to catch up with the texts that are being written.
const RECORDS_BACK: i64 = 1000;

/// One record: what all the agents of one worker have written since its last.
#[derive(Serialize, Deserialize)]
struct Batch {
    deltas: Vec<Delta>,
}

/// Sends a worker's deltas to Kafka in batches.
pub struct DeltaProducer {
    queue: Mutex<DeltaQueue>,
    filled: Condvar,
}

impl DeltaProducer {
    /// Starts the thread that sends them.
    pub fn start(cluster: &Cluster, supervisor: &Supervisor) -> Result<Arc<Self>> {
        let queue = Mutex::new(DeltaQueue::new(MAX_BATCH_BYTES));
        let producer = Arc::new(Self { queue, filled: Condvar::new() });
        let shared = producer.clone();
        let cluster = cluster.clone();
        supervisor.spawn("deltas out", move |supervisor| {
            run_with_restarts(supervisor, "the producer of deltas", || {
                shared.produce(&cluster, supervisor)
            })
        })?;
        Ok(producer)
    }

    fn produce(&self, cluster: &Cluster, supervisor: &Supervisor) -> Result<()> {
        let guard = cluster.topics.guard();
        let topic = cluster.name(TOPIC);
        let producer = cluster.best_effort_producer()?;
        // Connecting now spares the first delta the wait.
        let _ = producer.client().fetch_metadata(Some(&topic), Duration::from_secs(1));
        while !supervisor.is_stopping() {
            guard.check()?;
            let deltas = self.next_batch();
            if deltas.is_empty() {
                continue;
            }
            let batch = versioned(&Batch { deltas });
            let record = wire::pack(&batch, &cluster.keys)?;
            let record = FutureRecord::<(), [u8]>::to(&topic).partition(0).payload(&record);
            if let Err((cause, _)) = producer.send_result(record) {
                tracing::debug!("deltas are dropped: {cause}");
            }
            std::thread::sleep(BATCH_INTERVAL);
        }
        Ok(())
    }

    fn next_batch(&self) -> Vec<Delta> {
        let waited = self.filled.wait_timeout_while(lock(&self.queue), POLL, |it| it.is_empty());
        waited.unwrap_or_else(PoisonError::into_inner).0.take(|_| true)
    }
}

impl DeltaSink for DeltaProducer {
    fn publish(&self, delta: Delta) {
        lock(&self.queue).push(&delta);
        self.filled.notify_one();
    }
}

/// Starts the thread that gives `sink` the deltas of all workers. It cancels `caught_up` once it
/// has read those that were sent before.
pub fn consume(
    cluster: &Cluster,
    sink: Arc<dyn DeltaSink>,
    caught_up: CancellationToken,
    supervisor: &Supervisor,
) -> Result<()> {
    let cluster = cluster.clone();
    let read = move |supervisor: &Supervisor| {
        let guard = cluster.topics.guard();
        let start =
            if caught_up.is_cancelled() { Offset::End } else { Offset::OffsetTail(RECORDS_BACK) };
        let consumer = cluster.shared_reader(TOPIC, 0, start)?;
        while !supervisor.is_stopping() {
            guard.check()?;
            let polled = consumer.poll(POLL);
            if matches!(polled, Some(Err(KafkaError::PartitionEOF(_)))) {
                caught_up.cancel();
            }
            let Some(record) = group::record(polled)? else { continue };
            // No run depends on a delta, so one that cannot be read must not stop the node.
            let bytes = record.payload().unwrap_or_default().to_vec();
            let batch = wire::unpack(bytes, &cluster.keys).ok().and_then(|bytes| {
                read_versioned::<Batch>(&bytes, || group::location(&record)).ok().flatten()
            });
            batch.into_iter().flat_map(|batch| batch.deltas).for_each(|delta| sink.publish(delta));
        }
        Ok(())
    };
    supervisor.spawn("deltas in", move |supervisor| {
        run_with_restarts(supervisor, "the consumer of deltas", || read(supervisor))
    })
}
