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

/// No reply is younger than a run that used it, so one of a summary is past `summary_after` too.
pub fn expire(data: &Path, project: &Project, policy: &Storage) -> Result<()> {
    let folder = data.join("models");
    let models = &project.settings.models;
    block_in_place(|| belay_bridges::expire_replies(&folder, models, policy.summary_after))
        .with_context(|| format!("old replies in {} cannot be deleted", folder.display()))
}

/// Makes a pass now and then, for ever. The models are today's, and the policy is that of the start.
pub async fn keep_tidy(data: PathBuf, today: impl Fn() -> Arc<Project>) {
    let policy = today().settings.storage.clone();
    let max_age = policy.summary_after.map(|age| Duration::from_millis(age.ms as u64));
    loop {
        expire(&data, &today(), &policy).unwrap_or_else(report_failure);
        tokio::time::sleep(max_age.unwrap_or(PASS_EVERY).clamp(SHORTEST_PAUSE, PASS_EVERY)).await;
    }
}
