//! Runs a [`Replica`] of each partition of the log on a thread of its own.

mod log;
mod publisher;
mod store;
mod trim;
mod verify;
mod writer;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use belay_orchestrator::replica::{Backfill, Replica, ReplicaConfig, Stream};
use belay_orchestrator::{SharedLimits, Supervisor, Waiters, now_ms};
use belay_protocol::MAX_VALUE_BYTES;
use belay_store::Store;
use metrics::gauge;
use tokio_util::sync::CancellationToken;

use crate::assignment::Assignment;
use crate::{Cluster, POLL, run_with_restarts, wire};
use log::KafkaLog;

pub(crate) use log::RecordsGone;
pub use store::UncheckedStore;
pub use trim::trim;
pub use verify::{require_keys, verify};

/// Starts the replicas. Returns a token for each partition, which fires once the store has all its
/// history, and the assignment of partitions to this node.
pub fn start(
    cluster: &Cluster,
    store: &Arc<Store>,
    waiters: &Arc<Waiters>,
    limits: &SharedLimits,
    may_lead: bool,
    supervisor: &Supervisor,
) -> Result<(Vec<CancellationToken>, Assignment)> {
    let config = ReplicaConfig {
        node_id: cluster.node_id.clone(),
        store: store.clone(),
        waiters: waiters.clone(),
        limits: limits.clone(),
        max_value_bytes: MAX_VALUE_BYTES,
        max_record_bytes: wire::MAX_WHOLE_BYTES * 3 / 4,
        snapshot_every: cluster.settings.snapshot_every.into(),
    };
    let assignment = Assignment::new(cluster);
    let mut caught_up = vec![];
    let mut whole = vec![];
    for log in logs(cluster) {
        let config = config.clone();
        let assignment = assignment.clone();
        let name = format!("partition {}", log.partition);
        let is_caught_up = CancellationToken::new();
        let has_history = CancellationToken::new();
        let partition = Partition { log, config, assignment, is_caught_up, has_history };
        caught_up.push(partition.is_caught_up.clone());
        whole.push(partition.has_history.clone());
        supervisor.spawn(&name.clone(), move |supervisor| {
            run_with_restarts(supervisor, &name, || {
                partition.serve(supervisor).inspect_err(|error| partition.record_failure(error))
            })
        })?;
    }
    if may_lead {
        assignment.join(cluster, caught_up, supervisor)?;
    }
    Ok((whole, assignment))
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

#[derive(Clone)]
struct Partition {
    log: KafkaLog,
    config: ReplicaConfig,
    assignment: Assignment,
    /// Fires once the store has the state of every run, so that this node could lead.
    is_caught_up: CancellationToken,
    /// Fires once the store has the history of every run too.
    has_history: CancellationToken,
}

impl Partition {
    fn record_failure(&self, error: &anyhow::Error) {
        if self.assignment.owns(self.log.partition) {
            self.log.cluster.health.partition_failed(self.log.partition, error);
        }
    }

    fn serve(&self, supervisor: &Supervisor) -> Result<()> {
        let guard = self.log.cluster.topics.guard();
        let number = self.log.partition;
        let began = Instant::now();
        let mut replica = Replica::new(Rc::new(self.log.clone()), number, self.config.clone())?;
        while !supervisor.is_stopping() {
            guard.check()?;
            replica =
                replica.step(self.assignment.owns(number) && !supervisor.is_leaving(), &now_ms)?;
            if replica.has_caught_up() && !self.is_caught_up.is_cancelled() {
                gauge!("belay_restore_seconds", "stage" => "catch_up").set(began.elapsed());
                self.is_caught_up.cancel();
                let this = self.clone();
                supervisor.spawn("history", move |supervisor| {
                    run_with_restarts(supervisor, "the copy of history", || {
                        this.copy_history(supervisor)
                    })
                })?;
            }
        }
        Ok(())
    }

    fn copy_history(&self, supervisor: &Supervisor) -> Result<()> {
        let began = Instant::now();
        if let Some(mut backfill) =
            Backfill::new(&self.log, &self.config.store, self.log.partition)?
        {
            while !backfill.advance(POLL)? {
                if supervisor.is_stopping() {
                    return Ok(());
                }
            }
        }
        gauge!("belay_restore_seconds", "stage" => "history").set(began.elapsed());
        self.has_history.cancel();
        Ok(())
    }
}
