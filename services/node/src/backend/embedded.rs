//! The embedded log: the engine, the store and the pools in one process.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use belay_core::erasure::{ErasureRequest, Remnant};
use belay_kafka::{Lag, TopicProgress};
use belay_orchestrator::embedded::{EmbeddedLog, Host};
use belay_orchestrator::{
    ClusterStore, Engine, Envelope, Limits, Message, Recovery, SharedLimits, Until, Waiters, now_ms,
};
use belay_protocol::{Control, Task};
use belay_store::{Audit, Store, WriteBuffer};
use belay_worker::{Pools, WorkerConfig};
use tokio::sync::{Mutex, mpsc, watch};

use super::{Backend, QUEUE_LENGTH, Reply, Setup, Started, follow_workers, not_stored};
use crate::alerts::Queues;
use crate::config::{NodeConfig, Purpose};
use crate::deltas::DeltaHub;
use crate::error::Error;
use crate::project::{self, Project, ProjectFiles};

struct Embedded {
    config: NodeConfig,
    /// Whether this is `belay serve`, which must be able to serve every trigger.
    is_service: bool,
    store: ClusterStore,
    waiters: Arc<Waiters>,
    inbox: mpsc::Sender<Message>,
    pools: Arc<Pools>,
    limits: SharedLimits,
    deltas: Arc<DeltaHub>,
    /// The files that `project` came from. They are locked for the whole of a reload.
    files: Mutex<ProjectFiles>,
    project: watch::Sender<Arc<Project>>,
}

/// Passes the engine's tasks and alerts to the rest of this process.
struct LocalHost {
    pools: Arc<Pools>,
    alerts: Arc<Queues>,
}

/// Opens the store, and starts the engine and the pools.
pub async fn start(started: &mut Started, setup: &Setup<'_>) -> Result<Arc<dyn Backend>> {
    let is_service = setup.purpose == Purpose::Serve;
    if is_service {
        setup.project.catalog.require_no_topics()?;
    }
    let began = std::time::Instant::now();
    let store = Arc::new(Store::open(&setup.folder.store(None), &setup.store_options)?);
    metrics::gauge!("belay_restore_seconds", "stage" => "open").set(began.elapsed());
    let (inbox, messages) = mpsc::channel(QUEUE_LENGTH);
    let deltas = Arc::new(DeltaHub::default());
    let worker = setup.worker_config("embedded".to_owned())?;
    let worker = WorkerConfig { deltas: Some(deltas.clone()), watches_code: true, ..worker };
    let pools = Arc::new(Pools::new(worker, inbox.clone()));
    configure(&pools, &setup.project);
    let limits = SharedLimits::default();
    limits.set(limits_of(&pools, &setup.project));
    started.pools = Some(pools.clone());

    let takes_up_all = matches!(setup.purpose, Purpose::Serve | Purpose::Run);
    let recovery = if takes_up_all { Recovery::RedoAll } else { Recovery::RedoOnDemand };
    let waiters = Arc::new(Waiters::default());
    let buffer = WriteBuffer::new(store.clone(), 0);
    let channels = &setup.project.settings.alerts;
    let alerts = Arc::new(Queues::start(channels, is_service, &store, &started.supervisor)?);
    started.alerts = Some(alerts.clone());
    let host = Arc::new(LocalHost { pools: pools.clone(), alerts });
    let mut log = EmbeddedLog::new(messages, host, started.supervisor.stop_token());
    let notified = waiters.clone();
    let obeyed = limits.clone();
    started.supervisor.spawn("engine", move |_| {
        Engine::start(buffer, notified, obeyed, recovery, &mut log, &now_ms)?.drive(&mut log)
    })?;

    let backend = Embedded {
        config: setup.config.clone(),
        is_service,
        store: ClusterStore::local(store),
        waiters,
        inbox,
        pools,
        limits,
        deltas,
        files: Mutex::new(setup.files.clone()),
        project: watch::Sender::new(setup.project.clone()),
    };
    let pools = backend.pools.clone();
    let project = backend.project.subscribe();
    let current = move || limits_of(&pools, &project.borrow().clone());
    follow_workers(backend.limits.clone(), &started.supervisor, current);
    backend.define(&setup.project).await?;
    Ok(Arc::new(backend))
}

