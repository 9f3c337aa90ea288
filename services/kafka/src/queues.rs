//! Trims the queues: the topics whose records are of no use once they have been consumed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use belay_orchestrator::{Supervisor, now_ms};
use belay_protocol::Millis;
use belay_store::Store;
use rdkafka::Offset;
use rdkafka::admin::AdminOptions;
use rdkafka::consumer::Consumer;

use crate::metadata::{self, PartitionOffsets, TopicPartition};
use crate::registry::Registry;
use crate::topics::known::TopicGuard;
use crate::torn::intake::OffsetMetadata;
use crate::{Assignment, Cluster, REQUEST_TIMEOUT, erasure, offload};

/// A pass deletes what the one before found consumed. The repair of a torn transaction, which looks
/// for such records, is over by then.
const PASS_EVERY: Duration = Duration::from_secs(15);
/// The pause after the brokers have refused to delete records.
const AFTER_REFUSAL: Duration = Duration::from_secs(600);
/// One day, which is far more than the nodes' clocks can differ by.
pub(crate) const DAY_MS: Millis = 86_400_000;

/// The brokers do not let this login delete a topic's records.
#[derive(Debug, thiserror::Error)]
#[error("the brokers do not delete the records of {0}: {1}; allow this login to delete them")]
struct Refused(String, rdkafka::error::KafkaError);

/// Starts the thread that trims the commands of the partitions that this node owns. The owner of
/// the first partition trims the tasks too.
pub fn start(
    cluster: &Cluster,
    store: &Arc<Store>,
    assignment: &Assignment,
    supervisor: &Supervisor,
) -> Result<()> {
    let cluster = cluster.clone();
    let store = store.clone();
    let assignment = assignment.clone();
    // An orchestrator that has not needed a key yet must still be able to restore a lost topic.
    let mut has_loaded_keys = tokio::task::block_in_place(|| cluster.load_keys()).is_ok();
    supervisor.spawn("queues", move |supervisor| {
        let keys_id = || cluster.topics.id(&cluster.name(erasure::KEYS_TOPIC));
        let mut known_keys_id = keys_id();
        let mut found = (cluster.topics.guard(), PartitionOffsets::new());
        let mut deleted = PartitionOffsets::new();
        while !supervisor.is_leaving() {
            supervisor.pause(PASS_EVERY);
            has_loaded_keys = has_loaded_keys || cluster.load_keys().is_ok();
            let id = keys_id();
            if id != known_keys_id && cluster.restore_keys().is_ok() {
                known_keys_id = id;
            }
            if supervisor.is_leaving() {
                break;
            }
            let guard = cluster.topics.guard();
            let now = consumed(&cluster, &store, |partition| assignment.owns(partition));
            let (guard, mut before) =
                std::mem::replace(&mut found, (guard, now.unwrap_or_default()));
            before.retain(|at, offset| deleted.get(at) != Some(offset));
            match delete_if_same(&cluster, &guard, &before) {
                Ok(()) => deleted.extend(before),
                Err(cause) if cause.is::<Refused>() => {
                    tracing::warn!("the queues are not trimmed: {cause:#}");
                    supervisor.pause(AFTER_REFUSAL);
                }
                Err(cause) => tracing::debug!("the queues are trimmed later: {cause:#}"),
            }
        }
        Ok(())
    })
}

/// An offset from before a topic was made again would delete records that nobody has read.
fn delete_if_same(cluster: &Cluster, guard: &TopicGuard, before: &PartitionOffsets) -> Result<()> {
    if before.is_empty() {
        return Ok(());
    }
    let topics: BTreeSet<_> = before.keys().map(|(topic, _)| topic).collect();
    guard.confirm(cluster.metadata_client()?.client(), topics)?;
    cluster.delete_before(before)
}

/// Returns the offsets below which the queues have been consumed, for the partitions that `is_own`
/// chooses. The tasks and their parts go with the first partition.
pub(crate) fn consumed(
    cluster: &Cluster,
    store: &Store,
    is_own: impl Fn(u16) -> bool,
) -> Result<PartitionOffsets> {
    let mut done = PartitionOffsets::new();
    let commands = cluster.name("commands");
    let commands_id = cluster.topics.id(&commands);
    for partition in (0..cluster.partitions()).filter(|partition| is_own(*partition)) {
        let position = store.position(partition)?.filter(|at| at.topics.commands == commands_id);
        done.extend(position.map(|at| ((commands.clone(), partition.into()), at.next_command)));
    }
    if is_own(0) {
        let mut tasks = tasks_taken(cluster)?;
        done.extend(old_parts(cluster)?);
        // The monitor does not watch the topic of an agent that no run calls any more.
        tasks.retain(|(topic, _), _| cluster.topics.is_needed(topic));
        done.extend(tasks);
    }
    done.retain(|_, offset| *offset > 0);
    Ok(done)
}

