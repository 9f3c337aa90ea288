//! Adds consumer groups' offsets to a transaction, within a time that Belay enforces.
//!
//! librdkafka 2.16 ignores its timeout while it looks for a group's coordinator, and looks again only
//! when a connection changes. After a broker's restart the call can so block for good, and its
//! consumer then holds up every rebalance of the group.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::TopicPartitionList;
use rdkafka::bindings as native;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};
use rdkafka::types::RDKafkaErrorCode;

use crate::background_drop::BackgroundDrop;
use crate::native::Owned;

/// Whose offsets they are.
pub(crate) enum Committer {
    /// A member of a group, which the group's generation fences.
    Member(ConsumerGroupMetadata),
    /// The full name of a group that has no members. Nothing fences its offsets.
    Group(String),
}

/// Sends the offsets in order, and returns the brokers' answer. Without one they may be sent at any
/// later time, so the producer must never begin another transaction. The thread keeps it until
/// librdkafka returns.
pub(crate) fn send<C: ProducerContext>(
    producer: &Arc<BackgroundDrop<BaseProducer<C>>>,
    offsets: Vec<(Committer, TopicPartitionList)>,
    timeout: Duration,
) -> Result<Result<()>> {
    let producer = producer.clone();
    let (done, outcome) = mpsc::channel();
    std::thread::Builder::new().name("offsets".to_owned()).spawn(move || {
        let sent = offsets.iter().try_for_each(|(committer, offsets)| match committer {
            Committer::Member(group) => {
                Ok(producer.send_offsets_to_transaction(offsets, group, timeout)?)
            }
            Committer::Group(name) => send_as(&producer, offsets, name, timeout),
        });
        let _ = done.send(sent);
    })?;
    outcome.recv_timeout(timeout).context("no coordinator of the consumer group took its offsets")
}

fn send_as(
    producer: &BaseProducer<impl ProducerContext>,
    offsets: &TopicPartitionList,
    group: &str,
    timeout: Duration,
) -> Result<()> {
    let name = CString::new(group)?;
    let client = producer.client().native_ptr();
    let timeout_ms = timeout.as_millis() as i32;
    // SAFETY: every argument outlives the call, and the error is read only if there is one.
    let refusal = unsafe {
        let group = Owned(
            native::rd_kafka_consumer_group_metadata_new(name.as_ptr()),
            native::rd_kafka_consumer_group_metadata_destroy,
        );
        let error = Owned(
            native::rd_kafka_send_offsets_to_transaction(
                client,
                offsets.ptr(),
                group.0,
                timeout_ms,
            ),
            native::rd_kafka_error_destroy,
        );
        (!error.0.is_null()).then(|| RDKafkaErrorCode::from(native::rd_kafka_error_code(error.0)))
    };
    refusal.map_or(Ok(()), Err).with_context(|| format!("committing the offsets of {group}"))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use rdkafka::Offset;
    use rdkafka::mocking::{MockCluster, MockCoordinator};

    use super::*;
    use crate::Cluster;
    use crate::transaction::TransactionalProducer;

    /// A real cluster would move the group, so only a mock keeps its coordinator out of reach.
    #[test]
    fn a_coordinator_that_is_gone_does_not_block_a_transaction_for_good() {
        let brokers = MockCluster::new(2).unwrap();
        brokers.create_topic("in", 1, 1).unwrap();
        let cluster = Cluster::new(
            brokers.bootstrap_servers(),
            Default::default(),
            "n".into(),
            Path::new(""),
        );
        let cluster = cluster.unwrap();
        brokers.coordinator(MockCoordinator::Transaction(cluster.name("id")), 1).unwrap();
        brokers.coordinator(MockCoordinator::Group("readers".into()), 2).unwrap();
        let take_over = || TransactionalProducer::take_over(&cluster, "id", Duration::from_secs(2));
        let consume = |transactions: &TransactionalProducer| {
            let mut offsets = TopicPartitionList::new();
            offsets.add_partition_offset("in", 0, Offset::Offset(1)).unwrap();
            transactions.begin();
            transactions.consumed(vec![(Committer::Group("readers".into()), offsets)])
        };

        let first = take_over().unwrap();
        brokers.broker_down(2).unwrap();
        let error = consume(&first).unwrap_err();
        assert!(error.to_string().contains("no coordinator"), "{error:#}");
        assert!(!first.abort(), "a producer that is still busy must not be used again");

        brokers.coordinator(MockCoordinator::Group("readers".into()), 1).unwrap();
        let second = take_over().unwrap();
        consume(&second).unwrap();
        second.commit().unwrap();
    }
}
