//! Tracks how far a store has replicated a shared log, and which history it still lacks.

use belay_core::{Event, Tier};
use rocksdb::WriteBatch;
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::chunks::ValueWriter;
use crate::error::Result;
use crate::keys::{self, INDEXES};
use crate::store::encode;

/// How far a partition has been replicated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The offset of the last commit record that was applied.
    pub offset: i64,
    /// The owner that wrote that record, which tells this log apart from another of the same name.
    pub owner: String,
    /// The offset of the next command to read.
    pub next_command: i64,
    /// The offset as of which the latest complete snapshot was taken.
    pub snapshot: i64,
    /// Runs from a snapshot may already reflect the transactions after commits up to this offset.
    pub overlap: i64,
    #[serde(default)]
    pub topics: TopicIds,
}

/// The ids that tell a topic apart from a later one of the same name. An unknown id is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicIds {
    pub events: String,
    /// The topic that `next_command` is an offset in.
    pub commands: String,
    /// The topic that is known to have every run.
    pub snapshots: String,
}

/// The range of a partition's log whose events are missing, since a snapshot was loaded instead.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub from: i64,
    pub through: i64,
}

impl Position {
    /// Returns the position before the first record.
    pub fn start() -> Self {
        Self {
            offset: -1,
            owner: String::new(),
            next_command: 0,
            snapshot: -1,
            overlap: -2,
            topics: TopicIds::default(),
        }
    }

    /// Whether runs from a snapshot may already reflect the next transaction.
    pub fn overlaps_snapshot(&self) -> bool {
        self.offset <= self.overlap
    }
}

impl Store {
    /// Returns how far the partition has been replicated, if at all.
    pub fn position(&self, partition: u16) -> Result<Option<Position>> {
        self.get(INDEXES, &keys::position(partition))
    }

    /// Returns the range of the partition's log whose events are missing, if any.
    pub fn gap(&self, partition: u16) -> Result<Option<Gap>> {
        self.get(INDEXES, &keys::in_partition(keys::GAPS, partition))
    }

    /// Whether any partition lacks some of its history.
    pub fn has_gaps(&self) -> Result<bool> {
        Ok(self.scan(INDEXES, keys::GAPS, None).next().transpose()?.is_some())
    }

    /// Stores old events that the runs' snapshots already reflect. `left` is what is still
    /// missing.
    pub fn fill_gap(&self, partition: u16, events: &[(Event, Vec<u8>)], left: Gap) -> Result<()> {
        let mut batch = WriteBatch::default();
        // No run may move to another tier between the check of its tier and the write.
        let _lock = self.collector.lock_exclusive();
        let mut writer = ValueWriter::new(self, &mut batch);
        for (event, _) in events {
            if event.reuse_key().is_some()
                && self.load(&event.run_id)?.is_some_and(|(run, _)| run.tier != Some(Tier::Summary))
            {
                self.keep_output(partition, event, &mut writer)?;
            }
        }
        self.add_missing(events, &mut writer)?;
        record_gap(partition, left, &mut batch);
        Ok(self.db.write(batch)?)
    }
}

pub(crate) fn record_gap(partition: u16, gap: Gap, batch: &mut WriteBatch) {
    let key = keys::in_partition(keys::GAPS, partition);
    if gap.from > gap.through { batch.delete(key) } else { batch.put(key, encode(&gap)) }
}
