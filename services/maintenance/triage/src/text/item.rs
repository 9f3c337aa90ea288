//! Which item a ticket is about, so that a broken seat is not taken for a broken hose.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::AnalyzedText;
use super::terms::{STOP_WORDS, stems};
use super::words::{is_break, is_chinese, is_number};

/// The words of these lists say what happened or what to do, and so are no part of an item's name.
const OTHER_LISTS: [&str; 10] = [
    "mode",
    "mechanism",
    "cause",
    "detection",
    "activity",
    "routine",
    "extent",
    "medium",
    "filler",
    "chatter",
];
const CLASS: &str = "class:";
const PART: &str = "part:";
/// The item is named early, and what follows only adds stray words.
const MAX_WORDS: usize = 64;

/// The words of a ticket that name the item which it is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ItemName {
    /// These are stems, with the lexicon's concepts in place of the words that they stand for.
    words: BTreeSet<String>,
    /// The words just before a part, such as `boom` in `boom cylinder`.
    qualifiers: BTreeSet<String>,
    /// Each is an axis and a place on it, such as `side:left` or `number:2`.
    positions: BTreeSet<String>,
}

/// The part or the equipment that an order is mainly about, by which orders are counted together.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    /// The order's own words for it.
    pub name: String,
    /// These are equal for all the spellings of one item.
    pub terms: Vec<String>,
}

/// The term that each word stands for, if it names an item, and where that term's phrase ends.
struct Naming {
    named: Vec<Option<String>>,
    ends: Vec<usize>,
}

impl AnalyzedText<'_> {
    pub fn item_name(&self) -> ItemName {
        ItemName::of(&self.naming().named)
    }

    /// Returns the first known part with the word before it, or else the end of the first name.
    pub fn main_item(&self) -> Option<Item> {
        let Naming { named, ends } = self.naming();
        let term = |at: usize| named.get(at)?.as_ref().filter(|it| !it.starts_with("position:"));
        let is_hanzi = |at: usize| self.words[at].starts_with(is_chinese);
        let part = (0..named.len()).find(|at| term(*at).is_some_and(|it| it.starts_with(PART)));
        let starts: Vec<_> = match part {
            Some(at) => {
                let is_plain = |at: &usize| term(*at).is_some_and(|it| !it.contains(':'));
                let qualifier = at.checked_sub(1).filter(|at| is_plain(at) && !is_hanzi(*at));
                qualifier.into_iter().chain([at]).collect()
            }
            None => {
                let first = (0..named.len()).find(|at| term(*at).is_some())?;
                let next = |at: &usize| Some(ends[*at]).filter(|next| term(*next).is_some());
                let run = Vec::from_iter(std::iter::successors(Some(first), next));
                run[run.len().saturating_sub(if is_hanzi(first) { 4 } else { 2 })..].to_vec()
            }
        };
        let span: Range<usize> = *starts.first()?..ends[*starts.last()?];
        let terms = starts.into_iter().filter_map(term).cloned().collect();
        Some(Item { name: self.quote(&span), terms })
    }

    fn naming(&self) -> Naming {
        let words = &self.words[..self.words.len().min(MAX_WORDS)];
        let find = |list| {
            self.vocabulary.phrases.find(list, words).into_iter().filter(|it| !it.is_masking())
        };
        let mut named = Vec::from_iter(stems(words).into_iter().map(Some));
        let mut ends = Vec::from_iter(1..=named.len());
        for (name, word) in named.iter_mut().zip(words) {
            let is_short = word.chars().count() == 1 && !word.starts_with(is_chinese);
            let is_adverb = word.ends_with("ly") && word != "assembly" && word != "supply";
            if is_short || is_adverb || is_number(word) || STOP_WORDS.contains(&word.as_str()) {
                *name = None;
            }
        }
        for found in OTHER_LISTS.into_iter().flat_map(find) {
            named[found.span].fill(None);
        }
        // The phrase for a fault may hold its item, as in `light out`, so these come afterwards.
        for list in ["accessory", "class", "part", "position"] {
            for found in find(list) {
                let is_grouped = list == "accessory" || (list == "class" && found.code == "PI");
                let name = match is_grouped {
                    true => stems(&words[found.span.clone()]).concat(),
                    false => format!("{list}:{}", found.code),
                };
                named[found.span.clone()].fill(None);
                named[found.span.start] = Some(name);
                ends[found.span.start] = found.span.end;
            }
        }
        for found in find("numbered") {
            let mut numbers = found.span.filter(|at| is_number(&words[*at]));
            if let Some(at) = numbers.next() {
                named[at] = Some(format!("position:number:{}", words[at].trim_start_matches('0')));
            }
        }
        for found in find("aside") {
            let start = found.span.start;
            let clause = words[start..].iter().take_while(|word| !is_break(word)).count();
            if named[..start].iter().any(Option::is_some) {
                named[start..start + clause].fill(None);
            }
        }
        Naming { named, ends }
    }
}

