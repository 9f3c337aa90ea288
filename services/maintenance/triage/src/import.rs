//! `belay maintenance import-history` and `index`: a plant's past cases and manuals go into the log.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use belay_records::{Field, Kind, Options, Record, time};
use belay_sensors::plant_file;
use serde::Serialize;
use serde_json::Value;

use crate::Progress;
use crate::coding::{Learned, Tables};
use crate::knowledge::{Case, Entry, Home, Labels, Library, Meaning, manual};
use crate::plant::Plant;
use crate::register::Register;
use crate::text::without_markup;
use crate::ticket::{as_text, device_in};

const COLUMNS: [&str; 7] =
    ["text", "id", "device_id", "reported_at", "site_code", "action", "failure_mode"];
/// The headers of SAP, Maximo and others, for what a ticket does not have.
const OTHER_NAMES: [(&str, &[&str]); 2] = [
    (
        "site_code",
        &["problemcode", "Problem Code", "failurecode", "Damage Code", "FECOD", "故障代码"],
    ),
    ("action", &["Action Taken", "Work Done", "Remedy", "处理措施"]),
];
/// As for a ticket.
const MAX_TEXT_CHARS: usize = 100_000;
/// For an id or a code.
const MAX_NAME_CHARS: usize = 200;

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub imported: u64,
    pub rejected: u64,
    /// Those of the imported that were there already.
    pub unchanged: u64,
    /// `case` or `passage`.
    pub unit: &'static str,
}

#[derive(Debug, Serialize)]
pub struct Indexed {
    pub cases: usize,
    pub passages: usize,
    /// `hybrid` or `lexical`.
    pub search: &'static str,
}

pub fn import_history(
    file: &Path,
    options: Options,
    plant: &Plant,
    home: &Home,
    progress: &mut dyn Progress,
) -> Result<Imported> {
    let mut library = Library::open(home, plant)?;
    catch_up(&mut library, 0, progress)?;
    let mut entries = Vec::new();
    let mut tally = Imported::default();
    if is_manual(file, &options) {
        let passages =
            manual::read(file, &plant.folder, &options).with_context(|| unreadable(file))?;
        tally.imported = passages.len() as u64;
        tally.unit = "passage";
        if !library.has_manual(&passages)? {
            entries.extend(passages.into_iter().map(Entry::Passage));
        }
    } else {
        let warn = &mut |warning| progress.warn(warning);
        let (cases, rejected) = read_cases(file, options, plant, &library.vocabulary.tables, warn)?;
        tally.imported = cases.len() as u64;
        tally.rejected = rejected;
        tally.unit = "case";
        for case in cases {
            if !library.has_imported(&case)? {
                entries.push(Entry::Case(case));
            }
        }
    }
    tally.unchanged = tally.imported - entries.len() as u64;
    library.log.append(&entries)?;
    drop(entries);

    // On Kafka the workers do this, each for itself.
    if home.brokers.is_none() {
        catch_up(&mut library, tally.imported - tally.unchanged, progress)?;
        let embeddings = Meaning::new(plant).prepare(&library, progress).unwrap_or_else(|cause| {
            progress.warn(format!(
                "search stays lexical, as {cause:#}; `belay maintenance index` tries again"
            ));
            None
        });
        Learned::default().catch_up(&library, embeddings.as_ref())?;
    }
    Ok(tally)
}

/// Does now all that the agents would otherwise do at their next ticket, or in the background.
pub fn index(plant: &Plant, home: &Home, progress: &mut dyn Progress) -> Result<Indexed> {
    let mut library = Library::open(home, plant)?;
    Register::load(plant, &library.vocabulary.tables)?;
    catch_up(&mut library, 0, progress)?;
    let embeddings = Meaning::new(plant).prepare(&library, progress)?;
    Learned::default().catch_up(&library, embeddings.as_ref())?;
    let is_hybrid = embeddings.is_some();
    let (cases, passages) = library.counts();
    Ok(Indexed { cases, passages, search: if is_hybrid { "hybrid" } else { "lexical" } })
}

fn catch_up(library: &mut Library, expected: u64, progress: &mut dyn Progress) -> Result<()> {
    library.catch_up_with(&mut |done| progress.step("Indexing", done, expected.max(done)))
}

fn unreadable(file: &Path) -> String {
    format!("{} cannot be read", file.display())
}

/// Adds the fields that the caller has not described.
fn with_columns(mut options: Options) -> Options {
    for name in COLUMNS {
        if options.fields.iter().all(|field| field.name != name) {
            let kind = if name == "reported_at" { Kind::Date } else { Kind::Text };
            let others = OTHER_NAMES.iter().filter(|(field, _)| *field == name).flat_map(|it| it.1);
            let columns = others.map(|column| vec![column.to_string()]).collect();
            options.fields.push(Field { columns, ..Field::new(name, kind, name == "text") });
        }
    }
    options
}

