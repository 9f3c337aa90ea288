//! Counts the open requests of each kind, and finds the oldest.

use std::collections::BTreeMap;

use belay_core::{Fact, RequestKind, Run};
use belay_protocol::Millis;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::keys::{self, INDEXES};
use crate::store::split_timed_id;
use crate::{Store, StoreError};

/// A request's event is nearly always among its run's last few.
const FIRST_WINDOW: i64 = 16;
const LARGEST_WINDOW: i64 = 4096;

/// How many requests of one kind are open, and when the oldest was opened.
#[derive(Debug, Serialize, Deserialize)]
pub struct RequestCount {
    pub kind: RequestKind,
    pub count: usize,
    pub oldest_at_ms: Option<Millis>,
}

impl RequestCount {
    /// Adds up counts, and gives one for each kind.
    pub fn sum(parts: impl IntoIterator<Item = Self>) -> [Self; 3] {
        let mut sums = RequestKind::ALL.map(|kind| Self { kind, count: 0, oldest_at_ms: None });
        for part in parts {
            for sum in sums.iter_mut().filter(|sum| sum.kind == part.kind) {
                sum.count += part.count;
                sum.oldest_at_ms = sum.oldest_at_ms.into_iter().chain(part.oldest_at_ms).min();
            }
        }
        sums
    }
}

impl Store {
    /// Counts the runs of these partitions that have not ended.
    pub fn count_live_runs(&self, partitions: &[u16]) -> Result<usize> {
        (partitions.iter())
            .flat_map(|it| self.scan(INDEXES, &keys::in_partition(keys::LIVE, *it), None))
            .try_fold(0, |count, entry| Ok(entry.map(|_| count + 1)?))
    }

    /// Counts the open requests of each kind in these partitions, which must have caught up.
    pub fn count_requests(&self, partitions: &[u16]) -> Result<[RequestCount; 3]> {
        self.open_requests.load_once(|| self.load_requests())?;
        let requests = self.open_requests.lock();
        let open = requests.in_partitions(partitions);
        Ok(RequestCount::sum(open.map(|(kind, at_ms)| RequestCount {
            kind,
            count: 1,
            oldest_at_ms: Some(at_ms),
        })))
    }

    fn load_requests(&self) -> Result<()> {
        for entry in self.scan(INDEXES, keys::LIVE, None) {
            let key = entry?.0;
            let (_, run_id) = split_timed_id(&key[keys::INDEX_PREFIX_BYTES..])?;
            let partition = u16::from_be_bytes([key[1], key[2]]);
            let is_unfinished = || self.is_unfinished(partition);
            let loaded = self
                .load(run_id)
                .or_else(|error| if is_unfinished()? { Ok(None) } else { Err(error) });
            let Some((run, _)) = loaded? else { continue };
            if run.open_requests().next().is_none() {
                continue;
            }
            let opened = match self.opening_times(&run) {
                Err(StoreError::HistoryPending(_)) => BTreeMap::new(),
                Err(_) if is_unfinished()? => BTreeMap::new(),
                opened => opened?,
            };
            // Read again under the lock, so that no later write is overwritten.
            let mut requests = self.open_requests.lock();
            if let Some((run, _)) = self.load(run_id)? {
                requests.replace(partition, &run, |number, known| {
                    opened.get(&number).copied().or(known).unwrap_or(run.updated_at_ms)
                });
            }
        }
        Ok(())
    }

    fn opening_times(&self, run: &Run) -> Result<BTreeMap<u32, Millis>> {
        let mut opened = BTreeMap::new();
        let mut end = run.seq + 1;
        let mut window = FIRST_WINDOW;
        while end > 1 && run.open_requests().any(|(number, _)| !opened.contains_key(&number)) {
            let start = (end - window).max(1);
            for event in self.events(run, start, (end - start) as usize)? {
                if let Fact::RequestOpened { request, .. } = event.fact {
                    opened.insert(request, event.at_ms);
                }
            }
            // Each read decodes whole commits, which can be thousands of events long.
            end = start;
            window = (2 * window).min(LARGEST_WINDOW);
        }
        Ok(opened)
    }
}
