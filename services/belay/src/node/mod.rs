//! A running Belay, as commands and the API see it. It is the same on both logs.

mod agents;
mod archive;
mod embedded;
mod encryption;
mod error;
mod fork;
mod freeze;
mod history;
mod kafka;
mod list;
mod reply_cache;
mod retention;
mod rows;
mod service;
mod status;
mod survey;
mod sweep;
mod verify;
mod views;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use belay_core::{
    Command, Json, MAX_VALUE_BYTES, Refusal, RunLine, Start, Status, Tier, TraceParent,
};
use belay_orchestrator::{Change, Envelope, Until, Waiters, unique_id};
use belay_store::Store;
use belay_telemetry::{Arrival, SpanKind};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, broadcast};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use agents::AgentView;
pub use archive::keeping;
pub use encryption::{encryption, keys, keys_for_agent_data};
pub use error::Error;
pub use kafka::{agent_variables, as_agent, brokers, cluster, feeds};
pub use list::Listed;
pub use retention::Tidied;
pub use rows::RowId;
pub use service::{Purpose, Service};
pub use status::NodeStatus;
pub use sweep::{Export, Plans, Range, Replayed, Sweep};
pub use verify::verify;
pub use views::{MAX_PAGE, Page, RunView, Views, WorkflowView};

use crate::project;

/// After this, an input that Kafka has is reported as running without the orchestrator's word.
const KAFKA_REPLY_TIME: Duration = Duration::from_secs(10);

/// Well above the longest name of a workflow with the longest id.
const MAX_RUN_ID_BYTES: usize = 1024;

#[derive(Clone)]
pub struct NewRun {
    pub input: Json,
    pub source: String,
    /// Makes an input without an id the same run when it is sent again.
    pub key: Option<String>,
    /// Takes the place of the input's own.
    pub id: Option<String>,
    /// The span that sent it.
    pub trace: Option<TraceParent>,
}

impl NewRun {
    pub fn new(input: Json, source: &str) -> Self {
        Self { input, source: source.to_owned(), key: None, id: None, trace: None }
    }
}

/// What another command needs to know before it goes through this process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Greeting {
    pub pid: u32,
    pub is_service: bool,
    /// None for the embedded log.
    pub namespace: Option<String>,
}

enum Route {
    Embedded(Box<embedded::Link>),
    Kafka(Box<kafka::Link>),
}

pub struct Node {
    route: Route,
    purpose: Purpose,
    pub project_folder: PathBuf,
    store: Arc<Store>,
    /// The data folder, which has room for one copy of the store at a time.
    copying_in: Arc<Mutex<PathBuf>>,
    retention: Mutex<retention::Retention>,
    path_based_runs: rows::PathBasedRuns,
    views: Views,
    waiters: Arc<Waiters>,
    caught_up: Vec<CancellationToken>,
    /// Commands being answered, and runs that others left here. They are seen to before it exits.
    promises: TaskTracker,
    id: String,
    next_key: AtomicU64,
}

impl Node {
    fn new(
        route: Route,
        setup: &service::Setup,
        store: Arc<Store>,
        waiters: Arc<Waiters>,
        caught_up: Vec<CancellationToken>,
    ) -> Self {
        let views = Views::new(Some(store.clone()));
        let promises = TaskTracker::new();
        let next_key = AtomicU64::new(0);
        Self {
            route,
            purpose: setup.purpose,
            project_folder: setup.global.project.clone(),
            store,
            copying_in: Arc::new(Mutex::new(setup.folder.path().to_owned())),
            retention: Mutex::new(retention::Retention::new(
                setup.project.settings.storage.clone(),
                setup.folder.path(),
            )),
            path_based_runs: Default::default(),
            views,
            waiters,
            caught_up,
            promises,
            id: unique_id(),
            next_key,
        }
    }

    pub fn greeting(&self) -> Greeting {
        let namespace = self.cluster().map(|cluster| cluster.settings.namespace.clone());
        Greeting { pid: std::process::id(), is_service: self.purpose == Purpose::Serve, namespace }
    }

