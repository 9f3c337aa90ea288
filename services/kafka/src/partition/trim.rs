//! Deletes the records that a retention policy has made needless.

use anyhow::Result;
use belay_orchestrator::now_ms;
use belay_orchestrator::replica::{SharedLog, plan_trim};
use belay_store::{Position, Store};
use rdkafka::{Message, Offset};

use crate::metadata::PartitionOffsets;
use crate::queues::{self, DAY_MS};
use crate::scan::Scanner;
use crate::{Cluster, values};

/// A partition's first record is looked for this far, since transaction markers may come before it.
const FIRST_RECORD_WITHIN: i64 = 1024;

/// Deletes what the queues of these partitions have consumed, and under a policy the expired events,
/// inputs and large values. It blocks, and `store` must have caught up with those partitions.
///
/// It returns the live runs that keep more from being deleted, each with the offset that it should
/// be carried past.
pub fn trim(
    cluster: &Cluster,
    store: &Store,
    partitions: &[u16],
    has_policy: bool,
) -> Result<Vec<(String, i64)>> {
    let consumed = queues::consumed(cluster, store, |partition| partitions.contains(&partition))?;
    match cluster.delete_before(&consumed) {
        // Nobody has asked for the queues to be trimmed, so a login need not be allowed to.
        Err(cause) if !has_policy => tracing::warn!("the queues are not trimmed: {cause:#}"),
        outcome => outcome?,
    }
    let mut in_the_way = Vec::new();
    if !has_policy {
        return Ok(in_the_way);
    }
    let mut before = old_inputs(cluster)?;
    for log in super::logs(cluster).filter(|log| partitions.contains(&log.partition)) {
        // Until recreated snapshots have been refilled, the events are the only copy.
        let has_snapshots = |at: Position| at.topics.snapshots == log.topic_ids().snapshots;
        if !store.position(log.partition)?.is_some_and(has_snapshots) {
            continue;
        }
        let plan = plan_trim(&log, store, log.partition)?;
        before.insert((cluster.name("events"), log.partition.into()), plan.needed_from);
        in_the_way.extend(plan.to_carry.into_iter().map(|run_id| (run_id, plan.carry_past)));
    }
    cluster.delete_before(&before)?;
    cluster.delete_before(&old_values(cluster)?)?;
    Ok(in_the_way)
}

/// Returns the offsets below which inputs are both consumed and expired, in the topics that Belay
/// created.
fn old_inputs(cluster: &Cluster) -> Result<PartitionOffsets> {
    let Some(keep_ms) = cluster.keep_inputs_ms else { return Ok(PartitionOffsets::new()) };
    let read = queues::read_inputs(cluster, |_| true)?;
    let partitions: Vec<_> = read.iter().map(|input| input.at.clone()).collect();
    let recent_from = queues::first_from(cluster, &partitions, now_ms() - keep_ms)?;
    let old = read.into_iter().filter_map(|input| {
        let first_kept = input.offset.min(*recent_from.get(&input.at)?);
        Some((input.at, first_kept))
    });
    Ok(old.collect())
}

/// Returns the offsets below which the packs are too old for any event, command or task that is
/// left to refer to them. A snapshot that counts is younger than the first event.
fn old_values(cluster: &Cluster) -> Result<PartitionOffsets> {
    let scanner = Scanner::of_all(cluster)?;
    let packs = scanner.partitions_of(&cluster.name(values::TOPIC))?;
    let unused_by =
        |at_ms| queues::first_from(cluster, &packs, at_ms - values::SHARED_FOR_MS - DAY_MS);
    let mut oldest_ms = now_ms();
    if unused_by(oldest_ms)? == scanner.offsets(&packs, Offset::Beginning)? {
        return Ok(PartitionOffsets::new());
    }
    let mut referring = queues::all_queues(cluster)?;
    referring.extend(scanner.partitions_of(&cluster.name("events"))?);
    let mut ranges = scanner.until_the_end(scanner.offsets(&referring, Offset::Beginning)?)?;
    ranges.values_mut().for_each(|it| it.end = it.end.min(it.start + FIRST_RECORD_WITHIN));
    scanner.read(ranges, |record| {
        oldest_ms = oldest_ms.min(record.timestamp().to_millis().unwrap_or(0));
    })?;
    unused_by(oldest_ms)
}
