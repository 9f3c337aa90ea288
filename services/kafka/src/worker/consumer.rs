//! Consumes one agent's task topic. Each agent has its own, so a slow agent delays no other.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc as sync_mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_orchestrator::Supervisor;
use belay_orchestrator::replica::records::read_versioned;
use belay_protocol::{Outcome, Report, Task};
use rdkafka::consumer::Consumer;
use rdkafka::{Message, TopicPartitionList};
use tokio::sync::mpsc;

use super::Executor;
use super::offsets::OffsetCommitter;
use crate::client::KafkaClient;
use crate::group::{self, AssignmentChange, Member};
use crate::{Cluster, POLL, REQUEST_TIMEOUT, metadata};

/// How many tasks are prefetched at least, so that one is ready when a process becomes free.
const MIN_READ_AHEAD: usize = 16;
const MAX_READ_AHEAD_BYTES: usize = 8 << 20;
const COMMIT_EVERY: Duration = Duration::from_millis(250);
/// After every process has been busy for this long, the worker leaves the waiting tasks to others.
const LEAVE_GROUP_AFTER: Duration = Duration::from_secs(3);

pub(super) struct TaskConsumer {
    pub cluster: Cluster,
    pub agent: String,
    /// How many tasks can run at once. No more are taken, so that no task waits where other workers
    /// cannot reach it.
    pub slots: usize,
    pub offsets: OffsetCommitter,
    pub executor: Arc<dyn Executor>,
    pub reports: mpsc::Sender<Report>,
}

/// A record that has been read but not yet started. It has no task if it was malformed.
struct Fetched {
    partition: i32,
    offset: i64,
    bytes: usize,
    task: Option<Task>,
}

/// One period of membership in the agent's consumer group.
struct Session<'a> {
    consumer: &'a TaskConsumer,
    member: KafkaClient<Member>,
    changes: sync_mpsc::Receiver<(AssignmentChange, TopicPartitionList)>,
    fetched: VecDeque<Fetched>,
    fetched_bytes: usize,
    is_paused: bool,
    is_subscribed: bool,
    /// When a slot was last free.
    had_room_at: Instant,
}

impl TaskConsumer {
    /// A remote agent's slots come and go with its workers.
    fn slots_now(&self) -> usize {
        self.executor.remote_slots(&self.agent).unwrap_or(self.slots)
    }

    pub fn consume(&self, supervisor: &Supervisor) -> Result<()> {
        while self.slots_now() == 0 {
            if supervisor.is_leaving() {
                return Ok(());
            }
            supervisor.pause(POLL);
        }
        let guard = self.cluster.topics.guard();
        let offsets = self.offsets.clone();
        let (changed, changes) = sync_mpsc::channel();
        let on_change = move |member: &Member, change, partitions: &TopicPartitionList| {
            if change == AssignmentChange::Revoking {
                offsets.hand_over(member, partitions);
            }
            let _ = changed.send((change, partitions.clone()));
        };
        let group = Cluster::workers_group(&self.agent);
        let topics = [self.offsets.topic.clone()];
        let mut session = Session {
            consumer: self,
            member: group::join(&self.cluster, &group, &topics, on_change)?,
            changes,
            fetched: VecDeque::new(),
            fetched_bytes: 0,
            is_paused: false,
            is_subscribed: true,
            had_room_at: Instant::now(),
        };
        let mut committed_at = Instant::now();
        while !supervisor.is_leaving() {
            guard.check()?;
            session.turn()?;
            if committed_at.elapsed() >= COMMIT_EVERY {
                committed_at = Instant::now();
                self.offsets.commit_progress(&session.member);
            }
        }
        Ok(())
    }
}

