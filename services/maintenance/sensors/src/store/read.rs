//! One device's readings, as they were at one moment.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use belay_encryption::Keys;
use rusqlite::Transaction;

use super::encryption::open_readings;
use super::{Store, readings_in, scan_inbox, series};
use crate::batch::{Origin, Reading, overlay, settle};

pub(crate) struct View<'a> {
    snapshot: Transaction<'a>,
    keys: &'a Keys,
    /// By name.
    pub signals: BTreeMap<String, Vec<Lane>>,
}

/// A signal's readings of one origin.
pub(crate) struct Lane {
    pub origin: Origin,
    series: i64,
    is_filed: bool,
    /// From the inbox, in order.
    unfiled: Vec<Reading>,
}

impl Store {
    pub fn view(&self, device: &str) -> Result<View<'_>> {
        let snapshot = self.connection.unchecked_transaction()?;
        let mut lanes = Vec::new();
        let keys = &self.keys;
        let mut select = snapshot.prepare_cached("SELECT 1 FROM chunks WHERE series = ?")?;
        for ((origin, _, signal), series) in series::of_device(&snapshot, keys, device)? {
            let is_filed = select.exists([series])?;
            lanes.push((signal, Lane { origin, series, is_filed, unfiled: Vec::new() }));
        }
        drop(select);
        lanes.sort_by_key(|(_, lane)| lane.series);
        if lanes.iter().any(|(_, lane)| lane.origin != Origin::File) {
            scan_inbox(&snapshot, keys, |series, reading| {
                if let Ok(index) = lanes.binary_search_by_key(&series, |(_, lane)| lane.series) {
                    lanes[index].1.unfiled.push(reading);
                }
            })?;
        }
        let mut signals = BTreeMap::<_, Vec<_>>::new();
        for (signal, mut lane) in lanes {
            settle(&mut lane.unfiled);
            if lane.is_filed || !lane.unfiled.is_empty() {
                signals.entry(signal).or_default().push(lane);
            }
        }
        Ok(View { snapshot, keys, signals })
    }
}

impl View<'_> {
    /// The first readings in `time`, in order, from at most so many chunks of each lane. Where
    /// lanes share a time, the later lane counts. `time` becomes what is left to read.
    pub fn page(
        &self,
        lanes: &[&Lane],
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
        for lane in lanes {
            let mut found = Vec::new();
            let mut rows = select.query([lane.series, time.start, end])?;
            let mut taken = 0;
            while let Some(row) = rows.next()? {
                if taken == chunks {
                    end = row.get(0)?;
                    break;
                }
                found.extend(readings_in(&open_readings(self.keys, row.get_ref(1)?.as_blob()?)?));
                taken += 1;
            }
            let index = |at_us| lane.unfiled.partition_point(|reading| reading.at_us < at_us);
            found.extend(lane.unfiled.get(index(time.start)..index(end)).unwrap_or_default());
            settle(&mut found);
            page = if page.is_empty() { found } else { overlay(page, &found) };
        }
        page.retain(|reading| (time.start..end).contains(&reading.at_us));
        time.start = end;
        Ok(page)
    }

    /// Whether any lane starts more than so many chunks in that time. It reads only the index.
    pub fn has_more_chunks(
        &self,
        lanes: &[&Lane],
        time: &Range<i64>,
        chunks: usize,
    ) -> Result<bool> {
        let mut select = self.snapshot.prepare_cached(
            "SELECT 1 FROM chunks WHERE series = ? AND first_us >= ? AND first_us < ? LIMIT 1 OFFSET ?",
        )?;
        for lane in lanes {
            if select.exists([lane.series, time.start, time.end, chunks as i64])? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn has_readings_in(&self, time: &Range<i64>) -> Result<bool> {
        for lane in self.signals.values().flatten() {
            if self.last_before(lane, time.end)?.is_some_and(|last| last.at_us >= time.start) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The lane's last reading before this time.
    pub fn last_before(&self, lane: &Lane, at_us: i64) -> Result<Option<Reading>> {
        let mut select = self.snapshot.prepare_cached(
            "SELECT readings FROM chunks WHERE series = ? AND first_us < ? ORDER BY first_us DESC LIMIT 1",
        )?;
        let chunk = select.query_map([lane.series, at_us], |row| row.get::<_, Vec<u8>>(0))?.next();
        let chunk = chunk.transpose()?.unwrap_or_default();
        let chunk = open_readings(self.keys, &chunk)?;
        let readings = readings_in(&chunk).chain(lane.unfiled.iter().copied());
        Ok(readings.filter(|reading| reading.at_us < at_us).max_by_key(|reading| reading.at_us))
    }
}
