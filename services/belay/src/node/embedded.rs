//! Wires up the engine, the store and the pools in one process.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use belay_core::check::{Project, Sources};
use belay_core::{Control, Task};
use belay_orchestrator::embedded::{EmbeddedLog, Host};
use belay_orchestrator::{Engine, Message, Recovery, Waiters, now_ms};
use belay_store::{Draft, Store};
use belay_worker::Pools;
use tokio::sync::{Mutex, mpsc, watch};

use super::service::{QUEUE_LENGTH, Setup};
use super::{Node, Purpose, Route, Service};
use crate::alerts::Queues;
use crate::project;

pub(super) struct Link {
    inbox: mpsc::Sender<Message>,
    pools: Arc<Pools>,
    folder: PathBuf,
    /// The files that `project` came from. Locked for the whole of a reload.
    sources: Mutex<Sources>,
    project: watch::Sender<Arc<Project>>,
}

struct Process {
    pools: Arc<Pools>,
    alerts: Arc<Queues>,
}

pub(super) async fn start(
    service: &mut Service,
    setup: &Setup<'_>,
    sources: Sources,
) -> Result<()> {
    let began = std::time::Instant::now();
    let store = Arc::new(Store::open(&setup.folder.store(None), &setup.keeping)?);
    metrics::gauge!("belay_restore_seconds", "stage" => "open").set(began.elapsed());
    let (inbox, messages) = mpsc::channel(QUEUE_LENGTH);
    let pools = Arc::new(Pools::new(setup.site("embedded".to_owned())?, inbox.clone()));
    configure(&pools, &setup.project);
    service.pools = Some(pools.clone());

    let takes_up_all = matches!(setup.purpose, Purpose::Serve | Purpose::Run);
    let recovery = if takes_up_all { Recovery::RedoAll } else { Recovery::RedoOnDemand };
    let waiters = Arc::new(Waiters::default());
    let draft = Draft::new(store.clone(), 0);
    let channels = &setup.project.settings.alerts;
    let is_service = setup.purpose == Purpose::Serve;
    let alerts = Arc::new(Queues::start(channels, is_service, &store, &service.crew)?);
    service.alerts = Some(alerts.clone());
    let host = Arc::new(Process { pools: pools.clone(), alerts });
    let mut log = EmbeddedLog::new(messages, host, service.crew.stop_token());
    let notified = waiters.clone();
    service.crew.spawn("engine", move |_| {
        Engine::start(draft, notified, recovery, &mut log, &now_ms)?.drive(&mut log)
    })?;

    let folder = setup.global.project.clone();
    let project = watch::Sender::new(setup.project.clone());
    let link = Link { inbox, pools, folder, sources: Mutex::new(sources), project };
    link.define(&setup.project).await?;
    let route = Route::Embedded(Box::new(link));
    service.node = Some(Arc::new(Node::new(route, setup, store, waiters, vec![])));
    Ok(())
}

fn configure(pools: &Pools, project: &Project) {
    let contracts = project.contracts.values().chain(project.unused_builtins.values());
    pools.configure(contracts, &project.settings);
}

impl Link {
    pub async fn send(&self, message: Message) -> Result<()> {
        self.inbox.send(message).await.map_err(|_| anyhow!("Belay is stopping"))
    }

    /// Messages that wait for the engine.
    pub fn queued(&self) -> i64 {
        (self.inbox.max_capacity() - self.inbox.capacity()) as i64
    }

    pub fn project(&self) -> Arc<Project> {
        self.project.borrow().clone()
    }

    /// A project with mistakes changes nothing.
    pub async fn reload(&self) -> Result<()> {
        let mut sources = self.sources.lock().await;
        let today = project::read(&self.folder)?;
        if today != *sources {
            let project = project::check(&today)?;
            self.define(&project).await?;
            configure(&self.pools, &project);
            belay_telemetry::labels::foresee(&project);
            self.project.send_replace(Arc::new(project));
            *sources = today;
            tracing::info!("the project's files were read again");
        }
        Ok(())
    }

    async fn define(&self, project: &Project) -> Result<()> {
        for plan in project.plans.values() {
            self.send(Message::Define(plan.definition().clone())).await?;
        }
        Ok(())
    }
}

impl Host for Process {
    fn send(&self, task: Task) {
        self.pools.send(task);
    }

    fn tell(&self, control: Control) {
        self.pools.tell(control);
    }

    fn alert_channels(&self) -> Vec<String> {
        self.alerts.names()
    }

    fn alerts_queued(&self) {
        self.alerts.note_added();
    }
}
