//! What the plant's labelled history teaches.
//!
//! Invariant: it depends only on the cases in the library, which are imports and engineers'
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

use super::rules::{Grounds, Verdict, judge, place};
use super::{Basis, Doubt, Draft, FIELDS, Tables};
use crate::knowledge::{Case, Embeddings, Labels, Library};
use crate::text::{Text, VAGUE, Vocabulary};

/// The newest cases, which bounds the time that learning takes.
const MAX_EXAMPLES: usize = 40_000;
/// An engineer's correction counts as this many cases.
const CORRECTION_WEIGHT: usize = 3;
/// The share of terms in common at which a correction settles another ticket.
const SAME_TICKET: f64 = 0.85;
const CORRECTION_CONFIDENCE: f64 = 0.95;
/// How sure history must be to name a mode where the words name none, and to overrule the words.
const FILLS_IN: f32 = 0.6;
const OVERRULES: f32 = 0.8;
/// A site code stands for a mode if at least this share, and this many, of its cases show it.
const AGREEING: (f64, usize) = (0.6, 3);
/// Cases, and different modes among them. A few corrections would teach that every ticket is like them.
const ENOUGH_MODES: (usize, usize) = (50, 3);
/// The label of a case that an engineer or the import says is no failure.
const NO_FAILURE: &str = "";

#[derive(Default)]
pub(crate) struct Learned {
    notes: Notes,
    site_codes: Option<Classifier>,
    modes: Option<Classifier>,
}

#[derive(Default, Serialize, Deserialize)]
struct Notes {
    /// Of the library's labels when this was learnt.
    edition: u64,
    /// This identifies the embedding model that it was learnt with.
    embedder: Option<u64>,
    mode_of_site_code: BTreeMap<String, String>,
    /// Each one's terms and labels, newest first.
    corrections: Vec<(Vec<String>, Labels)>,
    has: [bool; 2],
}

