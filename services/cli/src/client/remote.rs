//! Another Belay process, over HTTP.

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::body::Body;
use belay_core::{Command, RunLine};
use belay_node::{CommandResult, DataFolder, NewRun, ProcessInfo, WorkflowView};
use belay_orchestrator::Until;
use belay_protocol::Json;
use belay_server::{CancelBody, Problem, ResolveBody};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;

use super::transport::{ApiRequest, NoResponse, Transport};
use crate::global::Global;

/// No answer came, and it is safe to ask again.
#[derive(Debug, thiserror::Error)]
#[error("no Belay answered at {base}: {cause}; start `belay serve`, or correct --server")]
pub struct Unreachable {
    base: String,
    cause: String,
}

/// A client of another process's API.
pub struct Remote(Transport);

impl Remote {
    /// Goes to the server at this address.
    pub fn at(url: &str) -> Result<Self> {
        Transport::to(url).map(Self)
    }

    /// Goes to the owner of the data folder, through its socket.
    pub fn through(folder: DataFolder) -> Self {
        Self(Transport::Socket(folder))
    }

    /// Goes to the folder's owner, and fails unless it uses the log that the command names.
    pub async fn to_same_log(global: &Global, folder: DataFolder) -> Result<Self> {
        let remote = Self::through(folder);
        let owner = remote.process_info().await?;
        let is_same_log = global.node.kafka.as_ref().is_none_or(|_| owner.namespace.is_some())
            && global
                .node
                .namespace
                .as_ref()
                .zip(owner.namespace.as_ref())
                .is_none_or(|(ours, theirs)| ours == theirs);
        ensure!(
            is_same_log,
            "process {} uses this data folder for another log; give another with --data",
            owner.pid
        );
        Ok(remote)
    }

    pub async fn verify(&self) -> Result<belay_store::Audit> {
        self.send(ApiRequest::post(&["verify"]), true).await
    }

    pub async fn apply_retention(&self) -> Result<belay_node::RetentionReport> {
        self.send(ApiRequest::post(&["archive"]), true).await
    }

    /// Has the owner copy its store for a backup. Only the data folder's socket offers this.
    pub async fn freeze(&self) -> Result<String> {
        self.send(ApiRequest::post(&["freeze"]), true).await
    }

    pub async fn process_info(&self) -> Result<ProcessInfo> {
        self.get(&["node"]).await
    }

    pub async fn reload(&self) -> Result<()> {
        self.send(ApiRequest::post(&["reload"]), true).await
    }

    pub async fn workflow(&self, name: &str) -> Result<WorkflowView> {
        self.get(&["workflows", name]).await
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.send(ApiRequest::get(path), true).await
    }

    pub async fn start(&self, workflow: &str, new: &NewRun, until: Until) -> Result<RunLine> {
        let request = ApiRequest::post(&["workflows", workflow, "runs"])
            .query(&[("wait", until == Until::AtRest)])
            .query(&[
                ("source", Some(&new.source)),
                ("key", new.key.as_ref()),
                ("id", new.id.as_ref()),
            ]);
        self.send(request.within(new.trace).json(&new.input), true).await
    }

    pub async fn command(&self, run_id: &str, command: &Command) -> Result<CommandResult> {
        let request = command_request(&["runs", run_id], command, Until::AtRest)?;
        self.send(request, matches!(command, Command::Keyed { .. })).await
    }

    /// Sends a request that only reads, and returns the body of a response that goes on for long.
    pub(super) async fn open(&self, request: ApiRequest) -> Result<Body> {
        let response = self.0.open(request).await.map_err(|it| self.unreachable(it.cause))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        match serde_json::from_slice(&response.collect().await?.to_bytes()) {
            Ok(Problem { error }) => bail!(error.message),
            Err(_) => bail!("{} answered {status}, and not as Belay would", self.0.peer()),
        }
    }

    pub(super) fn unreachable(&self, cause: String) -> anyhow::Error {
        anyhow!(Unreachable { base: self.0.peer(), cause })
    }

    /// Sends a request and reads its answer. `may_repeat` says that the request is safe to send
    /// twice.
    pub(super) async fn send<T: DeserializeOwned>(
        &self,
        request: ApiRequest,
        may_repeat: bool,
    ) -> Result<T> {
        let answer = self.0.exchange(request).await;
        let (status, body) = answer.map_err(|NoResponse { cause, was_sent }| match may_repeat || !was_sent {
            true => self.unreachable(cause),
            false => anyhow!("Belay stopped before it answered; see with `belay show` if the command took effect"),
        })?;
        if !status.is_success()
            && let Ok(Problem { error }) = serde_json::from_slice(&body)
        {
            bail!(error.message);
        }
        serde_json::from_slice(&body)
            .with_context(|| format!("{} answered {status}, and not as Belay would", self.0.peer()))
    }
}

/// Makes the request for a command, whose route is under `path`.
pub(super) fn command_request(
    path: &[&str],
    command: &Command,
    until: Until,
) -> Result<ApiRequest> {
    let key = if let Command::Keyed { key, .. } = command { Some(key) } else { None };
    let (action, body, by) = match command.without_key() {
        Command::Resolve { request, answer, by, reason, .. } => {
            let body = ResolveBody {
                request: request.clone(),
                answer: answer.clone(),
                reason: reason.clone(),
            };
            (vec!["resolve"], Json::of(&body), by)
        }
        Command::Signal { name, value, by } => (vec!["signals", name], value.clone(), by),
        Command::Cancel { by, reason } => {
            (vec!["cancel"], Json::of(&CancelBody { reason: reason.clone() }), by)
        }
        Command::Amend { patch, by } => (vec!["amend"], patch.clone(), by),
        other => bail!("{other:?} is not a command that people send"),
    };
    let request = ApiRequest::post(&[path, &action[..]].concat());
    let request = request.query(&[("wait", until == Until::AtRest)]);
    Ok(request.query(&[("by", Some(by)), ("key", key)]).json(&body))
}
