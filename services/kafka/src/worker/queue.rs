//! Starts one agent's tasks as its slots become free, and passes on those that would wait too long.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_protocol::{Outcome, Report, Task};
use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::mpsc;

use super::Executor;
use super::backlog::{Backlog, Entry};
use super::handoff::{Ask, Handoffs, Heard};
use super::ledger::SharedLedger;
use super::loader::TaskLoader;
use super::offsets::OffsetCommitter;
use crate::group::Member;
use crate::{Cluster, POLL, REQUEST_TIMEOUT};

/// After every slot has been busy for this long, the worker leaves the waiting tasks to others.
const OFFER_AFTER: Duration = Duration::from_secs(3);
const OFFER_EVERY: Duration = Duration::from_secs(1);
const OFFER_COUNTS_FOR: Duration = Duration::from_millis(2500);
/// How long the slots are kept free for tasks that were asked for, and how long an ask is served.
const ASK_COUNTS_FOR: Duration = Duration::from_millis(500);

/// What a queue needs of its consumer's session.
pub(super) struct Context<'a> {
    pub executor: &'a dyn Executor,
    pub handoffs: &'a Arc<Handoffs>,
    pub loader: &'a Arc<TaskLoader>,
    pub reports: &'a mpsc::Sender<Report>,
    pub member: &'a Member,
    pub offsets: &'a OffsetCommitter,
}

pub(super) struct AgentQueue {
    agent: String,
    pub topic: String,
    pub ledger: SharedLedger,
    /// How many tasks can run at once, or `None` if that goes by the remote processes.
    slots: Option<usize>,
    pub is_subscribed: bool,
    backlog: Backlog,
    is_paused: bool,
    /// Since when tasks have waited with no slot free.
    full_since: Option<Instant>,
    /// When a reservation was last refused.
    refused_at: Option<Instant>,
    /// When the waiting tasks were offered, unless more have come since.
    offered_at: Option<Instant>,
    /// How many tasks other workers have offered and when, by node.
    offers: BTreeMap<String, (usize, Instant)>,
    /// What other workers have asked of this one, and when that was heard.
    asks: Vec<(Ask, Instant)>,
    /// How many tasks this worker has asked for and not got, and when it asked.
    expected: Option<(usize, Instant)>,
}

/// A task that is reserved, and that no worker has started.
struct Reserved {
    task: Task,
    at: (i32, i64),
    start_by: Instant,
}

