//! Starting, stopping and resuming redo jobs. `driver` does their work.

mod driver;
mod job;

use std::sync::Arc;

use belay_core::RedoPreview;
use belay_core::redo::CodeHashes;
use belay_core::shared_row::SharedRow;
use belay_orchestrator::{now_ms, unique_id};
use belay_protocol::Json;
use belay_protocol::json::digest;
use belay_protocol::text::shorten;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) use driver::DrivenJobs;
pub use job::{RedoJob, RedoStatus};

use super::Node;
use super::shared_rows::Change;
use crate::error::Error;
use crate::views::{Pagination, RedoSelection, ScanPage};

const ID_CHARS: usize = 10;
/// This many jobs that are done are kept, and no more than this many may be unfinished.
const MAX_JOBS: usize = 100;
const MAX_OPTIONS_BYTES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 1024;

/// A job to start.
#[derive(Clone)]
pub struct NewRedo {
    pub selection: RedoSelection,
    /// Its `limit` is the most runs to redo.
    pub pagination: Pagination,
    /// The filter's times as they were typed, so that `--since 2h` finds its unfinished job later.
    pub times: Option<String>,
    /// Makes it the same job when it is sent again, even once that is done.
    pub key: Option<String>,
    pub by: String,
}

/// A job after a command to it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RedoResult {
    #[serde(flatten)]
    pub job: RedoJob,
    /// Whether the job's owner has the command. If not, it does once an orchestrator reads it.
    pub is_in_effect: bool,
}

impl Node {
    /// Hashes the code of each agent whose source files this node can see.
    pub async fn code_hashes(&self) -> Result<CodeHashes, Error> {
        let project = self.project();
        let folder = self.config.project.clone();
        let hashed = tokio::task::spawn_blocking(move || project.code_hashes(&folder));
        hashed.await.map_err(Error::unavailable)
    }

    /// Lists the runs of one page that a redo would fork under this node's files.
    pub async fn preview_redo(
        &self,
        selection: RedoSelection,
        pagination: Pagination,
    ) -> Result<ScanPage<RedoPreview>, Error> {
        let plans = self.current_plans().await?;
        let code = self.code_hashes().await?;
        self.read(move |views| views.preview_redo(&selection, &pagination, &plans, &code)).await
    }

    /// Starts a job, or resumes an unfinished one that has the same options.
    pub async fn start_redo(self: &Arc<Self>, new: NewRedo) -> Result<RedoResult, Error> {
        let NewRedo { mut selection, pagination, times, key, by } = new;
        let has_words = selection.search.as_ref().is_some_and(|it| !it.trim().is_empty());
        if selection.filter.is_blank() && !has_words && selection.target == Default::default() {
            let cause = "no filter chooses the runs; give one, such as the workflow or the agent";
            return Err(Error::Unreadable(cause.to_owned()));
        }
        let fits = Json::of(&selection).within(MAX_OPTIONS_BYTES);
        fits.map_err(|cause| Error::Unreadable(format!("the filter {cause}")))?;
        // This finds a mistake in the options now, and not once the job is under way.
        self.preview_redo(selection.clone(), Pagination { limit: Some(1), ..pagination.clone() })
            .await?;

        let signature = RedoJob::signature_of(&selection, &pagination, times.as_deref());
        let id = digest(&[&signature, &key.unwrap_or_else(unique_id)])[..ID_CHARS].to_owned();
        let rows = self.read(|views| views.redo_rows()).await?;
        if let Some(row) = rows.iter().find(|row| row.value.id == id) {
            return Ok(self.with_driver(row.value.clone(), true));
        }
        let (done, unfinished): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row.value.status == RedoStatus::Done);
        if let Some(row) = unfinished.iter().find(|row| row.value.signature == signature) {
            return self.set_redo_running(&row.value.id, true, by).await;
        }
        let stopped = unfinished.iter().filter(|row| row.value.status == RedoStatus::Stopped);
        if unfinished.len() - stopped.clone().count() >= MAX_JOBS {
            return Err(Error::Refused(format!("{MAX_JOBS} redo jobs are running; stop one")));
        }
        let old = Vec::from_iter(done.iter().skip(MAX_JOBS).chain(stopped.skip(MAX_JOBS)));
        for SharedRow { version, value } in old {
            let deletion = SharedRow { version: *version, value: None::<()> };
            self.change_row(&RedoJob::key_of(&value.id), deletion).await?;
        }

        let now_ms = now_ms();
        // Without an end, the job would follow the live work for ever.
        selection.filter.until_ms =
            Some(selection.filter.until_ms.map_or(now_ms, |it| it.min(now_ms)));
        let job = RedoJob {
            id,
            status: RedoStatus::Running,
            by: shorten(by, MAX_NAME_BYTES),
            changed_by: None,
            started_at_ms: now_ms,
            updated_at_ms: now_ms,
            files: RedoJob::files_of(&selection, &self.project().catalog.plans),
            selection,
            position: pagination,
            examined: 0,
            redone: 0,
            passed_over: 0,
            causes: Vec::new(),
            pending: Vec::new(),
            problem: None,
            signature,
        };
        let change = self.save_job(0, &job).await?;
        tracing::info!(job = job.id, by = job.by, "a redo was started");
        Ok(self.with_driver(job, change != Change::Queued))
    }

    /// Stops a job after its present batch, or lets it go on under this node's files.
    pub async fn set_redo_running(
        self: &Arc<Self>,
        id: &str,
        is_running: bool,
        by: String,
    ) -> Result<RedoResult, Error> {
        let plans = if is_running { Some(self.current_plans().await?) } else { None };
        loop {
            let SharedRow { version, value: mut job } = self.job_row(id).await?;
            if job.status == RedoStatus::Done {
                return Ok(RedoResult { job, is_in_effect: true });
            }
            job.status = if is_running { RedoStatus::Running } else { RedoStatus::Stopped };
            job.changed_by = Some(shorten(by.clone(), MAX_NAME_BYTES));
            job.updated_at_ms = now_ms();
            if let Some(plans) = &plans {
                job.files = RedoJob::files_of(&job.selection, plans);
                job.problem = None;
            }
            let change = self.save_job(version, &job).await?;
            if change != Change::Overtaken {
                tracing::info!(job = id, is_running, by, "a redo was stopped or resumed");
                return Ok(self.with_driver(job, change == Change::Made));
            }
        }
    }

    /// Describes one job. Where no `serve` has the runs, whoever follows a job also drives it.
    pub async fn redo_job(self: &Arc<Self>, id: &str) -> Result<RedoJob, Error> {
        Ok(self.with_driver(self.job_row(id).await?.value, true).job)
    }

    async fn job_row(&self, id: &str) -> Result<SharedRow<RedoJob>, Error> {
        self.views().await;
        let key = Some(id).filter(|id| id.len() == ID_CHARS).map(RedoJob::key_of);
        let row = self.store().row_of(&key.ok_or_else(|| RedoJob::unknown(id))?).await?;
        row.ok_or_else(|| RedoJob::unknown(id))
    }

    async fn save_job(&self, version: u64, job: &RedoJob) -> Result<Change, Error> {
        self.change_row(&RedoJob::key_of(&job.id), SharedRow { version, value: Some(job) }).await
    }

    fn with_driver(self: &Arc<Self>, job: RedoJob, is_in_effect: bool) -> RedoResult {
        self.drive_if_owned(&job);
        RedoResult { job, is_in_effect }
    }
}
