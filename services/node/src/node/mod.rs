//! A running Belay, as commands and the API see it. It is the same on both logs.

mod bulk;
mod control;
mod erasure;
mod fork;
mod freeze;
mod gauges;
mod keys;
mod late_answers;
mod pause;
mod redo;
mod retention;
mod rows;
mod scheduler;
mod sessions;
mod shared_rows;
mod triggers;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use belay_core::{Command, Refusal, RunLine, Start, Status, TierName};
use belay_orchestrator::{ClusterStore, Envelope, RunUpdate, Until, unique_id};
use belay_protocol::{Json, MAX_VALUE_BYTES, TraceParent};
use belay_spec::Plan;
use belay_store::Audit;
use belay_telemetry::{IntakeSpan, SpanKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, broadcast};
use tokio_util::task::TaskTracker;

pub use bulk::{BulkLine, BulkOptions, Selection};
pub use control::CommandResult;
pub use pause::PauseResult;
pub use redo::{NewRedo, RedoJob, RedoResult, RedoStatus};
pub use retention::RetentionReport;
pub use rows::RowId;
pub use triggers::TriggerView;

use crate::backend::{Backend, Reply, Setup};
use crate::config::{NodeConfig, Purpose};
use crate::error::Error;
use crate::project::Project;
use crate::verify::Scratch;
use crate::views::{Views, WorkflowView};

/// An input to start a run for.
#[derive(Clone)]
pub struct NewRun {
    pub input: Json,
    /// Where the input came from, such as `in.jsonl:3`.
    pub source: String,
    /// Makes an input without an id the same run when it is sent again.
    pub key: Option<String>,
    /// Takes the place of the input's own `id`.
    pub id: Option<String>,
    /// The span that sent the input.
    pub trace: Option<TraceParent>,
}

impl NewRun {
    /// Makes a new run with no key, id or trace.
    pub fn new(input: Json, source: &str) -> Self {
        Self { input, source: source.to_owned(), key: None, id: None, trace: None }
    }
}

/// What a command needs to know of a process before it goes through it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ProcessInfo {
    pub pid: u32,
    /// Whether the process is a `belay serve`.
    pub is_service: bool,
    /// The prefix of Kafka's topics. It is null for the embedded log.
    pub namespace: Option<String>,
}

/// Starts, steers and shows runs.
pub struct Node {
    pub config: NodeConfig,
    pub(crate) backend: Arc<dyn Backend>,
    purpose: Purpose,
    /// The data folder. It is locked while it holds a copy of the store, since it may have room for
    /// only one.
    scratch_space: Arc<Mutex<PathBuf>>,
    data: PathBuf,
    /// This is locked while the node works for an erasure.
    erasing: Mutex<()>,
    retention: Mutex<retention::Retention>,
    path_based_runs: rows::PathBasedRuns,
    /// It is held while a start looks for its run on another node, so that no later one overtakes it.
    start_order: Mutex<()>,
    driven_jobs: redo::DrivenJobs,
    views: Views,
    /// The commands being answered, and the runs that other commands left here. The process
    /// finishes them before it exits.
    in_flight: TaskTracker,
    id: String,
    next_key: AtomicU64,
}

impl Node {
    pub(crate) fn new(backend: Arc<dyn Backend>, setup: &Setup) -> Self {
        let policy = setup.project.settings.storage.clone();
        Self {
            config: setup.config.clone(),
            purpose: setup.purpose,
            scratch_space: Arc::new(Mutex::new(setup.folder.path().to_owned())),
            data: setup.folder.path().to_owned(),
            erasing: Mutex::default(),
            retention: Mutex::new(retention::Retention::new(policy, setup.folder.path())),
            path_based_runs: Default::default(),
            start_order: Mutex::default(),
            views: Views::of(backend.store().clone()),
            driven_jobs: Default::default(),
            in_flight: TaskTracker::new(),
            id: unique_id(),
            next_key: AtomicU64::new(0),
            backend,
        }
    }

    pub(crate) fn store(&self) -> &ClusterStore {
        self.backend.store()
    }

    /// Describes this process.
    pub fn process_info(&self) -> ProcessInfo {
        let namespace = self.backend.namespace().map(str::to_owned);
        ProcessInfo {
            pid: std::process::id(),
            is_service: self.purpose == Purpose::Serve,
            namespace,
        }
    }

    /// Whether the store has caught up with the log.
    pub fn is_ready(&self) -> bool {
        self.backend.is_caught_up()
    }

    /// Gives access to the runs, once the store has caught up with the log.
    pub async fn views(&self) -> &Views {
        self.backend.catch_up().await;
        &self.views
    }

    /// Reads the runs away from the threads that answer requests.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Views) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let views = self.views().await.clone();
        tokio::task::spawn_blocking(move || work(&views)).await.map_err(Error::unavailable)?
    }

    /// Gives notice of each run that changes from now on. `None` stands for missed notices.
    pub fn watch(&self) -> broadcast::Receiver<Option<RunUpdate>> {
        self.backend.waiters().watch()
    }

    /// With the embedded log, takes up changes to the project's files. On Kafka it fails if there
    /// are any.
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
        self.backend.settle().await;
        let backend = self.backend.clone();
        let data = self.scratch_space.clone().lock_owned().await;
        let work = move || {
            let frozen = Scratch::at(data.join("verify-frozen"));
            backend.verify(&data, &backend.store().own().freeze(frozen.path())?)
        };
        let audit = tokio::task::spawn_blocking(work).await.map_err(Error::unavailable)?;
        audit.map_err(Error::unavailable)
    }

    fn with_plan<T>(&self, workflow: &str, read: impl FnOnce(&Plan) -> T) -> Result<T, Error> {
        let project = self.project();
        let plan = project.catalog.plan(workflow)?;
        if self.backend.is_standalone() {
            project.catalog.require_runners(plan)?;
            let remote = project.catalog.remote_agent(plan);
            if let Some(agent) = remote.filter(|_| self.purpose == Purpose::Run) {
                return Err(Error::Refused(format!(
                    "workflow `{workflow}` calls `{agent}`, which remote workers run; start `belay serve` for them first"
                )));
            }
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
        // The span ends now, since the caller may wait for days and the rest of the trace is under it.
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
        let line = match self.send(&run_id, Command::Start(start), until).await? {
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
            self.in_flight
                .spawn(async move { drop(node.send(&run_id, Command::Wake, Until::AtRest).await) });
        }
        Ok(line)
    }

    async fn send(&self, run_id: &str, command: Command, until: Until) -> Result<Reply, Error> {
        let _in_flight = self.in_flight.token();
        if until == Until::AtRest && self.may_await_key(run_id, &command).await? {
            return Box::pin(self.send_behind_key(run_id, command)).await;
        }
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
    pub async fn drain(&self) {
        self.in_flight.close();
        self.in_flight.wait().await;
        if self.backend.is_standalone() {
            self.backend.waiters().idle().await;
            while matches!(self.advance_erasures().await, Some(Ok(()))) {
                self.backend.waiters().idle().await;
            }
        }
        let store = self.store().own();
        if let Err(cause) = tokio::task::block_in_place(|| store.purge()) {
            tracing::warn!("erased data stays in the store's files for now: {cause}");
        }
    }
}
