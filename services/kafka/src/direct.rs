//! Hands a command directly to its partition's owner when that is in this process, which saves the
//! brokers a write and a read.
//!
//! Invariant: the sender is told of success only once the owner has committed the outcome. In every
//! other case it sends the command through Kafka. So a direct command must be harmless to repeat,
//! and its order must not matter.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belay_orchestrator::Envelope;
use tokio::sync::oneshot;

type Ack = oneshot::Sender<()>;

/// The queue of direct commands for one partition.
#[derive(Default)]
pub(crate) struct DirectQueue {
    state: Mutex<State>,
    wakeup: Condvar,
}

#[derive(Default)]
struct State {
    /// The queued commands, or `None` while no owner in this process takes them.
    waiting: Option<VecDeque<(Envelope, Ack)>>,
    kafka_has_records: bool,
}

impl DirectQueue {
    /// Offers a command to a local owner, and returns whether that committed it.
    pub async fn deliver(&self, envelope: &Envelope) -> bool {
        let (ack, committed) = oneshot::channel();
        let was_first = self.state().waiting.as_mut().map(|waiting| {
            waiting.push_back((envelope.clone(), ack));
            waiting.len() == 1
        });
        if was_first == Some(true) {
            self.wakeup.notify_one();
        }
        committed.await.is_ok()
    }

    /// Wakes the owner when Kafka has records, since it waits for Kafka and this queue at once.
    pub fn notify_kafka_ready(&self) {
        self.state().kafka_has_records = true;
        self.wakeup.notify_one();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The owner's end of the queue. Dropping it refuses every command that is not yet confirmed.
pub(crate) struct DirectReceiver {
    queue: Arc<DirectQueue>,
    taken: Vec<Ack>,
}

impl DirectReceiver {
    pub fn new(queue: Arc<DirectQueue>) -> Self {
        Self { queue, taken: Vec::new() }
    }

    /// Takes the next command. The first call opens the queue to senders.
    pub fn take(&mut self) -> Option<Envelope> {
        let (envelope, ack) = self.queue.state().waiting.get_or_insert_default().pop_front()?;
        self.taken.push(ack);
        Some(envelope)
    }

    pub fn confirm(&mut self) {
        for ack in self.taken.drain(..) {
            let _ = ack.send(());
        }
    }

    /// Waits until this queue or Kafka may have a command, or until the timeout.
    pub fn wait(&self, timeout: Duration) {
        let is_quiet = |state: &mut State| {
            !std::mem::take(&mut state.kafka_has_records)
                && state.waiting.as_ref().is_none_or(VecDeque::is_empty)
        };
        drop(self.queue.wakeup.wait_timeout_while(self.queue.state(), timeout, is_quiet));
    }
}

impl Drop for DirectReceiver {
    fn drop(&mut self) {
        self.queue.state().waiting = None;
    }
}
