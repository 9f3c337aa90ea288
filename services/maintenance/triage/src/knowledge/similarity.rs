//! Finds candidates by BM25 and by embedding, and gives each one score from 0 to 1.
//!
//! BM25 has no scale, and ranks alone cannot tell that nothing is close. So both only choose the
//! candidates, and the score then blends the terms in common with the embeddings' cosine.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};
use std::ops::RangeBounds;

use anyhow::Result;
use belay_learning::fingerprint;
use tantivy::collector::Count;
use tantivy::index::SegmentId;
use tantivy::query::{BooleanQuery, EnableScoring, Query, TermQuery};
use tantivy::schema::IndexRecordOption;
use tantivy::{DocAddress, DocId, Opstamp, Term};

use super::document::{FIELDS, Item, KEY_HASH, KNOWN_AT, StoredDocument, TEXT_HASH};
use super::embeddings::QueryCosines;
use super::index::IndexSnapshot;
use crate::text::contradict;

const CANDIDATES: usize = 30;
const MAX_QUERY_TERMS: usize = 64;
/// Two unrelated tickets have about this cosine, so it counts as no similarity.
const UNRELATED: f64 = 0.35;
/// Either kind of similarity is enough, so the greater has this share of the score.
const GREATER_SHARE: f64 = 0.7;
/// These weights are relative to an equally rare word. The same failure in other words, or in
/// another language, makes a case similar, but the same kind of machine does not.
const MODE_WEIGHT: f64 = 2.0;
const CLASS_WEIGHT: f64 = 0.4;
const UNKNOWN_WEIGHT: f64 = 0.7;

/// What a process has computed for one version of the index.
#[derive(Default)]
pub(super) struct RankerCache {
    /// Identifies the segments that it was computed from, and their deletions.
    generation: BTreeMap<SegmentId, Option<Opstamp>>,
    weights: HashMap<String, f64>,
    /// For each segment, each document's row among the vectors. It is empty until it is needed.
    rows: HashMap<SegmentId, Vec<u32>>,
}

/// Ranks the index's documents against one query.
pub(super) struct Ranker<'a> {
    snapshot: &'a IndexSnapshot,
    cache: &'a mut RankerCache,
    terms: &'a [String],
    query_cosines: Option<QueryCosines<'a>>,
    /// For each segment, each document's BM25 score. It is zero if the document has none of the terms.
    bm25: Vec<Vec<f32>>,
}

impl<'a> Ranker<'a> {
    pub fn new(
        snapshot: &'a IndexSnapshot,
        cache: &'a mut RankerCache,
        terms: &'a [String],
        query_cosines: Option<QueryCosines<'a>>,
    ) -> Result<Self> {
        let generation = snapshot.searcher.generation().segments();
        if cache.generation != *generation || cache.weights.len() > 100_000 {
            *cache = RankerCache { generation: generation.clone(), ..RankerCache::default() };
        }
        let mut ranker = Self { snapshot, cache, terms, query_cosines, bm25: Vec::new() };
        ranker.score_by_bm25()?;
        ranker.find_rows()?;
        Ok(ranker)
    }

    /// Scores the documents once, for all the filters that follow.
    fn score_by_bm25(&mut self) -> Result<()> {
        let mut rarest = Vec::new();
        for term in self.terms {
            rarest.push((self.weight(term)?, Term::from_field_text(FIELDS.terms, term)));
        }
        rarest.sort_by(|a, b| b.0.total_cmp(&a.0));
        let any_term = rarest.into_iter().take(MAX_QUERY_TERMS).map(|(_, term)| term).collect();
        let searcher = &self.snapshot.searcher;
        let query = BooleanQuery::new_multiterms_query(any_term)
            .weight(EnableScoring::enabled_from_searcher(searcher))?;
        for segment in searcher.segment_readers() {
            let mut scores = vec![0.0; segment.max_doc() as usize];
            query.for_each(segment, &mut |doc, score| scores[doc as usize] = score)?;
            self.bm25.push(scores);
        }
        Ok(())
    }

    fn find_rows(&mut self) -> Result<()> {
        let query_cosines = self.query_cosines.as_ref().filter(|_| self.cache.rows.is_empty());
        let Some(QueryCosines { vectors, .. }) = query_cosines else { return Ok(()) };
        let mut rows = HashMap::new();
        for segment in self.snapshot.searcher.segment_readers() {
            let hashes = segment.fast_fields().u64(TEXT_HASH)?.first_or_default_col(0);
            let row = |doc| vectors.row(hashes.get_val(doc)).unwrap_or(u32::MAX);
            rows.insert(segment.segment_id(), (0..segment.max_doc()).map(row).collect());
        }
        self.cache.rows = rows;
        Ok(())
    }

