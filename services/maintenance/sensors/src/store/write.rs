//! Writes to the store. Each change is one synced transaction.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use anyhow::Result;
use belay_encryption::Keys;
use rusqlite::TransactionBehavior::Immediate;
use rusqlite::{Connection, OptionalExtension, params};

use super::encryption::{open_readings, seal_readings};
use super::series::{self, SeriesIds};
use super::{CHUNK_READINGS, ENTRY_BYTES, Store, encode, metadata, readings_in, scan_inbox};
use crate::batch::{Batch, Conflict, Origin, Reading, overlay, sort_and_dedup};
use crate::now_us;

/// The inbox is moved to chunks at this many entries, which bounds what every read must scan.
const FULL_LOAD: i64 = 100_000;
/// Reading a row of the inbox costs as much as reading this many entries.
const ROW_LOAD: usize = 40;
/// Old chunks are deleted in batches of this size, so that a writer never waits long.
const CHUNKS_DROPPED_AT_ONCE: usize = 5000;

impl Store {
    /// Returns the conflicts among imported readings. Those among live ones are found on reading.
    pub fn commit(&mut self, batch: &Batch) -> Result<Vec<Conflict>> {
        self.record_key()?;
        let keys = &self.keys;
        let change = self.connection.transaction_with_behavior(Immediate)?;
        let mut entries = Vec::new();
        let mut conflicts = Vec::new();
        let mut new_ids = SeriesIds::new();
        let mut devices_looked_up = HashSet::new();
        for (key, readings) in &batch.signals {
            if !self.ids.contains_key(key) && devices_looked_up.insert(&key.1) {
                new_ids.extend(series::of_device(&change, keys, &key.1)?);
                series::record_spelling(&change, keys, &key.1)?;
            }
            let series = match self.ids.get(key).or_else(|| new_ids.get(key)) {
                Some(known) => *known,
                None => *new_ids.entry(key.clone()).or_insert(series::create(&change, keys, key)?),
            };
            if key.0 == Origin::File {
                merge_into_chunks(
                    &change,
                    keys,
                    series,
                    readings.clone(),
                    None,
                    &mut |old, new| {
                        let all = if batch.replaces { overlay(old, new) } else { join(old, new) };
                        conflicts.extend(Conflict::among(&key.2, &all, new));
                        all
                    },
                )?;
                continue;
            }
            for reading in readings {
                entries.extend(series.to_le_bytes().into_iter().chain(encode(reading)));
            }
        }
        if !entries.is_empty() {
            let added = (entries.len() / ENTRY_BYTES + ROW_LOAD) as i64;
            let insert =
                "INSERT INTO inbox VALUES (? + (SELECT ifnull(max(load), 0) FROM inbox), ?)";
            change.prepare_cached(insert)?.execute(params![added, seal_readings(keys, entries)])?;
            if change.last_insert_rowid() >= FULL_LOAD {
                compact_inbox(&change, keys)?;
            }
        }
        for (key, value) in &batch.metadata {
            metadata::write(&change, keys, key, value)?;
        }
        change.commit()?;
        // Ids are cached only after the commit, since one that was rolled back goes to another
        // series.
        self.ids.extend(new_ids);
        Ok(conflicts)
    }

    /// Spares a device's live readings of that time from retention, as imports are.
    pub fn keep(&mut self, device: &str, time: &Range<i64>) -> Result<()> {
        self.record_key()?;
        let spellings = self.spellings(device)?;
        let change = self.connection.transaction_with_behavior(Immediate)?;
        compact_inbox(&change, &self.keys)?;
        for device in spellings.iter().map(String::as_str).chain([device]) {
            for series in series::of_device(&change, &self.keys, device)?.into_values() {
                change.execute(
                    "UPDATE chunks SET arrived_us = NULL WHERE series = ?1 AND first_us < ?3 AND first_us >=
                     ifnull((SELECT max(first_us) FROM chunks WHERE series = ?1 AND first_us <= ?2), ?2)
                     AND arrived_us IS NOT NULL",
                    [series, time.start, time.end],
                )?;
            }
        }
        Ok(change.commit()?)
    }

