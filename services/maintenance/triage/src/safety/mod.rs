//! The safety gate: whether a ticket tells of an injury, a near miss or an unsafe condition.
//!
//! Invariant: the lexicon's phrases and the built-in model can each stop a ticket, and nothing
//! overrules either. No setting, history or other model plays a part.

pub(crate) mod model;
mod terms;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use belay_protocol::agent::Failure;
use belay_sensors::failures;
use serde::Deserialize;

use crate::text::Vocabulary;

/// A long text would drown one alarming clause, so it is scored this many words at a time.
const WINDOW_WORDS: usize = 24;
/// A shorter sentence, such as `Removed.`, means little without the rest.
const MIN_SENTENCE_WORDS: usize = 3;
const MAX_QUOTED_CHARS: usize = 200;
const SENTENCE_ENDS: [char; 9] = ['.', ';', '!', '?', '\n', '。', '；', '！', '？'];

/// Returns the lexicon's hazards that the texts state, or else the passage that the model finds
/// most hazardous.
pub(crate) fn hazards(texts: &[&str], vocabulary: &Vocabulary) -> Vec<String> {
    let mut phrases = BTreeSet::new();
    for text in texts.iter().map(|text| vocabulary.read(text)) {
        phrases.extend(text.affirmed("safety").iter().map(|mention| text.quote(&mention.span)));
    }
    if !phrases.is_empty() {
        return Vec::from_iter(phrases);
    }
    let scored = texts.iter().flat_map(|text| scored_passages(text));
    let worst = scored.filter(|(score, _)| *score > 0.0).max_by(|a, b| a.0.total_cmp(&b.0));
    Vec::from_iter(
        worst.map(|(_, passage)| passage.trim().chars().take(MAX_QUOTED_CHARS).collect()),
    )
}

/// Scores the whole text, so that a hazard may span sentences, and then each sentence.
fn scored_passages(text: &str) -> Vec<(f32, String)> {
    let sentences = text.split(SENTENCE_ENDS).map(|sentence| (sentence, MIN_SENTENCE_WORDS));
    let mut scored = Vec::new();
    for (passage, min_words) in [(text, 1)].into_iter().chain(sentences) {
        let words = terms::words(passage);
        if words.len() > WINDOW_WORDS {
            let last = words.len() - WINDOW_WORDS;
            let starts = (0..last).step_by(WINDOW_WORDS / 2).chain([last]);
            let windows = starts.map(|start| &words[start..start + WINDOW_WORDS]);
            scored.extend(windows.map(|window| (model::score(window), terms::join(window))));
        } else if words.len() >= min_words {
            scored.push((model::score(&words), passage.to_owned()));
        }
    }
    scored
}

/// The input of `safety_escalation`.
#[derive(Deserialize)]
pub(crate) struct SafetyMatter {
    hazards: Vec<String>,
}

/// Always fails, so that the run waits for a person, whose answer becomes the step's output.
pub(crate) fn escalate(matter: SafetyMatter) -> Result<(), Failure> {
    Err(failures::safety_matter(format!("the ticket speaks of: {}", matter.hazards.join(", "))))
}
