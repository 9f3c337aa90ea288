//! Consumes the task topics of all the agents that a worker serves, as one member of one group.
//!
//! Invariant: nothing here waits on behalf of one agent. Each has a [queue](super::queue) of its
//! own, and whatever may take long for it is done on another thread.

use std::collections::HashMap;
use std::sync::{Arc, mpsc as sync_mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_orchestrator::Supervisor;
use belay_protocol::Report;
use rdkafka::consumer::Consumer;
use rdkafka::{Message, TopicPartitionList};
use tokio::sync::mpsc;

use super::agent_groups::{self, GROUP, Job};
use super::handoff::Handoffs;
use super::loader::TaskLoader;
use super::mailbox::{Input, Mailbox};
use super::offsets::OffsetCommitter;
use super::queue::{AgentQueue, Context};
use super::{Executor, HeldTasks};
use crate::Cluster;
use crate::client::KafkaClient;
use crate::group::{self, AssignmentChange, Member};

/// How many records are read before the tasks among them are started.
const RECORDS_PER_TURN: usize = 512;
/// The longest wait, since nothing signals that an offer, a commit or another try is due.
const POLL_AGAIN_AFTER: Duration = Duration::from_millis(20);
const COMMIT_EVERY: Duration = Duration::from_millis(250);
/// For this long after a task, the worker stays ready to start the next without a commit.
const READY_FOR: Duration = Duration::from_secs(60);

pub(super) struct TaskConsumer {
    pub cluster: Cluster,
    pub held_tasks: HeldTasks,
    pub executor: Arc<dyn Executor>,
    pub reports: mpsc::Sender<Report>,
    pub mailbox: Mailbox,
    pub handoffs: Arc<Handoffs>,
    pub loader: Arc<TaskLoader>,
}

/// One consumer's life in the group.
struct Session<'a> {
    consumer: &'a TaskConsumer,
    member: KafkaClient<Member>,
    changes: sync_mpsc::Receiver<(AssignmentChange, TopicPartitionList)>,
    offsets: Arc<OffsetCommitter>,
    jobs: sync_mpsc::Sender<Job>,
    /// Each agent's queue, by its topic.
    queues: HashMap<String, AgentQueue>,
    /// The id of the present assignment, which tells its look-ups from those of earlier ones.
    assignment: u64,
    fetched_at: Option<Instant>,
}

impl TaskConsumer {
    pub fn consume(&self, supervisor: &Supervisor) -> Result<()> {
        self.mailbox.receive_here();
        let guard = self.cluster.topics.guard();
        let (jobs, to_do) = sync_mpsc::channel();
        thread::scope(|threads| {
            // This thread ends with the session, which has the senders of its jobs.
            thread::Builder::new().name("offsets".to_owned()).spawn_scoped(threads, || {
                agent_groups::serve(&self.cluster, to_do, &self.mailbox)
            })?;
            let mut session = Session::new(self, jobs)?;
            let mut committed_at = Instant::now();
            while !supervisor.is_leaving() {
                guard.check()?;
                let has_more = session.turn()?;
                if committed_at.elapsed() >= COMMIT_EVERY {
                    committed_at = Instant::now();
                    let stays_ready = session.fetched_at.is_some_and(|at| at.elapsed() < READY_FOR);
                    session.offsets.commit_progress(&session.member, stays_ready);
                }
                if !has_more {
                    thread::park_timeout(POLL_AGAIN_AFTER);
                }
            }
            Ok(())
        })
    }

    fn context<'a>(&'a self, member: &'a Member, offsets: &'a OffsetCommitter) -> Context<'a> {
        let Self { executor, handoffs, loader, reports, .. } = self;
        Context { executor: &**executor, handoffs, loader, reports, member, offsets }
    }
}

