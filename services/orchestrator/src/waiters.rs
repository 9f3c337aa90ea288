//! Notifies the callers in this process that wait for a reply, for a run to come to rest, or for
//! any update.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ahash::HashMap;
use belay_core::order::{KeyCommand, OrderCommand};
use belay_core::{Command, Refusal, Run, RunLine};
use belay_store::{Durability, StoreError, WriteBuffer, WrittenRun};
use tokio::sync::{Notify, broadcast, mpsc, oneshot, watch};

use crate::changes::{RecentChanges, RunUpdate, UPDATES_KEPT};
use crate::{Envelope, Reply};

type Answer = oneshot::Sender<Result<RunLine, Refusal>>;

/// A token starts with this if its caller's node does not keep the run, and so sees no commit.
pub const RELAYED: char = '@';

/// A reply that this node is to pass on to the node of its caller.
pub struct RelayedReply {
    pub token: String,
    pub run_id: String,
    /// It comes once the command is committed.
    pub answer: oneshot::Receiver<Result<RunLine, Refusal>>,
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
    changes: broadcast::Sender<Option<RunUpdate>>,
    new_watcher: Notify,
    /// The updates that watchers on other nodes ask for.
    pub recent_changes: RecentChanges,
    relay: OnceLock<mpsc::UnboundedSender<RelayedReply>>,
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
            new_watcher: Notify::new(),
            recent_changes: RecentChanges::default(),
            relay: OnceLock::new(),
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

    /// Subscribes to the updates of all runs. `None` stands for updates that were missed.
    pub fn watch(&self) -> broadcast::Receiver<Option<RunUpdate>> {
        let changes = self.changes.subscribe();
        self.new_watcher.notify_one();
        changes
    }

    /// Whether anyone has subscribed to the updates.
    pub fn is_watched(&self) -> bool {
        self.changes.receiver_count() > 0
    }

    /// Returns once someone has subscribed since the last call.
    pub async fn new_watcher(&self) {
        self.new_watcher.notified().await;
    }

    /// Gives the subscribers an update from another node.
    pub fn announce(&self, update: Option<RunUpdate>) {
        let _ = self.changes.send(update);
    }

    /// Whether a caller still waits for the commit that has this token.
    pub fn expects(&self, token: &str) -> bool {
        self.lists().for_reply.contains_key(token)
    }

    /// Registers a wait for the next commit that leaves a run at rest.
    pub fn next_rest(&self, run_id: &str) -> oneshot::Receiver<Result<RunLine, Refusal>> {
        let (sender, answer) = oneshot::channel();
        let mut lists = self.lists();
        let waiting = lists.for_rest.entry(run_id.to_owned()).or_default();
        waiting.retain(|earlier| !earlier.is_closed());
        waiting.push(sender);
        answer
    }

    /// Drops the waits for a run's rest that have been given up.
    pub fn prune(&self, run_id: &str) {
        let mut lists = self.lists();
        if lists.for_rest.get(run_id).is_some_and(|all| all.iter().all(Answer::is_closed)) {
            lists.for_rest.remove(run_id);
        }
    }

    /// Drops the wait for the commit that has this token.
    pub fn cancel(&self, token: &str) {
        self.lists().for_reply.remove(token);
    }

    /// Returns the replies that this node is to pass on from now on. Call it once.
    pub fn replies_to_relay(&self) -> mpsc::UnboundedReceiver<RelayedReply> {
        let (sender, replies) = mpsc::unbounded_channel();
        let _ = self.relay.set(sender);
        replies
    }

    /// Waits for a command's reply in its caller's place, if that is on another node.
    pub(crate) fn stand_in_for_caller(
        &self,
        Envelope { run_id, command, reply_to, .. }: &Envelope,
    ) {
        let Some(token) = reply_to.as_ref().filter(|token| token.starts_with(RELAYED)) else {
            return;
        };
        // A key passes a start on to its run's partition, which replies.
        let is_passed_on = matches!(command, Command::Order(order)
            if matches!(**order, OrderCommand::Key { command: KeyCommand::Arrive(_), .. }));
        if let Some(relay) = self.relay.get().filter(|_| !is_passed_on) {
            let (sender, answer) = oneshot::channel();
            self.lists().for_reply.insert(token.clone(), (run_id.clone(), Until::Durable, sender));
            let _ =
                relay.send(RelayedReply { token: token.clone(), run_id: run_id.clone(), answer });
        }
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
        let is_watched = LazyCell::new(|| self.is_watched());
        let is_recorded = LazyCell::new(|| self.recent_changes.is_in_use());
        let offset = if let Durability::CopyOf(at) = &durability { at.offset } else { -1 };
        let mut recent = Vec::new();
        let events = buffer.write(durability, |WrittenRun { id, run, is_at_rest }| {
            if *is_watched {
                self.announce(Some(RunUpdate::of(run)));
            }
            recent.extend(is_recorded.then(|| RunUpdate::of(run)));
            self.notify(run, is_at_rest, answered.remove(id).unwrap_or_default())
        })?;
        if *is_recorded {
            self.recent_changes.record(buffer.partition(), offset, recent);
        }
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

impl PendingReply<'_> {
    /// Whether the command's reply is committed, even if its run is not yet at rest.
    pub fn has_reply(&self) -> bool {
        !self.waiters.expects(&self.token)
    }

    /// Waits for the reply. It is `None` if the batch that held it could not be written.
    pub async fn answer(&mut self) -> Option<Result<RunLine, Refusal>> {
        (&mut self.answer).await.ok()
    }
}

impl Drop for PendingReply<'_> {
    fn drop(&mut self) {
        self.waiters.cancel(&self.token);
    }
}
