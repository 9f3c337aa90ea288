//! Candidates by BM25 and by embedding, and one score from 0 to 1 for each.
//!
//! BM25 has no scale, and ranks alone cannot tell that nothing is close. So both only choose the
//! candidates, and the score then blends the terms in common with the embeddings' cosine.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use belay_learning::fingerprint;
use tantivy::collector::{Count, TopDocs};
use tantivy::query::{BooleanQuery, ConstScoreQuery, Occur, Query, TermQuery};
use tantivy::schema::IndexRecordOption;
use tantivy::{DocAddress, DocId, Score, SegmentReader, Term};

use super::document::{FIELDS, Item, KEY_HASH, KNOWN_AT, Stored, TEXT_HASH};
use super::index::Shelves;
use super::meaning::Nearness;
use crate::text::contradict;

const CANDIDATES: usize = 30;
const MAX_QUERY_TERMS: usize = 64;
/// About the cosine of two unrelated tickets, which therefore counts as nothing.
const UNRELATED: f64 = 0.35;
/// Either kind of likeness is enough, so the greater has this share of the score.
const GREATER_SHARE: f64 = 0.7;
/// Against a word that is as rare. The same failure in other words, or in another language, makes a
/// case similar; the same kind of machine does not.
const MODE_WEIGHT: f64 = 2.0;
const CLASS_WEIGHT: f64 = 0.4;
const UNKNOWN_WEIGHT: f64 = 0.7;

/// What one edition of the index has taught a process.
#[derive(Default)]
pub(super) struct Memory {
    position: u64,
    weights: HashMap<String, f64>,
    /// For each segment, each document's row among the vectors.
    rows: Option<Arc<Rows>>,
}

type Rows = HashMap<tantivy::index::SegmentId, Vec<u32>>;

pub(super) struct Comparison<'a> {
    shelves: &'a Shelves,
    memory: &'a mut Memory,
    terms: &'a [String],
    nearness: Option<Nearness<'a>>,
}

impl<'a> Comparison<'a> {
    pub fn new(
        shelves: &'a Shelves,
        memory: &'a mut Memory,
        terms: &'a [String],
        nearness: Option<Nearness<'a>>,
    ) -> Self {
        if memory.position != shelves.state.position || memory.weights.len() > 100_000 {
            *memory = Memory { position: shelves.state.position, ..Memory::default() };
        }
        Self { shelves, memory, terms, nearness }
    }

    /// The best of what the filter lets through, each with its score.
    pub fn best(&mut self, filter: &dyn Query) -> Result<Vec<(Stored, f64)>> {
        let mut rarest = Vec::new();
        for term in self.terms {
            rarest.push((self.weight(term)?, Term::from_field_text(FIELDS.terms, term)));
        }
        rarest.sort_by(|a, b| b.0.total_cmp(&a.0));
        let any_term = rarest.into_iter().take(MAX_QUERY_TERMS).map(|(_, term)| term).collect();
        let by_words = BooleanQuery::new(vec![
            (Occur::Must, Box::new(BooleanQuery::new_multiterms_query(any_term))),
            (Occur::Must, Box::new(ConstScoreQuery::new(filter.box_clone(), 0.0))),
        ]);
        let mut candidates = BTreeSet::from_iter(self.top(&by_words, None)?);
        if let Some(cosines) = self.nearness.as_ref().map(|it| it.cosines.clone()) {
            let rows = self.rows()?;
            candidates.extend(self.top(filter, Some((rows, Arc::new(cosines))))?);
        }
        let scored = candidates.into_iter().map(|address| {
            let stored = self.shelves.stored(address)?;
            self.score(&stored).map(|score| (stored, score))
        });
        scored.collect()
    }

