//! The built-in lexicon and code tables, with what the plant adds or replaces.

use anyhow::{Result, ensure};
use belay_sensors::plant_file::read_table;

use super::AnalyzedText;
use super::phrases::Phrases;
use super::spelling::Speller;
use super::words::Abbreviations;
use crate::coding::{CodeTables, Entry};
use crate::plant::PlantSettings;

const LEXICON: &str = include_str!("../../data/lexicon.tsv");
const ABBREVIATIONS: &str = include_str!("../../data/abbreviations.tsv");
/// SAP cuts a short text off at 40 characters, of which the last may be spaces.
const CUT_OFF: std::ops::RangeInclusive<usize> = 38..=40;
/// Misspelt words are corrected only to words of these lists.
const CORRECTED_LISTS: [&str; 6] = ["mode", "mechanism", "class", "medium", "activity", "safety"];

/// Gives the cells of each row of a built-in table, without its comments.
pub(crate) fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split('\t').collect())
}

/// All that is needed to analyse a text.
pub(crate) struct Vocabulary {
    abbreviations: Abbreviations,
    pub(super) speller: Speller,
    pub(super) phrases: Phrases,
    pub tables: CodeTables,
    /// This hash changes with anything that would change how a text is analysed.
    pub fingerprint: String,
}

impl Vocabulary {
    pub fn load(plant: &PlantSettings) -> Result<Self> {
        let mut all = blake3::Hasher::new();
        all.update(LEXICON.as_bytes()).update(ABBREVIATIONS.as_bytes());
        let mut abbreviations = Abbreviations::default();
        let mut speller = Speller::default();
        let mut phrases = Phrases::default();
        let mut add_phrases = |list: &str, code: &str, written: &str| {
            let is_target = CORRECTED_LISTS.contains(&list);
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
        Ok(Self { abbreviations, speller, phrases, tables: CodeTables::with(own), fingerprint })
    }

    pub fn read(&self, text: &str) -> AnalyzedText<'_> {
        let expanded = self.abbreviations.expand(text);
        let is_full =
            CUT_OFF.contains(&text.chars().count()) && text.ends_with(char::is_alphabetic);
        let count = expanded.len();
        let mut words = Vec::new();
        let mut typed = Vec::new();
        for (at, (word, meaning)) in expanded.into_iter().enumerate() {
            let meant = meaning
                .cloned()
                .or_else(|| self.speller.correct(&word, is_full && at + 1 == count));
            words.extend(meant.unwrap_or_else(|| vec![word.clone()]));
            typed.push(word);
            typed.resize(words.len(), String::new());
        }
        AnalyzedText::new(self, words, typed)
    }
}
