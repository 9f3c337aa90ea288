//! Makes intake read a batch again if its offsets were committed but its records were aborted.
//!
//! Each committed offset carries metadata that locates those records. Reading again is safe, since
//! a duplicate start is the same run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use belay_protocol::Millis;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use crate::group::Member;
use crate::metadata::{self, TopicPartition};
use crate::scan::{OffsetRanges, Scanner};
use crate::{Cluster, REQUEST_TIMEOUT, lock};

/// The most records that an offset's metadata names, since brokers accept 4 KiB of it. A
/// transaction tears along brokers, so this many partitions are enough to show it.
const MAX_NAMED_RECORDS: usize = 100;

/// The JSON that intake commits with each offset.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct OffsetMetadata {
    v: u8,
    /// The offset at which the batch began in this input partition.
    pub from: i64,
    /// One record from each partition that was written, as its topic without the namespace, its
    /// partition and its offset.
    pub wrote: Vec<(String, i32, i64)>,
    /// The ids of the input topic, `commands` and `parts`. The offset is valid only for those
    /// topics.
    #[serde(default)]
    pub topics: Vec<String>,
    /// When a record of this partition was last read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_at_ms: Option<Millis>,
}

impl Cluster {
    /// Returns the ids that an offset's metadata must have to be valid for the input topic with
    /// this id.
    pub(crate) fn intake_ids(&self, input_id: String) -> Vec<String> {
        let id = |name| self.topics.id(&self.name(name));
        vec![input_id, id("commands"), id(crate::offload::TOPIC)]
    }
}

impl OffsetMetadata {
    /// Adds the records that a batch wrote, and the offset at which it began.
    pub fn with_batch(
        self,
        cluster: &Cluster,
        from: i64,
        written: &metadata::PartitionOffsets,
    ) -> Self {
        let namespace = cluster.name("");
        let wrote =
            written.iter().rev().take(MAX_NAMED_RECORDS).map(|((topic, partition), offset)| {
                (topic.strip_prefix(&namespace).unwrap_or(topic).to_owned(), *partition, *offset)
            });
        Self { from, wrote: wrote.collect(), ..self }
    }

    /// Creates metadata that names no record, and so needs no check.
    pub fn plain(ids: &[String]) -> Self {
        Self { v: 1, topics: ids.to_vec(), ..Self::default() }
    }

    pub fn names_records(&self) -> bool {
        !self.wrote.is_empty()
    }

    pub fn read(metadata: &str) -> Option<Self> {
        serde_json::from_str(metadata).ok()
    }

    pub fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

/// The offsets whose commit was acknowledged, and so cannot be torn.
#[derive(Clone, Default)]
pub(crate) struct AcknowledgedOffsets(Arc<Mutex<BTreeMap<TopicPartition, (i64, OffsetMetadata)>>>);

impl AcknowledgedOffsets {
    pub fn record(&self, topic_partition: &TopicPartition, offset: i64, plain: OffsetMetadata) {
        lock(&self.0).insert(topic_partition.clone(), (offset, plain));
    }

    pub fn forget(&self) {
        lock(&self.0).clear();
    }

    /// Commits the offsets of revoked partitions again with plain metadata, which spares their next
    /// owner the check. If that fails, the full metadata remains.
    pub fn commit_as_intact(&self, member: &Member, leaving: &TopicPartitionList) {
        let mut plain = TopicPartitionList::new();
        for input in leaving.elements() {
            let topic_partition = (input.topic().to_owned(), input.partition());
            if let Some((offset, offset_metadata)) = lock(&self.0).remove(&topic_partition) {
                let mut next = plain.add_partition(&topic_partition.0, topic_partition.1);
                next.set_metadata(offset_metadata.text());
                let _ = next.set_offset(Offset::Offset(offset));
            }
        }
        if plain.count() > 0 && !member.assignment_lost() {
            let _ = member.commit(&plain, CommitMode::Async);
        }
    }
}

/// Finds the committed offsets that were torn from their batches. Many offsets share a batch.
#[derive(Default)]
pub(crate) struct TornBatches(BTreeMap<Vec<(String, i32, i64)>, bool>);

impl TornBatches {
    /// Whether the batch that this metadata names must be read again.
    pub fn include(&mut self, cluster: &Cluster, metadata: &OffsetMetadata) -> Result<bool> {
        if !metadata.names_records() {
            return Ok(false);
        }
        if !self.0.contains_key(&metadata.wrote) {
            let is_torn = is_any_aborted(cluster, &metadata.wrote)?;
            if is_torn {
                tracing::warn!(
                    "Kafka aborted a part of a committed transaction, so its inputs are read again"
                );
            }
            self.0.insert(metadata.wrote.clone(), is_torn);
        }
        Ok(self.0[&metadata.wrote])
    }
}

pub(crate) fn is_any_aborted(cluster: &Cluster, wrote: &[(String, i32, i64)]) -> Result<bool> {
    let ranges =
        wrote.iter().map(|(topic, partition, at)| ((cluster.name(topic), *partition), *at..at + 1));
    let mut unseen: OffsetRanges = ranges.collect();
    // This is made first, so that it connects while the other client asks.
    let scanner = Scanner::of_committed(cluster)?;
    let client = cluster.metadata_client()?;
    // A record that has been deleted, alone or with its topic, is no evidence of an abort.
    let topics: BTreeSet<_> = unseen.keys().map(|(topic, _)| topic).collect();
    let existing = topics.iter().map(|it| metadata::of_topic(client.client(), it, REQUEST_TIMEOUT));
    let existing = existing.collect::<Result<Vec<_>, _>>()?.concat();
    unseen.retain(|topic_partition, _| existing.contains(topic_partition));
    let offsets = |at| metadata::offsets(&client, unseen.keys(), at, REQUEST_TIMEOUT);
    let (firsts, ends) = (offsets(Offset::Beginning)?, offsets(Offset::End)?);
    unseen.retain(|at, range| {
        firsts
            .get(at)
            .zip(ends.get(at))
            .is_some_and(|(first, end)| (*first..*end).contains(&range.start))
    });
    scanner.read(unseen.clone(), |record| _ = unseen.remove(&metadata::of_record(record)))?;
    Ok(!unseen.is_empty())
}
