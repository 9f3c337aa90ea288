//! Asks the brokers which partitions a topic has, and about their offsets.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

/// A topic's full name and one of its partitions.
pub(crate) type TopicPartition = (String, i32);
/// An offset for each partition. A partition that has no such offset is left out.
pub(crate) type PartitionOffsets = BTreeMap<TopicPartition, i64>;

pub(crate) fn of_record(record: &impl Message) -> TopicPartition {
    (record.topic().to_owned(), record.partition())
}

/// Lists a topic's partitions. The list is empty if the topic does not exist.
pub(crate) fn of_topic(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
) -> KafkaResult<Vec<TopicPartition>> {
    let metadata = client.fetch_metadata(Some(topic), timeout)?;
    let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
    Ok(partitions.map(|partition| (topic.to_owned(), partition.id())).collect())
}

/// Returns each partition's first offset, end offset, or first offset from a time, as `at` chooses.
pub(crate) fn offsets<'a>(
    client: &BaseConsumer<impl ConsumerContext>,
    topic_partitions: impl IntoIterator<Item = &'a TopicPartition>,
    at: Offset,
    timeout: Duration,
) -> KafkaResult<PartitionOffsets> {
    ask(topic_partitions, at, |asked| client.offsets_for_times(asked, timeout))
}

pub(crate) fn list<'a>(
    offsets: impl IntoIterator<Item = (&'a TopicPartition, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, partition), offset) in offsets {
        list.add_partition_offset(topic, *partition, offset)?;
    }
    Ok(list)
}

/// Makes a request about these partitions, and returns the offsets that it finds.
pub(crate) fn ask<'a>(
    topic_partitions: impl IntoIterator<Item = &'a TopicPartition>,
    at: Offset,
    request: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
) -> KafkaResult<PartitionOffsets> {
    let asked = list(topic_partitions.into_iter().map(|topic_partition| (topic_partition, at)))?;
    let mut found = PartitionOffsets::new();
    // librdkafka treats an empty list as an error.
    if asked.count() == 0 {
        return Ok(found);
    }
    for answer in request(asked)?.elements() {
        answer.error()?;
        if let Offset::Offset(offset) = answer.offset() {
            found.insert((answer.topic().to_owned(), answer.partition()), offset);
        }
    }
    Ok(found)
}
