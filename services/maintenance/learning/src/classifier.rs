//! Predicts a text's label, with a confidence that is calibrated by cross-validation.
//!
//! Invariant: the same examples in the same order give the same classifier.

use std::collections::HashMap;
use std::io::{BufRead, Write};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::calibration::Calibration;
use crate::features::{Example, Features};
use crate::svm::{Model, shuffle};

const FOLDS: usize = 5;
/// Cross-validation stops once this many held-out examples have been scored.
const ENOUGH_HELD_OUT: usize = 1500;

/// The classifier's answer for one text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prediction<'a> {
    /// The most likely label.
    pub label: &'a str,
    /// The calibrated chance that the label is right.
    pub confidence: f32,
}

/// A text classifier whose confidence can be read as a probability.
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
    /// Trains on `examples` and `hints`, and calibrates on `examples` alone. Returns None if both
    /// are empty.
    pub fn train(examples: &[Example], hints: &[Example]) -> Option<Self> {
        let mut order: Vec<_> = examples.to_vec();
        shuffle(&mut order, &mut 1);
        let mut held_out = Vec::new();
        for fold in 0..FOLDS.min(order.len()) {
            let others = order.iter().enumerate().filter(|(at, _)| at % FOLDS != fold);
            let seen: Vec<_> = others.map(|(_, example)| example).chain(hints).copied().collect();
            let Some(model) = Model::fit(&seen) else { break };
            held_out.extend(order.iter().skip(fold).step_by(FOLDS).map(|example| {
                let (label, scores) = model.best(example.features);
                (scores, label == example.label)
            }));
            if held_out.len() >= ENOUGH_HELD_OUT {
                break;
            }
        }
        let model = Model::fit(&[examples, hints].concat())?;
        Some(Self { model, calibration: Calibration::fit(&held_out) })
    }

    /// Returns the most likely label for a text.
    pub fn predict(&self, features: &Features) -> Prediction<'_> {
        let (label, scores) = self.model.best(features);
        Prediction { label, confidence: self.calibration.probability(&scores) }
    }

    /// Saves the classifier as a line of JSON, then each feature with its weight, then the labels'
    /// weights.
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

    /// Loads what [`Self::write`] saved.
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

        assert_eq!(classifier.predict(&of("leakin")).label, "seal");
        assert!(classifier.predict(&sure).confidence > 0.95);
        let prediction = classifier.predict(&mixed);
        assert!(
            prediction.label == "bearing" && (prediction.confidence - 2.0 / 3.0).abs() < 0.1,
            "{prediction:?}"
        );
        assert!(classifier.predict(&of("xyz")).confidence < 0.4);
        assert!(Classifier::train(&[], &[]).is_none());
    }
}
