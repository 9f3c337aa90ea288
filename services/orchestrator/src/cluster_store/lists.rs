//! Lists and counts, which are gathered from all partitions and merged.

use belay_core::schedule::ScheduleState;
use belay_protocol::Millis;
use belay_store::{Filter, Order, Queue, QueueId, RequestCount, Row, RunKey, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::query::Query;
use super::{ClusterStore, Gathered, Result, Scope};

impl ClusterStore {
    /// Returns up to `limit` of the runs that match, after the run `after`. A run may have changed
    /// by the time that it is read, so check it again with [`Filter::matches`].
    pub fn search(
        &self,
        filter: &Filter,
        order: Order,
        after: Option<&RunKey>,
        limit: usize,
    ) -> Result<Vec<RunKey>> {
        self.search_available(filter, order, after, limit)?.whole()
    }

    /// Like [`Self::search`], but goes on without the partitions that no node answers for.
    pub fn search_available(
        &self,
        filter: &Filter,
        order: Order,
        after: Option<&RunKey>,
        limit: usize,
    ) -> Result<Gathered<RunKey>> {
        let query = Search { filter: filter.clone(), order, after: after.cloned(), limit };
        let Gathered { answers, missing } = self.ask_all(&query)?;
        let mut found = answers.concat();
        found.sort_by(|a, b| if order == Order::Oldest { a.cmp(b) } else { b.cmp(a) });
        found.truncate(limit);
        Ok(Gathered { answers: found, missing })
    }

    /// Groups the waiting runs by what they wait for. Each count stops at `limit`.
    pub fn queues(&self, limit: usize) -> Result<Vec<Queue>> {
        Ok(Queue::merge(self.concat(&WaitingRuns { limit })?, limit))
    }

    /// Counts the runs of each queue in each partition, and says when the oldest of them started.
    pub fn count_queued(&self) -> Result<Vec<(QueueId, usize, Millis)>> {
        self.concat(&QueuedRuns)
    }

    /// Counts the runs that have not ended.
    pub fn count_live_runs(&self) -> Result<usize> {
        Ok(self.ask_all(&LiveRuns)?.whole()?.into_iter().sum())
    }

    /// Counts the open requests of each kind.
    pub fn count_requests(&self) -> Result<[RequestCount; 3]> {
        Ok(RequestCount::sum(self.concat(&OpenRequests)?))
    }

    /// Returns the values of the rows whose keys have a prefix, from every partition that a node
    /// answers for. It is for rows that each partition has, so it fails only if none is left.
    pub fn all_rows<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        if self.keepers.is_none() {
            return self.own.all_rows(prefix);
        }
        let gathered = self.ask_all(&Rows(prefix.to_owned()))?;
        let rows = if gathered.answers.is_empty() { gathered.whole()? } else { gathered.answers };
        rows.iter().flatten().filter_map(|row| row.read().transpose()).collect()
    }

    /// Like [`Self::all_rows`], but fails if any partition is missing.
    pub fn every_row<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        if self.keepers.is_none() {
            return self.own.all_rows(prefix);
        }
        let rows = self.concat(&Rows(prefix.to_owned()))?;
        rows.iter().filter_map(|row| row.read().transpose()).collect()
    }

    /// Returns the value of the row whose key is this id, from the partition of that id.
    pub async fn row_of<T: DeserializeOwned>(&self, id: &str) -> Result<Option<T>> {
        let partition = self.partition_of(id);
        let rows = match self.read_own(id, |store| store.rows(partition, id, "", 1)) {
            Some(rows) => rows?,
            None => self.ask_others(vec![partition], &Rows(id.to_owned())).await?.whole()?.concat(),
        };
        rows.iter().find(|row| row.key == id).map_or(Ok(None), Row::read)
    }

    /// Lists the states of all workflows' schedules.
    pub fn schedule_states(&self) -> Result<Vec<ScheduleState>> {
        self.concat(&Schedules)
    }

    /// Lists when each thread's conversation was last saved, in the order of the threads' ids.
    pub fn thread_times(&self) -> Result<Vec<(Millis, String)>> {
        let mut times = self.concat(&ThreadTimes)?;
        times.sort_by(|(_, a), (_, b)| a.cmp(b));
        Ok(times)
    }

    /// Lists the ids of the threads whose conversation was last saved by this time.
    pub fn threads_saved_by(&self, until_ms: Millis) -> Result<Vec<String>> {
        let times = self.thread_times()?.into_iter();
        Ok(times.filter(|(saved_at_ms, _)| *saved_at_ms <= until_ms).map(|(_, id)| id).collect())
    }

    pub(super) fn concat<T, Q>(&self, query: &Q) -> Result<Vec<T>>
    where
        Q: Query<Answer: IntoIterator<Item = T>>,
    {
        Ok(self.ask_all(query)?.whole()?.into_iter().flatten().collect())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Search {
    filter: Filter,
    order: Order,
    after: Option<RunKey>,
    limit: usize,
}

impl Query for Search {
    const NAME: &str = "search";
    type Answer = Vec<RunKey>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        let Self { filter, order, after, limit } = self;
        store.search_among(&|id| scope.contains(id), filter, *order, after.as_ref(), *limit)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct WaitingRuns {
    limit: usize,
}

impl Query for WaitingRuns {
    const NAME: &str = "waiting runs";
    type Answer = Vec<Queue>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        store.queues(&|id| scope.contains(id), self.limit)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct QueuedRuns;

impl Query for QueuedRuns {
    const NAME: &str = "queued runs";
    type Answer = Vec<(QueueId, usize, Millis)>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        store.count_queued(scope.partitions())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct LiveRuns;

impl Query for LiveRuns {
    const NAME: &str = "live runs";
    type Answer = usize;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        store.count_live_runs(scope.partitions())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct OpenRequests;

impl Query for OpenRequests {
    const NAME: &str = "open requests";
    type Answer = [RequestCount; 3];

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        store.count_requests(scope.partitions())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Rows(String);

impl Query for Rows {
    const NAME: &str = "rows";
    type Answer = Vec<Row>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        let rows = scope.partitions().iter().map(|it| store.rows(*it, &self.0, "", usize::MAX));
        Ok(rows.collect::<Result<Vec<_>>>()?.concat())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Schedules;

impl Query for Schedules {
    const NAME: &str = "schedules";
    type Answer = Vec<ScheduleState>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        Ok(store.schedule_states()?.into_iter().filter(|it| scope.contains(&it.id)).collect())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct ThreadTimes;

impl Query for ThreadTimes {
    const NAME: &str = "thread times";
    type Answer = Vec<(Millis, String)>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        Ok(store.thread_times()?.into_iter().filter(|(_, id)| scope.contains(id)).collect())
    }
}
