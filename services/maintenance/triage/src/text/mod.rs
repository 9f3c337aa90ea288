//! Analyses what fitters write: which phrases of the lexicon a text has, and whether it affirms
//! them.

mod assertion;
mod item;
mod language;
mod markup;
mod phrases;
mod spelling;
mod terms;
mod vocabulary;
mod words;

use std::ops::Range;

pub(crate) use assertion::{Assertion, Mention};
pub use item::Item;
pub(crate) use item::ItemName;
pub(crate) use language::Readability;
pub(crate) use markup::{rich_text, without_markup};
pub(crate) use terms::contradict;
pub(crate) use vocabulary::{Vocabulary, rows};
pub(crate) use words::is_chinese;

use assertion::Clauses;

/// The lexicon's code for a leak whose medium is still to be worked out.
pub(crate) const SOME_LEAK: &str = "LEAK";
/// The lexicon's code for words that say only that something is wrong.
pub(crate) const VAGUE: &str = "UNK";
/// The lexicon's code for words that say only that work is wanted.
pub(crate) const NEED: &str = "NEED";
const NAME_BREAKS: [&str; 11] =
    ["after", "and", "at", "for", "from", "in", "near", "of", "on", "to", "和"];

/// A text's words, and the symptoms that they mention.
pub(crate) struct AnalyzedText<'a> {
    vocabulary: &'a Vocabulary,
    /// The words, with abbreviations expanded and typos corrected.
    words: Vec<String>,
    /// The same words as they were typed. Where one became several, the others are empty.
    typed: Vec<String>,
    /// The mentions of failure modes, including negated ones.
    pub symptoms: Vec<Mention<'a>>,
    /// The spans that say that something does not work, in words that the lexicon lacks, such as
    /// `not dispensing`.
    pub malfunctions: Vec<Range<usize>>,
}

impl<'a> AnalyzedText<'a> {
    fn new(vocabulary: &'a Vocabulary, words: Vec<String>, typed: Vec<String>) -> Self {
        let clauses = Clauses { phrases: &vocabulary.phrases, words: &words };
        let symptoms = clauses.find("mode");
        Self { vocabulary, malfunctions: clauses.malfunctions(&symptoms), symptoms, words, typed }
    }

    /// Returns the phrases of one list that the text affirms, in order.
    pub fn affirmed(&self, list: &str) -> Vec<Mention<'a>> {
        let mut mentions =
            Clauses { phrases: &self.vocabulary.phrases, words: &self.words }.find(list);
        let can_be_denied = !["class", "part", "medium", "accessory"].contains(&list);
        mentions.retain(|mention| mention.assertion == Assertion::Affirmed || !can_be_denied);
        mentions
    }

    /// Whether the words on either side of these may belong to one name, as in `pump inlet valve`.
    pub fn is_within_a_name(&self, between: Range<usize>) -> bool {
        let room = if self.words[between.clone()].iter().all(|it| it.starts_with(is_chinese)) {
            4
        } else {
            2
        };
        let is_symptom = self.symptoms.iter().any(|mention| between.contains(&mention.span.start));
        let parts = |word: &String| words::is_break(word) || NAME_BREAKS.contains(&word.as_str());
        between.len() <= room && !is_symptom && !self.words[between].iter().any(parts)
    }

    pub fn quote(&self, span: &Range<usize>) -> String {
        let words = &self.words[span.clone()];
        words.join(if words.iter().all(|word| word.starts_with(is_chinese)) { "" } else { " " })
    }
}
