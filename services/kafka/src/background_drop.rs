//! Closes clients on background threads, because closing blocks while a broker is unreachable.

use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::time::Duration;

use tokio_util::task::TaskTracker;

use crate::client::KafkaClient;

const CLOSING_TIME: Duration = Duration::from_secs(2);

static THREADS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// Waits briefly for the clients that are closing. A service calls it before it exits, so that its
/// consumers leave their groups and others need not wait for their sessions to end.
pub async fn clients_closed() {
    THREADS.close();
    let _ = tokio::time::timeout(CLOSING_TIME, THREADS.wait()).await;
}

/// Runs `work` on a thread that [`clients_closed`] waits for.
fn spawn_tracked(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let running = THREADS.token();
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        work();
        drop(running);
    });
    thread.map(drop)
}

/// Wraps a client so that dropping it never blocks.
pub(crate) struct BackgroundDrop<T: Send + 'static>(Option<KafkaClient<T>>);

impl<T: Send> From<KafkaClient<T>> for BackgroundDrop<T> {
    fn from(client: KafkaClient<T>) -> Self {
        Self(Some(client))
    }
}

impl<T: Send> Deref for BackgroundDrop<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl<T: Send> DerefMut for BackgroundDrop<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("it is taken only when dropped")
    }
}

impl<T: Send> Drop for BackgroundDrop<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        // If no thread can be started, the client is dropped on this one.
        let _ = spawn_tracked("closing", move || drop(client));
    }
}
