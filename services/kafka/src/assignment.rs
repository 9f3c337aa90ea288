//! Assigns the partitions of the log to the orchestrators.
//!
//! The consumer group only distributes them. Safety comes from each partition's transactional id,
//! which fences a node that wrongly believes it is still the owner.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use belay_orchestrator::Supervisor;
use rdkafka::consumer::Consumer;
use tokio_util::sync::CancellationToken;

use crate::group::{self, AssignmentChange};
use crate::{Cluster, POLL, run_with_restarts};

/// The partitions that the consumer group has assigned to this node.
#[derive(Clone)]
pub struct Assignment(Arc<[AtomicBool]>);

impl Assignment {
    /// Creates an empty assignment, which stays empty until the node joins the group.
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self((0..cluster.partitions()).map(|_| AtomicBool::new(false)).collect())
    }

    /// Whether this node should lead the partition.
    pub fn owns(&self, partition: u16) -> bool {
        self.0[usize::from(partition)].load(Ordering::Relaxed)
    }

    /// Joins the consumer group once every `ready` token has fired. A partition assigned to a node
    /// that is still restoring would stall, when another node could lead it.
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
                // The member fetches nothing, since each owner reads its commands from the log's
                // position.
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
