//! A series is the readings of one signal of one device, from one origin.
//!
//! With a key, a new series is stored with a keyed hash of its device and an encrypted signal name.

use std::collections::HashMap;

use anyhow::Result;
use belay_encryption::Keys;
use rusqlite::{Connection, params};

use super::encryption::{open_text, seal_text};
use super::{Store, metadata};
use crate::batch::Origin;
use crate::device::canonical;

const SPELLINGS: &str = "spellings/";

/// Maps an origin, a device and a signal to the id of their series.
pub(super) type SeriesIds = HashMap<(Origin, String, String), i64>;

impl Store {
    pub fn has_device(&self, device: &str) -> Result<bool> {
        Ok(!of_device(&self.connection, &self.keys, device)?.is_empty())
    }

    /// Lists every device that has readings, under each of its spellings.
    pub fn devices(&self) -> Result<Vec<String>> {
        let all = self.metadata_under::<Vec<String>>(SPELLINGS)?;
        Ok(all.into_iter().flat_map(|(_, spellings)| spellings).collect())
    }

    /// Lists the signal of each series, of any device, that was made after the one with this id.
    pub fn signals_after(&self, id: i64) -> Result<Vec<(i64, String)>> {
        let mut select =
            self.connection.prepare_cached("SELECT id, signal FROM series WHERE id > ?")?;
        let mut rows = select.query([id])?;
        let mut signals = Vec::new();
        while let Some(row) = rows.next()? {
            signals.push((row.get(0)?, open_text(&self.keys, row.get_ref(1)?)?));
        }
        Ok(signals)
    }

    /// Returns the ways in which sources and imports have written this id.
    pub fn spellings(&self, device: &str) -> Result<Vec<String>> {
        Ok(self.metadata(&spellings_key(device))?.unwrap_or_default())
    }
}

fn spellings_key(device: &str) -> String {
    format!("{SPELLINGS}{}", canonical(device))
}

/// An encrypted name can be looked up only as it was written, so each spelling is recorded.
pub(super) fn record_spelling(change: &Connection, keys: &Keys, device: &str) -> Result<()> {
    let key = spellings_key(device);
    let mut known: Vec<String> = metadata::find(change, keys, &key)?.unwrap_or_default();
    if !known.iter().any(|spelling| spelling == device) {
        known.push(device.to_owned());
        metadata::write(change, keys, &key, &serde_json::to_string(&known)?)?;
    }
    Ok(())
}

pub(super) fn of_device(connection: &Connection, keys: &Keys, device: &str) -> Result<SeriesIds> {
    let mut select =
        connection.prepare_cached("SELECT id, signal, origin FROM series WHERE device = ?")?;
    let mut ids = SeriesIds::new();
    for alias in keys.aliases(device) {
        let mut rows = select.query([alias])?;
        while let Some(row) = rows.next()? {
            let signal = open_text(keys, row.get_ref(1)?)?;
            ids.insert((Origin::numbered(row.get(2)?)?, device.to_owned(), signal), row.get(0)?);
        }
    }
    Ok(ids)
}

/// Adds a series. The caller must have found, in the same transaction, that it does not exist.
pub(super) fn create(
    change: &Connection,
    keys: &Keys,
    (origin, device, signal): &(Origin, String, String),
) -> Result<i64> {
    let mut insert =
        change.prepare_cached("INSERT INTO series (device, signal, origin) VALUES (?, ?, ?)")?;
    Ok(insert.insert(params![keys.alias(device), seal_text(keys, signal), *origin as u32])?)
}
