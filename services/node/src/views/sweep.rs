//! Going through many runs, a page at a time: their replay and their export.

use std::collections::BTreeMap;
use std::sync::Arc;

use belay_core::Divergence;
use belay_protocol::Json;
use belay_spec::Plan;
use belay_store::{Filter, Order, RunKey};
use serde::{Deserialize, Serialize};

use super::Views;
use super::history::{Reader, Record};
use crate::error::Error;

/// Runs in one page of a replay or an export.
pub const MAX_SWEEP: usize = 4096;
/// A page ends early once it has this much to send.
const PAGE_BYTES: usize = 16 << 20;
/// Runs that are worth a thread. Neighbours share the store's blocks.
const LEAST_SHARE: usize = 256;
const MAX_THREADS: usize = 8;

/// Today's plans, by workflow.
pub type Plans = BTreeMap<String, Arc<Plan>>;

/// Which runs, beside a [`Filter`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Range {
    /// This one alone.
    pub run: Option<String>,
    pub after: Option<String>,
    pub limit: Option<usize>,
    #[serde(default)]
    pub order: Order,
}

/// What came of one page of runs.
#[derive(Serialize, Deserialize)]
pub struct Sweep<T> {
    pub lines: Vec<T>,
    /// How many runs it covers.
    pub runs: usize,
    /// Why, for each of those whose history could not be had.
    pub passed_over: Vec<String>,
    /// The next page's `after`, if there may be one.
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Replayed {
    pub run_id: String,
    pub same: bool,
    pub first_difference: Option<Divergence>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Export {
    /// In place of steps.
    #[serde(default)]
    pub conversations: bool,
    pub agent: Option<String>,
}

impl Views {
    pub fn replay(
        &self,
        filter: &Filter,
        range: &Range,
        today: &Plans,
    ) -> Result<Sweep<Replayed>, Error> {
        self.sweep(filter, range, |record| {
            let plan = today.get(&record.run.workflow).map(Arc::as_ref);
            let first_difference = record.history().replay(plan);
            let bytes = first_difference.as_ref().map_or(0, |it| Json::of(it).text().len());
            let run_id = record.run.id.clone();
            let same = first_difference.is_none();
            (vec![Replayed { run_id, same, first_difference }], bytes)
        })
    }

    pub fn export(
        &self,
        filter: &Filter,
        range: &Range,
        what: &Export,
    ) -> Result<Sweep<Json>, Error> {
        let agent = what.agent.as_deref();
        self.sweep(filter, range, |record| {
            let history = record.history();
            let lines: Vec<_> = match what.conversations {
                true => history.chats(agent).iter().map(Json::of).collect(),
                false => history.finished_steps(agent).iter().map(Json::of).collect(),
            };
            let bytes = lines.iter().map(|line| line.text().len()).sum();
            (lines, bytes)
        })
    }

    /// `lines_of` also says how many bytes they take.
    fn sweep<T: Send>(
        &self,
        filter: &Filter,
        range: &Range,
        lines_of: impl Fn(&Record) -> (Vec<T>, usize) + Sync,
    ) -> Result<Sweep<T>, Error> {
        let mut page = Sweep::default();
        if let Some(run_id) = &range.run {
            return Ok(Sweep { lines: lines_of(&self.record(run_id)?).0, runs: 1, ..page });
        }
        let Some(store) = self.store() else { return Ok(page) };
        let limit = range.limit.unwrap_or(MAX_SWEEP).clamp(1, MAX_SWEEP);
        let after = self.listing(range.after.as_deref())?;
        let listed = store.search(filter, range.order, after.as_ref(), limit)?;

        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let reader = Reader::new(store);
        let mut page_bytes = 0;
        let read_share = |share: &[RunKey]| {
            let mut part = Sweep::default();
            let mut bytes = 0;
            for listing in share {
                match reader.read_listed(listing, filter)? {
                    Some(Ok(record)) => {
                        let (lines, size) = lines_of(&record);
                        part.lines.extend(lines);
                        part.runs += 1;
                        bytes += size;
                    }
                    Some(Err(cause)) => {
                        part.passed_over.push(cause);
                        part.runs += 1;
                    }
                    None => {}
                }
                part.next = Some(listing.1.clone());
                if bytes >= PAGE_BYTES {
                    break;
                }
            }
            Ok::<_, Error>((part, bytes))
        };
        let parts: Vec<_> = std::thread::scope(|scope| {
            let shares = listed.chunks(listed.len().div_ceil(threads).max(LEAST_SHARE));
            let readers: Vec<_> = shares.map(|it| scope.spawn(|| read_share(it))).collect();
            readers.into_iter().map(|reader| reader.join()).collect()
        });
        for part in parts {
            let (part, bytes) = part.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            page.lines.extend(part.lines);
            page.passed_over.extend(part.passed_over);
            page.runs += part.runs;
            page.next = part.next;
            page_bytes += bytes;
            if page_bytes >= PAGE_BYTES {
                return Ok(page);
            }
        }
        Ok(Sweep { next: page.next.filter(|_| listed.len() == limit), ..page })
    }
}

impl<T> Default for Sweep<T> {
    fn default() -> Self {
        Self { lines: Vec::new(), runs: 0, passed_over: Vec::new(), next: None }
    }
}
