//! Wires up the roles of one node of a cluster.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Once};
use std::time::Duration;

use anyhow::{Result, ensure};
use belay_agent::feed::Brokers;
use belay_core::check::{Project, Sources};
use belay_core::spec::Settings;
use belay_kafka::partition::FoundStore;
use belay_kafka::worker::{Holdings, Worker};
use belay_kafka::{Cluster, Placement, Sender, intake, lost_tasks, partition};
use belay_orchestrator::{Waiters, Waiting};
use belay_worker::{KAFKA_VARIABLE, Permits, Pools, Site};
use tokio::sync::mpsc;

use super::service::{PoolExecutor, QUEUE_LENGTH, Setup};
use super::status::project_version;
use super::{Node, Route, Service};
use crate::cli::{Global, Role, Serve};

const SEND_TIME: Duration = Duration::from_secs(30);
const NAMESPACE_VARIABLE: &str = "BELAY_NAMESPACE";

pub(super) struct Link {
    pub sender: Sender,
    pub project: Arc<Project>,
    pub cluster: Cluster,
    pub placement: Placement,
    /// What a `serve` was started from, and the version of that.
    files: Option<(Sources, String)>,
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
    let kafka = std::env::var(KAFKA_VARIABLE);
    let namespace = std::env::var(NAMESPACE_VARIABLE);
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
    sources: Sources,
    serve: Option<&Serve>,
) -> Result<()> {
    let has = |role| serve.map_or(role == Role::Api, |serve| serve.roles.contains(&role));
    let project = &setup.project;
    let crew = service.crew.clone();
    cluster.keys = setup.keeping.keys.clone();
    cluster.keep_inputs_ms = project.settings.storage.summary_after.map(|age| age.ms);
    let cluster = &cluster.serving(project.contracts.values());
    let began = std::time::Instant::now();
    let keeps_runs = has(Role::Orchestrator) || has(Role::Api);
    let open = || FoundStore::open(setup.folder.store(Some(cluster)), &setup.keeping);
    let found = keeps_runs.then(open).transpose()?;
    metrics::gauge!("belay_restore_seconds", "stage" => "open").set(began.elapsed());
    let has_history = found.as_ref().map_or(Ok(false), |found| found.has_history(cluster))?;
    let monitor = cluster.prepare_topics(project, has_history).await?;
    partition::require_keys(cluster).await?;

    if let Some(found) = found {
        let store = Arc::new(found.adopt(cluster).await?);
        let sender = Sender::new(cluster, Some(SEND_TIME))?;
        sender.define(project.plans.values().map(Arc::as_ref)).await?;
        let waiters = Arc::new(Waiters::default());
        let (caught_up, placement) =
            partition::start(cluster, &store, &waiters, has(Role::Orchestrator), &crew)?;
        if has(Role::Orchestrator) {
            lost_tasks::start(cluster, &store, &placement, &sender, &crew)?;
        }
        let files = serve.map(|_| (sources, service.own.project_version.clone()));
        let project = project.clone();
        let cluster = cluster.clone();
        let route = Route::Kafka(Box::new(Link {
            sender,
            project,
            cluster,
            placement,
            files,
            warned: Once::new(),
        }));
        service.node = Some(Arc::new(Node::new(route, setup, store, waiters, caught_up)));
    }
    monitor.start(serve.map(|_| service.own.clone()), &crew)?;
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
    /// A node of a cluster keeps the project that it started with, so it must not seem to have taken
    /// up a change.
    pub fn require_same_files(&self, folder: &Path) -> Result<()> {
        let Some((sources, version)) = &self.files else { return Ok(()) };
        let today = crate::project::read(folder)?;
        ensure!(
            today == *sources
                || project_version(&crate::project::check(&today)?, today.agent_settings.as_ref())
                    == *version,
            "the project's files have changed, and on Kafka a node reads them only at its start; \
             restart `belay serve`"
        );
        Ok(())
    }

    pub fn warn_if_unanswered(&self, waiting: &Waiting) {
        if !waiting.has_reply() {
            let advice =
                "no orchestrator has answered yet. The command is kept until a `belay serve` does";
            self.warned.call_once(|| tracing::warn!("{advice}"));
        }
    }
}
