//! What an erasure does to a data folder beside its store: caches, and older copies of the store.

pub mod ledger;
mod periodic;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use belay_core::erasure::{ErasureRequest, Remnant};
use belay_store::Store;

use crate::{EMBEDDED, NodeConfig, project, store_options};

pub(crate) use periodic::{advance_periodically, purge_periodically};

/// Lists the entries of a folder whose names pass a test. A folder that is missing has none.
fn entries(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    all.filter(|it| is_wanted(&it.file_name().to_string_lossy())).map(|it| it.path()).collect()
}

fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("{} cannot be deleted", folder.display())),
    }
}

/// Deletes all the models' cached replies, since none says whose it is, and what git has left.
pub(crate) fn remove_caches(data: &Path) -> Result<()> {
    let models = data.join("models");
    belay_bridges::expire_replies(&models, &Default::default(), None)
        .with_context(|| format!("the replies in {} cannot be deleted", models.display()))?;
    belay_sandbox::remove_abandoned_stages(data).context("what git has left cannot be deleted")
}

/// Deletes the copies of the store that were made for a backup, a restore or a verification, and
/// those that a node has set aside and built again from the log.
pub(crate) fn remove_store_copies(data: &Path) -> Result<()> {
    let is_copy = |name: &str| {
        ["frozen-", "verify-", ".restoring-"].iter().any(|start| name.starts_with(start))
            || name.starts_with("kafka-") && name.contains(".set-aside-")
    };
    // A backup that is reading a copy must fail, and not miss some of its files.
    let doomed = data.join("verify-deleted");
    for copy in entries(data, is_copy) {
        remove(&doomed)?;
        let _ = fs::rename(&copy, &doomed);
        remove(&doomed).and_then(|()| remove(&copy))?;
    }
    Ok(())
}

/// Has each application delete what it keeps of these runs.
pub(crate) fn tell_applications(config: &NodeConfig, remnants: &[Remnant]) -> Result<()> {
    let runs = remnants.iter().filter(|it| it.span_ms.is_some()).map(|it| it.key_name.as_str());
    let runs: Vec<_> = runs.collect();
    let mut hooks = config.applications.iter().filter_map(|it| it.erase_runs);
    if runs.is_empty() { Ok(()) } else { hooks.try_for_each(|erase| erase(config, &runs)) }
}

/// Repeats erasures in a data folder that nothing is using, such as a backup that is being restored.
pub fn erase_in_folder(
    config: &NodeConfig,
    data: &Path,
    requests: &[ErasureRequest],
) -> Result<()> {
    let path = data.join(EMBEDDED);
    if requests.is_empty() || !path.exists() {
        return Ok(());
    }
    let options = store_options(&project::settings(config)?.storage, &config.project)?;
    let store = Arc::new(Store::open(&path, &options)?);
    belay_orchestrator::erase_again(&store, requests)?;
    let rows = store.rows(0, Remnant::ROWS, "", usize::MAX)?;
    let remnants = rows.iter().filter_map(|row| row.read().transpose());
    let remnants: Vec<_> = remnants.collect::<Result<_, _>>()?;
    drop(store);
    tell_applications(&NodeConfig { data: Some(data.to_owned()), ..config.clone() }, &remnants)
}

/// Lists the data folders that restores have set aside.
pub fn old_folders(data: &Path) -> Vec<PathBuf> {
    entries(data, |name| name.starts_with("before-restore-"))
}

/// Repeats erasures in what restores have set aside. It returns a note on the folders that it cannot
/// change, which may be the last copies of other runs and so are not deleted.
pub fn erase_in_old_folders(
    config: &NodeConfig,
    data: &Path,
    requests: &[ErasureRequest],
) -> Option<String> {
    let mut left =
        entries(data, |name| name.starts_with("before-salvage-") && !requests.is_empty());
    for folder in old_folders(data) {
        if let Err(cause) = erase_in_folder(config, &folder, requests) {
            tracing::warn!("{} cannot be erased from: {cause:#}", folder.display());
            left.push(folder);
        }
    }
    let left: Vec<_> = left.iter().map(|folder| folder.display().to_string()).collect();
    let advice = "cannot be changed, and may still hold the subject's data; delete it yourself";
    (!left.is_empty()).then(|| format!("{} {advice}", left.join(", ")))
}