impl AgentQueue {
    /// Returns `None` for an agent that Belay does not run.
    pub fn new(
        cluster: &Cluster,
        executor: &dyn Executor,
        agent: &str,
        ledger: SharedLedger,
    ) -> Option<Self> {
        let slots = *cluster.slots.get(agent)?;
        let remote_slots = executor.remote_slots(agent);
        Some(Self {
            agent: agent.to_owned(),
            topic: cluster.tasks_topic(agent),
            ledger,
            slots: remote_slots.is_none().then_some(slots),
            is_subscribed: remote_slots != Some(0),
            backlog: Backlog::default(),
            is_paused: false,
            full_since: None,
            refused_at: None,
            offered_at: None,
            offers: BTreeMap::new(),
            asks: Vec::new(),
            expected: None,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.backlog.is_empty() && self.offers.is_empty() && self.is_subscribed && !self.is_paused
    }

    pub fn push(&mut self, record: &impl Message) {
        self.backlog.push(record);
        self.offered_at = None;
    }

    /// Forgets what came from the partitions, which have been revoked.
    pub fn clear(&mut self) {
        self.backlog = Backlog::default();
        self.is_paused = false;
    }

    pub fn hear(&mut self, message: Heard, context: &Context) {
        let now = Instant::now();
        match message {
            Heard::Offer { from, count } => drop(self.offers.insert(from, (count, now))),
            Heard::Ask(_) if self.backlog.is_empty() => {}
            Heard::Ask(ask) => self.asks.push((ask, now)),
            Heard::Gift { task, start_by } => {
                self.expected =
                    self.expected.and_then(|(count, at)| (count > 1).then(|| (count - 1, at)));
                if self.ledger.lock().hold_leased(&task.attempt, now, start_by) {
                    context.executor.send(*task);
                }
            }
        }
    }

    pub fn serve(&mut self, context: &Context) -> Result<()> {
        let executor = context.executor;
        let slots = self.slots.or_else(|| executor.remote_slots(&self.agent)).unwrap_or(0);
        self.is_subscribed |= slots > 0;
        self.asks.retain(|(ask, at)| ask.count > 0 && at.elapsed() < ASK_COUNTS_FOR);
        self.expected.take_if(|(_, at)| at.elapsed() > ASK_COUNTS_FOR);
        let expected = self.expected.map_or(0, |(count, _)| count);
        let wanted = self.backlog.len() + self.offers.len();
        // No more are taken than can run, so that no task waits where others cannot reach it.
        let mut room = self.ledger.free_slots(slots.saturating_sub(expected), wanted);
        if room > 0 || self.backlog.is_empty() {
            self.full_since = None;
        }
        while room > 0
            && let Some(Reserved { task, at, start_by }) = self.reserve_next(context)?
        {
            if self.ledger.lock().hold(&task.attempt, at, Instant::now(), start_by) {
                executor.send(task);
                room -= 1;
            }
        }
        self.ask_for_offered(room, context);
        if room == 0 && !self.backlog.is_empty() {
            let is_stuck = self.full_since.get_or_insert_with(Instant::now).elapsed() > OFFER_AFTER;
            if is_stuck && slots == 0 {
                self.is_subscribed = false;
            } else if is_stuck {
                self.offer_waiting(context)?;
            }
        }
        self.pause_or_resume(context.member)
    }

    /// Takes the next task that may start. It reports those that an earlier worker may have started.
    fn reserve_next(&mut self, context: &Context) -> Result<Option<Reserved>> {
        let Context { loader, reports, member, offsets, .. } = context;
        self.refused_at.take_if(|at| at.elapsed() > POLL);
        while let Some(at @ (partition, offset)) = self.backlog.front() {
            // A partition has no track until its offsets have been looked up.
            let begins_at =
                self.ledger.lock().tracks.get_mut(&partition).map(|it| it.seek_to.take());
            let Some(begins_at) = begins_at else { break };
            if let Some(begins_at) = begins_at.filter(|begins_at| offset < *begins_at) {
                member.seek(&self.topic, partition, Offset::Offset(begins_at), REQUEST_TIMEOUT)?;
                self.backlog.remove_partition(partition);
                continue;
            }
            if self.refused_at.is_some() || !self.backlog.read_front(loader, &self.topic)? {
                break;
            }
            let Some(start_by) = offsets.reserve(member, &self.topic, at) else {
                self.refused_at = Some(Instant::now());
                break;
            };
            let mut ledger = self.ledger.lock();
            let mut is_inherited = ledger.pass(partition, offset);
            let fences = &mut ledger.tracks.entry(partition).or_default().fences;
            let task = match self.backlog.pop() {
                Some(Entry::Task(task, commit)) if task.attempt.agent == self.agent => {
                    is_inherited |= commit.is_some_and(|commit| fences.stop(commit));
                    *task
                }
                Some(Entry::Fence(fence)) => {
                    fences.pass(fence);
                    continue;
                }
                _ => continue,
            };
            drop(ledger);
            if !is_inherited {
                return Ok(Some(Reserved { task, at, start_by }));
            }
            if self.ledger.lock().hold(&task.attempt, at, Instant::now(), start_by) {
                let _ = reports.blocking_send(Report::new(task.attempt, Outcome::Inherited));
            }
        }
        Ok(None)
    }

    fn ask_for_offered(&mut self, room: usize, context: &Context) {
        self.offers.retain(|_, (count, at)| *count > 0 && at.elapsed() < OFFER_COUNTS_FOR);
        let most = self.offers.iter_mut().max_by_key(|(_, (count, _))| *count);
        let is_free = room > 0 && self.backlog.is_empty() && self.expected.is_none();
        if let Some((node, (offered, _))) = most.filter(|_| is_free) {
            let count = room.min(*offered);
            *offered -= count;
            self.expected = Some((count, Instant::now()));
            context.handoffs.ask(&self.agent, node, count);
        }
    }

    fn offer_waiting(&mut self, context: &Context) -> Result<()> {
        let handoffs = context.handoffs;
        while let Some(index) = self.asks.iter().position(|(ask, _)| ask.count > 0)
            && let Some(Reserved { task, at, .. }) = self.reserve_next(context)?
        {
            let ask = &mut self.asks[index].0;
            ask.count -= 1;
            handoffs.give(task, ask, at, &self.ledger);
        }
        if !self.backlog.is_empty() && self.offered_at.is_none_or(|at| at.elapsed() > OFFER_EVERY) {
            self.offered_at = Some(Instant::now());
            handoffs.offer(&self.agent, self.backlog.len());
        }
        Ok(())
    }

    fn pause_or_resume(&mut self, member: &Member) -> Result<()> {
        let must_pause =
            if self.is_paused { !self.backlog.is_half_empty() } else { self.backlog.is_full() };
        if std::mem::replace(&mut self.is_paused, must_pause) == must_pause {
            return Ok(());
        }
        let mut own = TopicPartitionList::new();
        for assigned in member.assignment()?.elements_for_topic(&self.topic) {
            own.add_partition(&self.topic, assigned.partition());
        }
        Ok(if must_pause { member.pause(&own) } else { member.resume(&own) }?)
    }
}
