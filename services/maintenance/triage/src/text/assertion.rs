//! Decides whether a text affirms a phrase, negates it, or only asks that it be looked for.

use std::ops::Range;

use super::phrases::Phrases;
use super::words::{PAUSE, STOP, is_break, is_chinese, is_number};

/// A wide negation reaches past two other words, or four Chinese characters.
const REACH: usize = 4;
const LOOKING: [&str; 9] =
    ["check", "inspect", "test", "look", "monitor", "examin", "survey", "watch", "ndt"];
const JOINING: [&str; 7] = ["or", "nor", "and", "或", "和", "及", "与"];

/// How a text means a phrase. In `check for leaks`, the leak is hypothetical.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Assertion {
    Affirmed,
    Negated,
    Hypothetical,
}

/// A phrase of the lexicon in a text, and how the text means it.
#[derive(Clone, Debug)]
pub(crate) struct Mention<'a> {
    pub code: &'a str,
    pub span: Range<usize>,
    pub assertion: Assertion,
    /// Where the words that negate the phrase, or ask for it, begin.
    pub from: usize,
}

pub(super) struct Clauses<'a, 'w> {
    pub phrases: &'a Phrases,
    pub words: &'w [String],
}

impl<'a> Clauses<'a, '_> {
    pub fn find(&self, list: &str) -> Vec<Mention<'a>> {
        let mut mentions: Vec<Mention> = Vec::new();
        for found in self.phrases.find(list, self.words).into_iter().filter(|it| !it.is_masking()) {
            // A missed hazard costs more than a false alarm, so only a plain denial cancels one.
            let is_noun = list != "safety" && self.is_noun(&found.span);
            let (assertion, from) = self
                .before(&found.span, is_noun, mentions.last())
                .or_else(|| self.after(&found.span).filter(|_| list != "safety"))
                .unwrap_or((Assertion::Affirmed, found.span.start));
            mentions.push(Mention { code: found.code, span: found.span, assertion, from });
        }
        mentions
    }

    fn is_noun(&self, span: &Range<usize>) -> bool {
        span.clone().any(|at| self.phrases.at("noun", self.words, at).is_some())
    }

    /// Returns the code and the start of the list's longest phrase that lies in `within` and ends
    /// where it does.
    fn ending(&self, list: &str, within: Range<usize>) -> Option<(&'a str, usize)> {
        let words = &self.words[..within.end];
        let starts = within.start.max(within.end.saturating_sub(4))..within.end;
        let mut found = starts.filter_map(|start| self.phrases.at(list, words, start));
        found.find(|it| it.span.end == within.end).map(|it| (it.code, it.span.start))
    }

    /// Looks for a cue before the phrase. A negation that is part of the previous phrase, as in `no
    /// power`, does not count again.
    fn before(
        &self,
        span: &Range<usize>,
        is_noun: bool,
        previous: Option<&Mention>,
    ) -> Option<(Assertion, usize)> {
        // In `no abnormal bearing noise`, the first phrase only qualifies the second.
        let only_qualifies = |mention: &Mention| {
            self.ending("filler", mention.span.clone()).is_some_and(|it| it.1 == mention.span.start)
        };
        let floor = previous.map_or(0, |mention| {
            if only_qualifies(mention) { mention.from } else { mention.span.end }
        });
        let mut at = span.start;
        let mut passed = 0;
        while at > floor {
            match (self.ending("seeking", floor..at), self.ending("denial", floor..at)) {
                (Some(("open", from)), _) => return Some((Assertion::Hypothetical, from)),
                (Some((_, from)), _) if self.is_looking(from) => {
                    return Some((Assertion::Hypothetical, from));
                }
                (_, Some((reach, from))) if passed == 0 || (reach == "wide" && is_noun) => {
                    return Some((Assertion::Negated, from));
                }
                _ => {}
            }
            let word = self.words[at - 1].as_str();
            if let Some((_, from)) = self.ending("filler", floor..at) {
                at = from;
                continue;
            }
            let continues_a_list = match word {
                PAUSE => at - 1 == floor && is_noun && self.list_goes_on(span.end),
                "and" => is_noun,
                _ => JOINING.contains(&word),
            };
            if !continues_a_list {
                passed += if word.starts_with(is_chinese) { 1 } else { 2 };
                let ends_the_reach = ["but", "and", "但"].contains(&word) || is_number(word);
                if is_break(word) || ends_the_reach || passed > REACH || !is_noun {
                    return None;
                }
            }
            at -= 1;
        }
        let is_joined = JOINING.contains(&self.words[floor].as_str());
        let shared = previous.filter(|mention| {
            mention.from < mention.span.start
                && mention.span.end == floor
                && (passed == 0 || is_joined)
        });
        shared.filter(|_| is_noun || is_joined).map(|mention| (mention.assertion, mention.from))
    }

    /// Whether a list goes on after this word, as it does after `cracks` in `no leaks, cracks or
    /// damage`.
    fn list_goes_on(&self, end: usize) -> bool {
        let rest = self.words[end..].iter().take(4).take_while(|word| *word != STOP);
        rest.into_iter().any(|word| ["or", "nor", "或"].contains(&word.as_str()))
    }

    fn is_looking(&self, end: usize) -> bool {
        let mut clause = self.words[..end].iter().rev().take_while(|word| !is_break(word));
        clause.any(|word| LOOKING.iter().any(|verb| word.starts_with(verb)))
    }

    /// Looks for a negation that follows the phrase and ends its clause, as in `vibration is
    /// normal`.
    fn after(&self, span: &Range<usize>) -> Option<(Assertion, usize)> {
        let mut at = span.end;
        loop {
            if let Some(verdict) = self.phrases.at("denied", self.words, at) {
                let next = self.words.get(verdict.span.end);
                let is_last =
                    next.is_none_or(|word| is_break(word) || word == "and" || word == "but");
                return (is_last && self.is_noun(span)).then_some((Assertion::Negated, span.start));
            }
            at = self.phrases.at("filler", self.words, at)?.span.end;
        }
    }

    /// Finds where the text says that something is not done, is not there or keeps happening, in
    /// words that no phrase has.
    pub fn malfunctions(&self, symptoms: &[Mention]) -> Vec<Range<usize>> {
        let is_taken =
            |at| symptoms.iter().any(|mention| (mention.from..mention.span.end).contains(&at));
        let lack = |at: usize| {
            let next = self.words.get(at + 1)?;
            let (end, is_chinese) = match (self.words[at].as_str(), next.as_str()) {
                ("not" | "no" | "keeps", _) => (at + 2, false),
                ("unable", "to") => (at + 3, false),
                ("无", "法") | ("不", "能") => (at + 4, true),
                _ => return None,
            };
            let last = self.words.get(end - 1)?;
            let is_word = is_chinese || (last.len() > 1 && last.chars().all(char::is_alphabetic));
            let is_harmless = self.phrases.at("harmless", self.words, at + 1).is_some();
            let is_order = at > 0 && self.words[at - 1] == "do";
            (is_word && !is_order && (!is_harmless || end > at + 2)).then_some(at..end)
        };
        (0..self.words.len()).filter(|at| !is_taken(*at)).filter_map(lack).collect()
    }
}
