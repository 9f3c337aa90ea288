//! Taking the data folder, or finding the process that has it.

use std::time::{Duration, Instant};

use anyhow::Result;
use belay_node::{DataFolder, Lock};

use super::remote::{Remote, Unreachable};
use crate::global::Global;

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const SILENT_WAIT: Duration = Duration::from_secs(15);

pub enum Found<T> {
    Held(Lock),
    /// What the owner answered.
    Reached(T),
}

/// An owner that is starting or stopping has the lock and does not answer, so this waits.
pub async fn hold_or_reach<T, Answer: Future<Output = Result<T>>>(
    global: &Global,
    ask: impl Fn(Remote) -> Answer,
) -> Result<Found<T>> {
    let mut warn_at = Some(Instant::now() + SILENT_WAIT);
    loop {
        let folder = DataFolder::open(&global.node)?;
        if let Some(lock) = folder.try_lock()? {
            return Ok(Found::Held(lock));
        }
        match async { ask(Remote::to_same_log(global, folder).await?).await }.await {
            Err(error) if error.is::<Unreachable>() => tokio::time::sleep(RETRY_PAUSE).await,
            answer => return answer.map(Found::Reached),
        }
        if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
            tracing::warn!(
                "another Belay has the data folder and does not answer yet; still waiting"
            );
        }
    }
}
