//! A node's tickets in memory, kept current by reading only the runs that have changed.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use belay_core::TierName;
use belay_node::{Error, ListOptions, Node, Pagination, RunView, Views};
use belay_orchestrator::RunUpdate;
use belay_orchestrator::cluster_store::Depth;
use belay_triage::History;
use serde_json::Value;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;

use super::{Ticket, WORKFLOW, filter, is_at_rest, is_done};

/// Retention removes runs without notice, so the whole list is read again after this time.
const RELIST_AFTER: Duration = Duration::from_secs(300);
/// One request waits this long for the archive, and later ones read the rest.
const ARCHIVE_TIME: Duration = Duration::from_secs(2);

/// The tickets whose runs are in the store, and those in the archive that may still be open.
pub struct TicketIndex {
    updates: Receiver<Option<RunUpdate>>,
    tickets: HashMap<String, Ticket>,
    /// How many tickets are done, and have gone to the archive.
    pub archived: usize,
    /// The archived runs that are still to be read, each with its start, the newest last.
    unread: Vec<(i64, String)>,
    /// How many the archive failed to give. They are tried again with the next whole list.
    unreadable: usize,
    /// It is None until a whole list has been read, and again after a failure.
    listed_at: Option<Instant>,
}

impl TicketIndex {
    /// Starts to listen for changes. It reads nothing yet.
    pub fn new(node: &Node) -> Self {
        Self {
            updates: node.watch(),
            tickets: HashMap::new(),
            archived: 0,
            unread: Vec::new(),
            unreadable: 0,
            listed_at: None,
        }
    }

    /// Lists the tickets, in no order.
    pub fn tickets(&self) -> impl Iterator<Item = &Ticket> {
        self.tickets.values()
    }

    /// Counts the archived tickets that may be open, and are not among [`Self::tickets`] yet.
    pub fn unread(&self) -> usize {
        self.unread.len() + self.unreadable
    }

    /// Takes in every change that the store has, and some more of the archive.
    pub fn catch_up(&mut self, views: &Views, history: &History) -> Result<(), Error> {
        self.read_store(views, history)?;
        let began = Instant::now();
        while began.elapsed() < ARCHIVE_TIME
            && let Some((_, run_id)) = self.unread.pop()
        {
            match views.run(&run_id).and_then(|run| read(&run, views, history)) {
                Ok(ticket) => self.tickets.extend(ticket.map(|ticket| (run_id, ticket))),
                Err(cause) => {
                    if self.unreadable == 0 {
                        tracing::warn!("the queue leaves out archived tickets: {cause}");
                    }
                    self.unreadable += 1;
                }
            }
        }
        Ok(())
    }

    fn read_store(&mut self, views: &Views, history: &History) -> Result<(), Error> {
        let listed_at = self.listed_at.take().filter(|at| at.elapsed() < RELIST_AFTER);
        let Some((listed_at, changed)) = listed_at.zip(self.changed_runs()) else {
            self.relist(views, history)?;
            self.listed_at = Some(Instant::now());
            return Ok(());
        };
        let views = &views.prefetched(changed.iter().map(String::as_str), Depth::Input)?;
        for run_id in changed {
            self.tickets.remove(&run_id);
            let ticket = read(&views.run(&run_id)?, views, history)?;
            self.tickets.extend(ticket.map(|ticket| (run_id, ticket)));
        }
        self.listed_at = Some(listed_at);
        Ok(())
    }

    /// Returns None if more has changed than the node keeps notices of.
    fn changed_runs(&mut self) -> Option<HashSet<String>> {
        let prefix = format!("{WORKFLOW}:");
        let mut changed = HashSet::new();
        for _ in 0..self.updates.len() {
            match self.updates.try_recv() {
                Ok(Some(RunUpdate { run_id, .. })) => {
                    changed.extend(Some(run_id).filter(|it| it.starts_with(&prefix)))
                }
                Ok(None) | Err(TryRecvError::Lagged(_)) => {
                    self.updates = self.updates.resubscribe();
                    return None;
                }
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        Some(changed)
    }

    fn relist(&mut self, views: &Views, history: &History) -> Result<(), Error> {
        let mut known = std::mem::take(&mut self.tickets);
        let mut pagination = Pagination::default();
        self.archived = 0;
        self.unreadable = 0;
        self.unread.clear();
        loop {
            let page = views.runs(&filter(), &pagination, &ListOptions::default())?;
            let ids = page.lines.iter().filter_map(|run| run.line.run_id.as_deref());
            let views =
                &views.prefetched(ids.filter(|id| !known.contains_key(*id)), Depth::Input)?;
            for run in page.lines {
                let has_ticket = is_at_rest(&run) && run.line.tier != Some(TierName::Summary);
                let Some(run_id) = run.line.run_id.clone().filter(|_| has_ticket) else { continue };
                let is_archived = run.line.tier.is_some();
                if is_archived && is_done(&run_id, history) {
                    self.archived += 1;
                    continue;
                }
                let is_current =
                    |it: &Ticket| it.report().is_some() && it.updated_at_ms == run.updated_at_ms;
                let kept = known.remove(&run_id).filter(is_current);
                if is_archived && kept.is_none() {
                    self.unread.push((run.started_at_ms, run_id));
                    continue;
                }
                let ticket = kept.map_or_else(|| read(&run, views, history), |it| Ok(Some(it)))?;
                self.tickets.extend(ticket.map(|ticket| (run_id, ticket)));
            }
            pagination.after = page.next;
            if pagination.after.is_none() {
                self.unread.sort();
                return Ok(());
            }
        }
    }
}

fn read(run: &RunView, views: &Views, history: &History) -> Result<Option<Ticket>, Error> {
    let has_history = run.line.tier != Some(TierName::Summary);
    match run.line.run_id.as_deref().filter(|_| is_at_rest(run) && has_history) {
        Some(run_id) => Ok(Ticket::of(run, &first_input(views, run_id)?, history)),
        None => Ok(None),
    }
}

/// Returns the input that a run started with, masked.
pub fn first_input(views: &Views, run_id: &str) -> Result<Value, Error> {
    let first = views.events(run_id, 0, 1)?.lines.pop();
    Ok(first.and_then(|mut event| event.fields.remove("input")).unwrap_or_default())
}
