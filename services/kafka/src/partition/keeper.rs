//! The thread that keeps one partition: it restores, follows and leads it, and at last deletes it.

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use belay_orchestrator::placement::{Duty, Stage};
use belay_orchestrator::replica::{Backfill, Replica, ReplicaConfig, SharedLog, Stream};
use belay_orchestrator::{Supervisor, now_ms};
use metrics::gauge;
use tokio_util::sync::CancellationToken;

use super::local_copy::LocalCopy;
use super::log::{KafkaLog, RecordsGone};
use crate::{Cluster, POLL, RETRY_PAUSE, lock, run_with_restarts};

/// What a partition's thread needs of the node's link to the others.
pub(crate) trait Host: Send + Sync {
    fn copy_changed(&self, partition: u16);
    /// The copy is about to be deleted.
    fn copy_given_up(&self, partition: u16);
    /// Whether the orders follow from what the other nodes have said until a moment ago.
    fn is_current(&self) -> bool;
}

struct Keeper {
    log: KafkaLog,
    config: ReplicaConfig,
    copy: Arc<LocalCopy>,
    host: Arc<dyn Host>,
    given_up: CancellationToken,
    /// It is held by the thread that copies or checks the history.
    background: Mutex<()>,
    /// It fires once the copy's check has been started.
    is_checking: CancellationToken,
}

/// Starts the thread. It ends once the copy has been deleted, or the node stops.
pub(crate) fn keep(
    cluster: &Cluster,
    partition: u16,
    config: ReplicaConfig,
    copy: Arc<LocalCopy>,
    host: Arc<dyn Host>,
    supervisor: &Supervisor,
) -> Result<()> {
    copy.set_running(true);
    copy.set_stage(Some(Stage::Restoring));
    let keeper = Arc::new(Keeper {
        log: KafkaLog { cluster: cluster.clone(), partition },
        config,
        copy,
        host,
        given_up: CancellationToken::new(),
        background: Mutex::default(),
        is_checking: CancellationToken::new(),
    });
    let name = format!("partition {partition}");
    supervisor.spawn(&name.clone(), move |supervisor| {
        run_with_restarts(supervisor, &name, || {
            let outcome = keeper.serve(supervisor);
            keeper.set_leads(false);
            outcome.or_else(|error| keeper.recover(error))
        })?;
        if !supervisor.is_stopping() {
            keeper.delete()?;
        }
        Ok(())
    })
}

impl Keeper {
    /// Returns when the copy is to be deleted, or the node stops.
    fn serve(self: &Arc<Self>, supervisor: &Supervisor) -> Result<()> {
        let guard = self.log.cluster.topics.guard();
        let began = Instant::now();
        let log = Rc::new(self.log.clone());
        let mut replica = Replica::new(log, self.log.partition, self.config.clone())?;
        while !supervisor.is_stopping() {
            guard.check()?;
            let orders = self.copy.orders();
            if orders.duty == Duty::Release && self.host.is_current() {
                break;
            }
            // A node that was cut off or frozen must not fence the one that has taken its place.
            let should_lead = orders.duty == Duty::Lead
                && !supervisor.is_leaving()
                && (self.copy.leads() || self.host.is_current());
            if should_lead {
                self.set_leads(true);
            }
            replica = replica.step(should_lead, &now_ms)?;
            self.set_leads(should_lead);
            if replica.has_caught_up() && !self.copy.has_reached(Stage::Current) {
                gauge!("belay_restore_seconds", "stage" => "catch_up").set(began.elapsed());
                self.set_stage(Stage::Current);
                self.in_background(supervisor, Self::copy_history)?;
            }
            if orders.needs_check
                && !self.is_checking.is_cancelled()
                && self.copy.has_reached(Stage::Whole)
            {
                self.is_checking.cancel();
                self.in_background(supervisor, Self::check)?;
            }
        }
        Ok(())
    }

    /// A copy that the log has been trimmed past is made anew, if another node's is past that point.
    fn recover(&self, error: anyhow::Error) -> Result<()> {
        let partition = self.log.partition;
        let orders = self.copy.orders();
        if orders.duty == Duty::Lead {
            self.log.cluster.health.partition_failed(partition, &error);
        }
        let Some(other) =
            orders.other.filter(|it| it.stage >= Stage::Whole && error.is::<RecordsGone>())
        else {
            return Err(error);
        };
        let own_offset = self.config.store.position(partition)?.map_or(-1, |at| at.offset);
        if !(own_offset + 1..=other.offset).contains(&self.log.start(Stream::Events)?) {
            return Err(error);
        }
        tracing::warn!(
            partition,
            "the log no longer reaches back to this node's copy, which is made anew"
        );
        std::thread::sleep(RETRY_PAUSE);
        Ok(())
    }

    fn in_background(
        self: &Arc<Self>,
        supervisor: &Supervisor,
        work: fn(&Self, &Supervisor) -> Result<()>,
    ) -> Result<()> {
        let keeper = self.clone();
        supervisor.spawn("history", move |supervisor| {
            run_with_restarts(supervisor, "the copy of history", || {
                let _background = lock(&keeper.background);
                if keeper.given_up.is_cancelled() {
                    return Ok(());
                }
                work(&keeper, supervisor)
            })
        })
    }

    fn copy_history(&self, supervisor: &Supervisor) -> Result<()> {
        let began = Instant::now();
        if let Some(mut backfill) =
            Backfill::new(&self.log, &self.config.store, self.log.partition)?
        {
            while !backfill.advance(POLL)? {
                if supervisor.is_stopping() || self.given_up.is_cancelled() {
                    return Ok(());
                }
            }
        }
        gauge!("belay_restore_seconds", "stage" => "history").set(began.elapsed());
        self.set_stage(Stage::Whole);
        Ok(())
    }

    /// Records that were deleted from the log leave a new copy without them, and another node's
    /// copy may then be the last.
    fn check(&self, _: &Supervisor) -> Result<()> {
        let contains = |run_id: &str| self.log.contains_run(run_id);
        if self.log.start(Stream::Events)? == 0 || self.config.store.has_histories(&contains)? {
            self.set_stage(Stage::Checked);
        } else {
            tracing::error!(
                partition = self.log.partition,
                "the log has lost the history of some runs, so the nodes that have it keep their \
                 copies; keep their data folders too"
            );
        }
        Ok(())
    }

    fn delete(&self) -> Result<()> {
        let Self { log, config: ReplicaConfig { store, .. }, .. } = self;
        self.given_up.cancel();
        let _background = lock(&self.background);
        self.copy.set_stage(None);
        self.host.copy_given_up(log.partition);
        store.forget(log.partition, &|id| log.contains_run(id))?;
        store.collect_chunks()?;
        store.compact();
        tracing::info!(partition = log.partition, "deleted this node's copy of the partition");
        self.copy.set_running(false);
        Ok(())
    }

    fn set_stage(&self, stage: Stage) {
        self.copy.set_stage(Some(stage));
        self.host.copy_changed(self.log.partition);
    }

    fn set_leads(&self, leads: bool) {
        if self.copy.set_leads(leads) {
            self.host.copy_changed(self.log.partition);
        }
    }
}
