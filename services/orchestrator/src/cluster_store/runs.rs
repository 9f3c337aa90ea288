//! Reads of one run, thread or other value.

use belay_core::avro::EVENTS;
use belay_core::thread::Thread;
use belay_core::{Event, Run, RunLine};
use belay_protocol::{Json, Millis};
use belay_store::{Position, RunKey, Store, StoreError};
use serde::{Deserialize, Serialize};

use super::query::{Bytes, Query};
use super::{ClusterStore, Result, Scope};

impl ClusterStore {
    /// Returns a run with its result, which is fetched from the archive if need be.
    pub fn run(&self, run_id: &str) -> Result<Option<Run>> {
        self.local_run(run_id)?.map(|run| self.own.with_archived_result(run)).transpose()
    }

    /// Like [`Self::run`], but never reads the archive, so an archived run has no output.
    pub fn local_run(&self, run_id: &str) -> Result<Option<Run>> {
        if let Some(run) = self.prefetched.as_ref().and_then(|it| it.run(run_id)) {
            return Ok(run.cloned());
        }
        (self.read_own(run_id, |store| store.local_run(run_id)))
            .unwrap_or_else(|| self.ask_about(run_id, &OneRun(run_id.to_owned())))
    }

    /// Returns a run that a search has listed. It may lack its result.
    pub fn summary(&self, listing @ (_, run_id): &RunKey) -> Result<Run> {
        self.read_own(run_id, |store| store.summary(listing))
            .unwrap_or_else(|| self.local_run(run_id)?.ok_or_else(|| not_kept(run_id)))
    }

    /// Returns up to `limit` of a run's events, starting at `from_seq`.
    pub fn events(&self, run: &Run, from_seq: i64, limit: usize) -> Result<Vec<Event>> {
        // Every node can read the archive.
        if run.tier.is_some() {
            return self.own.events(run, from_seq, limit);
        }
        let from_seq = from_seq.max(1);
        let count = limit.min((run.seq - from_seq + 1).max(0) as usize);
        if let Some(events) =
            self.prefetched.as_ref().and_then(|it| it.events(run, from_seq, count))
        {
            return decode_events(events);
        }
        self.read_own(&run.id, |store| store.events(run, from_seq, limit)).unwrap_or_else(|| {
            let query = Events { run_id: run.id.clone(), from_seq, limit: count };
            decode_events(&self.ask_about(&run.id, &query)?)
        })
    }

    /// Gives the lines of runs, each with whether it is wanted only at rest. It leaves out those
    /// that no node answers for.
    pub async fn lines(&self, wanted: Vec<(String, bool)>) -> Result<Vec<RunLine>> {
        let partitions = self.partitions_of(wanted.iter().map(|(run_id, _)| run_id.as_str()));
        let gathered = self.ask_others(partitions, &Lines(wanted)).await?;
        Ok(gathered.answers.into_iter().flatten().collect())
    }

    /// Returns a definition from whichever partition has it.
    pub fn find_definition(&self, hash: &str) -> Result<Option<Json>> {
        if let Some(definition) = self.own.find_definition(hash)? {
            return Ok(Some(definition));
        }
        let gathered = self.ask_all(&Definition(hash.to_owned()))?;
        let found = gathered.answers.into_iter().flatten().next();
        found
            .map_or_else(|| super::require_all(&gathered.missing).map(|()| None), |it| Ok(Some(it)))
    }

    /// Returns the thread with this id.
    pub fn thread(&self, id: &str) -> Result<Option<Thread>> {
        Ok(self.threads_by_id(vec![id.to_owned()])?.pop())
    }

    /// Returns those of these threads that exist, in no order.
    pub fn threads_by_id(&self, ids: Vec<String>) -> Result<Vec<Thread>> {
        let partitions = self.partitions_of(ids.iter().map(String::as_str));
        Ok(self.gather(partitions, &Threads(ids))?.whole()?.into_iter().flatten().collect())
    }

