//! Notifies the callers in this process that wait for a reply, for a run to come to rest, or for
//! any update.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ahash::HashMap;
use belay_core::{Refusal, Run, RunLine, Status};
use belay_protocol::Millis;
use belay_store::{Durability, StoreError, WriteBuffer, WrittenRun};
use serde::Serialize;
use tokio::sync::{broadcast, oneshot, watch};

use crate::Reply;

type Answer = oneshot::Sender<Result<RunLine, Refusal>>;

/// How many updates a subscriber may fall behind before it misses some.
const UPDATES_KEPT: usize = 4096;

/// A run's status after a commit that changed it.
#[derive(Clone, Serialize)]
pub struct RunUpdate {
    pub run_id: String,
    pub status: Status,
    pub state: String,
    pub seq: i64,
    pub updated_at_ms: Millis,
}

/// How long the sender of a command waits for its reply.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// The reply comes once the command is committed.
    Durable,
    /// The reply comes once the run has ended, or waits for a person, a signal or a `resume`.
    AtRest,
}

/// The callers in this process that wait for commits.
pub struct Waiters {
    /// Keeps this process's tokens apart from those of other nodes in the same log.
    token_prefix: u64,
    next_token: AtomicU64,
    lists: Mutex<Lists>,
    is_idle: watch::Sender<bool>,
    changes: broadcast::Sender<RunUpdate>,
}

#[derive(Default)]
struct Lists {
    for_reply: HashMap<String, (String, Until, Answer)>,
    for_rest: HashMap<String, Vec<Answer>>,
}

/// A caller's wait for one reply. Dropping it cancels the wait.
pub struct PendingReply<'a> {
    waiters: &'a Waiters,
    pub token: String,
    answer: oneshot::Receiver<Result<RunLine, Refusal>>,
}

impl Default for Waiters {
    fn default() -> Self {
        Self {
            token_prefix: crate::random(),
            next_token: AtomicU64::new(0),
            lists: Mutex::default(),
            is_idle: watch::Sender::new(false),
            changes: broadcast::Sender::new(UPDATES_KEPT),
        }
    }
}

impl Waiters {
    /// Registers a wait. Call it before sending the command, and send its token as `reply_to`.
    pub fn expect(&self, run_id: &str, until: Until) -> PendingReply<'_> {
        let token =
            format!("{:x}-{}", self.token_prefix, self.next_token.fetch_add(1, Ordering::Relaxed));
        let (sender, answer) = oneshot::channel();
        self.lists().for_reply.insert(token.clone(), (run_id.to_owned(), until, sender));
        PendingReply { waiters: self, token, answer }
    }

    /// Subscribes to the updates of all runs.
    pub fn watch(&self) -> broadcast::Receiver<RunUpdate> {
        self.changes.subscribe()
    }

    /// Writes a committed batch to the store, and then notifies the callers that wait for something
    /// in it. Returns how many events the batch had.
    pub fn write_and_notify<'r>(
        &self,
        buffer: &mut WriteBuffer,
        durability: Durability,
        replies: impl IntoIterator<Item = &'r Reply>,
    ) -> Result<usize, StoreError> {
        let mut answered: HashMap<String, Vec<(Until, Answer)>> = HashMap::default();
        let mut refused = Vec::new();
        for reply in replies {
            let Some((run_id, until, answer)) = self.lists().for_reply.remove(&reply.token) else {
                continue;
            };
            match &reply.refusal {
                Some(refusal) => refused.push((answer, refusal.clone())),
                None => answered.entry(run_id).or_default().push((until, answer)),
            }
        }
        // This is checked only after the write, so a caller that subscribes and then reads misses
        // nothing.
        let is_watched = LazyCell::new(|| self.changes.receiver_count() > 0);
        let events = buffer.write(durability, |WrittenRun { id, run, is_at_rest }| {
            if *is_watched {
                let _ = self.changes.send(RunUpdate::of(run));
            }
            self.notify(run, is_at_rest, answered.remove(id).unwrap_or_default())
        })?;
        // The remaining replies are for repeated commands, which changed no run.
        for (run_id, answers) in answered {
            if let Some(run) = buffer.store().local_run(&run_id)? {
                self.notify(&run, run.is_at_rest(), answers);
            }
        }
        refused.into_iter().for_each(|(answer, refusal)| drop(answer.send(Err(refusal))));
        Ok(events)
    }

    fn notify(&self, run: &Run, is_at_rest: bool, answered: Vec<(Until, Answer)>) {
        if !is_at_rest && answered.is_empty() {
            return;
        }
        let mut lists = self.lists();
        let mut ready =
            if is_at_rest { lists.for_rest.remove(&run.id) } else { None }.unwrap_or_default();
        for (until, answer) in answered {
            if is_at_rest || until == Until::Durable {
                ready.push(answer);
            } else {
                let waiting = lists.for_rest.entry(run.id.clone()).or_default();
                waiting.retain(|earlier| !earlier.is_closed());
                waiting.push(answer);
            }
        }
        drop(lists);
        ready.into_iter().for_each(|answer| drop(answer.send(Ok(run.line()))));
    }

    pub(crate) fn set_idle(&self, is_idle: bool) {
        self.is_idle.send_if_modified(|was_idle| std::mem::replace(was_idle, is_idle) != is_idle);
    }

    /// Waits until no attempt is in flight and no timer is due. This is for the embedded log only.
    pub async fn idle(&self) {
        let _ = self.is_idle.subscribe().wait_for(|is_idle| *is_idle).await;
    }

    fn lists(&self) -> MutexGuard<'_, Lists> {
        self.lists.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RunUpdate {
    fn of(run: &Run) -> Self {
        let run_id = run.id.clone();
        let state = run.state().to_owned();
        Self { run_id, status: run.status(), state, seq: run.seq, updated_at_ms: run.updated_at_ms }
    }
}

impl PendingReply<'_> {
    /// Whether the command's reply is committed, even if its run is not yet at rest.
    pub fn has_reply(&self) -> bool {
        !self.waiters.lists().for_reply.contains_key(&self.token)
    }

    /// Waits for the reply. It is `None` if the batch that held it could not be written.
    pub async fn answer(&mut self) -> Option<Result<RunLine, Refusal>> {
        (&mut self.answer).await.ok()
    }
}

impl Drop for PendingReply<'_> {
    fn drop(&mut self) {
        self.waiters.lists().for_reply.remove(&self.token);
    }
}
