//! The built-in lexicon and code tables, with what the plant adds or replaces.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use belay_records::{Field, Kind, Options, Record};

use super::Text;
use super::phrases::Phrases;
use super::spelling::Speller;
use super::words::Abbreviations;
use crate::coding::{Entry, Tables};
use crate::plant::Plant;
use crate::ticket::as_text;

const LEXICON: &str = include_str!("../../data/lexicon.tsv");
const ABBREVIATIONS: &str = include_str!("../../data/abbreviations.tsv");
/// SAP cuts a short text off at 40 characters, of which the last may be spaces.
const CUT_OFF: std::ops::RangeInclusive<usize> = 38..=40;
/// Misspelt words are mended only to words of these lists.
const MENDED_LISTS: [&str; 6] = ["mode", "mechanism", "class", "medium", "activity", "safety"];

pub(crate) fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split('\t').collect())
}

pub(crate) struct Vocabulary {
    abbreviations: Abbreviations,
    pub(super) speller: Speller,
    pub(super) phrases: Phrases,
    pub tables: Tables,
    /// Changes with anything that would make a text read differently.
    pub fingerprint: String,
}

impl Vocabulary {
    pub fn load(plant: &Plant) -> Result<Self> {
        let mut all = blake3::Hasher::new();
        all.update(LEXICON.as_bytes()).update(ABBREVIATIONS.as_bytes());
        let mut abbreviations = Abbreviations::default();
        let mut speller = Speller::default();
        let mut phrases = Phrases::default();
        let mut add_phrases = |list: &str, code: &str, written: &str| {
            let is_target = MENDED_LISTS.contains(&list);
            phrases.add(list, code, written, &mut |word| speller.learn(word, is_target));
        };
        rows(LEXICON).for_each(|row| add_phrases(row[0], row[1], row[2]));
        for row in rows(ABBREVIATIONS) {
            row[1].split(' ').for_each(|short| _ = abbreviations.add(short, row[0]));
        }

        if let Some(file) = &plant.abbreviations {
            read_table(&plant.folder, file, ["abbreviation", "meaning"], 2, |[short, meaning]| {
                all.update(format!("{short}\t{meaning}\n").as_bytes());
                ensure!(abbreviations.add(&short, &meaning), "`{short}` has no letter or digit");
                Ok(())
            })?;
        }
        let mut own = Vec::new();
        if let Some(file) = &plant.code_tables {
            let columns = ["list", "code", "name", "chinese_name", "modes", "like", "phrases"];
            read_table(&plant.folder, file, columns, 3, |row| {
                all.update(row.join("\t").as_bytes());
                let [list, code, name, chinese_name, modes, like, written] = row;
                let entry = Entry::new(&list, code, name, chinese_name, &modes, &like)?;
                let is_repeat = own.iter().any(|other: &Entry| other.is(entry.list, &entry.code));
                ensure!(!is_repeat, "{list} {} is there twice; remove one", entry.code);
                add_phrases(entry.list, &entry.code, &written.replace(['，', ';', '、'], ","));
                own.push(entry);
                Ok(())
            })?;
        }
        let fingerprint = all.finalize().to_hex()[..12].to_owned();
        Ok(Self { abbreviations, speller, phrases, tables: Tables::with(own), fingerprint })
    }

    pub fn read(&self, text: &str) -> Text<'_> {
        let spelt = self.abbreviations.spell_out(text);
        let is_full =
            CUT_OFF.contains(&text.chars().count()) && text.ends_with(char::is_alphabetic);
        let count = spelt.len();
        let mut words = Vec::new();
        let mut typed = Vec::new();
        for (at, (word, meaning)) in spelt.into_iter().enumerate() {
            let meant =
                meaning.cloned().or_else(|| self.speller.mend(&word, is_full && at + 1 == count));
            words.extend(meant.unwrap_or_else(|| vec![word.clone()]));
            typed.push(word);
            typed.resize(words.len(), String::new());
        }
        Text::new(self, words, typed)
    }
}

/// The first `required` columns must be filled. Any fault stops it, with its line.
pub(crate) fn read_table<const N: usize>(
    project: &Path,
    file: &Path,
    columns: [&str; N],
    required: usize,
    mut take: impl FnMut([String; N]) -> Result<()>,
) -> Result<()> {
    let fields = (0..N).map(|at| Field::new(columns[at], Kind::Text, at < required)).collect();
    let unreadable = || format!("{}, which maintenance.toml names, cannot be read", file.display());
    let records =
        belay_records::open(&project.join(file), &Options { fields, ..Options::default() });
    for record in records.with_context(unreadable)? {
        let Record { line, value } = record.with_context(unreadable)?;
        let taken = value.map_err(|cause| anyhow!(cause)).and_then(|value| {
            let row = columns.map(|column| as_text(&value[column]).unwrap_or_default());
            let empty = row[..required].iter().position(String::is_empty);
            empty.map_or_else(|| take(row), |at| Err(anyhow!("fill in `{}`", columns[at])))
        });
        taken.with_context(|| format!("{}:{line}", file.display()))?;
    }
    Ok(())
}
