//! The phrases of the lexicon, in one trie for each list. `data/lexicon.tsv` explains their form.

use std::collections::HashMap;
use std::ops::Range;

use super::words::{is_break, is_chinese, is_number, words};

/// The code of a harmless phrase that contains an alarming one, such as `fire extinguisher`.
const MASKS: &str = "-";
const GAP: &str = "..";
const NUMBER: &str = "#";
/// A gap is two words, or four Chinese characters.
const GAP_ROOM: usize = 4;
const NOT_IN_A_GAP: [&str; 9] = ["no", "not", "and", "but", "for", "不", "无", "未", "没"];

/// A phrase of the lexicon that was found in a text.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Match<'a> {
    pub code: &'a str,
    pub span: Range<usize>,
}

impl Match<'_> {
    pub fn is_masking(&self) -> bool {
        self.code == MASKS
    }
}

#[derive(Default)]
struct Node {
    next: HashMap<String, usize>,
    /// The code of the phrase that ends at this node.
    code: Option<String>,
}

/// The tries of all the lexicon's lists.
#[derive(Default)]
pub(crate) struct Phrases {
    roots: HashMap<String, usize>,
    nodes: Vec<Node>,
    sets: HashMap<String, String>,
}

impl Phrases {
    /// Adds phrases to a list, and gives each of their words to `note`. A phrase that was there
    /// already gets the new code.
    pub fn add(&mut self, list: &str, code: &str, phrases: &str, note: &mut dyn FnMut(&str)) {
        if list == "set" {
            self.sets.insert(format!("${code}"), phrases.to_owned());
            return;
        }
        let root = *self.roots.entry(list.to_owned()).or_insert_with(|| {
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        });
        for phrase in phrases.split(',') {
            let mut ends = vec![root];
            for slot in phrase.split_whitespace() {
                let choices = self.choices(slot);
                choices.iter().flatten().for_each(|word| note(word));
                let paths = ends.iter().flat_map(|end| choices.iter().map(move |it| (*end, it)));
                ends = paths.map(|(end, choice)| self.extend(end, choice)).collect();
            }
            for end in ends.into_iter().filter(|end| *end != root) {
                self.nodes[end].code = Some(code.to_owned());
            }
        }
    }

    fn choices(&self, slot: &str) -> Vec<Vec<String>> {
        let choices = slot.split('|').flat_map(|choice| match self.sets.get(choice) {
            Some(set) => self.choices(set),
            None if choice == GAP || choice == NUMBER => vec![vec![choice.to_owned()]],
            None => match choice.strip_suffix('~') {
                Some(verb) => inflections(verb).iter().map(|form| words(form)).collect(),
                None => vec![words(choice)],
            },
        });
        choices.collect()
    }

    fn extend(&mut self, from: usize, words: &[String]) -> usize {
        words.iter().fold(from, |node, word| {
            let fresh = self.nodes.len();
            let next = *self.nodes[node].next.entry(word.clone()).or_insert(fresh);
            self.nodes.resize_with(fresh.max(next + 1), Node::default);
            next
        })
    }

    /// Returns the list's longest phrase that starts at that word.
    pub fn at(&self, list: &str, words: &[String], start: usize) -> Option<Match<'_>> {
        let root = *self.roots.get(list)?;
        let (end, code) = self.walk(root, words, start, Some(root))?;
        Some(Match { code, span: start..end })
    }

    /// Returns the list's phrases in the text, in order, including those that only hide others.
    pub fn find(&self, list: &str, words: &[String]) -> Vec<Match<'_>> {
        let mut found = Vec::new();
        let mut at = 0;
        while at < words.len() {
            let here = self.at(list, words, at);
            at = here.as_ref().map_or(at + 1, |phrase| phrase.span.end);
            found.extend(here);
        }
        found
    }

    /// Gaps are tried only if the list's `root` is given, since none may swallow another phrase.
    fn walk(
        &self,
        node: usize,
        words: &[String],
        at: usize,
        root: Option<usize>,
    ) -> Option<(usize, &str)> {
        let Node { next, code } = &self.nodes[node];
        let mut ends: Vec<_> = code.iter().map(|code| (at, code.as_str())).collect();
        if let (Some(after_gap), Some(list)) = (next.get(GAP), root) {
            let mut resume = at;
            let mut room = GAP_ROOM;
            ends.extend(self.walk(*after_gap, words, resume, root));
            while let Some(word) = words.get(resume)
                && let Some(left) = room.checked_sub(2 - usize::from(word.starts_with(is_chinese)))
                && !is_break(word)
                && !NOT_IN_A_GAP.contains(&word.as_str())
                && self.walk(list, words, resume, None).is_none()
            {
                resume += 1;
                room = left;
                ends.extend(self.walk(*after_gap, words, resume, root));
            }
        }
        if let Some(word) = words.get(at) {
            let steps = [next.get(word), next.get(NUMBER).filter(|_| is_number(word))];
            ends.extend(steps.into_iter().filter_map(|to| self.walk(*to?, words, at + 1, root)));
        }
        // `max_by_key` takes the last of equals, so a phrase as written beats one with a gap.
        ends.into_iter().max_by_key(|(end, _)| *end)
    }
}

fn inflections(verb: &str) -> Vec<String> {
    let is_vowel = |c: &char| "aeiou".contains(*c);
    let letters: Vec<_> = verb.chars().collect();
    let stem = match letters[..] {
        [.., 'e'] => verb[..verb.len() - 1].to_owned(),
        // One short syllable doubles its last letter, as in `tripped`.
        [.., vowel, last]
            if is_vowel(&vowel)
                && !"wxy".contains(last)
                && letters.iter().copied().filter(is_vowel).count() == 1 =>
        {
            format!("{verb}{last}")
        }
        _ => verb.to_owned(),
    };
    let plural = if verb.ends_with(['s', 'x', 'h']) { "es" } else { "s" };
    vec![verb.to_owned(), format!("{verb}{plural}"), format!("{stem}ed"), format!("{stem}ing")]
}
