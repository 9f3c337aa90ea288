//! `belay maintenance import-history` and `index`: a plant's past cases and manuals go into the log.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use belay_records::time::Moment;
use belay_records::{Field, Kind, Options, Record, time};
use belay_sensors::plant_file;
use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use crate::Progress;
use crate::coding::{CodeTables, LearnedModels};
use crate::knowledge::{
    Case, EmbeddingModel, Entry, KnowledgeBase, Labels, Repair, Storage, manual,
};
use crate::plant::PlantSettings;
use crate::register::Register;
use crate::text::without_markup;
use crate::ticket::{as_text, device_in};

const COLUMNS: [&str; 10] = [
    "text",
    "id",
    "device_id",
    "reported_at",
    "site_code",
    "action",
    "failure_mode",
    "order_type",
    "cost",
    "ended_at",
];
/// SAP, Maximo and others use these headers for the fields that a case has and a ticket lacks. A `+`
/// joins two columns.
const OTHER_NAMES: [(&str, &[&str]); 4] = [
    (
        "site_code",
        &["problemcode", "Problem Code", "failurecode", "Damage Code", "FECOD", "故障代码"],
    ),
    ("action", &["Action Taken", "Work Done", "Remedy", "处理措施"]),
    (
        "cost",
        &[
            "Total act.costs",
            "Total actual costs",
            "acttotalcost",
            "Actual Cost",
            "Total Cost",
            "费用",
        ],
    ),
    (
        "ended_at",
        &[
            "Malfunct.end+MalfEnd (T)",
            "Malfunct.end",
            "AUSBS+AUZTB",
            "AUSBS",
            "actfinish",
            "Actual Finish",
            "完成时间",
        ],
    ),
];
/// A case's text may be as long as a ticket's.
const MAX_TEXT_CHARS: usize = 100_000;
/// An id or a code may be this long.
const MAX_NAME_CHARS: usize = 200;

/// No sum of smaller costs can overflow.
const MAX_COST: f64 = 1e15;

/// The totals of one import of cases or of a manual.
#[derive(Debug, Default, Serialize)]
pub struct Imported {
    /// How many cases or passages the file had.
    pub imported: u64,
    /// How many rows could not be read.
    pub rejected: u64,
    /// How many of the imported ones were there already.
    pub unchanged: u64,
    /// What was counted: `case` or `passage`.
    pub unit: &'static str,
}

/// What the search index holds.
#[derive(Debug, Serialize)]
pub struct Indexed {
    /// How many past cases it has.
    pub cases: usize,
    /// How many passages of manuals it has.
    pub passages: usize,
    /// How it is searched: `hybrid` with an embedding model, or else `lexical`.
    pub search: &'static str,
}

/// Adds a table of past cases, or a manual, to the plant's history. Importing it again changes
/// nothing.
pub fn import_history(
    file: &Path,
    options: Options,
    plant: &PlantSettings,
    storage: &Storage,
    progress: &mut dyn Progress,
) -> Result<Imported> {
    let mut knowledge = KnowledgeBase::open(storage, plant)?;
    catch_up(&mut knowledge, 0, progress)?;
    let mut entries = Vec::new();
    let mut tally = Imported::default();
    if is_manual(file, &options) {
        let passages =
            manual::read(file, &plant.folder, &options).with_context(|| unreadable(file))?;
        tally.imported = passages.len() as u64;
        tally.unit = "passage";
        if !knowledge.has_manual(&passages)? {
            entries.extend(passages.into_iter().map(Entry::Passage));
        }
    } else {
        let warn = &mut |warning| progress.warn(warning);
        let (cases, rejected) =
            read_cases(file, options, plant, &knowledge.vocabulary.tables, warn)?;
        tally.imported = cases.len() as u64;
        tally.rejected = rejected;
        tally.unit = "case";
        for case in cases {
            if !knowledge.has_imported(&case)? {
                entries.push(Entry::Case(case));
            }
        }
    }
    tally.unchanged = tally.imported - entries.len() as u64;
    knowledge.log.append(&entries)?;
    drop(entries);

    // On Kafka, each worker indexes and trains for itself.
    if storage.brokers.is_none() {
        catch_up(&mut knowledge, tally.imported - tally.unchanged, progress)?;
        let embeddings =
            EmbeddingModel::new(plant).prepare(&knowledge, progress).unwrap_or_else(|cause| {
                progress.warn(format!(
                    "search stays lexical, as {cause:#}; `belay maintenance index` tries again"
                ));
                None
            });
        LearnedModels::default().catch_up(&knowledge, embeddings.as_ref())?;
    }
    Ok(tally)
}

/// Indexes, embeds and trains now, which the agents would otherwise do at their next ticket or in
/// the background.
pub fn index(
    plant: &PlantSettings,
    storage: &Storage,
    progress: &mut dyn Progress,
) -> Result<Indexed> {
    let mut knowledge = KnowledgeBase::open(storage, plant)?;
    Register::load(plant, &knowledge.vocabulary.tables)?;
    catch_up(&mut knowledge, 0, progress)?;
    let embeddings = EmbeddingModel::new(plant).prepare(&knowledge, progress)?;
    LearnedModels::default().catch_up(&knowledge, embeddings.as_ref())?;
    let is_hybrid = embeddings.is_some();
    let (cases, passages) = knowledge.counts();
    Ok(Indexed { cases, passages, search: if is_hybrid { "hybrid" } else { "lexical" } })
}

