//! What retention reads and writes. One node does that for all partitions, which share the archive.

use std::collections::HashMap;

use belay_core::{ArchiveLocation, Run};
use belay_protocol::Millis;
use belay_store::{Filter, Order, RunKey, Store};
use serde::{Deserialize, Serialize};

use super::query::{Bytes, Query};
use super::runs::not_kept;
use super::{ClusterStore, Result, Scope};

/// A keeper packs histories until it has this much to send.
const ANSWER_BYTES: usize = 4 << 20;

impl ClusterStore {
    /// Returns up to `limit` runs that started by `until_ms`, oldest first, after the run `after`.
    /// An ended run is given as its summary, and a live one as `None`.
    pub fn summaries(
        &self,
        after: Option<&RunKey>,
        until_ms: Millis,
        limit: usize,
    ) -> Result<Vec<(RunKey, Option<Run>)>> {
        let mut found = self.concat(&Summaries { after: after.cloned(), until_ms, limit })?;
        found.sort_by(|(a, _), (b, _)| a.cmp(b));
        found.truncate(limit);
        Ok(found)
    }

    /// Copies the first runs to the archive, as many as fill one object, and returns the location
    /// of each. No run changes.
    pub fn copy_to_archive(&self, runs: &[Run]) -> Result<Vec<ArchiveLocation>> {
        self.learn_of_archive()?;
        let mut fetched = HashMap::new();
        self.own.copy_to_archive(self.first_run()?.as_ref(), runs, |run| {
            if let Some(packed) = self.read_own(&run.id, |store| store.packed_history(run)) {
                return packed;
            }
            if !fetched.contains_key(&run.id) {
                let rest = runs.iter().skip_while(|it| it.id != run.id);
                let query = PackedHistories(rest.map(|it| it.id.clone()).collect());
                fetched.extend(self.ask_about(&run.id, &query)?);
            }
            fetched.remove(&run.id).map(|Bytes(packed)| packed).ok_or_else(|| not_kept(&run.id))
        })
    }

    /// Deletes an object whose runs have all become summaries.
    pub fn delete_from_archive(&self, object: &str) -> Result<()> {
        self.learn_of_archive()?;
        self.own.delete_from_archive(object)
    }

    /// Deletes the objects that a crash orphaned. Call it once every run that ended by `until_ms`
    /// has become a summary.
    pub fn sweep_archive(&self, until_ms: Millis) -> Result<()> {
        self.own.sweep_archive(self.first_run()?.as_ref(), until_ms)
    }

    fn first_run(&self) -> Result<Option<RunKey>> {
        Ok(self.search(&Filter::default(), Order::Oldest, None, 1)?.pop())
    }

    /// A store that knows of archived runs refuses an archive that is empty.
    fn learn_of_archive(&self) -> Result<()> {
        if !self.own.has_archived()? && self.ask_all(&HasArchived)?.whole()?.contains(&true) {
            self.own.note_archived()?;
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Summaries {
    after: Option<RunKey>,
    until_ms: Millis,
    limit: usize,
}

impl Query for Summaries {
    const NAME: &str = "summaries";
    type Answer = Vec<(RunKey, Option<Run>)>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        store.summaries(&|id| scope.contains(id), self.after.as_ref(), self.until_ms, self.limit)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct PackedHistories(Vec<String>);

impl Query for PackedHistories {
    const NAME: &str = "packed histories";
    type Answer = Vec<(String, Bytes)>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        let mut histories = Vec::new();
        let mut bytes = 0;
        for run_id in self.0.iter().filter(|id| scope.contains(id)) {
            let run = store.local_run(run_id)?.ok_or_else(|| not_kept(run_id))?;
            let packed = store.packed_history(&run)?;
            bytes += packed.len();
            histories.push((run_id.clone(), Bytes(packed)));
            if bytes >= ANSWER_BYTES {
                break;
            }
        }
        Ok(histories)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct HasArchived;

impl Query for HasArchived {
    const NAME: &str = "has archived";
    type Answer = bool;

    fn answer(&self, store: &Store, _: &Scope) -> Result<Self::Answer> {
        store.has_archived()
    }
}
