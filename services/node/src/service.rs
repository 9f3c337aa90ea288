//! All that runs in this process, started and stopped in order.

use std::sync::Arc;

use anyhow::Result;
use belay_orchestrator::{Supervisor, unique_id};
use belay_worker::Pools;

use crate::archive::store_options;
use crate::backend::{Setup, Started, embedded, kafka};
use crate::config::{NodeConfig, Purpose, Roles};
use crate::data_folder::DataFolder;
use crate::encryption::encryption;
use crate::erasure;
use crate::node::Node;
use crate::project::{Project, ProjectFiles};
use crate::reply_cache;
use crate::status::{self, NodeStatus};

/// A node with its threads and its agents' processes.
pub struct Service {
    /// A process that is only a worker has no node.
    pub node: Option<Arc<Node>>,
    started: Started,
    status: NodeStatus,
}

impl Service {
    /// Starts the node and its workers. The caller must hold the data folder's lock, unless the
    /// only role is the worker's.
    pub async fn start(
        config: &NodeConfig,
        folder: &DataFolder,
        (files, project): (ProjectFiles, Project),
        purpose: Purpose,
        roles: Option<&Roles>,
    ) -> Result<Self> {
        let storage = &project.settings.storage;
        let store_options = store_options(storage, &config.project)?;
        let encryption = encryption(config, storage)?;
        let cluster = config.cluster(&project.settings)?;
        let id = cluster.as_ref().map_or_else(unique_id, |cluster| cluster.node_id.clone());
        let own = status::describe(id, project.version(), roles);
        let project = Arc::new(project);
        let setup = Setup { config, folder, purpose, files, project, store_options, encryption };

        let mut started = Started::default();
        let backend = match cluster.clone() {
            Some(cluster) => kafka::start(&mut started, &setup, cluster, roles, &own).await,
            None => embedded::start(&mut started, &setup).await.map(Some),
        };
        let keys = setup.store_options.keys.clone();
        let started_cluster = cluster.clone().map(|mut cluster| {
            cluster.keys = keys;
            cluster
        });
        let (node, failure) = match backend {
            Ok(backend) => (backend.map(|backend| Arc::new(Node::new(backend, &setup))), None),
            Err(failure) => (None, Some(failure)),
        };
        let status =
            NodeStatus { own, supervisor: started.supervisor.clone(), node: node.clone(), cluster };
        let service = Self { node, started, status };
        if let Some(failure) = failure {
            service.stop().await;
            return Err(failure);
        }
        if purpose == Purpose::Serve {
            let node = service.node.clone();
            let at_start = setup.project.clone();
            // The embedded log's project is read again when its files change.
            let current =
                move || node.as_ref().map_or_else(|| at_start.clone(), |node| node.project());
            let passes = reply_cache::expire_periodically(folder.path().to_owned(), current);
            tokio::spawn(service.supervisor().stop_token().run_until_cancelled_owned(passes));
            let stop = || service.supervisor().stop_token();
            if let Some(node) = service.node.clone() {
                tokio::spawn(stop().run_until_cancelled_owned(erasure::advance_periodically(node)));
            }
            if let Some(cluster) = started_cluster {
                let data = folder.path().to_owned();
                let purges = erasure::purge_periodically(data, cluster, service.node.clone());
                tokio::spawn(stop().run_until_cancelled_owned(purges));
            }
            if let Some(schedules) = service.node.clone().map(Node::run_schedules) {
                tokio::spawn(
                    service.supervisor().stop_token().run_until_cancelled_owned(schedules),
                );
            }
            if let Some(jobs) = service.node.clone().map(Node::run_redo_jobs) {
                tokio::spawn(service.supervisor().stop_token().run_until_cancelled_owned(jobs));
            }
        }
        Ok(service)
    }

    /// The service's threads, which report the failure that stops them.
    pub fn supervisor(&self) -> &Supervisor {
        &self.started.supervisor
    }

    /// The agents' processes, if this service is a worker.
    pub fn pools(&self) -> Option<Arc<Pools>> {
        self.started.pools.clone()
    }

    /// What the service says of itself and of its cluster.
    pub fn status(&self) -> NodeStatus {
        self.status.clone()
    }

    /// Gives the alerts that are queued a short time to go out, before a command exits.
    pub async fn finish_alerts(&self) {
        if let Some(alerts) = &self.started.alerts {
            alerts.flush().await;
        }
    }

    /// Stops in order. On Kafka the node's partitions go to other nodes at once. Calls in flight
    /// get a moment to finish, and their results are committed.
    pub async fn stop(&self) {
        let Started { supervisor, pools, worker, .. } = &self.started;
        supervisor.begin_leaving();
        if let Some(pools) = pools {
            pools.shut_down().await;
        }
        if let Some(worker) = worker {
            worker.release_tasks().await;
        }
        supervisor.stop().await;
        if let Some(Err(cause)) = self.node.as_ref().map(|node| node.store().own().flush_if_large())
        {
            tracing::debug!("the store will be slower to open: {cause}");
        }
        belay_kafka::clients_closed().await;
    }
}
