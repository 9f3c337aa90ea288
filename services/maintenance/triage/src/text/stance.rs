//! Whether a text states a phrase, denies it, or only asks that it be looked for.

use std::ops::Range;

use super::phrases::Phrases;
use super::words::{PAUSE, STOP, is_break, is_chinese, is_number};

/// How far a wide denial reaches past other words: two of them, or four Chinese characters.
const REACH: usize = 4;
const LOOKING: [&str; 9] =
    ["check", "inspect", "test", "look", "monitor", "examin", "survey", "watch", "ndt"];
const JOINING: [&str; 7] = ["or", "nor", "and", "或", "和", "及", "与"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stance {
    Stated,
    Denied,
    Sought,
}

#[derive(Clone, Debug)]
pub(crate) struct Hit<'a> {
    pub code: &'a str,
    pub span: Range<usize>,
    pub stance: Stance,
    /// Where the words that deny it, or ask for it, begin.
    pub from: usize,
}

pub(super) struct Clauses<'a, 'w> {
    pub phrases: &'a Phrases,
    pub words: &'w [String],
}

impl<'a> Clauses<'a, '_> {
    pub fn find(&self, list: &str) -> Vec<Hit<'a>> {
        let mut hits: Vec<Hit> = Vec::new();
        for found in self.phrases.find(list, self.words).into_iter().filter(|it| !it.is_hiding()) {
            // A missed hazard costs more than a false alarm, so only a plain denial cancels one.
            let is_noun = list != "safety" && self.is_noun(&found.span);
            let (stance, from) = self
                .before(&found.span, is_noun, hits.last())
                .or_else(|| self.after(&found.span).filter(|_| list != "safety"))
                .unwrap_or((Stance::Stated, found.span.start));
            hits.push(Hit { code: found.code, span: found.span, stance, from });
        }
        hits
    }

    fn is_noun(&self, span: &Range<usize>) -> bool {
        span.clone().any(|at| self.phrases.at("noun", self.words, at).is_some())
    }

    /// The longest phrase of a list that lies in `within` and ends where it does.
    fn ending(&self, list: &str, within: Range<usize>) -> Option<(&'a str, usize)> {
        let words = &self.words[..within.end];
        let starts = within.start.max(within.end.saturating_sub(4))..within.end;
        let mut found = starts.filter_map(|start| self.phrases.at(list, words, start));
        found.find(|it| it.span.end == within.end).map(|it| (it.code, it.span.start))
    }

    /// Reads back from the phrase. A denial that is part of the last one, as in `no power`, is used up.
    fn before(
        &self,
        span: &Range<usize>,
        is_noun: bool,
        previous: Option<&Hit>,
    ) -> Option<(Stance, usize)> {
        // In `no abnormal bearing noise`, the first phrase only qualifies the second.
        let only_qualifies = |hit: &Hit| {
            self.ending("filler", hit.span.clone()).is_some_and(|it| it.1 == hit.span.start)
        };
        let floor =
            previous.map_or(0, |hit| if only_qualifies(hit) { hit.from } else { hit.span.end });
        let mut at = span.start;
        let mut passed = 0;
        while at > floor {
            match (self.ending("seeking", floor..at), self.ending("denial", floor..at)) {
                (Some(("open", from)), _) => return Some((Stance::Sought, from)),
                (Some((_, from)), _) if self.is_looking(from) => {
                    return Some((Stance::Sought, from));
                }
                (_, Some((reach, from))) if passed == 0 || (reach == "wide" && is_noun) => {
                    return Some((Stance::Denied, from));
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
        let shared = previous.filter(|hit| {
            hit.from < hit.span.start && hit.span.end == floor && (passed == 0 || is_joined)
        });
        shared.filter(|_| is_noun || is_joined).map(|hit| (hit.stance, hit.from))
    }

    /// As after `cracks` in `no leaks, cracks or damage`.
    fn list_goes_on(&self, end: usize) -> bool {
        let rest = self.words[end..].iter().take(4).take_while(|word| *word != STOP);
        rest.into_iter().any(|word| ["or", "nor", "或"].contains(&word.as_str()))
    }

    fn is_looking(&self, end: usize) -> bool {
        let mut clause = self.words[..end].iter().rev().take_while(|word| !is_break(word));
        clause.any(|word| LOOKING.iter().any(|verb| word.starts_with(verb)))
    }

    /// As in `vibration is normal`, where the verdict ends its clause.
    fn after(&self, span: &Range<usize>) -> Option<(Stance, usize)> {
        let mut at = span.end;
        loop {
            if let Some(verdict) = self.phrases.at("denied", self.words, at) {
                let next = self.words.get(verdict.span.end);
                let is_last =
                    next.is_none_or(|word| is_break(word) || word == "and" || word == "but");
                return (is_last && self.is_noun(span)).then_some((Stance::Denied, span.start));
            }
            at = self.phrases.at("filler", self.words, at)?.span.end;
        }
    }

    /// Where the text says that something is not done, is not there or keeps happening, in words that
    /// no phrase has.
    pub fn lacks(&self, symptoms: &[Hit]) -> Vec<Range<usize>> {
        let is_taken = |at| symptoms.iter().any(|hit| (hit.from..hit.span.end).contains(&at));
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
