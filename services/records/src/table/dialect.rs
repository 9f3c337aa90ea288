//! Finds a text table's delimiter and header from its first lines.

use std::cmp::Reverse;
use std::io;

use super::csv::CsvRows;
use super::{Row, SAMPLE_ROWS, Table, detect_decimal_mark, find_header, pipe_table};
use crate::lines::{Line, Lines};
use crate::{DecimalMark, Options};

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// The delimiter of a table with one column, so that its cells may hold any of the usual ones.
const NO_DELIMITER: char = '\x1f';
const MARKUP: [&str; 6] = ["<html", "<!doctype", "<?xml", "<table", "<meta", "mime-version:"];

/// Reads up to the end of the header. Returns `None` for an empty file.
pub(crate) fn read(mut lines: Lines, options: &Options) -> io::Result<Option<Table>> {
    let mut sample = Vec::new();
    while let Some(line) = if sample.len() < SAMPLE_ROWS { lines.next()? } else { None } {
        if options.header_line.is_none_or(|header| line.number >= header) {
            sample.push(line);
        }
    }
    refuse_markup(&sample)?;
    if options.delimiter.is_none_or(|given| given == '|') && pipe_table::is_pipe_table(&sample) {
        return Ok(pipe_table::read(sample, lines, options));
    }
    // Excel reads, and some exports write, a first line such as `sep=;`.
    let declared = sample
        .first()
        .and_then(|line| line.text.trim_matches('"').strip_prefix("sep=")?.chars().next());
    sample.drain(..usize::from(declared.is_some()));

    let delimiters =
        options.delimiter.or(declared).map_or(DELIMITERS.to_vec(), |given| vec![given]);
    let candidates =
        delimiters.iter().map(|delimiter| Candidate::new(&sample, *delimiter, options));
    let candidates: Vec<_> = candidates.collect::<io::Result<_>>()?;
    let Some(best) =
        candidates.into_iter().flatten().min_by_key(|candidate| Reverse(candidate.score))
    else {
        return Ok(None);
    };

    let (titles, body) = best.rows.split_at(best.header);
    let is_one_column = body[0].cells.len() == 1 && delimiters.len() > 1;
    let delimiter = if is_one_column { NO_DELIMITER } else { best.delimiter };
    sample.retain(|line| line.number >= body[0].line);
    lines.put_back(sample);
    // Where the comma is the decimal mark, programs delimit with something else.
    let usual = (best.delimiter == ',').then_some(DecimalMark::Point);
    let mut rows = CsvRows::new(lines, delimiter);
    Ok(rows.next().transpose()?.map(|header| Table {
        titles: titles.to_vec(),
        header,
        rows: Box::new(rows),
        decimal: options.decimal.or_else(|| detect_decimal_mark(body, usual)),
        is_1904: false,
    }))
}

/// Some systems export HTML or XML under the name `.xls`, since Excel opens it.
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

/// The sample, as one of the possible delimiters splits it.
struct Candidate {
    delimiter: char,
    rows: Vec<Row>,
    header: usize,
    /// Candidates are ranked by expected names in the header, rows as wide as it, and its width.
    score: (usize, usize, usize),
}

impl Candidate {
    fn new(sample: &[Line], delimiter: char, options: &Options) -> io::Result<Option<Self>> {
        let rows: Vec<_> = CsvRows::new(Lines::of(sample), delimiter).collect::<Result<_, _>>()?;
        if rows.is_empty() {
            return Ok(None);
        }
        let (header, names) = find_header(&rows, options);
        let width = rows[header].cells.len();
        let as_wide =
            rows[header..].iter().filter(|row| width > 1 && row.cells.len() == width).count();
        Ok(Some(Self { delimiter, score: (names, as_wide, width), rows, header }))
    }
}
