//! Asks the brokers which partitions a topic has, and about their offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaErrorCode;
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
    let all = Vec::from_iter(topic_partitions);
    let topics = all.iter().map(|(topic, _)| topic.as_str());
    with_current_leaders(client.client(), topics, timeout, || {
        ask(all.iter().copied(), at, |asked| client.offsets_for_times(asked, timeout))
    })
}

/// Returns a partition's first offset and its end.
pub(crate) fn watermarks(
    client: &Client<impl ClientContext>,
    topic: &str,
    partition: i32,
    timeout: Duration,
) -> KafkaResult<(i64, i64)> {
    let request = || client.fetch_watermarks(topic, partition, timeout);
    with_current_leaders(client, [topic], timeout, request)
}

/// Makes a request again, with new metadata, if it has found no leader. librdkafka 2.16 remembers that
/// a partition had none, as while a broker restarts, and does not ask again for a quarter of an hour.
fn with_current_leaders<'a, T>(
    client: &Client<impl ClientContext>,
    topics: impl IntoIterator<Item = &'a str>,
    timeout: Duration,
    request: impl Fn() -> KafkaResult<T>,
) -> KafkaResult<T> {
    use RDKafkaErrorCode::{
        FencedLeaderEpoch, LeaderNotAvailable, NotLeaderForPartition, UnknownPartition,
    };
    let outcome = request();
    let cause = outcome.as_ref().err().and_then(|error| error.rdkafka_error_code());
    let Some(UnknownPartition | LeaderNotAvailable | NotLeaderForPartition | FencedLeaderEpoch) =
        cause
    else {
        return outcome;
    };
    for topic in BTreeSet::from_iter(topics) {
        client.fetch_metadata(Some(topic), timeout)?;
    }
    request()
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

#[cfg(test)]
mod tests {
    use rdkafka::ClientConfig;
    use rdkafka::mocking::MockCluster;

    use super::*;

    /// A real cluster is without a leader only for a moment, which a test cannot hit.
    #[test]
    fn a_partition_that_had_no_leader_is_found_once_it_has_one() {
        let timeout = Duration::from_secs(60);
        let brokers = MockCluster::new(1).unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", brokers.bootstrap_servers());
        let client: BaseConsumer = config.create().unwrap();
        let request = |topic: &str| match topic {
            "marks" => watermarks(client.client(), topic, 0, timeout).map(drop),
            _ => {
                let all = [("led".to_owned(), 0), (topic.to_owned(), 0)];
                offsets(&client, &all, Offset::End, timeout).map(drop)
            }
        };
        brokers.create_topic("led", 1, 1).unwrap();
        for topic in ["ends", "marks"] {
            brokers.create_topic(topic, 1, 1).unwrap();
            brokers.partition_leader(topic, 0, None).unwrap();
            request(topic).unwrap_err();
            brokers.partition_leader(topic, 0, Some(1)).unwrap();
            let remembered = client.fetch_watermarks(topic, 0, timeout);
            assert!(remembered.is_err(), "librdkafka asks again by itself now, so Belay need not");
            request(topic).unwrap();
        }
    }
}
