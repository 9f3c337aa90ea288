//! The work that `serve` does for erasures, whichever node they were asked of.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use belay_kafka::Cluster;
use tokio::task::block_in_place;

use crate::Node;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// These files hold the id of the latest erasure after which the caches, and the copies of the
/// store, were removed. They are two, since a worker may share its folder with another node.
const CACHES_PURGED: &str = "purged-caches";
const COPIES_PURGED: &str = "purged-copies";

/// Carries on with the erasures in the partitions that this node owns, for ever.
pub async fn advance_periodically(node: Arc<Node>) {
    loop {
        rest_after(node.advance_erasures().await.unwrap_or(Ok(()))).await;
    }
}

/// Purges the data folder of a node of a cluster after each erasure, for ever.
pub async fn purge_periodically(data: PathBuf, cluster: Cluster, node: Option<Arc<Node>>) {
    loop {
        rest_after(purge(&data, &cluster, node.as_deref()).await).await;
    }
}

async fn rest_after(outcome: Result<()>) {
    if let Err(cause) = &outcome {
        metrics::counter!("belay_retention_failures_total").increment(1);
        tracing::warn!("an erasure cannot go on for now: {cause:#}");
    }
    tokio::time::sleep(if outcome.is_ok() { LOOK_EVERY } else { RETRY_AFTER }).await;
}

async fn purge(data: &Path, cluster: &Cluster, node: Option<&Node>) -> Result<()> {
    let wanted = cluster.purge_wanted();
    // This is asked first, so that the purge below covers all that the answer stands for.
    let has_seen = wanted.as_ref().zip(node).map_or(Ok(true), |(id, node)| node.has_seen(id))?;
    if let Some(store) = node.map(|node| node.store().own()).filter(|store| store.needs_purge()) {
        block_in_place(|| store.purge())?;
    }
    let Some(id) = wanted else { return Ok(()) };

    let is_new = |file| fs::read_to_string(data.join(file)).ok().as_ref() != Some(&id);
    if is_new(CACHES_PURGED) {
        block_in_place(|| super::remove_caches(data))?;
        fs::write(data.join(CACHES_PURGED), &id)?;
    }
    if let Some(node) = node.filter(|_| is_new(COPIES_PURGED)) {
        // A store that was set aside is kept until its successor is whole.
        if !node.is_ready() {
            return Ok(());
        }
        node.remove_scratch_copies().await?;
        fs::write(data.join(COPIES_PURGED), &id)?;
    }
    if has_seen { block_in_place(|| cluster.note_purged(id)) } else { Ok(()) }
}
