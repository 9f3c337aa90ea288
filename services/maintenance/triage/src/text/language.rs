//! Whether a text is in a language that the lexicon has: English or Chinese.

use super::AnalyzedText;
use super::words::is_chinese;
use crate::safety::model::knows;

/// These are common in other languages, though an English dictionary may have them too.
const FOREIGN_WORDS: [&str; 36] = [
    "aan", "auf", "avec", "dans", "das", "del", "della", "der", "des", "een", "ein", "eine", "est",
    "esta", "het", "inte", "ist", "les", "los", "mit", "nao", "nicht", "nie", "niet", "och", "pas",
    "por", "que", "sur", "tidak", "uma", "una", "und", "une", "von", "yang",
];
const ENDINGS: [&str; 6] = ["s", "es", "d", "ed", "ing", "ly"];
/// Shorter words are mostly abbreviations and tags.
const MIN_WORD_LETTERS: usize = 3;

/// How much of a text is in a known language.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Readability {
    Readable,
    /// A fault that it names can be believed, but the unknown words may tell of one too.
    Partly,
    Unreadable,
}

impl AnalyzedText<'_> {
    pub fn readability(&self) -> Readability {
        let is_known = |word: &str| self.vocabulary.speller.knows(word) || knows(word);
        let mut known = self.words.iter().filter(|word| word.starts_with(is_chinese)).count() / 2;
        let mut unknown = 0;
        let mut looks_foreign = false;
        let words = self.words.iter().filter(|word| !word.starts_with(is_chinese));
        for word in words.filter(|word| word.chars().all(char::is_alphabetic)) {
            let mut stems = ENDINGS.iter().filter_map(|ending| word.strip_suffix(ending));
            if FOREIGN_WORDS.contains(&word.as_str()) || !(word.is_ascii() || is_known(word)) {
                looks_foreign = true;
                unknown += 1;
            } else if word.len() < MIN_WORD_LETTERS {
                continue;
            } else if is_known(word) || stems.any(is_known) {
                known += 1;
            } else {
                unknown += 1;
            }
        }
        match unknown {
            2.. if looks_foreign && unknown >= known => Readability::Unreadable,
            3.. if unknown > 2 * known => Readability::Unreadable,
            2.. if unknown >= known => Readability::Partly,
            _ => Readability::Readable,
        }
    }
}
