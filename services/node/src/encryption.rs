//! Where a process gets the keys of `[storage]`, and the checks that they are the right ones.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use belay_encryption::{Keys, OpenError};
use belay_kafka::Cluster;
use belay_protocol::feed::{Brokers, Offsets};
use belay_store::{Store, StoreError, StoreOptions};
use belay_worker::Encryption;

use crate::config::NodeConfig;
use crate::data_folder::{DataFolder, EMBEDDED};
use crate::project;
use crate::settings::Storage;

const BROKER_TIMEOUT: Duration = Duration::from_secs(5);

/// Reads the keys for a process that starts agents. It fails if their data needs a key that is
/// missing.
pub fn encryption(config: &NodeConfig, storage: &Storage) -> Result<Encryption> {
    let keys = storage.keys()?;
    let data = DataFolder::locate(config);
    config.application_folders().try_for_each(|folder| keys.check_folder(&data.join(folder)))?;
    Ok(Encryption { keys, key_env: storage.key_env.clone() })
}

/// Reads the keys for a built-in agent, or for a command that writes the agents' data. One write
/// under a wrong key would stop all who read that data, so the keys are first tried on what is
/// stored.
pub fn keys_for_agent_data(config: &NodeConfig) -> Result<Keys> {
    if let Some(keys) = Keys::inherited() {
        return Ok(keys);
    }
    let settings = project::settings(config)?;
    let data = DataFolder::locate(config);
    let keys = encryption(config, &settings.storage)?.keys;
    match config.cluster(&settings)? {
        Some(cluster) => check_latest_events(&cluster, &keys)?,
        None => check_store(&data, &keys)?,
    }
    Ok(keys)
}

fn check_store(data: &Path, keys: &Keys) -> Result<()> {
    let store_options = StoreOptions { keys: keys.clone(), archive: None };
    // A store that is in use can fail to open in other ways, which say nothing about the keys.
    match Store::open_if_any(&data.join(EMBEDDED), &store_options) {
        Err(missing @ StoreError::MissingKey) => Err(missing.into()),
        _ => Ok(()),
    }
}

fn check_latest_events(cluster: &Cluster, keys: &Keys) -> Result<()> {
    let events = cluster.external_topic(&format!("{}.events", cluster.settings.namespace));
    // A new namespace has no such topic. Brokers that are away are the command's own to report.
    let Ok(end) = events.end(BROKER_TIMEOUT) else { return Ok(()) };
    // Each transaction ends with a commit record, which is small, and a marker.
    let last_commits =
        Offsets(end.0.iter().map(|(partition, end)| (*partition, end - 2)).collect());
    events.follow(&last_commits)?.catch_up(&end, BROKER_TIMEOUT, |record| {
        match keys.open(record.value) {
            Err(missing @ OpenError::MissingKey) => Err(missing.into()),
            _ => Ok(()),
        }
    })?;
    Ok(())
}
