//! Flushes the store at shutdown, so that it opens quickly.

use crate::Store;
use crate::error::Result;
use crate::keys::{CHUNKS, EVENTS, IDS, INDEXES, RUNS};

/// Replaying this much of RocksDB's write-ahead log takes a few milliseconds.
const MIN_WAL_BYTES_TO_FLUSH: u64 = 2 << 20;

impl Store {
    /// Flushes the memtables if the write-ahead log is large. Otherwise every read-only command
    /// would first replay that log, which takes far longer than any look-up.
    pub fn flush_if_large(&self) -> Result<()> {
        let files = self.db.path().read_dir().into_iter().flatten().flatten();
        let logs = files.filter(|file| file.path().extension().is_some_and(|it| it == "log"));
        if logs.filter_map(|log| Some(log.metadata().ok()?.len())).sum::<u64>()
            >= MIN_WAL_BYTES_TO_FLUSH
        {
            let families = [INDEXES, IDS, RUNS, EVENTS, CHUNKS].map(|name| self.family(name));
            self.db.flush_cfs_opt(&families, &Default::default())?;
        }
        Ok(())
    }
}
