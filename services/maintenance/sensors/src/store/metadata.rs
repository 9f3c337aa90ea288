//! Stores small JSON values by key, such as a topic's offsets, a source's status and Sparkplug's
//! births.
//!
//! A key may name a device. So with encryption, a row's key is the first segment and a keyed hash,
//! and its value holds the whole key.

use anyhow::Result;
use belay_encryption::Keys;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, params};
use serde::de::DeserializeOwned;

use super::Store;
use super::encryption::{open_text, seal_text};

impl Store {
    pub fn metadata<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        find(&self.connection, &self.keys, key)
    }

    /// Returns the values whose keys have this prefix, each with the rest of its key. The prefix
    /// must have a whole segment.
    pub fn metadata_under<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>> {
        let mut select = self
            .connection
            .prepare("SELECT key, value FROM notes WHERE substr(key, 1, length(?1)) = ?1")?;
        let mut rows = select.query([first_segment(prefix)])?;
        let mut metadata = Vec::new();
        while let Some(row) = rows.next()? {
            let (key, value) = read(&self.keys, row)?;
            if let Some(rest) = key.strip_prefix(prefix) {
                metadata.push((rest.to_owned(), serde_json::from_str(&value)?));
            }
        }
        Ok(metadata)
    }
}

pub(super) fn find<T: DeserializeOwned>(
    connection: &Connection,
    keys: &Keys,
    key: &str,
) -> Result<Option<T>> {
    let mut select = connection.prepare_cached("SELECT key, value FROM notes WHERE key = ?")?;
    for row_key in row_keys(keys, key) {
        if let Some(row) = select.query([row_key])?.next()? {
            return Ok(Some(serde_json::from_str(&read(keys, row)?.1)?));
        }
    }
    Ok(None)
}

pub(super) fn write(change: &Connection, keys: &Keys, key: &str, value: &str) -> Result<()> {
    let row_keys = row_keys(keys, key);
    for earlier in &row_keys[1..] {
        change.prepare_cached("DELETE FROM notes WHERE key = ?")?.execute([earlier])?;
    }
    let text =
        if keys.is_empty() { value.to_owned() } else { serde_json::to_string(&(key, value))? };
    let mut replace = change.prepare_cached("REPLACE INTO notes VALUES (?, ?)")?;
    replace.execute(params![row_keys[0], seal_text(keys, &text)])?;
    Ok(())
}

/// Returns the row's key and value, decrypted.
fn read(keys: &Keys, row: &Row) -> Result<(String, String)> {
    let stored = row.get_ref(1)?;
    let text = open_text(keys, stored)?;
    Ok(match stored {
        ValueRef::Blob(_) => serde_json::from_str(&text)?,
        _ => (row.get(0)?, text),
    })
}

/// Returns every row key that the value may be stored under. The first is the one to write.
fn row_keys(keys: &Keys, key: &str) -> Vec<String> {
    let row_key =
        |alias| if alias == key { alias } else { format!("{}{alias}", first_segment(key)) };
    keys.aliases(key).map(row_key).collect()
}

/// Returns the key up to and including its first slash.
fn first_segment(key: &str) -> &str {
    key.find('/').map_or("", |slash| &key[..=slash])
}