impl Learned {
    /// `vectors` is empty, or has an embedding for each of [`texts_of`] the cases.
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
                (text.features().with(embedding), judge(&text).mode)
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
        let notes = Notes { mode_of_site_code, corrections, has, ..Notes::default() };
        Self { notes, site_codes, modes }
    }

    /// Reads what another process has learnt from the library as it is now, or else learns it.
    pub fn catch_up(&mut self, library: &Library, embeddings: Option<&Embeddings>) -> Result<()> {
        let edition = library.labels_edition();
        let embedder = embeddings.map(|embeddings| embeddings.identity);
        if edition == 0 || (self.notes.edition == edition && self.notes.embedder == embedder) {
            return Ok(());
        }
        let path = library.derived(&format!("learned-{:016x}", embedder.unwrap_or(0)));
        let _lock = library.lock("learning")?;
        let keys = &library.log.keys;
        if let Some(saved) = Self::read(&path, keys).ok().filter(|it| it.notes.edition == edition) {
            *self = saved;
            return Ok(());
        }
        let cases = library.labelled_cases()?;
        let vectors = embeddings.map(|it| it.of_all(texts_of(&cases))).transpose()?;
        *self =
            Self::from(cases.iter().collect(), &vectors.unwrap_or_default(), &library.vocabulary);
        self.notes.edition = edition;
        self.notes.embedder = embedder;
        self.write(&path, keys)
    }

    fn read(path: &Path, keys: &Keys) -> Result<Self> {
        let mut file = BlockReader::new(keys.clone(), File::open(path)?);
        let mut line = String::new();
        file.read_line(&mut line)?;
        let notes: Notes = serde_json::from_str(&line)?;
        let [site_codes, modes] = notes.has.map(|has| has.then(|| Classifier::read(&mut file)));
        Ok(Self { notes, site_codes: site_codes.transpose()?, modes: modes.transpose()? })
    }

    fn write(&self, path: &Path, keys: &Keys) -> Result<()> {
        let unfinished = path.with_extension("new");
        let mut file = BlockWriter::new(keys.clone(), File::create(&unfinished)?);
        writeln!(file, "{}", serde_json::to_string(&self.notes)?)?;
        self.site_codes.iter().chain(&self.modes).try_for_each(|it| it.write(&mut file))?;
        file.finish()?.sync_all()?;
        Ok(std::fs::rename(unfinished, path)?)
    }

    pub(super) fn improve(
        &self,
        draft: &mut Draft,
        features: &Features,
        text: &Text,
        verdict: &Verdict,
        tables: &Tables,
    ) {
        let site_code = self.site_codes.as_ref().map(|classifier| classifier.guess(features));
        let by_site_code = site_code.and_then(|guess| {
            let mode = self.notes.mode_of_site_code.get(guess.label)?;
            Some((mode.as_str(), guess.confidence.min(FILLS_IN)))
        });
        let by_modes = self.modes.as_ref().map(|classifier| classifier.guess(features));
        let by_modes = by_modes.map(|guess| (guess.label, guess.confidence));
        let needed = match verdict.grounds {
            Grounds::Denial | Grounds::RoutineWork => f32::INFINITY,
            Grounds::OneSymptom
            | Grounds::OtherWork
            | Grounds::Repair
            | Grounds::PreventiveOrder => OVERRULES,
            Grounds::MixedSymptoms if by_modes.is_none() => OVERRULES,
            Grounds::MixedSymptoms | Grounds::Vague | Grounds::Nothing => FILLS_IN,
        };
        let learnt =
            [by_modes, by_site_code].into_iter().flatten().find(|(_, sure)| *sure >= needed);
        if let Some((mode, confidence)) = learnt {
            let is_failure = mode != NO_FAILURE;
            draft.symptom = Some(mode.to_owned());
            draft.doubts.retain(|doubt| *doubt != Doubt::NotUnderstood);
            let (class, mode) = place(text, is_failure.then_some(mode), tables);
            let is_about_face =
                is_failure != draft.is_failure && verdict.grounds != Grounds::Nothing;
            draft.doubts.extend(is_about_face.then_some(Doubt::HistoryDisagrees));
            draft.is_failure = is_failure;
            draft.coded_by = Basis::History;
            draft.iso14224.equipment_class = class.map(Into::into);
            draft.iso14224.failure_mode = mode.map(Into::into);
            draft.confidence = rounded(confidence);
        }
        if let Some(guess) = site_code {
            draft.site_code = Some(guess.label.into());
            draft.confidence = rounded(guess.confidence);
        }
    }

    pub(super) fn apply_correction(&self, draft: &mut Draft, text: &Text, tables: &Tables) {
        if let Some(labels) = self.correction_of(text) {
            correct(draft, labels, tables);
        }
    }

    fn correction_of(&self, text: &Text) -> Option<&Labels> {
        let terms = (!self.notes.corrections.is_empty()).then(|| text.terms())?;
        let alike = self.notes.corrections.iter().rev().map(|(others, labels)| {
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

/// For each code, the commonest of those that have its [`code_key`].
fn usual_spellings<'a>(codes: impl Iterator<Item = &'a str>) -> HashMap<&'a str, &'a str> {
    let mut counts = BTreeMap::<_, usize>::new();
    codes.for_each(|code| *counts.entry(code).or_default() += 1);
    let mut commonest_first = Vec::from_iter(counts);
    commonest_first.sort_by_key(|(_, count)| Reverse(*count));
    let mut usual = HashMap::new();
    let spell = |(code, _): (&'a str, _)| (code, *usual.entry(code_key(code)).or_insert(code));
    commonest_first.into_iter().map(spell).collect()
}

/// Codes are one whatever their letter case or width, and with or without a full stop.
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
    tables: &Tables,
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

fn correct(draft: &mut Draft, labels: &Labels, tables: &Tables) {
    let given = |field: &str, list| tables.resolve(list, labels.codes.get(field)?);
    for ((field, list), code) in FIELDS.into_iter().zip(draft.iso14224.each()) {
        *code = given(field, list).map(Into::into).or(code.take());
    }
    let codes = &mut draft.iso14224;
    let given_mode = given("failure_mode", "mode");
    let class = codes.equipment_class.as_ref().and_then(|it| tables.resolve("class", &it.code));
    match (given_mode, &codes.failure_mode) {
        (Some(mode), _) => {
            _ = codes.equipment_class.take_if(|_| class.is_some_and(|it| !tables.suits(it, mode)))
        }
        (None, Some(mode)) => {
            codes.failure_mode = tables.suiting(class, &mode.code).map(Into::into)
        }
        (None, None) => {}
    }
    draft.symptom = given_mode.map(|mode| mode.code.clone()).or(draft.symptom.take());
    if let Some(is_failure) = labels.is_failure.or(given_mode.map(|_| true)) {
        draft.is_failure = is_failure;
        draft.coded_by = Basis::Correction;
        draft.doubts.clear();
    }
    draft.site_code = labels.site_code.clone().or(draft.site_code.take());
    if labels.site_code.is_some()
        || (draft.site_code.is_none() && draft.coded_by == Basis::Correction)
    {
        draft.confidence = CORRECTION_CONFIDENCE;
    }
}
