//! Verifies that a shared log's snapshots lead to the same state as its events.

use crate::error::Result;
use crate::keys::{self, IDS, INDEXES};
use crate::{Audit, Store};

/// What the log carries whole at each change, with where its name begins in a key.
const VALUES: [(&str, &[u8], usize); 3] = [
    ("row", keys::ROWS, keys::INDEX_PREFIX_BYTES),
    ("thread", keys::THREADS, keys::THREADS.len()),
    ("state of", keys::SCHEDULES, keys::SCHEDULES.len()),
];

impl Store {
    /// Reports what this store, which was restored from snapshots, has otherwise than `log`, which
    /// was built from the events up to the same commits. If those are trimmed, this may have more.
    pub fn compare_restored(&self, log: &Store, is_trimmed: bool, audit: &mut Audit) -> Result<()> {
        let state = |store: &Store, run_id: &str| -> Result<_> {
            Ok(store.load(run_id)?.map(|(run, _)| run.snapshot()))
        };
        for entry in log.scan(IDS, b"", None) {
            let run_id = String::from_utf8_lossy(&entry?.0).into_owned();
            match state(self, &run_id)? {
                None => audit.add_problem(Some(&run_id), "the snapshots lack it"),
                restored if restored == state(log, &run_id)? => {}
                Some(_) => {
                    audit.add_problem(Some(&run_id), "the snapshots and the events differ on it")
                }
            }
        }
        for entry in self.scan(IDS, b"", None).filter(|_| !is_trimmed) {
            let run_id = String::from_utf8_lossy(&entry?.0).into_owned();
            if log.started_at_ms(&run_id)?.is_none() {
                audit.add_problem(Some(&run_id), "the snapshots have it, and the events do not");
            }
        }
        let value = |store: &Store, key: &[u8]| -> Result<_> {
            store.db.get(key)?.map(|stored| Ok(store.unpack(&stored)?.into_owned())).transpose()
        };
        for (noun, prefix, name_from) in VALUES {
            let restored = self.scan(INDEXES, prefix, None).filter(|entry| {
                !is_trimmed
                    && !entry.as_ref().is_ok_and(|(key, _)| matches!(log.db.get(key), Ok(Some(_))))
            });
            for entry in log.scan(INDEXES, prefix, None).chain(restored) {
                let key = entry?.0;
                if value(self, &key)? != value(log, &key)? {
                    let name = String::from_utf8_lossy(&key[name_from..]);
                    audit.add_problem(
                        None,
                        format!("the snapshots and the events differ on the {noun} `{name}`"),
                    );
                }
            }
        }
        Ok(())
    }

    /// Reports each run of this store that one which was restored from snapshots lacks.
    pub fn compare_ids(&self, restored: &Store, audit: &mut Audit) -> Result<()> {
        for entry in self.scan(IDS, b"", None) {
            let run_id = String::from_utf8_lossy(&entry?.0).into_owned();
            if restored.started_at_ms(&run_id)?.is_none() {
                audit.add_problem(Some(&run_id), "only this store has it, and no new one would");
            }
        }
        Ok(())
    }
}
