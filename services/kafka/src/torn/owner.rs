//! A partition's new owner completes a torn transaction of the last one's.
//!
//! The copies keep their stamps. So if this is cut short, or torn itself, the next owner sees what
//! is still missing, and nothing comes twice.

use std::collections::BTreeMap;

use anyhow::Result;
use belay_protocol::Millis;
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset};

use super::stamp::{Manifest, Stamp};
use crate::Cluster;
use crate::places::{self, Place};
use crate::scan::{Scanner, Spans};
use crate::transaction::Transactions;

/// For topics whose records carry the broker's time, and not the producer's.
const CLOCK_MARGIN_MS: Millis = 2000;

/// One partition's records of one transaction, by their number in it.
type Part = BTreeMap<u64, OwnedMessage>;

/// `since` is the offset of a commit record in `events`. Earlier producers must have been fenced.
pub(crate) fn mend(
    cluster: &Cluster,
    transactions: &Transactions,
    partition: u16,
    since: i64,
) -> Result<()> {
    let events = cluster.name("events");
    // After a whole transaction comes only the marker that ends it.
    if transactions.end_of(&events, partition).is_some_and(|end| end <= since + 2) {
        return Ok(());
    }
    for (transaction, manifest) in suspects(cluster, (events, partition.into()), since)? {
        let mut parts = parts(cluster, &transaction, &manifest)?;
        let written = parts.len();
        drop_committed(cluster, &transaction, &mut parts)?;
        if (1..written).contains(&parts.len()) {
            let aborted = parts.len();
            tracing::warn!(
                partition,
                "Kafka aborted a committed transaction in {aborted} of its {written} partitions; completing it"
            );
            transactions.commit_copies(parts.values().flat_map(Part::values))?;
        }
    }
    Ok(())
}

/// Each producer's last transaction, if all of that was written.
fn suspects(cluster: &Cluster, events: Place, since: i64) -> Result<Vec<(String, Manifest)>> {
    let scanner = Scanner::of_all(cluster)?;
    let mut last = BTreeMap::new();
    let mut starts = scanner.offsets([&events], Offset::Beginning)?;
    starts.values_mut().for_each(|start| *start = since.max(*start));
    let span = scanner.until_the_end(starts)?;
    scanner.read(span, |record| {
        let Some(Stamp { producer, transaction, .. }) = Stamp::on(record) else { return };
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
    Ok(last.into_values().filter(|(_, manifest)| manifest.topics.len() > 1).collect())
}

/// Where a record has been copied, the latest copy stands for it.
fn parts(
    cluster: &Cluster,
    transaction: &str,
    manifest: &Manifest,
) -> Result<BTreeMap<Place, Part>> {
    let scanner = Scanner::of_all(cluster)?;
    let mut places = Vec::new();
    for topic in &manifest.topics {
        places.extend(scanner.places_in(&cluster.name(topic))?);
    }
    let starts = scanner.offsets(&places, Offset::Offset(manifest.began_ms - CLOCK_MARGIN_MS))?;
    let spans = scanner.until_the_end(starts)?;
    let mut parts = BTreeMap::<_, Part>::new();
    scanner.read(spans, |record| {
        if let Some(stamp) = Stamp::on(record).filter(|it| it.transaction == transaction) {
            parts
                .entry(places::of_record(record))
                .or_default()
                .insert(stamp.record, record.detach());
        }
    })?;
    Ok(parts)
}

/// Within a partition a transaction is whole, so its last record there speaks for all.
fn drop_committed(
    cluster: &Cluster,
    transaction: &str,
    parts: &mut BTreeMap<Place, Part>,
) -> Result<()> {
    let spans = parts.iter().filter_map(|(place, part)| {
        let offset = part.last_key_value()?.1.offset();
        Some((place.clone(), offset..offset + 1))
    });
    Scanner::of_committed(cluster)?.read(spans.collect::<Spans>(), |record| {
        if Stamp::on(record).is_some_and(|stamp| stamp.transaction == transaction) {
            parts.remove(&places::of_record(record));
        }
    })
}
