//! `knowledge_search`: the past cases and the passages of manuals that are most like a ticket.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;
use belay_sensors::device_key;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tantivy::query::{BooleanQuery, Query};

use super::document::{Item, Keyword, StoredDocument};
pub(crate) use super::embeddings::LexicalBecause;
use super::similarity::{Ranker, RankerCache};
use super::{Case, EmbeddingModel, KnowledgeBase};
use crate::coding::classify;
use crate::plant::PlantSettings;
use crate::register::Register;
use crate::ticket::as_text;

/// Below these scores, a case is not similar and a passage is not relevant.
const MIN_SIMILARITY: f64 = 0.3;
const MIN_RELEVANCE: f64 = 0.4;
/// This is added, for ranking only, to the score of a case on the ticket's own device.
const OWN_DEVICE_BONUS: f64 = 0.1;
const MAX_SAME_ITEM: usize = 12;
const MAX_PASSAGES: usize = 2;
const MAX_QUOTED_CHARS: usize = 2000;
const DAY_SECONDS: i64 = 86_400;

/// The input of `knowledge_search`.
#[derive(Deserialize)]
pub(crate) struct SearchRequest {
    #[serde(deserialize_with = "crate::text::rich_text")]
    query: String,
    #[serde(default)]
    ticket_id: Value,
    device_id: Option<String>,
    /// Later cases are left out, since they were not known when the ticket was written. None means
    /// now.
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

/// Where a result comes from, by which arbitration weighs it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SourceKind {
    OfficialManual,
    EngineerCorrection,
    FieldReport,
}

/// The output of `knowledge_search`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SearchResults {
    pub cases: Vec<SimilarCase>,
    pub manuals: Vec<Excerpt>,
    /// Earlier failures of the same kind on the same device, newest first.
    pub repeats: Vec<SimilarCase>,
    /// Earlier failures of the same item in any mode, for a caller that knows the ticket's mode better.
    pub same_item: Vec<SimilarCase>,
    pub history_size: usize,
    pub passage_count: usize,
    /// It is None if embeddings were used too, or there was nothing to search.
    pub lexical_because: Option<LexicalBecause>,
    /// This and the next two fields describe the best result, for arbitration.
    relevance_score: f64,
    recency_days: Option<i64>,
    source_trustworthiness: Option<SourceKind>,
}

/// A past case as a report cites it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SimilarCase {
    pub id: String,
    pub date: Option<String>,
    pub device_id: Option<String>,
    pub text: String,
    pub action: Option<String>,
    pub site_code: Option<String>,
    /// Only repeats have it. It is the corrected or imported mode, or else the one that the words
    /// show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure_mode: Option<String>,
    pub score: f64,
    pub recency_days: Option<i64>,
    pub source: Option<SourceKind>,
}

/// A passage of a manual as a report cites it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Excerpt {
    pub id: String,
    pub heading: String,
    pub text: String,
    pub score: f64,
}

/// The state of the `knowledge_search` agent.
pub(crate) struct Searcher {
    knowledge: KnowledgeBase,
    embedding_model: EmbeddingModel,
    cache: RankerCache,
    register: Register,
    repeat_within_days: i64,
}

impl Searcher {
    pub fn new(knowledge: KnowledgeBase, plant: &PlantSettings) -> Result<Self> {
        Ok(Self {
            register: Register::load(plant, &knowledge.vocabulary.tables)?,
            knowledge,
            embedding_model: EmbeddingModel::new(plant),
            cache: RankerCache::default(),
            repeat_within_days: plant.repeat_within_days.into(),
        })
    }

