//! Turns a classifier's lead into the chance that it is right, by its record on unseen examples.

use serde::{Deserialize, Serialize};

/// One for the intercept, the best label's lead over the next, its own score, and the share of the
/// text that was seen in training.
pub(crate) type Signs = [f32; 4];

/// Holds until there is a record: even odds at a small lead, and worse on new words.
const PRIOR: Signs = [-1.5, 1.6, 0.5, 1.0];
const PRIOR_STRENGTH: f32 = 0.7;
const SWEEPS: usize = 300;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Calibration {
    weights: Signs,
    /// A short record cannot show that mistakes are rare.
    ceiling: f32,
}

fn chance(weights: &Signs, signs: &Signs) -> f32 {
    let odds: f32 = weights.iter().zip(signs).map(|(weight, sign)| weight * sign).sum();
    1.0 / (1.0 + (-odds).exp())
}

impl Calibration {
    /// Logistic regression, by a damped Newton step on one weight at a time.
    pub fn fit(record: &[(Signs, bool)]) -> Self {
        let mut weights = PRIOR;
        for at in (0..weights.len()).cycle().take(SWEEPS * PRIOR.len()) {
            let mut slope = PRIOR_STRENGTH * (weights[at] - PRIOR[at]);
            let mut curve = PRIOR_STRENGTH;
            for (signs, was_right) in record {
                let chance = chance(&weights, signs);
                slope += (chance - f32::from(*was_right)) * signs[at];
                curve += chance * (1.0 - chance) * signs[at] * signs[at];
            }
            weights[at] -= (slope / curve).clamp(-0.5, 0.5);
        }
        let tried = record.len() as f32;
        Self { weights, ceiling: ((tried + 1.0) / (tried + 2.0)).min(0.99) }
    }

    pub fn chance(&self, signs: &Signs) -> f32 {
        chance(&self.weights, signs).min(self.ceiling)
    }
}
