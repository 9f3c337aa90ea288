//! Lists of runs.

use std::time::{Duration, Instant};

use belay_core::Run;
use belay_orchestrator::ClusterStore;
use belay_orchestrator::cluster_store::{Depth, Gathered, require_all};
use belay_protocol::Json;
use belay_protocol::text::one_line;
use belay_store::{Filter, Queue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{MAX_PAGE, Page, Pagination, RunView, Views, masked_events};
use crate::error::Error;

/// Words are in no index, so a page of a search ends after this time with what it has found.
const SEARCH_TIME: Duration = Duration::from_millis(500);
const EXCERPT_CHARS: usize = 160;
const MAX_COUNTED: usize = 10_000;

/// What a list of runs is searched for, and how much it shows of each.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct ListOptions {
    /// Words that are all in a run's id or its input, in any letter case. A page may then be short
    /// or empty, and still have a `next`.
    pub search: Option<String>,
    /// Gives an `excerpt` of the input, in place of values that may be large.
    #[serde(default)]
    pub brief: bool,
}

/// One page of runs, which may lack those of some partitions.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct RunPage {
    pub lines: Vec<RunView>,
    /// Pass this as `after` for the next page. It is null on the last.
    pub next: Option<String>,
    /// The partitions whose runs are left out, since no node answers for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_partitions: Vec<u16>,
}

impl RunPage {
    /// Returns the page if it lacks no partition.
    pub fn whole(self) -> Result<Self, Error> {
        Ok(require_all(&self.missing_partitions).map(|()| self)?)
    }
}

impl Views {
    /// Lists one page of the runs that match.
    pub fn runs(
        &self,
        filter: &Filter,
        pagination: &Pagination,
        options: &ListOptions,
    ) -> Result<Page<RunView, String>, Error> {
        let RunPage { lines, next, .. } =
            self.available_runs(filter, pagination, options)?.whole()?;
        Ok(Page { lines, next })
    }

    /// Like [`Self::runs`], but goes on without the partitions that no node answers for.
    pub fn available_runs(
        &self,
        filter: &Filter,
        pagination: &Pagination,
        options: &ListOptions,
    ) -> Result<RunPage, Error> {
        let mut page = RunPage::default();
        let Some(store) = self.store() else { return Ok(page) };
        let limit = pagination.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
        let search = options.search.as_deref().unwrap_or("").to_lowercase();
        let words: Vec<_> = search.split_whitespace().collect();
        let began = Instant::now();
        let batch = if words.is_empty() { limit + 1 } else { MAX_PAGE };
        let mut after = self.listing(pagination.after.as_deref())?;
        loop {
            let Gathered { answers: listed, missing } =
                store.search_available(filter, pagination.order, after.as_ref(), batch)?;
            page.missing_partitions.extend(missing);
            page.missing_partitions.sort_unstable();
            page.missing_partitions.dedup();
            let depth =
                if options.brief || !words.is_empty() { Depth::Input } else { Depth::State };
            let store = &store.prefetched(listed.iter().map(|(_, id)| id.as_str()), depth)?;
            let is_last = listed.len() < batch;
            for listing in listed {
                let is_late = !words.is_empty() && began.elapsed() > SEARCH_TIME;
                if page.next.is_some() && (page.lines.len() == limit || is_late) {
                    return Ok(page);
                }
                if let Some(run) = store.local_run(&listing.1)?.filter(|run| filter.matches(run)) {
                    page.lines.extend(view(store, run, &words, options.brief)?);
                }
                page.next = Some(listing.1.clone());
                after = Some(listing);
            }
            if is_last {
                return Ok(RunPage { next: None, ..page });
            }
        }
    }

    /// Counts the runs that wait, by state and cause.
    pub fn queues(&self) -> Result<Vec<Queue>, Error> {
        Ok(self.store().map(|store| store.queues(MAX_COUNTED)).transpose()?.unwrap_or_default())
    }
}

/// Describes a run, or returns None if it lacks one of the words.
pub(super) fn view(
    store: &ClusterStore,
    run: Run,
    words: &[&str],
    is_brief: bool,
) -> Result<Option<RunView>, Error> {
    // The input is masked, or a search could guess at a sensitive value. The archive is too slow to ask.
    let first = match (is_brief || !words.is_empty()) && run.tier.is_none() {
        true => masked_events(store, &run, 0, 1)?.pop(),
        false => None,
    };
    let input = first.as_ref().and_then(|event| event.fields.get("input")).unwrap_or(&Value::Null);
    if !has_words(&run.id, input, words) {
        return Ok(None);
    }
    let mut view = RunView::from(run);
    if is_brief {
        view.excerpt = Some(excerpt(input));
        view.line.output = Json::null();
        view.line.waiting.iter_mut().for_each(|request| request.original_input = Json::null());
    }
    Ok(Some(view))
}

/// Whether each of these words, which are in lower case, is in a run's id or its masked input.
pub(super) fn has_words(run_id: &str, input: &Value, words: &[&str]) -> bool {
    let id = run_id.to_lowercase();
    words.iter().all(|word| id.contains(word) || holds(input, word))
}

fn holds(value: &Value, word: &str) -> bool {
    match value {
        Value::String(text) => text.to_lowercase().contains(word),
        Value::Number(number) => number.to_string().contains(word),
        Value::Array(items) => items.iter().any(|item| holds(item, word)),
        Value::Object(fields) => fields.values().any(|field| holds(field, word)),
        Value::Null | Value::Bool(_) => false,
    }
}

/// Shortens an input to its `text`, or else to its fields in a row.
fn excerpt(input: &Value) -> String {
    let fields = input.as_object().into_iter().flatten().filter(|(name, _)| *name != "id");
    let fields = fields.take(EXCERPT_CHARS).map(|(name, value)| match value.as_str() {
        Some(text) => format!("{name}: {}", one_line(text, EXCERPT_CHARS)),
        None => format!("{name}: {value}"),
    });
    match input["text"].as_str() {
        Some(text) => one_line(text, EXCERPT_CHARS),
        None => one_line(&fields.collect::<Vec<_>>().join(", "), EXCERPT_CHARS),
    }
}
