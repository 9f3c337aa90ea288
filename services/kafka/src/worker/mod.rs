//! Feeds tasks and controls from Kafka to a worker's pools, and sends their reports back.
//!
//! Workers use no transactions, because the orchestrator takes one result for each attempt and
//! ignores duplicates. They must ensure that no task is dropped, and that no finished task runs
//! again; see [`ledger`].

mod agent_groups;
mod backlog;
mod consumer;
mod handoff;
mod ledger;
mod loader;
mod mailbox;
mod offsets;
mod queue;
mod reports;
mod start;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_orchestrator::Supervisor;
use belay_protocol::{Attempt, Control, Outcome, Report, Task};
use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset};
use tokio::sync::mpsc;

use crate::{Cluster, POLL, REQUEST_TIMEOUT, Sender, group, metadata, run_with_restarts};
use consumer::TaskConsumer;
use handoff::Handoffs;
use ledger::SharedLedger;
use loader::TaskLoader;
use mailbox::{Input, Mailbox};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs the tasks that a worker consumes.
pub trait Executor: Send + Sync {
    /// Hands a task to the agent's pool.
    fn send(&self, task: Task);
    /// Hands a control message to the pool that holds its attempt.
    fn send_control(&self, control: Control);
    /// How many tasks the agent's remote processes can hold now, or `None` if it is not remote.
    fn remote_slots(&self, agent: &str) -> Option<usize>;
}

/// The tasks that a worker holds, for each agent that it serves.
#[derive(Clone)]
pub struct HeldTasks(Arc<HashMap<String, SharedLedger>>);

impl HeldTasks {
    /// Creates an empty ledger for each agent.
    pub fn new(agents: impl Iterator<Item = String>) -> Self {
        Self(Arc::new(agents.map(|agent| (agent, SharedLedger::default())).collect()))
    }

    /// Returns the deadline for starting an attempt, after which another worker may have its task.
    pub fn start_by(&self, attempt: &Attempt) -> Option<Instant> {
        self.0.get(&attempt.agent)?.lock().start_by(attempt)
    }

    fn attempts(&self) -> Vec<Attempt> {
        self.0.values().flat_map(|ledger| ledger.lock().attempts()).collect()
    }
}

/// The Kafka side of a worker: its consumer of tasks, and its sender of reports.
pub struct Worker {
    held_tasks: HeldTasks,
    reports: mpsc::Sender<Report>,
}

impl Worker {
    /// Starts consuming tasks, until the node begins to leave. The executor must send its reports
    /// into the channel that is given here.
    pub fn start(
        cluster: &Cluster,
        held_tasks: HeldTasks,
        executor: Arc<dyn Executor>,
        (reports, to_send): (mpsc::Sender<Report>, mpsc::Receiver<Report>),
        supervisor: &Supervisor,
    ) -> Result<Self> {
        let sender = Sender::new(cluster, None)?;
        let consumer = Arc::new(TaskConsumer {
            cluster: cluster.clone(),
            held_tasks: held_tasks.clone(),
            executor,
            reports: reports.clone(),
            mailbox: Mailbox::default(),
            handoffs: Arc::new(Handoffs::new(cluster, sender.clone())),
            loader: TaskLoader::new(cluster),
        });
        listen_for_controls(consumer.clone(), supervisor)?;
        supervisor.spawn("tasks", move |supervisor| {
            run_with_restarts(supervisor, "the consumer of tasks", || consumer.consume(supervisor))
        })?;
        let supervisor = supervisor.clone();
        let sending = reports::send(sender, cluster.node_id.clone(), to_send, held_tasks.clone());
        tokio::spawn(async move { sending.await.map_err(|error| supervisor.fail(&error)) });
        Ok(Self { held_tasks, reports })
    }

    /// Reports the attempts that the stopped executor left as lost, so that no lease has to expire.
    pub async fn release_tasks(&self) {
        let release_tasks = async {
            for attempt in self.held_tasks.attempts() {
                let outcome =
                    Outcome::Lost { reason: "its worker was stopped".to_owned(), alone: false };
                let _ = self.reports.send(Report::new(attempt, outcome)).await;
            }
            while !self.held_tasks.attempts().is_empty() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(RELEASE_TIMEOUT, release_tasks).await;
    }
}

/// Reads the control messages from now on. A missed stop is repeated in answer to a heartbeat, and
/// a missed grant in answer to the next claim.
fn listen_for_controls(consumer: Arc<TaskConsumer>, supervisor: &Supervisor) -> Result<()> {
    let listen = move |supervisor: &Supervisor| {
        let TaskConsumer { cluster, held_tasks, executor, mailbox, handoffs, .. } = &*consumer;
        let guard = cluster.topics.guard();
        // The end is asked for first, since the shared consumer would look it up only after a fetch.
        let client = cluster.committed_client()?;
        let (_, end) =
            metadata::watermarks(client.client(), &cluster.name("controls"), 0, REQUEST_TIMEOUT)?;
        drop(client);
        let reader = cluster.shared_reader("controls", 0, Offset::Offset(end))?;
        while !supervisor.is_stopping() {
            guard.check()?;
            if let Some(record) = group::record(reader.poll(POLL))? {
                let bytes = record.payload().unwrap_or_default();
                if Handoffs::is_handoff(bytes) {
                    let heard = handoffs.read(bytes, || group::location(&record))?;
                    if let Some((agent, message)) = heard.filter(|_| !supervisor.is_leaving()) {
                        mailbox.post(Input::Handoff { agent, message });
                    }
                    continue;
                }
                let is_held = |attempt: &Attempt| held_tasks.start_by(attempt).is_some();
                cluster
                    .read_control(bytes, is_held, || group::location(&record))?
                    .into_iter()
                    .for_each(|control| executor.send_control(control));
            }
        }
        Ok(())
    };
    supervisor.spawn("controls", move |supervisor| {
        run_with_restarts(supervisor, "the reader of controls", || listen(supervisor))
    })
}
