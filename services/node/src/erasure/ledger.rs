//! The erasures of an embedded log, kept outside its store so that a restore can repeat them.
//!
//! The data folder has them all. Each backup gets those that came after it, in case the data folder
//! is lost.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use belay_core::erasure::ErasureRequest;
use serde::Serialize;
use serde::de::DeserializeOwned;

const ERASURES: &str = "erasures.jsonl";
const BACKUPS: &str = "backups.jsonl";

/// Reads the erasures that a data folder or a backup knows of.
pub fn read(folder: &Path) -> Result<Vec<ErasureRequest>> {
    read_lines(&folder.join(ERASURES))
}

/// Adds those of these erasures that a folder lacks, and returns once they are durable.
pub fn add(folder: &Path, requests: &[ErasureRequest]) -> Result<()> {
    add_lines(&folder.join(ERASURES), requests)
}

/// Remembers where a backup of a data folder is, so that it can be told of erasures.
pub fn note_backup(data: &Path, backup: &Path) -> Result<()> {
    add_lines(&data.join(BACKUPS), &[std::path::absolute(backup)?.to_string_lossy().into_owned()])
}

/// Lists the backups of a data folder that are still where they were made.
pub fn backups(data: &Path) -> Result<Vec<PathBuf>> {
    let mut all: Vec<PathBuf> = read_lines(&data.join(BACKUPS))?;
    all.retain(|backup| backup.join("backup.json").exists());
    Ok(all)
}

/// A backup that cannot be written to is left, since the data folder's list serves for it too.
pub(crate) fn tell_backups(data: &Path, request: &ErasureRequest) -> Result<()> {
    for backup in backups(data)? {
        if let Err(cause) = add(&backup, std::slice::from_ref(request)) {
            tracing::warn!("a backup has not been told of an erasure: {cause:#}");
        }
    }
    Ok(())
}

/// Reads a file of JSON lines. Half a line is what a crash left, and was never acknowledged.
pub fn read_lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let text = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        text => text.with_context(|| format!("{} cannot be read", path.display()))?,
    };
    Ok(text.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice).collect())
}

/// Adds those of these values that a file of JSON lines lacks, and returns once they are durable.
pub fn add_lines<T: Serialize + DeserializeOwned + PartialEq>(
    path: &Path,
    values: &[T],
) -> Result<()> {
    let known: Vec<T> = read_lines(path)?;
    let mut text = String::new();
    for value in values.iter().filter(|value| !known.contains(value)) {
        // The line break comes first too, in case the file ends in half a line.
        text += &format!("\n{}\n", serde_json::to_string(value)?);
    }
    let append = || {
        let mut file = File::options().create(true).append(true).open(path)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        File::open(path.parent().unwrap_or(path))?.sync_all()
    };
    let written = if text.is_empty() { Ok(()) } else { append() };
    written.with_context(|| format!("{} cannot be written", path.display()))
}
