//! Reads single partitions through one consumer, which keeps a queue for each of them.

use std::cell::Cell;
use std::ffi::CString;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::Offset;
use rdkafka::bindings as native;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaErrorCode;

use crate::metadata::{self, TopicPartition};
use crate::standalone_consumer::{Fetcher, IgnoreEof};
use crate::{Cluster, POLL, lock};

/// Reads one partition. Its other methods are those of the consumer, which others may share.
pub(crate) struct PartitionReader {
    /// This field comes first, so that the fetcher has the last reference to the consumer.
    queue: PartitionQueue<IgnoreEof>,
    fetcher: Arc<Fetcher>,
    at: TopicPartition,
    served_at: Cell<Instant>,
}

impl Cluster {
    /// Opens a partition that is followed at its end, on the node's shared consumer if that is not
    /// reading it already.
    pub(crate) fn shared_reader(
        &self,
        topic: &str,
        partition: u16,
        from: Offset,
    ) -> Result<PartitionReader> {
        let fetcher = self.shared_fetcher()?;
        let at = (self.name(topic), partition.into());
        if fetcher.has_failed.load(Ordering::Relaxed) || !lock(&fetcher.in_use).insert(at.clone()) {
            return self.private_reader(topic, partition, from);
        }
        PartitionReader::open(fetcher, at, from)
    }

    /// Opens a partition on a consumer of its own, so that a long read delays no other.
    pub(crate) fn private_reader(
        &self,
        topic: &str,
        partition: u16,
        from: Offset,
    ) -> Result<PartitionReader> {
        let fetcher = Arc::new(Fetcher::new(self.create(self.reader_config(), IgnoreEof)?));
        PartitionReader::open(fetcher, (self.name(topic), partition.into()), from)
    }
}

impl PartitionReader {
    fn open(fetcher: Arc<Fetcher>, at: TopicPartition, from: Offset) -> Result<Self> {
        // The queue is split off first, so that no record reaches the consumer's own.
        let queue = fetcher.consumer.split_partition_queue(&at.0, at.1);
        let queue = queue.with_context(|| format!("topic {} cannot be read", at.0))?;
        let reader = Self { queue, fetcher, at, served_at: Instant::now().into() };
        reader.incremental_assign(&metadata::list([(&reader.at, from)])?)?;
        Ok(reader)
    }

    /// Waits up to `timeout` for the partition's next record, its end or an error.
    pub fn poll(&self, timeout: Duration) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        if self.served_at.get().elapsed() > POLL {
            self.served_at.set(Instant::now());
            if self.serve_consumer() {
                let error = KafkaError::MessageConsumptionFatal(RDKafkaErrorCode::Fatal);
                return Some(Err(error));
            }
        }
        self.queue.poll(timeout)
    }

    /// Returns the partition's end as the latest fetch has told it, beyond any open transaction.
    #[allow(unsafe_code)]
    pub fn known_end(&self) -> Option<i64> {
        let topic = CString::new(self.at.0.as_str()).ok()?;
        let (mut first, mut end) = (-1, -1);
        // SAFETY: the consumer, the name and both offsets outlive the call.
        unsafe {
            native::rd_kafka_get_watermark_offsets(
                self.client().native_ptr(),
                topic.as_ptr(),
                self.at.1,
                &raw mut first,
                &raw mut end,
            );
        }
        (end >= 0).then_some(end)
    }

    /// Sets what is called whenever the partition's queue stops being empty.
    pub fn set_nonempty_callback(&mut self, callback: impl Fn() + Send + Sync + 'static) {
        self.queue.set_nonempty_callback(callback);
    }

    /// Takes the consumer's own events, which would pile up. Returns whether it has failed for good,
    /// or has had a record that its reader now lacks.
    fn serve_consumer(&self) -> bool {
        while let Some(polled) = self.fetcher.consumer.poll(Duration::ZERO) {
            if matches!(polled, Ok(_) | Err(KafkaError::MessageConsumptionFatal(_))) {
                self.fetcher.has_failed.store(true, Ordering::Relaxed);
            }
        }
        self.fetcher.has_failed.load(Ordering::Relaxed)
    }
}

impl Deref for PartitionReader {
    type Target = BaseConsumer<IgnoreEof>;

    fn deref(&self) -> &Self::Target {
        &self.fetcher.consumer
    }
}

impl Drop for PartitionReader {
    fn drop(&mut self) {
        let partition = metadata::list([(&self.at, Offset::Invalid)]);
        // A partition that is still assigned stays in use, and its next reader is a private one.
        if partition.and_then(|partition| self.incremental_unassign(&partition)).is_ok() {
            lock(&self.fetcher.in_use).remove(&self.at);
        }
    }
}
