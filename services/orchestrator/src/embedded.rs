//! The embedded log, in which a commit is one synced RocksDB write for every run in the batch.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use belay_protocol::{Control, Json, MAX_VALUE_BYTES, Task};
use belay_store::{Durability, WriteBuffer};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{Log, Message, Outgoing};

/// What the embedded log needs from the process around it.
pub trait Host: Send + Sync {
    /// Hands a task to the agent's pool.
    fn send(&self, task: Task);
    /// Hands a control message to the pool that holds its attempt.
    fn send_control(&self, control: Control);
    /// Lists the alert channels for which each escalation is queued.
    fn alert_channels(&self) -> Vec<String>;
    /// Wakes the senders of alerts, after a commit that queued some.
    fn alerts_queued(&self);
}

/// The [`Log`] of a single process, which takes its messages from a channel.
pub struct EmbeddedLog {
    inbox: mpsc::Receiver<Message>,
    host: Arc<dyn Host>,
    stop: CancellationToken,
    runtime: Handle,
}

impl EmbeddedLog {
    /// Creates the log. Call this inside the Tokio runtime, and drive the log from a thread
    /// outside.
    pub fn new(
        inbox: mpsc::Receiver<Message>,
        host: Arc<dyn Host>,
        stop: CancellationToken,
    ) -> Self {
        Self { inbox, host, stop, runtime: Handle::current() }
    }
}

impl Log for EmbeddedLog {
    fn max_value_bytes(&self) -> usize {
        MAX_VALUE_BYTES
    }

    fn receive(&mut self, timeout: Duration, limit: usize) -> Result<Option<Vec<Message>>> {
        let mut messages = Vec::new();
        if timeout.is_zero() && self.inbox.is_empty() {
            return Ok((!self.stop.is_cancelled()).then_some(messages));
        }
        // The inbox has priority, so that results which are waiting are committed before a stop.
        let should_continue = self.runtime.block_on(async {
            tokio::select! {
                biased;
                count = self.inbox.recv_many(&mut messages, limit) => count > 0,
                () = self.stop.cancelled() => false,
                () = tokio::time::sleep(timeout) => true,
            }
        });
        Ok(should_continue.then_some(messages))
    }

    fn commit(
        &mut self,
        buffer: &mut WriteBuffer,
        outgoing: &[Outgoing],
        _: usize,
    ) -> Result<Option<Durability>> {
        for outgoing in outgoing {
            let Outgoing::Escalation(escalation) = outgoing else { continue };
            let id = format!("{}/{}", escalation.run_id, escalation.request.request_id);
            for channel in self.host.alert_channels() {
                buffer.queue_alert(&channel, escalation.at_ms, &id, &Json::of(escalation));
            }
        }
        let is_empty = buffer.is_empty() && outgoing.is_empty();
        Ok((!is_empty).then_some(Durability::Synced))
    }

    fn release(&mut self, outgoing: Vec<Outgoing>) {
        for outgoing in outgoing {
            match outgoing {
                Outgoing::Task(task) => self.host.send(task),
                Outgoing::Control(control) => self.host.send_control(control),
                Outgoing::Escalation(_) => self.host.alerts_queued(),
                // The engine of the only partition obeys these itself, before it commits.
                Outgoing::Command(_) => {}
                // This log prepares no record.
                Outgoing::Record(_) => {}
                // The sender of the command gets these from its reply, or reads them from the
                // store.
                Outgoing::Ended { .. } | Outgoing::Rejected { .. } | Outgoing::Reply(_) => {}
            }
        }
    }
}