fn configure(pools: &Pools, Project { catalog, settings, .. }: &Project) {
    let contracts = catalog.contracts.values().chain(catalog.unused_builtins.values());
    pools.configure(contracts, &settings.for_agents());
}

fn limits_of(pools: &Pools, Project { catalog, .. }: &Project) -> Limits {
    let mut limits = Limits::of(catalog.contracts.values(), 1, 1);
    for agent in catalog.contracts.keys() {
        pools.remote_slots(agent).into_iter().for_each(|slots| limits.set_slots(agent, slots));
    }
    limits
}

impl Embedded {
    async fn enqueue(&self, message: Message) -> Result<()> {
        self.inbox.send(message).await.map_err(|_| anyhow!("Belay is stopping"))
    }

    async fn define(&self, project: &Project) -> Result<()> {
        for plan in project.catalog.plans.values() {
            self.enqueue(Message::Define(plan.definition().clone())).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for Embedded {
    fn store(&self) -> &ClusterStore {
        &self.store
    }

    fn waiters(&self) -> &Waiters {
        &self.waiters
    }

    fn project(&self) -> Arc<Project> {
        self.project.borrow().clone()
    }

    /// A project with mistakes changes nothing.
    async fn reload(&self) -> Result<()> {
        let mut files = self.files.lock().await;
        let current = project::read(&self.config)?;
        if current != *files {
            let project = project::check(&current, &self.config)?;
            if self.is_service {
                project.catalog.require_no_topics()?;
            }
            self.define(&project).await?;
            configure(&self.pools, &project);
            self.limits.set(limits_of(&self.pools, &project));
            project.register_metric_labels();
            self.project.send_replace(Arc::new(project));
            *files = current;
            tracing::info!("the project's files were read again");
        }
        Ok(())
    }

    fn namespace(&self) -> Option<&str> {
        None
    }

    fn is_standalone(&self) -> bool {
        true
    }

    fn is_caught_up(&self) -> bool {
        true
    }

    async fn catch_up(&self) {}

    async fn send(&self, envelope: Envelope, until: Until) -> Result<Reply, Error> {
        let mut waiting = self.waiters.expect(&envelope.run_id, until);
        let envelope = Envelope { reply_to: Some(waiting.token.clone()), ..envelope };
        self.enqueue(envelope.into()).await.map_err(Error::unavailable)?;
        waiting.answer().await.ok_or_else(not_stored)
    }

    fn partition_addresses(&self) -> Vec<String> {
        vec!["partition/0".to_owned()]
    }

    async fn deltas(&self) -> &Arc<DeltaHub> {
        &self.deltas
    }

    fn ownership(&self) -> Vec<bool> {
        vec![true]
    }

    fn owns(&self, _: &str) -> bool {
        true
    }

    fn partition_of(&self, _: &str) -> u16 {
        0
    }

    /// The store is the log, and deletes what is erased.
    fn destroy_keys(&self, _: &[Remnant]) -> Result<()> {
        Ok(())
    }

    async fn purge(&self, _: &ErasureRequest) -> Result<Option<String>> {
        Ok(None)
    }

    fn trigger_progress(&self) -> Result<Vec<TopicProgress>> {
        Ok(Vec::new())
    }

    fn schema_registry_problem(&self) -> Option<String> {
        None
    }

    fn lag(&self) -> Result<Vec<Lag>> {
        let records = (self.inbox.max_capacity() - self.inbox.capacity()) as i64;
        Ok(vec![Lag { stream: "commands", name: String::new(), records }])
    }

    /// The store is the log, so retention has deleted all that it can.
    async fn trim(&self) -> Result<()> {
        Ok(())
    }

    fn verify(&self, data: &Path, copy: &Store) -> Result<Audit> {
        crate::verify::verify(data, None, Some(copy))
    }
}

impl Host for LocalHost {
    fn send(&self, task: Task) {
        self.pools.send(task);
    }

    fn send_control(&self, control: Control) {
        self.pools.tell(control);
    }

    fn alert_channels(&self) -> Vec<String> {
        self.alerts.names()
    }

    fn alerts_queued(&self) {
        self.alerts.note_added();
    }
}
