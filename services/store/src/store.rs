//! Reads runs and their events.

use std::sync::Arc;

use belay_core::{Event, Run, Tier};
use belay_protocol::{Json, Millis};
use rocksdb::{ColumnFamily, DB, Direction, IteratorMode, ReadOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::chunk_collector::ChunkCollector;
use crate::error::{Result, damaged};
use crate::keys::{self, EVENTS, IDS, INDEXES, RUNS};
use crate::open_requests::RequestTracker;
use crate::{Archive, Keys, StoreError, group};

/// A time and a run id, by which an index is ordered.
pub(crate) type TimedId = (Millis, String);

/// A node's RocksDB database. Changes to runs go through a [`crate::WriteBuffer`].
pub struct Store {
    pub(crate) db: DB,
    pub(crate) keys: Keys,
    pub(crate) archive: Option<Arc<dyn Archive>>,
    pub(crate) collector: ChunkCollector,
    pub(crate) open_requests: RequestTracker,
}

/// What a run costs to load.
#[derive(Clone, Copy, Default)]
pub(crate) struct LoadCost {
    pub snapshot_bytes: usize,
    /// The number of events since the snapshot.
    pub events: usize,
    pub event_bytes: usize,
}

impl Store {
    /// Returns a run with its result, which is fetched from the archive if need be.
    pub fn run(&self, run_id: &str) -> Result<Option<Run>> {
        self.local_run(run_id)?.map(|run| self.with_archived_result(run)).transpose()
    }

    /// Gives an archived run its result. The run may be from the store of another node.
    pub fn with_archived_result(&self, run: Run) -> Result<Run> {
        match run.tier {
            Some(Tier::Archived(_)) => self.with_last_event(run),
            _ => Ok(run),
        }
    }

    /// Like [`Self::run`], but never reads the archive, so an archived run has no output.
    pub fn local_run(&self, run_id: &str) -> Result<Option<Run>> {
        self.load(run_id)?.map(|(run, _)| self.with_result(run)).transpose()
    }

    /// Returns a run without its result, for a caller that goes on to read its events.
    pub fn summary(&self, (started_at_ms, run_id): &TimedId) -> Result<Run> {
        Ok(self.resume(*started_at_ms, run_id, &self.snapshot(*started_at_ms, run_id)?)?.0)
    }

    /// Returns up to `limit` of a run's events, starting at `from_seq`.
    pub fn events(&self, run: &Run, from_seq: i64, limit: usize) -> Result<Vec<Event>> {
        if let Some(tier) = &run.tier {
            return self.archived_events(run, tier, from_seq, limit);
        }
        let wanted = (from_seq.max(1)..=run.seq).take(limit);
        let mut found = self.events_from(run.started_at_ms, &run.id, from_seq.max(1), limit);
        let mut events = Vec::new();
        for seq in wanted {
            match found.next().transpose() {
                Ok(Some((event, _))) if event.seq == seq => events.push(event),
                other => {
                    // The run may have moved to another tier since the caller read it.
                    return match self.load(&run.id)?.filter(|(now, _)| now.tier.is_some()) {
                        Some((moved, _)) => self.events(&moved, from_seq, limit),
                        None if self.has_gaps()? => Err(StoreError::HistoryPending(run.id.clone())),
                        None => other.and(Err(damaged(format!(
                            "event {seq} of run `{}` is missing",
                            run.id
                        )))),
                    };
                }
            }
        }
        Ok(events)
    }

    /// Like [`Self::events`], but reads a single stored event without loading its run.
    pub(crate) fn written_events(
        &self,
        run_id: &str,
        from_seq: i64,
        limit: usize,
    ) -> Result<Vec<Event>> {
        if limit == 1
            && let Some(started_at_ms) = self.started_at_ms(run_id)?
            && let Some(Ok((event, _))) =
                self.events_from(started_at_ms, run_id, from_seq, 1).next()
            && event.seq == from_seq
        {
            return Ok(vec![event]);
        }
        self.load(run_id)?.map_or(Ok(Vec::new()), |(run, _)| self.events(&run, from_seq, limit))
    }

    pub(crate) fn definition(&self, partition: u16, hash: &str) -> Result<Option<Json>> {
        self.get(INDEXES, &keys::definition(partition, hash))
    }

    pub(crate) fn definition_hashes(&self, partition: u16) -> Result<Vec<String>> {
        let prefix = keys::definition(partition, "");
        let hash = |key: &[u8]| String::from_utf8_lossy(&key[prefix.len()..]).into_owned();
        self.scan(INDEXES, &prefix, None).map(|entry| Ok(hash(&entry?.0))).collect()
    }

    /// Returns the output that is kept for `stale_ok` under this key, and when it was made.
    pub fn last_good(&self, reuse_key: &str) -> Result<Option<(Json, Millis)>> {
        // The value may be replaced during the read, and its chunks collected, so it is tried twice.
        let read = || self.get(INDEXES, &keys::last_good(reuse_key));
        read().or_else(|_| read())
    }

    /// Returns the oldest alert not yet sent to a channel, after the receipt that removes it.
    pub fn next_alert(&self, channel: &str) -> Result<Option<(Vec<u8>, Json)>> {
        let first = self.scan(INDEXES, &keys::alerts_for(channel), None).next().transpose()?;
        first.map(|(key, value)| Ok((key.into(), decode(&self.unpack(&value)?)?))).transpose()
    }

    /// Removes an alert that has been sent.
    pub fn remove_alert(&self, receipt: &[u8]) -> Result<()> {
        Ok(self.db.delete(receipt)?)
    }

    pub(crate) fn started_at_ms(&self, run_id: &str) -> Result<Option<Millis>> {
        self.get(IDS, run_id.as_bytes())
    }

    /// Loads a run. One that has ended is given as its summary.
    pub(crate) fn load(&self, run_id: &str) -> Result<Option<(Run, LoadCost)>> {
        let Some(started_at_ms) = self.started_at_ms(run_id)? else { return Ok(None) };
        self.resume(started_at_ms, run_id, &self.snapshot(started_at_ms, run_id)?).map(Some)
    }

    /// Whether the run's history has left the store.
    pub(crate) fn has_moved(&self, started_at_ms: Millis, run_id: &str) -> Result<bool> {
        #[derive(serde::Deserialize)]
        struct Summary {
            tier: Option<Tier>,
        }
        let stored = self.snapshot(started_at_ms, run_id)?;
        Ok(!stored.is_empty() && decode::<Summary>(&self.unpack(&stored)?)?.tier.is_some())
    }

    fn snapshot(&self, started_at_ms: Millis, run_id: &str) -> Result<Vec<u8>> {
        (self.db.get_cf(self.family(RUNS), keys::run(started_at_ms, run_id))?)
            .ok_or_else(|| damaged(format!("run `{run_id}` has no snapshot")))
    }

    /// Rebuilds a run from its stored snapshot and the events since.
    pub(crate) fn resume(
        &self,
        started_at_ms: Millis,
        run_id: &str,
        snapshot: &[u8],
    ) -> Result<(Run, LoadCost)> {
        // The snapshot may have been replaced since it was read, and its chunks collected.
        let latest = |_| {
            self.unpack(&self.snapshot(started_at_ms, run_id)?).map(|it| it.into_owned().into())
        };
        let snapshot = self.unpack(snapshot).or_else(latest)?;
        let mut run: Option<Run> = (!snapshot.is_empty()).then(|| decode(&snapshot)).transpose()?;
        let mut cost = LoadCost { snapshot_bytes: snapshot.len(), ..LoadCost::default() };
        if !run.as_ref().is_some_and(Run::has_ended) {
            let next_seq = run.as_ref().map_or(1, |run| run.seq + 1);
            for next in self.events_from(started_at_ms, run_id, next_seq, usize::MAX) {
                let (event, bytes) = next?;
                Run::apply(&mut run, &event).map_err(damaged)?;
                cost.events += 1;
                cost.event_bytes += bytes;
            }
        }
        Ok((run.ok_or_else(|| damaged(format!("run `{run_id}` has no events")))?, cost))
    }

    pub(crate) fn with_result(&self, run: Run) -> Result<Run> {
        if run.has_ended() && run.tier.is_none() { self.with_last_event(run) } else { Ok(run) }
    }

    fn with_last_event(&self, run: Run) -> Result<Run> {
        let last = self.events(&run, run.seq, 1)?;
        last.iter().try_fold(run, Run::with_result).map_err(damaged)
    }

    /// Returns up to `limit` stored events from `from_seq` on, each with its size. Some may be
    /// missing.
    pub(crate) fn events_from(
        &self,
        started_at_ms: Millis,
        run_id: &str,
        from_seq: i64,
        limit: usize,
    ) -> impl Iterator<Item = Result<(Event, usize)>> + use<'_> {
        let start = keys::events(started_at_ms, run_id, from_seq);
        let groups = self.scan(EVENTS, &keys::events_of(started_at_ms, run_id), Some(&start));
        let events = groups.flat_map(move |entry| {
            let read = entry.map_err(Into::into).and_then(|(_, stored)| {
                group::decode_range(&self.unpack(&stored)?, from_seq, limit)
            });
            match read {
                Ok(events) => events.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        });
        events.take(limit)
    }

    pub(crate) fn family(&self, name: &str) -> &ColumnFamily {
        self.db.cf_handle(name).expect("every family is opened")
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, family: &str, key: &[u8]) -> Result<Option<T>> {
        self.db
            .get_pinned_cf(self.family(family), key)?
            .map(|bytes| decode(&self.unpack(&bytes)?))
            .transpose()
    }

    pub(crate) fn scan(
        &self,
        family: &str,
        prefix: &[u8],
        start: Option<&[u8]>,
    ) -> rocksdb::DBIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(rocksdb::PrefixRange(prefix));
        let start = IteratorMode::From(start.unwrap_or(prefix), Direction::Forward);
        self.db.iterator_cf_opt(self.family(family), options, start)
    }
}

pub(crate) fn split_timed_id(key: &[u8]) -> Result<(Millis, &str)> {
    keys::split_timed_id(key).ok_or_else(|| damaged("a key cannot be read"))
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(damaged)
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("stored types have only string and number keys")
}
