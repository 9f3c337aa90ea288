//! Lets a partition's new owner complete a torn transaction of its predecessor.
//!
//! The copied records keep their tags. So if the repair is interrupted, or is torn itself, the next
//! owner sees what is still missing, and nothing is duplicated.

use std::collections::BTreeMap;

use anyhow::Result;
use belay_protocol::Millis;
use rdkafka::consumer::Consumer;
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset};

use super::tag::{Manifest, RecordTag};
use crate::metadata::{self, TopicPartition};
use crate::scan::{OffsetRanges, Scanner};
use crate::topics::describe::describe;
use crate::transaction::TransactionalProducer;
use crate::{Cluster, REQUEST_TIMEOUT};

/// A margin for the search by time, for topics whose timestamps come from the broker's clock.
const CLOCK_MARGIN_MS: Millis = 2000;

/// The records that one transaction wrote to one partition, by their number in the transaction.
type PartitionRecords = BTreeMap<u64, OwnedMessage>;

/// Completes any torn transaction after `since`, which is the offset of a commit record in
/// `events`. Earlier producers must have been fenced.
pub(crate) fn repair(
    cluster: &Cluster,
    transactions: &TransactionalProducer,
    partition: u16,
    since: i64,
) -> Result<()> {
    let events = cluster.name("events");
    // If only its transaction marker follows that commit record, there is nothing to repair.
    if transactions.end_of(&events, partition).is_some_and(|end| end <= since + 2) {
        return Ok(());
    }
    for (transaction, manifest) in last_transactions(cluster, (events, partition.into()), since)? {
        let mut records_by_partition = records_by_partition(cluster, &transaction, &manifest)?;
        let written = records_by_partition.len();
        drop_committed(cluster, &transaction, &mut records_by_partition)?;
        if (1..written).contains(&records_by_partition.len()) {
            let aborted = records_by_partition.len();
            tracing::warn!(
                partition,
                "Kafka aborted a committed transaction in {aborted} of its {written} partitions; completing it"
            );
            transactions
                .commit_copies(records_by_partition.values().flat_map(PartitionRecords::values))?;
        }
    }
    Ok(())
}

/// Finds each producer's last transaction, if all of its records were written.
fn last_transactions(
    cluster: &Cluster,
    events: TopicPartition,
    since: i64,
) -> Result<Vec<(String, Manifest)>> {
    let scanner = Scanner::of_all(cluster)?;
    let mut last = BTreeMap::new();
    let mut starts = scanner.offsets([&events], Offset::Beginning)?;
    starts.values_mut().for_each(|start| *start = since.max(*start));
    let range = scanner.until_the_end(starts)?;
    scanner.read(range, |record| {
        let Some(RecordTag { producer, transaction, .. }) = RecordTag::on(record) else { return };
        match Manifest::on(record) {
            Some(manifest) => {
                drop(last.insert(producer.to_owned(), (transaction.to_owned(), manifest)))
            }
            None if last.get(producer).is_some_and(|(whole, _)| whole != transaction) => {
                drop(last.remove(producer))
            }
            None => {}
        }
    })?;
    Ok(last
        .into_values()
        .filter(|(_, manifest)| manifest.topics.len() + manifest.foreign.len() > 1)
        .collect())
}

/// Collects a transaction's records by partition. For a record that was copied, it takes the latest
/// copy.
fn records_by_partition(
    cluster: &Cluster,
    transaction: &str,
    manifest: &Manifest,
) -> Result<BTreeMap<TopicPartition, PartitionRecords>> {
    let scanner = Scanner::of_all(cluster)?;
    let mut topic_partitions = Vec::new();
    let own = manifest.topics.iter().map(|topic| cluster.name(topic));
    // A topic that this login may only write to cannot be checked, and must not stop the takeover.
    let foreign =
        describe(cluster.metadata_client()?.client(), &manifest.foreign, REQUEST_TIMEOUT)?;
    let readable = foreign.into_iter().filter(|(topic, it)| it.read_problem(topic).is_none());
    for topic in own.chain(readable.map(|(topic, _)| topic)) {
        topic_partitions.extend(scanner.partitions_of(&topic)?);
    }
    let starts =
        scanner.offsets(&topic_partitions, Offset::Offset(manifest.began_ms - CLOCK_MARGIN_MS))?;
    let ranges = scanner.until_the_end(starts)?;
    let mut records_by_partition = BTreeMap::<_, PartitionRecords>::new();
    scanner.read(ranges, |record| {
        if let Some(tag) = RecordTag::on(record).filter(|it| it.transaction == transaction) {
            records_by_partition
                .entry(metadata::of_record(record))
                .or_default()
                .insert(tag.record, record.detach());
        }
    })?;
    Ok(records_by_partition)
}

/// Removes the partitions where the transaction committed. It is atomic within a partition, so its
/// last record there decides.
fn drop_committed(
    cluster: &Cluster,
    transaction: &str,
    records_by_partition: &mut BTreeMap<TopicPartition, PartitionRecords>,
) -> Result<()> {
    let ranges = records_by_partition.iter().filter_map(|(topic_partition, records)| {
        let offset = records.last_key_value()?.1.offset();
        Some((topic_partition.clone(), offset..offset + 1))
    });
    Scanner::of_committed(cluster)?.read(ranges.collect::<OffsetRanges>(), |record| {
        if RecordTag::on(record).is_some_and(|tag| tag.transaction == transaction) {
            records_by_partition.remove(&metadata::of_record(record));
        }
    })
}
