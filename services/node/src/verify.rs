//! Work on a whole log that needs scratch stores: checking it, and dividing it anew.

use std::path::{Path, PathBuf};

use anyhow::Result;
use belay_kafka::{Cluster, partition};
use belay_store::{Audit, Store, StoreOptions};

/// Checks a store against its log, while nothing writes to it. On Kafka with no store, only the log
/// is checked.
pub fn verify(data: &Path, cluster: Option<&Cluster>, store: Option<&Store>) -> Result<Audit> {
    let Some(cluster) = cluster else {
        let mut audit = Audit::default();
        store.map(|store| store.audit(1, &mut audit)).transpose()?;
        return Ok(audit);
    };
    cluster.check_connection()?;
    cluster.require_log()?;
    let [rebuilt, restored] =
        ["verify-rebuilt", "verify-restored"].map(|name| Scratch::at(data.join(name)));
    let options = StoreOptions { keys: cluster.keys.clone(), archive: None };
    let open = |scratch: &Scratch| Store::open(scratch.path(), &options);
    partition::verify(cluster, store, open(&rebuilt)?, open(&restored)?)
}

/// Gives a namespace the partitions that the settings name, and returns how many it had.
pub async fn repartition(data: &Path, cluster: &Cluster, note: &dyn Fn(&str)) -> Result<usize> {
    let scratch = Scratch::at(data.join("verify-repartition"));
    let options = StoreOptions { keys: cluster.keys.clone(), archive: None };
    partition::repartition(cluster, Store::open(scratch.path(), &options)?, note).await
}

/// A folder with a fixed name, so that what a crash leaves is cleared the next time.
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn at(path: PathBuf) -> Self {
        let _ = std::fs::remove_dir_all(&path);
        Self(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}
