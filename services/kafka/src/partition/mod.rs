//! Runs a [replica](belay_orchestrator::replica) of each partition that this process keeps, on a
//! thread of its own.

mod appender;
mod keeper;
mod local_copy;
mod log;
mod publisher;
mod repartition;
mod store;
mod trim;
mod verify;
mod writer;

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Result, bail};
use belay_orchestrator::replica::records::LogRecord;
use belay_orchestrator::replica::{Read, ReplicaConfig, SharedLog, Stream};
use belay_orchestrator::{Reply, SharedLimits, Waiters};
use belay_protocol::MAX_VALUE_BYTES;
use belay_store::Store;

use crate::{Cluster, REQUEST_TIMEOUT, wire};
use log::KafkaLog;

pub(crate) use keeper::{Host, keep};
pub use local_copy::Assignment;
pub(crate) use local_copy::{LocalCopy, Orders};
pub(crate) use log::RecordsGone;
pub use repartition::repartition;
pub use store::UncheckedStore;
pub use trim::trim;
pub use verify::{require_keys, verify};

pub(crate) fn replica_config(
    cluster: &Cluster,
    store: &Arc<Store>,
    waiters: &Arc<Waiters>,
    limits: &SharedLimits,
) -> ReplicaConfig {
    ReplicaConfig {
        node_id: cluster.node_id.clone(),
        store: store.clone(),
        cluster_store: None,
        waiters: waiters.clone(),
        limits: limits.clone(),
        max_value_bytes: MAX_VALUE_BYTES,
        max_record_bytes: wire::MAX_WHOLE_BYTES * 3 / 4,
        snapshot_every: cluster.settings.snapshot_every.into(),
    }
}

/// Finds replies by their tokens, in the commits at these offsets. The last must be a commit's.
pub(crate) fn replies_in(
    cluster: &Cluster,
    partition: u16,
    offsets: RangeInclusive<i64>,
    is_wanted: &dyn Fn(&str) -> bool,
) -> Result<Vec<Reply>> {
    let log = KafkaLog { cluster: cluster.clone(), partition };
    let mut next = log.start(Stream::Events)?.max(*offsets.start());
    let mut records = log.read(Stream::Events, next)?;
    let mut found = Vec::new();
    while offsets.contains(&next) {
        let (offset, bytes) = match records.next(REQUEST_TIMEOUT)? {
            Read::Record { offset, bytes } => (offset, bytes),
            Read::End | Read::Unreadable { .. } => continue,
            Read::Nothing => bail!("the log did not answer a read"),
        };
        next = offset + 1;
        let Ok(LogRecord::Commit(commit)) = LogRecord::decode(&bytes) else { continue };
        for reply in commit.replies.into_iter().filter(|reply| is_wanted(&reply.token)) {
            let refusal = serde_json::from_str(reply.refusal.text())?;
            found.push(Reply { token: reply.token, refusal });
        }
    }
    Ok(found)
}

/// Returns the name of a stream's topic, without the namespace.
fn topic(stream: Stream) -> &'static str {
    match stream {
        Stream::Commands => "commands",
        Stream::Events => "events",
        Stream::Snapshots => "snapshots",
    }
}

fn logs(cluster: &Cluster) -> impl Iterator<Item = KafkaLog> {
    (0..cluster.partitions()).map(|partition| KafkaLog { cluster: cluster.clone(), partition })
}
