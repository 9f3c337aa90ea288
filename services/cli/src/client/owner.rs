//! A command that owns the data folder for as long as it runs.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use belay_node::project::{self, Project, ProjectFiles};
use belay_node::{DataFolder, Lock, Node, Purpose, Service, Views};
use belay_server::Socket;
use belay_store::Store;
use tokio::sync::Mutex;

use super::Access;
use crate::global::Global;

/// A node in this process, with the data folder's lock and socket.
pub(super) struct Owner {
    pub node: Arc<Node>,
    service: Service,
    socket: Mutex<Socket>,
    folder: DataFolder,
    _lock: Lock,
}

fn uses_kafka(global: &Global) -> Result<bool> {
    Ok(global.node.brokers(&project::settings(&global.node)?).is_some())
}

/// Whether there can be no runs here. Asking first keeps a command in the wrong place from leaving
/// a data folder behind.
pub(super) fn has_no_runs(global: &Global) -> Result<bool> {
    ensure!(
        global.node.project.is_dir(),
        "there is no folder {}; correct --project",
        global.node.project.display()
    );
    Ok(!DataFolder::locate(&global.node).exists() && !uses_kafka(global)?)
}

/// Checks the project before a command creates a data folder for its runs.
pub(super) fn require_project(global: &Global, purpose: Option<Purpose>) -> Result<()> {
    let starts_runs = matches!(purpose, Some(Purpose::Run | Purpose::Submit));
    if starts_runs && !DataFolder::locate(&global.node).exists() {
        project::load(&global.node)?;
    }
    Ok(())
}

fn load(global: &Global, purpose: Option<Purpose>) -> Result<(ProjectFiles, Project)> {
    let Some(purpose) = purpose else { return project::settings_only(&global.node) };
    let mut sources = project::read(&global.node)?;
    let checked = project::check(&sources, &global.node).or_else(|mistakes| {
        // Runs keep the workflow that they started with, and need only the current contracts.
        sources.definitions.workflows.clear();
        sources.application_settings.clear();
        project::check(&sources, &global.node)
            .ok()
            .filter(|_| purpose == Purpose::Control)
            .ok_or(mistakes)
    })?;
    Ok((sources, checked))
}

/// Opens the runs with the lock that this process has just taken.
pub(super) async fn take(
    global: &Global,
    folder: DataFolder,
    lock: Lock,
    purpose: Option<Purpose>,
) -> Result<Access> {
    if purpose.is_none() && !uses_kafka(global)? {
        // The lock goes at once, so that a pager on the output keeps nobody waiting.
        let storage = project::settings(&global.node)?.storage;
        let store = Store::open_if_any(
            &folder.store(None),
            &belay_node::store_options(&storage, &global.node.project)?,
        )?;
        return Ok(Access::Snapshot(Views::new(store.map(Arc::new))));
    }
    let service = Service::start(
        &global.node,
        &folder,
        load(global, purpose)?,
        purpose.unwrap_or(Purpose::Control),
        None,
    )
    .await?;
    let node = service.node.clone().context("the node did not start")?;
    let socket = Mutex::new(Socket::open(&folder, &lock, node.clone())?);
    Ok(Access::Own(Box::new(Owner { node, service, socket, folder, _lock: lock })))
}

impl Owner {
    /// Gives up on the work if the node fails under it.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let supervisor = self.service.supervisor();
        let outcome = tokio::select! {
            biased;
            failure = supervisor.failure() => return Err(failure),
            outcome = work => outcome,
        };
        // A read blocks its thread, and so hears of a failure only by what it then lacks.
        if supervisor.has_failed() { Err(supervisor.failure().await) } else { outcome }
    }

    /// Finishes the work that this process has taken on, and then closes the socket.
    pub async fn finish(&self) -> Result<()> {
        // The socket stays open while there is work, so that another command can cancel that work.
        self.node.drain().await;
        self.service.finish_alerts().await;
        self.node.drain().await;
        self.socket.lock().await.close(&self.folder).await;
        self.node.drain().await;
        Ok(())
    }

    pub async fn stop(&self) {
        self.folder.remove_socket();
        self.service.stop().await;
    }
}
