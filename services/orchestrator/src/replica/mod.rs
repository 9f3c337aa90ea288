//! A node's replica of one partition of a shared log. It restores, follows, and leads when asked.
//!
//! Invariant: the store is written only after the log has committed. So it is never ahead of the
//! log, a standby can answer for every run, and a takeover replays only the last few records.
//!
//! There is one way to recover: after any error, drop the replica and create another.

mod arrivals;
mod backfill;
mod bundle;
pub mod command;
mod follower;
mod leader;
mod log;
mod oversize;
pub mod records;
pub mod repartition;
mod restored;
mod snapshot;
mod task_fence;
mod trim;
mod verify;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use belay_protocol::Millis;
use belay_store::{Store, WriteBuffer};

use crate::{ClusterStore, Engine, Recovery, SharedLimits, Waiters};
use arrivals::Arrivals;
use follower::Follower;
use leader::{Leader, Takeover};
use snapshot::Restore;

pub use backfill::Backfill;
pub use bundle::{Bundle, ExpectedOffset};
pub use leader::Superseded;
pub use log::{Cursor, Holder, Read, SharedLog, Stream, Writer};
pub use restored::{restore, restore_history};
pub use snapshot::latest_snapshot;
pub use task_fence::{CommitId, TaskFences};
pub use trim::{TrimPlan, plan_trim};
pub use verify::Rebuild;

const TIMEOUT: Duration = Duration::from_millis(50);

/// The settings and services that all the replicas of a node share.
#[derive(Clone)]
pub struct ReplicaConfig {
    pub node_id: String,
    pub store: Arc<Store>,
    /// The runs of all partitions, if other nodes keep some.
    pub cluster_store: Option<ClusterStore>,
    pub waiters: Arc<Waiters>,
    pub limits: SharedLimits,
    pub max_value_bytes: usize,
    /// The largest command or checkpoint, chosen so that the records made from one still fit the
    /// log.
    pub max_record_bytes: usize,
    /// The minimum number of records between two snapshots.
    pub snapshot_every: i64,
}

/// Keeps one partition of the store up to date, as its follower or its leader.
pub struct Replica {
    log: Rc<dyn SharedLog>,
    partition: u16,
    config: ReplicaConfig,
    role: Role,
    arrivals: Arrivals,
}

enum Role {
    Restoring(Restore),
    /// A follower with a takeover leads once it has read its own first record back. Watermarks can
    /// lag, so only that record proves that it has everything before it.
    Following(Follower, Option<Takeover>),
    Leading(Box<(Engine, Leader)>),
}

impl Replica {
    /// Resumes from the store's position, or starts a restore if the store has none.
    pub fn new(log: Rc<dyn SharedLog>, partition: u16, config: ReplicaConfig) -> Result<Self> {
        let buffer = WriteBuffer::new(config.store.clone(), partition);
        let role = match config.store.position(partition)? {
            Some(position) => Role::Following(Follower::new(&*log, buffer, position)?, None),
            None => {
                // What an interrupted restore or deletion has left may be out of date.
                if config.store.holds(partition)? {
                    config.store.forget(partition, &|id| log.contains_run(id))?;
                }
                config.store.mark_unfinished(partition)?;
                Role::Restoring(Restore::new(&*log, buffer)?)
            }
        };
        Ok(Self { log, partition, config, role, arrivals: Arrivals::default() })
    }

    /// Whether the store has the current state of every run in the partition.
    pub fn has_caught_up(&self) -> bool {
        match &self.role {
            Role::Restoring(_) => false,
            Role::Following(follower, _) => follower.has_caught_up(),
            Role::Leading(_) => true,
        }
    }

    /// Does a little work in the present role, or changes role. It waits only briefly when idle.
    pub fn step(mut self, should_lead: bool, clock: &dyn Fn() -> Millis) -> Result<Self> {
        let log = self.log.clone();
        let partition = self.partition;
        let config = &self.config;
        let buffer = || WriteBuffer::new(config.store.clone(), partition);
        match (&mut self.role, should_lead) {
            (Role::Restoring(restore), _) => {
                if let Some(position) = restore.advance(&*log, TIMEOUT)? {
                    if position.offset >= 0 {
                        tracing::info!(partition, position.offset, "restored from a snapshot");
                    }
                    self.role = Role::Following(Follower::new(&*log, buffer(), position)?, None);
                }
            }
            (Role::Following(follower, takeover @ None), true) => {
                let owner = format!("{}@{}", config.node_id, clock());
                let mut read_last_commits = || {
                    if follower.read_arrived(&*log, &config.waiters)? {
                        self.arrivals.note_commit(clock());
                    }
                    Ok(follower.position.offset)
                };
                *takeover = Some(Takeover::begin(&*log, owner, &mut read_last_commits)?);
            }
            (Role::Following(follower, takeover), _) => {
                let before = follower.position.offset;
                follower.follow(&*log, &config.waiters, TIMEOUT)?;
                let at = follower.position.clone();
                let is_own = takeover.as_ref().is_some_and(|it| it.offset == at.offset);
                if at.offset != before && !is_own {
                    self.arrivals.note_commit(clock());
                } else if takeover.is_none() && follower.has_caught_up() {
                    self.arrivals.watch(&*log, clock);
                }
                let done =
                    takeover.take_if(|takeover| !should_lead || takeover.offset <= at.offset);
                if let Some(takeover) =
                    done.filter(|takeover| should_lead && takeover.offset == at.offset)
                {
                    tracing::info!(partition, "leading");
                    let arrivals = std::mem::take(&mut self.arrivals);
                    let heard_at_ms = arrivals.heard_at_ms;
                    let mut leader = Leader::new(log, takeover, at, arrivals, &buffer(), config)?;
                    let waiters = config.waiters.clone();
                    let recovery = Recovery::AwaitWorkers;
                    let limits = config.limits.clone();
                    let mut engine =
                        Engine::start(buffer(), waiters, limits, recovery, &mut leader, clock)?;
                    heard_at_ms.into_iter().for_each(|at_ms| engine.backdate_leases(at_ms));
                    engine.cluster_store.clone_from(&config.cluster_store);
                    self.role = Role::Leading(Box::new((engine, leader)));
                }
            }
            (Role::Leading(leading), true) => {
                let (engine, leader) = &mut **leading;
                leader.note_arrivals(clock);
                engine.tick(leader, clock)?;
            }
            (Role::Leading(_), false) => return Self::new(log, partition, self.config),
        }
        Ok(self)
    }
}