    /// Returns the best documents that pass the filter and are from `period`, each with its score.
    pub fn best(
        &mut self,
        filter: &dyn Query,
        period: &impl RangeBounds<i64>,
    ) -> Result<Vec<(StoredDocument, f64)>> {
        let documents = self.matching(filter)?;
        let bm25 =
            |segment: usize, doc: usize| Some(self.bm25[segment][doc]).filter(|it| *it > 0.0);
        let mut candidates = BTreeSet::from_iter(self.top(&documents, period, bm25)?);
        if let Some(QueryCosines { cosines, .. }) = &self.query_cosines {
            let segments = self.snapshot.searcher.segment_readers().iter();
            let rows: Vec<_> = segments.map(|it| &self.cache.rows[&it.segment_id()]).collect();
            let cosine =
                |segment: usize, doc: usize| cosines.get(rows[segment][doc] as usize).copied();
            candidates.extend(self.top(&documents, period, cosine)?);
        }
        let scored = candidates.into_iter().map(|address| {
            let stored = self.snapshot.stored(address)?;
            self.score(&stored).map(|score| (stored, score))
        });
        scored.collect()
    }

    /// Returns each segment's documents that pass the filter.
    fn matching(&self, filter: &dyn Query) -> Result<Vec<Vec<DocId>>> {
        let searcher = &self.snapshot.searcher;
        let filter = filter.weight(EnableScoring::disabled_from_searcher(searcher))?;
        let segments = searcher.segment_readers().iter().map(|segment| {
            let mut documents = Vec::new();
            filter.for_each_no_score(segment, &mut |block| documents.extend_from_slice(block))?;
            documents.retain(|doc| !segment.is_deleted(*doc));
            Ok(documents)
        });
        segments.collect()
    }

    /// Among equal scores the newest document wins, and then its key decides, so that every worker
    /// finds the same.
    fn top(
        &self,
        documents: &[Vec<DocId>],
        period: &impl RangeBounds<i64>,
        score: impl Fn(usize, usize) -> Option<f32>,
    ) -> Result<Vec<DocAddress>> {
        let mut best = BinaryHeap::new();
        let mut least_score = i32::MIN;
        for (number, segment) in self.snapshot.searcher.segment_readers().iter().enumerate() {
            let times = segment.fast_fields().i64(KNOWN_AT)?.first_or_default_col(0);
            let keys = segment.fast_fields().u64(KEY_HASH)?.first_or_default_col(0);
            for doc in documents[number].iter().copied() {
                // Reading the columns costs more than scoring, so most documents are refused first.
                let score = score(number, doc as usize).map(|score| (score * 1000.0) as i32);
                let Some(score) = score.filter(|score| *score >= least_score) else { continue };
                let known_at = times.get_val(doc);
                if !period.contains(&known_at) {
                    continue;
                }
                let address = DocAddress::new(number as u32, doc);
                best.push(Reverse((score, known_at, keys.get_val(doc), address)));
                if best.len() > CANDIDATES {
                    best.pop();
                    least_score = best.peek().map_or(least_score, |Reverse(worst)| worst.0);
                }
            }
        }
        Ok(best.into_iter().map(|Reverse((.., address))| address).collect())
    }

    /// Rare terms count for more. One with a digit that no text has is an id, and counts for nothing.
    fn weight(&mut self, term: &str) -> Result<f64> {
        if let Some(weight) = self.cache.weights.get(term) {
            return Ok(*weight);
        }
        let query =
            TermQuery::new(Term::from_field_text(FIELDS.terms, term), IndexRecordOption::Basic);
        let all = self.snapshot.searcher.num_docs() as f64;
        let rarity = |count: f64| (1.0 + all / (1.0 + count)).ln();
        let kind = match term.split_once(':') {
            Some(("mode", _)) => MODE_WEIGHT,
            Some(("class", _)) => CLASS_WEIGHT,
            _ => 1.0,
        };
        let weight = match self.snapshot.searcher.search(&query, &Count)? {
            0 if term.contains(|c: char| c.is_ascii_digit()) => 0.0,
            0 => kind * rarity(1.0) * UNKNOWN_WEIGHT,
            count => kind * rarity(count as f64),
        };
        self.cache.weights.insert(term.to_owned(), weight);
        Ok(weight)
    }

    fn total<'t>(&mut self, terms: impl IntoIterator<Item = &'t String>) -> Result<f64> {
        terms.into_iter().map(|term| self.weight(term)).sum()
    }

    fn score(&mut self, stored: &StoredDocument) -> Result<f64> {
        let terms = self.terms;
        let shared =
            self.total(terms.iter().filter(|it| stored.terms.binary_search(it).is_ok()))?;
        // A passage is long, so it is judged by how much of the ticket it covers.
        let all = match stored.item {
            Item::Case(_) => self.total(terms.iter().chain(&stored.terms))? / 2.0,
            Item::Passage(_) => self.total(terms)?,
        };
        let by_words = shared / all.max(f64::MIN_POSITIVE);
        let cosine = self.query_cosines.as_ref().and_then(|QueryCosines { vectors, cosines }| {
            cosines.get(vectors.row(fingerprint(&stored.item.text()))? as usize)
        });
        let by_meaning =
            cosine.map(|it| ((f64::from(*it) - UNRELATED) / (1.0 - UNRELATED)).max(0.0));
        let score = by_meaning.map_or(by_words, |by_meaning| {
            GREATER_SHARE * by_words.max(by_meaning)
                + (1.0 - GREATER_SHARE) * by_words.min(by_meaning)
        });
        // An embedding would take `no leaks found` for a leak.
        let is_opposite = matches!(stored.item, Item::Case(_)) && contradict(terms, &stored.terms);
        Ok(if is_opposite { 0.0 } else { (score.min(1.0) * 1000.0).round() / 1000.0 })
    }
}
