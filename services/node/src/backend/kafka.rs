//! Kafka as the log: the roles of one node of a cluster.

use std::path::Path;
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use belay_core::erasure::{ErasureRequest, Remnant};
use belay_core::{Command, RunLine, Status};
use belay_kafka::deltas::DeltaProducer;
use belay_kafka::partition::UncheckedStore;
use belay_kafka::worker::{Executor, HeldTasks, Worker};
use belay_kafka::{
    Assignment, Cluster, Lag, LagMonitor, NodeInfo, Peers, SchemaRegistry, Sender, TopicProgress,
    intake, lost_tasks, partition,
};
use belay_orchestrator::placement::MemberKind;
use belay_orchestrator::{ClusterStore, Envelope, Limits, SharedLimits, Until, Waiters};
use belay_protocol::{Control, Task};
use belay_spec::Contract;
use belay_store::{Audit, Store};
use belay_worker::{Pools, StartDeadlines, WorkerConfig};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::{Backend, Copies, QUEUE_LENGTH, Reply, Setup, Started, follow_workers, not_stored};
use crate::cluster::agent_variables;
use crate::config::{NodeConfig, Role, Roles};
use crate::deltas::{DeltaHub, KafkaDeltas};
use crate::error::Error;
use crate::project::{self, Project, ProjectFiles};

const CARRIES_AT_ONCE: usize = 256;
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// After this time, an input that Kafka has stored is reported as running, though no orchestrator
/// has answered.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

struct Kafka {
    config: NodeConfig,
    store: ClusterStore,
    waiters: Arc<Waiters>,
    sender: Sender,
    project: Arc<Project>,
    cluster: Cluster,
    assignment: Assignment,
    peers: Arc<Peers>,
    /// The files that a service was started from. Other commands are too short-lived to need them.
    files: Option<ProjectFiles>,
    lag_monitor: Mutex<LagMonitor>,
    warned: Once,
    deltas: KafkaDeltas,
}

