//! Deletes the records that nothing will need again.

use anyhow::Result;
use belay_orchestrator::now_ms;
use belay_orchestrator::replica::{SharedLog, needed_from};
use belay_store::{Position, Store};
use rdkafka::Offset;
use rdkafka::admin::AdminOptions;
use rdkafka::consumer::Consumer;
use tokio::task::block_in_place;

use crate::metadata::{self, PartitionOffsets, TopicPartition};
use crate::registry::Registry;
use crate::torn::intake::OffsetMetadata;
use crate::{Cluster, REQUEST_TIMEOUT, offload};

/// Far more than the nodes' clocks can differ by.
const DAY_MS: i64 = 86_400_000;

/// `store` must have caught up with the log.
pub async fn trim(cluster: &Cluster, store: &Store) -> Result<()> {
    let mut before = block_in_place(|| done_with(cluster, store))?;
    let parts = block_in_place(|| old_parts(cluster, &before))?;
    before.extend(parts);
    before.extend(block_in_place(|| old_inputs(cluster))?);
    for log in super::logs(cluster) {
        // Until snapshots that were made again have been refilled, the events are all there is.
        let has_snapshots = |at: Position| at.topics.snapshots == log.topic_ids().snapshots;
        if !store.position(log.partition)?.is_some_and(has_snapshots) {
            continue;
        }
        let first = block_in_place(|| needed_from(&log, store, log.partition))?;
        before.insert((cluster.name("events"), log.partition.into()), first);
    }
    let before = metadata::list(
        before.iter().map(|(topic_partition, at)| (topic_partition, Offset::Offset(*at))),
    )?;
    let options = AdminOptions::new().operation_timeout(Some(REQUEST_TIMEOUT));
    let deleted = cluster.admin()?.delete_records(&before, &options).await?;
    Ok(deleted.elements().iter().try_for_each(|topic_partition| topic_partition.error())?)
}

/// How far the commands and each agent's tasks have been dealt with.
fn done_with(cluster: &Cluster, store: &Store) -> Result<PartitionOffsets> {
    let mut done = PartitionOffsets::new();
    let commands_id = cluster.topics.id(&cluster.name("commands"));
    for partition in 0..cluster.partitions() {
        let position = store.position(partition)?.filter(|at| at.topics.commands == commands_id);
        let next = position.map_or(0, |at| at.next_command);
        done.insert((cluster.name("commands"), partition.into()), next);
    }
    for topic in cluster.group_client("positions")?.fetch_metadata(None, REQUEST_TIMEOUT)?.topics()
    {
        let Some(agent) = topic.name().strip_prefix(&cluster.tasks_topic("")) else { continue };
        let all: Vec<_> =
            topic.partitions().iter().map(|it| (topic.name().to_owned(), it.id())).collect();
        let workers = cluster.group_client(&Cluster::workers_group(agent))?;
        let committed = metadata::committed(&workers, &all, REQUEST_TIMEOUT)?;
        done.extend(all.into_iter().map(|topic_partition| (topic_partition, 0)).chain(committed));
    }
    Ok(done)
}

/// Those that have been read and are past their time, in the topics that Belay made.
fn old_inputs(cluster: &Cluster) -> Result<PartitionOffsets> {
    let mut old = PartitionOffsets::new();
    let Some(keep_ms) = cluster.keep_inputs_ms else { return Ok(old) };
    let intake = cluster.group_client("intake")?;
    for (name, identity) in Registry::open(cluster)?.topics {
        if !identity.is_own || !name.ends_with(".in") || name.starts_with(&cluster.tasks_topic(""))
        {
            continue;
        }
        let all = metadata::of_topic(intake.client(), &name, REQUEST_TIMEOUT)?;
        if all.is_empty() {
            continue;
        }
        let until = Offset::Offset((now_ms() - keep_ms).max(0));
        let recent_from = metadata::offsets(&intake, &all, until, REQUEST_TIMEOUT)?;
        let asked =
            metadata::list(all.iter().map(|topic_partition| (topic_partition, Offset::Invalid)))?;
        for input in intake.committed_offsets(asked, REQUEST_TIMEOUT)?.elements() {
            let offset_metadata = OffsetMetadata::read(input.metadata()).unwrap_or_default();
            // An offset from before a topic was made again says nothing of what has been read.
            if let Offset::Offset(read) = input.offset()
                && offset_metadata.topics == cluster.intake_ids(identity.id.clone())
            {
                let topic_partition = (name.clone(), input.partition());
                let first_kept =
                    recent_from.get(&topic_partition).map_or(read, |recent| read.min(*recent));
                old.insert(topic_partition, first_kept);
            }
        }
    }
    Ok(old)
}

/// Those from before yesterday, unless a command or a task from then still waits.
fn old_parts(cluster: &Cluster, done: &PartitionOffsets) -> Result<PartitionOffsets> {
    let client = cluster.group_client("positions")?;
    let offsets = |all: &[TopicPartition], at| metadata::offsets(&client, all, at, REQUEST_TIMEOUT);
    let first_within = |all: &[TopicPartition], span_ms: i64| {
        // The ends first, since a record may come at any moment.
        let mut firsts = offsets(all, Offset::End)?;
        firsts.extend(offsets(all, Offset::Offset(now_ms() - span_ms))?);
        anyhow::Ok(firsts)
    };
    let queues: Vec<_> = done.keys().cloned().collect();
    let starts = offsets(&queues, Offset::Beginning)?;
    for (topic_partition, recent_from) in first_within(&queues, DAY_MS)? {
        // A task is always followed by the marker that ends its transaction, and a command need not be.
        let marker = i64::from(topic_partition.0 != cluster.name("commands"));
        if done[&topic_partition].max(starts.get(&topic_partition).copied().unwrap_or(0)) + marker
            < recent_from
        {
            return Ok(PartitionOffsets::new());
        }
    }
    let parts =
        metadata::of_topic(client.client(), &cluster.name(offload::TOPIC), REQUEST_TIMEOUT)?;
    first_within(&parts, 2 * DAY_MS)
}
