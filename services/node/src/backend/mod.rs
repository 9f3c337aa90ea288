//! What differs between the embedded log and Kafka.

pub mod embedded;
pub mod kafka;
mod kafka_purge;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use belay_core::erasure::{ErasureRequest, Remnant};
use belay_core::{Refusal, RunLine};
use belay_kafka::worker::Worker;
use belay_kafka::{Lag, TopicProgress};
use belay_orchestrator::{
    ClusterStore, Envelope, Limits, SharedLimits, Supervisor, Until, Waiters,
};
use belay_store::{Audit, Store, StoreOptions};
use belay_worker::{Encryption, Pools, WorkerConfig};

use crate::alerts::Queues;
use crate::config::{NodeConfig, Purpose};
use crate::data_folder::DataFolder;
use crate::deltas::DeltaHub;
use crate::error::Error;
use crate::project::{Project, ProjectFiles};

/// This many messages may wait between the pools and the log.
const QUEUE_LENGTH: usize = 4096;
const COUNT_WORKERS_EVERY: Duration = Duration::from_millis(250);

/// The run as a command left it, or why the command was refused.
pub type Reply = Result<RunLine, Refusal>;

/// How many partitions this node has a copy of, and how many no node can answer for.
pub struct Copies {
    pub kept: usize,
    pub missing: usize,
}

/// A log with the engine behind it, as a node uses it.
#[async_trait]
pub trait Backend: Send + Sync {
    /// The runs of the whole log, wherever they are kept.
    fn store(&self) -> &ClusterStore;

    /// Those who wait for runs to change.
    fn waiters(&self) -> &Waiters;

    /// The project that new runs start under.
    fn project(&self) -> Arc<Project>;

    /// Takes up changes to the project's files, or says why it cannot.
    async fn reload(&self) -> Result<()>;

    /// The prefix of the log's topics, if it has topics.
    fn namespace(&self) -> Option<&str>;

    /// Whether this process alone decides runs and calls their agents.
    fn is_standalone(&self) -> bool;

    /// Whether the store has caught up with the log.
    fn is_caught_up(&self) -> bool;

    /// Waits until the store has caught up with the log.
    async fn catch_up(&self);

    /// Waits a while for the partitions that are being copied to the store or deleted from it.
    async fn settle(&self) {}

    /// Counts the partitions by who has a copy of them.
    fn copies(&self) -> Copies {
        Copies { kept: 1, missing: 0 }
    }

    /// Sends a command to its run's owner, and waits for as long as `until` says.
    async fn send(&self, envelope: Envelope, until: Until) -> Result<Reply, Error>;

    /// Gives an id in each partition, under which a command reaches that partition's owner.
    fn partition_addresses(&self) -> Vec<String>;

    /// Where the deltas of all workers arrive.
    async fn deltas(&self) -> &Arc<DeltaHub>;

    /// Says for each partition whether this node owns it.
    fn ownership(&self) -> Vec<bool>;

    /// Whether this node owns the partition of this id.
    fn owns(&self, id: &str) -> bool;

    /// The partition of this id.
    fn partition_of(&self, id: &str) -> u16;

    /// Destroys the keys that the log has encrypted these with. It blocks.
    fn destroy_keys(&self, remnants: &[Remnant]) -> Result<()>;

    /// Purges what a shared log's queues and nodes still have of an erasure's runs. It returns a note
    /// on what is left to happen by itself, if anything is.
    async fn purge(&self, request: &ErasureRequest) -> Result<Option<String>>;

    /// How far each workflow has read the topics of its triggers. It may block.
    fn trigger_progress(&self) -> Result<Vec<TopicProgress>>;

    /// Why records on this node wait for the schema registry, if they do.
    fn schema_registry_problem(&self) -> Option<String>;

    /// How many records wait in each stream. It may block.
    fn lag(&self) -> Result<Vec<Lag>>;

    /// Deletes the records of the log that no run needs any more.
    async fn trim(&self) -> Result<()>;

    /// Checks a copy of the store against the log, with room to work in `data`. It blocks.
    fn verify(&self, data: &Path, copy: &Store) -> Result<Audit>;
}

/// What a backend is started from.
pub struct Setup<'a> {
    pub config: &'a NodeConfig,
    pub folder: &'a DataFolder,
    pub purpose: Purpose,
    pub files: ProjectFiles,
    pub project: Arc<Project>,
    pub store_options: StoreOptions,
    pub encryption: Encryption,
}

/// What a backend has started. It is filled in as the start goes on, so that a start which fails
/// half way can be stopped in order.
#[derive(Default)]
pub struct Started {
    pub supervisor: Supervisor,
    /// Only the embedded log queues its alerts.
    pub alerts: Option<Arc<Queues>>,
    pub pools: Option<Arc<Pools>>,
    pub worker: Option<Worker>,
}

impl Setup<'_> {
    fn worker_config(&self, worker_id: String) -> Result<WorkerConfig> {
        let worker = WorkerConfig::new(&self.config.project, self.folder.path(), worker_id)?;
        Ok(WorkerConfig {
            keep_warm: self.purpose == Purpose::Serve,
            encryption: self.encryption.clone(),
            ..worker
        })
    }
}

/// Keeps an orchestrator's limits in step with the workers that come and go.
fn follow_workers(
    limits: SharedLimits,
    supervisor: &Supervisor,
    current: impl Fn() -> Limits + Send + 'static,
) {
    tokio::spawn(supervisor.stop_token().run_until_cancelled_owned(async move {
        loop {
            tokio::time::sleep(COUNT_WORKERS_EVERY).await;
            limits.set(current());
        }
    }));
}

fn not_stored() -> Error {
    Error::Unavailable("the command could not be stored".to_owned())
}
