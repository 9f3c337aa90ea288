//! A linear support vector machine for each label, on weighted terms and an embedding.

use std::collections::{BTreeSet, HashMap};

use crate::calibration::Scores;
use crate::features::{Example, Features};
use crate::term_weights::term_weights;

/// Each group of features is scaled to this Euclidean length in a text's vector.
const GROUP_LENGTHS: [f32; 4] = [0.4, 0.9, 0.4, 0.6];
const EMBEDDING_LENGTH: f32 = 1.0;
/// The weights take at most 32 MiB. With many labels, rare features are left out to stay within it.
const MAX_WEIGHTS: usize = 8 << 20;
/// A fit makes about this many updates, so a small set gets more passes than a large one.
const UPDATES: usize = 100_000;
const PASSES: std::ops::RangeInclusive<usize> = 6..=20;
/// This is the SVM's C: the cost of an error, against that of large weights.
const COST: f32 = 0.7;
const INTERCEPT: f32 = 0.5;

/// The weights of a one-against-rest classifier.
pub(crate) struct Model {
    pub labels: Vec<String>,
    /// Maps each feature to its row in `weights` and to its term weight.
    pub rows: HashMap<u64, (u32, f32)>,
    pub unseen_weight: f32,
    /// The embedding's size, which is zero if there is none.
    pub dimensions: usize,
    /// The rows are the intercept, the features and the dimensions. Each label has a column.
    pub weights: Vec<f32>,
}

impl Model {
    pub fn fit(examples: &[Example]) -> Option<Self> {
        let labels: BTreeSet<_> = examples.iter().map(|example| example.label).collect();
        let labels: Vec<_> = labels.into_iter().map(str::to_owned).collect();
        let room = MAX_WEIGHTS.checked_div(labels.len())?;
        let (terms, unseen_weight) = term_weights(examples, room);
        let embedding = examples.first()?.features.embedding.as_ref();
        let dimensions = embedding.map_or(0, |embedding| embedding.0.len());
        let rows = terms.iter().zip(1..).map(|((feature, weight), row)| (*feature, (row, *weight)));
        let weights = vec![0.0; (1 + terms.len() + dimensions) * labels.len()];
        let mut model = Self { labels, rows: rows.collect(), unseen_weight, dimensions, weights };
        model.train(examples);
        Some(model)
    }

    /// Minimises the squared hinge loss by dual coordinate descent (Hsieh and others, 2008),
    /// updating all labels in one visit to a text.
    fn train(&mut self, examples: &[Example]) {
        // Copies of a text with different labels would pull against each other, so they are one.
        let mut texts = Vec::new();
        let mut place_of = HashMap::new();
        for Example { features, label, weight } in examples {
            let at = *place_of.entry(*features).or_insert_with(|| {
                texts.push((self.vector(features).0, Vec::new(), Vec::<(u32, f32)>::new()));
                texts.len() - 1
            });
            let label = self.labels.partition_point(|known| known.as_str() < *label);
            texts[at].1.extend(std::iter::repeat_n(label, *weight));
        }
        let passes = (UPDATES / texts.len()).clamp(*PASSES.start(), *PASSES.end());
        let width = self.labels.len();
        let mut seed = 1;
        let mut mean = vec![0.0; self.weights.len()];
        let mut votes = vec![0.0; width];
        for pass in 0..passes {
            shuffle(&mut texts, &mut seed);
            // A text supports few labels, so only its dual variables that are not zero are kept.
            for (vector, labels, duals) in &mut texts {
                votes.fill(0.0);
                labels.iter().for_each(|label| votes[*label] += 1.0);
                let squared_norm: f32 = vector.iter().map(|(_, value)| value * value).sum();
                let mut old = std::mem::take(duals).into_iter().peekable();
                for (label, score) in self.scores(vector).into_iter().enumerate() {
                    let was = old.next_if(|it| it.0 as usize == label).map_or(0.0, |it| it.1);
                    let against = labels.len() as f32 - votes[label];
                    let dual =
                        best_dual(score - was * squared_norm, squared_norm, votes[label], against);
                    duals.extend((dual != 0.0).then_some((label as u32, dual)));
                    for (row, value) in vector.iter().take_while(|_| dual != was) {
                        self.weights[*row as usize * width + label] += (dual - was) * value;
                    }
                }
            }
            // Wrong labels keep the weights swinging, so the later passes are averaged.
            if pass >= passes / 2 {
                let share = 1.0 / (passes - passes / 2) as f32;
                mean.iter_mut().zip(&self.weights).for_each(|(mean, it)| *mean += share * it);
            }
        }
        self.weights = mean;
    }

    /// Returns the text's sparse vector, and the share of it that was seen in training. Unseen
    /// features shorten the rest, so a strange text gives weak scores.
    fn vector(&self, features: &Features) -> (Vec<(u32, f32)>, f32) {
        let mut vector = vec![(0, INTERCEPT)];
        for (group, length) in features.groups.iter().zip(GROUP_LENGTHS) {
            let start = vector.len();
            let mut squares = 0.0;
            for row in group.iter().map(|feature| self.rows.get(feature)) {
                squares += row.map_or(self.unseen_weight, |(_, weight)| *weight).powi(2);
                vector.extend(row);
            }
            vector[start..].iter_mut().for_each(|(_, value)| *value *= length / squares.sqrt());
        }
        let seen: f32 = vector[1..].iter().map(|(_, value)| value * value).sum();
        let embedding = features.embedding.iter().flat_map(|it| it.scaled_to(EMBEDDING_LENGTH));
        vector.extend((self.rows.len() as u32 + 1..).zip(embedding).take(self.dimensions));
        (vector, seen / GROUP_LENGTHS.iter().map(|length| length * length).sum::<f32>())
    }

    fn scores(&self, vector: &[(u32, f32)]) -> Vec<f32> {
        let width = self.labels.len();
        let mut scores = vec![0.0; width];
        for (row, value) in vector {
            let weights = &self.weights[*row as usize * width..][..width];
            scores.iter_mut().zip(weights).for_each(|(score, weight)| *score += value * weight);
        }
        scores
    }

    pub fn best(&self, features: &Features) -> (&str, Scores) {
        let (vector, seen) = self.vector(features);
        let mut ranked: Vec<_> = self.scores(&vector).into_iter().zip(&self.labels).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (top, label) = ranked[0];
        // A single label has no runner-up, and so no margin.
        (label, [1.0, ranked.get(1).map_or(0.0, |second| top - second.0), top, seen])
    }
}

/// Returns the dual variable of one text and label, given the text's score without it and how many
/// of its copies do and do not have that label.
fn best_dual(score: f32, squared_norm: f32, positives: f32, negatives: f32) -> f32 {
    let solve = |positives: f32, negatives: f32| {
        (positives * (1.0 - score) - negatives * (1.0 + score))
            / (0.5 / COST + (positives + negatives) * squared_norm)
    };
    // Copies that are beyond their margin have no loss, and so do not count.
    match score + solve(positives, negatives) * squared_norm {
        1.0.. => solve(0.0, negatives),
        ..=-1.0 => solve(positives, 0.0),
        _ => solve(positives, negatives),
    }
}

/// Shuffles in a way that depends only on the seed, so that training can be repeated.
pub(crate) fn shuffle<T>(items: &mut [T], seed: &mut u64) {
    for last in (1..items.len()).rev() {
        *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        items.swap(last, (*seed >> 33) as usize % (last + 1));
    }
}
