//! Hands the deltas that reach this node to the readers of their runs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use belay_protocol::delta::{Delta, DeltaQueue, DeltaSink, TextStatus};
use tokio::sync::Notify;

/// The texts of all attempts in flight are kept up to this size, for readers that come late.
const MAX_IN_FLIGHT_BYTES: usize = 16 << 20;
/// A reader that falls further behind than this misses the rest of a text.
const MAX_READER_BYTES: usize = 1 << 20;

/// The meeting point of workers' deltas and this node's readers.
pub(crate) struct DeltaHub(Mutex<State>);

struct State {
    in_flight: DeltaQueue,
    /// The inboxes of each run that has readers.
    inboxes: HashMap<String, Vec<Arc<Inbox>>>,
}

struct Inbox {
    deltas: Mutex<DeltaQueue>,
    filled: Notify,
}

/// One reader's share of a run's deltas. Dropping it unsubscribes.
pub(crate) struct Subscription {
    hub: Arc<DeltaHub>,
    run_id: String,
    inbox: Arc<Inbox>,
}

impl Default for DeltaHub {
    fn default() -> Self {
        let in_flight = DeltaQueue::new(MAX_IN_FLIGHT_BYTES);
        Self(Mutex::new(State { in_flight, inboxes: HashMap::new() }))
    }
}

impl DeltaHub {
    /// The subscription begins with what the run's attempts in flight have written so far.
    pub fn subscribe(self: &Arc<Self>, run_id: &str) -> Subscription {
        let mut state = lock(&self.0);
        let mut deltas = DeltaQueue::new(MAX_READER_BYTES);
        for delta in state.in_flight.of_run(run_id) {
            deltas.push(delta);
        }
        let inbox = Arc::new(Inbox { deltas: Mutex::new(deltas), filled: Notify::new() });
        state.inboxes.entry(run_id.to_owned()).or_default().push(inbox.clone());
        Subscription { hub: self.clone(), run_id: run_id.to_owned(), inbox }
    }
}

impl DeltaSink for DeltaHub {
    fn publish(&self, delta: Delta) {
        let mut state = lock(&self.0);
        for inbox in state.inboxes.get(&delta.run_id).into_iter().flatten() {
            lock(&inbox.deltas).push(&delta);
            inbox.filled.notify_one();
        }
        if delta.status != TextStatus::Open {
            state.in_flight.remove(&delta);
        } else if !state.in_flight.push(&delta) {
            // The texts of workers that died are never closed, and would otherwise fill it for good.
            state.in_flight = DeltaQueue::new(MAX_IN_FLIGHT_BYTES);
        }
    }
}

impl Subscription {
    /// Takes the deltas of the attempts that had started by this event.
    pub fn take(&self, up_to_seq: i64) -> Vec<Delta> {
        lock(&self.inbox.deltas).take(|delta| delta.position.seq <= up_to_seq)
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.inbox.deltas).is_empty()
    }

    /// Returns once a delta has come since the last call.
    pub async fn filled(&self) {
        self.inbox.filled.notified().await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = lock(&self.hub.0);
        let Some(inboxes) = state.inboxes.get_mut(&self.run_id) else { return };
        inboxes.retain(|inbox| !Arc::ptr_eq(inbox, &self.inbox));
        if inboxes.is_empty() {
            state.inboxes.remove(&self.run_id);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
