//! The long-lived threads of a node. If one fails, the node stops: limping on could strand runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Expressions and schemas are evaluated by recursion.
const STACK_BYTES: usize = 16 << 20;
/// A Kafka client can block for long on a broker that is gone, and nothing is lost by not waiting.
const STOP_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Supervisor {
    leaving: CancellationToken,
    stop: CancellationToken,
    failed: CancellationToken,
    failure: Arc<OnceLock<String>>,
    threads: TaskTracker,
}

impl Supervisor {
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

    pub fn fail(&self, error: &anyhow::Error) {
        let _ = self.failure.set(format!("{error:#}"));
        self.failed.cancel();
    }

    /// Returns the first failure, once there is one.
    pub async fn failure(&self) -> anyhow::Error {
        self.failed.cancelled().await;
        anyhow!(self.failure.get().cloned().unwrap_or_default())
    }

    /// Asks the threads to hand their work to other nodes, ahead of the stop.
    pub fn begin_leaving(&self) {
        self.leaving.cancel();
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.is_cancelled()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub fn stop_token(&self) -> CancellationToken {
        self.stop.clone()
    }

    /// Sleeps on a supervisor thread, but not past a stop.
    pub fn pause(&self, time: Duration) {
        let until = std::time::Instant::now() + time;
        while !self.is_stopping() && std::time::Instant::now() < until {
            std::thread::sleep(time.min(Duration::from_millis(20)));
        }
    }

    pub async fn stop(&self) {
        self.begin_leaving();
        self.stop.cancel();
        self.threads.close();
        if tokio::time::timeout(STOP_TIME, self.threads.wait()).await.is_err() {
            tracing::warn!("some threads did not stop in time");
        }
    }
}
