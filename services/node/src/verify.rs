//! Checks a store against its log.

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
    let scratch = Scratch::at(data.join("verify-rebuilt"));
    partition::verify(
        cluster,
        store,
        Store::open(&scratch.0, &StoreOptions { keys: cluster.keys.clone(), archive: None })?,
    )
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
