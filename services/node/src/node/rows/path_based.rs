//! Finds the runs that version 0.1 stored for records without an id.
//!
//! Their ids hashed the file's path, which may have changed since, so they are found by their input.

use std::collections::HashMap;
use std::sync::Arc;

use belay_orchestrator::ClusterStore;
use belay_orchestrator::cluster_store::Depth;
use belay_store::{Filter, Order, StoreError};
use tokio::sync::Mutex;

use super::id::{RowId, is_digest, shortened};
use super::place_of;

const PAGE: usize = 4096;

/// An index of those runs for each workflow. It is built when it is first needed, and no run is
/// added to it later.
#[derive(Default)]
pub struct PathBasedRuns(Mutex<HashMap<String, Arc<Index>>>);

/// One workflow's runs, by the digest of their input.
#[derive(Default)]
pub(super) struct Index(HashMap<String, Vec<Stored>>);

struct Stored {
    id: String,
    file: String,
    line: u64,
}

impl PathBasedRuns {
    pub(super) async fn of(
        &self,
        store: &ClusterStore,
        workflow: &str,
    ) -> Result<Arc<Index>, StoreError> {
        let mut indexes = self.0.lock().await;
        if let Some(index) = indexes.get(workflow) {
            return Ok(index.clone());
        }
        let index = Arc::new(tokio::task::block_in_place(|| Index::build(store, workflow))?);
        indexes.insert(workflow.to_owned(), index.clone());
        Ok(index)
    }
}

impl Index {
    fn build(store: &ClusterStore, workflow: &str) -> Result<Self, StoreError> {
        let prefix = format!("{workflow}:");
        let mut index = Self::default();
        let mut after = None;
        loop {
            let mut page = store.search(&Filter::default(), Order::Oldest, after.as_ref(), PAGE)?;
            let ids = page.iter().map(|(_, run_id)| run_id.as_str());
            let ids = ids.filter(|run_id| run_id.strip_prefix(&prefix).is_some_and(is_digest));
            let store = store.prefetched(ids, Depth::State)?;
            for listing in &page {
                let Some(id) = listing.1.strip_prefix(&prefix) else { continue };
                // Every run from here on was started after the upgrade.
                if RowId::parse(id).is_some() {
                    return Ok(index);
                }
                if !is_digest(id) {
                    continue;
                }
                let run = store.summary(listing)?;
                if let Some((file, line)) = place_of(&run.source) {
                    let stored = Stored { id: id.to_owned(), file: file.to_owned(), line };
                    index.0.entry(shortened(&run.input_digest)).or_default().push(stored);
                }
            }
            after = page.pop();
            if after.is_none() {
                return Ok(index);
            }
        }
    }

    /// Finds the run of a record. Equal records of several files were several runs, so those of its
    /// own file come first.
    pub fn id_of(&self, row: &RowId, file: Option<&str>) -> Option<&str> {
        let mut equal: Vec<_> = self.0.get(&row.digest)?.iter().collect();
        equal.sort_by_key(|run| (Some(run.file.as_str()) != file, &run.file, run.line));
        equal.get(row.occurrence - 1).map(|run| run.id.as_str())
    }
}
