//! Recorded readings, in SQLite, which lets several processes write and read at once.
//!
//! A signal's readings are stored in **chunks** of one page each, in order and without overlap, so
//! a window is one seek. Live readings touch many signals a little, so they first go to the
//! **inbox**, a row for each commit, and are moved to chunks in bulk. Readers see both.

mod encryption;
mod metadata;
mod read;
mod series;
#[cfg(test)]
mod tests;
mod write;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use belay_encryption::{Keys, copy_key_ids};
use rusqlite::Connection;

pub(crate) use read::{Series, View};

use crate::batch::Reading;
use encryption::open_readings;
use series::SeriesIds;

/// Where in a data folder the readings are. The number is the format's version.
pub const FOLDER: &str = "maintenance/sensors-1";
const FILE: &str = "readings.db";
const READER_CACHE_KIB: i64 = 32 << 10;
const WAIT_FOR_WRITER: Duration = Duration::from_secs(120);
/// This many readings fit a page of 4 KiB.
pub(crate) const CHUNK_READINGS: usize = 250;
const READING_BYTES: usize = 16;
/// An entry of the inbox is a series' id, and then a reading.
const ENTRY_BYTES: usize = 8 + READING_BYTES;

/// A series is never removed, so its id can be cached. A chunk that retention must spare has no
/// `arrived_us`.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE series (id INTEGER PRIMARY KEY, device TEXT, signal TEXT, origin INTEGER,
        UNIQUE (device, signal, origin));
    CREATE TABLE chunks (series INTEGER, first_us INTEGER, arrived_us INTEGER, readings BLOB,
        UNIQUE (series, first_us));
    CREATE INDEX by_arrival ON chunks (arrived_us) WHERE arrived_us IS NOT NULL;
    CREATE TABLE inbox (load INTEGER PRIMARY KEY, entries BLOB);
    CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT);
    INSERT INTO notes VALUES ('identity', json_quote(lower(hex(randomblob(6)))));
    PRAGMA user_version = 1;
    COMMIT;";

/// One connection to the database of readings.
pub(crate) struct Store {
    connection: Connection,
    folder: PathBuf,
    keys: Keys,
    has_recorded_key: bool,
    ids: SeriesIds,
}

pub(crate) fn folder(data: &Path) -> std::io::Result<PathBuf> {
    let folder = data.join(FOLDER);
    std::fs::create_dir_all(&folder).map(|()| folder)
}

/// Copies the readings as they are at one instant to another data folder. Writers are not held up.
pub fn copy_readings(data: &Path, to: &Path) -> Result<()> {
    if !data.join(FOLDER).join(FILE).exists() {
        return Ok(());
    }
    let copy = folder(to)?.join(FILE);
    let name = copy.to_str().context("the folder's name is not UTF-8")?;
    connect(data)?.execute("VACUUM INTO ?", [name])?;
    copy_key_ids(&data.join(FOLDER), &to.join(FOLDER))?;
    // A copy starts without the write-ahead log.
    Ok(Connection::open(&copy)?.execute_batch("PRAGMA journal_mode = WAL")?)
}

impl Store {
    pub fn open(data: &Path, keys: &Keys) -> Result<Self> {
        let folder = data.join(FOLDER);
        keys.check_folder(&folder)?;
        Ok(Self {
            connection: connect(data)?,
            folder,
            keys: keys.clone(),
            has_recorded_key: false,
            ids: SeriesIds::new(),
        })
    }

    /// Gives the connection a larger page cache, since one device's baselines outgrow SQLite's default.
    pub fn for_reading(self) -> Result<Self> {
        self.connection.pragma_update(None, "cache_size", -READER_CACHE_KIB)?;
        Ok(self)
    }
}

fn connect(data: &Path) -> Result<Connection> {
    let open = || -> Result<Connection> {
        let folder = folder(data)?;
        // SQLite does not wait for another process that is turning on its write-ahead log.
        let only_opener = File::open(&folder)?;
        only_opener.lock()?;
        let connection = Connection::open(folder.join(FILE))?;
        connection.busy_timeout(WAIT_FOR_WRITER)?;
        connection
            .execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864")?;
        if connection.query_row("PRAGMA user_version", [], |row| row.get::<_, i64>(0))? == 0 {
            connection.execute_batch(SCHEMA)?;
        }
        Ok(connection)
    };
    open().with_context(|| {
        format!("the readings in {} cannot be opened", data.join(FOLDER).display())
    })
}

/// Writes the time as an `i64` of microseconds and the value as an `f64`, both little-endian.
fn encode(Reading { at_us, value }: &Reading) -> impl Iterator<Item = u8> + use<> {
    at_us.to_le_bytes().into_iter().chain(value.to_le_bytes())
}

fn readings_in(chunk: &[u8]) -> impl Iterator<Item = Reading> {
    chunk.as_chunks().0.as_chunks().0.iter().map(|[at, value]| decode(at, value))
}

fn entries_in(row: &[u8]) -> impl Iterator<Item = (i64, Reading)> {
    let entries = row.as_chunks().0.as_chunks().0.iter();
    entries.map(|[series, at, value]| (i64::from_le_bytes(*series), decode(at, value)))
}

fn decode(at: &[u8; 8], value: &[u8; 8]) -> Reading {
    Reading { at_us: i64::from_le_bytes(*at), value: f64::from_le_bytes(*value) }
}

/// Gives `take` each reading in the inbox with its series' id, oldest first.
fn scan_inbox(
    connection: &Connection,
    keys: &Keys,
    mut take: impl FnMut(i64, Reading),
) -> Result<()> {
    let mut select = connection.prepare_cached("SELECT entries FROM inbox ORDER BY load")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let entries = open_readings(keys, row.get_ref(0)?.as_blob()?)?;
        entries_in(&entries).for_each(|(series, reading)| take(series, reading));
    }
    Ok(())
}
