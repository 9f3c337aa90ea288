//! Finds where each workflow goes on in a partition, from offsets that may be outdated or torn.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rdkafka::{Offset, TopicPartitionList};

use super::batch::Batch;
use super::positions::Position;
use super::source::InputTopic;
use crate::metadata::{self, TopicPartition};
use crate::torn::intake::{OffsetMetadata, TornBatches};
use crate::{Cluster, REQUEST_TIMEOUT};

/// Returns the positions in each partition, each with whether its group's offset held good. What
/// has to be committed or reported about the others is added to the batch.
pub(super) fn positions(
    cluster: &Cluster,
    sources: &[InputTopic],
    partitions: BTreeSet<TopicPartition>,
    batch: &mut Batch,
) -> Result<BTreeMap<TopicPartition, Vec<(Position, bool)>>> {
    let mut asked = BTreeMap::<&str, TopicPartitionList>::new();
    let mut indexes = BTreeMap::new();
    for (index, InputTopic { name, group, .. }) in sources.iter().enumerate() {
        indexes.insert((group.as_str(), name.clone()), index);
        for (_, partition) in partitions.range((name.clone(), 0)..=(name.clone(), i32::MAX)) {
            asked.entry(group).or_default().add_partition(name, *partition);
        }
    }
    let clients = asked.keys().map(|group| cluster.group_client(group));
    let clients: Vec<_> = clients.collect::<Result<_>>()?;
    let reads = (clients.iter().zip(asked))
        .map(|(client, (group, list))| (group, client.begin_read(list, REQUEST_TIMEOUT)));

    let mut torn = TornBatches::default();
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (group, read) in Vec::from_iter(reads) {
        for committed in read.wait()?.elements() {
            let at = (committed.topic().to_owned(), committed.partition());
            let source = indexes[&(group, at.0.clone())];
            let topic = &sources[source];
            let offset = committed.offset().to_raw().unwrap_or(0).max(0);
            let known = OffsetMetadata::read(committed.metadata()).unwrap_or_default();
            let is_outdated = !known.topics.is_empty() && known.topics != topic.ids;
            let is_new_topic = is_outdated && known.topics[0] != topic.ids[0];
            if is_outdated {
                let cause = "a topic was deleted and made again";
                tracing::warn!(topic = at.0, "{cause}, so the inputs are read from the beginning");
            }
            let trusted = match is_outdated {
                true if is_new_topic => 0,
                // The commands were lost. The records that are gone were read, and are not a gap.
                true => first_offset(cluster, &at)?.min(offset),
                false if torn.include(cluster, &known)? => known.from,
                false => offset,
            };
            let next = trusted.max(topic.start(at.1));
            let mut position =
                Position { source, next, read_at_ms: known.read_at_ms, ..Position::default() };
            let lacks_ids = known.topics.is_empty();
            if is_outdated || next != offset || (lacks_ids && next > 0) {
                // An empty batch is committed too, which stores the topic ids with the offset.
                batch.skip_to(&mut position, at.1, next);
            }
            if (is_new_topic || lacks_ids && next == 0) && topic.generation > 0 && at.1 == 0 {
                batch.part(&position, 0).report_new_topic(&topic.name);
            }
            found.entry(at).or_default().push((position, next == offset));
        }
    }
    Ok(found)
}

fn first_offset(cluster: &Cluster, at: &TopicPartition) -> Result<i64> {
    let client = cluster.metadata_client()?;
    let firsts = metadata::offsets(&client, [at], Offset::Beginning, REQUEST_TIMEOUT)?;
    Ok(firsts.get(at).copied().unwrap_or(0))
}
