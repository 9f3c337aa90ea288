//! How many requests wait, and since when.
//!
//! It is in memory. The first question reads every live run, and from then on each write keeps it
//! true. So a store that nobody asks pays nothing, and no stored format holds it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

use belay_core::{Fact, RequestKind, Run};
use belay_protocol::Millis;

use crate::Store;
use crate::error::Result;
use crate::keys::{self, INDEXES};
use crate::store::timed;

/// A request's event is nearly always among its run's last few.
const FIRST_WINDOW: i64 = 16;
const LARGEST_WINDOW: i64 = 4096;

/// By a hash of the run's id, and the request's number.
type Requests = BTreeMap<(u64, u32), (RequestKind, Millis)>;

#[derive(Default)]
pub(crate) struct Census {
    is_kept: AtomicBool,
    /// Locked for the whole of the first reading.
    is_whole: Mutex<bool>,
    requests: Mutex<Requests>,
}

#[derive(Debug)]
pub struct RequestCount {
    pub kind: RequestKind,
    pub count: usize,
    pub oldest_at_ms: Option<Millis>,
}

impl Census {
    /// Call it after writing a run that has a request, or had one.
    pub fn note(&self, run: &Run) {
        if self.is_kept.load(SeqCst) {
            enter(&mut lock(&self.requests), run, |_, known| known.unwrap_or(run.updated_at_ms));
        }
    }
}

/// `since` gets a request's number, and its time if that is known.
fn enter(requests: &mut Requests, run: &Run, since: impl Fn(u32, Option<Millis>) -> Millis) {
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
    pub fn count_live_runs(&self) -> Result<usize> {
        self.scan(INDEXES, keys::LIVE, None)
            .try_fold(0, |count, entry| Ok(entry.map(|_| count + 1)?))
    }

    /// One for each kind of request. A copy of a log must have caught up first.
    pub fn count_requests(&self) -> Result<[RequestCount; 3]> {
        let mut is_whole = lock(&self.census.is_whole);
        if !*is_whole {
            self.take_census()?;
            *is_whole = true;
        }
        let mut tallies =
            RequestKind::ALL.map(|kind| RequestCount { kind, count: 0, oldest_at_ms: None });
        for (kind, at_ms) in lock(&self.census.requests).values() {
            for tally in tallies.iter_mut().filter(|tally| tally.kind == *kind) {
                tally.count += 1;
                tally.oldest_at_ms = Some(tally.oldest_at_ms.map_or(*at_ms, |it| it.min(*at_ms)));
            }
        }
        Ok(tallies)
    }

    fn take_census(&self) -> Result<()> {
        self.census.is_kept.store(true, SeqCst);
        for entry in self.scan(INDEXES, keys::LIVE, None) {
            let key = entry?.0;
            let (_, run_id) = timed(&key[keys::INDEX_PREFIX_BYTES..])?;
            let Some((run, _)) = self.load(run_id)? else { continue };
            if run.open_requests().next().is_none() {
                continue;
            }
            let opened = self.opening_times(&run)?;
            // Read again under the lock, so that no later write is overwritten.
            let mut requests = lock(&self.census.requests);
            if let Some((run, _)) = self.load(run_id)? {
                enter(&mut requests, &run, |number, known| {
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
