//! Deletes the cached replies of models once they are past their time.
//!
//! Each data folder has a cache of its own, so every `serve` does this, whatever its roles.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use belay_core::check::Project;
use belay_core::spec::Storage;
use tokio::task::block_in_place;

use super::Service;
use super::retention::{PASS_EVERY, report_failure};
use super::service::Setup;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// No reply is younger than a run that used it, so one of a summary is past `summary_after` too.
pub(super) fn expire(data: &Path, project: &Project, policy: &Storage) -> Result<()> {
    let folder = data.join("models");
    let models = &project.settings.models;
    block_in_place(|| belay_bridges::expire_replies(&folder, models, policy.summary_after))
        .with_context(|| format!("old replies in {} cannot be deleted", folder.display()))
}

/// Goes on in the background until the service stops.
pub(super) fn keep_tidy(service: &Service, setup: &Setup) {
    let node = service.node.clone();
    let at_start = setup.project.clone();
    let data = setup.folder.path().to_owned();
    let passes = async move {
        let policy = &at_start.settings.storage;
        let max_age = policy.summary_after.map(|age| Duration::from_millis(age.ms as u64));
        loop {
            // The embedded log's project is read again when its files change.
            let project = node.as_ref().map_or_else(|| at_start.clone(), |node| node.project());
            expire(&data, &project, policy).unwrap_or_else(report_failure);
            let pause = max_age.unwrap_or(PASS_EVERY).clamp(SHORTEST_PAUSE, PASS_EVERY);
            tokio::time::sleep(pause).await;
        }
    };
    tokio::spawn(service.crew.stop_token().run_until_cancelled_owned(passes));
}
