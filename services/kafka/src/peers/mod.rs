//! The nodes that keep runs, and the commands that read them, talk through the topic `peers`.
//!
//! Its first partition has each member's status, from which all work out the
//! [placement](belay_orchestrator::placement). The others are inboxes, for questions about the
//! partitions that a member does not keep, and for the replies to its commands.
//!
//! Invariant: a member never reads a partition as it was before something that it has already seen.

mod answering;
mod asking;
mod changes;
mod duties;
mod large_replies;
mod link;
mod membership;
mod message;
mod replies;

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use belay_orchestrator::placement::{MemberKind, Placement, Stage};
use belay_orchestrator::replica::ReplicaConfig;
use belay_orchestrator::{ClusterStore, SharedLimits, Supervisor, Waiters};
use belay_store::Store;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::partition::{self, Assignment, LocalCopy};
use crate::{Cluster, POLL, lock, run_with_restarts};
use link::Link;
use membership::Membership;

pub use replies::ExpectedReply;

pub(crate) const TOPIC: &str = "peers";
/// One for the statuses, and the rest for inboxes. Members that share one skip each other's records.
pub(crate) const TOPIC_PARTITIONS: u16 = 8;
const SETTLING_TIME: Duration = Duration::from_secs(60);

/// This process among the others: its copies of partitions, and its way to the rest.
pub struct Peers {
    cluster: Cluster,
    config: ReplicaConfig,
    link: Link,
    membership: Mutex<Membership>,
    copies: Arc<[Arc<LocalCopy>]>,
    /// For each partition, the offset of the latest commit that this process has seen the effect of.
    seen: Box<[AtomicI64]>,
    asked: asking::Asked,
    in_progress: answering::InProgress,
    replies: replies::Pending,
    ready: CancellationToken,
    runtime: Handle,
    supervisor: Supervisor,
}

impl Peers {
    /// Joins the others, and starts to keep the partitions that fall to this process.
    pub fn start(
        cluster: &Cluster,
        store: &Arc<Store>,
        waiters: &Arc<Waiters>,
        limits: &SharedLimits,
        kind: MemberKind,
        supervisor: &Supervisor,
    ) -> Result<Arc<Self>> {
        let partitions = 0..cluster.partitions();
        let peers = Arc::new(Self {
            cluster: cluster.clone(),
            config: partition::replica_config(cluster, store, waiters, limits),
            link: Link::default(),
            membership: Mutex::new(Membership::new(cluster.node_id.clone(), kind)),
            copies: partitions.clone().map(|_| Arc::default()).collect(),
            seen: partitions.clone().map(|_| AtomicI64::new(-1)).collect(),
            asked: Default::default(),
            in_progress: Default::default(),
            replies: Default::default(),
            ready: CancellationToken::new(),
            runtime: Handle::current(),
            supervisor: supervisor.clone(),
        });
        // A command leaves its folder as it is, since that may be a stopped node's.
        for partition in partitions.filter(|_| kind != MemberKind::Command) {
            if store.holds(partition)? {
                peers.keep(partition, supervisor)?;
            }
        }
        let stop = || supervisor.stop_token();
        tokio::spawn(stop().run_until_cancelled_owned(peers.clone().relay_replies()));
        tokio::spawn(stop().run_until_cancelled_owned(peers.clone().recover_replies()));
        tokio::spawn(stop().run_until_cancelled_owned(peers.clone().follow_changes(stop())));
        let shared = peers.clone();
        supervisor.spawn("peers", move |supervisor| {
            let outcome = run_with_restarts(supervisor, "the link to other nodes", || {
                shared.listen(supervisor)
            });
            shared.say_goodbye();
            outcome
        })?;
        Ok(peers)
    }

    /// The runs of the whole log.
    pub fn store(self: &Arc<Self>) -> ClusterStore {
        ClusterStore::shared(self.config.store.clone(), self.clone())
    }

    /// The partitions that this node is to lead.
    pub fn assignment(&self) -> Assignment {
        Assignment(self.copies.clone())
    }

    /// Fires once every partition can be read, and this process has its own share of them.
    pub fn ready(&self) -> &CancellationToken {
        &self.ready
    }

    /// How many partitions this process has a copy of, whole or not.
    pub fn count_kept(&self) -> usize {
        self.copies.iter().filter(|copy| copy.is_running()).count()
    }

    /// How many partitions no node has a copy of that has caught up.
    pub fn count_missing(&self) -> usize {
        let membership = lock(&self.membership);
        let placement = Placement::of(membership.live());
        let is_missing = |partition: &u16| {
            !self.copy(*partition).has_reached(Stage::Current)
                && placement.keeper_to_ask(&self.cluster.node_id, *partition).is_none()
        };
        (0..self.cluster.partitions()).filter(is_missing).count()
    }

    /// Waits a while for each copy that is being made or deleted.
    pub async fn settle(&self) {
        let is_busy = |copy: &Arc<LocalCopy>| copy.is_running() && !copy.has_reached(Stage::Whole);
        let settled = async {
            while self.copies.iter().any(is_busy) {
                tokio::time::sleep(POLL).await;
            }
        };
        let _ = tokio::time::timeout(SETTLING_TIME, settled).await;
    }

    fn copy(&self, partition: u16) -> &Arc<LocalCopy> {
        &self.copies[usize::from(partition)]
    }

    /// The offset of the last commit in this process's own store.
    fn own_offset(&self, partition: u16) -> i64 {
        self.config.store.position(partition).ok().flatten().map_or(-1, |at| at.offset)
    }

    fn seen(&self, partition: u16) -> i64 {
        self.seen[usize::from(partition)].load(Ordering::SeqCst)
    }

    fn note_seen(&self, partition: u16, offset: i64) {
        if let Some(seen) = self.seen.get(usize::from(partition)) {
            seen.fetch_max(offset, Ordering::SeqCst);
        }
    }

    /// The offset of a recent commit, after which anything that is sent now will be committed.
    fn known_offset(&self, partition: u16) -> i64 {
        self.copy(partition).latest_offset().max(self.seen(partition))
    }
}
