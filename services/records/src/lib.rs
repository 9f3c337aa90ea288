//! Streams records from JSON, JSON Lines, CSV and workbooks, as people really save them.
//!
//! Invariant: every record comes out, as a value or as the reason that it has none, with its line.
//! One bad record never hides those after it.

mod cells;
mod columns;
mod dates;
mod json;
mod lines;
mod renamer;
mod table;
mod text;
pub mod time;
mod workbook;

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::Arc;

pub use cells::{Decimal, Field, Kind};
pub use dates::DateOrder;
pub use encoding_rs::Encoding;
use encoding_rs::UTF_8;
use serde_json::Value;
pub use text::{NotUnicode, text, unicode_text};

use lines::Lines;

/// A longer record is rejected without being held in memory.
const MAX_RECORD_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    JsonLines,
    Csv,
}

/// All is detected unless it is given.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub format: Option<Format>,
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<char>,
    pub decimal: Option<Decimal>,
    pub date_order: Option<DateOrder>,
    pub header_line: Option<u64>,
    pub sheet: Option<String>,
    /// Pairs of a field and the column that it comes from: `A+B` joins two, and empty is none.
    pub map: Vec<(String, String)>,
    /// What the reader of the records expects. It names and types a table's columns.
    pub fields: Vec<Field>,
    pub other_columns: Kind,
    pub notes: Notes,
}

/// Hears of choices that the user should know about, such as which sheet was read.
#[derive(Clone, Default)]
pub struct Notes(Option<Arc<dyn Fn(String) + Send + Sync>>);

impl Notes {
    pub fn to(listener: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    fn say(&self, note: String) {
        if let Some(listener) = &self.0 {
            listener(note);
        }
    }
}

impl std::fmt::Debug for Notes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Notes")
    }
}

#[derive(Debug, PartialEq)]
pub struct Record {
    /// The line where it starts, or its row in a sheet, counting from 1.
    pub line: u64,
    /// The error gives the cause and the fix.
    pub value: Result<Value, String>,
}

/// Why a file, or the rest of it, cannot be read at all.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("line {line}: {cause}")]
    Unusable { line: u64, cause: String },
}

pub type Records = Box<dyn Iterator<Item = Result<Record, Error>> + Send>;

/// `-` is standard input.
pub fn open(path: &Path, options: &Options) -> Result<Records, Error> {
    if path == Path::new("-") {
        return read(std::io::stdin(), options);
    }
    let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
    let format = options.format.or(match extension.as_deref() {
        Some("json") => Some(Format::Json),
        Some("jsonl" | "ndjson") => Some(Format::JsonLines),
        Some("csv" | "tsv") => Some(Format::Csv),
        _ => None,
    });
    read(File::open(path)?, &Options { format, ..options.clone() })
}

/// A workbook is known by its content, whatever its name or `options.format` says.
pub fn read(mut source: impl Read + Send + 'static, options: &Options) -> Result<Records, Error> {
    let mut head = Vec::new();
    source.by_ref().take(4).read_to_end(&mut head)?;
    let source = io::Cursor::new(head.clone()).chain(source);
    if workbook::starts_as_one(&head) {
        return table::records(workbook::read(source, options)?, options);
    }
    let encoding = text::declared(&head, options);
    let mut text = text::decode(source, encoding);
    let first = first_byte(&mut text)?;
    let detected = if matches!(first, Some(b'{' | b'[')) { Format::Json } else { Format::Csv };
    match options.format.unwrap_or(detected) {
        Format::Csv => {
            let lines = Lines::new(text, encoding, options);
            table::records(table::read(lines, options)?, options)
        }
        format => {
            // JSON is Unicode by definition, so there is no encoding to detect.
            let mut lines = Lines::new(text, encoding.or(Some(UTF_8)), options);
            lines.splits_long_lines = format == Format::Json && first == Some(b'[');
            json::read(lines, format, options)
        }
    }
}

/// Peeks at the first byte that is not white space.
fn first_byte(text: &mut text::Source) -> io::Result<Option<u8>> {
    let mut spaces = Vec::new();
    let first = loop {
        let buffer = text.fill_buf()?;
        let first = buffer.trim_ascii_start().first().copied();
        if first.is_some() || buffer.is_empty() || spaces.len() > MAX_RECORD_BYTES {
            break first;
        }
        let count = buffer.len();
        spaces.extend_from_slice(buffer);
        text.consume(count);
    };
    let rest = std::mem::replace(text, Box::new(io::empty()));
    *text = Box::new(io::Cursor::new(spaces).chain(rest));
    Ok(first)
}

#[cfg(test)]
mod tests;