fn catch_up(
    knowledge: &mut KnowledgeBase,
    expected: u64,
    progress: &mut dyn Progress,
) -> Result<()> {
    knowledge.catch_up_with(&mut |done| progress.step("Indexing", done, expected.max(done)))
}

fn unreadable(file: &Path) -> String {
    format!("{} cannot be read", file.display())
}

/// Adds the fields that the caller has not described.
fn with_columns(mut options: Options) -> Options {
    for name in COLUMNS {
        if options.fields.iter().all(|field| field.name != name) {
            let kind = match name {
                "reported_at" | "ended_at" => Kind::Date,
                "cost" => Kind::NumberOrText,
                _ => Kind::Text,
            };
            let others = OTHER_NAMES.iter().filter(|(field, _)| *field == name).flat_map(|it| it.1);
            let columns =
                others.map(|column| column.split('+').map(str::to_owned).collect()).collect();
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

/// Returns a file's cases and the number of rows rejected, and gives `warn` each mistake with its
/// line.
pub(crate) fn read_cases(
    file: &Path,
    options: Options,
    plant: &PlantSettings,
    tables: &CodeTables,
    warn: &mut dyn FnMut(String),
) -> Result<(Vec<Case>, u64)> {
    let mut cases = Vec::new();
    let mut rejected = 0;
    let mut repeats = HashMap::<_, u32>::new();
    // Hundreds of rows often have the same mistake, so each is reported once.
    let mut warnings = indexmap::IndexMap::<String, (String, u64)>::new();
    let records = belay_records::open(file, &with_columns(options));
    for record in records.with_context(|| unreadable(file))? {
        let Record { line, value } = record.with_context(|| unreadable(file))?;
        let source = format!("{}:{line}", file.file_name().unwrap_or_default().display());
        let note = &mut |mistake| warnings.entry(mistake).or_insert((source.clone(), 0)).1 += 1;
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
    for (mistake, (first, count)) in warnings {
        let others = if count > 1 { format!(" ({count} such rows)") } else { String::new() };
        warn(format!("{first}: {mistake}{others}"));
    }
    Ok((cases, rejected))
}

fn case(
    row: &Value,
    source: &str,
    plant: &PlantSettings,
    tables: &CodeTables,
    note: &mut dyn FnMut(String),
) -> Result<Case, String> {
    let cells = COLUMNS.map(|name| as_text(&row[name]));
    for (name, cell) in COLUMNS.iter().zip(&cells) {
        let limit = if ["text", "action"].contains(name) { MAX_TEXT_CHARS } else { MAX_NAME_CHARS };
        if cell.as_ref().is_some_and(|cell| cell.chars().count() > limit) {
            return Err(format!("`{name}` has more than {limit} characters; shorten it"));
        }
    }
    let [text, id, device_id, written_at, site_code, action, mode, order_type, cost, ended_at] =
        cells;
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
    let cost = cost.and_then(|written| {
        let cost = row["cost"].as_f64().or_else(|| amount(&written));
        let cost = cost.filter(|cost| cost.abs() < MAX_COST);
        if cost.is_none() {
            note("kept without its cost, which is not an amount such as 1200.50".into());
        }
        cost
    });
    let repair = moment.zip(ended_at).and_then(|(start, written)| {
        let repair = repair(start, &written, plant);
        repair.map_err(|cause| note(format!("kept without its ended_at: {cause}"))).ok()
    });
    let case = Case {
        has_own_id: id.is_some(),
        id: id.unwrap_or_else(|| source.to_owned()),
        device_id: device_id.or_else(|| device_in(&text, plant).ok()),
        text,
        action,
        labels: Labels { site_code, codes: mode.into_iter().collect(), ..Labels::default() },
        order_type,
        cost,
        repair,
        ..Case::default()
    };
    Ok(case.dated(moment, plant))
}

/// Reads an amount that a spreadsheet wrote with its currency, if its digits can mean only one thing.
fn amount(written: &str) -> Option<f64> {
    static AMOUNT: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"^-?([0-9]+(\.[0-9]{1,2})?|[0-9]{1,3}(,[0-9]{3})+\.[0-9]{1,2})$").ok()
    });
    let digits = written.replace(['$', '€', '£', '¥', '￥', '元', ' '], "");
    AMOUNT.as_ref()?.is_match(&digits).then(|| digits.replace(',', "").parse().ok())?
}

fn repair(start: Moment, ended_at: &str, plant: &PlantSettings) -> Result<Repair, String> {
    let end = time::parse(ended_at, &plant.calendar())
        .map_err(|unclear| unclear.explain(ended_at, plant_file::NAME))?;
    let is_in_whole_days = start.is_whole_day || end.is_whole_day;
    let day = |moment: Moment| plant.timezone.to_datetime(moment.at).date();
    let seconds = match is_in_whole_days {
        true => day(end).duration_since(day(start)).as_secs(),
        false => end.at.as_second() - start.at.as_second(),
    };
    (seconds >= 0)
        .then_some(Repair { seconds, is_in_whole_days })
        .ok_or_else(|| "it is before reported_at".into())
}
