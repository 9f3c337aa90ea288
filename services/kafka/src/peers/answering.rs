//! Answers other members' questions from this node's store.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use belay_orchestrator::cluster_store::Scope;
use belay_orchestrator::placement::Stage;
use tokio::sync::Semaphore;

use super::Peers;
use super::message::{Ask, Message, Request};
use crate::{lock, partition};

/// How long a question waits for a commit that its asker has seen, or for a change.
const WAIT_FOR_COMMIT: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// Each read takes a thread, and its answer takes memory.
static READERS: Semaphore = Semaphore::const_new(8);

/// The ids of the questions that are being answered, so that a repeat costs nothing.
pub(super) type InProgress = Mutex<HashSet<u64>>;

impl Peers {
    pub(super) fn answer(self: &Arc<Self>, Ask { id, from, scope, at_least, request }: Ask) {
        if !lock(&self.in_progress).insert(id) {
            return;
        }
        let peers = self.clone();
        self.runtime.spawn(async move {
            let (offsets, body) = peers.serve(&scope, &at_least, &request).await.unzip();
            peers.send(&from, &Message::Answer { id, offsets }, &body.unwrap_or_default()).await;
            lock(&peers.in_progress).remove(&id);
        });
    }

    /// Returns the answer after the offset of each partition, or `None` if the store cannot give it.
    pub(super) async fn serve(
        &self,
        scope: &Scope,
        at_least: &[i64],
        request: &Request,
    ) -> Option<(Vec<i64>, Vec<u8>)> {
        let partitions = scope.partitions();
        let is_kept = |partition: &u16| {
            self.copies
                .get(usize::from(*partition))
                .is_some_and(|it| it.has_reached(Stage::Current))
        };
        let offsets = || Vec::from_iter(partitions.iter().map(|it| self.own_offset(*it)));
        let has_come_so_far = || offsets().iter().zip(at_least).all(|(at, least)| at >= least);
        partitions.iter().all(is_kept).then_some(())?;
        wait_for(|| has_come_so_far().then_some(())).await?;
        let store = self.config.store.clone();
        let body = match request {
            Request::Read(question) => {
                let _turn = READERS.acquire().await.ok()?;
                let question = question.clone();
                let scope = scope.clone();
                tokio::task::spawn_blocking(move || question.answer(&store, &scope)).await.ok()?
            }
            Request::Changes { after } => {
                let recent_changes = &self.config.waiters.recent_changes;
                let changes = wait_for(|| recent_changes.since(*partitions.first()?, *after)).await;
                serde_json::to_vec(&changes).ok()?
            }
            Request::Trim { has_policy } => {
                let trim = || partition::trim(&self.cluster, &store, partitions, *has_policy);
                let outcome = tokio::task::block_in_place(trim).map_err(|it| format!("{it:#}"));
                serde_json::to_vec(&outcome).ok()?
            }
        };
        // A partition that was given up during the read may have been half deleted.
        partitions.iter().all(is_kept).then(|| (offsets(), body))
    }
}

async fn wait_for<T>(look: impl Fn() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        match look() {
            None if began.elapsed() < WAIT_FOR_COMMIT => tokio::time::sleep(LOOK_EVERY).await,
            found => return found,
        }
    }
}
