//! Counts the open requests of each kind, and finds the oldest.
//!
//! The counts are in memory. The first query reads every live run, and each later write updates
//! them. So a store that is never asked pays nothing, and no stored format holds them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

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

/// The partition, kind and opening time of each request, by a hash of its run's id and its number.
type Requests = BTreeMap<(u64, u32), (u16, RequestKind, Millis)>;

#[derive(Default)]
pub(crate) struct RequestCounter {
    is_tracking: AtomicBool,
    /// This is locked while the live runs are first read.
    is_loaded: Mutex<bool>,
    requests: Mutex<Requests>,
}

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

impl RequestCounter {
    pub fn forget(&self, partition: u16) {
        lock(&self.requests).retain(|_, (its_partition, ..)| *its_partition != partition);
    }

    /// Call this after writing a run that has an open request, or had one.
    pub fn update(&self, partition: u16, run: &Run) {
        if self.is_tracking.load(SeqCst) {
            replace_requests(&mut lock(&self.requests), partition, run, |_, known| {
                known.unwrap_or(run.updated_at_ms)
            });
        }
    }
}

/// `since` gives a request's opening time from its number and the time recorded so far, if any.
fn replace_requests(
    requests: &mut Requests,
    partition: u16,
    run: &Run,
    since: impl Fn(u32, Option<Millis>) -> Millis,
) {
    let hash = blake3::hash(run.id.as_bytes());
    let id = u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash is 32 bytes"));
    let before: Vec<_> = requests.range((id, 0)..=(id, u32::MAX)).map(|(key, _)| *key).collect();
    let before: Requests = before.iter().filter_map(|key| requests.remove_entry(key)).collect();
    for (number, kind) in run.open_requests() {
        let known = before.get(&(id, number)).map(|(.., at_ms)| *at_ms);
        requests.insert((id, number), (partition, kind, since(number, known)));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
        let mut is_loaded = lock(&self.request_counts.is_loaded);
        if !*is_loaded {
            self.load_requests()?;
            *is_loaded = true;
        }
        let requests = lock(&self.request_counts.requests);
        let open = requests.values().filter(|(partition, ..)| partitions.contains(partition));
        Ok(RequestCount::sum(open.map(|(_, kind, at_ms)| RequestCount {
            kind: *kind,
            count: 1,
            oldest_at_ms: Some(*at_ms),
        })))
    }

    fn load_requests(&self) -> Result<()> {
        self.request_counts.is_tracking.store(true, SeqCst);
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
            let mut requests = lock(&self.request_counts.requests);
            if let Some((run, _)) = self.load(run_id)? {
                replace_requests(&mut requests, partition, &run, |number, known| {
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
