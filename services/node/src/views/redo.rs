//! Which runs a redo takes, and what it would do to each.

use std::collections::HashSet;

use belay_core::redo::{CodeHashes, RedoTarget};
use belay_core::{RedoError, RedoPreview, Run, Start, Status};
use belay_protocol::{Code, Json, Millis};
use belay_spec::Plan;
use belay_spec::suggest::choose_among;
use belay_store::Filter;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::history::LoadedRun;
use super::{Pagination, Plans, ScanPage, Views};
use crate::error::Error;

/// What a job records of a rejection. The real cause may quote the input, which an erasure must reach.
pub(crate) const REJECTED: &str = "its input would now be rejected; a dry run says why";

/// Who a preview is for.
enum Reader {
    /// `forked` has the ids of the runs that have a fork.
    Person { forked: HashSet<String> },
    /// A job only chooses runs by it.
    Job,
}

/// The runs that a redo is for.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct RedoSelection {
    pub filter: Filter,
    /// Words that are all in a run's id or its input.
    pub search: Option<String>,
    #[serde(flatten)]
    pub target: RedoTarget,
}

impl RedoSelection {
    /// Returns the plans of the workflows that the filter allows.
    pub(crate) fn plans<'p>(&self, plans: &'p Plans) -> impl Iterator<Item = &'p Plan> {
        plans.values().map(|plan| &**plan).filter(|it| self.filter.takes_workflow(it.workflow()))
    }

    /// Refuses a name that no chosen workflow has, since it would choose nothing without a word.
    pub(crate) fn check(&self, plans: &Plans) -> Result<(), Error> {
        let require = |what: &str, name: &String, known: Vec<&String>| {
            let choices = choose_among(name, known.iter().map(|it| it.as_str()));
            let cause = format!("there is no {what} `{name}` to redo; {choices}");
            known.contains(&name).then_some(()).ok_or(Error::NotFound(cause))
        };
        if let Some(workflow) = &self.filter.workflow {
            require("workflow", workflow, plans.keys().collect())?;
        }
        match &self.target {
            RedoTarget { agent: Some(_), from: Some(_) } => {
                Err(Error::Unreadable("give either `agent` or `from`, and not both".to_owned()))
            }
            RedoTarget { agent: Some(agent), .. } => {
                require("agent", agent, self.plans(plans).flat_map(|it| it.agents.keys()).collect())
            }
            RedoTarget { from: Some(state), .. } => {
                let states = self.plans(plans).flat_map(|it| it.root().states.keys());
                require("state", state, states.collect())
            }
            _ => Ok(()),
        }
    }

    /// Says why a run is left alone although the target chooses it. To redo a live run cancels it,
    /// and to redo a cancelled one revives it, so the filter must ask for either.
    fn obstacle(&self, run: &Run) -> Option<String> {
        let is_asked_for =
            self.filter.status.or(self.filter.waits_for.map(|_| Status::Waiting)).is_some();
        let status = run.status().name();
        match run.status() {
            Status::Succeeded | Status::Failed => None,
            Status::Cancelled if is_asked_for => None,
            Status::Cancelled => {
                Some("it was cancelled; to redo it, add --status cancelled".into())
            }
            _ if !is_asked_for => {
                Some(format!("it has not ended; to cancel and redo it, add --status {status}"))
            }
            _ if run.errors().any(|error| error.is(Code::InDoubt)) => {
                Some("one of its steps is in doubt; resolve that first".into())
            }
            _ => None,
        }
    }

    fn preview(
        &self,
        record: &LoadedRun,
        plans: &Plans,
        code: &CodeHashes,
        reader: &Reader,
    ) -> Result<Option<RedoPreview>, String> {
        let run = &record.run;
        let mut history = record.history();
        history.is_forked = matches!(reader, Reader::Person { forked } if forked.contains(&run.id));
        if run.superseded_by.is_some() || !record.has_words(self.search.as_deref()) {
            return Ok(None);
        }
        let today = plans.get(&run.workflow).ok_or("its workflow no longer exists")?;
        let preview = history.preview_redo(today, &self.target, code).map_err(|error| {
            match (error, reader) {
                (RedoError::Rejected(_), Reader::Job) => REJECTED.to_owned(),
                (error, _) => error.to_string(),
            }
        })?;
        preview.map(|it| self.obstacle(run).map_or(Ok(it), Err)).transpose()
    }
}

impl Views {
    /// Lists the runs of one page that a redo would fork, with what it would call. It calls nothing.
    pub fn preview_redo(
        &self,
        selection: &RedoSelection,
        pagination: &Pagination,
        plans: &Plans,
        code: &CodeHashes,
    ) -> Result<ScanPage<RedoPreview>, Error> {
        let forked = self.forked_runs()?;
        self.preview_for(&Reader::Person { forked }, selection, pagination, plans, code)
    }

    /// Like [`Self::preview_redo`], with causes that a job may keep.
    pub(crate) fn choose_for_redo(
        &self,
        selection: &RedoSelection,
        pagination: &Pagination,
        plans: &Plans,
        code: &CodeHashes,
    ) -> Result<ScanPage<RedoPreview>, Error> {
        self.preview_for(&Reader::Job, selection, pagination, plans, code)
    }

    fn preview_for(
        &self,
        reader: &Reader,
        selection: &RedoSelection,
        pagination: &Pagination,
        plans: &Plans,
        code: &CodeHashes,
    ) -> Result<ScanPage<RedoPreview>, Error> {
        selection.check(plans)?;
        let scanned = self.scan(None, &selection.filter, pagination, |record| {
            let verdict = selection.preview(record, plans, code, reader);
            let verdict = verdict.map_err(|cause| format!("run `{}`: {cause}", record.run.id));
            let difference = verdict.iter().flatten().flat_map(|it| &it.first_difference);
            let bytes = difference.map(|it| Json::of(it).text().len()).sum();
            (Vec::from_iter(verdict.transpose()), bytes)
        })?;
        let ScanPage { lines: verdicts, runs, mut passed_over, next } = scanned;
        let chosen =
            verdicts.into_iter().filter_map(|it| it.map_err(|it| passed_over.push(it)).ok());
        let lines = chosen.collect();
        Ok(ScanPage { lines, runs, passed_over, next })
    }

    /// Makes the start of a run's redo.
    pub(crate) fn redo_start(
        &self,
        run_id: &str,
        today: &Plan,
        target: &RedoTarget,
        job: &str,
        by: String,
        has_fork_row: bool,
    ) -> Result<Start, Error> {
        let record = self.record(run_id)?;
        let mut history = record.history();
        history.is_forked = has_fork_row || self.forked_in_format_1()?.contains(run_id);
        history.redo(today, target, job, by).map_err(Error::refused)
    }

    /// Returns when a run started, and its place among those of that millisecond.
    pub(crate) fn arrival_of(&self, run_id: &str) -> Result<(Millis, u32), Error> {
        let (_, run) = self.find(run_id)?;
        Ok((run.started_at_ms, run.arrival))
    }
}
