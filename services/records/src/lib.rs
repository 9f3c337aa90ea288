//! Streams records from JSON, JSON Lines, CSV and workbooks, as people really save them.
//!
//! Invariant: every record is returned with its line, either as a value or as an error.
//! One bad record never hides those after it.

mod cells;
mod columns;
mod dates;
mod json;
mod key_mapper;
mod lines;
mod table;
mod text;
pub mod time;
mod workbook;

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::Arc;

pub use cells::{DecimalMark, Field, Kind};
pub use dates::DateOrder;
pub use encoding_rs::Encoding;
use encoding_rs::UTF_8;
use serde_json::Value;
pub use text::{NotUnicode, text, unicode_text};

use lines::Lines;

/// A longer record is rejected without being held in memory.
const MAX_RECORD_BYTES: usize = 64 << 20;

/// The format of a text file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    JsonLines,
    Csv,
}

/// How to read a file. Whatever is not given is detected.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub format: Option<Format>,
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<char>,
    pub decimal: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// The line of the header, or its row in a sheet, counting from 1.
    pub header_line: Option<u64>,
    /// The name of the workbook's sheet to read.
    pub sheet: Option<String>,
    /// Each pair names a field and its column. `A+B` joins two columns, and `""` takes none.
    pub map: Vec<(String, String)>,
    /// The fields that the caller expects, which give a table's columns their names and types.
    pub fields: Vec<Field>,
    /// The type of the columns that match no expected field.
    pub other_columns: Kind,
    pub notes: Notes,
}

/// A listener for choices that the user should know about, such as which sheet was read.
#[derive(Clone, Default)]
pub struct Notes(Option<Arc<dyn Fn(String) + Send + Sync>>);

impl Notes {
    /// Sends each note to `listener`.
    pub fn to(listener: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    fn emit(&self, note: String) {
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

/// One row of a table, or one JSON value.
#[derive(Debug, PartialEq)]
pub struct Record {
    /// The line where it starts, or its row in a sheet, counting from 1.
    pub line: u64,
    pub value: Result<Value, RecordError>,
}

/// Why one record has no value. The records after it can still be read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RecordError {
    /// The record cannot be parsed. The message gives the cause and the fix.
    #[error("{0}")]
    Malformed(String),
    /// A cell does not fit its field. The cause may quote the cell, which may be sensitive.
    #[error("in `{field}`, {cause}")]
    InvalidCell { field: String, cause: String },
}

/// Why a file, or the rest of it, cannot be read at all.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("line {line}: {cause}")]
    BadHeader { line: u64, cause: String },
}

/// A file's records in order. An error means that the rest of the file cannot be read.
pub type Records = Box<dyn Iterator<Item = Result<Record, Error>> + Send>;

/// Reads the records of a file, or of standard input if the path is `-`.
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

/// Reads the records of a stream. A workbook is recognised whatever `options.format` says.
pub fn read(mut source: impl Read + Send + 'static, options: &Options) -> Result<Records, Error> {
    let mut head = Vec::new();
    source.by_ref().take(4).read_to_end(&mut head)?;
    let source = io::Cursor::new(head.clone()).chain(source);
    if workbook::has_signature(&head) {
        return table::records(workbook::read(source, options)?, options);
    }
    let encoding = text::declared_encoding(&head, options);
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
