//! Turns a classifier's margin into the chance that it is right, as measured on held-out examples.

use serde::{Deserialize, Serialize};

/// What a confidence is computed from: a constant 1, the best label's margin over the next, that
/// label's score, and the share of the text that was seen in training.
pub(crate) type Scores = [f32; 4];

/// Without held-out results, these weights give even odds at a small margin, and less on new words.
const PRIOR: Scores = [-1.5, 1.6, 0.5, 1.0];
const PRIOR_STRENGTH: f32 = 0.7;
const SWEEPS: usize = 300;

/// A logistic regression from a prediction's scores to the chance that it is right.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Calibration {
    weights: Scores,
    /// Confidence is capped, since a few held-out examples cannot show that mistakes are rare.
    ceiling: f32,
}

fn probability(weights: &Scores, scores: &Scores) -> f32 {
    let log_odds: f32 = weights.iter().zip(scores).map(|(weight, sign)| weight * sign).sum();
    1.0 / (1.0 + (-log_odds).exp())
}

impl Calibration {
    /// Fits the regression by a damped Newton step on one weight at a time.
    pub fn fit(held_out: &[(Scores, bool)]) -> Self {
        let mut weights = PRIOR;
        for at in (0..weights.len()).cycle().take(SWEEPS * PRIOR.len()) {
            let mut gradient = PRIOR_STRENGTH * (weights[at] - PRIOR[at]);
            let mut curvature = PRIOR_STRENGTH;
            for (scores, was_right) in held_out {
                let probability = probability(&weights, scores);
                gradient += (probability - f32::from(*was_right)) * scores[at];
                curvature += probability * (1.0 - probability) * scores[at] * scores[at];
            }
            weights[at] -= (gradient / curvature).clamp(-0.5, 0.5);
        }
        let tried = held_out.len() as f32;
        Self { weights, ceiling: ((tried + 1.0) / (tried + 2.0)).min(0.99) }
    }

    pub fn probability(&self, scores: &Scores) -> f32 {
        probability(&self.weights, scores).min(self.ceiling)
    }
}
