//! The classifiers and rules that are learnt from the plant's labelled history.
//!
//! Invariant: they depend only on the cases in the knowledge base, which are imports and engineers'
//! corrections. Nothing that Belay drafted is ever among them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufRead, Write};
use std::path::Path;

use anyhow::Result;
use belay_encryption::{BlockReader, BlockWriter, Keys};
use belay_learning::{Classifier, Example, Features, Vector};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::rules::{Basis, Verdict, class_and_mode, classify};
use super::{CodeTables, CodedBy, Draft, ReviewFlag};
use crate::knowledge::{Case, Embeddings, KnowledgeBase, Labels};
use crate::text::{AnalyzedText, VAGUE, Vocabulary};

/// Only this many of the newest cases are learnt from, which bounds the time that training takes.
const MAX_EXAMPLES: usize = 40_000;
/// An engineer's correction counts as this many cases.
const CORRECTION_WEIGHT: usize = 3;
/// A correction applies to another ticket that has this share of its terms in common.
const SAME_TICKET: f64 = 0.85;
const CORRECTION_CONFIDENCE: f64 = 0.95;
/// The classifier needs this confidence to give a mode where the lexicon finds none, and
/// `OVERRULE_CONFIDENCE` to overrule the lexicon.
const FILL_IN_CONFIDENCE: f32 = 0.6;
const OVERRULE_CONFIDENCE: f32 = 0.8;
/// A site code stands for a mode if at least this share, and this many, of its cases show it.
const AGREEING: (f64, usize) = (0.6, 3);
/// Modes are learnt only from this many cases with this many different modes. A few corrections
/// would teach that every ticket is like them.
const ENOUGH_MODES: (usize, usize) = (50, 3);
/// The label of a case that an engineer or the import says is no failure.
const NO_FAILURE: &str = "";

/// All that has been learnt from one version of the labelled cases.
#[derive(Default)]
pub(crate) struct LearnedModels {
    header: Header,
    site_codes: Option<Classifier>,
    modes: Option<Classifier>,
}

#[derive(Default, Serialize, Deserialize)]
struct Header {
    /// The version of the labelled cases that this was learnt from.
    edition: u64,
    /// This identifies the embedding model that it was learnt with.
    embedder: Option<u64>,
    mode_of_site_code: BTreeMap<String, String>,
    /// The terms and labels of each correction, newest first.
    corrections: Vec<(Vec<String>, Labels)>,
    has: [bool; 2],
}

impl LearnedModels {
    /// Trains on the cases. `vectors` is empty, or has an embedding for each text that [`texts_of`]
    /// gives.
    pub fn from(
        mut cases: Vec<&Case>,
        vectors: &HashMap<&str, Vector>,
        vocabulary: &Vocabulary,
    ) -> Self {
        cases.retain(|case| !case.labels.is_empty());
        cases.sort_by_key(|case| (Reverse((case.corrected, case.known_at)), &case.key));
        let corrections = cases.iter().filter(|case| case.corrected.is_some());
        let corrections =
            corrections.map(|case| (vocabulary.read(&case.text).terms(), case.labels.clone()));
        let corrections = corrections.collect();
        cases.truncate(MAX_EXAMPLES);

        let spellings =
            usual_spellings(cases.iter().filter_map(|it| it.labels.site_code.as_deref()));
        let site_code = |case: &Case| Some(spellings[case.labels.site_code.as_deref()?]);
        let site_codes: BTreeSet<_> = spellings.values().copied().collect();
        let mut read = HashMap::<&str, (Features, Option<&str>)>::new();
        for text in cases.iter().map(|case| case.text.as_str()).chain(site_codes.iter().copied()) {
            read.entry(text).or_insert_with(|| {
                let embedding = vectors.get(text).cloned();
                let text = vocabulary.read(text);
                (text.features().with(embedding), classify(&text).mode)
            });
        }
        let example = |case: &Case, label| {
            let weight = case.corrected.map_or(1, |_| CORRECTION_WEIGHT);
            Example { features: &read[case.text.as_str()].0, label, weight }
        };
        // A code's own name is often all that there is to learn a rare one from.
        let names =
            site_codes.iter().map(|label| Example { features: &read[label].0, label, weight: 1 });
        let coded = cases.iter().filter_map(|case| Some(example(case, site_code(case)?)));
        let site_codes = Classifier::train(&Vec::from_iter(coded), &Vec::from_iter(names));

        let with_modes = Vec::from_iter(cases.iter().filter_map(|it| Some(example(it, mode(it)?))));
        let kinds = BTreeSet::from_iter(with_modes.iter().map(|example| example.label)).len();
        let is_enough = with_modes.len() >= ENOUGH_MODES.0 && kinds >= ENOUGH_MODES.1;
        let modes = is_enough.then(|| Classifier::train(&with_modes, &[])).flatten();
        let shown = cases
            .iter()
            .filter_map(|case| Some((site_code(case)?, mode(case).or(read[case.text.as_str()].1))));
        let mode_of_site_code = modes_of_site_codes(shown, &vocabulary.tables);
        let has = [site_codes.is_some(), modes.is_some()];
        let header = Header { mode_of_site_code, corrections, has, ..Header::default() };
        Self { header, site_codes, modes }
    }

