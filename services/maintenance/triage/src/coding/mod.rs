//! `iso14224_draft`: codes from the ticket's words and the plant's history, and null without evidence.

mod backtest;
mod claims;
mod learned;
pub(crate) mod model;
mod rules;
mod tables;
#[cfg(test)]
mod tests;

use anyhow::Result;
use belay_learning::Vector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use backtest::{Backtest, backtest};
pub use claims::chinese_quantity;
pub(crate) use claims::{Amount, Claim, Quantity};
pub(crate) use learned::LearnedModels;
pub(crate) use rules::{Basis, REPLACE, classify};
pub use tables::Code;
pub(crate) use tables::{CodeTables, Entry, FIELDS};

use crate::knowledge::{EmbeddingModel, KnowledgeBase, Labels};
use crate::order::OrderType;
use crate::plant::PlantSettings;
use crate::text::{VAGUE, Vocabulary, rich_text};
use rules::classify_order;

/// The input of `iso14224_draft`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Request {
    #[serde(deserialize_with = "rich_text")]
    text: String,
    #[serde(deserialize_with = "rich_text")]
    long_text: String,
    order_type: Option<OrderType>,
    /// This is the device's class in the register.
    equipment_class: Option<String>,
}

/// The output of `iso14224_draft`: a ticket's codes, and what they rest on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Draft {
    /// It has no meaning if `doubts` has [`ReviewFlag::NotUnderstood`].
    pub is_failure: bool,
    pub iso14224: Codes,
    pub site_code: Option<String>,
    /// The chance that `site_code` is right or, if there is none, that the failure mode is.
    pub confidence: f64,
    /// Where `is_failure` and the failure mode come from.
    pub coded_by: CodedBy,
    /// The ticket's phrases that the failure mode rests on.
    pub evidence: Vec<String>,
    pub claims: Vec<Claim>,
    /// The failure mode as it was before it was made to suit the class.
    pub symptom: Option<String>,
    pub extent: Option<Severity>,
    /// The lexicon's codes for the accessories, parts and equipment that the ticket names.
    pub items: Vec<String>,
    /// Reasons for an engineer to look, however high the confidence.
    pub doubts: Vec<ReviewFlag>,
    /// The codes that a language model may choose among. It is None unless a model is to be asked.
    pub choices: Option<serde_json::Value>,
    pub prose: Option<model::Prose>,
    /// Why a language model's draft was not used.
    pub model_refused: Option<String>,
}

impl Draft {
    pub fn is_understood(&self) -> bool {
        !self.doubts.contains(&ReviewFlag::NotUnderstood)
    }
}

/// How bad the ticket's own words say that the fault is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Severity {
    Major,
    Minor,
}

/// What decided a ticket's failure mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CodedBy {
    #[default]
    Lexicon,
    History,
    Correction,
    Model,
}

/// A reason why a draft needs review.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReviewFlag {
    /// There is no evidence either way, or the language is one that cannot be read.
    NotUnderstood,
    HistoryUnreadable,
    /// The ticket names no fault, but the plant codes such tickets as failures, or the other way round.
    HistoryDisagrees,
    ModelDisagrees,
}

/// A ticket's ISO 14224 codes. Each is None without evidence.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Codes {
    /// What kind of equipment it is.
    pub equipment_class: Option<Code>,
    /// What it was seen to do.
    pub failure_mode: Option<Code>,
    /// The physical process behind that.
    pub mechanism: Option<Code>,
    /// Why that came about.
    pub cause: Option<Code>,
    /// How it was found.
    pub detection_method: Option<Code>,
    /// The work that is done about it.
    pub activity: Option<Code>,
}

impl Codes {
    /// Returns the codes in the order of [`FIELDS`].
    pub(crate) fn each(&mut self) -> [&mut Option<Code>; 6] {
        let Self { equipment_class, failure_mode, mechanism, cause, detection_method, activity } =
            self;
        [equipment_class, failure_mode, mechanism, cause, detection_method, activity]
    }

    fn fill_class(&mut self, class: &Entry, tables: &CodeTables) {
        let mode = self.failure_mode.as_ref().map(|mode| tables.suiting(Some(class), &mode.code));
        self.failure_mode = mode.flatten().map(Into::into);
        self.equipment_class = Some(class.into());
    }

