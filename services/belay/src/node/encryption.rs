//! Where a process gets the keys of `[storage]`, and the checks that they are the right ones.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use belay_agent::feed::{Brokers, Offsets};
use belay_core::spec::Storage;
use belay_encryption::{Keys, OpenError};
use belay_kafka::Cluster;
use belay_store::{Keeping, Store, StoreError};
use belay_worker::Encryption;

use crate::cli::Global;
use crate::data_folder::{DataFolder, EMBEDDED};
use crate::project;

const BROKER_PATIENCE: Duration = Duration::from_secs(5);

pub fn keys(storage: &Storage) -> Result<Keys> {
    let Some(variable) = &storage.key_env else { return Ok(Keys::default()) };
    Keys::parse(&std::env::var(variable).unwrap_or_default()).with_context(|| {
        format!(
            "{variable} does not hold the key that [storage] in belay.toml asks for; set it to 32 \
             bytes in hex or base64. For a new project, `openssl rand -hex 32` makes one"
        )
    })
}

/// For a process that starts agents. It fails if their data needs a key that is missing.
pub fn encryption(storage: &Storage, data: &Path) -> Result<Encryption> {
    let keys = keys(storage)?;
    keys.check_folder(&data.join(belay_triage::embedded_folder()))?;
    keys.check_folder(&data.join(belay_sensors::FOLDER))?;
    Ok(Encryption { keys, key_env: storage.key_env.clone() })
}

/// For a built-in agent, or a command that writes the agents' data. One write under a wrong key
/// would stop all who read that data, so the keys are first tried on what is stored.
pub fn keys_for_agent_data(global: &Global) -> Result<Keys> {
    if let Some(keys) = Keys::inherited() {
        return Ok(keys);
    }
    let settings = project::settings_only(&global.project)?.1.settings;
    let data = DataFolder::locate(global);
    let keys = encryption(&settings.storage, &data)?.keys;
    match super::cluster(global, &settings)? {
        Some(cluster) => check_latest_events(&cluster, &keys)?,
        None => check_store(&data, &keys)?,
    }
    Ok(keys)
}

fn check_store(data: &Path, keys: &Keys) -> Result<()> {
    let keeping = Keeping { keys: keys.clone(), archive: None };
    // A store that is in use can fail to open in other ways, which say nothing about the keys.
    match Store::open_if_any(&data.join(EMBEDDED), &keeping) {
        Err(missing @ StoreError::MissingKey) => Err(missing.into()),
        _ => Ok(()),
    }
}

fn check_latest_events(cluster: &Cluster, keys: &Keys) -> Result<()> {
    let events = cluster.foreign(&format!("{}.events", cluster.settings.namespace));
    // A new namespace has no such topic. Brokers that are away are the command's own to report.
    let Ok(end) = events.end(BROKER_PATIENCE) else { return Ok(()) };
    // Each transaction ends with a commit record, which is small, and a marker.
    let last_commits =
        Offsets(end.0.iter().map(|(partition, end)| (*partition, end - 2)).collect());
    events.follow(&last_commits)?.catch_up(&end, BROKER_PATIENCE, |record| {
        match keys.open(record.value) {
            Err(missing @ OpenError::MissingKey) => Err(missing.into()),
            _ => Ok(()),
        }
    })?;
    Ok(())
}