/// Systems export tables as `.txt` too, so such a file is a manual only if it has no `text` column.
fn is_manual(file: &Path, options: &Options) -> bool {
    let is_called_a_table =
        options.format.is_some() || options.delimiter.is_some() || !options.map.is_empty();
    let has_text = |options: Options, least_fields: usize| {
        let quietly = with_columns(Options { notes: Default::default(), ..options });
        let records = belay_records::open(file, &quietly).into_iter().flatten().take(20);
        let mut rows = records.filter_map(|record| record.ok()?.value.ok());
        rows.any(|row| {
            row.as_object().is_some_and(|row| row.len() >= least_fields && row.contains_key("text"))
        })
    };
    // A manual may have a heading `Description`, so such a name counts only beside another column.
    let lacks_the_column = || {
        !has_text(Options { fields: Vec::new(), ..options.clone() }, 1)
            && !has_text(options.clone(), 2)
    };
    match file.extension().map(|ending| ending.to_string_lossy().to_lowercase()).as_deref() {
        Some("md" | "markdown" | "pdf") => true,
        Some("txt" | "text") => !is_called_a_table && lacks_the_column(),
        _ => false,
    }
}

/// Also gives the number of rows rejected. Each fault goes to `warn` with its place.
pub(crate) fn read_cases(
    file: &Path,
    options: Options,
    plant: &Plant,
    tables: &Tables,
    warn: &mut dyn FnMut(String),
) -> Result<(Vec<Case>, u64)> {
    let mut cases = Vec::new();
    let mut rejected = 0;
    let mut repeats = HashMap::<_, u32>::new();
    // Hundreds of rows often share one fault, which is told once.
    let mut flaws = indexmap::IndexMap::<String, (String, u64)>::new();
    let records = belay_records::open(file, &with_columns(options));
    for record in records.with_context(|| unreadable(file))? {
        let Record { line, value } = record.with_context(|| unreadable(file))?;
        let source = format!("{}:{line}", file.file_name().unwrap_or_default().display());
        let note = &mut |flaw| flaws.entry(flaw).or_insert((source.clone(), 0)).1 += 1;
        let row = value.map_err(|error| error.to_string());
        match row.and_then(|row| case(&row, &source, plant, tables, note)) {
            Ok(case) => {
                let repeat =
                    repeats.entry(case.key_of(0)).and_modify(|count| *count += 1).or_default();
                cases.push(Case { key: case.key_of(*repeat), ..case });
            }
            Err(cause) => {
                rejected += 1;
                warn(format!("{source}: rejected: {cause}"));
            }
        }
    }
    for (flaw, (first, count)) in flaws {
        let others = if count > 1 { format!(" ({count} such rows)") } else { String::new() };
        warn(format!("{first}: {flaw}{others}"));
    }
    Ok((cases, rejected))
}

fn case(
    row: &Value,
    source: &str,
    plant: &Plant,
    tables: &Tables,
    note: &mut dyn FnMut(String),
) -> Result<Case, String> {
    let cells = COLUMNS.map(|name| as_text(&row[name]));
    for (name, cell) in COLUMNS.iter().zip(&cells) {
        let limit = if ["text", "action"].contains(name) { MAX_TEXT_CHARS } else { MAX_NAME_CHARS };
        if cell.as_ref().is_some_and(|cell| cell.chars().count() > limit) {
            return Err(format!("`{name}` has more than {limit} characters; shorten it"));
        }
    }
    let [text, id, device_id, written_at, site_code, action, mode] = cells;
    let text = text.as_deref().map(without_markup).filter(|text| !text.is_empty());
    let text = text.ok_or("the case has no `text`; add it, or name it with --map")?;
    let moment = written_at.and_then(|written| {
        let moment = time::parse(&written, &plant.calendar());
        moment
            .map_err(|unclear| {
                note(format!(
                    "kept without a date: {}",
                    unclear.explain(&written, plant_file::NAME)
                ))
            })
            .ok()
    });
    let mode = mode.and_then(|written| {
        let entry = tables.named("mode", &written);
        if entry.is_none() {
            note(format!("kept without its failure_mode, as the code tables have no `{written}`"));
        }
        entry.map(|entry| ("failure_mode".to_owned(), entry.code.clone()))
    });
    let case = Case {
        has_own_id: id.is_some(),
        id: id.unwrap_or_else(|| source.to_owned()),
        device_id: device_id.or_else(|| device_in(&text, plant).ok()),
        text,
        action,
        labels: Labels { site_code, is_failure: None, codes: mode.into_iter().collect() },
        ..Case::default()
    };
    Ok(case.dated(moment, plant))
}
