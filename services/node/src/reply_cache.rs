//! Deletes the cached replies of models once they are past their time.
//!
//! Each data folder has a cache of its own, so every `serve` does this, whatever its roles.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::block_in_place;

use crate::housekeeping::{PASS_EVERY, report_failure};
use crate::project::Project;
use crate::settings::Storage;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// Deletes the replies that are too old. That includes those past `summary_after`, since a reply is
/// at least as old as any run that used it.
pub fn expire(data: &Path, project: &Project, policy: &Storage) -> Result<()> {
    let folder = data.join("models");
    let models = &project.settings.models;
    block_in_place(|| belay_bridges::expire_replies(&folder, models, policy.summary_after))
        .with_context(|| format!("old replies in {} cannot be deleted", folder.display()))
}

/// Makes a pass now and then, for ever. It goes by the current models, and by the policy that the
/// node started with.
pub async fn expire_periodically(data: PathBuf, current: impl Fn() -> Arc<Project>) {
    let policy = current().settings.storage.clone();
    let max_age = policy.summary_after.map(|age| Duration::from_millis(age.ms as u64));
    loop {
        expire(&data, &current(), &policy).unwrap_or_else(report_failure);
        tokio::time::sleep(max_age.unwrap_or(PASS_EVERY).clamp(SHORTEST_PAUSE, PASS_EVERY)).await;
    }
}
