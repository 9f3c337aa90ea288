//! A text as terms to search by, and as features to learn from.
//!
//! Both hold the lexicon's concepts beside the words, so `shaking` is near to `vibration` and to
//! `振动`. A denied phrase keeps none of its words, so `no vibration` is near to none of them.

use belay_learning::Features;
use tantivy::tokenizer::{Language, RawTokenizer, Stemmer, TextAnalyzer};

use super::words::{is_break, is_chinese, is_number};
use super::{AnalyzedText, Assertion, NEED, SOME_LEAK, VAGUE};

pub(super) const STOP_WORDS: [&str; 20] = [
    "a", "an", "and", "are", "at", "be", "for", "from", "has", "in", "is", "it", "of", "on", "or",
    "please", "the", "to", "was", "with",
];
const MAX_TERM_BYTES: usize = 60;

/// Whether one of two sorted sets of terms states a failure that the other denies.
pub(crate) fn contradict(a: &[String], b: &[String]) -> bool {
    let denies = |a: &[String], b: &[String]| {
        let mut denied = a.iter().filter_map(|term| term.strip_prefix("denied:"));
        denied.any(|mode| b.binary_search(&format!("mode:{mode}")).is_ok())
    };
    denies(a, b) || denies(b, a)
}

pub(super) fn stems(words: &[String]) -> Vec<String> {
    let stemmer = TextAnalyzer::builder(RawTokenizer::default());
    let mut stemmer = stemmer.filter(Stemmer::new(Language::English)).build();
    let mut stem = |word: &String| stemmer.token_stream(word).next().map(|it| it.text.clone());
    words.iter().map(|word| stem(word).unwrap_or_default()).collect()
}

impl AnalyzedText<'_> {
    /// Chinese has no spaces, so each pair of characters is a word.
    fn tokens(&self, words: &[String]) -> Vec<String> {
        // None stands for a break or a negated phrase, so that no pair is made across it.
        let is_word = |word: &&str| !is_break(word) && !word.is_empty();
        let mut words: Vec<_> =
            words.iter().map(|word| Some(word.as_str()).filter(is_word)).collect();
        for mention in
            self.symptoms.iter().filter(|mention| mention.assertion != Assertion::Affirmed)
        {
            words[mention.from..mention.span.end].fill(None);
        }
        let chinese = |at: usize| words.get(at).copied()?.filter(|it| it.starts_with(is_chinese));
        let token = |at: usize| match (chinese(at), chinese(at + 1)) {
            (Some(first), Some(second)) => Some(format!("{first}{second}")),
            (Some(_), None) if at > 0 && chinese(at - 1).is_some() => None,
            _ => words[at].filter(|word| !is_number(word)).map(str::to_owned),
        };
        (0..words.len()).filter_map(token).collect()
    }

    fn concepts(&self, lists: &[&str]) -> Vec<String> {
        let symptoms = self.symptoms.iter().map(|mention| {
            let is_leak = ["ELF", "ELP", "ELU"].contains(&mention.code);
            let kind = if mention.assertion == Assertion::Affirmed { "mode" } else { "denied" };
            format!("{kind}:{}", if is_leak { SOME_LEAK } else { mention.code })
        });
        let others = lists.iter().flat_map(|list| {
            self.affirmed(list).into_iter().map(move |mention| format!("{list}:{}", mention.code))
        });
        symptoms.chain(others).map(|concept| concept.replace(' ', "_")).collect()
    }

    /// Returns the text's search terms, sorted and with no repeats.
    pub fn terms(&self) -> Vec<String> {
        let mut tokens = self.tokens(&self.words);
        tokens
            .retain(|token| !STOP_WORDS.contains(&token.as_str()) && token.len() <= MAX_TERM_BYTES);
        let mut concepts = self.concepts(&["class", "part"]);
        concepts.retain(|concept| !concept.ends_with(VAGUE) && !concept.ends_with(NEED));
        let mut terms: Vec<_> = stems(&tokens).into_iter().chain(concepts).collect();
        terms.sort();
        terms.dedup();
        terms
    }

    pub fn features(&self) -> Features {
        let mut tags = self.concepts(&["mechanism", "class", "activity", "routine"]);
        let first =
            tags.first().filter(|_| !self.symptoms.is_empty()).map(|tag| format!("first {tag}"));
        let mut spellings = vec![self.tokens(&self.words), self.tokens(&self.typed)];
        let is_negative = spellings[0].iter().any(|word| word == "no" || word == "not");
        tags.extend(first.into_iter().chain(is_negative.then(|| "negative".to_owned())));
        spellings.dedup();
        Features::new(&spellings, &tags)
    }
}
