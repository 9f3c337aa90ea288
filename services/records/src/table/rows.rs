//! Cuts lines into rows and cells, by RFC 4180.
//!
//! The `csv` crate is not used because it cannot back up: after a quote that is never closed, it
//! reads the following rows as part of one cell, and they would vanish.

use std::io;

use crate::lines::{Line, Lines};

const MAX_LINES_IN_A_ROW: usize = 2000;

#[derive(Clone)]
pub(crate) struct Row {
    pub line: u64,
    pub cells: Vec<Cell>,
    pub flaw: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cell {
    pub text: String,
    pub stored: Stored,
}

/// How a workbook holds a cell. Delimited text has only `Text`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Stored {
    #[default]
    Text,
    /// Its text has a decimal point, whatever mark the table's other cells use.
    Number,
    /// A number with so many digits that the workbook has lost the last of them.
    Rounded,
    /// A formula that was saved without its result.
    Uncalculated,
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, stored: Stored::Text }
    }
}

impl Row {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.text.trim())
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.texts().filter(|text| !text.is_empty())
    }
}

/// The next row that has anything in it.
pub(super) fn next_row(lines: &mut Lines, delimiter: char) -> io::Result<Option<Row>> {
    while let Some(first) = lines.next_filled()? {
        let row = read_row(first, lines, delimiter)?;
        if row.flaw.is_some() || row.filled().next().is_some() {
            return Ok(Some(row));
        }
    }
    Ok(None)
}

fn read_row(first: Line, lines: &mut Lines, delimiter: char) -> io::Result<Row> {
    let mut row = Row { line: first.number, cells: Vec::new(), flaw: first.flaw };
    let mut text = first.text;
    let mut start = 0;
    let mut borrowed = Vec::new();
    let is_padding = |c: char| c != delimiter && c.is_whitespace();
    loop {
        let rest = text[start..].trim_start_matches(is_padding);
        let (cell, after) = match rest.strip_prefix('"').map(unquote) {
            Some(Some((cell, after)))
                if ends_cell(after.trim_start_matches(is_padding), delimiter) =>
            {
                (cell, after.trim_start_matches(is_padding))
            }
            Some(None) if borrowed.len() < MAX_LINES_IN_A_ROW => {
                let Some(line) = lines.next()? else { break };
                text = format!("{text}\n{}", line.text);
                row.flaw = row.flaw.or(line.flaw.clone());
                borrowed.push(line);
                continue;
            }
            Some(None) => break,
            Some(Some((cell, _))) if cell.contains('\n') => break,
            // Quotes that do not enclose the cell are text, as in `"A" frame` and `2" hose`.
            _ => {
                let (cell, after) = rest.split_at(rest.find(delimiter).unwrap_or(rest.len()));
                (cell.trim_end().to_owned(), after)
            }
        };
        row.cells.push(unwrapped(cell).into());
        match after.strip_prefix(delimiter) {
            Some(next) => start = text.len() - next.len(),
            None => return Ok(row),
        }
    }
    lines.put_back(borrowed);
    let cause =
        "a quote opens here and is never closed; close it, or double it if it is part of the text";
    Ok(Row { flaw: Some(cause.to_owned()), ..row })
}

/// Without the zero bytes that pad a fixed width, or the `="…"` that keeps an id's zeros in Excel.
fn unwrapped(mut cell: String) -> String {
    cell.truncate(cell.trim_end_matches('\0').len());
    match cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')) {
        Some(digits) if digits.bytes().all(|byte| byte.is_ascii_digit()) => digits.to_owned(),
        _ => cell,
    }
}

fn ends_cell(after: &str, delimiter: char) -> bool {
    after.is_empty() || after.starts_with(delimiter)
}

/// The text up to the closing quote, and what follows it.
fn unquote(mut rest: &str) -> Option<(String, &str)> {
    let mut cell = String::new();
    loop {
        let (text, after) = rest.split_once('"')?;
        cell.push_str(text);
        let Some(after_doubled) = after.strip_prefix('"') else { return Some((cell, after)) };
        cell.push('"');
        rest = after_doubled;
    }
}
