//! Fetches many runs from other nodes at once, so that a list does not ask once for each line.

use std::collections::HashMap;
use std::sync::Arc;

use belay_core::Run;
use belay_protocol::Json;
use belay_store::Store;
use serde::{Deserialize, Serialize};

use super::query::{Bytes, Query};
use super::runs::encode_events;
use super::{ClusterStore, Result, Scope};

/// An answer ends once it is this large. The runs that it leaves out are asked for one by one.
const ANSWER_BYTES: usize = 16 << 20;

/// How much of each run is fetched.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Depth {
    /// The run without its events.
    State,
    /// Its first event too, and all the others if they are needed to mask that one.
    Input,
    /// All of its events.
    History,
}

/// Each id that was answered for, with its run and the first of that run's events.
pub(super) struct Prefetched(HashMap<String, (Option<Run>, Vec<Bytes>)>);

impl Prefetched {
    pub fn run(&self, run_id: &str) -> Option<Option<&Run>> {
        self.0.get(run_id).map(|(run, _)| run.as_ref())
    }

    pub fn events(&self, run: &Run, from_seq: i64, count: usize) -> Option<&[Bytes]> {
        self.0.get(&run.id)?.1.get(from_seq as usize - 1..)?.get(..count)
    }
}

impl ClusterStore {
    /// Returns a reader that has these runs at hand, as they are now, if other nodes keep them.
    pub fn prefetched<'a>(
        &self,
        run_ids: impl IntoIterator<Item = &'a str>,
        depth: Depth,
    ) -> Result<Self> {
        match self.remote_among(run_ids) {
            remote if remote.is_empty() => Ok(self.clone()),
            remote => self.block_on(self.fetch(remote, depth)),
        }
    }

    /// Like [`Self::prefetched`] for the state of one run, without blocking.
    pub async fn with_run_at_hand(&self, run_id: &str) -> Result<Self> {
        match self.remote_among([run_id]) {
            remote if remote.is_empty() => Ok(self.clone()),
            remote => Box::pin(self.fetch(remote, Depth::State)).await,
        }
    }

    fn remote_among<'a>(&self, run_ids: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let remote = run_ids.into_iter().filter(|id| !self.is_kept_here(id));
        remote.map(str::to_owned).collect()
    }

    async fn fetch(&self, run_ids: Vec<String>, depth: Depth) -> Result<Self> {
        let partitions = self.partitions_of(run_ids.iter().map(String::as_str));
        let answers = self.ask_others(partitions, &Histories { run_ids, depth }).await?.whole()?;
        let prefetched = Prefetched(answers.into_iter().flatten().collect());
        Ok(Self { prefetched: Some(Arc::new(prefetched)), ..self.clone() })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Histories {
    run_ids: Vec<String>,
    depth: Depth,
}

impl Query for Histories {
    const NAME: &str = "histories";
    type Answer = Vec<(String, (Option<Run>, Vec<Bytes>))>;

    fn answer(&self, store: &Store, scope: &Scope) -> Result<Self::Answer> {
        let mut found = Vec::new();
        let mut bytes = 0;
        for run_id in self.run_ids.iter().filter(|id| scope.contains(id)) {
            let run = store.local_run(run_id)?;
            let stored = run.as_ref().filter(|it| it.tier.is_none() && self.depth != Depth::State);
            // A history that cannot be read fails only the caller that asks for it.
            let events = stored.and_then(|run| {
                let needs_all = self.depth == Depth::History || run.has_secrets;
                store.events(run, 1, if needs_all { usize::MAX } else { 1 }).ok()
            });
            let events = encode_events(&events.unwrap_or_default());
            bytes += Json::of(&run).text().len();
            bytes += events.iter().map(|Bytes(event)| event.len()).sum::<usize>();
            found.push((run_id.clone(), (run, events)));
            if bytes >= ANSWER_BYTES {
                break;
            }
        }
        Ok(found)
    }
}
