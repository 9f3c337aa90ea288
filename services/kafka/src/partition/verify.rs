//! Checks that a store is a true copy of the log.

use std::sync::Arc;

use anyhow::{Result, ensure};
use belay_orchestrator::cluster_store::Scope;
use belay_orchestrator::replica::{Rebuild, SharedLog, Stream, restore};
use belay_store::{Audit, Store};
use rdkafka::consumer::Consumer;
use tokio::task::block_in_place;

use super::log::KafkaLog;
use crate::{Cluster, POLL, REQUEST_TIMEOUT, is_fatal, metadata, retry_at_startup};

/// Fails if the latest records are encrypted with a key that this process lacks. Call it before
/// writing.
pub async fn require_keys(cluster: &Cluster) -> Result<()> {
    let log = KafkaLog { cluster: cluster.clone(), partition: 0 };
    let read_latest = || {
        let (start, end) = log.watermarks(Stream::Events)?;
        // Each transaction ends with a commit record, which is small, and a marker.
        let from = start.max(end - 2);
        if from < end {
            log.read(Stream::Events, from)?.next(10 * POLL)?;
        }
        Ok(())
    };
    retry_at_startup(async || block_in_place(read_latest)).await
}

/// Rebuilds every run into `scratch`, and compares that with `store` up to the store's position.
/// It then restores the snapshots into `restored`, and compares that too.
pub fn verify(
    cluster: &Cluster,
    store: Option<&Store>,
    scratch: Store,
    restored: Store,
) -> Result<Audit> {
    require_topic(cluster, Stream::Snapshots)?;
    let logs = super::logs(cluster).collect::<Vec<_>>();
    let scratch = Arc::new(scratch);
    let mut audit = Audit::default();
    let mut rebuilds = Vec::new();
    let mut kept = Vec::new();
    for log in &logs {
        let mut rebuild = Rebuild::new(log, scratch.clone(), log.partition)?;
        if let Some(store) = store
            && store.holds(log.partition)?
        {
            kept.push(log.partition);
            let position = store.position(log.partition)?.filter(|at| !at.overlaps_snapshot());
            let is_whole = position.is_some() && !store.has_gaps()?;
            ensure!(
                is_whole,
                "the store is still being restored; verify it once `belay serve` is ready"
            );
            rebuild.through(position.map_or(-1, |at| at.offset), &mut audit)?;
        }
        rebuilds.push(rebuild);
    }
    if let Some(store) = store {
        let kept = Scope::new(kept, cluster.partitions());
        store.compare(&scratch, &|run_id| kept.contains(run_id), &mut audit)?;
        store.audit(cluster.partitions(), &mut audit)?;
    }
    let restored = Arc::new(restored);
    let mut not_restored = None;
    let mut is_trimmed = false;
    for (log, rebuild) in logs.iter().zip(&mut rebuilds) {
        is_trimmed |= log.start(Stream::Events)? > 0;
        match restore(log, &restored, log.partition, None) {
            Ok(offset) => rebuild.through(offset, &mut audit)?,
            Err(cause) if is_fatal(&cause) => not_restored = Some(cause),
            Err(cause) => return Err(cause),
        }
    }
    if not_restored.is_none() {
        restored.compare_restored(&scratch, is_trimmed, &mut audit)?;
        store.filter(|_| is_trimmed).map(|it| it.compare_ids(&restored, &mut audit)).transpose()?;
    }
    rebuilds.iter_mut().try_for_each(|rebuild| rebuild.through(i64::MAX, &mut audit))?;
    // A gap in the events has been reported with its run.
    if let Some(cause) = not_restored.filter(|_| audit.problem_count == 0) {
        audit.add_problem(None, format!("no new store can be built: {cause:#}"));
    }
    (audit.runs, audit.events) =
        rebuilds.iter().map(Rebuild::counts).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
    Ok(audit)
}

/// A read of a topic that does not exist would only time out.
fn require_topic(cluster: &Cluster, stream: Stream) -> Result<()> {
    let topic = cluster.name(super::topic(stream));
    let partitions =
        metadata::of_topic(cluster.metadata_client()?.client(), &topic, REQUEST_TIMEOUT)?;
    ensure!(
        !partitions.is_empty(),
        "topic {topic} does not exist; start `belay serve`, which fills it again, and then verify"
    );
    Ok(())
}