    pub fn search(&mut self, search: SearchRequest) -> Result<SearchResults> {
        self.knowledge.catch_up()?;
        let knowledge = &self.knowledge;
        let Some(snapshot) = &knowledge.snapshot else {
            return Ok(SearchResults::default());
        };
        let text = knowledge.vocabulary.read(&search.query);
        let query_cosines = self.embedding_model.cosines_to(&search.query, knowledge);
        let lexical_because = query_cosines.as_ref().err().copied();
        let history_size = snapshot.case_count;
        let passage_count = snapshot.passage_count;
        let mut found = SearchResults {
            history_size,
            passage_count,
            lexical_because,
            ..SearchResults::default()
        };
        let terms = text.terms();
        let mut ranker = Ranker::new(snapshot, &mut self.cache, &terms, query_cosines.ok())?;
        let before = search.before.unwrap_or_else(Timestamp::now).as_second();

        if search.sources.contains(&Source::Cases) {
            let own_keys = search.device_id.as_deref().map(|id| self.register.keys(id));
            let mut filters = Vec::from_iter(
                own_keys
                    .as_ref()
                    .map(|keys| any_of(keys.iter().map(|key| boxed(Keyword::Device(key))))),
            );
            if search.equipment != Equipment::Device {
                filters.push(all_of(
                    [boxed(Keyword::Case)].into_iter().chain(search.of_its_class(&terms)),
                ));
            }
            let mut cases = Vec::new();
            for filter in filters {
                let best = ranker.best(&*filter, &search.period(before))?;
                cases.extend(
                    best.into_iter().filter_map(|(stored, score)| search.citable(stored, score)),
                );
            }
            let is_own = |case: &Case| {
                let keys = own_keys.as_ref().zip(case.device_id.as_deref());
                keys.is_some_and(|(keys, id)| keys.contains(&device_key(id)))
            };
            cases.sort_by_cached_key(|(case, score)| {
                let rank = score + if is_own(case) { OWN_DEVICE_BONUS } else { 0.0 };
                (Reverse(((rank * 1000.0) as i32, case.known_at)), case.key.clone())
            });
            cases.dedup_by(|a, b| a.0.key == b.0.key);

            let item = text.item_name();
            let since = before - self.repeat_within_days * DAY_SECONDS;
            let mut recent = Vec::from_iter(cases.iter().filter(|(case, _)| {
                is_own(case)
                    && case.known_at >= Some(since)
                    && case.labels.is_failure != Some(false)
            }));
            recent.sort_by_key(|(case, _)| Reverse(case.known_at));
            let failures = recent.into_iter().filter_map(|(case, score)| {
                let words = knowledge.vocabulary.read(&case.text);
                let labelled = case.labels.codes.get("failure_mode").map(String::as_str);
                let failure_mode = Some(labelled.or_else(|| classify(&words).mode)?.to_owned());
                let is_same = words.item_name().is_same(&item);
                is_same
                    .then(|| SimilarCase { failure_mode, ..SimilarCase::of(case, *score, before) })
            });
            found.same_item = failures.take(MAX_SAME_ITEM.max(search.limit)).collect();
            let mode = classify(&text).mode;
            let repeats =
                found.same_item.iter().filter(|case| case.failure_mode.as_deref() == mode);
            found.repeats = repeats.take(search.limit).cloned().collect();

            let similar = cases.iter().filter(|(_, score)| *score >= MIN_SIMILARITY);
            let cite = |(case, score): &(Case, f64)| SimilarCase::of(case, *score, before);
            found.cases = similar.take(search.limit).map(cite).collect();
        }
        if search.sources.contains(&Source::Manuals) && snapshot.passage_count > 0 {
            let filter =
                all_of([boxed(Keyword::Passage)].into_iter().chain(search.of_its_class(&terms)));
            found.manuals = excerpts(ranker.best(&*filter, &(..))?);
        }
        Ok(found.with_best_result())
    }
}

fn boxed(keyword: Keyword) -> Box<dyn Query> {
    Box::new(keyword.query())
}

fn any_of(filters: impl IntoIterator<Item = Box<dyn Query>>) -> Box<dyn Query> {
    Box::new(BooleanQuery::union(filters.into_iter().collect()))
}

fn all_of(filters: impl IntoIterator<Item = Box<dyn Query>>) -> Box<dyn Query> {
    Box::new(BooleanQuery::intersection(filters.into_iter().collect()))
}

impl SearchRequest {
    /// A case with no date passes, unless `after` is given.
    fn period(&self, before: i64) -> Range<i64> {
        self.after.map_or(i64::MIN, Timestamp::as_second)..before
    }

    fn of_its_class(&self, terms: &[String]) -> Option<Box<dyn Query>> {
        let classes: Vec<_> = terms.iter().filter_map(|term| term.strip_prefix("class:")).collect();
        let keywords =
            classes.iter().copied().map(Some).chain([None]).map(|it| boxed(Keyword::Class(it)));
        (self.equipment != Equipment::Any && !classes.is_empty()).then(|| any_of(keywords))
    }

    /// Returns the case, unless it is the ticket itself.
    fn citable(&self, stored: StoredDocument, score: f64) -> Option<(Case, f64)> {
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
        (!is_itself).then_some((*case, score))
    }
}

impl SimilarCase {
    fn of(case: &Case, score: f64, before: i64) -> Self {
        let quoted = |text: &String| text.chars().take(MAX_QUOTED_CHARS).collect();
        Self {
            id: case.id.clone(),
            date: case.date.clone(),
            device_id: case.device_id.clone(),
            text: quoted(&case.text),
            action: case.action.as_ref().map(quoted),
            site_code: case.labels.site_code.clone(),
            failure_mode: None,
            score,
            recency_days: case.known_at.map(|at| (before - at) / DAY_SECONDS),
            source: Some(
                case.corrected.map_or(SourceKind::FieldReport, |_| SourceKind::EngineerCorrection),
            ),
        }
    }
}

fn excerpts(scored: Vec<(StoredDocument, f64)>) -> Vec<Excerpt> {
    let excerpts = scored.into_iter().filter_map(|(stored, score)| match stored.item {
        Item::Passage(it) if score >= MIN_RELEVANCE => {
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

impl SearchResults {
    fn with_best_result(self) -> Self {
        let cases = self.cases.iter().map(|case| (case.score, case.recency_days, case.source));
        let manuals =
            self.manuals.iter().map(|it| (it.score, None, Some(SourceKind::OfficialManual)));
        let best = cases.chain(manuals).rev().max_by(|a, b| a.0.total_cmp(&b.0));
        let (relevance_score, recency_days, source_trustworthiness) = best.unwrap_or_default();
        Self { relevance_score, recency_days, source_trustworthiness, ..self }
    }
}
