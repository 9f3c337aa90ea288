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
use crate::places::{self, Place};
use crate::scan::{Scanner, Spans};
use crate::topics::lock;

/// Brokers take 4 KiB with an offset. A tear goes by broker, so these many partitions show it.
const MAX_WITNESSES: usize = 100;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Receipt {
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
        vec![input_id, id("commands"), id(crate::parts::TOPIC)]
    }
}

impl Receipt {
    pub fn new(cluster: &Cluster, ids: &[String], from: i64, written: &places::Marks) -> Self {
        let namespace = cluster.name("");
        let wrote = written.iter().rev().take(MAX_WITNESSES).map(|((topic, partition), offset)| {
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
pub(crate) struct Settled(Arc<Mutex<BTreeMap<Place, (i64, Receipt)>>>);

impl Settled {
    pub fn note(&self, place: &Place, offset: i64, ids: &[String]) {
        lock(&self.0).insert(place.clone(), (offset, Receipt::plain(ids)));
    }

    pub fn forget(&self) {
        lock(&self.0).clear();
    }

    /// Commits them again with a plain receipt, which spares their next owner the check. If that
    /// fails, the full receipts stand.
    pub fn vouch_for(&self, member: &Member, leaving: &TopicPartitionList) {
        let mut plain = TopicPartitionList::new();
        for input in leaving.elements() {
            let place = (input.topic().to_owned(), input.partition());
            if let Some((offset, receipt)) = lock(&self.0).remove(&place) {
                let mut next = plain.add_partition(&place.0, place.1);
                next.set_metadata(receipt.text());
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
    let mut set_back = TopicPartitionList::new();
    let mut verdicts = BTreeMap::from([(Vec::new(), false)]);
    for input in committed.elements() {
        let Some(Receipt { from, wrote, .. }) = Receipt::read(input.metadata()) else { continue };
        if !verdicts.contains_key(&wrote) {
            verdicts.insert(wrote.clone(), is_any_aborted(cluster, &wrote)?);
        }
        if verdicts[&wrote] {
            set_back.add_partition_offset(
                input.topic(),
                input.partition(),
                Offset::Offset(from),
            )?;
        }
    }
    if set_back.count() > 0 {
        member.commit(&set_back, CommitMode::Sync)?;
        bail!("Kafka aborted a part of a committed transaction, so its inputs are read again");
    }
    Ok(())
}

fn is_any_aborted(cluster: &Cluster, wrote: &[(String, i32, i64)]) -> Result<bool> {
    let spans =
        wrote.iter().map(|(topic, partition, at)| ((cluster.name(topic), *partition), *at..at + 1));
    let mut unseen: Spans = spans.collect();
    let surveyor = Scanner::of_all(cluster)?;
    // A record that has been deleted, by itself or with its topic, says nothing.
    let topics: BTreeSet<_> = unseen.keys().map(|(topic, _)| topic).collect();
    let existing = topics.into_iter().map(|topic| surveyor.places_in(topic));
    let existing = existing.collect::<Result<Vec<_>>>()?.concat();
    unseen.retain(|place, _| existing.contains(place));
    let kept = surveyor.until_the_end(surveyor.offsets(unseen.keys(), Offset::Beginning)?)?;
    unseen.retain(|place, span| kept.get(place).is_some_and(|kept| kept.contains(&span.start)));
    Scanner::of_committed(cluster)?
        .read(unseen.clone(), |record| _ = unseen.remove(&places::of_record(record)))?;
    Ok(!unseen.is_empty())
}
