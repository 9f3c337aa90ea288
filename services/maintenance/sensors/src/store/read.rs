//! One device's readings, as they were at one moment.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use belay_encryption::Keys;
use rusqlite::Transaction;

use super::encryption::open_readings;
use super::{CHUNK_READINGS, Store, readings_in, scan_inbox, series};
use crate::batch::{Origin, Reading, overlay, sort_and_dedup};

/// A page has room for this many chunks from the start, so that it is seldom copied as it grows.
const PRESIZED_CHUNKS: usize = 64;
/// Later differences between two series of one signal are reported as conflicts.
const COMPARED_CHUNKS: usize = 4;

/// A consistent snapshot of one device's readings.
pub(crate) struct View<'a> {
    snapshot: Transaction<'a>,
    keys: &'a Keys,
    /// The series of each signal, by the signal's name.
    pub signals: BTreeMap<String, Vec<Series>>,
}

/// A signal's readings of one origin.
pub(crate) struct Series {
    pub origin: Origin,
    id: i64,
    has_chunks: bool,
    /// Its readings that are still in the inbox, in order.
    in_inbox: Vec<Reading>,
}

impl Store {
    pub fn view(&self, device: &str) -> Result<View<'_>> {
        let snapshot = self.connection.unchecked_transaction()?;
        let mut all_series = Vec::new();
        let keys = &self.keys;
        let mut select = snapshot.prepare_cached("SELECT 1 FROM chunks WHERE series = ?")?;
        for ((origin, _, signal), id) in series::of_device(&snapshot, keys, device)? {
            let has_chunks = select.exists([id])?;
            all_series.push((signal, Series { origin, id, has_chunks, in_inbox: Vec::new() }));
        }
        drop(select);
        all_series.sort_by_key(|(_, series)| series.id);
        if all_series.iter().any(|(_, series)| series.origin != Origin::File) {
            scan_inbox(&snapshot, keys, |id, reading| {
                if let Ok(index) = all_series.binary_search_by_key(&id, |(_, series)| series.id) {
                    all_series[index].1.in_inbox.push(reading);
                }
            })?;
        }
        let mut signals = BTreeMap::<_, Vec<_>>::new();
        for (signal, mut series) in all_series {
            sort_and_dedup(&mut series.in_inbox);
            if series.has_chunks || !series.in_inbox.is_empty() {
                signals.entry(signal).or_default().push(series);
            }
        }
        Ok(View { snapshot, keys, signals })
    }
}

impl View<'_> {
    /// Returns the first readings in `time`, in order, from at most so many chunks of each series,
    /// and leaves in `time` what is still to read. Where series of different origins share a time,
    /// the later series counts.
    pub fn page(
        &self,
        all_series: &[&Series],
        time: &mut Range<i64>,
        chunks: usize,
    ) -> Result<Vec<Reading>> {
        let mut select = self.snapshot.prepare_cached(
            "SELECT first_us, readings FROM chunks WHERE series = ?1 AND first_us < ?3 AND first_us >=
             ifnull((SELECT max(first_us) FROM chunks WHERE series = ?1 AND first_us <= ?2), ?2)
             ORDER BY first_us",
        )?;
        let mut page = Vec::new();
        let mut end = time.end;
        let mut last_origin = None;
        for series in all_series {
            let mut found = Vec::with_capacity(chunks.min(PRESIZED_CHUNKS) * CHUNK_READINGS);
            let mut rows = select.query([series.id, time.start, end])?;
            let mut taken = 0;
            while let Some(row) = rows.next()? {
                if taken == chunks {
                    end = row.get(0)?;
                    break;
                }
                found.extend(readings_in(&open_readings(self.keys, row.get_ref(1)?.as_blob()?)?));
                taken += 1;
            }
            let index = |at_us| series.in_inbox.partition_point(|reading| reading.at_us < at_us);
            found.extend(series.in_inbox.get(index(time.start)..index(end)).unwrap_or_default());
            if last_origin.replace(series.origin) == Some(series.origin) {
                found.append(&mut page);
            }
            sort_and_dedup(&mut found);
            page = if page.is_empty() { found } else { overlay(page, &found) };
        }
        page.truncate(page.partition_point(|reading| reading.at_us < end));
        page.drain(..page.partition_point(|reading| reading.at_us < time.start));
        time.start = end;
        Ok(page)
    }

    /// Whether any series has more than so many chunks that start in `time`. It reads only the
    /// index.
    pub fn has_more_chunks(
        &self,
        all_series: &[&Series],
        time: &Range<i64>,
        chunks: usize,
    ) -> Result<bool> {
        let mut select = self.snapshot.prepare_cached(
            "SELECT 1 FROM chunks WHERE series = ? AND first_us >= ? AND first_us < ? LIMIT 1 OFFSET ?",
        )?;
        for series in all_series {
            if select.exists([series.id, time.start, time.end, chunks as i64])? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether two series have different values for one time, where they begin to overlap.
    pub fn disagree(&self, a: &Series, b: &Series) -> Result<bool> {
        let first = |series| Ok(self.page(&[series], &mut (0..i64::MAX), 1)?.first().copied());
        let firsts: Result<Vec<_>> = [a, b].into_iter().map(first).collect();
        let start_us = firsts?.into_iter().flatten().map(|it| it.at_us).max().unwrap_or(0);
        let times = |series| self.page(&[series], &mut (start_us..i64::MAX), COMPARED_CHUNKS);
        let others = times(b)?;
        let differs = |moment: &[Reading]| {
            let from = others.partition_point(|it| it.at_us < moment[0].at_us);
            let to = others.partition_point(|it| it.at_us <= moment[0].at_us);
            let agrees = |other: &Reading| moment.iter().any(|it| it.repeats(other));
            from < to && !others[from..to].iter().any(agrees)
        };
        Ok(times(a)?.chunk_by(|a, b| a.at_us == b.at_us).any(differs))
    }

    pub fn has_readings_in(&self, time: &Range<i64>) -> Result<bool> {
        for series in self.signals.values().flatten() {
            if self.last_before(series, time.end)?.is_some_and(|last| last.at_us >= time.start) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the last reading of the series before this time.
    pub fn last_before(&self, series: &Series, at_us: i64) -> Result<Option<Reading>> {
        let mut select = self.snapshot.prepare_cached(
            "SELECT readings FROM chunks WHERE series = ? AND first_us < ? ORDER BY first_us DESC LIMIT 1",
        )?;
        let chunk = select.query_map([series.id, at_us], |row| row.get::<_, Vec<u8>>(0))?.next();
        let chunk = chunk.transpose()?.unwrap_or_default();
        let chunk = open_readings(self.keys, &chunk)?;
        let readings = readings_in(&chunk).chain(series.in_inbox.iter().copied());
        Ok(readings.filter(|reading| reading.at_us < at_us).max_by_key(|reading| reading.at_us))
    }
}
