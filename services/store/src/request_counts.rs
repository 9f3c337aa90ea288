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

use crate::Store;
use crate::error::Result;
use crate::keys::{self, INDEXES};
use crate::store::split_timed_id;

/// A request's event is nearly always among its run's last few.
const FIRST_WINDOW: i64 = 16;
const LARGEST_WINDOW: i64 = 4096;

/// The kind and opening time of each request, by a hash of its run's id and its number.
type Requests = BTreeMap<(u64, u32), (RequestKind, Millis)>;

#[derive(Default)]
pub(crate) struct RequestCounter {
    is_tracking: AtomicBool,
    /// This is locked while the live runs are first read.
    is_loaded: Mutex<bool>,
    requests: Mutex<Requests>,
}

/// How many requests of one kind are open, and when the oldest was opened.
#[derive(Debug)]
pub struct RequestCount {
    pub kind: RequestKind,
    pub count: usize,
    pub oldest_at_ms: Option<Millis>,
}

impl RequestCounter {
    /// Call this after writing a run that has an open request, or had one.
    pub fn update(&self, run: &Run) {
        if self.is_tracking.load(SeqCst) {
            replace_requests(&mut lock(&self.requests), run, |_, known| {
                known.unwrap_or(run.updated_at_ms)
            });
        }
    }
}

/// `since` gives a request's opening time from its number and the time recorded so far, if any.
fn replace_requests(
    requests: &mut Requests,
    run: &Run,
    since: impl Fn(u32, Option<Millis>) -> Millis,
) {
    let hash = blake3::hash(run.id.as_bytes());
    let id = u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash is 32 bytes"));
    let before: Vec<_> = requests.range((id, 0)..=(id, u32::MAX)).map(|(key, _)| *key).collect();
    let before: Requests = before.iter().filter_map(|key| requests.remove_entry(key)).collect();
    for (number, kind) in run.open_requests() {
        let known = before.get(&(id, number)).map(|(_, at_ms)| *at_ms);
        requests.insert((id, number), (kind, since(number, known)));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    /// Counts the runs that have not ended.
    pub fn count_live_runs(&self) -> Result<usize> {
        self.scan(INDEXES, keys::LIVE, None)
            .try_fold(0, |count, entry| Ok(entry.map(|_| count + 1)?))
    }

    /// Counts the open requests of each kind. A replica must have caught up first.
    pub fn count_requests(&self) -> Result<[RequestCount; 3]> {
        let mut is_loaded = lock(&self.request_counts.is_loaded);
        if !*is_loaded {
            self.load_requests()?;
            *is_loaded = true;
        }
        let mut counts =
            RequestKind::ALL.map(|kind| RequestCount { kind, count: 0, oldest_at_ms: None });
        for (kind, at_ms) in lock(&self.request_counts.requests).values() {
            for entry in counts.iter_mut().filter(|entry| entry.kind == *kind) {
                entry.count += 1;
                entry.oldest_at_ms = Some(entry.oldest_at_ms.map_or(*at_ms, |it| it.min(*at_ms)));
            }
        }
        Ok(counts)
    }

    fn load_requests(&self) -> Result<()> {
        self.request_counts.is_tracking.store(true, SeqCst);
        for entry in self.scan(INDEXES, keys::LIVE, None) {
            let key = entry?.0;
            let (_, run_id) = split_timed_id(&key[keys::INDEX_PREFIX_BYTES..])?;
            let Some((run, _)) = self.load(run_id)? else { continue };
            if run.open_requests().next().is_none() {
                continue;
            }
            let opened = self.opening_times(&run)?;
            // Read again under the lock, so that no later write is overwritten.
            let mut requests = lock(&self.request_counts.requests);
            if let Some((run, _)) = self.load(run_id)? {
                replace_requests(&mut requests, &run, |number, known| {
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
