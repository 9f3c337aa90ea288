//! A store as the copy of a shared log: how far it has come, and the history that it still lacks.

use std::collections::HashMap;

use belay_core::{Event, Tier};
use rocksdb::WriteBatch;
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::chunks::Writing;
use crate::error::{Result, damaged};
use crate::group::Group;
use crate::keys::{self, EVENTS, INDEXES};
use crate::store::encode;

/// How far a partition's copy has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// Of the last commit record that was applied.
    pub offset: i64,
    /// Who wrote that record. It tells this log from another with the same name.
    pub owner: String,
    pub next_command: i64,
    /// The offset that the latest whole snapshot stands for.
    pub snapshot: i64,
    /// Runs from a snapshot may already reflect the transactions that follow commits up to here.
    pub overlap: i64,
    #[serde(default)]
    pub topics: TopicIds,
}

/// The ids by which a topic is told from a later one with the same name. Empty where not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicIds {
    pub events: String,
    /// The topic that `next_command` is an offset in.
    pub commands: String,
    /// The topic that is known to have every run.
    pub snapshots: String,
}

/// The offsets of a partition's log that a snapshot stood in for, and whose events are not here.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub from: i64,
    pub through: i64,
}

impl Position {
    /// Before the first record.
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

    pub fn overlaps_snapshot(&self) -> bool {
        self.offset <= self.overlap
    }
}

impl Store {
    pub fn position(&self, partition: u16) -> Result<Option<Position>> {
        self.get(INDEXES, &keys::position(partition))
    }

    pub fn gap(&self, partition: u16) -> Result<Option<Gap>> {
        self.get(INDEXES, &keys::in_partition(keys::GAPS, partition))
    }

    pub fn has_gaps(&self) -> Result<bool> {
        Ok(self.scan(INDEXES, keys::GAPS, None).next().transpose()?.is_some())
    }

    /// Files old events, with their encoding, which the runs' checkpoints already reflect.
    pub fn fill_gap(&self, partition: u16, events: &[(Event, Vec<u8>)], left: Gap) -> Result<()> {
        let mut batch = WriteBatch::default();
        let mut groups = HashMap::<&str, Group>::new();
        // No run may move to another tier between the look at it and the write.
        let _gate = self.collector.exclude();
        let mut writing = Writing::new(self, &mut batch);
        for (event, encoded) in events {
            groups.entry(&event.run_id).or_default().push(event.seq, |to| to.extend(encoded));
            if event.reuse_key().is_some()
                && self.load(&event.run_id)?.is_some_and(|(run, _)| run.tier != Some(Tier::Summary))
            {
                self.keep_output(partition, event, &mut writing)?;
            }
        }
        for (run_id, group) in groups {
            let started_at_ms = (self.started_at_ms(run_id)?)
                .ok_or_else(|| damaged(format!("the snapshot lacks run `{run_id}`")))?;
            if !self.has_moved(started_at_ms, run_id)? {
                writing.put(
                    EVENTS,
                    &keys::events(started_at_ms, run_id, group.last_seq),
                    &group.bytes,
                )?;
            }
        }
        record_gap(partition, left, &mut batch);
        Ok(self.db.write(batch)?)
    }
}

pub(crate) fn record_gap(partition: u16, gap: Gap, batch: &mut WriteBatch) {
    let key = keys::in_partition(keys::GAPS, partition);
    if gap.from > gap.through { batch.delete(key) } else { batch.put(key, encode(&gap)) }
}
