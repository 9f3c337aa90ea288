//! Moves runs that have ended to the archive, and later cuts them to a summary.
//!
//! Invariant: a run leaves the store only by a command to its owner, sent once the archive has it.
//! So a crash at any point loses nothing, and every node of a cluster drops the same runs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use belay_core::thread::ThreadCommand;
use belay_core::{Command, Run, Tier};
use belay_orchestrator::{Until, now_ms};
use belay_protocol::Millis;
use belay_store::{OBJECT_SPAN_MS, Store};
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::Node;
use crate::housekeeping::{PASS_EVERY, report_failure};
use crate::reply_cache;
use crate::settings::Storage;

const RUNS_PER_PAGE: usize = 1000;
const MOVES_AT_ONCE: usize = 256;
const FIRST_PASS_AFTER: Duration = Duration::from_secs(60);
/// Unused chunks are collected this seldom, since that reads the whole store.
const COLLECT_EVERY: Duration = Duration::from_secs(86_400);

/// What one pass of the retention policy did.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct RetentionReport {
    /// How many runs moved to the archive.
    pub archived: usize,
    /// How many runs were cut to a summary.
    pub summarised: usize,
    /// How many unused pieces of large values were deleted.
    pub chunks_deleted: u64,
}

/// The policy, and how far earlier passes have come.
pub(super) struct Retention {
    policy: Storage,
    data: PathBuf,
    /// All runs up to this one are archived.
    archived_to: Option<(Millis, String)>,
    /// All runs up to this one are summaries.
    summarised_to: Option<(Millis, String)>,
}

impl Retention {
    pub fn new(policy: Storage, data: &Path) -> Self {
        Self { policy, data: data.to_owned(), archived_to: None, summarised_to: None }
    }
}

impl Node {
    /// Applies the policy now, and gives back the room that this frees.
    pub async fn apply_retention(&self) -> Result<RetentionReport> {
        self.backend.catch_up().await;
        let moved = self.move_due_runs().await?;
        self.backend.trim().await?;
        let retention = self.retention.lock().await;
        reply_cache::expire(&retention.data, &self.project(), &retention.policy)?;
        let chunks_deleted =
            block_in_place(|| delete_leftovers(self.store().own(), &retention.policy))?;
        if retention.policy.summary_after.is_none() && (moved.archived > 0 || chunks_deleted > 0) {
            block_in_place(|| self.store().own().compact());
        }
        Ok(RetentionReport { chunks_deleted, ..moved })
    }

    /// Applies the policy now and then, for ever. In a cluster, the owner of the first partition
    /// moves the runs of all nodes.
    pub async fn apply_retention_periodically(self: Arc<Self>) {
        let mut collect_at = Instant::now();
        tokio::time::sleep(FIRST_PASS_AFTER).await;
        loop {
            let mut outcome = match self.backend.ownership().first() {
                Some(true) => self.move_and_trim().await,
                _ => Ok(()),
            };
            if collect_at <= Instant::now() {
                collect_at = Instant::now() + COLLECT_EVERY;
                let store = self.store().own().clone();
                let policy = self.retention.lock().await.policy.clone();
                let deleted =
                    tokio::task::spawn_blocking(move || delete_leftovers(&store, &policy)).await;
                outcome = outcome.and_then(|()| deleted?).map(drop);
            }
            outcome.unwrap_or_else(report_failure);
            tokio::time::sleep(PASS_EVERY).await;
        }
    }

    /// Without a policy the queues are trimmed all the same, by a thread of their own.
    async fn move_and_trim(&self) -> Result<()> {
        self.move_due_runs().await?;
        let has_policy = self.retention.lock().await.policy.has_policy();
        if has_policy { self.backend.trim().await } else { Ok(()) }
    }

    async fn move_due_runs(&self) -> Result<RetentionReport> {
        let mut retention = self.retention.lock().await;
        let mut report = RetentionReport::default();
        let Retention { policy, archived_to, summarised_to, .. } = &mut *retention;
        if !policy.has_policy() {
            return Ok(report);
        }
        self.views().await;
        if let Some(until_ms) = policy.summary_after.map(|age| now_ms() - age.ms) {
            let ended_at = |run: &Run| match &run.tier {
                None => Some(run.updated_at_ms),
                Some(Tier::Archived(location)) => Some(location.newest_ms),
                Some(Tier::Summary) => None,
            };
            let mut due = DueRuns::new(summarised_to, until_ms, ended_at);
            while let Some(runs) = due.next_page(self)? {
                report.summarised += self.cut_to_summaries(runs).await?;
            }
            self.store().sweep_archive(until_ms)?;
            self.expire_threads(until_ms).await?;
        }
        if let Some(until_ms) = policy.archive_after.map(|age| now_ms() - age.ms) {
            let ended_at = |run: &Run| run.tier.is_none().then_some(run.updated_at_ms);
            let mut due = DueRuns::new(archived_to, until_ms, ended_at);
            while let Some(runs) = due.next_page(self)? {
                report.archived += self.archive(runs).await?;
            }
        }
        Ok(report)
    }

