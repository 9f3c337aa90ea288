//! A case or a passage as the index holds it.

use std::sync::LazyLock;

use anyhow::Result;
use belay_learning::fingerprint;
use belay_sensors::device_key;
use serde::{Deserialize, Serialize};
use tantivy::query::TermQuery;
use tantivy::schema::{
    FAST, Field, IndexRecordOption, STORED, STRING, Schema, TextFieldIndexing, TextOptions,
};
use tantivy::{TantivyDocument, Term, doc};

use super::{Case, Entry, Passage};
use crate::text::Vocabulary;

/// The names of the fast fields.
pub(super) const KNOWN_AT: &str = "known_at";
pub(super) const KEY_HASH: &str = "key_hash";
pub(super) const TEXT_HASH: &str = "text_hash";

/// The index's schema, and the handle of each field.
pub(super) struct Fields {
    pub schema: Schema,
    pub terms: Field,
    /// Holds each document's [`Keyword`]s.
    keywords: Field,
    pub known_at: Field,
    key_hash: Field,
    text_hash: Field,
    pub stored: Field,
}

pub(super) static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
    let mut schema = Schema::builder();
    let terms = TextFieldIndexing::default()
        .set_tokenizer("whitespace")
        .set_index_option(IndexRecordOption::WithFreqs);
    Fields {
        terms: schema.add_text_field("terms", TextOptions::default().set_indexing_options(terms)),
        keywords: schema.add_text_field("marks", STRING),
        known_at: schema.add_i64_field(KNOWN_AT, FAST),
        key_hash: schema.add_u64_field(KEY_HASH, FAST),
        text_hash: schema.add_u64_field(TEXT_HASH, FAST),
        stored: schema.add_text_field("stored", STORED),
        schema: schema.build(),
    }
});

/// An exact value by which documents are looked up and filtered.
#[derive(Clone, Copy, Debug)]
pub(super) enum Keyword<'a> {
    Key(&'a str),
    Case,
    Labelled,
    Passage,
    Manual(&'a str),
    Device(&'a str),
    /// It is None for a text that names no equipment.
    Class(Option<&'a str>),
}

impl Keyword<'_> {
    fn text(self) -> String {
        match self {
            Self::Key(key) => format!("key:{key}"),
            Self::Case => "case".into(),
            Self::Labelled => "labelled".into(),
            Self::Passage => "passage".into(),
            Self::Manual(name) => format!("manual:{name}"),
            Self::Device(id) => format!("device:{}", device_key(id)),
            Self::Class(code) => format!("class:{}", code.unwrap_or_default()),
        }
    }

    pub fn term(self) -> Term {
        Term::from_field_text(FIELDS.keywords, &self.text())
    }

    pub fn query(self) -> TermQuery {
        TermQuery::new(self.term(), IndexRecordOption::Basic)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Item {
    Case(Box<Case>),
    Passage(Passage),
}

impl Item {
    pub fn text(&self) -> String {
        match self {
            Self::Case(case) => case.text.clone(),
            Self::Passage(passage) => format!("{}\n{}", passage.heading, passage.text),
        }
    }
}

/// What the index stores of a document, to be returned by a search.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StoredDocument {
    pub item: Item,
    pub terms: Vec<String>,
    /// A corrected case keeps what was imported, if anything, apart from its corrections.
    layers: Option<Box<(Option<Case>, Case)>>,
}

impl StoredDocument {
    pub fn imported(&self) -> Option<&Case> {
        match (&self.layers, &self.item) {
            (Some(layers), _) => layers.0.as_ref(),
            (None, Item::Case(case)) => Some(case),
            (None, Item::Passage(_)) => None,
        }
    }

    pub fn is_labelled(&self) -> bool {
        matches!(&self.item, Item::Case(case) if !case.labels.is_empty())
    }

    /// Applies a log entry to what was stored before. `number` is the entry's position among all
    /// entries.
    pub fn after(entry: Entry, number: u64, before: Option<Self>) -> Self {
        let imported = before.as_ref().and_then(Self::imported).cloned();
        let layers = match (entry, before.and_then(|stored| stored.layers)) {
            (Entry::Passage(passage), _) => return Self::plain(Item::Passage(passage)),
            (Entry::Case(case), None) => return Self::plain(Item::Case(case.into())),
            (Entry::Case(case), Some(layers)) => (Some(case), layers.1),
            (Entry::Correction(case), earlier) => {
                // To accept a report is not to correct it, and must give its case no more weight.
                let corrected = (!case.labels.is_empty()).then_some(number);
                let case = Case { corrected, ..case };
                (imported, earlier.into_iter().fold(case, |case, layers| case.over(layers.1)))
            }
        };
        let merged = layers.0.iter().cloned().fold(layers.1.clone(), Case::over);
        Self { layers: Some(Box::new(layers)), ..Self::plain(Item::Case(merged.into())) }
    }

    fn plain(item: Item) -> Self {
        Self { item, terms: Vec::new(), layers: None }
    }

    pub fn document(mut self, key: &str, vocabulary: &Vocabulary) -> Result<TantivyDocument> {
        let text = self.item.text();
        self.terms = vocabulary.read(&text).terms();
        let (known_at, mut keywords) = match &self.item {
            Item::Passage(passage) => {
                (None, vec![Keyword::Passage, Keyword::Manual(&passage.manual)])
            }
            Item::Case(case) => {
                let device = case.device_id.as_deref().map(Keyword::Device);
                (case.known_at, device.into_iter().chain([Keyword::Case]).collect())
            }
        };
        let classes: Vec<_> =
            self.terms.iter().filter_map(|it| it.strip_prefix("class:")).collect();
        keywords.extend(classes.iter().map(|code| Keyword::Class(Some(code))));
        keywords.extend(classes.is_empty().then_some(Keyword::Class(None)));
        keywords.extend(
            self.is_labelled().then_some(Keyword::Labelled).into_iter().chain([Keyword::Key(key)]),
        );
        let mut document = doc!(
            FIELDS.terms => self.terms.join(" "),
            FIELDS.known_at => known_at.unwrap_or(i64::MIN),
            FIELDS.key_hash => fingerprint(key),
            FIELDS.text_hash => fingerprint(&text),
            FIELDS.stored => serde_json::to_string(&self)?,
        );
        keywords.into_iter().for_each(|keyword| document.add_text(FIELDS.keywords, keyword.text()));
        Ok(document)
    }
}
