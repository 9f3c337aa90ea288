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
use serde::{Deserialize, Serialize};

pub use backtest::{Backtest, backtest};
pub(crate) use claims::{Amount, Claim, Quantity};
pub(crate) use learned::Learned;
pub(crate) use rules::judge;
pub(crate) use tables::{Code, Entry, FIELDS, Tables};

use crate::knowledge::Library;
use crate::text::Vocabulary;

#[derive(Deserialize)]
pub(crate) struct Request {
    #[serde(deserialize_with = "crate::text::rich_text")]
    text: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Draft {
    pub is_failure: bool,
    pub iso14224: Codes,
    pub site_code: Option<String>,
    /// That `site_code` is right. Where there is none, that the failure mode is.
    pub confidence: f64,
    /// Where `is_failure` and the failure mode come from.
    pub coded_by: Basis,
    /// The ticket's phrases that they rest on.
    pub evidence: Vec<String>,
    pub claims: Vec<Claim>,
    /// Reasons for an engineer to look, however high the confidence.
    pub doubts: Vec<Doubt>,
    /// The codes that a language model may choose among. None unless one is to be asked.
    pub choices: Option<serde_json::Value>,
    pub prose: Option<model::Prose>,
    /// Why a language model's draft was not used.
    pub model_refused: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Basis {
    #[default]
    Lexicon,
    History,
    Correction,
    Model,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Doubt {
    HistoryUnreadable,
    /// The ticket names no fault, but the plant codes such tickets as failures, or the other way round.
    HistoryDisagrees,
    ModelDisagrees,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Codes {
    pub equipment_class: Option<Code>,
    pub failure_mode: Option<Code>,
    pub mechanism: Option<Code>,
    pub cause: Option<Code>,
    pub detection_method: Option<Code>,
    pub activity: Option<Code>,
}

impl Codes {
    /// In the order of [`FIELDS`].
    pub fn each(&mut self) -> [&mut Option<Code>; 6] {
        let Self { equipment_class, failure_mode, mechanism, cause, detection_method, activity } =
            self;
        [equipment_class, failure_mode, mechanism, cause, detection_method, activity]
    }

    fn clear_failure(&mut self) {
        (self.failure_mode, self.mechanism, self.cause, self.detection_method) = Default::default();
    }
}

pub(crate) fn draft(text: &str, vocabulary: &Vocabulary, learned: &Learned) -> Draft {
    let text = vocabulary.read(text);
    let verdict = judge(&text);
    let mut draft = verdict.draft(&text, &vocabulary.tables);
    learned.improve(&mut draft, &text, &verdict, &vocabulary.tables);
    draft
}

pub(crate) struct Coder {
    pub library: Library,
    pub learned: Learned,
    pub asks_a_model: bool,
}

impl Coder {
    /// The lexicon needs no history, so a ticket is coded even when that cannot be read.
    pub fn answer(&mut self, request: Request) -> Draft {
        let unreadable = self.catch_up().inspect_err(|cause| eprintln!("{cause:#}")).is_err();
        let vocabulary = &self.library.vocabulary;
        let mut draft = draft(&request.text, vocabulary, &self.learned);
        draft.doubts.extend(unreadable.then_some(Doubt::HistoryUnreadable));
        let is_open = self.asks_a_model && draft.coded_by != Basis::Correction;
        draft.choices = is_open.then(|| model::choices(&vocabulary.tables));
        draft
    }

    fn catch_up(&mut self) -> Result<()> {
        self.library.catch_up()?;
        self.learned.catch_up(&self.library)
    }
}
