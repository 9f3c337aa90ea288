//! How much each feature counts: more if it is rare, and more if it keeps to few labels.
//!
//! Rarity alone gives a misspelling or a brand as much weight as the word that names the fault.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::features::Example;

/// This pseudo-count is spread over all labels, so that one sighting of a feature proves little.
const SMOOTHING: f32 = 0.5;

#[derive(Clone, Copy, Default)]
struct Tally {
    texts: u32,
    labels: u32,
    /// The sum of `n ln n` over the smoothed counts of those labels.
    sum: f32,
}

/// Returns the commonest features with their weights, and the weight of one that was never seen.
pub(crate) fn term_weights(examples: &[Example], limit: usize) -> (Vec<(u64, f32)>, f32) {
    let mut by_label = BTreeMap::<_, Vec<_>>::new();
    examples.iter().for_each(|it| by_label.entry(it.label).or_default().push(it.features));
    let labels = by_label.len() as f32;
    let prior = SMOOTHING / labels;
    let n_ln_n = |count: u32| (count as f32 + prior) * (count as f32 + prior).ln();

    let mut tallies = HashMap::<u64, Tally>::new();
    for texts in by_label.values() {
        let mut counts = HashMap::<u64, u32>::new();
        for feature in texts.iter().flat_map(|text| text.groups.iter().flatten()) {
            *counts.entry(*feature).or_default() += 1;
        }
        for (feature, count) in counts {
            let tally = tallies.entry(feature).or_default();
            tally.texts += count;
            tally.labels += 1;
            tally.sum += n_ln_n(count);
        }
    }
    let weight = |tally: Tally| {
        let rarity = 1.0 + ((1 + examples.len()) as f32 / (1 + tally.texts) as f32).ln();
        let total = tally.texts as f32 + SMOOTHING;
        let entropy = total.ln() - (tally.sum + (labels - tally.labels as f32) * n_ln_n(0)) / total;
        let purity = (1.0 - entropy / labels.max(2.0).ln()).max(0.01);
        (rarity * purity).sqrt()
    };
    let mut tallies = Vec::from_iter(tallies);
    tallies.sort_unstable_by_key(|(feature, tally)| (Reverse(tally.texts), *feature));
    let weights = tallies.into_iter().take(limit).map(|(feature, tally)| (feature, weight(tally)));
    (weights.collect(), weight(Tally { texts: 1, labels: 1, sum: n_ln_n(1) }))
}
