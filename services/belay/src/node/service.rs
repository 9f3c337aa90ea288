//! All that runs in this process, started and stopped in order.

use std::sync::Arc;

use anyhow::Result;
use belay_core::check::{Project, SourceFile, Sources};
use belay_core::{Control, Task};
use belay_kafka::worker::{Executor, Worker};
use belay_kafka::{Cluster, NodeInfo};
use belay_orchestrator::{Crew, unique_id};
use belay_store::Keeping;
use belay_worker::{Encryption, Pools, Site};

use super::{Node, NodeStatus, embedded, kafka, reply_cache, status};
use crate::alerts::Queues;
use crate::cli::{Global, Serve};
use crate::data_folder::DataFolder;

/// Messages that may wait between the pools and the log.
pub(super) const QUEUE_LENGTH: usize = 4096;

/// Why this process runs a node, which decides what it takes up of the work that it finds.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Everything, for as long as it lives.
    Serve,
    /// Everything, until it is done.
    Run,
    /// Nothing: it only records inputs.
    Submit,
    /// Only the runs that it is asked about.
    Steer,
}

pub struct Service {
    /// None in a process that is only a worker.
    pub node: Option<Arc<Node>>,
    pub crew: Crew,
    /// Embedded only.
    pub alerts: Option<Arc<Queues>>,
    pub pools: Option<Arc<Pools>>,
    pub(super) worker: Option<Worker>,
    pub(super) own: NodeInfo,
    cluster: Option<Cluster>,
    agent_settings: Option<SourceFile>,
}

/// What a service is started from.
pub(super) struct Setup<'a> {
    pub global: &'a Global,
    pub folder: &'a DataFolder,
    pub purpose: Purpose,
    pub project: Arc<Project>,
    pub keeping: Keeping,
    encryption: Encryption,
}

impl Service {
    /// The caller holds the data folder's lock, unless the only role is the worker's.
    pub async fn start(
        global: &Global,
        folder: &DataFolder,
        (sources, project): (Sources, Project),
        purpose: Purpose,
        serve: Option<&Serve>,
    ) -> Result<Self> {
        let keeping = super::keeping(&project.settings.storage, &global.project)?;
        let encryption = super::encryption(&project.settings.storage, folder.path())?;
        let setup =
            Setup { global, folder, purpose, project: Arc::new(project), keeping, encryption };
        let cluster = kafka::cluster(global, &setup.project.settings)?;
        let id = cluster.as_ref().map_or_else(unique_id, |cluster| cluster.node_id.clone());
        let version = status::project_version(&setup.project, sources.agent_settings.as_ref());
        let mut service = Self {
            node: None,
            crew: Crew::default(),
            alerts: None,
            pools: None,
            worker: None,
            own: status::describe(id, version, serve),
            cluster: cluster.clone(),
            agent_settings: sources.agent_settings.clone(),
        };
        let started = match cluster {
            Some(cluster) => kafka::start(&mut service, &setup, cluster, sources, serve).await,
            None => embedded::start(&mut service, &setup, sources).await,
        };
        if started.is_err() {
            service.stop().await;
        } else if purpose == Purpose::Serve {
            reply_cache::keep_tidy(&service, &setup);
        }
        started.map(|()| service)
    }

    pub fn status(&self) -> NodeStatus {
        NodeStatus {
            own: self.own.clone(),
            crew: self.crew.clone(),
            node: self.node.clone(),
            cluster: self.cluster.clone(),
            agent_settings: self.agent_settings.clone(),
        }
    }

    /// On Kafka its partitions go to other nodes at once. Calls in flight get a moment to finish, and their results are committed.
    pub async fn stop(&self) {
        self.crew.begin_leaving();
        if let Some(pools) = &self.pools {
            pools.shut_down().await;
        }
        if let Some(worker) = &self.worker {
            worker.hand_back().await;
        }
        self.crew.stop().await;
        if let Some(Err(cause)) = self.node.as_ref().map(|node| node.store.file_latest_writes()) {
            tracing::debug!("the store will be slower to open: {cause}");
        }
        belay_kafka::clients_closed().await;
    }
}

impl Setup<'_> {
    pub fn site(&self, worker_id: String) -> Result<Site> {
        let site = Site::new(&self.global.project, self.folder.path(), worker_id)?;
        Ok(Site {
            keep_warm: self.purpose == Purpose::Serve,
            encryption: self.encryption.clone(),
            ..site
        })
    }
}

/// The pools, as a Kafka worker needs them.
pub(super) struct PoolExecutor(pub Arc<Pools>);

impl Executor for PoolExecutor {
    fn send(&self, task: Task) {
        self.0.send(task);
    }

    fn tell(&self, control: Control) {
        self.0.tell(control);
    }
}
