//! Splits delimited text into rows with `csv_core`.
//!
//! That parser accepts any quoting, so after a quote that is never closed it would take the
//! following rows for one cell. Such a row is rejected, and the lines after its first are reread.

use std::io;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::Row;
use crate::lines::{Line, Lines};

const MAX_LINES_IN_A_ROW: usize = 2000;
const UNCLOSED_QUOTE: &str =
    "a quote opens here and is never closed; close it, or double it if it is part of the text";

/// The rows that are not empty.
pub(super) struct CsvRows {
    lines: Lines,
    parser: Reader,
    delimiter: char,
    /// The parser takes one byte as its delimiter, so this stands in for one that is not ASCII.
    ascii_delimiter: char,
}

impl CsvRows {
    pub fn new(lines: Lines, delimiter: char) -> Self {
        let ascii_delimiter = if delimiter.is_ascii() { delimiter } else { '\x1f' };
        let parser = ReaderBuilder::new().delimiter(ascii_delimiter as u8).build();
        Self { lines, parser, delimiter, ascii_delimiter }
    }

    fn read_row(&mut self, first: Line) -> io::Result<Row> {
        let delimiter = self.ascii_delimiter;
        let is_padding = |c: char| c.is_whitespace() && c != delimiter && c != '\n';
        let mut row = Row { line: first.number, cells: Vec::new(), error: first.error };
        let mut text = self.swap_delimiters(first.text) + "\n";
        let mut continuation = Vec::new();
        let mut start = 0;
        self.parser.reset();
        while start < text.len() {
            start = text.len() - text[start..].trim_start_matches(is_padding).len();
            let field = self.read_field(&mut text, start, &mut continuation)?;
            let cell = match field.as_ref().map(|(value, end)| (value, &text[start..*end])) {
                Some((value, raw)) if let Some(value) = well_quoted(value, raw) => {
                    start += raw.len() + 1;
                    value.to_owned()
                }
                // Quotes that do not enclose the cell are text, as in `"A" frame` and `2" hose`.
                Some((_, raw)) if !raw.contains('\n') => {
                    let raw = raw.split(delimiter).next().unwrap_or(raw);
                    start += raw.len() + 1;
                    raw.trim_end().to_owned()
                }
                _ => {
                    self.lines.put_back(continuation);
                    return Ok(Row { error: Some(UNCLOSED_QUOTE.to_owned()), ..row });
                }
            };
            row.cells.push(strip_wrapping(self.swap_delimiters(cell)).into());
        }
        row.error = row.error.or(continuation.into_iter().find_map(|line| line.error));
        Ok(row)
    }

    /// Returns the value and the end of the field at `start`, or `None` if its quote never closes.
    /// The further lines that it spans are added to `text` and to `continuation`.
    fn read_field(
        &mut self,
        text: &mut String,
        mut position: usize,
        continuation: &mut Vec<Line>,
    ) -> io::Result<Option<(String, usize)>> {
        let mut value = Vec::new();
        let mut buffer = [0; 256];
        loop {
            let (result, read, written) =
                self.parser.read_field(&text.as_bytes()[position..], &mut buffer);
            position += read;
            value.extend_from_slice(&buffer[..written]);
            match result {
                ReadFieldResult::Field { .. } => {
                    return Ok(String::from_utf8(value).ok().map(|value| (value, position - 1)));
                }
                ReadFieldResult::OutputFull => {}
                _ if continuation.len() == MAX_LINES_IN_A_ROW => return Ok(None),
                _ => {
                    let Some(line) = self.lines.next()? else { return Ok(None) };
                    *text += &(self.swap_delimiters(line.text.clone()) + "\n");
                    continuation.push(line);
                }
            }
        }
    }

    /// Exchanges the delimiter and its ASCII stand-in, so a second call restores the text.
    fn swap_delimiters(&self, text: String) -> String {
        let swap = |c| match c {
            _ if c == self.delimiter => self.ascii_delimiter,
            _ if c == self.ascii_delimiter => self.delimiter,
            _ => c,
        };
        if self.delimiter.is_ascii() { text } else { text.chars().map(swap).collect() }
    }
}

impl Iterator for CsvRows {
    type Item = io::Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.lines.next_non_blank().transpose()?.and_then(|line| self.read_row(line)) {
                Ok(row) if row.error.is_none() && row.non_empty().next().is_none() => {}
                row => return Some(row),
            }
        }
    }
}

/// Returns the parsed `value` without the padding after it, if `raw` quotes it as RFC 4180 says.
fn well_quoted<'a>(value: &'a str, raw: &str) -> Option<&'a str> {
    let (inside, padding) = raw.strip_prefix('"')?.rsplit_once('"')?;
    let value = value.strip_suffix(padding)?;
    (padding.trim().is_empty() && value.replace('"', "\"\"") == inside).then_some(value)
}

/// Removes the zero bytes that pad a fixed width, and the `="…"` that keeps an id's zeros in Excel.
fn strip_wrapping(mut cell: String) -> String {
    cell.truncate(cell.trim_end_matches('\0').len());
    match cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')) {
        Some(digits) if digits.bytes().all(|byte| byte.is_ascii_digit()) => digits.to_owned(),
        _ => cell,
    }
}
