//! Finds what a subject has in the store, and removes the bytes of what has been erased.

use std::collections::BTreeSet;

use belay_core::erasure::{Remnant, Subjects};
use belay_protocol::Millis;
use rocksdb::{BottommostLevelCompaction, CompactOptions, WriteBatch};

use crate::error::Result;
use crate::keys::{self, CHUNKS, EVENTS, IDS, INDEXES, RUNS};
use crate::store::{decode, encode};
use crate::{Filter, LabelSelector, RunKey, Store};

/// Up to this many runs are compacted one by one, and more as the one range that has them all.
const MAX_SEPARATE_RANGES: usize = 16;

/// Every node that stores a partition gets its remnants' rows, and must purge its own files.
pub(crate) fn note_row(key: &str, value: Option<&str>, batch: &mut WriteBatch) {
    if let Some((name, value)) = key.strip_prefix(Remnant::ROWS).zip(value) {
        batch.put([keys::UNPURGED, name.as_bytes()].concat(), value);
    }
}

/// Returns the oldest `limit` runs that have any of these subjects. `search` must give that many.
pub fn runs_of<E>(
    subjects: &Subjects,
    limit: usize,
    search: impl Fn(&Filter) -> std::result::Result<Vec<RunKey>, E>,
) -> std::result::Result<Vec<RunKey>, E> {
    let mut found = BTreeSet::new();
    for hash in subjects.keys() {
        let label = Some(LabelSelector::subject(hash));
        found.extend(search(&Filter { label, ..Filter::default() })?);
    }
    Ok(found.into_iter().take(limit).collect())
}

impl Store {
    /// Lists the ids of the threads that hold a subject's data, or once did.
    pub fn threads_of(&self, hash: &str) -> Result<Vec<String>> {
        let prefix = [keys::THREADS_BY_SUBJECT, hash.as_bytes()].concat();
        let id = |key: &[u8]| String::from_utf8_lossy(&key[prefix.len()..]).into_owned();
        self.scan(INDEXES, &prefix, None).map(|entry| Ok(id(&entry?.0))).collect()
    }

    /// A node hears of no erasure in a partition that it has given up, so it purges all of that.
    pub(crate) fn note_forgotten(&self, partition: u16) -> Result<()> {
        let key_name = format!("partition {partition}");
        let key = [keys::UNPURGED, key_name.as_bytes()].concat();
        let everything =
            Remnant { key_name, span_ms: Some((0, Millis::MAX - 1)), is_archived: false };
        Ok(self.db.put(key, encode(&everything))?)
    }

    /// Whether the store's files may still have the bytes of something that has been erased.
    pub fn needs_purge(&self) -> bool {
        self.scan(INDEXES, keys::UNPURGED, None).next().is_some()
    }

    /// Rewrites the files that may have such bytes, and drops the write-ahead log that does.
    pub fn purge(&self) -> Result<()> {
        let entries: Vec<_> = self.scan(INDEXES, keys::UNPURGED, None).collect();
        let mut done = WriteBatch::default();
        let mut ranges = Vec::new();
        for entry in entries {
            let (key, value) = entry?;
            let remnant: Remnant = decode(&value)?;
            ranges.extend(remnant.span_ms);
            done.delete(key);
        }
        if done.is_empty() {
            return Ok(());
        }
        ranges.sort_unstable();
        ranges.dedup();
        if ranges.len() > MAX_SEPARATE_RANGES {
            ranges =
                vec![(ranges[0].0, ranges.iter().map(|(_, last_ms)| *last_ms).max().unwrap_or(0))];
        }

        self.expire_alerts()?;
        self.collect_chunks()?;
        let families = [INDEXES, IDS, RUNS, EVENTS, CHUNKS].map(|name| self.family(name));
        self.db.flush_cfs_opt(&families, &Default::default())?;
        // By default a file that is moved to the last level keeps what has been deleted in it.
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        for (first_ms, last_ms) in ranges {
            let [from, to] = [first_ms, last_ms + 1].map(|at_ms| Some(keys::run(at_ms, "")));
            for name in [RUNS, EVENTS] {
                self.db.compact_range_cf_opt(
                    self.family(name),
                    from.as_ref(),
                    to.as_ref(),
                    &options,
                );
            }
        }
        for name in [INDEXES, CHUNKS] {
            self.db.compact_range_cf_opt(self.family(name), None::<&[u8]>, None::<&[u8]>, &options);
        }
        // A compaction reports no error, but one that has failed makes this write fail.
        Ok(self.db.write(done)?)
    }
}
