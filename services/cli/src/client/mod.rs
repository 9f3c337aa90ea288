//! How a command reaches runs: in this process if it can own the data folder, and otherwise
//! through the process that does. So nobody ever sees a lock error.

mod bulk;
mod erase;
mod find;
mod follow;
mod history;
mod owner;
mod pause;
mod redo;
mod remote;
mod transport;

use std::sync::Arc;

use anyhow::Result;
use belay_core::history::EventView;
use belay_core::{Command, RunLine};
use belay_node::{
    CommandResult, DataFolder, MAX_PAGE, NewRun, Page, Purpose, RunView, Views, WorkflowView,
};
use belay_orchestrator::Until;
use tokio::sync::RwLock;

use crate::global::Global;
use owner::Owner;
use remote::Unreachable;
use transport::ApiRequest;

pub use find::{Ownership, lock_or_ask_owner};
pub use remote::Remote;

/// The way in which a client reaches runs at present.
enum Access {
    Own(Box<Owner>),
    Remote(Remote),
    /// A view of the embedded store as it was, for a command that only reads.
    Snapshot(Views),
}

/// Starts, changes and reads runs, wherever they are.
pub struct Client {
    global: Global,
    /// It is None for a command that only reads.
    purpose: Option<Purpose>,
    access: RwLock<Arc<Access>>,
}

impl Client {
    /// Finds the runs, and starts a node in this process if nobody else has them.
    pub async fn connect(global: &Global, purpose: Option<Purpose>) -> Result<Self> {
        let access = RwLock::new(Arc::new(Access::find(global, purpose).await?));
        Ok(Self { global: global.clone(), purpose, access })
    }

    pub fn config(&self) -> &belay_node::NodeConfig {
        &self.global.node
    }

    /// Whether the client goes through another process.
    pub async fn is_remote(&self) -> bool {
        matches!(*self.access().await, Access::Remote(_))
    }

    /// Describes a workflow, if it can be started.
    pub async fn workflow(&self, name: &str) -> Result<WorkflowView> {
        self.attempt(|access| async move {
            match &*access {
                Access::Remote(remote) => remote.workflow(name).await,
                local => Ok(local.owner()?.node.workflow(name)?),
            }
        })
        .await
    }

    /// Starts a run, and waits for as long as `until` says.
    pub async fn start(&self, workflow: &str, new: &NewRun, until: Until) -> Result<RunLine> {
        self.attempt(|access| async move {
            match &*access {
                Access::Remote(remote) => Box::pin(remote.start(workflow, new, until)).await,
                local => Ok(local.owner()?.node.start(workflow, new.clone(), until).await?),
            }
        })
        .await
    }

    /// Sends a command to a run, and returns once the run is at rest.
    pub async fn command(&self, run_id: &str, command: &Command) -> Result<CommandResult> {
        self.attempt(|access| async move {
            match &*access {
                Access::Remote(remote) => remote.command(run_id, command).await,
                local => {
                    Ok(local.owner()?.node.command(run_id, command.clone(), Until::AtRest).await?)
                }
            }
        })
        .await
    }

    /// Applies the retention policy now.
    pub async fn apply_retention(&self) -> Result<belay_node::RetentionReport> {
        self.attempt(|access| async move {
            match &*access {
                Access::Remote(remote) => remote.apply_retention().await,
                local => local.owner()?.node.apply_retention().await,
            }
        })
        .await
    }

    /// Describes one run.
    pub async fn run(&self, run_id: &str) -> Result<RunView> {
        self.read(|| ApiRequest::get(&["runs", run_id]), |views| views.run(run_id)).await
    }

    /// Reads one page of a run's history.
    pub async fn events(&self, run_id: &str, after_seq: i64) -> Result<Page<EventView, i64>> {
        let call = || ApiRequest::get(&["runs", run_id, "events"]).query(&[("after", after_seq)]);
        self.read(call, |views| views.events(run_id, after_seq, MAX_PAGE)).await
    }

    /// Gets an application's route, by its path under `/v1`. Only `--server` has those.
    pub async fn get<T: serde::de::DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        let refuse = |_: &Views| Err(belay_node::Error::Refused("this needs --server".into()));
        self.read(|| ApiRequest::get(path), refuse).await
    }

    async fn read<T: serde::de::DeserializeOwned>(
        &self,
        call: impl Fn() -> ApiRequest,
        read: impl Fn(&Views) -> Result<T, belay_node::Error>,
    ) -> Result<T> {
        let call = &call;
        let read = &read;
        self.attempt(|access| async move {
            match &*access {
                Access::Remote(remote) => remote.send(call(), true).await,
                Access::Own(owner) => Ok(read(owner.node.views().await)?),
                Access::Snapshot(views) => Ok(read(views)?),
            }
        })
        .await
    }

    /// If this process owns the folder, finishes what it has taken on for others.
    pub async fn finish(&self) -> Result<()> {
        match &*self.access().await {
            Access::Own(owner) => owner.guard(owner.finish()).await,
            _ => Ok(()),
        }
    }

    /// Stops the node of this process, if it has one.
    pub async fn close(&self) {
        if let Access::Own(owner) = &*self.access().await {
            owner.stop().await;
        }
    }

    async fn access(&self) -> Arc<Access> {
        self.access.read().await.clone()
    }

    /// When the folder's owner has gone, tries again through its successor, which may be this process.
    async fn attempt<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn(Arc<Access>) -> F,
    ) -> Result<T> {
        loop {
            let access = self.access().await;
            let attempt = Box::pin(work(access.clone()));
            let outcome = match &*access {
                Access::Own(owner) => owner.guard(attempt).await,
                _ => attempt.await,
            };
            if !outcome.as_ref().is_err_and(|error| error.is::<Unreachable>())
                || self.global.server.is_some()
            {
                return outcome;
            }
            let mut current = self.access.write().await;
            if Arc::ptr_eq(&current, &access) {
                *current = Arc::new(Box::pin(Access::find(&self.global, self.purpose)).await?);
            }
        }
    }
}

impl Access {
    async fn find(global: &Global, purpose: Option<Purpose>) -> Result<Self> {
        if let Some(url) = &global.server {
            return Ok(Self::Remote(Remote::at(url)?));
        }
        if purpose != Some(Purpose::Run)
            && purpose != Some(Purpose::Submit)
            && owner::has_no_runs(global)?
        {
            return Ok(Self::Snapshot(Views::new(None)));
        }
        owner::require_project(global, purpose)?;
        let take_up_changes = |remote: Remote| async move {
            match purpose {
                // Runs keep the workflow that they started with, so a mistake in the current files need not stop this.
                Some(Purpose::Control) => drop(remote.reload().await),
                Some(_) => remote.reload().await?,
                None => {}
            }
            Ok(remote)
        };
        match lock_or_ask_owner(global, take_up_changes).await? {
            Ownership::Locked(lock) => {
                owner::take(global, DataFolder::open(&global.node)?, lock, purpose).await
            }
            Ownership::Answered(remote) => Ok(Self::Remote(remote)),
        }
    }

    fn owner(&self) -> Result<&Owner> {
        match self {
            Self::Own(owner) => Ok(owner),
            _ => anyhow::bail!("there are no runs here; check --project and --data"),
        }
    }
}
