//! Which runs have a fork. A redo must know, since the fork may have done the run's work.

use std::collections::HashSet;

use belay_core::shared_row::{SHARED_ROWS, SharedRow};
use belay_orchestrator::ClusterStore;
use belay_orchestrator::cluster_store::Depth;
use belay_protocol::json::digest;
use belay_store::{Filter, Order};

use super::{MAX_PAGE, Views};
use crate::error::Error;

/// A fork's `source` is this, and the id of the run that it was made from.
pub(crate) const FORK_OF: &str = "a fork of ";

/// Returns the key of the row that notes that a run has a fork. Without a run, it is the prefix of all.
pub(crate) fn fork_row(source: Option<&str>) -> String {
    format!("{SHARED_ROWS}forked/{}", source.map(|id| digest(&[id])).unwrap_or_default())
}

impl Views {
    /// Returns the ids of all the runs that have a fork.
    pub(super) fn forked_runs(&self) -> Result<HashSet<String>, Error> {
        let Some(store) = self.store() else { return Ok(HashSet::new()) };
        let rows = store.every_row::<SharedRow<String>>(&fork_row(None))?;
        let noted = rows.into_iter().map(|row| row.value);
        Ok(noted.chain(self.forked_in_format_1()?.iter().cloned()).collect())
    }

    /// Format 1 has no rows for its forks, so they are looked for, once, among the oldest runs.
    pub(super) fn forked_in_format_1(&self) -> Result<&HashSet<String>, Error> {
        if let Some(known) = self.forked_in_format_1.get() {
            return Ok(known);
        }
        let found = self.store().map(sources_of_old_forks).transpose()?.unwrap_or_default();
        Ok(self.forked_in_format_1.get_or_init(|| found))
    }
}

fn sources_of_old_forks(store: &ClusterStore) -> Result<HashSet<String>, Error> {
    let mut sources = HashSet::new();
    let mut after = None;
    loop {
        let mut listed =
            store.search(&Filter::default(), Order::Oldest, after.as_ref(), MAX_PAGE)?;
        let store = store.prefetched(listed.iter().map(|(_, id)| id.as_str()), Depth::State)?;
        let mut has_old_runs = false;
        for (_, id) in &listed {
            if let Some(run) = store.local_run(id)?.filter(|run| run.is_of_format_1()) {
                has_old_runs = true;
                sources.extend(run.source.strip_prefix(FORK_OF).map(str::to_owned));
            }
        }
        after = listed.pop();
        if !has_old_runs {
            return Ok(sources);
        }
    }
}