    /// Of equals the newest win, and then the key decides, so that every worker finds the same.
    fn top(
        &self,
        query: &dyn Query,
        by_cosine: Option<(Arc<Rows>, Arc<Vec<f32>>)>,
    ) -> Result<Vec<DocAddress>> {
        let order = TopDocs::with_limit(CANDIDATES).tweak_score(move |segment: &SegmentReader| {
            let known_at =
                segment.fast_fields().i64(KNOWN_AT).ok().map(|it| it.first_or_default_col(0));
            let keys =
                segment.fast_fields().u64(KEY_HASH).ok().map(|it| it.first_or_default_col(0));
            let by_cosine = by_cosine.as_ref().map(|(rows, cosines)| {
                (rows.get(&segment.segment_id()).cloned().unwrap_or_default(), cosines.clone())
            });
            move |doc: DocId, bm25: Score| {
                let score = by_cosine.as_ref().map_or(Some(bm25), |(rows, cosines)| {
                    cosines.get(*rows.get(doc as usize)? as usize).copied()
                });
                let known_at = known_at.as_ref().map(|column| column.get_val(doc));
                let key = keys.as_ref().map(|column| column.get_val(doc));
                (score.map(|score| (score * 1000.0) as i32), known_at, key)
            }
        });
        Ok(self.shelves.searcher.search(query, &order)?.into_iter().map(|it| it.1).collect())
    }

    fn rows(&mut self) -> Result<Arc<Rows>> {
        if let (None, Some(Nearness { vectors, .. })) = (&self.memory.rows, &self.nearness) {
            let mut rows = Rows::new();
            for segment in self.shelves.searcher.segment_readers() {
                let hashes = segment.fast_fields().u64(TEXT_HASH)?.first_or_default_col(0);
                let row = |doc| vectors.row(hashes.get_val(doc)).unwrap_or(u32::MAX);
                rows.insert(segment.segment_id(), (0..segment.max_doc()).map(row).collect());
            }
            self.memory.rows = Some(Arc::new(rows));
        }
        Ok(self.memory.rows.clone().unwrap_or_default())
    }

    /// Rare terms count for more. One with a digit that no text has is an id, and counts for nothing.
    fn weight(&mut self, term: &str) -> Result<f64> {
        if let Some(weight) = self.memory.weights.get(term) {
            return Ok(*weight);
        }
        let query =
            TermQuery::new(Term::from_field_text(FIELDS.terms, term), IndexRecordOption::Basic);
        let all = self.shelves.searcher.num_docs() as f64;
        let rarity = |count: f64| (1.0 + all / (1.0 + count)).ln();
        let kind = match term.split_once(':') {
            Some(("mode", _)) => MODE_WEIGHT,
            Some(("class", _)) => CLASS_WEIGHT,
            _ => 1.0,
        };
        let weight = match self.shelves.searcher.search(&query, &Count)? {
            0 if term.contains(|c: char| c.is_ascii_digit()) => 0.0,
            0 => kind * rarity(1.0) * UNKNOWN_WEIGHT,
            count => kind * rarity(count as f64),
        };
        self.memory.weights.insert(term.to_owned(), weight);
        Ok(weight)
    }

    fn total<'t>(&mut self, terms: impl IntoIterator<Item = &'t String>) -> Result<f64> {
        terms.into_iter().map(|term| self.weight(term)).sum()
    }

    fn score(&mut self, stored: &Stored) -> Result<f64> {
        let terms = self.terms;
        let shared =
            self.total(terms.iter().filter(|it| stored.terms.binary_search(it).is_ok()))?;
        // A passage is long, so it is judged by how much of the ticket it covers.
        let all = match stored.item {
            Item::Case(_) => self.total(terms.iter().chain(&stored.terms))? / 2.0,
            Item::Passage(_) => self.total(terms)?,
        };
        let by_words = shared / all.max(f64::MIN_POSITIVE);
        let cosine = self.nearness.as_ref().and_then(|Nearness { vectors, cosines }| {
            cosines.get(vectors.row(fingerprint(&stored.item.text()))? as usize)
        });
        let by_meaning =
            cosine.map(|it| ((f64::from(*it) - UNRELATED) / (1.0 - UNRELATED)).max(0.0));
        let score = by_meaning.map_or(by_words, |by_meaning| {
            GREATER_SHARE * by_words.max(by_meaning)
                + (1.0 - GREATER_SHARE) * by_words.min(by_meaning)
        });
        // An embedding takes `no leaks found` for a leak.
        let is_opposite = matches!(stored.item, Item::Case(_)) && contradict(terms, &stored.terms);
        Ok(if is_opposite { 0.0 } else { (score.min(1.0) * 1000.0).round() / 1000.0 })
    }
}
