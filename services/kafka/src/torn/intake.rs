//! Intake reads a batch again if its offsets were committed and what it wrote was not.
//!
//! Each committed offset carries a receipt. A start that comes twice is the same run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::scan::{Scanner, Spans, place_of};
use crate::group::Member;
use crate::places::Place;
use crate::{Cluster, REQUEST_TIMEOUT};

/// Brokers take 4 KiB with an offset. A tear goes by broker, so these many partitions show it.
const MAX_WITNESSES: usize = 100;

#[derive(Serialize, Deserialize)]
struct Receipt {
    v: u8,
    /// Where the batch began in this input partition.
    from: i64,
    /// One record in each partition that was written: the topic without the namespace, the
    /// partition and the offset.
    wrote: Vec<(String, i32, i64)>,
}

/// The offsets whose commit was acknowledged, and so is whole.
#[derive(Clone, Default)]
pub(crate) struct Settled(Arc<Mutex<BTreeMap<Place, i64>>>);

impl Settled {
    pub fn note(&self, batch: BTreeMap<(&str, i32), Range<i64>>) {
        let ends = batch.into_iter().map(|((topic, n), span)| ((topic.to_owned(), n), span.end));
        self.offsets().extend(ends);
    }

    pub fn forget(&self) {
        self.offsets().clear();
    }

    /// Commits them again with no receipt, which spares their next owner the check. If that fails,
    /// the receipts stand.
    pub fn vouch_for(&self, member: &Member, leaving: &TopicPartitionList) {
        let mut plain = TopicPartitionList::new();
        for input in leaving.elements() {
            let (topic, partition) = (input.topic(), input.partition());
            if let Some(offset) = self.offsets().remove(&(topic.to_owned(), partition)) {
                let _ = plain.add_partition_offset(topic, partition, Offset::Offset(offset));
            }
        }
        if plain.count() > 0 && !member.assignment_lost() {
            let _ = member.commit(&plain, CommitMode::Async);
        }
    }

    fn offsets(&self) -> MutexGuard<'_, BTreeMap<Place, i64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn receipt(cluster: &Cluster, from: i64, written: &BTreeMap<Place, i64>) -> String {
    let namespace = cluster.name("");
    let wrote = written.iter().rev().take(MAX_WITNESSES).map(|((topic, partition), offset)| {
        (topic.strip_prefix(&namespace).unwrap_or(topic).to_owned(), *partition, *offset)
    });
    serde_json::json!(Receipt { v: 1, from, wrote: wrote.collect() }).to_string()
}

/// The group's offsets. If one was torn from its batch, it is set back, and the caller must start over.
pub(crate) fn sound_offsets(
    cluster: &Cluster,
    member: &Member,
    partitions: TopicPartitionList,
) -> Result<TopicPartitionList> {
    let committed = member.committed_offsets(partitions, REQUEST_TIMEOUT)?;
    let (mut set_back, mut verdicts) = (TopicPartitionList::new(), BTreeMap::new());
    for input in committed.elements() {
        input.error()?;
        let Ok(Receipt { from, wrote, .. }) = serde_json::from_str(input.metadata()) else {
            continue;
        };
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
    Ok(committed)
}

fn is_any_aborted(cluster: &Cluster, wrote: &[(String, i32, i64)]) -> Result<bool> {
    let spans =
        wrote.iter().map(|(topic, partition, at)| ((cluster.name(topic), *partition), *at..at + 1));
    let (mut unseen, surveyor): (Spans, _) = (spans.collect(), Scanner::of_all(cluster)?);
    // A record that has been deleted, by itself or with its topic, says nothing.
    let kept = surveyor.until_the_end(surveyor.offsets(unseen.keys(), Offset::Beginning)?)?;
    unseen.retain(|place, span| kept.get(place).is_some_and(|kept| kept.contains(&span.start)));
    Scanner::of_committed(cluster)?
        .read(unseen.clone(), |record| _ = unseen.remove(&place_of(record)))?;
    Ok(!unseen.is_empty())
}
