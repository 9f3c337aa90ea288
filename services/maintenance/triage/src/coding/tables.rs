//! The code tables: those of `data/codes.tsv`, or the plant's own in their place.
//!
//! The lexicon uses the built-in codes. A plant's code stands for one by having the same code, or
//! by naming it under `like`.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::rows;

/// The report's fields, and the lists that their codes come from.
pub(crate) const FIELDS: [(&str, &str); 6] = [
    ("equipment_class", "class"),
    ("failure_mode", "mode"),
    ("mechanism", "mechanism"),
    ("cause", "cause"),
    ("detection_method", "detection"),
    ("activity", "activity"),
];
const OTHER: &str = "OTH";
const SUIT_EVERY_CLASS: [&str; 2] = [OTHER, "UNK"];

/// A code as a report shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "FailureCode")]
pub struct Code {
    /// The code, such as `VIB`.
    pub code: String,
    /// Its name in the code tables.
    pub name: String,
}

/// One row of the code tables.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub list: &'static str,
    pub code: String,
    pub name: String,
    pub chinese_name: String,
    /// A class lists the modes that suit it, or none if all do. A mode lists those to use where it
    /// does not suit.
    modes: Vec<String>,
    like: Vec<String>,
}

impl From<&Entry> for Code {
    fn from(entry: &Entry) -> Self {
        Self { code: entry.code.clone(), name: entry.name.clone() }
    }
}

impl Entry {
    /// Checks a row of the plant's own tables.
    pub fn new(
        list: &str,
        code: String,
        name: String,
        chinese_name: String,
        modes: &str,
        like: &str,
    ) -> Result<Self> {
        let is_named = |name: &str| name.eq_ignore_ascii_case(list);
        let known = FIELDS.into_iter().find(|(field, list)| is_named(field) || is_named(list));
        let choices = || FIELDS.map(|(_, list)| list).join(", ");
        let (_, list) = known.with_context(|| format!("`{list}` is no list; use {}", choices()))?;
        let modes = codes_in(modes);
        let like = codes_in(like);
        for code in &like {
            let is_built_in = built_in().any(|entry| entry.is(list, code));
            ensure!(is_built_in, "`like` must name built-in codes, and there is no {list} {code}");
        }
        Ok(Self { list, code, name, chinese_name, modes, like })
    }

    pub fn is(&self, list: &str, code: &str) -> bool {
        self.list == list && self.code == code
    }

    pub fn stands_for(&self, code: &str) -> bool {
        self.code == code || self.like.iter().any(|like| like == code)
    }

    pub fn stands_for_any(&self, codes: &[&str]) -> bool {
        codes.iter().any(|code| self.stands_for(code))
    }
}

fn codes_in(cell: &str) -> Vec<String> {
    cell.split([' ', ',', ';']).filter(|code| !code.is_empty()).map(str::to_owned).collect()
}

fn built_in() -> impl Iterator<Item = Entry> {
    rows(include_str!("../../data/codes.tsv")).map(|row| Entry {
        list: row[0],
        code: row[1].to_owned(),
        name: row[2].to_owned(),
        chinese_name: row[3].to_owned(),
        modes: codes_in(row.get(4).unwrap_or(&"")),
        like: Vec::new(),
    })
}

/// The codes that this plant uses, in all six lists.
pub(crate) struct CodeTables {
    entries: Vec<Entry>,
    built_in: Vec<Entry>,
}

impl CodeTables {
    /// A list of which the plant has any row is replaced whole.
    pub fn with(own: Vec<Entry>) -> Self {
        let kept = built_in().filter(|entry| own.iter().all(|other| other.list != entry.list));
        Self { entries: kept.chain(own.clone()).collect(), built_in: built_in().collect() }
    }

    pub fn list(&self, list: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.list == list)
    }

    /// Returns the plant's entry for one of the lexicon's codes.
    pub fn resolve(&self, list: &str, code: &str) -> Option<&Entry> {
        let exact = self.list(list).find(|entry| entry.code == code);
        exact.or_else(|| self.list(list).find(|entry| entry.stands_for(code)))
    }

    /// Finds an entry by its code or its name, as a person would write it.
    pub fn named(&self, list: &str, written: &str) -> Option<&Entry> {
        let letters = |name: &str| name.to_lowercase().replace([' ', '-', '/'], "");
        let written = Some(letters(written)).filter(|letters| !letters.is_empty())?;
        self.list(list).find(|entry| {
            [&entry.code, &entry.name, &entry.chinese_name].iter().any(|it| letters(it) == written)
        })
    }

    pub fn suits(&self, class: &Entry, mode: &Entry) -> bool {
        let is_built_in = |entry: &Entry| {
            self.built_in.iter().any(|it| it.list == entry.list && entry.stands_for(&it.code))
        };
        // A built-in class cannot know of a mode that only the plant has.
        let is_beyond_it =
            !is_built_in(mode) && self.built_in.iter().any(|it| it.modes == class.modes);
        class.modes.is_empty()
            || is_beyond_it
            || mode.stands_for_any(&SUIT_EVERY_CLASS)
            || class.modes.iter().any(|code| mode.stands_for(code))
    }

    /// Returns the mode itself if it suits the class, or else the nearest one that does.
    pub fn suiting(&self, class: Option<&Entry>, mode: &str) -> Option<&Entry> {
        let own = self.resolve("mode", mode);
        let is_it =
            |it: &&Entry| it.is("mode", mode) || own.is_some_and(|own| own.like.contains(&it.code));
        let instead = self.built_in.iter().filter(is_it).flat_map(|entry| &entry.modes);
        let choices = [mode].into_iter().chain(instead.map(String::as_str)).chain([OTHER]);
        let mut choices = choices.filter_map(|code| self.resolve("mode", code));
        choices.find(|mode| class.is_none_or(|class| self.suits(class, mode)))
    }
}