impl ItemName {
    fn of(named: &[Option<String>]) -> Self {
        let mut item = Self::default();
        for (at, name) in named.iter().enumerate() {
            let Some(name) = name else { continue };
            if let Some(position) = name.strip_prefix("position:") {
                item.positions.insert(position.to_owned());
                continue;
            }
            let before = named[..at].last().and_then(Option::as_ref);
            let qualifier = before.filter(|word| name.starts_with(PART) && !word.contains(':'));
            item.qualifiers.extend(qualifier.cloned());
            item.words.insert(name.clone());
        }
        item
    }

    /// Whether both name one item. One name may be fuller than the other, but they must not differ.
    pub fn is_same(&self, other: &Self) -> bool {
        let differ =
            |a: &BTreeSet<String>, b: &BTreeSet<String>| !a.is_subset(b) && !b.is_subset(a);
        let is_elsewhere =
            self.positions.iter().filter_map(|it| it.split_once(':')).any(|(axis, _)| {
                differ(&starting(&self.positions, axis), &starting(&other.positions, axis))
            });
        if is_elsewhere {
            return false;
        }
        let shared: BTreeSet<_> = self.words.intersection(&other.words).cloned().collect();
        let shares_class = !starting(&shared, CLASS).is_empty();
        if !differ(&self.words, &other.words) {
            let mut extra = self.words.symmetric_difference(&other.words);
            let adds_no_part = !extra.any(|word| word.starts_with(PART) || word.starts_with(CLASS));
            return (shares_class && adds_no_part)
                || 2 * shared.len() >= self.words.len().max(other.words.len());
        }
        // Each has stray words, so they must name the same part of the same equipment.
        let parts = starting(&self.words, PART);
        shares_class
            && !parts.is_empty()
            && parts == starting(&other.words, PART)
            && !differ(&self.qualifiers, &other.qualifiers)
    }
}

fn starting(names: &BTreeSet<String>, prefix: &str) -> BTreeSet<String> {
    names.iter().filter(|name| name.starts_with(prefix)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use crate::plant::PlantSettings;
    use crate::text::Vocabulary;

    #[test]
    fn an_orders_main_item_is_its_part_or_its_first_name() {
        let vocabulary = Vocabulary::load(&PlantSettings::default()).unwrap();
        for (text, expected) in [
            ("L/H BUCKET CYL LEAKING.", Some("bucket cylinder")),
            ("FIT BUCKET TOOTH", Some("bucket tooth")),
            ("R/H engine won't start", Some("engine")),
            ("电机轴承异响", Some("轴承")),
            ("oil leak", None),
        ] {
            let item = vocabulary.read(text).main_item();
            assert_eq!(item.as_ref().map(|item| item.name.as_str()), expected, "{text}");
        }
    }

    #[test]
    fn names_may_be_fuller_but_must_not_differ() {
        let vocabulary = Vocabulary::load(&PlantSettings::default()).unwrap();
        let cases = [
            ("Seat broken", "broken seat again", true),
            ("Pump seal leaking", "pump leaks badly at the seal", true),
            ("seal on pump dripping onto plinth", "pump mechanical seal leaking", true),
            ("Pump vibrating after motor change", "feed pump vibration high", true),
            ("泵轴承异响", "pump bearing noisy", true),
            ("L/H boom cyl leaking", "repair oil leak boom cylinder", true),
            ("Seat broken", "Broken grease line on bucket", false),
            ("bucket tooth broken", "Broken grease line on bucket", false),
            ("pump seal leaking", "pump flange leaking", false),
            ("boom cylinder leaking", "stick cylinder leaking", false),
            ("L/H engine overheating", "R/H engine overheating", false),
            ("No 2 fan noisy", "No 3 fan noisy", false),
            ("1号泵漏水", "2号泵漏水", false),
            ("light not working", "radio not working", false),
            ("engine leaking", "engine filter housing leaking", false),
            ("oil leak", "oil leak on the boom", false),
        ];
        let wrong = cases.iter().filter(|(a, b, is_same)| {
            let [a, b] = [a, b].map(|text| vocabulary.read(text).item_name());
            a.is_same(&b) != *is_same || b.is_same(&a) != *is_same
        });
        assert_eq!(Vec::from_iter(wrong.map(|case| case.1)), [""; 0]);
    }
}
