//! Passes waiting tasks from a worker whose slots stay busy to one that has room, over `controls`.
//! Giving up the partitions instead would rebalance the group, and so hold up every other agent.
//!
//! The busy worker *offers* its tasks, another *asks* for some, and the first *gives* them. It puts
//! each under a lease in the asker's name first, so a gift that is lost is sent again. The asker
//! starts a gift only soon after its own ask, and so never after that lease has expired.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_orchestrator::replica::records::{read_versioned, versioned};
use belay_protocol::{Attempt, Outcome, Report, Task};
use rdkafka::producer::FutureRecord;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::ledger::{START_WITHIN, SharedLedger};
use crate::{Cluster, Sender, lock};

const RECORD_START: &[u8] = br#"{"version":1,"handoff":"#;

/// Consumers outside Belay read `controls` too, and expect an attempt and an order in each record.
#[derive(Serialize, Deserialize)]
struct Record {
    handoff: Handoff,
    attempt: Attempt,
    order: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Handoff {
    Offer { from: String, count: usize },
    Ask { to: String, ask: Ask },
    Gift { to: String, asked_at_ms: u64, packed: String },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ask {
    from: String,
    pub count: usize,
    /// The time by the asker's monotonic clock, which only the asker reads.
    at_ms: u64,
}

/// What another worker has said to this one.
pub(super) enum Heard {
    Offer { from: String, count: usize },
    Ask(Ask),
    Gift { task: Box<Task>, start_by: Instant },
}

pub(super) struct Handoffs {
    cluster: Cluster,
    sender: Sender,
    runtime: Handle,
    began_at: Instant,
    /// The gifts that could still be started, since a record may come twice.
    received: Mutex<HashMap<Attempt, Instant>>,
}

impl Handoffs {
    pub fn new(cluster: &Cluster, sender: Sender) -> Self {
        Self {
            cluster: cluster.clone(),
            sender,
            runtime: Handle::current(),
            began_at: Instant::now(),
            received: Mutex::default(),
        }
    }

    pub fn offer(&self, agent: &str, count: usize) {
        if lock(&self.cluster.nodes).len() > 1 {
            self.send(agent, Handoff::Offer { from: self.cluster.node_id.clone(), count });
        }
    }

    pub fn ask(&self, agent: &str, node: &str, count: usize) {
        let at_ms = self.began_at.elapsed().as_millis() as u64;
        let ask = Ask { from: self.cluster.node_id.clone(), count, at_ms };
        self.send(agent, Handoff::Ask { to: node.to_owned(), ask });
    }

    /// Gives away the task from this partition and offset, which stays uncommitted until its lease
    /// is sure to begin.
    pub fn give(self: &Arc<Self>, task: Task, ask: &Ask, at: (i32, i64), ledger: &SharedLedger) {
        if !ledger.lock().keep_open(&task.attempt, at) {
            return;
        }
        let this = self.clone();
        let ledger = ledger.clone();
        let to = ask.from.clone();
        let asked_at_ms = ask.at_ms;
        let giving = async move {
            let lease =
                Report::new(task.attempt.clone(), Outcome::Heartbeat { worker: to.clone() });
            this.sender.send(lease.into()).await?.await?;
            ledger.update(|ledger| ledger.close(at));
            let packed = block_in_place(|| this.cluster.pack_control(&versioned(&task)))?;
            this.send(&task.attempt.agent, Handoff::Gift { to, asked_at_ms, packed });
            anyhow::Ok(())
        };
        self.runtime.spawn(async move {
            giving
                .await
                .unwrap_or_else(|error| tracing::warn!("a task was not passed on: {error:#}"))
        });
    }

    pub fn is_handoff(record: &[u8]) -> bool {
        record.starts_with(RECORD_START)
    }

    /// Reads a record of `controls`, and returns what it has for this worker, after the agent that
    /// it is about.
    pub fn read(
        &self,
        record: &[u8],
        location: impl Fn() -> String,
    ) -> Result<Option<(String, Heard)>> {
        let Some(Record { handoff, attempt, .. }) = read_versioned(record, &location)? else {
            return Ok(None);
        };
        let own_id = &self.cluster.node_id;
        let message = match handoff {
            Handoff::Offer { from, count } if from != *own_id => Some(Heard::Offer { from, count }),
            Handoff::Ask { to, ask } if to == *own_id => Some(Heard::Ask(ask)),
            Handoff::Gift { to, asked_at_ms, packed } if to == *own_id => {
                let task = read_versioned(&self.cluster.unpack_control(&packed)?, location)?;
                task.and_then(|task| self.accept(task, Duration::from_millis(asked_at_ms)))
            }
            _ => None,
        };
        Ok(message.map(|message| (attempt.agent, message)))
    }

    fn accept(&self, task: Box<Task>, asked_at: Duration) -> Option<Heard> {
        let start_by = self.began_at.checked_add(asked_at + START_WITHIN)?;
        let now = Instant::now();
        let mut received = lock(&self.received);
        received.retain(|_, start_by| now < *start_by);
        let is_new = now < start_by && received.insert(task.attempt.clone(), start_by).is_none();
        is_new.then_some(Heard::Gift { task, start_by })
    }

    /// A record that is lost only delays a task.
    fn send(&self, agent: &str, handoff: Handoff) {
        let agent = agent.to_owned();
        let attempt = Attempt { run_id: String::new(), key: String::new(), agent, number: 0 };
        let payload = versioned(&Record { handoff, attempt, order: "handoff".to_owned() });
        let topic = self.cluster.name("controls");
        let record = FutureRecord::<(), _>::to(&topic).partition(0).payload(&payload);
        if let Ok(producer) = self.cluster.best_effort_producer() {
            drop(producer.send_result(record));
        }
    }
}
