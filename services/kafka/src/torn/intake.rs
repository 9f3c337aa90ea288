//! Intake reads a batch again if its offsets were committed and what it wrote was not.
//!
//! Each committed offset carries a receipt. A start that comes twice is the same run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use crate::Cluster;
use crate::group::Member;
use crate::metadata::{self, TopicPartition};
use crate::scan::{OffsetRanges, Scanner};
use crate::topics::lock;

/// Brokers take 4 KiB with an offset. A tear goes by broker, so these many partitions show it.
const MAX_NAMED_RECORDS: usize = 100;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct OffsetMetadata {
    v: u8,
    /// Where the batch began in this input partition.
    from: i64,
    /// One record in each partition that was written: the topic without the namespace, the
    /// partition and the offset.
    wrote: Vec<(String, i32, i64)>,
    /// The ids of the input topic, `commands` and `parts`. The offset holds only for those.
    #[serde(default)]
    pub topics: Vec<String>,
}

impl Cluster {
    /// The ids that a receipt must have to hold for the input topic with this id.
    pub(crate) fn intake_ids(&self, input_id: String) -> Vec<String> {
        let id = |name| self.topics.id(&self.name(name));
        vec![input_id, id("commands"), id(crate::offload::TOPIC)]
    }
}

impl OffsetMetadata {
    pub fn new(
        cluster: &Cluster,
        ids: &[String],
        from: i64,
        written: &metadata::PartitionOffsets,
    ) -> Self {
        let namespace = cluster.name("");
        let wrote =
            written.iter().rev().take(MAX_NAMED_RECORDS).map(|((topic, partition), offset)| {
                (topic.strip_prefix(&namespace).unwrap_or(topic).to_owned(), *partition, *offset)
            });
        Self { from, wrote: wrote.collect(), ..Self::plain(ids) }
    }

    /// One that names no record, and so needs no check.
    pub fn plain(ids: &[String]) -> Self {
        Self { v: 1, topics: ids.to_vec(), ..Self::default() }
    }

    pub fn read(metadata: &str) -> Option<Self> {
        serde_json::from_str(metadata).ok()
    }

    pub fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

/// The offsets whose commit was acknowledged, and so is whole.
#[derive(Clone, Default)]
pub(crate) struct AcknowledgedOffsets(Arc<Mutex<BTreeMap<TopicPartition, (i64, OffsetMetadata)>>>);

impl AcknowledgedOffsets {
    pub fn record(&self, topic_partition: &TopicPartition, offset: i64, ids: &[String]) {
        lock(&self.0).insert(topic_partition.clone(), (offset, OffsetMetadata::plain(ids)));
    }

    pub fn forget(&self) {
        lock(&self.0).clear();
    }

    /// Commits them again with a plain receipt, which spares their next owner the check. If that
    /// fails, the full receipts stand.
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

/// If one of the group's offsets was torn from its batch, it is set back, and the caller must start over.
pub(crate) fn require_untorn(
    cluster: &Cluster,
    member: &Member,
    committed: &TopicPartitionList,
) -> Result<()> {
    let mut resets = TopicPartitionList::new();
    let mut is_torn = BTreeMap::from([(Vec::new(), false)]);
    for input in committed.elements() {
        let Some(OffsetMetadata { from, wrote, .. }) = OffsetMetadata::read(input.metadata())
        else {
            continue;
        };
        if !is_torn.contains_key(&wrote) {
            is_torn.insert(wrote.clone(), is_any_aborted(cluster, &wrote)?);
        }
        if is_torn[&wrote] {
            resets.add_partition_offset(input.topic(), input.partition(), Offset::Offset(from))?;
        }
    }
    if resets.count() > 0 {
        member.commit(&resets, CommitMode::Sync)?;
        bail!("Kafka aborted a part of a committed transaction, so its inputs are read again");
    }
    Ok(())
}

fn is_any_aborted(cluster: &Cluster, wrote: &[(String, i32, i64)]) -> Result<bool> {
    let ranges =
        wrote.iter().map(|(topic, partition, at)| ((cluster.name(topic), *partition), *at..at + 1));
    let mut unseen: OffsetRanges = ranges.collect();
    let scanner = Scanner::of_all(cluster)?;
    // A record that has been deleted, by itself or with its topic, says nothing.
    let topics: BTreeSet<_> = unseen.keys().map(|(topic, _)| topic).collect();
    let existing = topics.into_iter().map(|topic| scanner.partitions_of(topic));
    let existing = existing.collect::<Result<Vec<_>>>()?.concat();
    unseen.retain(|topic_partition, _| existing.contains(topic_partition));
    let kept = scanner.until_the_end(scanner.offsets(unseen.keys(), Offset::Beginning)?)?;
    unseen.retain(|topic_partition, range| {
        kept.get(topic_partition).is_some_and(|kept| kept.contains(&range.start))
    });
    Scanner::of_committed(cluster)?
        .read(unseen.clone(), |record| _ = unseen.remove(&metadata::of_record(record)))?;
    Ok(!unseen.is_empty())
}
