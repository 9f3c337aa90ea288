//! Leaves out the rows of totals that reports and spreadsheets put under a table.

use std::collections::VecDeque;

use super::{Row, Rows};
use crate::Notes;
use crate::columns::normalize_name;

const LABELS: [&str; 15] = [
    "total",
    "totals",
    "grandtotal",
    "subtotal",
    "sum",
    "overallresult",
    "totalrecords",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "合计",
    "总计",
    "共计",
    "小计",
];

/// Drops totals only at the very end, since a record further up may be named `Total`.
pub(super) fn without_totals(mut rows: Rows, notes: Notes) -> Rows {
    let mut held = VecDeque::new();
    Box::new(std::iter::from_fn(move || {
        while held.is_empty()
            || held.back().is_some_and(|row| matches!(row, Ok(row) if is_total(row)))
        {
            let Some(row) = rows.next() else {
                for Row { line, .. } in held.drain(..).flatten() {
                    notes.emit(format!("line {line} is a total, and is not read as a record"));
                }
                return None;
            };
            held.push_back(row);
        }
        held.pop_front()
    }))
}

/// In a total, the first cell that is not empty is one of [`LABELS`], and any others are amounts.
fn is_total(row: &Row) -> bool {
    let is_label = |cell: &str| {
        let is_count = |c: char| c.is_ascii_digit() || ":：()* ".contains(c);
        let has_count = cell.contains([':', '：', '(']);
        let label = if has_count { cell.trim_matches(is_count) } else { cell.trim_matches('*') };
        LABELS.contains(&normalize_name(label).as_str())
    };
    let is_amount = |cell: &str| !cell.contains(char::is_alphabetic);
    let mut filled = row.non_empty();
    row.error.is_none() && filled.next().is_some_and(is_label) && filled.all(is_amount)
}
