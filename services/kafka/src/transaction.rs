//! A transactional producer, arranged around two traps that `examples/commit_latency.rs` measures.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientContext, Message, TopicPartitionList};

use crate::{Cluster, REQUEST_TIMEOUT};

const DRAIN_STEP: Duration = Duration::from_micros(150);

/// After any error the outcome is unknown: drop it, and make another with the same id.
pub(crate) struct Transactions {
    producer: BaseProducer<Deliveries>,
}

#[derive(Default)]
struct Deliveries {
    marked_offset: AtomicI64,
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    /// 1 for the marked record.
    type DeliveryOpaque = usize;

    // A failed delivery fails the commit, so only success needs noting.
    fn delivery(&self, result: &DeliveryResult<'_>, is_marked: usize) {
        if let (Ok(record), 1) = (result, is_marked) {
            self.marked_offset.store(record.offset(), Ordering::Relaxed);
        }
    }
}

/// Where a record goes.
#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    pub topic: &'a str,
    /// By default, that of the key.
    pub partition: Option<u16>,
    pub key: Option<&'a str>,
}

impl Transactions {
    /// Fences any earlier producer with this id, and settles its open transaction.
    /// If this one dies, its open transaction holds up readers for `timeout`, and until the broker
    /// next sweeps.
    pub fn take_over(cluster: &Cluster, id: &str, timeout: Duration) -> Result<Self> {
        let mut config = cluster.producer_config();
        config.set("transactional.id", cluster.name(id));
        config.set("transaction.timeout.ms", timeout.as_millis().to_string());
        config.set("retry.backoff.ms", "1");
        let producer: BaseProducer<_> = cluster.create(config, Deliveries::default())?;
        producer.init_transactions(REQUEST_TIMEOUT).context("transactions could not be set up")?;
        Ok(Self { producer })
    }

    /// Offsets go first. The first request of a transaction often meets the last one's commit, and
    /// this one is then retried after 1 ms, where a record would wait a fixed 20 ms.
    pub fn begin(
        &self,
        consumed: Option<(&TopicPartitionList, ConsumerGroupMetadata)>,
    ) -> Result<()> {
        self.producer.begin_transaction()?;
        if let Some((offsets, group)) = consumed {
            self.producer.send_offsets_to_transaction(offsets, &group, REQUEST_TIMEOUT)?;
        }
        Ok(())
    }

    pub fn partition_count(&self, topic: &str) -> Result<usize> {
        let metadata = self.producer.client().fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
        let count = metadata.topics().first().map_or(0, |topic| topic.partitions().len());
        ensure!(
            count > 0,
            "there is no topic {topic}; a `belay serve` with that contract makes it"
        );
        Ok(count)
    }

    pub fn send(&self, to: Address, payload: &[u8]) -> Result<()> {
        self.produce(to, payload, 0)
    }

    /// Sends a last record, commits, and returns that record's offset.
    pub fn commit_with(&self, to: Address, payload: &[u8]) -> Result<i64> {
        self.produce(to, payload, 1)?;
        self.commit()?;
        Ok(self.producer.context().marked_offset.load(Ordering::Relaxed))
    }

    pub fn commit(&self) -> Result<()> {
        // With any delivery outstanding, the commit would wait out a whole 100 ms poll.
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while self.producer.in_flight_count() > 0 {
            ensure!(Instant::now() < deadline, "the brokers did not take the records in time");
            self.serve_deliveries();
        }
        self.producer.commit_transaction(REQUEST_TIMEOUT).context("the commit failed")
    }

    fn produce(&self, to: Address, payload: &[u8], is_marked: usize) -> Result<()> {
        loop {
            let mut record = BaseRecord::with_opaque_to(to.topic, is_marked).payload(payload);
            (record.key, record.partition) = (to.key, to.partition.map(i32::from));
            match self.producer.send(record) {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    self.serve_deliveries()
                }
                sent => {
                    return sent
                        .map_err(|(error, _)| error)
                        .with_context(|| format!("writing to {}", to.topic));
                }
            }
        }
    }

    /// Each poll serves one report, so it sleeps only when there was none.
    fn serve_deliveries(&self) {
        let before = self.producer.in_flight_count();
        self.producer.poll(Duration::ZERO);
        if self.producer.in_flight_count() == before {
            std::thread::sleep(DRAIN_STEP);
        }
    }
}