/// Starts the roles of a node. Without `roles`, it only reads runs and sends commands.
///
/// A node that is only a worker keeps no runs, and so has no backend.
pub async fn start(
    started: &mut Started,
    setup: &Setup<'_>,
    mut cluster: Cluster,
    roles: Option<&Roles>,
    own: &NodeInfo,
) -> Result<Option<Arc<dyn Backend>>> {
    let has = |role| roles.map_or(role == Role::Api, |roles| roles.has(role));
    let project = &setup.project;
    let supervisor = started.supervisor.clone();
    cluster.keys = setup.store_options.keys.clone();
    cluster.note_subjects(&project.catalog);
    cluster.keep_inputs_ms = project.settings.storage.summary_after.map(|age| age.ms);
    if let Some(settings) =
        project.settings.schema_registry.as_ref().filter(|_| has(Role::Orchestrator))
    {
        cluster.schema_registry = Some(SchemaRegistry::new(settings, &setup.config.project)?);
    }
    let cluster = &cluster.serving(project.catalog.contracts.values());
    let began = std::time::Instant::now();
    let keeps_runs = has(Role::Orchestrator) || has(Role::Api);
    let open = || UncheckedStore::open(setup.folder.store(Some(cluster)), &setup.store_options);
    let found = keeps_runs.then(open).transpose()?;
    metrics::gauge!("belay_restore_seconds", "stage" => "open").set(began.elapsed());
    let has_history = found.as_ref().map_or(Ok(false), |found| found.has_history(cluster))?;
    let monitor = cluster.prepare_topics(&project.catalog, has_history).await?;
    partition::require_keys(cluster).await?;

    let mut backend: Option<Arc<dyn Backend>> = None;
    if let Some(found) = found {
        let store = Arc::new(found.adopt(cluster).await?);
        let sender = Sender::new(cluster, Some(SEND_TIMEOUT))?;
        sender.define(project.catalog.plans.values().map(Arc::as_ref)).await?;
        let waiters = Arc::new(Waiters::default());
        let limits = SharedLimits::default();
        limits.set(limits_of(cluster, project));
        let kind = match roles {
            Some(_) if has(Role::Orchestrator) => MemberKind::Orchestrator,
            Some(_) => MemberKind::Api,
            None => MemberKind::Command,
        };
        let peers = Peers::start(cluster, &store, &waiters, &limits, kind, &supervisor)?;
        let assignment = peers.assignment();
        if has(Role::Orchestrator) {
            lost_tasks::start(cluster, &store, &assignment, &sender, &supervisor)?;
            belay_kafka::queues::start(cluster, &store, &assignment, &supervisor)?;
        }
        let deltas = KafkaDeltas::new(cluster, &supervisor);
        if roles.is_some() && has(Role::Api) {
            deltas.start();
        }
        backend = Some(Arc::new(Kafka {
            config: setup.config.clone(),
            store: peers.store(),
            waiters,
            sender,
            project: project.clone(),
            cluster: cluster.clone(),
            assignment,
            peers,
            files: roles.map(|_| setup.files.clone()),
            lag_monitor: Mutex::new(LagMonitor::new(cluster, &project.catalog)),
            warned: Once::new(),
            deltas,
        }));
        if let Some(backend) = backend.clone().filter(|_| has(Role::Orchestrator)) {
            let cluster = cluster.clone();
            follow_workers(limits, &supervisor, move || limits_of(&cluster, &backend.project()));
        }
    }
    monitor.start(roles.map(|_| own.clone()), &supervisor)?;
    if let Some(backend) = backend.as_ref().filter(|_| has(Role::Orchestrator)) {
        intake::start(cluster, &project.catalog, backend.store(), &supervisor).await?;
        crate::alerts::feed_from_topic(&project.settings.alerts, cluster, &supervisor)?;
    }
    // Remote workers connect to the API, so a node with that role holds their tasks.
    let is_served = |contract: &&Contract| match contract.remote_runner() {
        Some(_) => roles.is_some_and(|roles| roles.has(Role::Api)),
        None => roles.is_some_and(|roles| roles.serves(&contract.name)),
    };
    let served = || project.catalog.contracts.values().filter(is_served);
    if has(Role::Worker) || served().next().is_some() {
        let (reports, to_send) = mpsc::channel(QUEUE_LENGTH);
        let held_tasks = HeldTasks::new(served().map(|contract| contract.name.clone()));
        let held = held_tasks.clone();
        let worker = WorkerConfig {
            kafka_variables: agent_variables(cluster),
            start_deadlines: Some(StartDeadlines(Arc::new(move |attempt| held.start_by(attempt)))),
            deltas: Some(DeltaProducer::start(cluster, &supervisor)?),
            ..setup.worker_config(cluster.node_id.clone())?
        };
        let pools = Arc::new(Pools::new(worker, reports.clone()));
        pools.configure(served(), &project.settings.for_agents());
        started.pools = Some(pools.clone());
        started.worker = Some(Worker::start(
            cluster,
            held_tasks,
            Arc::new(PoolExecutor(pools)),
            (reports, to_send),
            &supervisor,
        )?);
    }
    Ok(backend)
}

fn limits_of(cluster: &Cluster, project: &Project) -> Limits {
    let is_worker = |node: &&NodeInfo| node.roles.iter().any(|role| role == Role::Worker.name());
    let workers = cluster.nodes().iter().filter(is_worker).count();
    let partitions = cluster.settings.partitions.get().into();
    Limits::of(project.catalog.contracts.values(), workers, partitions)
}