impl Session<'_> {
    fn turn(&mut self) -> Result<()> {
        let offsets = &self.consumer.offsets;
        let slots = self.consumer.slots_now();
        let has_work = !self.fetched.is_empty() || !self.is_subscribed;
        let timeout = if has_work { POLL } else { Duration::ZERO };
        let has_room = offsets.ledger.wait_until(timeout, |ledger| ledger.unfinished() < slots);
        if has_room {
            self.had_room_at = Instant::now();
        }
        let is_blocked = has_room && !self.start_fetched();
        self.leave_or_rejoin_group(has_room)?;

        // Pausing discards what librdkafka has fetched, so it is used only when no task can start.
        let must_pause = self.is_full() && (!has_room || is_blocked);
        if must_pause {
            self.member.pause(&self.member.assignment()?)?;
            self.is_paused = true;
        } else if self.is_paused && !self.is_full() {
            self.member.resume(&self.member.assignment()?)?;
            self.is_paused = false;
        }
        if must_pause || !self.is_full() {
            let has_nothing_to_do = self.fetched.is_empty() || is_blocked;
            let mut timeout = if has_nothing_to_do { POLL } else { Duration::ZERO };
            while self.fetch(std::mem::take(&mut timeout))? && !self.is_full() {}
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.fetched.len() >= self.consumer.slots.max(MIN_READ_AHEAD)
            || self.fetched_bytes >= MAX_READ_AHEAD_BYTES
    }

    /// Polls once, and returns whether a record arrived.
    fn fetch(&mut self, timeout: Duration) -> Result<bool> {
        let offsets = &self.consumer.offsets;
        let polled = group::record(self.member.poll(timeout))?;
        for (change, partitions) in self.changes.try_iter().filter(|(_, list)| list.count() > 0) {
            self.fetched
                .retain(|f| partitions.find_partition(&offsets.topic, f.partition).is_none());
            self.fetched_bytes = self.fetched.iter().map(|fetched| fetched.bytes).sum();
            if change == AssignmentChange::Assigned {
                // A partition stays paused even after it has been assigned to another worker and
                // back.
                self.member.resume(&partitions)?;
                offsets.take_over(&self.member, partitions)?;
            }
        }
        let Some(record) = polled else { return Ok(false) };
        let whole =
            self.consumer.cluster.resolve_offloaded(record.payload().unwrap_or_default())?;
        // A task whose parts are gone is skipped as unreadable, and its owner sends it again.
        let whole = whole.unwrap_or_default();
        let partition = record.partition();
        let offset = record.offset();
        let bytes = whole.len();
        let task = read_versioned(&whole, || group::location(&record))?;
        self.fetched.push_back(Fetched { partition, offset, bytes, task });
        self.fetched_bytes += bytes;
        Ok(true)
    }

    /// Starts a task in each free slot. Returns false if the group is rebalancing, in which case
    /// the next poll reports the change.
    fn start_fetched(&mut self) -> bool {
        let TaskConsumer { offsets, agent, executor, reports, .. } = self.consumer;
        let slots = self.consumer.slots_now();
        let room = slots.saturating_sub(offsets.ledger.lock().unfinished());
        for _ in 0..room {
            let Some(&Fetched { partition, offset, .. }) = self.fetched.front() else { break };
            let Some(start_by) = offsets.reserve(&self.member, partition, offset) else {
                return false;
            };
            let Some(Fetched { task, bytes, .. }) = self.fetched.pop_front() else { break };
            self.fetched_bytes -= bytes;

            let mut ledger = offsets.ledger.lock();
            let is_inherited = ledger.pass(partition, offset);
            let task = task.filter(|task| task.attempt.agent == *agent);
            let held = task.filter(|task| {
                ledger.hold(&task.attempt, (partition, offset), Instant::now(), start_by)
            });
            drop(ledger);
            match held {
                Some(Task { attempt, .. }) if is_inherited => {
                    let _ = reports.blocking_send(Report::new(attempt, Outcome::Inherited));
                }
                Some(task) => executor.send(task),
                None => {}
            }
        }
        true
    }

    /// Leaves the consumer group while every slot stays busy, and rejoins once one is free. Long
    /// tasks continue under their leases meanwhile.
    fn leave_or_rejoin_group(&mut self, has_room: bool) -> Result<()> {
        let topic = &self.consumer.offsets.topic;
        if has_room && !self.is_subscribed {
            self.member.subscribe(&[topic])?;
            self.is_subscribed = true;
        } else if self.is_subscribed
            && !self.fetched.is_empty()
            && self.had_room_at.elapsed() > LEAVE_GROUP_AFTER
        {
            self.had_room_at = Instant::now();
            let Ok(all) = metadata::of_topic(self.member.client(), topic, REQUEST_TIMEOUT) else {
                return Ok(());
            };
            if self.member.assignment()?.count() < all.len() || self.consumer.slots_now() == 0 {
                self.member.unsubscribe();
                self.is_subscribed = false;
            }
        }
        Ok(())
    }
}
