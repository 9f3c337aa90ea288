//! The seam between the engine and a log.

use std::time::Duration;

use belay_core::{Command, Refusal, Request, RunLine};
use belay_protocol::{Control, Json, Millis, Task};
use belay_store::{Durability, WriteBuffer};
use serde::{Deserialize, Serialize};

/// One partition of a log, as its owner sees it.
pub trait Log {
    /// The largest value that a run may hold.
    fn max_value_bytes(&self) -> usize;

    /// Up to `limit` of the messages that are waiting. It waits up to `patience` for the first,
    /// and never for more. None means that this owner is to stop.
    fn receive(&mut self, timeout: Duration, limit: usize) -> anyhow::Result<Option<Vec<Message>>>;

    /// False while a new owner has yet to read the answers that were waiting for it. Until then no
    /// overdue timer fires.
    fn has_caught_up(&self) -> bool {
        true
    }

    /// A recent time by which everything that had been sent has now been received, if there is one.
    /// Asked while a lease is overdue, since the heartbeat that saves it may only be held up.
    fn received_until(&mut self, now_ms: Millis) -> anyhow::Result<Option<Millis>> {
        Ok(Some(now_ms))
    }

    /// Commits the buffer's events and what follows from them, all or nothing, together with the
    /// fact that the messages received so far are done, but for the last `unhandled`. Says how the store is then to be written.
    fn commit(
        &mut self,
        buffer: &mut WriteBuffer,
        outgoing: &[Outgoing],
        unhandled: usize,
    ) -> anyhow::Result<Option<Durability>>;

    /// Hands on what did not travel with the commit. Called once the store is written.
    fn release(&mut self, _outgoing: Vec<Outgoing>) {}
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Sent to every partition before any start that names it.
    Define(Json),
    Run(Box<Envelope>),
    /// What stood in the place of a command. It is rejected, so that it is neither obeyed nor lost.
    #[serde(skip)]
    Unreadable {
        source: String,
        cause: String,
        original: Vec<u8>,
    },
}

/// A command on its way to the owner of its run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub run_id: String,
    pub command: Command,
    /// A start's input as it was sent, in case it is rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<String>,
    /// Set if someone waits for the answer; see [`crate::Waiters`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
}

impl Envelope {
    pub fn new(run_id: String, command: Command) -> Self {
        Self { run_id, command, original: None, reply_to: None }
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

#[derive(Debug)]
pub enum Outgoing {
    Task(Task),
    Control(Control),
    Escalation(Box<Escalation>),
    Ended { workflow: String, line: RunLine },
    Rejected { line: RunLine, original: Vec<u8> },
    Reply(Reply),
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

#[derive(Clone, Debug)]
pub struct Reply {
    pub token: String,
    pub refusal: Option<Refusal>,
}
