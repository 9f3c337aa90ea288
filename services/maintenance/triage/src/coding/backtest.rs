//! `belay maintenance backtest`: how the coding would have done on the plant's own labelled cases.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};
use belay_records::Options;
use serde::Serialize;

use super::learned::{code_key, texts_of};
use super::{LearnedModels, Request, draft};
use crate::Progress;
use crate::import::read_cases;
use crate::knowledge::{Case, EmbeddingModel};
use crate::plant::PlantSettings;
use crate::text::Vocabulary;

const WANTED_PRECISION: f64 = 0.9;
const BANDS: [f64; 6] = [0.0, 0.3, 0.5, 0.7, 0.9, 1.0];
const MAX_CONFUSIONS: usize = 10;

/// The cross-validated scores of the coding. It displays as a table for a person.
#[derive(Debug, Serialize)]
pub struct Backtest {
    cases: usize,
    unlabelled: usize,
    /// How many rows of the file could not be read.
    pub rejected: u64,
    folds: usize,
    accuracy: f64,
    /// The accuracy of always answering with the commonest code.
    baseline: f64,
    /// The largest share of cases that can be answered with nine in ten right. `threshold` is the
    /// confidence that gives it.
    coverage: f64,
    threshold: Option<f64>,
    /// The cases that the plant's `review_below` lets through.
    unreviewed: Band,
    calibration: Vec<Band>,
    confusions: Vec<Confusion>,
}

#[derive(Debug, Serialize)]
struct Band {
    from: f64,
    to: f64,
    cases: usize,
    confidence: Option<f64>,
    accuracy: Option<f64>,
}

#[derive(Debug, Serialize)]
struct Confusion {
    actual: String,
    guessed: String,
    count: usize,
    example: String,
}

struct Trial<'a> {
    case: &'a Case,
    guessed: Option<String>,
    confidence: f64,
}

impl Trial<'_> {
    fn is_right(&self) -> bool {
        let [guessed, actual] =
            [&self.guessed, &self.case.labels.site_code].map(|it| it.as_deref().map(code_key));
        guessed == actual
    }
}

/// Cross-validates the coding on a file of labelled cases. Imported history plays no part.
pub fn backtest(
    file: &Path,
    options: Options,
    folds: usize,
    plant: &PlantSettings,
    progress: &mut dyn Progress,
) -> Result<Backtest> {
    let warn = &mut |warning| progress.warn(warning);
    let vocabulary = Vocabulary::load(plant)?;
    let (mut cases, rejected) = read_cases(file, options, plant, &vocabulary.tables, warn)?;
    let rows = cases.len();
    cases.retain(|case| case.labels.site_code.is_some());
    let (fold_of, folds) = assign_folds(&cases, folds);
    ensure!(
        folds >= 2,
        "{} has fewer than two different cases with a `site_code`; name its column with --map site_code=COLUMN",
        file.display()
    );

    let vectors = EmbeddingModel::new(plant).embed_without_storing(texts_of(&cases), progress)?;
    let mut trials = Vec::new();
    for fold in 0..folds {
        let those = |is_in| cases.iter().zip(&fold_of).filter(move |it| (*it.1 == fold) == is_in);
        let learned = LearnedModels::from(
            those(false).map(|(case, _)| case).collect(),
            &vectors,
            &vocabulary,
        );
        trials.extend(those(true).map(|(case, _)| {
            let request = Request { text: case.text.clone(), ..Request::default() };
            let embedding = vectors.get(case.text.as_str()).cloned();
            let draft = draft(&request, embedding, &vocabulary, &learned);
            Trial { case, guessed: draft.site_code, confidence: draft.confidence }
        }));
    }
    trials.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
    let (answered, threshold) = most_answered(&trials);
    let mut counts = HashMap::<_, usize>::new();
    cases.iter().for_each(|case| *counts.entry(&case.labels.site_code).or_default() += 1);
    let share = |count: usize| rounded(count as f64 / cases.len() as f64);
    Ok(Backtest {
        cases: cases.len(),
        unlabelled: rows - cases.len(),
        rejected,
        folds,
        accuracy: share(trials.iter().filter(|trial| trial.is_right()).count()),
        baseline: share(counts.into_values().max().unwrap_or(0)),
        coverage: share(answered),
        threshold,
        unreviewed: band(&trials, plant.review_below, 1.0),
        calibration: BANDS.windows(2).map(|edges| band(&trials, edges[0], edges[1])).collect(),
        confusions: confusions(&trials),
    })
}

