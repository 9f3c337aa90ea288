//! Gets a command's reply to a caller whose process does not keep the run's partition.
//!
//! The owner sends the reply to the caller's inbox. That message may be lost with its sender, so a
//! caller that has waited a while looks for its token in the log, and asks whether its run is at rest.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_core::{Refusal, RunLine};
use belay_orchestrator::{PendingReply, RELAYED, RelayedReply, RunUpdate, Until, unique_id};
use tokio::sync::oneshot;

use super::Peers;
use super::message::{Address, Reply};
use crate::{lock, partition};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const OVERDUE_AFTER: Duration = Duration::from_secs(3);
/// After this time an owner leaves it to the caller to find out.
const RELAY_TIME: Duration = Duration::from_secs(60);

type Outcome = Result<RunLine, Refusal>;

/// The callers that wait, by token.
#[derive(Default)]
pub(super) struct Pending(Mutex<HashMap<String, Caller>>);

struct Caller {
    run_id: String,
    partition: u16,
    until: Until,
    sent_at: Instant,
    /// The reply is in no commit up to this offset.
    after: i64,
    /// Whether this process's own copy of the partition will see the reply.
    is_followed: bool,
    is_accepted: bool,
    answer: oneshot::Sender<Outcome>,
}

/// A caller's wait for one reply, wherever its run is kept. Dropping it cancels the wait.
pub struct ExpectedReply<'a> {
    /// The command's `reply_to`.
    pub token: String,
    pending: &'a Pending,
    local: Option<PendingReply<'a>>,
    relayed: oneshot::Receiver<Outcome>,
}

/// What a token tells the owner of the caller.
struct Token {
    address: Address,
    awaits_rest: bool,
    is_watched: bool,
}

impl Token {
    fn text(&self) -> String {
        let Self { address: Address { node, inbox }, awaits_rest, is_watched } = self;
        format!("{RELAYED}{node} {inbox} {awaits_rest} {is_watched} {}", unique_id())
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.strip_prefix(RELAYED)?.split(' ');
        Some(Self {
            address: Address { node: words.next()?.to_owned(), inbox: words.next()?.parse().ok()? },
            awaits_rest: words.next()?.parse().ok()?,
            is_watched: words.next()?.parse().ok()?,
        })
    }
}

impl ExpectedReply<'_> {
    /// Whether the command's reply is committed, even if its run is not yet at rest.
    pub fn has_reply(&self) -> bool {
        self.local.as_ref().is_some_and(PendingReply::has_reply)
            || lock(&self.pending.0).get(&self.token).is_none_or(|caller| caller.is_accepted)
    }

    /// Waits for the reply. It is `None` if the batch that held it could not be written.
    pub async fn answer(&mut self) -> Option<Outcome> {
        match &mut self.local {
            Some(local) => tokio::select! {
                outcome = local.answer() => outcome,
                outcome = &mut self.relayed => outcome.ok(),
            },
            None => (&mut self.relayed).await.ok(),
        }
    }
}

impl Drop for ExpectedReply<'_> {
    fn drop(&mut self) {
        lock(&self.pending.0).remove(&self.token);
    }
}

impl Pending {
    /// Leaves the callers of a partition that has been given up to its other keepers.
    pub fn stop_following(&self, partition: u16) {
        let mut callers = lock(&self.0);
        let left = callers.values_mut().filter(|caller| caller.partition == partition);
        left.for_each(|caller| caller.is_followed = false);
    }

    fn accept(&self, token: &str) {
        lock(&self.0).get_mut(token).into_iter().for_each(|caller| caller.is_accepted = true);
    }

    fn finish(&self, token: &str, outcome: Outcome) {
        if let Some(caller) = lock(&self.0).remove(token) {
            let _ = caller.answer.send(outcome);
        }
    }
}

