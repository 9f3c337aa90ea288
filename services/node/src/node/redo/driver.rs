//! Does the work of the redo jobs whose rows are in this node's partitions.
//!
//! Invariant: a batch is in the job's row before any of its runs is touched, and all that is done to
//! a run is harmless to repeat. So after a crash or a rebalance, the next driver does the batch again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belay_core::redo::{JOB_LABEL, successor_ids};
use belay_core::shared_row::SharedRow;
use belay_core::{Command, Refusal, RunLine, Start, Status};
use belay_orchestrator::cluster_store::Depth;
use belay_orchestrator::{Until, now_ms};
use belay_protocol::{Code, Json, MAX_VALUE_BYTES};
use futures_util::stream::{self, FuturesUnordered, StreamExt};

use super::{RedoJob, RedoStatus};
use crate::error::Error;
use crate::node::Node;
use crate::node::shared_rows::Change;
use crate::views::{Pagination, REJECTED, Views, fork_row};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Runs are examined this many at a time, until a batch has at least half as many.
const PAGE_RUNS: usize = 64;
/// The job's progress is saved after this many runs, even if none of them was chosen.
const MAX_EXAMINED: usize = 4096;
/// Each start on its way holds all that its fork inherits.
const STARTS_AT_ONCE: usize = 16;
/// A redo may sleep for days, so the next batch begins once no run has come to rest for this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The ids of the jobs that this process is at work on.
#[derive(Default)]
pub(in crate::node) struct DrivenJobs(Mutex<HashSet<String>>);

