//! Tracks the open requests in memory.
//!
//! The first query reads every live run, and each later write updates what it found. So a store
//! that is never asked pays nothing, and no stored format holds the requests.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

use belay_core::{RequestKind, Run};
use belay_protocol::Millis;

use crate::error::Result;

#[derive(Default)]
pub(crate) struct RequestTracker {
    is_tracking: AtomicBool,
    /// This is locked while the live runs are first read.
    is_loaded: Mutex<bool>,
    requests: Mutex<OpenRequests>,
}

/// The partition, kind and opening time of each request, by a hash of its run's id and its number.
#[derive(Default)]
pub(crate) struct OpenRequests(BTreeMap<(u64, u32), (u16, RequestKind, Millis)>);

impl RequestTracker {
    /// Begins to track writes and calls `load`, unless that has succeeded before.
    pub fn load_once(&self, load: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut is_loaded = lock(&self.is_loaded);
        if !*is_loaded {
            self.is_tracking.store(true, SeqCst);
            load()?;
            *is_loaded = true;
        }
        Ok(())
    }

    pub fn lock(&self) -> MutexGuard<'_, OpenRequests> {
        lock(&self.requests)
    }

    pub fn forget(&self, partition: u16) {
        self.lock().0.retain(|_, (its_partition, ..)| *its_partition != partition);
    }

    /// Call this after writing a run that has an open request, or had one.
    pub fn update(&self, partition: u16, run: &Run) {
        if self.is_tracking.load(SeqCst) {
            self.lock().replace(partition, run, |_, known| known.unwrap_or(run.updated_at_ms));
        }
    }
}

impl OpenRequests {
    /// Lists the kind and the opening time of each request in these partitions.
    pub fn in_partitions(&self, partitions: &[u16]) -> impl Iterator<Item = (RequestKind, Millis)> {
        let open = self.0.values().filter(|(partition, ..)| partitions.contains(partition));
        open.map(|(_, kind, at_ms)| (*kind, *at_ms))
    }

    /// Replaces a run's requests. `since` gives a request's opening time from its number and the
    /// time recorded so far, if any.
    pub fn replace(
        &mut self,
        partition: u16,
        run: &Run,
        since: impl Fn(u32, Option<Millis>) -> Millis,
    ) {
        let hash = blake3::hash(run.id.as_bytes());
        let id = u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash is 32 bytes"));
        let before: Vec<_> = self.0.range((id, 0)..=(id, u32::MAX)).map(|(key, _)| *key).collect();
        let before: BTreeMap<_, _> =
            before.iter().filter_map(|key| self.0.remove_entry(key)).collect();
        for (number, kind) in run.open_requests() {
            let known = before.get(&(id, number)).map(|(.., at_ms)| *at_ms);
            self.0.insert((id, number), (partition, kind, since(number, known)));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
