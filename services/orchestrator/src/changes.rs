//! Notices of the runs that change, for those who watch on this node and on others.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use belay_core::{Run, Status};
use belay_protocol::Millis;
use belay_store::{Store, StoreError};
use serde::{Deserialize, Serialize};

/// How many updates a subscriber may fall behind before it misses some.
pub(crate) const UPDATES_KEPT: usize = 4096;

/// A run's status after a commit that changed it.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunUpdate {
    pub run_id: String,
    pub status: Status,
    pub state: String,
    pub seq: i64,
    pub updated_at_ms: Millis,
}

impl RunUpdate {
    /// Describes a run as it is now.
    pub fn of(run: &Run) -> Self {
        let run_id = run.id.clone();
        let state = run.state().to_owned();
        Self { run_id, status: run.status(), state, seq: run.seq, updated_at_ms: run.updated_at_ms }
    }
}

/// What has changed in a partition since some commit.
#[derive(Serialize, Deserialize)]
pub struct Changes {
    /// Each run's latest update, or `None` if they are no longer all known.
    pub updates: Option<Vec<RunUpdate>>,
    /// The offset of the last commit that this covers.
    pub through: i64,
}

/// The latest updates of the partitions that other nodes do not keep. They go by the log's offsets,
/// so a watcher can go on with the standby where it left off with the owner.
#[derive(Default)]
pub struct RecentChanges {
    is_in_use: AtomicBool,
    partitions: Mutex<BTreeMap<u16, Recent>>,
}

struct Recent {
    /// It has the updates of every commit after this offset.
    after: i64,
    through: i64,
    updates: VecDeque<(i64, RunUpdate)>,
}

impl RecentChanges {
    /// Begins to keep a partition's updates, unless they are being kept.
    pub fn start(&self, store: &Store, partition: u16) -> Result<(), StoreError> {
        let mut partitions = self.partitions();
        if let Entry::Vacant(entry) = partitions.entry(partition) {
            // This comes first, so that any commit after the position finds it.
            self.is_in_use.store(true, Ordering::SeqCst);
            let at = store.position(partition)?.map_or(-1, |at| at.offset);
            entry.insert(Recent { after: at, through: at, updates: VecDeque::new() });
        }
        Ok(())
    }

    /// Drops a partition's updates, and keeps no more.
    pub fn stop(&self, partition: u16) {
        let mut partitions = self.partitions();
        partitions.remove(&partition);
        self.is_in_use.store(!partitions.is_empty(), Ordering::SeqCst);
    }

    /// Returns what has changed after the commit at an offset, or `None` if nothing has.
    pub fn since(&self, partition: u16, offset: i64) -> Option<Changes> {
        let partitions = self.partitions();
        let recent = partitions.get(&partition).filter(|recent| recent.through > offset)?;
        let updates = (recent.after <= offset).then(|| {
            let new = recent.updates.iter().filter(|(at, _)| *at > offset);
            let latest: BTreeMap<_, _> = new.map(|(_, update)| (&update.run_id, update)).collect();
            latest.into_values().cloned().collect()
        });
        Some(Changes { updates, through: recent.through })
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.is_in_use.load(Ordering::SeqCst)
    }

    pub(crate) fn record(&self, partition: u16, offset: i64, updates: Vec<RunUpdate>) {
        let mut partitions = self.partitions();
        let Some(recent) = partitions.get_mut(&partition) else { return };
        recent.through = offset;
        recent.updates.extend(updates.into_iter().map(|update| (offset, update)));
        let excess = recent.updates.len().saturating_sub(UPDATES_KEPT);
        if let Some((last_dropped, _)) = recent.updates.drain(..excess).next_back() {
            recent.after = last_dropped;
        }
    }

    fn partitions(&self) -> MutexGuard<'_, BTreeMap<u16, Recent>> {
        self.partitions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
