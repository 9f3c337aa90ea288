//! `remove-case`, and this application's part in erasing a subject.

use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use belay_cli::{Global, output};
use belay_node::erasure::{ledger, old_folders};
use belay_node::{DataFolder, NodeConfig, keys_for_agent_data};
use belay_protocol::text::count;
use belay_sensors::plant_file;
use belay_triage::{PlantSettings, Removal, Storage};
use serde::{Deserialize, Serialize};

/// The removals that a data folder or a backup has heard of.
const KNOWN: &str = "removed-cases.jsonl";
/// The removals that had been made when a backup was. A case may have been imported again since.
const MADE_BEFORE: &str = "cases-removed-before.jsonl";
const PURGE_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    at_ms: i64,
    cases: Removal,
}

fn storage(config: &NodeConfig, data: &Path) -> Result<Storage> {
    Ok(Storage {
        data: data.to_owned(),
        brokers: config.feeds()?,
        keys: keys_for_agent_data(config)?,
    })
}

/// Carries out `remove-case`.
pub fn command(global: &Global, plant: &PlantSettings, ids: &[String]) -> Result<ExitCode> {
    let storage = crate::cases::storage(global)?;
    let cases = Removal::of(ids.iter().map(String::as_str));
    let removed = cases.apply(&storage, plant)?;
    if storage.brokers.is_none() {
        for data in old_folders(&storage.data) {
            cases.apply(&Storage { data, ..storage.clone() }, plant)?;
        }
        let record = [Record { at_ms: jiff::Timestamp::now().as_millisecond(), cases }];
        ledger::add_lines(&storage.data.join(KNOWN), &record)?;
        for backup in ledger::backups(&storage.data)? {
            if let Err(cause) = ledger::add_lines(&backup.join(KNOWN), &record) {
                output::note(format_args!("warning: a backup has not been told: {cause:#}"));
            }
        }
    }
    if global.json {
        output::print_json(&serde_json::json!({"removed": removed}))?;
    } else {
        output::print(format_args!("Removed {}.", count(removed, "record")))?;
    }
    if removed == 0 {
        output::note("No case has such an id. A report names each case that it cites by its id.");
    }
    Ok(if removed == 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Removes what the tickets and corrections of erased runs have left. It creates no topic in a
/// project that does not use this application.
pub fn erase_runs(config: &NodeConfig, run_ids: &[&str]) -> Result<()> {
    let data = DataFolder::locate(config);
    let tickets = || run_ids.iter().filter_map(|id| id.strip_prefix("maintenance:"));
    let is_used = tickets().next().is_some()
        || data.join("maintenance").exists()
        || config.project.join(plant_file::NAME).exists();
    if !is_used {
        return Ok(());
    }
    let removal = Removal::of(run_ids.iter().copied().chain(tickets()));
    removal.apply(&storage(config, &data)?, &PlantSettings::load(&config.project)?).map(drop)
}

/// Records in a backup which removals it already reflects.
pub fn note_in_backup(data: &Path, backup: &Path) -> Result<()> {
    let made: Vec<Record> = ledger::read_lines(&data.join(KNOWN))?;
    let folder = backup.join(belay_triage::embedded_folder());
    if folder.exists() { ledger::add_lines(&folder.join(MADE_BEFORE), &made) } else { Ok(()) }
}

/// Repeats in `restored` the removals that came after the backup.
pub fn repeat(global: &Global, backup: &Path, restored: &Path) -> Result<()> {
    let known = DataFolder::locate(&global.node).join(KNOWN);
    ledger::add_lines(&known, &ledger::read_lines::<Record>(&backup.join(KNOWN))?)?;
    let made: Vec<Record> =
        ledger::read_lines(&restored.join(belay_triage::embedded_folder()).join(MADE_BEFORE))?;
    for record in ledger::read_lines(&known)?.into_iter().filter(|it| !made.contains(it)) {
        let plant = PlantSettings::load(&global.node.project)?;
        record.cases.apply(&storage(&global.node, restored)?, &plant)?;
    }
    Ok(())
}

/// On Kafka, keeps deleting what this node has derived from cases that have been removed elsewhere,
/// until the result is dropped.
pub fn purge_periodically(config: &NodeConfig) -> Result<Option<mpsc::Sender<()>>> {
    let Some(brokers) = config.feeds()? else { return Ok(None) };
    // Nothing is read but the topic's offsets, which need no key.
    let storage = Storage {
        data: DataFolder::locate(config),
        brokers: Some(brokers),
        keys: Default::default(),
    };
    let (running, stopped) = mpsc::channel();
    std::thread::Builder::new().name("removed cases".to_owned()).spawn(move || {
        while stopped.recv_timeout(PURGE_EVERY) == Err(RecvTimeoutError::Timeout) {
            if let Err(cause) = storage.purge_derived() {
                tracing::debug!("removed cases are looked for again: {cause:#}");
            }
        }
    })?;
    Ok(Some(running))
}
