//! Reads what fitters write: which phrases of the lexicon a text has, and whether it means them.

mod item;
mod language;
mod markup;
mod phrases;
mod spelling;
mod stance;
mod terms;
mod vocabulary;
mod words;

use std::ops::Range;

pub(crate) use item::ItemName;
pub(crate) use language::Readability;
pub(crate) use markup::{rich_text, without_markup};
pub(crate) use stance::{Hit, Stance};
pub(crate) use terms::contradict;
pub(crate) use vocabulary::{Vocabulary, read_table, rows};
pub(crate) use words::is_chinese;

use stance::Clauses;

/// The lexicon's code for a leak whose medium is still to be worked out.
pub(crate) const SOME_LEAK: &str = "LEAK";
/// For words that say only that something is wrong.
pub(crate) const VAGUE: &str = "UNK";
/// For words that say only that work is wanted.
pub(crate) const NEED: &str = "NEED";
const PARTING: [&str; 11] =
    ["after", "and", "at", "for", "from", "in", "near", "of", "on", "to", "和"];

pub(crate) struct Text<'a> {
    vocabulary: &'a Vocabulary,
    /// Spelt out and mended.
    words: Vec<String>,
    /// The same as they were typed. Where one became several, the others are empty.
    typed: Vec<String>,
    /// The phrases of failure modes, those denied included.
    pub symptoms: Vec<Hit<'a>>,
    /// Such as `not dispensing`, which no phrase has.
    pub lacks: Vec<Range<usize>>,
}

impl<'a> Text<'a> {
    fn new(vocabulary: &'a Vocabulary, words: Vec<String>, typed: Vec<String>) -> Self {
        let clauses = Clauses { phrases: &vocabulary.phrases, words: &words };
        let symptoms = clauses.find("mode");
        Self { vocabulary, lacks: clauses.lacks(&symptoms), symptoms, words, typed }
    }

    /// One list's phrases that the text means, in the order that they come.
    pub fn stated(&self, list: &str) -> Vec<Hit<'a>> {
        let mut hits = Clauses { phrases: &self.vocabulary.phrases, words: &self.words }.find(list);
        let can_be_denied = !["class", "part", "medium", "accessory"].contains(&list);
        hits.retain(|hit| hit.stance == Stance::Stated || !can_be_denied);
        hits
    }

    /// Whether the words on either side of these may belong to one name, as in `pump inlet valve`.
    pub fn is_within_a_name(&self, between: Range<usize>) -> bool {
        let room = if self.words[between.clone()].iter().all(|it| it.starts_with(is_chinese)) {
            4
        } else {
            2
        };
        let is_symptom = self.symptoms.iter().any(|hit| between.contains(&hit.span.start));
        let parts = |word: &String| words::is_break(word) || PARTING.contains(&word.as_str());
        between.len() <= room && !is_symptom && !self.words[between].iter().any(parts)
    }

    pub fn quote(&self, span: &Range<usize>) -> String {
        let words = &self.words[span.clone()];
        words.join(if words.iter().all(|word| word.starts_with(is_chinese)) { "" } else { " " })
    }
}