    /// Drops the live readings that arrived before this time. Their space is used again.
    pub fn delete_before(&mut self, arrived_us: i64) -> Result<()> {
        self.record_key()?;
        loop {
            let change = self.connection.transaction_with_behavior(Immediate)?;
            compact_inbox(&change, &self.keys)?;
            let dropped = change.execute(
                "DELETE FROM chunks WHERE rowid IN (SELECT rowid FROM chunks WHERE arrived_us < ? LIMIT ?)",
                [arrived_us, CHUNKS_DROPPED_AT_ONCE as i64],
            )?;
            change.commit()?;
            if dropped < CHUNKS_DROPPED_AT_ONCE {
                return Ok(());
            }
        }
    }

    fn record_key(&mut self) -> Result<()> {
        if !self.has_recorded_key {
            self.keys.record_in(&self.folder)?;
            self.has_recorded_key = true;
        }
        Ok(())
    }
}

fn compact_inbox(change: &Connection, keys: &Keys) -> Result<()> {
    let mut waiting = BTreeMap::<i64, Vec<Reading>>::new();
    scan_inbox(change, keys, |series, reading| waiting.entry(series).or_default().push(reading))?;
    if !waiting.is_empty() {
        change.execute("DELETE FROM inbox", [])?;
    }
    (waiting.into_iter()).try_for_each(|(series, readings)| {
        merge_into_chunks(change, keys, series, readings, Some(now_us()), &mut join)
    })
}

fn join(mut old: Vec<Reading>, new: &[Reading]) -> Vec<Reading> {
    old.extend(new);
    sort_and_dedup(&mut old);
    old
}

/// Merges each reading into the last chunk that starts at or before it.
fn merge_into_chunks(
    change: &Connection,
    keys: &Keys,
    series: i64,
    mut new: Vec<Reading>,
    arrived_us: Option<i64>,
    merge: &mut impl FnMut(Vec<Reading>, &[Reading]) -> Vec<Reading>,
) -> Result<()> {
    let mut take_chunk = change.prepare_cached(
        "DELETE FROM chunks WHERE series = ?1 AND first_us =
         (SELECT max(first_us) FROM chunks WHERE series = ?1 AND first_us <= ?2) RETURNING readings",
    )?;
    let mut next_start = change
        .prepare_cached("SELECT min(first_us) FROM chunks WHERE series = ? AND first_us > ?")?;
    let mut insert = change.prepare_cached("INSERT INTO chunks VALUES (?, ?, ?, ?)")?;
    sort_and_dedup(&mut new);
    let mut rest = &new[..];
    while let Some(first) = rest.first() {
        let place = [series, first.at_us];
        let old: Option<Vec<u8>> = take_chunk.query_row(place, |row| row.get(0)).optional()?;
        let bound: Option<i64> = next_start.query_row(place, |row| row.get(0))?;
        let (here, later) =
            rest.split_at(rest.partition_point(|it| bound.is_none_or(|bound| it.at_us < bound)));
        let old = open_readings(keys, old.as_deref().unwrap_or_default())?;
        let merged = merge(readings_in(&old).collect(), here);
        let mut unwritten = &merged[..];
        while let Some(last) = unwritten[..unwritten.len().min(CHUNK_READINGS)].last() {
            // Readings of one time stay in one chunk, since chunks are found by their first time.
            let chunk;
            (chunk, unwritten) =
                unwritten.split_at(unwritten.partition_point(|it| it.at_us <= last.at_us));
            let bytes = seal_readings(keys, chunk.iter().flat_map(encode).collect());
            insert.execute(params![series, chunk[0].at_us, arrived_us, bytes])?;
        }
        rest = later;
    }
    Ok(())
}
