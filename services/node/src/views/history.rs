//! Looking into runs: their steps, their differences and their forks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use belay_authoring::graph::Graph;
use belay_core::history::{
    Assumption, CodeUsed, Diff, EffectForecast, ForecastError, History, RemainingEffect,
    RunAtEvent, Story, Visit,
};
use belay_core::{Event, Fork, ForkRequest, Run};
use belay_orchestrator::ClusterStore;
use belay_protocol::Json;
use belay_spec::{Plan, Workflow};
use belay_store::{Filter, RunKey, StoreError};
use serde::Deserialize;

use super::Views;
use crate::error::Error;

/// Reads histories, and compiles each of their definitions once.
#[derive(Default)]
pub(super) struct Reader {
    plans: Mutex<HashMap<String, Option<Arc<Plan>>>>,
}

/// A run with its events, and its plan if that is still stored.
pub(super) struct LoadedRun {
    pub run: Run,
    events: Vec<Event>,
    plan: Option<Arc<Plan>>,
}

impl LoadedRun {
    pub(super) fn history(&self) -> History<'_> {
        History::new(&self.events, self.plan.as_deref())
    }

    /// Whether a search for these words finds the run.
    pub(super) fn has_words(&self, search: Option<&str>) -> bool {
        let Some((search, first)) = search.map(str::to_lowercase).zip(self.events.first()) else {
            return true;
        };
        let input = self.history().event(first).fields.remove("input").unwrap_or_default();
        super::list::has_words(&self.run.id, &input, &Vec::from_iter(search.split_whitespace()))
    }
}

impl Reader {
    fn read(&self, store: &ClusterStore, run: Run) -> Result<LoadedRun, StoreError> {
        let events = store.events(&run, 1, usize::MAX)?;
        let mut plans = self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        if !plans.contains_key(&run.definition) {
            let definition = store.find_definition(&run.definition)?;
            let plan = definition.and_then(|definition| Plan::load(definition).ok());
            plans.insert(run.definition.clone(), plan.map(Arc::new));
        }
        Ok(LoadedRun { plan: plans[&run.definition].clone(), events, run })
    }

    /// Reads a run that a search has listed, or returns None if it no longer matches. The inner
    /// error says why its history cannot be had.
    pub(super) fn read_listed(
        &self,
        store: &ClusterStore,
        listing: &RunKey,
        filter: &Filter,
    ) -> Result<Option<Result<LoadedRun, String>>, Error> {
        let run = store.summary(listing).map(|run| filter.matches(&run).then_some(run));
        match run.and_then(|run| run.map(|run| self.read(store, run)).transpose()) {
            Ok(record) => Ok(record.map(Ok)),
            Err(absence @ StoreError::OnlySummary(_)) => Ok(Some(Err(absence.to_string()))),
            Err(fault) => Err(fault.into()),
        }
    }
}

impl Views {
    pub(super) fn record(&self, run_id: &str) -> Result<LoadedRun, Error> {
        let (store, run) = self.find(run_id)?;
        Reader::default().read(store, run).map_err(Error::from)
    }

    /// Shows the latest visits to a state in full, or only one of them.
    pub fn visits(
        &self,
        run_id: &str,
        state: &str,
        visit: Option<u32>,
    ) -> Result<Vec<Visit>, Error> {
        self.record(run_id)?.history().visits(state, visit).map_err(Error::from)
    }

    /// Shows a run as it stood after an event.
    pub fn at(&self, run_id: &str, seq: i64) -> Result<RunAtEvent, Error> {
        self.record(run_id)?.history().at(seq).map_err(Error::from)
    }

    /// Shows a whole run with its steps as a tree, as it is now or as it stood after event `seq`.
    pub fn story(&self, run_id: &str, seq: Option<i64>) -> Result<Story, Error> {
        let record = self.record(run_id)?;
        Ok(Story {
            superseded_by: record.run.superseded_by.clone(),
            ..record.history().story(seq)?
        })
    }

    /// Gives the graph of the workflow as it was when the run started.
    pub fn graph(&self, run_id: &str) -> Result<Graph, Error> {
        let (store, run) = self.find(run_id)?;
        let written = store.find_definition(&run.definition)?.and_then(|definition| {
            Workflow::deserialize(&definition.value()["workflows"][&run.workflow]).ok()
        });
        written.as_ref().map(Graph::of).ok_or_else(|| Error::NotFound(no_definition(run_id)))
    }

    /// Finds where two runs differ.
    pub fn diff(&self, a: &str, b: &str) -> Result<Diff, Error> {
        Ok(self.record(a)?.history().diff(&self.record(b)?.history()))
    }

    /// Lists the side effects of a run that have not been undone.
    pub fn not_undone(&self, run_id: &str) -> Result<Vec<RemainingEffect>, Error> {
        Ok(self.record(run_id)?.history().remaining_effects())
    }

    /// Tells what becomes of a run's side effects after a command, or else as it stands.
    pub fn forecast(
        &self,
        run_id: &str,
        assumed: Option<&Assumption>,
    ) -> Result<EffectForecast, Error> {
        self.record(run_id)?.history().forecast(assumed).map_err(|error| match error {
            ForecastError::History(error) => error.into(),
            ForecastError::Refused(refusal) => refusal.into(),
        })
    }

    /// Warns of the unknown fields that a patch to the input of `patched_run` has given this run.
    pub(crate) fn patch_warnings(
        &self,
        run_id: &str,
        patch: &Json,
        patched_run: &str,
    ) -> Result<Vec<String>, Error> {
        let record = self.record(run_id)?;
        let source = (patched_run != run_id).then(|| self.record(patched_run)).transpose()?;
        Ok(record.history().patch_warnings(patch, &source.as_ref().unwrap_or(&record).history()))
    }

    /// Tells which code made a run's results.
    pub(crate) fn code_used(&self, run_id: &str) -> Result<CodeUsed, Error> {
        Ok(self.record(run_id)?.history().code_used())
    }

    /// Gathers what a fork takes from a run, and returns it with the fork's input.
    pub(crate) fn fork(
        &self,
        run_id: &str,
        current: &Plan,
        request: &ForkRequest,
        by: String,
    ) -> Result<(Fork, Json), Error> {
        let LoadedRun { events, plan, .. } = self.record(run_id)?;
        let then = plan.ok_or_else(|| Error::Refused(no_definition(run_id)))?;
        Fork::of(&events, (&then, current), request, by).map_err(Error::from)
    }
}

fn no_definition(run_id: &str) -> String {
    format!("the workflow that run `{run_id}` started with is no longer stored")
}