/// Lists the partitions of the topics that `is_wanted` chooses by their full names.
pub(crate) fn partitions_where(
    cluster: &Cluster,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<TopicPartition>> {
    let known = cluster.metadata_client()?.fetch_metadata(None, REQUEST_TIMEOUT)?;
    let topics = known.topics().iter().filter(|topic| is_wanted(topic.name()));
    let partitions = topics.flat_map(|topic| {
        topic.partitions().iter().map(|partition| (topic.name().to_owned(), partition.id()))
    });
    Ok(partitions.collect())
}

/// Lists the partitions of `commands` and of every agent's tasks.
pub(crate) fn all_queues(cluster: &Cluster) -> Result<Vec<TopicPartition>> {
    let commands = cluster.name("commands");
    let tasks = cluster.tasks_topic("");
    partitions_where(cluster, |topic| topic == commands || topic.starts_with(&tasks))
}

/// Returns the offset of the first task that no worker has taken, in each partition that has tasks.
pub(crate) fn tasks_taken(cluster: &Cluster) -> Result<PartitionOffsets> {
    let prefix = cluster.tasks_topic("");
    let all = partitions_where(cluster, |topic| topic.starts_with(&prefix))?;
    let client = cluster.metadata_client()?;
    let mut taken = metadata::offsets(&client, &all, Offset::Beginning, REQUEST_TIMEOUT)?;
    let ends = metadata::offsets(&client, &all, Offset::End, REQUEST_TIMEOUT)?;
    taken.retain(|at, start| ends.get(at) > Some(&*start));
    let topics: BTreeSet<_> = taken.keys().map(|(topic, _)| topic.clone()).collect();
    for topic in topics {
        let workers = cluster.group_client(&Cluster::workers_group(&topic[prefix.len()..]))?;
        let partitions = taken.keys().filter(|at| at.0 == topic);
        for (at, offset) in workers.committed_in(partitions, REQUEST_TIMEOUT)? {
            // When the committed offset is outside the topic, the workers start from its beginning.
            if (taken[&at]..=ends[&at]).contains(&offset) {
                taken.insert(at, offset);
            }
        }
    }
    Ok(taken)
}

/// Returns the first offset from a time on, or the end of a partition that has nothing so recent.
pub(crate) fn first_from(
    cluster: &Cluster,
    partitions: &[TopicPartition],
    at_ms: Millis,
) -> Result<PartitionOffsets> {
    let client = cluster.metadata_client()?;
    // The ends are read first, since a record may arrive at any moment.
    let mut firsts = metadata::offsets(&client, partitions, Offset::End, REQUEST_TIMEOUT)?;
    let at = Offset::Offset(at_ms.max(0));
    firsts.extend(metadata::offsets(&client, partitions, at, REQUEST_TIMEOUT)?);
    Ok(firsts)
}

/// Returns the offsets below which the `parts` are over two days old. It returns none while a
/// command or a task that is over a day old has not been trimmed.
fn old_parts(cluster: &Cluster) -> Result<PartitionOffsets> {
    let client = cluster.metadata_client()?;
    let starts = |all: &[_]| metadata::offsets(&client, all, Offset::Beginning, REQUEST_TIMEOUT);
    let parts =
        metadata::of_topic(client.client(), &cluster.name(offload::TOPIC), REQUEST_TIMEOUT)?;
    let old = first_from(cluster, &parts, now_ms() - 2 * DAY_MS)?;
    if old == starts(&parts)? {
        return Ok(PartitionOffsets::new());
    }
    let queues = all_queues(cluster)?;
    let starts = starts(&queues)?;
    for (at, recent_from) in first_from(cluster, &queues, now_ms() - DAY_MS)? {
        // A marker follows each task that may have parts, but need not follow a command.
        let marker = i64::from(at.0 != cluster.name("commands"));
        if starts.get(&at).copied().unwrap_or(0) + marker < recent_from {
            return Ok(PartitionOffsets::new());
        }
    }
    Ok(old)
}

/// How far intake has read one partition of an input topic.
pub(crate) struct ReadInput {
    pub at: TopicPartition,
    pub offset: i64,
    pub metadata: OffsetMetadata,
}

/// Says how far the input topics have been read that Belay created, and that `is_wanted` chooses.
pub(crate) fn read_inputs(
    cluster: &Cluster,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<ReadInput>> {
    let mut read = Vec::new();
    let intake = cluster.group_client("intake")?;
    for (name, identity) in Registry::open(cluster)?.topics {
        let is_input = name.ends_with(".in") && !name.starts_with(&cluster.tasks_topic(""));
        if !(identity.is_own && is_input && is_wanted(&name)) {
            continue;
        }
        let all = metadata::of_topic(intake.client(), &name, REQUEST_TIMEOUT)?;
        if all.is_empty() {
            continue;
        }
        let asked = metadata::list(all.iter().map(|at| (at, Offset::Invalid)))?;
        for input in intake.committed_offsets(asked, REQUEST_TIMEOUT)?.elements() {
            let metadata = OffsetMetadata::read(input.metadata()).unwrap_or_default();
            // An offset from before a topic was recreated says nothing about what has been read.
            if let Offset::Offset(offset) = input.offset()
                && metadata.topics == cluster.intake_ids(identity.id.clone())
            {
                read.push(ReadInput { at: (name.clone(), input.partition()), offset, metadata });
            }
        }
    }
    Ok(read)
}

impl Cluster {
    /// Deletes the records before these offsets. It blocks.
    pub(crate) fn delete_before(&self, before: &PartitionOffsets) -> Result<()> {
        if before.is_empty() {
            return Ok(());
        }
        let list = metadata::list(before.iter().map(|(at, offset)| (at, Offset::Offset(*offset))))?;
        let options = AdminOptions::new()
            .operation_timeout(Some(REQUEST_TIMEOUT))
            .request_timeout(Some(2 * REQUEST_TIMEOUT));
        let admin = self.admin()?;
        let deleted = futures_executor::block_on(admin.delete_records(&list, &options))?;
        for partition in deleted.elements() {
            use rdkafka::types::RDKafkaErrorCode::{PolicyViolation, TopicAuthorizationFailed};
            let Err(cause) = partition.error() else { continue };
            let topic = partition.topic().to_owned();
            return match cause.rdkafka_error_code() {
                Some(PolicyViolation | TopicAuthorizationFailed) => {
                    Err(Refused(topic, cause).into())
                }
                _ => Err(cause).with_context(|| format!("trimming {topic}")),
            };
        }
        Ok(())
    }
}
