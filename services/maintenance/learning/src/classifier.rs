//! Guesses a text's label, with a confidence that is calibrated on examples held out in turn.
//!
//! Invariant: the same examples in the same order give the same classifier.

use std::collections::HashMap;
use std::io::{BufRead, Write};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::calibration::Calibration;
use crate::features::Features;
use crate::svm::{Model, shuffle};

const FOLDS: usize = 5;
/// Folds stop once this many examples have been tried unseen.
const ENOUGH_TRIALS: usize = 1500;

#[derive(Clone, Copy)]
pub struct Example<'a> {
    pub features: &'a Features,
    pub label: &'a str,
    /// It counts as this many in learning, and as one in a trial.
    pub weight: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guess<'a> {
    pub label: &'a str,
    /// The calibrated chance that it is right.
    pub confidence: f32,
}

pub struct Classifier {
    model: Model,
    calibration: Calibration,
}

#[derive(Serialize, Deserialize)]
struct Header<L, C> {
    labels: L,
    calibration: C,
    features: usize,
    unseen_weight: f32,
    dimensions: usize,
}

impl Classifier {
    /// `hints` are learnt from, but are no test of it. None if there is nothing to learn from.
    pub fn train(examples: &[Example], hints: &[Example]) -> Option<Self> {
        let mut order: Vec<_> = examples.to_vec();
        shuffle(&mut order, &mut 1);
        let mut record = Vec::new();
        for fold in 0..FOLDS.min(order.len()) {
            let others = order.iter().enumerate().filter(|(at, _)| at % FOLDS != fold);
            let seen: Vec<_> = others.map(|(_, example)| example).chain(hints).copied().collect();
            let Some(model) = Model::fit(&seen) else { break };
            record.extend(order.iter().skip(fold).step_by(FOLDS).map(|example| {
                let (label, signs) = model.best(example.features);
                (signs, label == example.label)
            }));
            if record.len() >= ENOUGH_TRIALS {
                break;
            }
        }
        let model = Model::fit(&[examples, hints].concat())?;
        Some(Self { model, calibration: Calibration::fit(&record) })
    }

    pub fn guess(&self, features: &Features) -> Guess<'_> {
        let (label, signs) = self.model.best(features);
        Guess { label, confidence: self.calibration.chance(&signs) }
    }

    /// A line of JSON, each feature with its own weight, and the labels' weights.
    pub fn write(&self, to: &mut dyn Write) -> Result<()> {
        let Model { labels, rows, unseen_weight, dimensions, weights } = &self.model;
        let header = Header {
            labels,
            calibration: &self.calibration,
            features: rows.len(),
            unseen_weight: *unseen_weight,
            dimensions: *dimensions,
        };
        writeln!(to, "{}", serde_json::to_string(&header)?)?;
        let mut rows: Vec<_> = rows.iter().collect();
        rows.sort_by_key(|(_, (row, _))| *row);
        for (feature, (_, weight)) in rows {
            to.write_all(&feature.to_le_bytes())?;
            to.write_all(&weight.to_le_bytes())?;
        }
        Ok(to.write_all(&weights.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>())?)
    }

    pub fn read(from: &mut dyn BufRead) -> Result<Self> {
        let mut line = String::new();
        from.read_line(&mut line)?;
        let Header::<Vec<String>, _> { labels, calibration, features, unseen_weight, dimensions } =
            serde_json::from_str(&line)?;
        let mut rows = HashMap::new();
        let mut feature = [0; 8];
        let mut weight = [0; 4];
        for row in 1..=features as u32 {
            from.read_exact(&mut feature).and_then(|()| from.read_exact(&mut weight))?;
            rows.insert(u64::from_le_bytes(feature), (row, f32::from_le_bytes(weight)));
        }
        let mut bytes = vec![0; (1 + features + dimensions) * labels.len() * 4];
        from.read_exact(&mut bytes)?;
        let weights = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        Ok(Self { model: Model { labels, rows, unseen_weight, dimensions, weights }, calibration })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn confidence_follows_how_often_it_is_right_and_survives_saving() {
        let of = |word: &str| Features::new(&[vec![word.to_owned()]], &[]);
        let sure = of("leaking");
        let mixed = of("noisy");
        let example = |n: usize| match n % 6 {
            0 | 1 => Example { features: &mixed, label: "bearing", weight: 1 },
            2 => Example { features: &mixed, label: "gear", weight: 1 },
            _ => Example { features: &sure, label: "seal", weight: 1 },
        };
        let mut saved = Vec::new();
        let examples: Vec<_> = (0..400).map(example).collect();
        Classifier::train(&examples, &[]).unwrap().write(&mut saved).unwrap();
        let classifier = Classifier::read(&mut &saved[..]).unwrap();

        assert_eq!(classifier.guess(&of("leakin")).label, "seal");
        assert!(classifier.guess(&sure).confidence > 0.95);
        let guess = classifier.guess(&mixed);
        assert!(
            guess.label == "bearing" && (guess.confidence - 2.0 / 3.0).abs() < 0.1,
            "{guess:?}"
        );
        assert!(classifier.guess(&of("xyz")).confidence < 0.4);
        assert!(Classifier::train(&[], &[]).is_none());
    }
}
