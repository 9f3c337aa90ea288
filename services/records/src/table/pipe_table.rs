//! Reads a table that is drawn with `|` and `-`, as in Markdown and SAP's "unconverted" export.
//!
//! Nothing in it is quoted, so a `|` is a border only if it lines up with one in the header.

use std::io;

use super::{Row, Table, detect_decimal_mark, find_header};
use crate::Options;
use crate::lines::{Line, Lines};

pub(super) fn is_pipe_table(sample: &[Line]) -> bool {
    sample.windows(2).any(|pair| is_table_line(&pair[0]) && !is_separator(&pair[0]) && is_separator(&pair[1]))
        // A quoted cell of an ordinary table may hold such a drawing.
        && !sample.iter().take_while(|line| !is_table_line(line)).any(|line| line.text.contains('"'))
}

fn is_table_line(line: &Line) -> bool {
    let text = line.text.trim();
    text.len() > 1 && text.starts_with('|') && text.ends_with('|')
}

fn is_separator(line: &Line) -> bool {
    line.text.contains("---") && line.text.chars().all(|c| c.is_whitespace() || "-|+:".contains(c))
}

pub(super) fn read(sample: Vec<Line>, mut lines: Lines, options: &Options) -> Option<Table> {
    let framed: Vec<_> =
        sample.iter().filter(|line| is_table_line(line) && !is_separator(line)).collect();
    let rows: Vec<_> = framed.iter().map(|line| split_row(line, &[])).collect();
    let (index, _) = find_header(&rows, options);
    let header = rows.get(index)?.clone();
    let header_text = framed[index].text.trim();
    let borders: Vec<_> =
        CHAR_WIDTHS.iter().map(|width| pipe_positions(header_text, *width)).collect();
    lines.put_back(sample.iter().filter(|line| line.number > header.line).cloned().collect());

    let notes = options.notes.clone();
    let mut has_noted = false;
    let mut next = move || -> io::Result<Option<Row>> {
        while let Some(line) = lines.next_non_blank()? {
            if is_separator(&line) {
                continue;
            }
            if line.text.contains('|') || line.error.is_some() {
                let row = split_row(&line, &borders);
                if row.error.is_some() || row.non_empty().next().is_some() {
                    return Ok(Some(row));
                }
            } else if !std::mem::replace(&mut has_noted, true) {
                let number = line.number;
                notes.emit(format!(
                    "text outside the list's frame is not read, as on line {number}"
                ));
            }
        }
        Ok(None)
    };
    Some(Table {
        decimal: options.decimal.or_else(|| detect_decimal_mark(&rows[index..], None)),
        titles: rows[..index].to_vec(),
        header,
        rows: Box::new(std::iter::from_fn(move || next().transpose())),
        is_1904: false,
    })
}

/// Cells are padded either by characters or by screen columns, of which a Chinese one takes two.
const CHAR_WIDTHS: [fn(char) -> usize; 2] = [|_| 1, |c| if c >= '\u{2e80}' { 2 } else { 1 }];

/// Returns the column and the byte offset of each `|`.
fn pipe_positions(text: &str, width: fn(char) -> usize) -> Vec<(usize, usize)> {
    let places = text.char_indices().scan(0, |place, (index, c)| {
        *place += width(c);
        Some((c == '|').then_some((*place, index)))
    });
    places.flatten().collect()
}

/// `borders` has the header's pipe positions under each of [`CHAR_WIDTHS`].
fn split_row(line: &Line, borders: &[Vec<(usize, usize)>]) -> Row {
    let text = line.text.trim();
    let aligned = CHAR_WIDTHS.iter().zip(borders).find_map(|(width, wanted)| {
        let mut found = pipe_positions(text, *width);
        let is_as_long = found.last().map(|bar| bar.0) == wanted.last().map(|bar| bar.0);
        found.retain(|(place, _)| wanted.iter().any(|(border, _)| border == place));
        (is_as_long && found.len() == wanted.len()).then_some(found)
    });
    let found = aligned.unwrap_or_else(|| pipe_positions(text, CHAR_WIDTHS[0]));
    let cell = |pair: &[(usize, usize)]| text[pair[0].1 + 1..pair[1].1].trim().to_owned().into();
    let fits =
        is_table_line(line) && borders.first().is_none_or(|wanted| wanted.len() == found.len());
    let mismatch = "the row's `|` marks do not match the header's; correct it, or export as xlsx";
    Row {
        line: line.number,
        cells: found.windows(2).map(cell).collect(),
        error: line.error.clone().or((!fits).then(|| mismatch.to_owned())),
    }
}
