//! A list that is drawn with `|` and `-`, as SAP saves one "unconverted", and as Markdown has it.
//!
//! Nothing in it is quoted, so a `|` in a cell is told from a border by where the header has its own.

use std::io;

use super::{Row, Table, decimal_shown, find_header};
use crate::Options;
use crate::lines::{Line, Lines};

pub(super) fn is_ruled(sample: &[Line]) -> bool {
    sample.windows(2).any(|pair| is_framed(&pair[0]) && !is_rule(&pair[0]) && is_rule(&pair[1]))
        // A quoted cell of an ordinary table may hold such a drawing.
        && !sample.iter().take_while(|line| !is_framed(line)).any(|line| line.text.contains('"'))
}

fn is_framed(line: &Line) -> bool {
    let text = line.text.trim();
    text.len() > 1 && text.starts_with('|') && text.ends_with('|')
}

fn is_rule(line: &Line) -> bool {
    line.text.contains("---") && line.text.chars().all(|c| c.is_whitespace() || "-|+:".contains(c))
}

pub(super) fn read(sample: Vec<Line>, mut lines: Lines, options: &Options) -> Option<Table> {
    let framed: Vec<_> = sample.iter().filter(|line| is_framed(line) && !is_rule(line)).collect();
    let rows: Vec<_> = framed.iter().map(|line| cut(line, &[])).collect();
    let (index, _) = find_header(&rows, options);
    let header = rows.get(index)?.clone();
    let drawn = framed[index].text.trim();
    let borders: Vec<_> = MEASURES.iter().map(|width| bars(drawn, *width)).collect();
    lines.put_back(sample.iter().filter(|line| line.number > header.line).cloned().collect());

    let notes = options.notes.clone();
    let mut has_noted = false;
    let mut next = move || -> io::Result<Option<Row>> {
        while let Some(line) = lines.next_filled()? {
            if is_rule(&line) {
                continue;
            }
            if line.text.contains('|') || line.flaw.is_some() {
                let row = cut(&line, &borders);
                if row.flaw.is_some() || row.filled().next().is_some() {
                    return Ok(Some(row));
                }
            } else if !std::mem::replace(&mut has_noted, true) {
                let number = line.number;
                notes
                    .say(format!("text outside the list's frame is not read, as on line {number}"));
            }
        }
        Ok(None)
    };
    Some(Table {
        decimal: options.decimal.or_else(|| decimal_shown(&rows[index..], None)),
        titles: rows[..index].to_vec(),
        header,
        rows: Box::new(std::iter::from_fn(move || next().transpose())),
        is_1904: false,
    })
}

/// Lists are padded by characters, or by places on the screen, where Chinese takes two.
const MEASURES: [fn(char) -> usize; 2] = [|_| 1, |c| if c >= '\u{2e80}' { 2 } else { 1 }];

/// The place of each `|`, and its index in the text.
fn bars(text: &str, width: fn(char) -> usize) -> Vec<(usize, usize)> {
    let places = text.char_indices().scan(0, |place, (index, c)| {
        *place += width(c);
        Some((c == '|').then_some((*place, index)))
    });
    places.flatten().collect()
}

/// `borders` are the header's, by each measure.
fn cut(line: &Line, borders: &[Vec<(usize, usize)>]) -> Row {
    let text = line.text.trim();
    let aligned = MEASURES.iter().zip(borders).find_map(|(width, wanted)| {
        let mut found = bars(text, *width);
        let is_as_long = found.last().map(|bar| bar.0) == wanted.last().map(|bar| bar.0);
        found.retain(|(place, _)| wanted.iter().any(|(border, _)| border == place));
        (is_as_long && found.len() == wanted.len()).then_some(found)
    });
    let found = aligned.unwrap_or_else(|| bars(text, MEASURES[0]));
    let cell = |pair: &[(usize, usize)]| text[pair[0].1 + 1..pair[1].1].trim().to_owned().into();
    let fits = is_framed(line) && borders.first().is_none_or(|wanted| wanted.len() == found.len());
    let misfit = "the row's `|` marks do not match the header's; correct it, or export as xlsx";
    Row {
        line: line.number,
        cells: found.windows(2).map(cell).collect(),
        flaw: line.flaw.clone().or((!fits).then(|| misfit.to_owned())),
    }
}
