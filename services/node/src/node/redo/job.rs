//! The record of a redo job, as the log keeps it and users see it.

use belay_core::shared_row::SharedRow;
use belay_protocol::json::digest;
use belay_protocol::text::shorten;
use belay_protocol::{Json, Millis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::node::shared_rows::key_of;
use crate::views::{Pagination, Plans, RedoSelection, Views};

const KIND: &str = "redo";
const MAX_CAUSES: usize = 20;
const MAX_CAUSE_BYTES: usize = 1024;

/// A job that forks the runs of a selection, a batch at a time.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct RedoJob {
    pub id: String,
    pub status: RedoStatus,
    /// Who started it, and who last stopped or resumed it.
    pub by: String,
    pub changed_by: Option<String>,
    pub started_at_ms: Millis,
    pub updated_at_ms: Millis,
    #[serde(flatten)]
    pub selection: RedoSelection,
    /// Its order, the last run that it has examined, and how many more it may redo.
    #[schemars(with = "Json")]
    pub position: Pagination,
    /// How many runs it has examined.
    pub examined: usize,
    /// How many of those it has redone, including the pending ones.
    pub redone: usize,
    /// How many it was meant for, and had to leave alone.
    pub passed_over: usize,
    /// The reasons for the first 20 of those.
    pub causes: Vec<String>,
    /// The runs of the batch that is under way.
    pub pending: Vec<String>,
    /// Why it has stopped by itself, or does not get on.
    pub problem: Option<String>,
    /// A hash of the workflows and contracts that it was started or resumed under.
    pub(super) files: String,
    /// A hash of its options, by which a repeat of its command finds it.
    pub(super) signature: String,
}

/// Where a redo job stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RedoStatus {
    Running,
    Stopped,
    Done,
}

impl RedoJob {
    /// Returns the key of the job's row. An empty id gives the prefix of all jobs' rows.
    pub(super) fn key_of(id: &str) -> String {
        key_of(KIND, id)
    }

    /// Hashes all of today's files that can change what the job does.
    pub(super) fn files_of(selection: &RedoSelection, plans: &Plans) -> String {
        digest(&Vec::from_iter(selection.plans(plans).map(|plan| plan.hash())))
    }

    /// Hashes a job's options. `times` stands for the filter's, which may have been relative.
    pub(super) fn signature_of(
        selection: &RedoSelection,
        pagination: &Pagination,
        times: Option<&str>,
    ) -> String {
        let mut selection = selection.clone();
        if times.is_some() {
            selection.filter.since_ms = None;
            selection.filter.until_ms = None;
        }
        Json::of(&(selection, pagination, times)).digest()
    }

    /// Makes the error for a job that does not exist.
    pub fn unknown(id: &str) -> Error {
        let id = shorten(id.to_owned(), MAX_CAUSE_BYTES);
        Error::NotFound(format!("there is no redo job `{id}`; `belay redo --jobs` lists them"))
    }

    pub(super) fn pass_over(&mut self, cause: String) {
        self.passed_over += 1;
        if self.causes.len() < MAX_CAUSES {
            self.causes.push(shorten(cause, MAX_CAUSE_BYTES));
        }
    }
}

impl Views {
    /// Lists the redo jobs, newest first.
    pub fn redo_jobs(&self) -> Result<Vec<RedoJob>, Error> {
        Ok(self.redo_rows()?.into_iter().map(|row| row.value).collect())
    }

    pub(super) fn redo_rows(&self) -> Result<Vec<SharedRow<RedoJob>>, Error> {
        let mut rows: Vec<SharedRow<RedoJob>> = self.shared_rows(&RedoJob::key_of(""))?;
        rows.sort_by_key(|row| std::cmp::Reverse(row.value.started_at_ms));
        Ok(rows)
    }
}
