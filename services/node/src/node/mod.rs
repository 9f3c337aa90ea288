//! A running Belay, as commands and the API see it. It is the same on both logs.

mod fork;
mod freeze;
mod retention;
mod rows;
mod survey;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use belay_core::{Command, Refusal, RunLine, Start, Status, TierName};
use belay_orchestrator::{Envelope, Until, unique_id, RunUpdate};
use belay_protocol::{Json, MAX_VALUE_BYTES, TraceParent};
use belay_spec::Plan;
use belay_store::{Audit, Store};
use belay_telemetry::{IntakeSpan, SpanKind};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, broadcast};
use tokio_util::task::TaskTracker;

pub use retention::Tidied;
pub use rows::RowId;

use crate::backend::{Backend, Reply, Setup};
use crate::config::{NodeConfig, Purpose};
use crate::error::Error;
use crate::project::Project;
use crate::verify::Scratch;
use crate::views::{Views, WorkflowView};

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

/// Starts, steers and shows runs.
pub struct Node {
    pub config: NodeConfig,
    pub(crate) backend: Arc<dyn Backend>,
    purpose: Purpose,
    /// The data folder, which has room for one copy of the store at a time.
    copying_in: Arc<Mutex<PathBuf>>,
    retention: Mutex<retention::Retention>,
    path_based_runs: rows::PathBasedRuns,
    views: Views,
    /// Commands being answered, and runs that others left here. They are seen to before it exits.
    promises: TaskTracker,
    id: String,
    next_key: AtomicU64,
}

impl Node {
    pub(crate) fn new(backend: Arc<dyn Backend>, setup: &Setup) -> Self {
        let policy = setup.project.settings.storage.clone();
        Self {
            config: setup.config.clone(),
            purpose: setup.purpose,
            copying_in: Arc::new(Mutex::new(setup.folder.path().to_owned())),
            retention: Mutex::new(retention::Retention::new(policy, setup.folder.path())),
            path_based_runs: Default::default(),
            views: Views::new(Some(backend.store().clone())),
            promises: TaskTracker::new(),
            id: unique_id(),
            next_key: AtomicU64::new(0),
            backend,
        }
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        self.backend.store()
    }

    pub fn greeting(&self) -> Greeting {
        let namespace = self.backend.namespace().map(str::to_owned);
        Greeting { pid: std::process::id(), is_service: self.purpose == Purpose::Serve, namespace }
    }

    /// Whether the store has caught up with the log.
    pub fn is_ready(&self) -> bool {
        self.backend.is_caught_up()
    }

    /// Waits until the store has caught up with the log.
    pub async fn views(&self) -> &Views {
        self.backend.catch_up().await;
        &self.views
    }

    /// Gives notice of each run that changes from now on.
    pub fn watch(&self) -> broadcast::Receiver<RunUpdate> {
        self.backend.waiters().watch()
    }

    /// Embedded, it takes up changes to the project's files. On Kafka it fails if there are any.
    pub async fn reload(&self) -> anyhow::Result<()> {
        self.backend.reload().await
    }

    /// Describes a workflow, if this node could start it.
    pub fn workflow(&self, name: &str) -> Result<WorkflowView, Error> {
        self.with_plan(name, WorkflowView::of)
    }

    /// The project that new runs start under.
    pub fn project(&self) -> Arc<Project> {
        self.backend.project()
    }

    /// Checks the store against the log, while both are in use.
    pub async fn verify(&self) -> Result<Audit, Error> {
        self.views().await;
        let backend = self.backend.clone();
        let data = self.copying_in.clone().lock_owned().await;
        let work = move || {
            let frozen = Scratch::at(data.join("verify-frozen"));
            backend.verify(&data, &backend.store().freeze(frozen.path())?)
        };
        let audit = tokio::task::spawn_blocking(work).await.map_err(Error::unavailable)?;
        audit.map_err(Error::unavailable)
    }

    fn with_plan<T>(&self, workflow: &str, read: impl FnOnce(&Plan) -> T) -> Result<T, Error> {
        let project = self.project();
        let plan = project.catalog.plan(workflow)?;
        if self.backend.is_standalone() {
            project.catalog.require_runners(plan)?;
        }
        Ok(read(plan))
    }

    async fn start_as_given(
        self: &Arc<Self>,
        workflow: &str,
        new: NewRun,
        until: Until,
    ) -> Result<RunLine, Error> {
        let NewRun { input, source, key, id, trace: remote_parent } = new;
        let began = IntakeSpan::now();
        let definition = self.with_plan(workflow, |plan| plan.hash().to_owned())?;
        let origin = |_: &str| {
            key.unwrap_or_else(|| {
                format!("{}-{}", self.id, self.next_key.fetch_add(1, Ordering::Relaxed))
            })
        };
        let admitted = Start::admit(workflow, &input, id.as_deref(), MAX_VALUE_BYTES, origin);
        let intake_span =
            IntakeSpan { workflow, source: &source, kind: SpanKind::Server, remote_parent };
        let (trace, span) = intake_span.trace(began, admitted.as_deref());
        // Now, since the caller may wait for days, and the rest of the trace hangs from it.
        span.into_iter().for_each(|span| span.end());
        let run_id = match admitted {
            Ok(run_id) => run_id,
            Err(error) => {
                metrics::counter!("belay_rejected_total").increment(1);
                return Ok(RunLine::rejected(None, &source, error));
            }
        };
        let deferred = self.backend.is_standalone()
            && self.purpose == Purpose::Submit
            && until == Until::Durable;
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
            && self.backend.is_standalone()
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

    async fn ask(&self, run_id: &str, command: Command, until: Until) -> Result<Reply, Error> {
        let _promise = self.promises.token();
        self.backend.send(Envelope::new(run_id.to_owned(), command), until).await
    }

    /// The engine never waits for the archive, so its line for a run there lacks the output.
    async fn with_output(&self, line: RunLine) -> Result<RunLine, Error> {
        match (&line.run_id, line.tier) {
            (Some(run_id), Some(TierName::Archived)) => Ok(self.views().await.run(run_id)?.line),
            _ => Ok(line),
        }
    }

    /// Returns once this process has no work left that only it can do.
    pub async fn settle(&self) {
        self.promises.close();
        self.promises.wait().await;
        if self.backend.is_standalone() {
            self.backend.waiters().idle().await;
        }
    }
}
