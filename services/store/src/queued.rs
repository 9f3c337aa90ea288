//! The index of the runs that stand in a queue.
//!
//! A key has the partition, the queue's id as JSON, a zero, and the run's rank. Queues are few, and
//! each lists its runs in the order in which they are to go.

use belay_core::Run;
use belay_core::order::Lane;
use belay_protocol::Millis;
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::error::{Result, damaged};
use crate::keys::{self, INDEXES};
use crate::store::{decode, encode};

/// Names the queue of the runs of one workflow and priority that wait for the same thing. An entry
/// is deleted by computing its key again, so this is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueueId {
    pub lane: Lane,
    pub priority: u32,
    pub workflow: String,
}

/// Orders the runs of one queue, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub started_at_ms: Millis,
    pub arrival: u32,
    pub run_id: String,
}

/// One run's place in one queue.
#[derive(Clone, Debug, PartialEq)]
pub struct QueuePlace {
    pub queue: QueueId,
    pub rank: Rank,
}

impl QueuePlace {
    /// Lists the places that a run has.
    pub fn all_of(run: &Run) -> Vec<Self> {
        let place = |lane| Self {
            queue: QueueId { lane, priority: run.priority(), workflow: run.workflow.clone() },
            rank: Rank {
                started_at_ms: run.started_at_ms,
                arrival: run.arrival,
                run_id: run.id.clone(),
            },
        };
        run.lanes().into_iter().map(place).collect()
    }

    pub(crate) fn key(&self, partition: u16) -> Vec<u8> {
        [self.queue.prefix(partition), self.rank.to_bytes()].concat()
    }
}

impl QueueId {
    fn prefix(&self, partition: u16) -> Vec<u8> {
        [keys::in_partition(keys::QUEUED, partition), encode(self), vec![0]].concat()
    }
}

impl Rank {
    fn to_bytes(&self) -> Vec<u8> {
        let Self { started_at_ms, arrival, run_id } = self;
        [&started_at_ms.to_be_bytes()[..], &arrival.to_be_bytes(), run_id.as_bytes()].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (started_at_ms, rest) = bytes.split_first_chunk()?;
        let (arrival, run_id) = rest.split_first_chunk()?;
        Some(Self {
            started_at_ms: Millis::from_be_bytes(*started_at_ms),
            arrival: u32::from_be_bytes(*arrival),
            run_id: str::from_utf8(run_id).ok()?.to_owned(),
        })
    }
}

impl Store {
    /// Lists a partition's queues that have any run.
    pub fn queue_ids(&self, partition: u16) -> Result<Vec<QueueId>> {
        let index = keys::in_partition(keys::QUEUED, partition);
        let mut next = index.clone();
        let mut found = Vec::new();
        while let Some((key, _)) = self.scan(INDEXES, &index, Some(&next)).next().transpose()? {
            let id = key[index.len()..].split(|byte| *byte == 0).next().unwrap_or_default();
            found.push(decode(id)?);
            next = [&index, id, &[1]].concat();
        }
        Ok(found)
    }

    /// Returns up to `limit` of a queue's runs, from the one after `after`.
    pub fn queued(
        &self,
        partition: u16,
        queue: &QueueId,
        after: &Rank,
        limit: usize,
    ) -> Result<Vec<Rank>> {
        let prefix = queue.prefix(partition);
        let start = keys::after([prefix.clone(), after.to_bytes()].concat());
        let entries = self.scan(INDEXES, &prefix, Some(&start)).take(limit);
        let rank = |key: &[u8]| Rank::from_bytes(&key[prefix.len()..]);
        entries
            .map(|entry| rank(&entry?.0).ok_or_else(|| damaged("a key cannot be read")))
            .collect()
    }

    /// Counts the runs of each queue in these partitions, and says when the oldest of them started.
    pub fn count_queued(&self, partitions: &[u16]) -> Result<Vec<(QueueId, usize, Millis)>> {
        let cursor = &mut self.db.raw_iterator();
        let mut counts = Vec::new();
        for &partition in partitions {
            for queue in self.queue_ids(partition)? {
                let prefix = queue.prefix(partition);
                cursor.seek(&prefix);
                let oldest =
                    cursor.key().and_then(|it| Rank::from_bytes(it.strip_prefix(&*prefix)?));
                let mut count = 0;
                while cursor.key().is_some_and(|key| key.starts_with(&prefix)) {
                    count += 1;
                    cursor.next();
                }
                cursor.status()?;
                counts.extend(oldest.map(|oldest| (queue, count, oldest.started_at_ms)));
            }
        }
        Ok(counts)
    }
}
