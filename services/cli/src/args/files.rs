//! The options for reading a file of records, and for printing its results.

use std::path::PathBuf;

use belay_records::{DateOrder, DecimalMark, Encoding, Format, Notes};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::output::{self, csv::Dialect};

#[derive(Args)]
pub struct Input {
    /// CSV or other delimited text, a workbook, JSON or JSON Lines; - is standard input
    pub file: PathBuf,
    /// Take a field from a column of another name. A+B joins two columns, and FIELD= takes none
    #[arg(long, value_name = "FIELD=COLUMN", value_parser = mapping)]
    map: Vec<(String, String)>,
    /// A workbook is always known by its content [default: by the file's name or content]
    #[arg(long, value_parser = PossibleValuesParser::new(["json", "jsonl", "csv", "xlsx"]).map(format))]
    format: Option<Format>,
    /// The sheet of a workbook [default: the one that has the columns]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Such as utf-8, windows-1252 or gb18030 [default: detected]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// One character, or `tab` [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<char>,
    /// The decimal mark of a table's numbers [default: detected]
    #[arg(long, value_parser = PossibleValuesParser::new(["point", "comma"]).map(decimal))]
    decimal: Option<DecimalMark>,
    /// How to read 03/04/2026: day-first or month-first [default: as the rest of its column shows]
    #[arg(long, value_name = "ORDER", value_parser = date_order)]
    date_order: Option<DateOrder>,
    /// The line of a table's header, or its row in a sheet [default: detected]
    #[arg(long, value_name = "N")]
    header_line: Option<u64>,
}

impl Input {
    /// The file, as messages name it.
    pub fn shown(&self) -> String {
        match self.file.as_os_str() == "-" {
            true => "stdin".to_owned(),
            false => self.file.display().to_string(),
        }
    }

    /// Gives the options for reading the file. Notes on what was detected go to standard error.
    pub fn options(&self) -> belay_records::Options {
        let Self { format, encoding, delimiter, decimal, date_order, header_line, .. } = *self;
        let shown = self.shown();
        belay_records::Options {
            format,
            encoding,
            delimiter,
            decimal,
            date_order,
            header_line,
            sheet: self.sheet.clone(),
            map: self.map.clone(),
            notes: Notes::to(move |note| output::note(format_args!("{shown}: {note}"))),
            ..Default::default()
        }
    }
}

#[derive(Args)]
pub struct Results {
    /// Run one record at a time, and print models' text on standard error as it is written
    #[arg(long)]
    pub stream: bool,
    /// Print this field of each output as text, in place of the table
    #[arg(long, value_name = "FIELD", conflicts_with_all = ["json", "csv", "columns"])]
    pub print: Option<String>,
    /// Print CSV, with a row for each record
    #[arg(
        long,
        value_name = "DIALECT",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "comma",
        conflicts_with = "json"
    )]
    pub csv: Option<Dialect>,
    /// Print CSV with these columns, such as status,input.id,Mode=iso14224.failure_mode.code
    #[arg(long, value_name = "[HEADING=]PATH,…", value_delimiter = ',', conflicts_with = "json")]
    pub columns: Vec<String>,
}

pub(super) fn mapping(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(field, _)| !field.is_empty());
    parts
        .map(|(field, column)| (field.to_owned(), column.to_owned()))
        .ok_or("write it as FIELD=COLUMN")
}

fn format(name: String) -> Format {
    match name.as_str() {
        "json" => Format::Json,
        "jsonl" => Format::JsonLines,
        _ => Format::Csv,
    }
}

fn decimal(name: String) -> DecimalMark {
    if name == "comma" { DecimalMark::Comma } else { DecimalMark::Point }
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or("there is no such encoding")
}

fn delimiter(text: &str) -> Result<char, &'static str> {
    let character = if matches!(text, "tab" | "\\t") { Ok('\t') } else { text.parse() };
    character.ok().filter(|c| !matches!(c, '"' | '\n' | '\r')).ok_or("give one character, or `tab`")
}

/// Reads a date order, with `_` too, as settings files write it.
fn date_order(name: &str) -> Result<DateOrder, &'static str> {
    match &*name.replace('_', "-") {
        "day-first" => Ok(DateOrder::DayFirst),
        "month-first" => Ok(DateOrder::MonthFirst),
        _ => Err("give day-first or month-first"),
    }
}
