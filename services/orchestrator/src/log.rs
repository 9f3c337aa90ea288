//! The interface between the engine and a log, and the messages that cross it.

use std::time::Duration;

use belay_core::order::{KeyCommand, OrderCommand, key_id};
use belay_core::publish::{Publication, PublishError};
use belay_core::thread::ThreadCommand;
use belay_core::{Command, Delivery, Refusal, Request, RunLine, key_of};
use belay_protocol::{Control, Json, Millis, Task};
use belay_spec::Plan;
use belay_store::{Durability, WriteBuffer};
use serde::{Deserialize, Serialize};

/// One partition of a log, as its owner sees it.
pub trait Log {
    /// The largest value that a run may hold.
    fn max_value_bytes(&self) -> usize;

    /// Returns up to `limit` waiting messages. It waits up to `timeout` for the first, and never
    /// for more. `None` means that this owner must stop.
    fn receive(&mut self, timeout: Duration, limit: usize) -> anyhow::Result<Option<Vec<Message>>>;

    /// Whether the run or the thread with this id lives in this partition.
    fn contains(&self, _id: &str) -> bool {
        true
    }

    /// Whether a new owner has read the results that were waiting for it. No overdue timer fires
    /// until it has.
    fn has_caught_up(&self) -> bool {
        true
    }

    /// Returns a time by which the message before the last `unhandled` had been sent, if it has
    /// had to wait.
    fn sent_by_ms(&self, _unhandled: usize) -> Option<Millis> {
        None
    }

    /// Returns a recent time such that everything sent before it has been received, if one is
    /// known. The engine asks while a lease is overdue, since the heartbeat may only be delayed.
    fn received_until(&mut self, now_ms: Millis) -> anyhow::Result<Option<Millis>> {
        Ok(Some(now_ms))
    }

    /// Encodes a step's record, and checks that its topic will take it. A record that was refused
    /// only at the commit would hold up every run of the partition.
    fn prepare(&mut self, publication: &Publication) -> Result<OutgoingRecord, PublishError> {
        Err(PublishError::Refused(format!(
            "the embedded log has no topic `{}`; `publish` needs the Kafka log, so use --kafka",
            publication.topic
        )))
    }

    /// Atomically commits the buffered events, the outgoing messages, and the position after the
    /// messages received except the last `unhandled`. Returns how the store must then be written,
    /// or `None` if there was nothing to commit.
    fn commit(
        &mut self,
        buffer: &mut WriteBuffer,
        outgoing: &[Outgoing],
        unhandled: usize,
    ) -> anyhow::Result<Option<Durability>>;

    /// Delivers the outgoing messages that the commit did not carry, once the store is written.
    fn release(&mut self, _outgoing: Vec<Outgoing>) {}
}

/// What the engine receives from the log.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// A definition, which is sent to every partition before any start that names it.
    Define(Json),
    /// A command for one run.
    Run(Box<Envelope>),
    /// A record that could not be read as a command. It is rejected, so it is neither obeyed nor
    /// lost.
    #[serde(skip)]
    Unreadable { source: String, cause: String, original: Vec<u8> },
}

/// A command on its way to the owner of its run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub run_id: String,
    pub command: Command,
    /// The input or the record as it was sent, which is kept in case it is rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<String>,
    /// The record that a signal or an amendment was made from. If the command is refused, that
    /// record is rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The token of a caller that waits for the reply; see [`crate::Waiters`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
}

impl Envelope {
    /// Addresses a command to a run, with nobody waiting for the reply.
    pub fn new(run_id: String, command: Command) -> Self {
        Self { run_id, command, original: None, source: None, reply_to: None }
    }

    /// Names the run whose values the command carries, even if it is sent to a key or a thread.
    pub fn owner_of_values(&self) -> &str {
        match &self.command {
            Command::Order(command) => match &**command {
                OrderCommand::Key { run_id, .. } => run_id,
                _ => &self.run_id,
            },
            Command::Thread(ThreadCommand::Leave { member, .. }) => &member.run_id,
            _ => &self.run_id,
        }
    }

    /// Sends a start by way of its run's key, if it has one. On a shared log, only that keeps the
    /// starts of one key in the order in which they are sent.
    pub fn by_way_of_key(self, plan: &Plan) -> Self {
        let Command::Start(start) = &self.command else { return self };
        let Some(key) = key_of(plan, &start.input) else { return self };
        let key = key_id(plan.workflow(), &key);
        let Delivery { to, command } =
            Delivery::to_key(key, &self.run_id, KeyCommand::Arrive(start.clone()));
        Self { run_id: to, command, ..self }
    }
}

impl From<belay_protocol::Report> for Envelope {
    fn from(report: belay_protocol::Report) -> Self {
        Self::new(report.attempt.run_id.clone(), Command::Report(report))
    }
}

impl From<belay_protocol::Report> for Message {
    fn from(report: belay_protocol::Report) -> Self {
        Envelope::from(report).into()
    }
}

impl From<Envelope> for Message {
    fn from(envelope: Envelope) -> Self {
        Self::Run(Box::new(envelope))
    }
}

/// A message that a decision causes, which may leave only with or after its commit.
#[derive(Debug)]
pub enum Outgoing {
    Task(Task),
    Control(Control),
    Escalation(Box<Escalation>),
    Ended {
        workflow: String,
        line: RunLine,
    },
    Rejected {
        line: RunLine,
        original: Vec<u8>,
    },
    Reply(Reply),
    /// A command for a run, a thread, a key or a rate limit, which may be in another partition.
    Command(Box<Envelope>),
    /// The record of a `publish` step, whose result is in the same commit.
    Record(OutgoingRecord),
}

/// An encoded record for a topic that a workflow names.
#[derive(Clone, Debug)]
pub struct OutgoingRecord {
    pub topic: String,
    pub key: Option<Vec<u8>>,
    /// A record without a value is a tombstone.
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, String)>,
}

impl OutgoingRecord {
    /// Returns the size of the key, the value and the headers.
    pub fn bytes(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.len());
        self.key.iter().chain(&self.value).map(Vec::len).chain(headers).sum()
    }
}

impl Outgoing {
    pub(crate) fn as_reply(&self) -> Option<&Reply> {
        if let Self::Reply(reply) = self { Some(reply) } else { None }
    }
}

/// A request for a person, as alerts and the `escalations` topic carry it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Escalation {
    pub run_id: String,
    pub at_ms: Millis,
    #[serde(flatten)]
    pub request: Request,
}

/// The answer to a command, for the caller that waits under `token`.
#[derive(Clone, Debug)]
pub struct Reply {
    pub token: String,
    /// Why the command was refused, or `None` if it was accepted.
    pub refusal: Option<Refusal>,
}