    /// Loads what another process has learnt from the present cases, or else trains on them.
    pub fn catch_up(
        &mut self,
        knowledge: &KnowledgeBase,
        embeddings: Option<&Embeddings>,
    ) -> Result<()> {
        let edition = knowledge.labels_edition();
        let embedder = embeddings.map(|embeddings| embeddings.identity);
        if edition == 0 || (self.header.edition == edition && self.header.embedder == embedder) {
            return Ok(());
        }
        let path = knowledge.derived(&format!("learned-{:016x}", embedder.unwrap_or(0)));
        let _lock = knowledge.lock("learning")?;
        let keys = &knowledge.log.keys;
        if let Some(saved) = Self::read(&path, keys).ok().filter(|it| it.header.edition == edition)
        {
            *self = saved;
            return Ok(());
        }
        let cases = knowledge.labelled_cases()?;
        let vectors = embeddings.map(|it| it.of_all(texts_of(&cases))).transpose()?;
        *self =
            Self::from(cases.iter().collect(), &vectors.unwrap_or_default(), &knowledge.vocabulary);
        self.header.edition = edition;
        self.header.embedder = embedder;
        self.write(&path, keys)
    }

    fn read(path: &Path, keys: &Keys) -> Result<Self> {
        let mut file = BlockReader::new(keys.clone(), File::open(path)?);
        let mut line = String::new();
        file.read_line(&mut line)?;
        let header: Header = serde_json::from_str(&line)?;
        let [site_codes, modes] = header.has.map(|has| has.then(|| Classifier::read(&mut file)));
        Ok(Self { header, site_codes: site_codes.transpose()?, modes: modes.transpose()? })
    }

    fn write(&self, path: &Path, keys: &Keys) -> Result<()> {
        let unfinished = path.with_extension("new");
        let mut file = BlockWriter::new(keys.clone(), File::create(&unfinished)?);
        writeln!(file, "{}", serde_json::to_string(&self.header)?)?;
        self.site_codes.iter().chain(&self.modes).try_for_each(|it| it.write(&mut file))?;
        file.finish()?.sync_all()?;
        Ok(std::fs::rename(unfinished, path)?)
    }

    pub(super) fn improve(
        &self,
        draft: &mut Draft,
        features: &Features,
        text: &AnalyzedText,
        verdict: &Verdict,
        tables: &CodeTables,
    ) {
        let site_code = self.site_codes.as_ref().map(|classifier| classifier.predict(features));
        let by_site_code = site_code.and_then(|prediction| {
            let mode = self.header.mode_of_site_code.get(prediction.label)?;
            Some((mode.as_str(), prediction.confidence.min(FILL_IN_CONFIDENCE)))
        });
        let by_modes = self.modes.as_ref().map(|classifier| classifier.predict(features));
        let by_modes = by_modes.map(|prediction| (prediction.label, prediction.confidence));
        let needed = match verdict.basis {
            Basis::Denial | Basis::RoutineWork => f32::INFINITY,
            Basis::OneSymptom | Basis::OtherWork | Basis::Repair | Basis::PreventiveOrder => {
                OVERRULE_CONFIDENCE
            }
            Basis::MixedSymptoms if by_modes.is_none() => OVERRULE_CONFIDENCE,
            Basis::MixedSymptoms | Basis::Vague | Basis::Nothing => FILL_IN_CONFIDENCE,
        };
        let learnt =
            [by_modes, by_site_code].into_iter().flatten().find(|(_, sure)| *sure >= needed);
        if let Some((mode, confidence)) = learnt {
            let is_failure = mode != NO_FAILURE;
            draft.symptom = Some(mode.to_owned());
            draft.doubts.retain(|doubt| *doubt != ReviewFlag::NotUnderstood);
            let (class, mode) = class_and_mode(text, is_failure.then_some(mode), tables);
            let is_reversal = is_failure != draft.is_failure && verdict.basis != Basis::Nothing;
            draft.doubts.extend(is_reversal.then_some(ReviewFlag::HistoryDisagrees));
            draft.is_failure = is_failure;
            draft.coded_by = CodedBy::History;
            draft.iso14224.equipment_class = class.map(Into::into);
            draft.iso14224.failure_mode = mode.map(Into::into);
            draft.confidence = rounded(confidence);
        }
        if let Some(prediction) = site_code {
            draft.site_code = Some(prediction.label.into());
            draft.confidence = rounded(prediction.confidence);
        }
    }

