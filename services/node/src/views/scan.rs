//! Going through many runs, a page at a time: their replay and their export.

use std::collections::BTreeMap;
use std::sync::Arc;

use belay_core::Divergence;
use belay_core::history::CodeUsed;
use belay_core::redo::CodeHashes;
use belay_orchestrator::cluster_store::Depth;
use belay_protocol::Json;
use belay_spec::Plan;
use belay_store::{Filter, Order, RunKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Views;
use super::history::{LoadedRun, Reader};
use crate::error::Error;

/// The most runs in one page of a replay or an export.
pub const MAX_SCAN: usize = 4096;
/// A page ends early once it has this much to send.
const PAGE_BYTES: usize = 16 << 20;
/// Fewer runs than this are not worth a thread, since neighbours share the store's blocks.
const MIN_RUNS_PER_THREAD: usize = 256;
const MAX_THREADS: usize = 8;

/// The plans of the project's current files, by workflow.
pub type Plans = BTreeMap<String, Arc<Plan>>;

/// Chooses one page of the runs that match a filter.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Pagination {
    /// The `next` of the page before.
    pub after: Option<String>,
    /// The most runs that the page may cover.
    #[schemars(range(min = 1))]
    pub limit: Option<usize>,
    #[serde(default)]
    pub order: Order,
}

/// The lines that one page of runs gave.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct ScanPage<T> {
    pub lines: Vec<T>,
    /// How many runs the page covers.
    pub runs: usize,
    /// The reason for each run whose history could not be read.
    pub passed_over: Vec<String>,
    /// Pass this as `after` for the next page. It is null on the last.
    pub next: Option<String>,
}

/// Whether a run would go the same way under the current files.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReplayResult {
    pub run_id: String,
    pub same: bool,
    pub first_difference: Option<Divergence>,
    /// The agents whose code has changed since one of the run's results. That is no difference.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub code_changed: Vec<String>,
    /// It is empty once [`Self::compare_code`] has been called, by whoever has the project's files.
    #[serde(default, skip_serializing_if = "CodeUsed::is_empty")]
    #[schemars(skip)]
    code_used: CodeUsed,
}

impl ReplayResult {
    /// Fills in `code_changed`, unless that has been done.
    pub fn compare_code(&mut self, today: &CodeHashes) {
        self.code_changed.extend(std::mem::take(&mut self.code_used).changed_in(today));
    }
}

/// What an export holds.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ExportOptions {
    /// Exports models' conversations in place of steps.
    #[serde(default)]
    pub conversations: bool,
    /// Exports only the calls of this agent.
    pub agent: Option<String>,
}

impl Views {
    /// Decides one run, or one page of runs, again under other plans.
    pub fn replay(
        &self,
        only_run: Option<&str>,
        filter: &Filter,
        pagination: &Pagination,
        plans: &Plans,
    ) -> Result<ScanPage<ReplayResult>, Error> {
        self.scan(only_run, filter, pagination, |record| {
            let plan = plans.get(&record.run.workflow).map(Arc::as_ref);
            let history = record.history();
            let first_difference = history.replay(plan);
            let bytes = first_difference.as_ref().map_or(0, |it| Json::of(it).text().len());
            let run_id = record.run.id.clone();
            let same = first_difference.is_none();
            let code_used = history.code_used();
            let code_changed = Vec::new();
            (vec![ReplayResult { run_id, same, first_difference, code_changed, code_used }], bytes)
        })
    }

    /// Gives the finished steps or the conversations of one run, or of one page of runs.
    pub fn export(
        &self,
        only_run: Option<&str>,
        filter: &Filter,
        pagination: &Pagination,
        options: &ExportOptions,
    ) -> Result<ScanPage<Json>, Error> {
        let agent = options.agent.as_deref();
        self.scan(only_run, filter, pagination, |record| {
            let history = record.history();
            let lines: Vec<_> = match options.conversations {
                true => history.chats(agent).iter().map(Json::of).collect(),
                false => history.finished_steps(agent).iter().map(Json::of).collect(),
            };
            let bytes = lines.iter().map(|line| line.text().len()).sum();
            (lines, bytes)
        })
    }

    /// Reads histories side by side. `lines_of` gives a run's lines, and how many bytes they take.
    pub(super) fn scan<T: Send>(
        &self,
        only_run: Option<&str>,
        filter: &Filter,
        pagination: &Pagination,
        lines_of: impl Fn(&LoadedRun) -> (Vec<T>, usize) + Sync,
    ) -> Result<ScanPage<T>, Error> {
        let mut page = ScanPage::default();
        if let Some(run_id) = only_run {
            return Ok(ScanPage { lines: lines_of(&self.record(run_id)?).0, runs: 1, ..page });
        }
        let Some(store) = self.store() else { return Ok(page) };
        let limit = pagination.limit.unwrap_or(MAX_SCAN).clamp(1, MAX_SCAN);
        let after = self.listing(pagination.after.as_deref())?;
        let listed = store.search(filter, pagination.order, after.as_ref(), limit)?;

        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let reader = Reader::default();
        let mut page_bytes = 0;
        let read_share = |share: &[RunKey]| {
            let mut part = ScanPage::default();
            let mut bytes = 0;
            let mut at_hand = store.clone();
            for (index, listing) in share.iter().enumerate() {
                if index.is_multiple_of(MIN_RUNS_PER_THREAD) {
                    let ahead = share[index..].iter().take(MIN_RUNS_PER_THREAD);
                    at_hand = store.prefetched(ahead.map(|(_, id)| id.as_str()), Depth::History)?;
                }
                match reader.read_listed(&at_hand, listing, filter)? {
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
            let shares = listed.chunks(listed.len().div_ceil(threads).max(MIN_RUNS_PER_THREAD));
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
        Ok(ScanPage { next: page.next.filter(|_| listed.len() == limit), ..page })
    }
}

impl<T> Default for ScanPage<T> {
    fn default() -> Self {
        Self { lines: Vec::new(), runs: 0, passed_over: Vec::new(), next: None }
    }
}
