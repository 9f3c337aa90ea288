//! Supervises a node's long-lived threads. If one fails the node stops, since carrying on without
//! it could strand runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The stack of each thread is large, because expressions and schemas are evaluated by recursion.
const STACK_BYTES: usize = 16 << 20;
/// How long a stop waits for the threads. A Kafka client can block for a long time on a broker that
/// is gone, and nothing is lost by not waiting for it.
const STOP_TIME: Duration = Duration::from_secs(10);

/// A shared handle that starts a node's threads, collects their first failure and stops them.
#[derive(Clone, Default)]
pub struct Supervisor {
    leaving: CancellationToken,
    stop: CancellationToken,
    failed: CancellationToken,
    failure: Arc<OnceLock<String>>,
    threads: TaskTracker,
}

impl Supervisor {
    /// Runs `work` on a new thread. An error or a panic there fails the node.
    pub fn spawn(
        &self,
        name: &str,
        work: impl FnOnce(&Supervisor) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let supervisor = self.clone();
        let running = self.threads.token();
        std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(
            move || {
                let outcome = catch_unwind(AssertUnwindSafe(|| work(&supervisor)));
                if let Err(error) =
                    outcome.unwrap_or_else(|_| Err(anyhow!("Belay met a fault of its own")))
                {
                    supervisor.fail(&error);
                }
                drop(running);
            },
        )?;
        Ok(())
    }

    /// Fails the node. Only the first error is kept.
    pub fn fail(&self, error: &anyhow::Error) {
        let _ = self.failure.set(format!("{error:#}"));
        self.failed.cancel();
    }

    /// Whether the node has failed.
    pub fn has_failed(&self) -> bool {
        self.failed.is_cancelled()
    }

    /// Waits until the node fails, and returns the first error.
    pub async fn failure(&self) -> anyhow::Error {
        self.failed.cancelled().await;
        anyhow!(self.failure.get().cloned().unwrap_or_default())
    }

    /// Asks the threads to hand their work to other nodes, ahead of the stop.
    pub fn begin_leaving(&self) {
        self.leaving.cancel();
    }

    /// Whether the threads have been asked to hand their work to other nodes.
    pub fn is_leaving(&self) -> bool {
        self.leaving.is_cancelled()
    }

    /// Whether the threads have been asked to end.
    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Returns a token that is cancelled when the threads are asked to end.
    pub fn stop_token(&self) -> CancellationToken {
        self.stop.clone()
    }

    /// Blocks the calling thread for `time`, or until the node stops.
    pub fn pause(&self, time: Duration) {
        let until = std::time::Instant::now() + time;
        while !self.is_stopping() && std::time::Instant::now() < until {
            std::thread::sleep(time.min(Duration::from_millis(20)));
        }
    }

    /// Asks the threads to end, and waits a limited time for them.
    pub async fn stop(&self) {
        self.begin_leaving();
        self.stop.cancel();
        self.threads.close();
        if tokio::time::timeout(STOP_TIME, self.threads.wait()).await.is_err() {
            tracing::warn!("some threads did not stop in time");
        }
    }
}
