//! Membership of a consumer group, with a callback for the partitions that are assigned and
//! revoked.

use anyhow::{Result, ensure};
use rdkafka::bindings as native;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, ClientContext, Message, TopicPartitionList};

use crate::Cluster;
use crate::client::KafkaClient;
use crate::native::Owned;

pub(crate) type Member = BaseConsumer<Listener>;
type Callback = dyn Fn(&Member, AssignmentChange, &TopicPartitionList) + Send + Sync;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AssignmentChange {
    Assigned,
    /// The partitions are about to be revoked, and their offsets can still be committed.
    Revoking,
}

/// Holds the rebalance callback, which runs inside `poll` and when the member is dropped.
pub(crate) struct Listener(Box<Callback>);

impl ClientContext for Listener {}

impl ConsumerContext for Listener {
    fn pre_rebalance(&self, member: &Member, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            self.0(member, AssignmentChange::Revoking, partitions);
        }
    }

    fn post_rebalance(&self, member: &Member, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(partitions) = rebalance {
            self.0(member, AssignmentChange::Assigned, partitions);
        }
    }
}

pub(crate) fn join(
    cluster: &Cluster,
    group: &str,
    topics: &[String],
    on_change: impl Fn(&Member, AssignmentChange, &TopicPartitionList) + Send + Sync + 'static,
) -> Result<KafkaClient<Member>> {
    join_with(cluster, cluster.consumer_config(group), topics, on_change)
}

pub(crate) fn join_with(
    cluster: &Cluster,
    config: ClientConfig,
    topics: &[String],
    on_change: impl Fn(&Member, AssignmentChange, &TopicPartitionList) + Send + Sync + 'static,
) -> Result<KafkaClient<Member>> {
    let member = cluster.create::<_, Member>(config, Listener(Box::new(on_change)))?;
    subscribe(&member, topics)?;
    Ok(member)
}

/// Replaces a member's topics. With none, it leaves the group.
pub(crate) fn subscribe(member: &Member, topics: &[String]) -> Result<()> {
    match topics {
        [] => member.unsubscribe(),
        _ => member.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?,
    }
    Ok(())
}

/// Returns the record from a poll, if any. librdkafka recovers from most errors by itself, such as
/// an unreachable broker, so only the others are passed on.
pub(crate) fn record(
    polled: Option<KafkaResult<BorrowedMessage<'_>>>,
) -> Result<Option<BorrowedMessage<'_>>> {
    ensure!(!is_undecodable(&polled), "a compressed batch is damaged, or too large to unpack");
    match polled.transpose() {
        Err(KafkaError::PartitionEOF(_)) => Ok(None),
        Err(error @ KafkaError::MessageConsumption(_)) if !is_out_of_range(&error) => {
            tracing::debug!("Kafka: {error}");
            Ok(None)
        }
        polled => Ok(polled?),
    }
}

/// Whether a poll has something to take. One that takes a log line, an error or a rebalance gives no
/// record, and librdkafka does not signal what is queued behind that again.
#[allow(unsafe_code)]
pub(crate) fn has_queued_events(member: &Member) -> bool {
    // SAFETY: the member outlives the handle on its queue, which every member of a group has.
    unsafe {
        let queue = native::rd_kafka_queue_get_consumer(member.client().native_ptr());
        native::rd_kafka_queue_length(Owned(queue, native::rd_kafka_queue_destroy).0) > 0
    }
}

/// Whether a poll met a batch that cannot be decompressed, which librdkafka never skips by itself.
pub(crate) fn is_undecodable(polled: &Option<KafkaResult<BorrowedMessage<'_>>>) -> bool {
    matches!(polled, Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::BadCompression))))
}

pub(crate) fn is_out_of_range(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{AutoOffsetReset, OffsetOutOfRange};
    matches!(error, KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange))
}

/// Describes where a record is, as `TOPIC[PARTITION]@OFFSET`.
pub(crate) fn location(record: &impl Message) -> String {
    format!("{}[{}]@{}", record.topic(), record.partition(), record.offset())
}