impl<'a> Session<'a> {
    fn new(consumer: &'a TaskConsumer, jobs: sync_mpsc::Sender<Job>) -> Result<Self> {
        let cluster = &consumer.cluster;
        let queues = consumer.held_tasks.0.iter().filter_map(|(agent, ledger)| {
            let queue = AgentQueue::new(cluster, &*consumer.executor, agent, ledger.clone())?;
            Some((queue.topic.clone(), queue))
        });
        let queues: HashMap<_, _> = queues.collect();
        let ledgers = queues.iter().map(|(topic, queue)| (topic.clone(), queue.ledger.clone()));
        let offsets = Arc::new(OffsetCommitter::new(ledgers.collect(), jobs.clone()));
        let (changed, changes) = sync_mpsc::channel();
        let handing_over = offsets.clone();
        let on_change = move |member: &Member, change, partitions: &TopicPartitionList| {
            if change == AssignmentChange::Revoking {
                handing_over.hand_over(member);
            }
            let _ = changed.send((change, partitions.clone()));
        };
        let mut config = cluster.consumer_config(GROUP);
        // The sticky assignor evens out only the total, and could give all of a topic to one worker.
        config.set("partition.assignment.strategy", "roundrobin");
        let mut member = group::join_with(cluster, config, &subscribed(&queues), on_change)?;
        let this_thread = thread::current();
        member.set_nonempty_callback(move || this_thread.unpark());
        Ok(Self {
            consumer,
            member,
            changes,
            offsets,
            jobs,
            queues,
            assignment: 0,
            fetched_at: None,
        })
    }

    /// Does what can be done now, and returns whether more records may be waiting.
    fn turn(&mut self) -> Result<bool> {
        self.read_mail();
        let mut count = 0;
        while count < RECORDS_PER_TURN && self.fetch()? {
            count += 1;
        }
        if count > 0 {
            self.fetched_at = Some(Instant::now());
        }
        let context = self.consumer.context(&self.member, &self.offsets);
        let mut must_subscribe = false;
        for queue in self.queues.values_mut().filter(|queue| !queue.is_idle()) {
            let was_subscribed = queue.is_subscribed;
            queue.serve(&context)?;
            must_subscribe |= queue.is_subscribed != was_subscribed;
        }
        if must_subscribe {
            group::subscribe(&self.member, &subscribed(&self.queues))?;
        }
        Ok(group::has_queued_events(&self.member))
    }

    fn read_mail(&mut self) {
        let context = self.consumer.context(&self.member, &self.offsets);
        for input in self.consumer.mailbox.take() {
            match input {
                Input::Starts { assignment, starts } if assignment == self.assignment => {
                    self.offsets.take_over(starts);
                }
                Input::Starts { .. } => {}
                Input::Handoff { agent, message } => {
                    let queue = self.queues.get_mut(&self.consumer.cluster.tasks_topic(&agent));
                    queue
                        .into_iter()
                        .zip([message])
                        .for_each(|(it, message)| it.hear(message, &context));
                }
            }
        }
    }

    /// Polls once, and returns whether a record arrived.
    fn fetch(&mut self) -> Result<bool> {
        let polled = self.member.poll(Duration::ZERO);
        // This holds up only the partition that has the batch.
        if group::is_undecodable(&polled) {
            tracing::error!("a task topic has a batch that cannot be unpacked; delete the topic");
            return Ok(false);
        }
        let record = group::record(polled)?;
        for (change, partitions) in self.changes.try_iter() {
            // This assignor takes every partition away before it gives any.
            self.queues.values_mut().for_each(AgentQueue::clear);
            self.assignment = belay_orchestrator::random();
            if change == AssignmentChange::Assigned && partitions.count() > 0 {
                // A partition stays paused even after it has been assigned to another worker and
                // back.
                self.member.resume(&partitions)?;
                let partitions = partitions.elements();
                let partitions =
                    partitions.iter().map(|it| (it.topic().to_owned(), it.partition()));
                let assignment = self.assignment;
                self.jobs.send(Job::LookUp { assignment, partitions: partitions.collect() })?;
            }
        }
        let Some(record) = record else { return Ok(false) };
        self.queues.get_mut(record.topic()).into_iter().for_each(|queue| queue.push(&record));
        Ok(true)
    }
}

fn subscribed(queues: &HashMap<String, AgentQueue>) -> Vec<String> {
    queues.values().filter(|queue| queue.is_subscribed).map(|queue| queue.topic.clone()).collect()
}
