//! Leaving the store so that it opens quickly.

use crate::Store;
use crate::error::Result;
use crate::keys::{CHUNKS, EVENTS, IDS, INDEXES, RUNS};

/// Reading this much of RocksDB's log again takes a few milliseconds.
const LEAST_WORTH_FILING: u64 = 2 << 20;

impl Store {
    /// Files the latest writes, if they are many. Otherwise each command that only reads would
    /// first apply them all again, which takes far longer than any look-up.
    pub fn flush_if_large(&self) -> Result<()> {
        let files = self.db.path().read_dir().into_iter().flatten().flatten();
        let logs = files.filter(|file| file.path().extension().is_some_and(|it| it == "log"));
        if logs.filter_map(|log| Some(log.metadata().ok()?.len())).sum::<u64>()
            >= LEAST_WORTH_FILING
        {
            let families = [INDEXES, IDS, RUNS, EVENTS, CHUNKS].map(|name| self.family(name));
            self.db.flush_cfs_opt(&families, &Default::default())?;
        }
        Ok(())
    }
}
