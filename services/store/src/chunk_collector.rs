//! The locks that keep writes and the garbage collection of [chunks](crate::chunks) apart.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The prefix of a hash. A collision only keeps an unused chunk alive.
pub(crate) type Mark = [u8; 8];

#[derive(Default)]
pub(crate) struct ChunkCollector {
    /// A write holds this shared from its first look at a chunk until it is done.
    write_lock: RwLock<()>,
    /// The chunks that writes have used, while a collection is under way.
    used: Mutex<Option<HashSet<Mark>>>,
    collection_lock: Mutex<()>,
}

impl ChunkCollector {
    pub fn lock_shared(&self) -> RwLockReadGuard<'_, ()> {
        self.write_lock.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps every other write out.
    pub fn lock_exclusive(&self) -> RwLockWriteGuard<'_, ()> {
        self.write_lock.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps every other collection out.
    pub fn lock_collection(&self) -> MutexGuard<'_, ()> {
        self.collection_lock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn used(&self) -> MutexGuard<'_, Option<HashSet<Mark>>> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
