//! `belay serve`

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::serve::ListenerExt;
use belay_core::check::{Project, choose_among};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{stop_signal, unless_stopped_again};
use crate::api::{self, Gate, Socket};
use crate::cli::{Global, Role, Serve};
use crate::client::Remote;
use crate::data_folder::{DataFolder, Lock};
use crate::node::{self, Node, Purpose, Service};
use crate::project;
use crate::telemetry::Metrics;

const DEFAULT_PORT: u16 = 7700;
const PATIENCE_ON_KAFKA: Duration = Duration::from_secs(20);
const RELOAD_EVERY: Duration = Duration::from_secs(1);

pub async fn serve(global: &Global, serve: &Serve) -> Result<ExitCode> {
    let sources = project::read(&global.project)?;
    let project = project::check(&sources)?;
    let gate = Gate::new(serve)?;
    check_flags(global, serve, &project)?;

    let folder = DataFolder::open(global)?;
    // A worker keeps nothing, so any number can share a folder.
    let keeps_runs = serve.roles.iter().any(|role| *role != Role::Worker);
    let lock = if keeps_runs { Some(wait_for_lock(global, &folder).await?) } else { None };
    let listener = listen(serve.listen).await?;
    let metrics = Metrics::start(&project)?;
    let ingest = super::sensors::ingest_beside(global, serve, &project)?;
    let service =
        Service::start(global, &folder, (sources, project), Purpose::Serve, Some(serve)).await?;
    let asked_to_stop = stop_signal()?;

    let _socket = lock
        .as_ref()
        .zip(service.node.clone())
        .map(|(lock, node)| Socket::open(&folder, lock, node))
        .transpose()?;
    let address = listener.local_addr()?;
    let has_api = serve.roles.contains(&Role::Api);
    let console = has_api.then(|| format!("http://{address}/"));
    let own = service.status().own();
    tracing::info!(%address, console, node = own.id, project_version = own.project_version, "serving");
    let routes = api::public(&service, has_api, metrics.clone(), gate);
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    tokio::spawn(api::serve(listener, routes, CancellationToken::new()));
    service.node.clone().map(|node| tokio::spawn(follow_files(node)));
    service.node.clone().map(|node| tokio::spawn(node.keep_tidy()));

    let outcome = tokio::select! {
        () = asked_to_stop => Ok(ExitCode::SUCCESS),
        failure = service.crew.failure() => Err(failure),
    };
    tracing::info!("stopping");
    if lock.is_some() {
        folder.remove_socket();
    }
    drop(ingest);
    metrics.stop();
    unless_stopped_again(service.stop()).await?;
    outcome
}

fn check_flags(global: &Global, serve: &Serve, project: &Project) -> Result<()> {
    ensure!(global.server.is_none(), "--server is for the other commands; `serve` takes --listen");
    let runnable = || {
        project
            .contracts
            .values()
            .filter(|contract| contract.run.is_some())
            .map(|c| c.name.as_str())
    };
    if let Some(agent) = serve.agents.iter().find(|agent| !runnable().any(|known| known == *agent))
    {
        bail!(
            "--agents names `{agent}`, which has no contract with `run`; {}",
            choose_among(agent, runnable())
        );
    }
    if node::brokers(global, &project.settings).is_none() {
        let is_whole =
            [Role::Orchestrator, Role::Worker].iter().all(|role| serve.roles.contains(role));
        ensure!(
            is_whole && serve.agents.is_empty(),
            "the embedded log runs all in one process; add --kafka to split it"
        );
        project
            .plans
            .values()
            .try_for_each(|plan| project::require_runners(project, plan))
            .map_err(|cause| anyhow!(cause))?;
    }
    Ok(())
}

/// Another command is waited for. Another service would never leave.
async fn wait_for_lock(global: &Global, folder: &DataFolder) -> Result<Lock> {
    let owner = Remote::through(DataFolder::open(global)?);
    let mut has_said = false;
    let began = std::time::Instant::now();
    loop {
        if let Some(lock) = folder.try_lock()? {
            return Ok(lock);
        }
        if let Ok(owner) = owner.greeting().await {
            let path = folder.path().display();
            let pid = owner.pid;
            ensure!(
                !owner.is_service,
                "process {pid} already serves {path}; stop it, or give another folder with --data"
            );
            // It may itself be waiting for a `serve`, which is this one.
            ensure!(
                owner.namespace.is_none() || began.elapsed() < PATIENCE_ON_KAFKA,
                "process {pid} has {path}, and may be waiting for a server; give this one another folder with --data"
            );
            if !std::mem::replace(&mut has_said, true) {
                tracing::info!("waiting for process {pid} to finish with {path}");
            }
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn listen(given: Option<SocketAddr>) -> Result<TcpListener> {
    match (
        TcpListener::bind(given.unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into())).await,
        given,
    ) {
        (bound, Some(address)) => {
            bound.with_context(|| format!("{address} cannot be used; give another with --listen"))
        }
        // Several nodes on one machine need no flags.
        (Err(_), None) => Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?),
        (Ok(listener), None) => Ok(listener),
    }
}

async fn follow_files(node: Arc<Node>) {
    let mut last_complaint = None;
    loop {
        tokio::time::sleep(RELOAD_EVERY).await;
        let complaint = node.reload().await.err().map(|error| format!("{error:#}"));
        if let Some(complaint) = complaint.as_ref().filter(|_| complaint != last_complaint) {
            tracing::warn!("the project stays as it was: {complaint}");
        }
        last_complaint = complaint;
    }
}
