//! The last stage of an erasure on Kafka, which purges the queues and then every node's data folder.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use belay_core::erasure::{ErasureCommand, ErasureRequest};
use belay_kafka::Cluster;
use belay_kafka::erasure::QueuePurge;
use belay_orchestrator::{Envelope, Until};
use futures_util::future::try_join_all;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::Backend;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const AWAIT_WORKERS_FOR: Duration = Duration::from_secs(20);
/// This is longer than a node that has been killed stays in the list of nodes.
const AWAIT_NODES_FOR: Duration = Duration::from_secs(45);

/// Implements [`Backend::purge`].
pub async fn purge(
    backend: &dyn Backend,
    cluster: &Cluster,
    request: &ErasureRequest,
) -> Result<Option<String>> {
    let project = backend.project();
    let queues = block_in_place(|| QueuePurge::begin(cluster, &project.catalog))?;
    // An owner that answers has committed all the commands that came before.
    let nothing = |address| Envelope::new(address, ErasureCommand::Destroyed(Vec::new()).into());
    let addresses = backend.partition_addresses().into_iter();
    try_join_all(addresses.map(|address| backend.send(nothing(address), Until::Durable))).await?;
    block_in_place(|| cluster.request_purge(&request.id))?;

    let channels: Vec<_> = project.settings.alerts.keys().cloned().collect();
    block_in_place(|| queues.trim(&project.catalog, &request.subject_hash, &channels))?;
    let began = Instant::now();
    while let Some(topic) = block_in_place(|| queues.trim_tasks())? {
        ensure!(
            began.elapsed() < AWAIT_WORKERS_FOR,
            "{topic} cannot be trimmed until a worker has taken other runs' tasks; start one"
        );
        sleep(4 * LOOK_EVERY).await;
    }

    let began = Instant::now();
    loop {
        let behind =
            cluster.nodes().into_iter().filter(|it| it.purged.as_ref() != Some(&request.id));
        let behind: Vec<_> = behind.map(|node| format!("{} on {}", node.id, node.host)).collect();
        if behind.is_empty() {
            return Ok(None);
        } else if began.elapsed() > AWAIT_NODES_FOR {
            let nodes = behind.join(", ");
            return Ok(Some(format!("these nodes had yet to purge their data folders: {nodes}")));
        }
        sleep(LOOK_EVERY).await;
    }
}