    pub(super) fn apply_correction(
        &self,
        draft: &mut Draft,
        text: &AnalyzedText,
        tables: &CodeTables,
    ) {
        if let Some(labels) = self.correction_of(text) {
            correct(draft, labels, tables);
        }
    }

    fn correction_of(&self, text: &AnalyzedText) -> Option<&Labels> {
        let terms = (!self.header.corrections.is_empty()).then(|| text.terms())?;
        let alike = self.header.corrections.iter().rev().map(|(others, labels)| {
            let shared = terms.iter().filter(|term| others.binary_search(term).is_ok()).count();
            let is_opposite = crate::text::contradict(&terms, others);
            let share = 2.0 * shared as f64 / (terms.len() + others.len()) as f64;
            (if is_opposite { 0.0 } else { share }, labels)
        });
        let closest = alike.filter(|it| it.0 >= SAME_TICKET).max_by(|a, b| a.0.total_cmp(&b.0));
        closest.map(|(_, labels)| labels)
    }
}

/// Returns the texts that are learnt from, which include the codes' own names.
pub(super) fn texts_of(cases: &[Case]) -> BTreeSet<&str> {
    let texts = cases.iter().flat_map(|case| [Some(&case.text), case.labels.site_code.as_ref()]);
    texts.flatten().map(String::as_str).collect()
}

/// Maps each code to the commonest spelling that has its [`code_key`].
fn usual_spellings<'a>(codes: impl Iterator<Item = &'a str>) -> HashMap<&'a str, &'a str> {
    let mut counts = BTreeMap::<_, usize>::new();
    codes.for_each(|code| *counts.entry(code).or_default() += 1);
    let mut commonest_first = Vec::from_iter(counts);
    commonest_first.sort_by_key(|(_, count)| Reverse(*count));
    let mut usual = HashMap::new();
    let spell = |(code, _): (&'a str, _)| (code, *usual.entry(code_key(code)).or_insert(code));
    commonest_first.into_iter().map(spell).collect()
}

/// Returns the form in which codes are compared: without letter case, character width or a final
/// full stop.
pub(super) fn code_key(code: &str) -> String {
    code.nfkc().collect::<String>().trim_end_matches('.').to_lowercase()
}

fn mode(case: &Case) -> Option<&str> {
    let mode = case.labels.codes.get("failure_mode").map(String::as_str);
    if case.labels.is_failure == Some(false) { Some(NO_FAILURE) } else { mode }
}

fn rounded(confidence: f32) -> f64 {
    (f64::from(confidence) * 1000.0).round() / 1000.0
}

/// A site code stands for the mode whose name it has, or that most of its cases show.
fn modes_of_site_codes<'a>(
    shown: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    tables: &CodeTables,
) -> BTreeMap<String, String> {
    let mut counts = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for (site_code, mode) in shown {
        *counts.entry(site_code).or_default().entry(mode).or_default() += 1;
    }
    let modes = counts.into_iter().filter_map(|(site_code, modes)| {
        let least = (AGREEING.0 * modes.values().sum::<usize>() as f64).max(AGREEING.1 as f64);
        let usual = modes.into_iter().find(|(_, count)| *count as f64 >= least).and_then(|it| it.0);
        let named = tables.named("mode", site_code).map(|entry| entry.code.as_str());
        let mode = named.or(usual).filter(|mode| ![VAGUE, NO_FAILURE].contains(mode))?;
        Some((site_code.to_owned(), mode.to_owned()))
    });
    modes.collect()
}

fn correct(draft: &mut Draft, labels: &Labels, tables: &CodeTables) {
    draft.iso14224.correct(labels, tables);
    let given_mode = labels.codes.get("failure_mode").and_then(|it| tables.resolve("mode", it));
    let symptom = draft.symptom.take().filter(|_| !labels.cleared.contains("failure_mode"));
    draft.symptom = given_mode.map(|mode| mode.code.clone()).or(symptom);
    if let Some(is_failure) = labels.is_failure.or(given_mode.map(|_| true)) {
        draft.is_failure = is_failure;
        draft.coded_by = CodedBy::Correction;
        draft.doubts.clear();
    }
    draft.site_code = labels.site_code_over(draft.site_code.take());
    // A correction of one field says nothing about the guess that the confidence is of.
    let decides_mode = given_mode.is_some() || labels.is_failure == Some(false);
    if labels.site_code.is_some() || (draft.site_code.is_none() && decides_mode) {
        draft.confidence = CORRECTION_CONFIDENCE;
    }
}
