//! Finds a text table's delimiter and header from its first lines.

use std::cmp::Reverse;
use std::io;

use super::csv::CsvRows;
use super::{Row, SAMPLE_ROWS, Table, decimal_shown, find_header, ruled};
use crate::lines::{Line, Lines};
use crate::{Decimal, Options};

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// For a table of one column, whose cells may then hold any of the others.
const NO_DELIMITER: char = '\x1f';
const MARKUP: [&str; 6] = ["<html", "<!doctype", "<?xml", "<table", "<meta", "mime-version:"];

/// Reads up to the end of the header. None for an empty file.
pub(crate) fn read(mut lines: Lines, options: &Options) -> io::Result<Option<Table>> {
    let mut sample = Vec::new();
    while let Some(line) = if sample.len() < SAMPLE_ROWS { lines.next()? } else { None } {
        if options.header_line.is_none_or(|header| line.number >= header) {
            sample.push(line);
        }
    }
    refuse_markup(&sample)?;
    if options.delimiter.is_none_or(|given| given == '|') && ruled::is_ruled(&sample) {
        return Ok(ruled::read(sample, lines, options));
    }
    // Excel reads, and some exports write, a first line such as `sep=;`.
    let declared = sample
        .first()
        .and_then(|line| line.text.trim_matches('"').strip_prefix("sep=")?.chars().next());
    sample.drain(..usize::from(declared.is_some()));

    let delimiters =
        options.delimiter.or(declared).map_or(DELIMITERS.to_vec(), |given| vec![given]);
    let readings = delimiters.iter().map(|delimiter| Reading::new(&sample, *delimiter, options));
    let readings: Vec<_> = readings.collect::<io::Result<_>>()?;
    let Some(best) = readings.into_iter().flatten().min_by_key(|reading| Reverse(reading.merit))
    else {
        return Ok(None);
    };

    let (titles, body) = best.rows.split_at(best.header);
    let is_one_column = body[0].cells.len() == 1 && delimiters.len() > 1;
    let delimiter = if is_one_column { NO_DELIMITER } else { best.delimiter };
    sample.retain(|line| line.number >= body[0].line);
    lines.put_back(sample);
    // Where the comma is the decimal mark, programs delimit with something else.
    let usual = (best.delimiter == ',').then_some(Decimal::Point);
    let mut rows = CsvRows::new(lines, delimiter);
    Ok(rows.next().transpose()?.map(|header| Table {
        titles: titles.to_vec(),
        header,
        rows: Box::new(rows),
        decimal: options.decimal.or_else(|| decimal_shown(body, usual)),
        is_1904: false,
    }))
}

/// Some systems export these under the name `.xls`, since Excel opens them.
fn refuse_markup(sample: &[Line]) -> io::Result<()> {
    let first = sample.iter().find(|line| !line.is_blank());
    let start = first.map(|line| line.text.trim_start().to_lowercase()).unwrap_or_default();
    match MARKUP.iter().any(|opening| start.starts_with(opening)) {
        true => Err(io::Error::other(
            "this is a web page or XML, whatever its name says; open it in a spreadsheet, and save it as xlsx or CSV",
        )),
        false => Ok(()),
    }
}

/// The sample as it looks with one delimiter.
struct Reading {
    delimiter: char,
    rows: Vec<Row>,
    header: usize,
    /// Expected names in the header, then rows as wide as it, then its width.
    merit: (usize, usize, usize),
}

impl Reading {
    fn new(sample: &[Line], delimiter: char, options: &Options) -> io::Result<Option<Self>> {
        let rows: Vec<_> = CsvRows::new(Lines::of(sample), delimiter).collect::<Result<_, _>>()?;
        if rows.is_empty() {
            return Ok(None);
        }
        let (header, names) = find_header(&rows, options);
        let width = rows[header].cells.len();
        let as_wide =
            rows[header..].iter().filter(|row| width > 1 && row.cells.len() == width).count();
        Ok(Some(Self { delimiter, merit: (names, as_wide, width), rows, header }))
    }
}