impl Kafka {
    fn with_lag_monitor<T>(&self, measure: impl FnOnce(&mut LagMonitor) -> Result<T>) -> Result<T> {
        measure(&mut self.lag_monitor.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[async_trait]
impl Backend for Kafka {
    fn store(&self) -> &ClusterStore {
        &self.store
    }

    fn waiters(&self) -> &Waiters {
        &self.waiters
    }

    fn project(&self) -> Arc<Project> {
        self.project.clone()
    }

    /// A node of a cluster keeps the project that it started with, so it must not seem to have taken
    /// up a change.
    async fn reload(&self) -> Result<()> {
        let Some(files) = &self.files else { return Ok(()) };
        let current = project::read(&self.config)?;
        ensure!(
            current == *files
                || project::check(&current, &self.config)?.version() == self.project.version(),
            "the project's files have changed, and on Kafka a node reads them only at its start; \
             restart `belay serve`"
        );
        Ok(())
    }

    fn namespace(&self) -> Option<&str> {
        Some(&self.cluster.settings.namespace)
    }

    fn is_standalone(&self) -> bool {
        false
    }

    fn is_caught_up(&self) -> bool {
        self.peers.ready().is_cancelled()
    }

    async fn catch_up(&self) {
        self.peers.ready().cancelled().await;
    }

    async fn settle(&self) {
        self.peers.settle().await;
    }

    fn copies(&self) -> Copies {
        Copies { kept: self.peers.count_kept(), missing: self.peers.count_missing() }
    }

    async fn send(&self, envelope: Envelope, until: Until) -> Result<Reply, Error> {
        let run_id = envelope.run_id.clone();
        let is_start = matches!(envelope.command, Command::Start(_));
        // Until then it is not known where the answer will come from.
        self.catch_up().await;
        let mut waiting = self.peers.expect(&run_id, until);
        let envelope = Envelope { reply_to: Some(waiting.token.clone()), ..envelope };
        let is_pause = matches!(envelope.command, Command::Order(_));
        let project = self.project();
        let plan = run_id.split_once(':').and_then(|(it, _)| project.catalog.plans.get(it));
        let envelope = match plan {
            Some(plan) => envelope.by_way_of_key(plan),
            None => envelope,
        };
        let sent = match is_start {
            true => self.sender.deliver(envelope).await,
            false => self.sender.send(envelope).await.map_err(Error::unavailable)?.await,
        };
        sent.map_err(Error::unavailable)?;
        let answer = match tokio::time::timeout(REPLY_TIMEOUT, waiting.answer()).await {
            Ok(answer) => answer,
            Err(_) if is_pause => Some(Ok(RunLine::new(None, Status::Queued))),
            Err(_) if is_start && until == Until::Durable => {
                Some(Ok(RunLine::new(Some(run_id), Status::Running)))
            }
            Err(_) => {
                if !waiting.has_reply() {
                    let advice = "no orchestrator has answered yet. The command is kept until a `belay serve` does";
                    self.warned.call_once(|| tracing::warn!("{advice}"));
                }
                waiting.answer().await
            }
        };
        answer.ok_or_else(not_stored)
    }

    fn partition_addresses(&self) -> Vec<String> {
        self.cluster.partition_addresses()
    }

    async fn deltas(&self) -> &Arc<DeltaHub> {
        self.deltas.hub().await
    }

    fn ownership(&self) -> Vec<bool> {
        let partitions = 0..self.cluster.settings.partitions.get();
        partitions.map(|partition| self.assignment.owns(partition)).collect()
    }

    fn owns(&self, id: &str) -> bool {
        self.assignment.owns(self.cluster.partition_of(id))
    }

    fn partition_of(&self, id: &str) -> u16 {
        self.cluster.partition_of(id)
    }

    fn destroy_keys(&self, remnants: &[Remnant]) -> Result<()> {
        self.cluster.destroy_keys(remnants.iter().map(|it| it.key_name.as_str()))
    }

    async fn purge(&self, request: &ErasureRequest) -> Result<Option<String>> {
        super::kafka_purge::purge(self, &self.cluster, request).await
    }

    fn trigger_progress(&self) -> Result<Vec<TopicProgress>> {
        self.with_lag_monitor(LagMonitor::measure_triggers)
    }

    fn schema_registry_problem(&self) -> Option<String> {
        self.cluster.schema_registry.as_ref()?.problem()
    }

    fn lag(&self) -> Result<Vec<Lag>> {
        self.with_lag_monitor(|lag_monitor| lag_monitor.measure(&self.store))
    }

    async fn trim(&self) -> Result<()> {
        let has_policy = self.project.settings.storage.has_policy();
        let in_the_way = self.peers.trim(has_policy).await?;
        if in_the_way.is_empty() {
            return Ok(());
        }
        let carries = stream::iter(in_the_way).map(|(run_id, before)| async move {
            let carry = Envelope::new(run_id, Command::Carry { from_seq: 1, before });
            anyhow::Ok(self.send(carry, Until::Durable).await?.map(drop)?)
        });
        carries.buffer_unordered(CARRIES_AT_ONCE).try_collect::<()>().await?;
        self.peers.trim(has_policy).await.map(drop)
    }

    fn verify(&self, data: &Path, copy: &Store) -> Result<Audit> {
        crate::verify::verify(data, Some(&self.cluster), Some(copy))
    }
}

/// The pools, as a Kafka worker needs them.
struct PoolExecutor(Arc<Pools>);

impl Executor for PoolExecutor {
    fn send(&self, task: Task) {
        self.0.send(task);
    }

    fn send_control(&self, control: Control) {
        self.0.tell(control);
    }

    fn remote_slots(&self, agent: &str) -> Option<usize> {
        self.0.remote_slots(agent)
    }
}