impl Peers {
    /// Registers a wait. Call it before sending the command, and send its token as `reply_to`.
    pub fn expect(&self, run_id: &str, until: Until) -> ExpectedReply<'_> {
        let waiters = &self.config.waiters;
        let partition = self.cluster.partition_of(run_id);
        // The lock keeps the partition from being given up unnoticed in between.
        let mut callers = lock(&self.replies.0);
        let local = self.copy(partition).is_read().then(|| waiters.expect(run_id, until));
        let relayed = || {
            let awaits_rest = until == Until::AtRest;
            Token { address: self.address(), awaits_rest, is_watched: waiters.is_watched() }.text()
        };
        let token = local.as_ref().map_or_else(relayed, |local| local.token.clone());
        let (answer, relayed) = oneshot::channel();
        let caller = Caller {
            run_id: run_id.to_owned(),
            partition,
            until,
            sent_at: Instant::now(),
            after: self.known_offset(partition),
            is_followed: local.is_some(),
            is_accepted: false,
            answer,
        };
        callers.insert(token.clone(), caller);
        ExpectedReply { token, pending: &self.replies, local, relayed }
    }

    pub(super) fn take_reply(&self, Reply { token, offset, outcome, update }: Reply) {
        let partition = lock(&self.replies.0).get(&token).map(|caller| caller.partition);
        let Some(partition) = partition else { return };
        self.note_seen(partition, offset);
        update.into_iter().for_each(|update| self.config.waiters.announce(Some(update)));
        match outcome {
            Some(outcome) => self.replies.finish(&token, outcome),
            None => self.replies.accept(&token),
        }
    }

    /// Passes on the replies that this node's partitions commit for callers elsewhere.
    pub(super) async fn relay_replies(self: Arc<Self>) {
        let mut replies = self.config.waiters.replies_to_relay();
        while let Some(RelayedReply { token, run_id, answer }) = replies.recv().await {
            let peers = self.clone();
            tokio::spawn(async move {
                let relayed =
                    tokio::time::timeout(RELAY_TIME, peers.relay(&token, &run_id, answer));
                if relayed.await.is_err() {
                    peers.config.waiters.cancel(&token);
                }
                peers.config.waiters.prune(&run_id);
            });
        }
    }

    async fn relay(
        &self,
        token: &str,
        run_id: &str,
        answer: oneshot::Receiver<Outcome>,
    ) -> Option<()> {
        let caller = Token::parse(token)?;
        let partition = self.cluster.partition_of(run_id);
        let run = || self.config.store.local_run(run_id).ok().flatten();
        let send = async |outcome: Option<Outcome>| {
            let update = caller.is_watched.then(run).flatten().as_ref().map(RunUpdate::of);
            let offset = self.own_offset(partition);
            let reply = Box::new(Reply { token: token.to_owned(), offset, outcome, update });
            self.send_reply(&caller.address, run_id, reply).await;
        };
        let mut outcome = answer.await.ok()?;
        if caller.awaits_rest && outcome.as_ref().is_ok_and(|line| !line.is_at_rest()) {
            let rest = self.config.waiters.next_rest(run_id);
            outcome = match run().filter(|run| run.is_at_rest()) {
                Some(run) => Ok(run.line()),
                None => {
                    send(None).await;
                    rest.await.ok()?
                }
            };
        }
        send(Some(outcome)).await;
        Some(())
    }

    /// Finds the replies that are overdue, for as long as it is polled.
    pub(super) async fn recover_replies(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            for (partition, callers) in self.unanswered() {
                if let Err(cause) = self.look_in_log(partition, callers).await {
                    tracing::debug!("a reply is looked for again: {cause:#}");
                }
            }
            if let Err(cause) = self.ask_for_lines().await {
                tracing::debug!("a run is asked for again: {cause:#}");
            }
        }
    }

    /// Lists, by partition, the token and the offset of each caller whose reply may be in the log.
    fn unanswered(&self) -> BTreeMap<u16, HashMap<String, i64>> {
        let mut unanswered = BTreeMap::<_, HashMap<_, _>>::new();
        for (token, caller) in lock(&self.replies.0).iter_mut().filter(|(_, it)| it.is_overdue()) {
            caller.is_accepted |=
                !token.starts_with(RELAYED) && !self.config.waiters.expects(token);
            if !caller.is_accepted && caller.after < self.known_offset(caller.partition) {
                unanswered.entry(caller.partition).or_default().insert(token.clone(), caller.after);
            }
        }
        unanswered
    }

    async fn look_in_log(&self, partition: u16, callers: HashMap<String, i64>) -> Result<()> {
        let cluster = self.cluster.clone();
        let after = callers.values().copied().min().unwrap_or(-1);
        let last = self.known_offset(partition);
        let read = move || {
            let is_wanted = |token: &str| callers.contains_key(token);
            let found = partition::replies_in(&cluster, partition, after + 1..=last, &is_wanted)?;
            anyhow::Ok((found, callers))
        };
        let (found, callers) = tokio::task::spawn_blocking(read).await??;
        if !found.is_empty() {
            self.note_seen(partition, last);
        }
        for reply in found {
            match reply.refusal {
                Some(refusal) => self.replies.finish(&reply.token, Err(refusal)),
                None => self.replies.accept(&reply.token),
            }
        }
        let mut waiting = lock(&self.replies.0);
        for token in callers.keys() {
            waiting.get_mut(token).into_iter().for_each(|caller| caller.after = last);
        }
        Ok(())
    }

    /// Gives each caller whose command was accepted its run's line, once that is due.
    async fn ask_for_lines(self: &Arc<Self>) -> Result<()> {
        let accepted: Vec<_> = (lock(&self.replies.0).iter())
            .filter(|(_, caller)| caller.is_overdue() && caller.is_accepted)
            .map(|(token, caller)| (token.clone(), caller.run_id.clone(), caller.until))
            .collect();
        if accepted.is_empty() {
            return Ok(());
        }
        let wanted = accepted.iter().map(|(_, id, until)| (id.clone(), *until == Until::AtRest));
        let lines = self.store().lines(wanted.collect()).await?;
        let lines: HashMap<_, _> = lines.iter().map(|line| (line.run_id.as_ref(), line)).collect();
        for (token, run_id, until) in &accepted {
            let line =
                lines.get(&Some(run_id)).filter(|it| *until == Until::Durable || it.is_at_rest());
            line.into_iter().for_each(|line| self.replies.finish(token, Ok((*line).clone())));
        }
        Ok(())
    }
}

impl Caller {
    fn is_overdue(&self) -> bool {
        !self.is_followed && self.sent_at.elapsed() > OVERDUE_AFTER
    }
}