    /// Returns the newest output for `stale_ok` in the partitions that a node answers for, and when
    /// it was made.
    pub fn last_good(&self, reuse_key: &str) -> Result<Option<(Json, Millis)>> {
        let outputs = self.ask_all(&LastGood(reuse_key.to_owned()))?.answers;
        Ok(outputs.into_iter().flatten().max_by_key(|(_, at_ms)| *at_ms))
    }

    /// Says how far the partition has come, if a node answers for it.
    pub fn position(&self, partition: u16) -> Result<Option<Position>> {
        let gathered = self.gather(vec![partition], &Positions)?;
        Ok(gathered.answers.into_iter().flatten().flatten().next())
    }

    pub(super) fn partitions_of<'a>(&self, ids: impl IntoIterator<Item = &'a str>) -> Vec<u16> {
        let mut partitions: Vec<_> = ids.into_iter().map(|id| self.partition_of(id)).collect();
        partitions.sort_unstable();
        partitions.dedup();
        partitions
    }
}

pub(super) fn not_kept(run_id: &str) -> StoreError {
    StoreError::Unavailable(format!("the node that keeps run `{run_id}` does not have it yet"))
}

pub(super) fn encode_events(events: &[Event]) -> Vec<Bytes> {
    events.iter().map(|event| Bytes(EVENTS.encode(event))).collect()
}

fn decode_events(events: &[Bytes]) -> Result<Vec<Event>> {
    let decoded = events.iter().map(|Bytes(event)| EVENTS.decode(event));
    let decoded = decoded.collect::<std::result::Result<_, _>>();
    decoded.map_err(|cause| StoreError::Unavailable(format!("another node's event: {cause}")))
}

#[derive(Serialize, Deserialize)]
pub(super) struct OneRun(String);

impl Query for OneRun {
    const NAME: &str = "run";
    type Answer = Option<Run>;

    fn answer(&self, store: &Store, _: &Scope) -> Result<Self::Answer> {
        store.local_run(&self.0)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Events {
    run_id: String,
    from_seq: i64,
    limit: usize,
}

impl Query for Events {
    const NAME: &str = "events";
    type Answer = Vec<Bytes>;

    fn answer(&self, store: &Store, _: &Scope) -> Result<Self::Answer> {
        let run = store.local_run(&self.run_id)?.ok_or_else(|| not_kept(&self.run_id))?;
        Ok(encode_events(&store.events(&run, self.from_seq, self.limit)?))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Lines(Vec<(String, bool)>);

impl Query for Lines {
    const NAME: &str = "lines";
    type Answer = Vec<RunLine>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        let mut lines = Vec::new();
        for (run_id, needs_rest) in self.0.iter().filter(|(id, _)| scope.contains(id)) {
            let due = store.local_run(run_id)?.filter(|run| !needs_rest || run.is_at_rest());
            lines.extend(due.map(|run| run.line()));
        }
        Ok(lines)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Definition(String);

impl Query for Definition {
    const NAME: &str = "definition";
    type Answer = Option<Json>;

    fn answer(&self, store: &Store, _: &Scope) -> Result<Self::Answer> {
        store.find_definition(&self.0)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Threads(Vec<String>);

impl Query for Threads {
    const NAME: &str = "threads";
    type Answer = Vec<Thread>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        let ids = self.0.iter().filter(|id| scope.contains(id));
        ids.filter_map(|id| store.thread(id).transpose()).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct LastGood(String);

impl Query for LastGood {
    const NAME: &str = "last good";
    type Answer = Option<(Json, Millis)>;

    fn answer(&self, store: &Store, _: &Scope) -> Result<Self::Answer> {
        store.last_good(&self.0)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Positions;

impl Query for Positions {
    const NAME: &str = "positions";
    type Answer = Vec<Option<Position>>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        scope.partitions().iter().map(|partition| store.position(*partition)).collect()
    }
}
