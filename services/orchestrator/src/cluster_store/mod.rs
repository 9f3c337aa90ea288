//! The store of the whole log, as any node reads it.
//!
//! A node reads the partitions that it keeps from its own store, and asks other nodes for the rest.
//! The methods have the names of the [`Store`]'s.
//!
//! Invariant: an answer covers every partition that it is about, or else it is an error or names
//! the partitions that it lacks.

mod archive;
mod lists;
mod prefetch;
mod query;
mod question;
mod runs;

use std::pin::Pin;
use std::sync::Arc;

use belay_store::{Store, StoreError};
use tokio::runtime::Handle;

use prefetch::Prefetched;
use query::Query;

pub use prefetch::Depth;
pub use query::{Scope, partition_of};
pub use question::Question;

type Result<T> = std::result::Result<T, StoreError>;

/// The nodes that keep the partitions of a shared log, as one node sees them.
pub trait Keepers: Send + Sync {
    /// How many partitions the log has.
    fn partitions(&self) -> u16;

    /// Whether this node's own store can answer for the partition.
    fn is_local(&self, partition: u16) -> bool;

    /// Asks one keeper of each partition. Each answer is what [`Question::answer`] gave there.
    fn ask<'a>(
        &'a self,
        partitions: Vec<u16>,
        question: &'a Question,
    ) -> Pin<Box<dyn Future<Output = Gathered<Vec<u8>>> + Send + 'a>>;

    /// The runtime on which a blocking caller waits for answers.
    fn runtime(&self) -> &Handle;
}

/// The answers of several stores to one question.
pub struct Gathered<T> {
    pub answers: Vec<T>,
    /// The partitions that no node has answered for.
    pub missing: Vec<u16>,
}

impl<T> Gathered<T> {
    /// Returns the answers, if no part is missing.
    pub fn whole(self) -> Result<Vec<T>> {
        require_all(&self.missing).map(|()| self.answers)
    }
}

/// Fails with the partitions that no node has answered for, if there are any.
pub fn require_all(missing: &[u16]) -> Result<()> {
    let noun = match missing {
        [] => return Ok(()),
        [_] => "partition",
        _ => "partitions",
    };
    let numbers: Vec<_> = missing.iter().map(u16::to_string).collect();
    Err(StoreError::Unavailable(format!(
        "no node answers for {noun} {} at present; try again once an orchestrator has caught up",
        numbers.join(", ")
    )))
}

/// Reads runs wherever they are kept. Unless it is `async`, a method may block.
#[derive(Clone)]
pub struct ClusterStore {
    own: Arc<Store>,
    /// This is `None` for the embedded log, whose one store has everything.
    keepers: Option<Arc<dyn Keepers>>,
    prefetched: Option<Arc<Prefetched>>,
}

impl ClusterStore {
    /// Reads a store that has the whole log.
    pub fn local(own: Arc<Store>) -> Self {
        Self { own, keepers: None, prefetched: None }
    }

    /// Reads a log whose partitions are kept by several nodes.
    pub fn shared(own: Arc<Store>, keepers: Arc<dyn Keepers>) -> Self {
        Self { own, keepers: Some(keepers), prefetched: None }
    }

    /// This node's own store, which has only the partitions that the node keeps.
    pub fn own(&self) -> &Arc<Store> {
        &self.own
    }

    /// Whether no read needs another node at present.
    pub fn is_all_local(&self) -> bool {
        (0..self.partitions()).all(|partition| self.is_local(partition))
    }

    /// Whether the id's partition is read from this node's own store at present.
    pub fn is_kept_here(&self, id: &str) -> bool {
        self.is_local(self.partition_of(id))
    }

    fn partitions(&self) -> u16 {
        self.keepers.as_ref().map_or(1, |keepers| keepers.partitions())
    }

    fn partition_of(&self, id: &str) -> u16 {
        partition_of(id, self.partitions())
    }

    fn is_local(&self, partition: u16) -> bool {
        self.keepers.as_ref().is_none_or(|keepers| keepers.is_local(partition))
    }

    /// Reads this node's own store, if that has the id's partition both before and after.
    fn read_own<T>(&self, id: &str, read: impl FnOnce(&Store) -> T) -> Option<T> {
        let partition = self.partition_of(id);
        self.is_local(partition).then(|| read(&self.own)).filter(|_| self.is_local(partition))
    }

    /// Asks the partition of one id.
    fn ask_about<Q: Query>(&self, id: &str, query: &Q) -> Result<Q::Answer> {
        self.ask(self.partition_of(id), query)
    }

    fn ask<Q: Query>(&self, partition: u16, query: &Q) -> Result<Q::Answer> {
        let answer = self.gather(vec![partition], query)?.whole()?.pop();
        answer.ok_or_else(|| StoreError::Unavailable("another node gave no answer".to_owned()))
    }

    fn ask_all<Q: Query>(&self, query: &Q) -> Result<Gathered<Q::Answer>> {
        self.gather((0..self.partitions()).collect(), query)
    }

    fn gather<Q: Query>(&self, partitions: Vec<u16>, query: &Q) -> Result<Gathered<Q::Answer>> {
        let (local, mut remote): (Vec<_>, Vec<_>) =
            partitions.into_iter().partition(|partition| self.is_local(*partition));
        let mut own = None;
        if !local.is_empty() {
            let scope = Scope::new(local, self.partitions());
            let answer = query.answer(&self.own, &scope);
            // A partition that was given up during the read may have been half deleted.
            match scope.partitions().iter().all(|partition| self.is_local(*partition)) {
                true => own = Some(answer?),
                false => remote.extend(scope.partitions()),
            }
        }
        let mut gathered = match remote.is_empty() {
            true => Gathered { answers: Vec::new(), missing: Vec::new() },
            false => self.block_on(self.ask_others(remote, query))?,
        };
        gathered.answers.extend(own);
        Ok(gathered)
    }

    async fn ask_others<Q: Query>(
        &self,
        partitions: Vec<u16>,
        query: &Q,
    ) -> Result<Gathered<Q::Answer>> {
        let Some(keepers) = &self.keepers else {
            return Ok(Gathered { answers: Vec::new(), missing: partitions });
        };
        let Gathered { answers, mut missing } = keepers.ask(partitions, &Question::of(query)).await;
        let answers = answers.iter().map(|bytes| question::decode(bytes)).collect::<Result<_>>()?;
        missing.sort_unstable();
        Ok(Gathered { answers, missing })
    }

    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let keepers = self.keepers.as_ref().expect("only a shared log has other nodes to wait for");
        tokio::task::block_in_place(|| keepers.runtime().block_on(work))
    }
}
