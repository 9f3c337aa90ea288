//! Detects a table's header and decimal mark from its first rows.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::{CellType, Row};
use crate::columns::{known_names, normalize_name};
use crate::{DecimalMark, Options};

pub(crate) const SAMPLE_ROWS: usize = 200;

/// Returns the header's index among the rows, and how many expected names it has.
///
/// Rows above the header are titles: each has fewer cells than it, so no data is taken for one.
pub(crate) fn find_header(rows: &[Row], options: &Options) -> (usize, usize) {
    let known = known_names(options);
    let names = |index: usize| {
        rows[index].non_empty().filter(|c| known.contains(&normalize_name(c))).count()
    };
    if options.header_line.is_some() {
        return (0, names(0));
    }
    let filled: Vec<_> = rows.iter().map(|row| row.non_empty().count()).collect();
    let widest_above = |index: usize| filled[..index].iter().copied().max().unwrap_or(0);
    let candidates = (0..rows.len()).filter(|index| widest_above(*index) < filled[*index].max(2));
    let named = (candidates.clone().map(|index| (index, names(index))))
        .min_by_key(|(index, names)| Reverse((*names, filled[*index])));
    if let Some(found) = named.filter(|(_, names)| *names > 0) {
        return found;
    }
    let usual = filled
        .iter()
        .max_by_key(|count| (filled.iter().filter(|other| other == count).count(), **count));
    let is_words = |row: &Row| row.non_empty().all(|cell| cell.parse::<f64>().is_err());
    let is_header = |index: &usize| Some(&filled[*index]) >= usual && is_words(&rows[*index]);
    (candidates.into_iter().find(is_header).unwrap_or(0), 0)
}

/// Returns the mark that these rows' numbers imply: `None` if both, and `usual` if neither.
pub(crate) fn detect_decimal_mark(rows: &[Row], usual: Option<DecimalMark>) -> Option<DecimalMark> {
    let typed = || {
        let cells = rows.iter().flat_map(|row| row.cells.iter().enumerate());
        cells
            .filter(|(_, cell)| cell.cell_type == CellType::Text)
            .map(|(at, it)| (at, it.text.trim()))
    };
    let ambiguous: HashSet<_> = typed()
        .filter(|(_, text)| {
            DecimalMark::number(Some(DecimalMark::Point), text)
                != DecimalMark::number(Some(DecimalMark::Comma), text)
        })
        .map(|it| it.0)
        .collect();
    // `10.100.200` may be an address or an id, so it is evidence only for its own column.
    let evidence = typed().filter(|(column, text)| {
        ambiguous.contains(column)
            || text.matches('.').count() == 1
            || text.matches(',').count() == 1
    });
    let implied: Vec<_> = evidence.filter_map(|(_, text)| DecimalMark::implied_by(text)).collect();
    match (implied.contains(&DecimalMark::Point), implied.contains(&DecimalMark::Comma)) {
        (false, true) => Some(DecimalMark::Comma),
        (true, false) => Some(DecimalMark::Point),
        (false, false) => usual,
        (true, true) => None,
    }
}

/// Recognises the header and titles that a paged report repeats, whatever their page number.
pub(super) fn repeat_matcher(titles: &[Row], header: &Row) -> impl Fn(&Row) -> bool + use<> {
    let words_of =
        |row: &Row| row.non_empty().collect::<String>().replace(|c: char| !c.is_alphabetic(), "");
    let names: Vec<_> = header.non_empty().map(str::to_owned).collect();
    // Cells are compared by position, so that a record which only mentions a title is kept.
    let shape = |row: &Row| {
        let filled = row.texts().enumerate().filter(|(_, text)| !text.is_empty());
        filled.map(|(index, _)| index).collect::<Vec<_>>()
    };
    let titles: Vec<_> = (titles.iter().map(|title| (shape(title), words_of(title))))
        .filter(|(_, words_of)| !words_of.is_empty())
        .collect();
    move |row| {
        let is_title = |(cells, words): &(Vec<usize>, String)| {
            cells.len() == row.non_empty().count()
                && *cells == shape(row)
                && *words == words_of(row)
        };
        names.len() > 1 && (row.non_empty().eq(&names) || titles.iter().any(is_title))
    }
}
