//! Wires up the roles of one node of a cluster.

use std::ffi::OsString;
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::Result;
use belay_agent::feed::Brokers;
use belay_core::check::Project;
use belay_core::spec::Settings;
use belay_kafka::worker::{Holdings, Worker};
use belay_kafka::{Cluster, Placement, Sender, intake, partition};
use belay_orchestrator::{Waiters, Waiting};
use belay_store::{Store, StoreError};
use belay_worker::{KAFKA_VARIABLE, Permits, Pools, Site};
use tokio::sync::mpsc;

use super::service::{PoolExecutor, QUEUE_LENGTH, Setup};
use super::{Node, Route, Service};
use crate::cli::{Global, Role, Serve};

const SEND_TIME: Duration = Duration::from_secs(30);
const NAMESPACE_VARIABLE: &str = "BELAY_NAMESPACE";

pub(super) struct Link {
    pub sender: Sender,
    pub project: Arc<Project>,
    pub cluster: Cluster,
    pub placement: Placement,
    warned: Once,
}

/// None for the embedded log.
pub fn brokers(global: &Global, settings: &Settings) -> Option<String> {
    global.kafka.clone().or(settings.kafka.brokers.clone())
}

pub fn cluster(global: &Global, settings: &Settings) -> Result<Option<Cluster>> {
    let Some(brokers) = brokers(global, settings) else { return Ok(None) };
    let mut settings = settings.kafka.clone();
    settings.namespace = global.namespace.clone().unwrap_or(settings.namespace);
    Cluster::new(brokers, settings, belay_orchestrator::unique_id(), &global.project).map(Some)
}

/// The log's brokers, for the feeds of a command or a built-in agent. None for the embedded log.
pub fn feeds(global: &Global) -> Result<Option<Arc<dyn Brokers>>> {
    let (_, project) = crate::project::settings_only(&global.project)?;
    Ok(cluster(global, &project.settings)?.map(|cluster| Arc::new(cluster) as _))
}

/// The options of the worker that started this agent, if its contract lists `BELAY_KAFKA`.
pub fn as_agent(global: &Global) -> Global {
    let (kafka, namespace) = (std::env::var(KAFKA_VARIABLE), std::env::var(NAMESPACE_VARIABLE));
    Global { kafka: kafka.ok(), namespace: namespace.ok(), ..global.clone() }
}

pub fn agent_variables(Cluster { brokers, settings, .. }: &Cluster) -> Vec<(String, OsString)> {
    let secrets = settings.secret_variables().into_iter();
    [(KAFKA_VARIABLE, brokers), (NAMESPACE_VARIABLE, &settings.namespace)]
        .map(|(name, value)| (name.to_owned(), value.into()))
        .into_iter()
        .chain(secrets.filter_map(|name| std::env::var_os(&name).map(|value| (name, value))))
        .collect()
}

/// Without `serve`, the node only follows the log and sends commands.
pub(super) async fn start(
    service: &mut Service,
    setup: &Setup<'_>,
    mut cluster: Cluster,
    serve: Option<&Serve>,
) -> Result<()> {
    let has = |role| serve.map_or(role == Role::Api, |serve| serve.roles.contains(&role));
    let (project, crew) = (&setup.project, service.crew.clone());
    cluster.keys = setup.keeping.keys.clone();
    let cluster = &cluster.serving(project.contracts.values());
    cluster.prepare_topics(project).await?;
    partition::require_keys(cluster).await?;

    if has(Role::Orchestrator) || has(Role::Api) {
        let sender = Sender::new(cluster, Some(SEND_TIME))?;
        sender.define(project.plans.values().map(Arc::as_ref)).await?;
        let began = std::time::Instant::now();
        let (store, damage) = Store::open_copy(&setup.folder.store(Some(cluster)), &setup.keeping)?;
        if let Some(StoreError::Damaged(cause)) = damage {
            tracing::warn!("the store is damaged, so it is built again from the log: {cause}");
        }
        let store = Arc::new(partition::adopt_store(cluster, store).await?);
        metrics::gauge!("belay_restore_seconds", "stage" => "open").set(began.elapsed());
        let waiters = Arc::new(Waiters::default());
        let (caught_up, placement) =
            partition::start(cluster, &store, &waiters, has(Role::Orchestrator), &crew)?;
        let (project, cluster) = (project.clone(), cluster.clone());
        let route = Route::Kafka(Box::new(Link {
            sender,
            project,
            cluster,
            placement,
            warned: Once::new(),
        }));
        service.node = Some(Arc::new(Node::new(route, setup, store, waiters, caught_up)));
    }
    if has(Role::Orchestrator) {
        intake::start(cluster, project, &crew)?;
        crate::alerts::feed_from_topic(&project.settings.alerts, cluster, &crew)?;
    }
    if let Some(serve) = serve.filter(|_| has(Role::Worker)) {
        let served = || project.contracts.values().filter(|contract| serve.serves(&contract.name));
        let (reports, to_send) = mpsc::channel(QUEUE_LENGTH);
        let holdings = Holdings::new(served().map(|contract| contract.name.clone()));
        let held = holdings.clone();
        let site = Site {
            kafka_variables: agent_variables(cluster),
            permits: Some(Permits(Arc::new(move |attempt| held.start_by(attempt)))),
            ..setup.site(cluster.node_id.clone())?
        };
        let pools = Arc::new(Pools::new(site, reports.clone()));
        pools.configure(served(), &project.settings);
        service.pools = Some(pools.clone());
        service.worker = Some(Worker::start(
            cluster,
            holdings,
            Arc::new(PoolExecutor(pools)),
            (reports, to_send),
            &crew,
        )?);
    }
    Ok(())
}

impl Link {
    pub fn warn_if_unanswered(&self, waiting: &Waiting) {
        if !waiting.has_reply() {
            let advice =
                "no orchestrator has answered yet. The command is kept until a `belay serve` does";
            self.warned.call_once(|| tracing::warn!("{advice}"));
        }
    }
}