    /// Sets and clears what people have corrected, and keeps the class and the mode suited.
    pub(crate) fn correct(&mut self, labels: &Labels, tables: &CodeTables) {
        let given = |field: &str, list| tables.resolve(list, labels.codes.get(field)?);
        for ((field, list), code) in FIELDS.into_iter().zip(self.each()) {
            let kept = code.take().filter(|_| !labels.cleared.contains(field));
            *code = given(field, list).map(Into::into).or(kept);
        }
        let class = self.equipment_class.as_ref().and_then(|it| tables.resolve("class", &it.code));
        match (given("failure_mode", "mode"), &self.failure_mode) {
            (Some(mode), _) => {
                self.equipment_class.take_if(|_| class.is_some_and(|it| !tables.suits(it, mode)));
            }
            (None, Some(mode)) => {
                self.failure_mode = tables.suiting(class, &mode.code).map(Into::into)
            }
            (None, None) => {}
        }
    }

    pub(crate) fn clear_failure(&mut self) {
        (self.failure_mode, self.mechanism, self.cause, self.detection_method) = Default::default();
    }
}

/// Codes a ticket by the lexicon, then by what was learnt, and last by any matching correction.
pub(crate) fn draft(
    request: &Request,
    embedding: Option<Vector>,
    vocabulary: &Vocabulary,
    learned: &LearnedModels,
) -> Draft {
    let tables = &vocabulary.tables;
    let short = vocabulary.read(&request.text);
    // A long text wanders, so it is coded only where the short one does not say what is wrong.
    let is_enough =
        request.long_text.is_empty() || classify(&short).mode.is_some_and(|it| it != VAGUE);
    let whole = (!is_enough).then(|| format!("{}\n{}", request.text, request.long_text));
    let whole = whole.map(|whole| vocabulary.read(&whole));
    let text = whole.as_ref().unwrap_or(&short);

    let verdict = classify_order(text, request.order_type);
    let mut draft = verdict.draft(text, tables);
    learned.improve(&mut draft, &short.features().with(embedding), text, &verdict, tables);
    let class = request.equipment_class.as_ref().and_then(|code| tables.resolve("class", code));
    if let Some(class) = class.filter(|_| draft.iso14224.equipment_class.is_none()) {
        draft.iso14224.fill_class(class, tables);
    }
    learned.apply_correction(&mut draft, &short, tables);
    if !draft.is_failure {
        draft.iso14224.clear_failure();
        draft.symptom = None;
    }
    draft
}

/// The state of the `iso14224_draft` agent.
pub(crate) struct Coder {
    knowledge: KnowledgeBase,
    embedding_model: EmbeddingModel,
    learned: LearnedModels,
    asks_a_model: bool,
}

impl Coder {
    pub fn new(knowledge: KnowledgeBase, plant: &PlantSettings) -> Self {
        Self {
            knowledge,
            embedding_model: EmbeddingModel::without_download(plant),
            learned: LearnedModels::default(),
            asks_a_model: plant.asks_a_model(),
        }
    }

    /// The lexicon needs no history, so a ticket is coded even when that cannot be read.
    pub fn answer(&mut self, request: &Request) -> Draft {
        let embedding = self.catch_up(&request.text).inspect_err(|cause| eprintln!("{cause:#}"));
        let is_unreadable = embedding.is_err();
        let vocabulary = &self.knowledge.vocabulary;
        let mut draft = draft(request, embedding.ok().flatten(), vocabulary, &self.learned);
        draft.doubts.extend(is_unreadable.then_some(ReviewFlag::HistoryUnreadable));
        let is_open = self.asks_a_model && draft.coded_by != CodedBy::Correction;
        draft.choices = is_open.then(|| model::choices(&vocabulary.tables));
        draft
    }

    /// Returns the text's embedding, if the history was learnt with embeddings.
    fn catch_up(&mut self, text: &str) -> Result<Option<Vector>> {
        self.knowledge.catch_up()?;
        if self.knowledge.labels_edition() == 0 {
            return Ok(None);
        }
        let embeddings = self.embedding_model.ready(&self.knowledge).ok();
        self.learned.catch_up(&self.knowledge, embeddings)?;
        embeddings.map(|embeddings| embeddings.of(text)).transpose()
    }
}
