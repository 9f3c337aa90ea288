//! The linear model that `infra/safety/train.py` makes.

use super::terms::terms;

/// Each record is a term's CRC-32 and its weight in thousandths, in the order of the CRCs.
const RECORDS: &[[u8; 6]] = include_bytes!("../../data/safety_model.bin").as_chunks().0;
const INTERCEPT: &str = "";

fn weight(term: &str) -> Option<f32> {
    let crc = |[a, b, c, d, ..]: &[u8; 6]| u32::from_le_bytes([*a, *b, *c, *d]);
    let at = RECORDS.binary_search_by_key(&crc32fast::hash(term.as_bytes()), crc).ok()?;
    let [.., low, high] = RECORDS[at];
    Some(f32::from(i16::from_le_bytes([low, high])) / 1000.0)
}

/// The score is above zero for a hazard.
pub(super) fn score(words: &[String]) -> f32 {
    let sum: f32 = terms(words).iter().filter_map(|term| weight(term)).sum();
    weight(INTERCEPT).unwrap_or_default() + sum / (words.len() as f32 + 2.0).sqrt()
}

/// The model has a weight for every common English word, so it serves as a dictionary too.
pub(crate) fn knows(word: &str) -> bool {
    weight(&format!("w{word}")).is_some()
}
