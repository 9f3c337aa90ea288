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

/// One day, which is far more than the nodes' clocks can differ by.
const DAY_MS: i64 = 86_400_000;

/// Deletes consumed and expired records from Belay's topics. `store` must have caught up with the
/// log.
pub async fn trim(cluster: &Cluster, store: &Store) -> Result<()> {
    let mut before = block_in_place(|| done_with(cluster, store))?;
    let parts = block_in_place(|| old_parts(cluster, &before))?;
    before.extend(parts);
    before.extend(block_in_place(|| old_inputs(cluster))?);
    for log in super::logs(cluster) {
        // Until recreated snapshots have been refilled, the events are the only copy.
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

/// Returns the offsets up to which the commands and each agent's tasks have been handled.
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

/// Returns the offsets below which inputs are both consumed and expired, in the topics that Belay
/// created.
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
            // An offset from before a topic was recreated says nothing about what has been read.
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

/// Returns the offsets below which the `parts` are over two days old. It returns none while a
/// command or a task that is over a day old still waits.
fn old_parts(cluster: &Cluster, done: &PartitionOffsets) -> Result<PartitionOffsets> {
    let client = cluster.group_client("positions")?;
    let offsets = |all: &[TopicPartition], at| metadata::offsets(&client, all, at, REQUEST_TIMEOUT);
    let first_within = |all: &[TopicPartition], span_ms: i64| {
        // The ends are read first, since a record may arrive at any moment.
        let mut firsts = offsets(all, Offset::End)?;
        firsts.extend(offsets(all, Offset::Offset(now_ms() - span_ms))?);
        anyhow::Ok(firsts)
    };
    let queues: Vec<_> = done.keys().cloned().collect();
    let starts = offsets(&queues, Offset::Beginning)?;
    for (topic_partition, recent_from) in first_within(&queues, DAY_MS)? {
        // A transaction marker always follows a task, but need not follow a command.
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
