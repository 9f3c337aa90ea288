//! Corrects words that were mistyped, run together, or cut off at the end of a short field.

use std::collections::{HashMap, HashSet};

/// Nothing is corrected to a shorter word, since it would be too near to too many others.
const MIN_CORRECTED: usize = 5;
const MIN_CUT: usize = 3;
/// These long words decide whether `fire` is an alarm, and fitters spell them in many ways.
const OFTEN_MISSPELT: [&str; 2] = ["extinguisher", "suppression"];

/// Corrects spelling to the words of the lexicon.
#[derive(Default)]
pub(crate) struct Speller {
    known: HashSet<String>,
    /// The words that a typo may be corrected to, by their first letter, in the lexicon's order.
    targets: HashMap<u8, Vec<String>>,
    is_target: HashSet<String>,
}

impl Speller {
    pub fn learn(&mut self, word: &str, is_target: bool) {
        if !self.known.contains(word) {
            self.known.insert(word.to_owned());
        }
        if is_target && is_plain(word) && !self.is_target.contains(word) {
            self.is_target.insert(word.to_owned());
            self.targets.entry(word.as_bytes()[0]).or_default().push(word.to_owned());
        }
    }

    pub fn knows(&self, word: &str) -> bool {
        self.known.contains(word)
    }

    /// Returns the corrected words, or None if the word is best left as it is.
    pub fn correct(&self, word: &str, may_be_cut: bool) -> Option<Vec<String>> {
        if !is_plain(word) || word.len() > 30 || self.known.contains(word) {
            return None;
        }
        let mut targets = self.targets.get(&word.as_bytes()[0]).into_iter().flatten();
        let is_cut = |target: &&String| may_be_cut && target.starts_with(word);
        let is_mangled = |long: &&str| {
            word.len() + 3 >= long.len()
                && word.starts_with(&long[..2])
                && strsim::osa_distance(word, long) <= long.len() / 4
        };
        let whole = (targets.clone().find(is_cut).or_else(|| targets.find(|it| is_typo(word, it))))
            .map(String::as_str)
            .or_else(|| OFTEN_MISSPELT.into_iter().find(is_mangled));
        whole.map(|whole| vec![whole.to_owned()]).or_else(|| self.split(word))
    }

    /// Exports drop the slash or line break between two words, as in `wornloose`.
    fn split(&self, word: &str) -> Option<Vec<String>> {
        let mut halves = (3..=word.len().saturating_sub(4)).rev().map(|at| word.split_at(at));
        let (first, second) = halves.find(|(first, second)| {
            let is_past_or_ongoing = first.ends_with("ed") || first.ends_with("ing");
            let stands_alone = first.len() >= 7 && is_past_or_ongoing;
            let is_word = first.len() > 3 || ["oil", "air", "not"].contains(first);
            is_word
                && self.is_target.contains(*first)
                && (stands_alone || self.known.contains(*second))
        })?;
        Some(vec![first.to_owned(), second.to_owned()])
    }
}

fn is_plain(word: &str) -> bool {
    word.len() >= MIN_CUT && word.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// Whether the words differ by one typo, of a kind that seldom makes another real word.
fn is_typo(typed: &str, meant: &str) -> bool {
    if meant.len() < MIN_CORRECTED || typed.len().abs_diff(meant.len()) > 1 {
        return false;
    }
    let a = typed.as_bytes();
    let b = meant.as_bytes();
    let at = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let is_vowel = |letter: u8| b"aeiou".contains(&letter);
    let is_long = meant.len() >= 8;
    match (&a[at..], &b[at..]) {
        ([x, y, rest @ ..], [p, q, same @ ..]) if (x, y) == (q, p) && rest == same => true,
        // The last letter tells `tripper` from `tripped`.
        ([x, rest @ ..], [p, same @ ..]) if rest == same => {
            !rest.is_empty() && (is_long || (is_vowel(*x) && is_vowel(*p) && meant.len() > 5))
        }
        (rest, [_, same @ ..]) if rest == same => {
            let is_telling = typed.len() >= MIN_CORRECTED || is_vowel(b[at]);
            is_telling && (!rest.is_empty() || is_long)
        }
        ([x, rest @ ..], same) if rest == same => {
            !rest.is_empty() && (is_long || is_vowel(*x) || a[at - 1] == *x)
        }
        _ => false,
    }
}