impl DrivenJobs {
    fn ids(&self) -> MutexGuard<'_, HashSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Node {
    /// Takes up the running jobs of this node's partitions, for as long as it is polled.
    pub(crate) async fn run_redo_jobs(self: Arc<Self>) {
        self.backend.catch_up().await;
        loop {
            match self.store().own().all_rows::<SharedRow<RedoJob>>(&RedoJob::key_of("")) {
                Ok(rows) => rows.iter().for_each(|row| self.drive_if_owned(&row.value)),
                Err(cause) => tracing::debug!("the redo jobs are looked at again: {cause}"),
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    pub(super) fn drive_if_owned(self: &Arc<Self>, job: &RedoJob) {
        if self.should_drive(job) && self.driven_jobs.ids().insert(job.id.clone()) {
            let node = self.clone();
            let id = job.id.clone();
            self.in_flight.spawn(async move {
                node.drive(&id).await;
                node.driven_jobs.ids().remove(&id);
            });
        }
    }

    fn should_drive(&self, job: &RedoJob) -> bool {
        job.status == RedoStatus::Running && self.backend.owns(&RedoJob::key_of(&job.id))
    }

    async fn drive(self: &Arc<Self>, id: &str) {
        while let Ok(SharedRow { version, value: job }) = self.job_row(id).await
            && self.should_drive(&job)
        {
            let (next, has_failed) = match self.advance(job.clone()).await {
                Ok(next) => (next, false),
                Err(cause) => {
                    let is_lasting = !matches!(cause, Error::Unavailable(_));
                    let status = if is_lasting { RedoStatus::Stopped } else { job.status };
                    (RedoJob { status, problem: Some(cause.to_string()), ..job.clone() }, true)
                }
            };
            let is_news = !has_failed || next.problem != job.problem;
            if has_failed && is_news {
                tracing::warn!(job = id, problem = next.problem, "a redo does not get on");
            }
            let next = RedoJob { updated_at_ms: now_ms(), ..next };
            let saved = if is_news { self.save_job(version, &next).await.ok() } else { None };
            if has_failed || saved.is_none_or(|it| it == Change::Queued) {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Finishes the job's batch, and returns the job with its next.
    async fn advance(self: &Arc<Self>, mut job: RedoJob) -> Result<RedoJob, Error> {
        let project = self.project();
        if RedoJob::files_of(&job.selection, &project.catalog.plans) != job.files {
            return Err(Error::Refused(
                "the files of the node that has this job are not those that it was started under; \
                 resume it to go on under the present ones"
                    .to_owned(),
            ));
        }
        // The redos of one key must ask for it in the order of their sources.
        let has_keys =
            job.selection.plans(&project.catalog.plans).any(|it| it.root().key.is_some());
        let (sources, at_once) = match has_keys {
            true => (self.take_in_order(&mut job).await?, 1),
            false => (std::mem::take(&mut job.pending), STARTS_AT_ONCE),
        };
        let batch = &job.clone();
        let started = stream::iter(sources).map(|source| self.redo_or_explain(source, batch));
        let mut outcomes = std::pin::pin!(started.buffered(at_once));
        let mut causes = Vec::new();
        let mut lines = Vec::new();
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(line) => lines.push(line),
                Err(passing @ Error::Unavailable(_)) => return Err(passing),
                Err(cause) => causes.push(cause.to_string()),
            }
        }
        job.redone -= causes.len();
        causes.into_iter().for_each(|cause| job.pass_over(cause));
        self.until_at_rest(lines).await;
        job.problem = None;
        self.choose_batch(job).await
    }

    /// Takes the job's batch in the order of arrival. A list has the runs of one millisecond by their
    /// ids, so those of the last millisecond wait for the next batch, which may have earlier ones.
    async fn take_in_order(&self, job: &mut RedoJob) -> Result<Vec<String>, Error> {
        let pending = std::mem::take(&mut job.pending);
        let timed = move |views: &Views| {
            let views = views.prefetched(pending.iter().map(String::as_str), Depth::State)?;
            pending.into_iter().map(|id| Ok((views.arrival_of(&id)?, id))).collect()
        };
        let mut runs: Vec<_> = self.read(timed).await?;
        runs.sort();
        let last_ms = runs.last().map(|((at_ms, _), _)| *at_ms);
        let earlier = runs.partition_point(|((at_ms, _), _)| Some(*at_ms) < last_ms);
        let mut ids: Vec<_> = runs.into_iter().map(|(_, id)| id).collect();
        if job.position.limit != Some(0) {
            job.pending = ids.split_off(earlier);
        }
        Ok(ids)
    }

    async fn choose_batch(&self, mut job: RedoJob) -> Result<RedoJob, Error> {
        let project = self.project();
        let code = self.code_hashes().await?;
        self.read(move |views| {
            let most = job.examined + MAX_EXAMINED;
            let mut is_over = job.position.limit == Some(0);
            let enough = job.pending.len() + PAGE_RUNS / 2;
            while !is_over && job.pending.len() < enough && job.examined < most {
                let page = Pagination { limit: Some(PAGE_RUNS), ..job.position.clone() };
                let page =
                    views.choose_for_redo(&job.selection, &page, &project.catalog.plans, &code)?;
                job.examined += page.runs;
                page.passed_over.into_iter().for_each(|cause| job.pass_over(cause));
                let views =
                    views.prefetched(page.lines.iter().map(|it| &*it.run_id), Depth::State)?;
                for chosen in page.lines {
                    // The job's own runs are past its end in time, unless the nodes' clocks differ.
                    let is_own =
                        views.run(&chosen.run_id)?.line.labels.get(JOB_LABEL) == Some(&job.id);
                    if !is_own && job.position.limit != Some(0) {
                        job.position.limit = job.position.limit.map(|left| left - 1);
                        job.redone += 1;
                        job.pending.push(chosen.run_id);
                    }
                }
                if page.next.is_none() {
                    job.position.limit = Some(0);
                }
                job.position.after = page.next.or(job.position.after.take());
                is_over = job.position.limit == Some(0);
            }
            if is_over && job.pending.is_empty() {
                job.status = RedoStatus::Done;
            }
            Ok(job)
        })
        .await
    }

    async fn redo_or_explain(
        self: &Arc<Self>,
        source: String,
        job: &RedoJob,
    ) -> Result<RunLine, Error> {
        self.redo(&source, job).await.map_err(|error| match error {
            Error::Unavailable(_) => error,
            cause => Error::Refused(format!("run `{source}`: {cause}")),
        })
    }

    /// Starts a run's redo unless it has one, links the two, and returns the redo's line.
    async fn redo(self: &Arc<Self>, source: &str, job: &RedoJob) -> Result<RunLine, Error> {
        let id = source.to_owned();
        let old = self.read(move |views| views.run(&id)).await?;
        if let Some(id) = old.line.superseded_by {
            return Ok(self.read(move |views| views.run(&id)).await?.line);
        }
        self.workflow(&old.workflow)?;
        if !has_ended(&old.line) {
            self.cancel_for(source, job).await?;
        }
        let start = self.redo_start(source, &old.workflow, job).await?;
        for run_id in successor_ids(source, old.line.supersedes.is_some()) {
            match self.send(&run_id, Command::Start(start.clone()), Until::Durable).await? {
                Err(Refusal::Rejected(error)) if error.is(Code::IdConflict) => {}
                Err(Refusal::Rejected(_)) => return Err(Error::Refused(REJECTED.to_owned())),
                Err(refusal) => return Err(refusal.into()),
                Ok(line) if line.supersedes.is_none() => {
                    return Err(Error::Unavailable(format!(
                        "no orchestrator has started `{run_id}`"
                    )));
                }
                Ok(line) => {
                    self.send(source, Command::Supersede { by: run_id }, Until::Durable).await??;
                    return Ok(line);
                }
            }
        }
        Err(Error::Refused("no id is left for its redo".to_owned()))
    }

    /// A live run could still take an irreversible step beside its redo, so it must end first.
    async fn cancel_for(&self, source: &str, job: &RedoJob) -> Result<(), Error> {
        let reason = Some(format!("redo job {} takes its place", job.id));
        let cancel = Command::Cancel { by: job.by.clone(), reason };
        // A refusal means that it has ended or is being undone already.
        let _ = self.send(source, cancel, Until::Durable).await?;
        match self.send(source, Command::Wake, Until::AtRest).await?? {
            line if has_ended(&line) => Ok(()),
            _ => Err(Error::Refused(
                "it is cancelled, and undoing it waits; once it has ended, redo it with --status cancelled"
                    .to_owned(),
            )),
        }
    }

    async fn redo_start(
        &self,
        source: &str,
        workflow: &str,
        job: &RedoJob,
    ) -> Result<Start, Error> {
        let project = self.project();
        let fork = self.store().row_of::<SharedRow<String>>(&fork_row(Some(source))).await?;
        let source = source.to_owned();
        let workflow = workflow.to_owned();
        let target = job.selection.target.clone();
        let id = job.id.clone();
        let by = job.by.clone();
        self.read(move |views| {
            let plan = project.catalog.plan(&workflow)?;
            let start = views.redo_start(&source, plan, &target, &id, by, fork.is_some())?;
            let fits = Json::of(&start).text().len() <= MAX_VALUE_BYTES;
            fits.then_some(start).ok_or_else(|| {
                let cause = format!("its redo would inherit over {MAX_VALUE_BYTES} bytes");
                Error::Refused(format!("{cause}; name an early state with --from"))
            })
        })
        .await
    }

    async fn until_at_rest(&self, lines: Vec<RunLine>) {
        let moving = lines.into_iter().filter(|line| !line.is_at_rest()).filter_map(|it| it.run_id);
        let mut waits = FuturesUnordered::new();
        for run_id in moving {
            waits.push(async move { drop(self.send(&run_id, Command::Wake, Until::AtRest).await) });
        }
        while let Ok(Some(())) = tokio::time::timeout(PATIENCE, waits.next()).await {}
    }
}

fn has_ended(line: &RunLine) -> bool {
    matches!(line.status, Status::Succeeded | Status::Failed | Status::Cancelled)
}
