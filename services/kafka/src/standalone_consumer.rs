//! The kinds of consumer that join no consumer group.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use rdkafka::ClientContext;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;

use crate::background_drop::BackgroundDrop;
use crate::client::KafkaClient;
use crate::metadata::TopicPartition;

/// A consumer that is assigned its partitions directly, outside any consumer group.
pub(crate) type Reader = BackgroundDrop<BaseConsumer<IgnoreEof>>;
/// A client for metadata and offsets. On a reader, those requests would wait behind its fetches.
pub(crate) type MetadataClient = Arc<BackgroundDrop<BaseConsumer>>;

/// Ignores the end of a partition, which rdkafka would log as an error whenever a reader catches
/// up.
pub(crate) struct IgnoreEof;

impl ClientContext for IgnoreEof {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::PartitionEOF) {
            tracing::error!(target: "rdkafka", "{error}: {reason}");
        }
    }
}

impl ConsumerContext for IgnoreEof {}

/// A consumer with a queue for each partition, and the partitions that are being read through it.
pub(crate) struct Fetcher {
    pub consumer: BackgroundDrop<Arc<BaseConsumer<IgnoreEof>>>,
    pub in_use: Mutex<BTreeSet<TopicPartition>>,
    pub has_failed: AtomicBool,
}

impl Fetcher {
    pub fn new(consumer: KafkaClient<BaseConsumer<IgnoreEof>>) -> Self {
        let consumer = consumer.shareable().into();
        Self { consumer, in_use: Mutex::default(), has_failed: false.into() }
    }
}
