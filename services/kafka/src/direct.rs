//! Hands a command straight to its partition's owner when that is this very process, which spares
//! the brokers a write and a read.
//!
//! Invariant: the sender hears of success only once the owner has committed what followed. In
//! every other case it sends the command through Kafka, so only one that is harmless to repeat, and
//! whose order does not matter, may come this way.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belay_orchestrator::Envelope;
use tokio::sync::oneshot;

type Ack = oneshot::Sender<()>;

#[derive(Default)]
pub(crate) struct DirectQueue {
    state: Mutex<State>,
    wakeup: Condvar,
}

#[derive(Default)]
struct State {
    /// None while no owner here takes from it.
    waiting: Option<VecDeque<(Envelope, Ack)>>,
    kafka_has_records: bool,
}

impl DirectQueue {
    /// Returns whether the command has been committed.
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

    /// The owner waits for both ways at once, so Kafka's reader has to wake it too.
    pub fn notify_kafka_ready(&self) {
        self.state().kafka_has_records = true;
        self.wakeup.notify_one();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The owner's end. Dropping it turns away all that is not confirmed.
pub(crate) struct DirectReceiver {
    queue: Arc<DirectQueue>,
    taken: Vec<Ack>,
}

impl DirectReceiver {
    pub fn new(queue: Arc<DirectQueue>) -> Self {
        Self { queue, taken: Vec::new() }
    }

    /// The first call opens the way.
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

    /// Returns once either way may have something.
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
