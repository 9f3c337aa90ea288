//! One thread for each partition of the log, which keeps a [`Replica`] of it at work.

mod log;
mod store;
mod trim;
mod verify;
mod writer;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use belay_orchestrator::replica::{Backfill, Replica, Terms};
use belay_orchestrator::{Supervisor, Waiters, now_ms};
use belay_protocol::MAX_VALUE_BYTES;
use belay_store::Store;
use metrics::gauge;
use tokio_util::sync::CancellationToken;

use crate::placement::Placement;
use crate::{Cluster, POLL, keep_trying, wire};
use log::KafkaLog;

pub(crate) use log::RecordsGone;
pub use store::FoundStore;
pub use trim::trim;
pub use verify::{require_keys, verify};

/// Returns a signal for each partition, which fires once the store has all of it; and which
/// of them this node leads.
pub fn start(
    cluster: &Cluster,
    store: &Arc<Store>,
    waiters: &Arc<Waiters>,
    may_lead: bool,
    supervisor: &Supervisor,
) -> Result<(Vec<CancellationToken>, Placement)> {
    let terms = Terms {
        node_id: cluster.node_id.clone(),
        store: store.clone(),
        waiters: waiters.clone(),
        max_value_bytes: MAX_VALUE_BYTES,
        max_record_bytes: wire::MAX_WHOLE_BYTES * 3 / 4,
        snapshot_every: cluster.settings.snapshot_every.into(),
    };
    let placement = Placement::new(cluster);
    let mut caught_up = vec![];
    let mut whole = vec![];
    for log in logs(cluster) {
        let terms = terms.clone();
        let placement = placement.clone();
        let name = format!("partition {}", log.partition);
        let [is_caught_up, is_whole] = Default::default();
        let partition = Partition { log, terms, placement, is_caught_up, is_whole };
        caught_up.push(partition.is_caught_up.clone());
        whole.push(partition.is_whole.clone());
        supervisor.spawn(&name.clone(), move |supervisor| {
            keep_trying(supervisor, &name, || {
                partition.serve(supervisor).inspect_err(|error| partition.note(error))
            })
        })?;
    }
    if may_lead {
        placement.join(cluster, caught_up, supervisor)?;
    }
    Ok((whole, placement))
}

fn logs(cluster: &Cluster) -> impl Iterator<Item = KafkaLog> {
    (0..cluster.partitions()).map(|partition| KafkaLog { cluster: cluster.clone(), partition })
}

#[derive(Clone)]
struct Partition {
    log: KafkaLog,
    terms: Terms,
    placement: Placement,
    /// It has the state of every run, and so could lead.
    is_caught_up: CancellationToken,
    /// It has their history too.
    is_whole: CancellationToken,
}

impl Partition {
    fn note(&self, error: &anyhow::Error) {
        if self.placement.is_mine(self.log.partition) {
            self.log.cluster.health.partition_failed(self.log.partition, error);
        }
    }

    fn serve(&self, supervisor: &Supervisor) -> Result<()> {
        let watch = self.log.cluster.topics.watch();
        let number = self.log.partition;
        let began = Instant::now();
        let mut replica = Replica::new(Rc::new(self.log.clone()), number, self.terms.clone())?;
        while !supervisor.is_stopping() {
            watch.check()?;
            replica = replica
                .step(self.placement.is_mine(number) && !supervisor.is_leaving(), &now_ms)?;
            if replica.has_caught_up() && !self.is_caught_up.is_cancelled() {
                gauge!("belay_restore_seconds", "stage" => "catch_up").set(began.elapsed());
                self.is_caught_up.cancel();
                let this = self.clone();
                supervisor.spawn("history", move |supervisor| {
                    keep_trying(supervisor, "the copy of history", || this.copy_history(supervisor))
                })?;
            }
        }
        Ok(())
    }

    fn copy_history(&self, supervisor: &Supervisor) -> Result<()> {
        let began = Instant::now();
        if let Some(mut backfill) = Backfill::new(&self.log, &self.terms.store, self.log.partition)?
        {
            while !backfill.advance(POLL)? {
                if supervisor.is_stopping() {
                    return Ok(());
                }
            }
        }
        gauge!("belay_restore_seconds", "stage" => "history").set(began.elapsed());
        self.is_whole.cancel();
        Ok(())
    }
}