    fn cluster(&self) -> Option<&belay_kafka::Cluster> {
        match &self.route {
            Route::Embedded(_) => None,
            Route::Kafka(link) => Some(&link.cluster),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.caught_up.iter().all(CancellationToken::is_cancelled)
    }

    /// Waits until the store has caught up with the log.
    pub async fn views(&self) -> &Views {
        for partition in &self.caught_up {
            partition.cancelled().await;
        }
        &self.views
    }

    pub fn watch(&self) -> broadcast::Receiver<Change> {
        self.waiters.watch()
    }

    /// Embedded, picks up changes to the project's files. A Kafka node only says if there are any.
    pub async fn reload(&self) -> anyhow::Result<()> {
        match &self.route {
            Route::Embedded(link) => link.reload().await,
            Route::Kafka(link) => link.require_same_files(&self.project_folder),
        }
    }

    pub fn workflow(&self, name: &str) -> Result<WorkflowView, Error> {
        self.with_plan(name, WorkflowView::of)
    }

    pub fn project(&self) -> Arc<belay_core::check::Project> {
        match &self.route {
            Route::Embedded(link) => link.project(),
            Route::Kafka(link) => link.project.clone(),
        }
    }

    fn with_plan<T>(
        &self,
        workflow: &str,
        read: impl FnOnce(&belay_core::Plan) -> T,
    ) -> Result<T, Error> {
        let project = self.project();
        let plan = project::plan(&project, workflow).map_err(Error::NotFound)?;
        if matches!(self.route, Route::Embedded(_)) {
            project::require_runners(&project, plan).map_err(Error::Refused)?;
        }
        Ok(read(plan))
    }

    async fn start_as_given(
        self: &Arc<Self>,
        workflow: &str,
        new: NewRun,
        until: Until,
    ) -> Result<RunLine, Error> {
        let NewRun { input, source, key, id, trace: brought } = new;
        let began = Arrival::now();
        let definition = self.with_plan(workflow, |plan| plan.hash().to_owned())?;
        let origin = |_: &str| {
            key.unwrap_or_else(|| {
                format!("{}-{}", self.id, self.next_key.fetch_add(1, Ordering::Relaxed))
            })
        };
        let admitted = Start::admit(workflow, &input, id.as_deref(), MAX_VALUE_BYTES, origin);
        let arrival = Arrival { workflow, source: &source, kind: SpanKind::Server, brought };
        let (trace, span) = arrival.trace(began, admitted.as_deref());
        // Now, since the caller may wait for days, and the rest of the trace hangs from it.
        span.into_iter().for_each(|span| span.end());
        let run_id = match admitted {
            Ok(run_id) => run_id,
            Err(error) => {
                metrics::counter!("belay_rejected_total").increment(1);
                return Ok(RunLine::rejected(None, &source, error));
            }
        };
        let is_embedded = matches!(self.route, Route::Embedded(_));
        let deferred = is_embedded && self.purpose == Purpose::Submit && until == Until::Durable;
        self.begin(
            run_id,
            Start { deferred, trace, ..Start::new(definition, input, source) },
            until,
        )
        .await
    }

    async fn begin(
        self: &Arc<Self>,
        run_id: String,
        start: Start,
        until: Until,
    ) -> Result<RunLine, Error> {
        let source = start.source.clone();
        let deferred = start.deferred;
        let line = match self.ask(&run_id, Command::Start(start), until).await? {
            Err(Refusal::Rejected(error)) => {
                RunLine::rejected(Some(run_id.clone()), &source, error)
            }
            answer => self.with_output(answer?).await?,
        };
        if line.status == Status::Running
            && matches!(self.route, Route::Embedded(_))
            && !deferred
            && self.purpose != Purpose::Serve
        {
            let node = self.clone();
            self.promises
                .spawn(async move { drop(node.ask(&run_id, Command::Wake, Until::AtRest).await) });
        }
        Ok(line)
    }

    pub async fn command(
        &self,
        run_id: &str,
        command: Command,
        until: Until,
    ) -> Result<RunLine, Error> {
        if run_id.len() > MAX_RUN_ID_BYTES {
            return Err(Refusal::NoSuchRun(run_id.to_owned()).bounded().into());
        }
        let fits = Json::of(&command).within(MAX_VALUE_BYTES);
        fits.map_err(|cause| Error::Refused(format!("the command {cause}")))?;
        Ok(self.ask(run_id, command, until).await??)
    }

    async fn ask(
        &self,
        run_id: &str,
        command: Command,
        until: Until,
    ) -> Result<Result<RunLine, Refusal>, Error> {
        let is_submission = matches!(command, Command::Start(_)) && until == Until::Durable;
        let mut waiting = self.waiters.expect(run_id, until);
        let _promise = self.promises.token();
        let envelope = Envelope {
            reply_to: Some(waiting.token.clone()),
            ..Envelope::new(run_id.to_owned(), command)
        };
        let answer = match &self.route {
            Route::Embedded(link) => {
                link.send(envelope.into()).await.map_err(Error::unavailable)?;
                waiting.answer().await
            }
            Route::Kafka(link) => {
                // The answer is read from this node's store.
                self.views().await;
                let sent = match envelope.command {
                    Command::Start(_) => link.sender.deliver(envelope).await,
                    _ => link.sender.send(envelope).await.map_err(Error::unavailable)?.await,
                };
                sent.map_err(Error::unavailable)?;
                match tokio::time::timeout(KAFKA_REPLY_TIME, waiting.answer()).await {
                    Ok(answer) => answer,
                    Err(_) if is_submission => {
                        Some(Ok(RunLine::new(Some(run_id.to_owned()), Status::Running)))
                    }
                    Err(_) => {
                        link.warn_if_unanswered(&waiting);
                        waiting.answer().await
                    }
                }
            }
        };
        answer.ok_or_else(|| Error::Unavailable("the command could not be stored".to_owned()))
    }

    /// The engine never waits for the archive, so its line for a run there lacks the output.
    async fn with_output(&self, line: RunLine) -> Result<RunLine, Error> {
        match (&line.run_id, line.tier.as_deref()) {
            (Some(run_id), Some(Tier::ARCHIVED)) => Ok(self.views().await.run(run_id)?.line),
            _ => Ok(line),
        }
    }

    /// Returns once this process has no work left that only it can do.
    pub async fn settle(&self) {
        self.promises.close();
        self.promises.wait().await;
        if let Route::Embedded(_) = self.route {
            self.waiters.idle().await;
        }
    }
}
