//! `belay serve`

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::serve::ListenerExt;
use belay_node::project::{self, Project};
use belay_node::{DataFolder, Lock, Metrics, Node, Purpose, Role, Roles, Service};
use belay_server::{Gate, Socket, Tls};
use belay_spec::suggest::choose_among;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::application::Applications;
use crate::args::Serve;
use crate::client::Remote;
use crate::global::Global;
use crate::runtime::{stop_signal, unless_stopped_again};

const DEFAULT_PORT: u16 = 7700;
const LOCK_TIMEOUT_ON_KAFKA: Duration = Duration::from_secs(20);
const RELOAD_EVERY: Duration = Duration::from_secs(1);

pub async fn serve(global: &Global, serve: &Serve, applications: Applications) -> Result<ExitCode> {
    let sources = project::read(&global.node)?;
    let project = project::check(&sources, &global.node)?;
    let oidc = project.settings.oidc.as_ref();
    let gate = Gate::new(serve.listen, &serve.hosts, &serve.origins, oidc, &global.node.project)?;
    let files = serve.tls_cert.as_ref().zip(serve.tls_key.as_ref());
    let tls = files.map(|(certificate, key)| Tls::from_files(certificate, key)).transpose()?;
    let roles = &serve.roles();
    check_flags(global, roles, &project)?;

    let folder = DataFolder::open(&global.node)?;
    // A worker keeps nothing, so any number can share a folder.
    let keeps_runs = roles.has(Role::Orchestrator) || roles.has(Role::Api);
    let lock = if keeps_runs { Some(wait_for_lock(global, &folder).await?) } else { None };
    let listener = listen(serve.listen).await?;
    let metrics = Metrics::start(
        &project,
        applications.iter().flat_map(|it| it.metrics()).copied().collect(),
    )?;
    let beside = applications.iter().map(|it| it.start_service(global, roles, &project));
    let mut beside = beside.collect::<Result<Vec<_>>>()?;
    let service =
        Service::start(&global.node, &folder, (sources, project), Purpose::Serve, Some(roles))
            .await?;
    let asked_to_stop = stop_signal()?;
    for application in applications {
        beside.extend(service.node.clone().map(|it| application.start_with_node(it)).transpose()?);
    }

    let _socket = lock
        .as_ref()
        .zip(service.node.clone())
        .map(|(lock, node)| Socket::open(&folder, lock, node))
        .transpose()?;
    let address = listener.local_addr()?;
    let has_api = roles.has(Role::Api);
    let scheme = if tls.is_some() { "https" } else { "http" };
    let console = has_api.then(|| format!("{scheme}://{address}/"));
    let own = service.status().own();
    tracing::info!(%address, console, node = own.id, project_version = own.project_version, "serving");
    let extensions = applications.iter().map(|it| (it.name(), it.web())).collect();
    let routes = belay_server::public(&service, has_api, metrics, gate, extensions);
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    tokio::spawn(belay_server::serve(listener, tls, routes, CancellationToken::new()));
    service.node.clone().map(|node| tokio::spawn(follow_files(node)));
    service.node.clone().map(|node| tokio::spawn(node.apply_retention_periodically()));

    let outcome = tokio::select! {
        () = asked_to_stop => Ok(ExitCode::SUCCESS),
        failure = service.supervisor().failure() => Err(failure),
    };
    tracing::info!("stopping");
    if lock.is_some() {
        folder.remove_socket();
    }
    drop(beside);
    unless_stopped_again(service.stop()).await?;
    outcome
}

fn check_flags(global: &Global, roles: &Roles, project: &Project) -> Result<()> {
    ensure!(global.server.is_none(), "--server is for the other commands; `serve` takes --listen");
    let runnable = || {
        project
            .catalog
            .contracts
            .values()
            .filter(|contract| contract.run.as_ref().is_some_and(|run| !run.remote))
            .map(|c| c.name.as_str())
    };
    if let Some(agent) = roles.agents.iter().find(|agent| !runnable().any(|known| known == *agent))
    {
        bail!(
            "--agents names `{agent}`, which has no contract with `run` that Belay starts; {}",
            choose_among(agent, runnable())
        );
    }
    if global.node.brokers(&project.settings).is_none() {
        let is_whole = roles.has(Role::Orchestrator) && roles.has(Role::Worker);
        ensure!(
            is_whole && roles.agents.is_empty(),
            "the embedded log runs all in one process; add --kafka to split it"
        );
        project
            .catalog
            .plans
            .values()
            .try_for_each(|plan| project.catalog.require_runners(plan))?;
    }
    Ok(())
}

/// Waits for another command to leave the data folder. It fails if a service has it, which would
/// never leave.
async fn wait_for_lock(global: &Global, folder: &DataFolder) -> Result<Lock> {
    let owner = Remote::through(DataFolder::open(&global.node)?);
    let mut has_said = false;
    let began = std::time::Instant::now();
    loop {
        if let Some(lock) = folder.try_lock()? {
            return Ok(lock);
        }
        if let Ok(owner) = owner.process_info().await {
            let path = folder.path().display();
            let pid = owner.pid;
            ensure!(
                !owner.is_service,
                "process {pid} already serves {path}; stop it, or give another folder with --data"
            );
            // It may itself be waiting for a `serve`, which is this one.
            ensure!(
                owner.namespace.is_none() || began.elapsed() < LOCK_TIMEOUT_ON_KAFKA,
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

/// Reads the project's files again every second, and logs each new failure once.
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
