//! Which partitions this node should own.
//!
//! A consumer group only shares them out. Safety comes from each partition's transactional id,
//! which fences an owner that wrongly believes it still is one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use belay_orchestrator::Supervisor;
use rdkafka::consumer::Consumer;
use tokio_util::sync::CancellationToken;

use crate::group::{self, AssignmentChange};
use crate::{Cluster, POLL, run_with_restarts};

#[derive(Clone)]
pub struct Assignment(Arc<[AtomicBool]>);

impl Assignment {
    /// Owns nothing until it joins.
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self((0..cluster.partitions()).map(|_| AtomicBool::new(false)).collect())
    }

    pub fn owns(&self, partition: u16) -> bool {
        self.0[usize::from(partition)].load(Ordering::Relaxed)
    }

    /// Waits for the signals first: a partition given to a node that is still restoring would
    /// stand still, where another node could lead it.
    pub(crate) fn join(
        &self,
        cluster: &Cluster,
        ready: Vec<CancellationToken>,
        supervisor: &Supervisor,
    ) -> Result<()> {
        let assignment = self.clone();
        let cluster = cluster.clone();
        supervisor.spawn("placement", move |supervisor| {
            while !ready.iter().all(CancellationToken::is_cancelled) && !supervisor.is_stopping() {
                supervisor.pause(POLL / 10);
            }
            run_with_restarts(supervisor, "placement", || {
                assignment.stay_in_group(&cluster, supervisor)
            })
        })
    }

    fn stay_in_group(&self, cluster: &Cluster, supervisor: &Supervisor) -> Result<()> {
        let mine = self.0.clone();
        let topics = [cluster.name("commands")];
        let member =
            group::join(cluster, "orchestrators", &topics, move |member, change, partitions| {
                // Each partition's owner reads its commands itself, from the position in the log.
                if change == AssignmentChange::Assigned {
                    let _ = member.pause(partitions);
                }
                for flag in
                    partitions.elements().iter().filter_map(|p| mine.get(p.partition() as usize))
                {
                    flag.store(change == AssignmentChange::Assigned, Ordering::Relaxed);
                }
            })?;
        while !supervisor.is_leaving() {
            group::record(member.poll(POLL))?;
        }
        Ok(())
    }
}
