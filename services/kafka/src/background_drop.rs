//! Closing a client blocks for as long as its broker is away, so it is done on a thread apart.

use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::time::Duration;

use tokio_util::task::TaskTracker;

const CLOSING_TIME: Duration = Duration::from_secs(2);

static THREADS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// Call it before the process exits, which would pull OpenSSL from under clients still closing.
pub async fn clients_closed() {
    THREADS.close();
    let _ = tokio::time::timeout(CLOSING_TIME, THREADS.wait()).await;
}

pub(crate) fn spawn_tracked(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> std::io::Result<()> {
    let running = THREADS.token();
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        work();
        drop(running);
    });
    thread.map(drop)
}

/// A client that can be dropped at no cost.
pub(crate) struct BackgroundDrop<T: Send + 'static>(Option<T>);

impl<T: Send> From<T> for BackgroundDrop<T> {
    fn from(client: T) -> Self {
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
        // Without a thread it is dropped here.
        let _ = spawn_tracked("closing", move || drop(client));
    }
}
