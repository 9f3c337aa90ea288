//! Opens a node's store, and decides whether it is a copy of this log.
//!
//! Invariant: a store that has history is never deleted, since it may be the last copy.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use belay_orchestrator::now_ms;
use belay_orchestrator::replica::records::LogRecord;
use belay_orchestrator::replica::{Read, SharedLog, Stream, latest_snapshot};
use belay_store::{Store, StoreError, StoreOptions};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use tokio::task::block_in_place;

use super::log::KafkaLog;
use crate::{Cluster, REQUEST_TIMEOUT, retry_at_startup};

/// A store that has been opened, and must be checked against the log before it is used.
pub struct UncheckedStore {
    path: PathBuf,
    store_options: StoreOptions,
    /// The store, or a description of how it is damaged.
    store: Result<Store, String>,
}

/// How one partition of a store compares with the log.
#[derive(PartialEq)]
enum StoreState {
    /// The store can follow the log from its position.
    Current,
    /// The store has no history.
    Empty,
    /// The log has been trimmed past the store's position, and the snapshots can replace it.
    Behind,
    /// The store has history that the log cannot give back.
    Irreplaceable,
}

impl UncheckedStore {
    /// Opens the store. Damage is not an error yet, since the log may be able to replace it.
    pub fn open(path: PathBuf, store_options: &StoreOptions) -> Result<Self> {
        let store = match Store::open(&path, store_options) {
            Err(StoreError::Damaged(cause)) => Err(cause),
            opened => Ok(opened?),
        };
        Ok(Self { path, store_options: store_options.clone(), store })
    }

    /// Whether the store has history, in which case the log that it copied must exist.
    pub fn has_history(&self, cluster: &Cluster) -> Result<bool> {
        let Ok(store) = &self.store else { return Ok(true) };
        let positions = (0..cluster.partitions()).map(|partition| store.position(partition));
        let positions: Vec<_> = positions.collect::<Result<_, _>>()?;
        Ok(positions.iter().flatten().any(|position| position.offset >= 0))
    }

    /// Returns this store if it can follow the log, or an empty one if the log can refill that.
    pub async fn adopt(self, cluster: &Cluster) -> Result<Store> {
        let Self { path, store_options, store } = self;
        let store = match store {
            Ok(store) => store,
            Err(cause) => return replace(&path, &store_options, &format!("is damaged ({cause})")),
        };
        let mut states = Vec::new();
        for log in super::logs(cluster) {
            states
                .push(retry_at_startup(async || block_in_place(|| state_of(&log, &store))).await?);
        }
        if let Some(partition) = states.iter().position(|it| *it == StoreState::Irreplaceable) {
            bail!(
                "{} has history that topic {}[{partition}] lacks, and that {} cannot make up for: \
                 records were deleted, or these are other brokers. The folder may be the last copy, \
                 and is left as it is; correct --kafka, restore the topic, or move the folder away",
                path.display(),
                cluster.name("events"),
                cluster.name("snapshots"),
            );
        }
        if states.contains(&StoreState::Behind) {
            drop(store);
            return replace(&path, &store_options, "is older than the log now reaches back");
        }
        // An interrupted restore starts again, since the log has everything that it had copied.
        if states.iter().all(|state| *state == StoreState::Empty) {
            return Ok(store.reset()?);
        }
        for (partition, state) in (0..).zip(states) {
            if state == StoreState::Empty && store.holds(partition)? {
                store.mark_unfinished(partition)?;
            }
        }
        Ok(store)
    }
}

fn replace(path: &Path, store_options: &StoreOptions, reason: &str) -> Result<Store> {
    let aside = path.with_added_extension(format!("set-aside-{}", now_ms()));
    std::fs::rename(path, &aside).with_context(|| format!("{} cannot be moved", path.display()))?;
    tracing::warn!(
        "the store {reason}, so it is built again from the log. The old one is kept as {}; delete it \
         once this node is ready",
        aside.display()
    );
    Ok(Store::open(path, store_options)?)
}

fn state_of(log: &KafkaLog, store: &Store) -> Result<StoreState> {
    let Some(position) = store.position(log.partition)? else { return Ok(StoreState::Empty) };
    let start = log.start(Stream::Events)?;
    Ok(match position.offset {
        ..0 if start == 0 => StoreState::Current,
        ..0 => StoreState::Empty,
        offset if offset < start => match latest_snapshot(log, REQUEST_TIMEOUT)? {
            Some(marked) if marked >= start => StoreState::Behind,
            _ => StoreState::Irreplaceable,
        },
        offset if owner_at(log, offset)? == Some(position.owner) => StoreState::Current,
        _ => StoreState::Irreplaceable,
    })
}

/// Returns the owner that wrote the commit record at this offset, if there is such a record.
fn owner_at(log: &KafkaLog, wanted: i64) -> Result<Option<String>> {
    let mut events = log.read(Stream::Events, wanted)?;
    if events.end()? <= wanted {
        return Ok(None);
    }
    let mut read = events.next(REQUEST_TIMEOUT)?;
    // The commit record may be the last of a bundle.
    while matches!(read, Read::Record { offset, .. } if offset < wanted) {
        read = events.next(REQUEST_TIMEOUT)?;
    }
    Ok(match read {
        Read::Record { offset, bytes } => match LogRecord::decode(&bytes) {
            Ok(LogRecord::Commit(commit)) if offset == wanted => Some(commit.owner),
            _ => None,
        },
        Read::End | Read::Unreadable { .. } => None,
        Read::Nothing => bail!(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut)),
    })
}
