//! A series is the readings of one signal of one device, from one origin.
//!
//! With a key, a new series has an alias for its device and a sealed name for its signal.

use std::collections::HashMap;

use anyhow::Result;
use belay_encryption::Keys;
use rusqlite::{Connection, params};

use super::encryption::{open_text, seal_text};
use crate::batch::Origin;

/// Ids by origin, device and signal.
pub(super) type SeriesIds = HashMap<(Origin, String, String), i64>;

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

/// The caller has found, in the same transaction, that there is no such series.
pub(super) fn create(
    change: &Connection,
    keys: &Keys,
    (origin, device, signal): &(Origin, String, String),
) -> Result<i64> {
    let mut insert =
        change.prepare_cached("INSERT INTO series (device, signal, origin) VALUES (?, ?, ?)")?;
    Ok(insert.insert(params![keys.alias(device), seal_text(keys, signal), *origin as u32])?)
}