/// Returns each case's fold, and how many folds there are. Rows with the same id, or the same text,
/// device and time, share a fold, so that no case is learnt from a copy of itself.
fn assign_folds(cases: &[Case], folds: usize) -> (Vec<usize>, usize) {
    let mut parents: Vec<_> = (0..cases.len()).collect();
    let root = |parents: &[usize], mut at: usize| {
        while parents[at] != at {
            at = parents[at];
        }
        at
    };
    let mut first_with = HashMap::new();
    for (at, case) in cases.iter().enumerate() {
        let row = format!("{:?}", (case.text.to_lowercase(), &case.device_id, case.known_at));
        for mark in [(true, case.id.clone()), (false, row)] {
            let ends = [*first_with.entry(mark).or_insert(at), at].map(|it| root(&parents, it));
            parents[ends[0].max(ends[1])] = ends[0].min(ends[1]);
        }
    }
    let mut groups: Vec<_> = (0..cases.len()).filter(|at| parents[*at] == *at).collect();
    groups.sort_by_cached_key(|at| *blake3::hash(cases[*at].key.as_bytes()).as_bytes());
    let folds = folds.min(groups.len());
    let fold_of: HashMap<_, _> = groups.into_iter().zip((0..folds).cycle()).collect();
    ((0..cases.len()).map(|at| fold_of[&root(&parents, at)]).collect(), folds)
}

/// Returns how many trials can be answered at the wanted precision, and the threshold for that.
/// Trials of equal confidence are taken or left together.
fn most_answered(by_confidence: &[Trial]) -> (usize, Option<f64>) {
    let mut answered = 0;
    let mut right = 0;
    let mut most = (0, None);
    for equals in by_confidence.chunk_by(|a, b| a.confidence == b.confidence) {
        answered += equals.len();
        right += equals.iter().filter(|trial| trial.is_right()).count();
        if right as f64 >= WANTED_PRECISION * answered as f64 {
            most = (answered, Some(equals[0].confidence));
        }
    }
    most
}

fn band(trials: &[Trial], from: f64, to: f64) -> Band {
    let within: Vec<_> = trials.iter().filter(|it| (from..to).contains(&it.confidence)).collect();
    let mean = |of: fn(&Trial) -> f64| {
        let sum: f64 = within.iter().map(|trial| of(trial)).sum();
        (!within.is_empty()).then(|| rounded(sum / within.len() as f64))
    };
    let confidence = mean(|it| it.confidence);
    let accuracy = mean(|it| it.is_right().into());
    Band { from, to, cases: within.len(), confidence, accuracy }
}

fn confusions(trials: &[Trial]) -> Vec<Confusion> {
    let mut pairs = BTreeMap::new();
    for Trial { case, guessed, .. } in trials.iter().filter(|trial| !trial.is_right()) {
        let pair = [&case.labels.site_code, guessed].map(|it| it.clone().unwrap_or_default());
        pairs.entry(pair).or_insert((0, &case.text)).0 += 1;
    }
    let pairs = pairs.into_iter().map(|([actual, guessed], (count, example))| Confusion {
        actual,
        guessed,
        count,
        example: example.chars().take(80).collect(),
    });
    let mut confusions: Vec<_> = pairs.collect();
    confusions.sort_by_key(|confusion| std::cmp::Reverse(confusion.count));
    confusions.truncate(MAX_CONFUSIONS);
    confusions
}

fn rounded(share: f64) -> f64 {
    (share * 1000.0).round() / 1000.0
}

impl fmt::Display for Backtest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        let Self { cases, folds, unlabelled, rejected, unreviewed, .. } = self;
        writeln!(
            f,
            "{cases} cases in {folds} folds; {unlabelled} without a code, {rejected} rejected.\n"
        )?;
        let accuracy = percent(self.accuracy);
        let baseline = percent(self.baseline);
        writeln!(
            f,
            "Accuracy  {accuracy}, against {baseline} for always giving the commonest code"
        )?;
        write!(f, "Coverage  {} can be answered with 90% right", percent(self.coverage))?;
        self.threshold.iter().try_for_each(|least| write!(f, ", at review_below = {least}"))?;
        write!(
            f,
            "\nToday     review_below = {} lets {} through",
            unreviewed.from, unreviewed.cases
        )?;
        unreviewed
            .accuracy
            .iter()
            .try_for_each(|it| write!(f, ", {} of them right", percent(*it)))?;
        write!(f, "\n\nConfidence  Cases  Right")?;
        for Band { from, to, cases, accuracy, .. } in &self.calibration {
            let right = accuracy.map_or("-".to_owned(), percent);
            write!(f, "\n{from:.1} to {to:.1} {cases:>6} {right:>6}")?;
        }
        if !self.confusions.is_empty() {
            write!(f, "\n\nThe commonest confusions:")?;
        }
        self.confusions.iter().try_for_each(|Confusion { actual, guessed, count, example }| {
            write!(f, "\n{count:>5}  {actual:?} taken for {guessed:?}, as in {example:?}")
        })
    }
}
