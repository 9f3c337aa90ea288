//! Looking into runs: their steps, their differences and their forks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use belay_authoring::graph::Graph;
use belay_core::history::{Diff, History, RunAtEvent, Story, Visit};
use belay_core::{Event, Fork, ForkRequest, Run};
use belay_protocol::Json;
use belay_spec::{Plan, Workflow};
use belay_store::{Filter, RunKey, Store, StoreError};
use serde::Deserialize;

use super::Views;
use crate::error::Error;

/// Reads histories, and compiles each of their definitions once.
pub(super) struct Reader<'a> {
    store: &'a Store,
    plans: Mutex<HashMap<String, Option<Arc<Plan>>>>,
}

pub(super) struct Record {
    pub run: Run,
    events: Vec<Event>,
    plan: Option<Arc<Plan>>,
}

impl Record {
    pub(super) fn history(&self) -> History<'_> {
        History::new(&self.events, self.plan.as_deref())
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(store: &'a Store) -> Self {
        Self { store, plans: Mutex::default() }
    }

    fn read(&self, run: Run) -> Result<Record, StoreError> {
        let events = self.store.events(&run, 1, usize::MAX)?;
        let mut plans = self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        if !plans.contains_key(&run.definition) {
            let definition = self.store.find_definition(&run.definition)?;
            let plan = definition.and_then(|definition| Plan::load(definition).ok());
            plans.insert(run.definition.clone(), plan.map(Arc::new));
        }
        Ok(Record { plan: plans[&run.definition].clone(), events, run })
    }

    /// None for a run that no longer matches. The inner error says why it is passed over.
    pub(super) fn read_listed(
        &self,
        listing: &RunKey,
        filter: &Filter,
    ) -> Result<Option<Result<Record, String>>, Error> {
        let run = self.store.summary(listing).map(|run| filter.matches(&run).then_some(run));
        match run.and_then(|run| run.map(|run| self.read(run)).transpose()) {
            Ok(record) => Ok(record.map(Ok)),
            Err(absence @ StoreError::OnlySummary(_)) => Ok(Some(Err(absence.to_string()))),
            Err(fault) => Err(fault.into()),
        }
    }
}

impl Views {
    pub(super) fn record(&self, run_id: &str) -> Result<Record, Error> {
        let (store, run) = self.find(run_id)?;
        Reader::new(store).read(run).map_err(Error::from)
    }

    pub fn visits(
        &self,
        run_id: &str,
        state: &str,
        visit: Option<u32>,
    ) -> Result<Vec<Visit>, Error> {
        self.record(run_id)?.history().visits(state, visit).map_err(Error::from)
    }

    pub fn at(&self, run_id: &str, seq: i64) -> Result<RunAtEvent, Error> {
        self.record(run_id)?.history().at(seq).map_err(Error::from)
    }

    pub fn story(&self, run_id: &str, seq: Option<i64>) -> Result<Story, Error> {
        self.record(run_id)?.history().story(seq).map_err(Error::from)
    }

    /// Of the workflow as it was when the run started.
    pub fn graph(&self, run_id: &str) -> Result<Graph, Error> {
        let (store, run) = self.find(run_id)?;
        let written = store.find_definition(&run.definition)?.and_then(|definition| {
            Workflow::deserialize(&definition.value()["workflows"][&run.workflow]).ok()
        });
        written.as_ref().map(Graph::of).ok_or_else(|| Error::NotFound(no_definition(run_id)))
    }

    pub fn diff(&self, a: &str, b: &str) -> Result<Diff, Error> {
        Ok(self.record(a)?.history().diff(&self.record(b)?.history()))
    }

    /// With the fork's input.
    pub(crate) fn fork(
        &self,
        run_id: &str,
        today: &Plan,
        request: &ForkRequest,
        by: String,
    ) -> Result<(Fork, Json), Error> {
        let Record { events, plan, .. } = self.record(run_id)?;
        let then = plan.ok_or_else(|| Error::Refused(no_definition(run_id)))?;
        Fork::of(&events, (&then, today), request, by).map_err(Error::from)
    }
}

fn no_definition(run_id: &str) -> String {
    format!("the workflow that run `{run_id}` started with is no longer stored")
}