    async fn archive(&self, mut runs: Vec<Run>) -> Result<usize> {
        let count = runs.len();
        runs.sort_by_key(|run| run.updated_at_ms);
        while !runs.is_empty() {
            let shelves = block_in_place(|| self.store().copy_to_archive(first_object(&runs)))?;
            let copied = runs.drain(..shelves.len()).map(|run| run.id);
            self.move_runs(copied.zip(shelves.into_iter().map(Tier::Archived)).collect()).await?;
        }
        Ok(count)
    }

    /// Deletes the archive's objects before it moves their runs, since the next pass finds those
    /// runs again after a crash.
    async fn cut_to_summaries(&self, runs: Vec<Run>) -> Result<usize> {
        let objects = runs.iter().filter_map(|run| match &run.tier {
            Some(Tier::Archived(location)) => Some(location.object.as_str()),
            _ => None,
        });
        for object in objects.collect::<HashSet<_>>() {
            self.store().delete_from_archive(object)?;
        }
        let count = runs.len();
        self.move_runs(runs.into_iter().map(|run| (run.id, Tier::Summary)).collect()).await?;
        Ok(count)
    }

    /// A thread holds what its runs were told, so it is forgotten when they become summaries.
    async fn expire_threads(&self, until_ms: Millis) -> Result<()> {
        let ids = block_in_place(|| self.store().threads_saved_by(until_ms))?;
        let expiries = stream::iter(ids).map(|id| async move {
            let expire = Command::Thread(ThreadCommand::Expire { until_ms });
            anyhow::Ok(self.send(&id, expire, Until::Durable).await.map(drop)?)
        });
        expiries.buffer_unordered(MOVES_AT_ONCE).try_collect().await
    }

    async fn move_runs(&self, moves: Vec<(String, Tier)>) -> Result<()> {
        let moves = stream::iter(moves).map(|(run_id, tier)| async move {
            metrics::counter!("belay_runs_moved_total", "tier" => tier.name().to_string())
                .increment(1);
            self.send(&run_id, Command::Move(tier), Until::Durable).await??;
            anyhow::Ok(())
        });
        moves.buffer_unordered(MOVES_AT_ONCE).try_collect().await
    }
}

/// Deletes what no run needs any more from this node's own store, and returns how many chunks that
/// was.
fn delete_leftovers(store: &Store, policy: &Storage) -> Result<u64> {
    let Some(age) = policy.summary_after else { return Ok(store.collect_chunks()?) };
    store.expire_outputs(now_ms() - age.ms)?;
    store.expire_alerts()?;
    let chunks_deleted = store.collect_chunks()?;
    // What has been deleted stays in RocksDB's files until they are written again.
    store.compact();
    Ok(chunks_deleted)
}

/// Takes the first runs that may share one object of the archive. The runs must be in the order
/// that they ended.
fn first_object(runs: &[Run]) -> &[Run] {
    &runs[..runs.partition_point(|run| run.updated_at_ms - runs[0].updated_at_ms < OBJECT_SPAN_MS)]
}

/// Goes through the runs that are due for a tier, from where the last pass found all to be done.
struct DueRuns<'a, F> {
    done_to: &'a mut Option<(Millis, String)>,
    at: Option<(Millis, String)>,
    is_all_done: bool,
    until_ms: Millis,
    /// The time that a run's age counts from, or None if it has reached the tier.
    ended_at: F,
}

impl<'a, F: Fn(&Run) -> Option<Millis>> DueRuns<'a, F> {
    fn new(done_to: &'a mut Option<(Millis, String)>, until_ms: Millis, ended_at: F) -> Self {
        Self { at: done_to.clone(), done_to, is_all_done: true, until_ms, ended_at }
    }

    fn next_page(&mut self, node: &Node) -> Result<Option<Vec<Run>>> {
        let page = block_in_place(|| {
            node.store().summaries(self.at.as_ref(), self.until_ms, RUNS_PER_PAGE)
        })?;
        let is_last = page.is_empty();
        let mut due = Vec::new();
        for (key, run) in page {
            let ended_at = run.as_ref().map(&self.ended_at);
            self.is_all_done &= ended_at == Some(None);
            if self.is_all_done {
                *self.done_to = Some(key.clone());
            }
            self.at = Some(key);
            due.extend(
                run.filter(|_| ended_at.flatten().is_some_and(|at_ms| at_ms <= self.until_ms)),
            );
        }
        Ok((!is_last).then_some(due))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_that_ended_days_apart_never_share_an_object() {
        let ended_at = |hours: i64| {
            let summary = serde_json::json!({
                "id": "w:1", "workflow": "w", "definition": "", "source": "", "started_at_ms": 0,
                "updated_at_ms": hours * 3_600_000, "seq": 2, "input_digest": "", "token": "",
                "steps": {}, "next_step": 1, "next_request": 1, "undoable": [], "signals": [], "kept": {},
            });
            serde_json::from_value(summary).unwrap()
        };
        let runs: [Run; 4] = [0, 23, 24, 900].map(ended_at);
        assert_eq!([0, 2, 3].map(|first| first_object(&runs[first..]).len()), [2, 1, 1]);
    }
}
