//! What a table's first rows show: which is the header, and which decimal mark is used.

use std::collections::HashSet;

use std::cmp::Reverse;

use super::{Row, Stored};
use crate::columns::{known_names, letters};
use crate::{Decimal, Options};

pub(crate) const SAMPLE_ROWS: usize = 200;

/// The header's place among rows that are not empty, and how many expected names it has.
///
/// Rows above the header are titles: each has fewer cells than it, so no data is taken for one.
pub(crate) fn find_header(rows: &[Row], options: &Options) -> (usize, usize) {
    let known = known_names(options);
    let names = |index: usize| rows[index].filled().filter(|c| known.contains(&letters(c))).count();
    if options.header_line.is_some() {
        return (0, names(0));
    }
    let filled: Vec<_> = rows.iter().map(|row| row.filled().count()).collect();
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
    let is_words = |row: &Row| row.filled().all(|cell| cell.parse::<f64>().is_err());
    let is_header = |index: &usize| Some(&filled[*index]) >= usual && is_words(&rows[*index]);
    (candidates.into_iter().find(is_header).unwrap_or(0), 0)
}

/// The one mark that these rows' numbers show, or else `usual` if they show neither.
pub(crate) fn decimal_shown(rows: &[Row], usual: Option<Decimal>) -> Option<Decimal> {
    let typed = || {
        let cells = rows.iter().flat_map(|row| row.cells.iter().enumerate());
        cells.filter(|(_, cell)| cell.stored == Stored::Text).map(|(at, it)| (at, it.text.trim()))
    };
    let unclear: HashSet<_> = typed()
        .filter(|(_, text)| {
            Decimal::number(Some(Decimal::Point), text)
                != Decimal::number(Some(Decimal::Comma), text)
        })
        .map(|it| it.0)
        .collect();
    // Groups such as `10.100.200` may be an address or an id, so they speak only for their own column.
    let telling = typed().filter(|(column, text)| {
        unclear.contains(column) || text.matches('.').count() == 1 || text.matches(',').count() == 1
    });
    let shown: Vec<_> = telling.filter_map(|(_, text)| Decimal::shown_by(text)).collect();
    match (shown.contains(&Decimal::Point), shown.contains(&Decimal::Comma)) {
        (false, true) => Some(Decimal::Comma),
        (true, false) => Some(Decimal::Point),
        (false, false) => usual,
        (true, true) => None,
    }
}

/// A report that was printed by the page repeats its header, and its titles with a new page number.
pub(super) fn repeats(titles: &[Row], header: &Row) -> impl Fn(&Row) -> bool + use<> {
    let wording =
        |row: &Row| row.filled().collect::<String>().replace(|c: char| !c.is_alphabetic(), "");
    let names: Vec<_> = header.filled().map(str::to_owned).collect();
    // Cell for cell, so that a record which only mentions a title is never dropped.
    let shape = |row: &Row| {
        let filled = row.texts().enumerate().filter(|(_, text)| !text.is_empty());
        filled.map(|(index, _)| index).collect::<Vec<_>>()
    };
    let titles: Vec<_> = (titles.iter().map(|title| (shape(title), wording(title))))
        .filter(|(_, wording)| !wording.is_empty())
        .collect();
    move |row| {
        let is_title = |(cells, words): &(Vec<usize>, String)| {
            cells.len() == row.filled().count() && *cells == shape(row) && *words == wording(row)
        };
        names.len() > 1 && (row.filled().eq(&names) || titles.iter().any(is_title))
    }
}
