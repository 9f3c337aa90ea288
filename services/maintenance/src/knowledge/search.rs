//! `knowledge_search`: the past cases and the passages of manuals that are most like a ticket.

use std::cmp::Reverse;
use std::ops::Bound;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tantivy::Term;
use tantivy::query::{BooleanQuery, Query, RangeQuery};

use super::document::{FIELDS, Item, Mark, Stored};
pub(crate) use super::meaning::LexicalBecause;
use super::similarity::{Comparison, Memory};
use super::{Case, Library, Meaning};
use crate::coding::judge;
use crate::plant::Plant;
use crate::ticket::as_text;

/// Below these scores, a case is not similar and a passage is not relevant.
const LEAST_SIMILARITY: f64 = 0.3;
const LEAST_RELEVANCE: f64 = 0.4;
/// Added, for ranking only, to a case of the ticket's own device.
const OWN_DEVICE_BONUS: f64 = 0.1;
const MAX_PASSAGES: usize = 2;
const MAX_QUOTED_CHARS: usize = 2000;
const DAY_SECONDS: i64 = 86_400;

#[derive(Deserialize)]
pub(crate) struct Search {
    #[serde(deserialize_with = "crate::text::rich_text")]
    query: String,
    #[serde(default)]
    ticket_id: Value,
    device_id: Option<String>,
    /// Later cases were not known when the ticket was written. None for now.
    before: Option<Timestamp>,
    after: Option<Timestamp>,
    equipment: Equipment,
    sources: Vec<Source>,
    limit: usize,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Equipment {
    Device,
    /// Leaves out what names only other classes than the ticket does, unless it is the same device's.
    Class,
    Any,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    Cases,
    Manuals,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Trust {
    OfficialManual,
    EngineerCorrection,
    FieldReport,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Found {
    pub cases: Vec<Similar>,
    pub manuals: Vec<Excerpt>,
    /// Earlier failures of the same kind on the same device, newest first.
    pub repeats: Vec<Similar>,
    pub history_size: usize,
    pub passage_count: usize,
    /// None if embeddings were used too, or there was nothing to search.
    pub lexical_because: Option<LexicalBecause>,
    /// Of the best result, for the arbiter.
    relevance_score: f64,
    recency_days: Option<i64>,
    source_trustworthiness: Option<Trust>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Similar {
    pub id: String,
    pub date: Option<String>,
    pub device_id: Option<String>,
    pub text: String,
    pub action: Option<String>,
    pub site_code: Option<String>,
    pub score: f64,
    pub recency_days: Option<i64>,
    pub source: Option<Trust>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Excerpt {
    pub id: String,
    pub heading: String,
    pub text: String,
    pub score: f64,
}

pub(crate) struct Searcher {
    library: Library,
    meaning: Meaning,
    memory: Memory,
    repeat_within_days: i64,
}

impl Searcher {
    pub fn new(library: Library, plant: &Plant) -> Self {
        let (meaning, repeat_within_days) = (Meaning::new(plant), plant.repeat_within_days.into());
        Self { library, meaning, memory: Memory::default(), repeat_within_days }
    }

    pub fn search(&mut self, search: Search) -> Result<Found> {
        self.library.catch_up()?;
        let library = &self.library;
        let Some(shelves) = &library.shelves else {
            return Ok(Found::default());
        };
        let (text, nearness) =
            (library.vocabulary.read(&search.query), self.meaning.near(&search.query, library));
        let lexical_because = nearness.as_ref().err().copied();
        let (history_size, passage_count) = (shelves.case_count, shelves.passage_count);
        let mut found = Found { history_size, passage_count, lexical_because, ..Found::default() };
        let terms = text.terms();
        let mut comparison = Comparison::new(shelves, &mut self.memory, &terms, nearness.ok());
        let before = search.before.unwrap_or_else(Timestamp::now).as_second();

        if search.sources.contains(&Source::Cases) {
            let own_device = search.device_id.as_deref().map(Mark::Device);
            let mut filters = Vec::from_iter(own_device.map(boxed));
            if search.equipment != Equipment::Device {
                filters.push(all_of(
                    [boxed(Mark::Case)].into_iter().chain(search.of_its_class(&terms)),
                ));
            }
            let mut cases = Vec::new();
            for filter in filters {
                let best = comparison.best(&*all_of([filter, search.period(before)]))?;
                cases.extend(
                    best.into_iter().filter_map(|(stored, score)| search.citable(stored, score)),
                );
            }
            let is_own = |case: &Case| own_device.is_some() && case.device_id == search.device_id;
            cases.sort_by_cached_key(|(case, score)| {
                let rank = score + if is_own(case) { OWN_DEVICE_BONUS } else { 0.0 };
                (Reverse(((rank * 1000.0) as i32, case.known_at)), case.key.clone())
            });
            cases.dedup_by(|a, b| a.0.key == b.0.key);

            let mode = judge(&text).mode;
            let is_repeat = |case: &Case| {
                let is_recent =
                    case.known_at >= Some(before - self.repeat_within_days * DAY_SECONDS);
                let is_failure = mode.is_some() && case.labels.is_failure != Some(false);
                is_own(case)
                    && is_recent
                    && is_failure
                    && judge(&library.vocabulary.read(&case.text)).mode == mode
            };
            let mut repeats: Vec<_> = cases.iter().filter(|(case, _)| is_repeat(case)).collect();
            repeats.sort_by_key(|(case, _)| Reverse(case.known_at));
            let cite = |(case, score): &(Case, f64)| Similar::of(case, *score, before);
            found.repeats = repeats.into_iter().take(search.limit).map(cite).collect();
            found.cases = cases.iter().take(search.limit).map(cite).collect();
        }
        if search.sources.contains(&Source::Manuals) && shelves.passage_count > 0 {
            let filter =
                all_of([boxed(Mark::Passage)].into_iter().chain(search.of_its_class(&terms)));
            found.manuals = excerpts(comparison.best(&*filter)?);
        }
        Ok(found.with_its_best())
    }
}

fn boxed(mark: Mark) -> Box<dyn Query> {
    Box::new(mark.query())
}

fn all_of(filters: impl IntoIterator<Item = Box<dyn Query>>) -> Box<dyn Query> {
    Box::new(BooleanQuery::intersection(filters.into_iter().collect()))
}

impl Search {
    /// A case with no date passes, unless `after` is given.
    fn period(&self, before: i64) -> Box<dyn Query> {
        let term = |second| Term::from_field_i64(FIELDS.known_at, second);
        let from = self.after.map_or(i64::MIN, Timestamp::as_second);
        Box::new(RangeQuery::new(Bound::Included(term(from)), Bound::Excluded(term(before))))
    }

    fn of_its_class(&self, terms: &[String]) -> Option<Box<dyn Query>> {
        let classes: Vec<_> = terms.iter().filter_map(|term| term.strip_prefix("class:")).collect();
        let marks =
            classes.iter().copied().map(Some).chain([None]).map(|it| boxed(Mark::Class(it)));
        (self.equipment != Equipment::Any && !classes.is_empty())
            .then(|| Box::new(BooleanQuery::union(marks.collect())) as _)
    }

    /// The case, if it is close and is not the ticket itself.
    fn citable(&self, stored: Stored, score: f64) -> Option<(Case, f64)> {
        let Item::Case(case) = stored.item else { return None };
        let is_itself = match as_text(&self.ticket_id).filter(|_| case.has_own_id) {
            Some(id) => id == case.id,
            // With no ids to compare, only its time could show that an equal row is another case.
            None => {
                let has_no_time = self.before.is_none() && case.known_at.is_none();
                let is_same_device = case.device_id.is_none() || case.device_id == self.device_id;
                let has_no_ids = !case.has_own_id && as_text(&self.ticket_id).is_none();
                has_no_ids && has_no_time && is_same_device && case.text == self.query.trim()
            }
        };
        (score >= LEAST_SIMILARITY && !is_itself).then_some((case, score))
    }
}

impl Similar {
    fn of(case: &Case, score: f64, before: i64) -> Self {
        let quoted = |text: &String| text.chars().take(MAX_QUOTED_CHARS).collect();
        Self {
            id: case.id.clone(),
            date: case.date.clone(),
            device_id: case.device_id.clone(),
            text: quoted(&case.text),
            action: case.action.as_ref().map(quoted),
            site_code: case.labels.site_code.clone(),
            score,
            recency_days: case.known_at.map(|at| (before - at) / DAY_SECONDS),
            source: Some(case.corrected.map_or(Trust::FieldReport, |_| Trust::EngineerCorrection)),
        }
    }
}

fn excerpts(scored: Vec<(Stored, f64)>) -> Vec<Excerpt> {
    let excerpts = scored.into_iter().filter_map(|(stored, score)| match stored.item {
        Item::Passage(it) if score >= LEAST_RELEVANCE => {
            Some(Excerpt { id: it.id, heading: it.heading, text: it.text, score })
        }
        _ => None,
    });
    let mut excerpts: Vec<_> = excerpts.collect();
    excerpts
        .sort_by(|a, b| b.score.total_cmp(&a.score).then((&a.id, &a.text).cmp(&(&b.id, &b.text))));
    excerpts.truncate(MAX_PASSAGES);
    excerpts
}

impl Found {
    fn with_its_best(self) -> Self {
        let cases = self.cases.iter().map(|case| (case.score, case.recency_days, case.source));
        let manuals = self.manuals.iter().map(|it| (it.score, None, Some(Trust::OfficialManual)));
        let best = cases.chain(manuals).rev().max_by(|a, b| a.0.total_cmp(&b.0));
        let (relevance_score, recency_days, source_trustworthiness) = best.unwrap_or_default();
        Self { relevance_score, recency_days, source_trustworthiness, ..self }
    }
}
