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

type Receipt = oneshot::Sender<()>;

#[derive(Default)]
pub(crate) struct Shortcut {
    state: Mutex<State>,
    stirred: Condvar,
}

#[derive(Default)]
struct State {
    /// None while no owner here takes from it.
    waiting: Option<VecDeque<(Envelope, Receipt)>>,
    kafka_has_news: bool,
}

impl Shortcut {
    /// Returns whether the command has been committed.
    pub async fn deliver(&self, envelope: &Envelope) -> bool {
        let (receipt, committed) = oneshot::channel();
        let was_first = self.state().waiting.as_mut().map(|waiting| {
            waiting.push_back((envelope.clone(), receipt));
            waiting.len() == 1
        });
        if was_first == Some(true) {
            self.stirred.notify_one();
        }
        committed.await.is_ok()
    }

    /// The owner waits for both ways at once, so Kafka's reader has to wake it too.
    pub fn announce_kafka(&self) {
        self.state().kafka_has_news = true;
        self.stirred.notify_one();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The owner's end. Dropping it turns away all that is not confirmed.
pub(crate) struct Inlet {
    shortcut: Arc<Shortcut>,
    taken: Vec<Receipt>,
}

impl Inlet {
    pub fn new(shortcut: Arc<Shortcut>) -> Self {
        Self { shortcut, taken: Vec::new() }
    }

    /// The first call opens the way.
    pub fn take(&mut self) -> Option<Envelope> {
        let (envelope, receipt) =
            self.shortcut.state().waiting.get_or_insert_default().pop_front()?;
        self.taken.push(receipt);
        Some(envelope)
    }

    pub fn confirm(&mut self) {
        for receipt in self.taken.drain(..) {
            let _ = receipt.send(());
        }
    }

    /// Returns once either way may have something.
    pub fn wait(&self, patience: Duration) {
        let is_quiet = |state: &mut State| {
            !std::mem::take(&mut state.kafka_has_news)
                && state.waiting.as_ref().is_none_or(VecDeque::is_empty)
        };
        drop(self.shortcut.stirred.wait_timeout_while(self.shortcut.state(), patience, is_quiet));
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.shortcut.state().waiting = None;
    }
}
