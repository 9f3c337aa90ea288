//! Taking the data folder, or finding the process that has it.

use std::time::{Duration, Instant};

use anyhow::Result;
use belay_node::{DataFolder, Lock};

use super::remote::{Remote, Unreachable};
use crate::global::Global;

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const WARN_AFTER: Duration = Duration::from_secs(15);

/// Who owns the data folder.
pub enum Ownership<T> {
    /// This process has taken the lock.
    Locked(Lock),
    /// Another process owns the folder, and gave this answer.
    Answered(T),
}

/// Takes the data folder, or else asks its owner. An owner that is starting or stopping has the
/// lock and does not answer, so this may wait.
pub async fn lock_or_ask_owner<T, Answer: Future<Output = Result<T>>>(
    global: &Global,
    ask: impl Fn(Remote) -> Answer,
) -> Result<Ownership<T>> {
    let mut warn_at = Some(Instant::now() + WARN_AFTER);
    loop {
        let folder = DataFolder::open(&global.node)?;
        if let Some(lock) = folder.try_lock()? {
            return Ok(Ownership::Locked(lock));
        }
        match async { ask(Remote::to_same_log(global, folder).await?).await }.await {
            Err(error) if error.is::<Unreachable>() => tokio::time::sleep(RETRY_PAUSE).await,
            answer => return answer.map(Ownership::Answered),
        }
        if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
            tracing::warn!(
                "another Belay has the data folder and does not answer yet; still waiting"
            );
        }
    }
}
