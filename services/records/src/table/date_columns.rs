//! Rewrites a table's dates in ISO 8601.
//!
//! `03/04/2026` is settled by the user, or by a `13/04/2026` anywhere in the same column if no
//! `04/13/2026` is there too. Otherwise it stays as it is, and the user is told.

use std::collections::VecDeque;
use std::io;

use super::{Cell, CellType, Row, Rows};
use crate::columns::Column;
use crate::dates::{DateError, DateOrder, Interpretations};
use crate::{Kind, Notes, Options};

/// The search past an ambiguous date is limited, since the rows that it reads are held in memory.
const LOOK_AHEAD_BYTES: usize = 64 << 20;
const DAYS_FROM_1900_TO_1904: f64 = 1462.0;

pub(super) struct DateColumns {
    rows: Rows,
    ahead: VecDeque<io::Result<Row>>,
    columns: Vec<DateColumn>,
    given: Option<DateOrder>,
    is_1904: bool,
    notes: Notes,
}

#[derive(Default)]
struct DateColumn {
    index: usize,
    name: String,
    /// The first line that can only be day first, and the first that can only be month first.
    day_first_at: Option<u64>,
    month_first_at: Option<u64>,
    has_noted: bool,
}

impl DateColumns {
    pub fn new(
        rows: Rows,
        header: &Row,
        columns: &[Column],
        is_1904: bool,
        options: &Options,
    ) -> Self {
        let dated = columns.iter().filter(|column| column.kind == Kind::Date);
        let mut indexes: Vec<_> = dated.flat_map(|c| &c.sources).map(|source| source[0]).collect();
        indexes.sort_unstable();
        indexes.dedup();
        let column = |index: usize| DateColumn {
            index,
            name: header.cells[index].text.clone(),
            ..Default::default()
        };
        let given = options.date_order;
        let notes = options.notes.clone();
        let columns = indexes.into_iter().map(column).collect();
        Self { rows, ahead: VecDeque::new(), columns, given, is_1904, notes }
    }

    fn look_ahead(&mut self) {
        let mut bytes = 0;
        while bytes < LOOK_AHEAD_BYTES {
            let Some(next) = self.rows.next() else { return };
            let Ok(row) = &next else { return self.ahead.push_back(next) };
            bytes +=
                row.cells.iter().map(|cell| size_of::<Cell>() + cell.text.len()).sum::<usize>();
            bytes += size_of::<Row>();
            for column in &mut self.columns {
                let _ = column.observe(row);
            }
            self.ahead.push_back(next);
        }
    }

    fn rewrite(&mut self, row: &mut Row) {
        for column in self.columns.iter().filter(|_| self.is_1904) {
            if let Some(cell @ Cell { cell_type: CellType::Number | CellType::Rounded, .. }) =
                row.cells.get_mut(column.index)
                && let Ok(days @ 1.0..100_000.0) = cell.text.parse::<f64>()
            {
                cell.text = (days + DAYS_FROM_1900_TO_1904).to_string();
            }
        }
        let interpretations: Vec<_> =
            self.columns.iter_mut().map(|column| column.observe(row)).collect();
        let is_ambiguous =
            interpretations.iter().flatten().any(|interpretations| interpretations.is_ambiguous());
        if is_ambiguous && self.given.is_none() && self.ahead.is_empty() {
            self.look_ahead();
        }
        for (column, interpretations) in self.columns.iter_mut().zip(interpretations) {
            let Some(cell) = row.cells.get_mut(column.index) else { continue };
            let implied = interpretations.ok().and_then(Interpretations::implied_order);
            let order = implied.or(self.given).or(column.order());
            let note =
                match interpretations.and_then(|interpretations| interpretations.choose(order)) {
                    Ok(parsed) => {
                        let note = (self.given.is_some() && order != self.given)
                            .then(|| "the date cannot be as --date-order says".to_owned());
                        *cell = parsed.to_string().into();
                        note
                    }
                    Err(DateError::Placeholder) => {
                        *cell = Cell::default();
                        None
                    }
                    Err(DateError::Ambiguous) => Some(column.ambiguity_note()),
                    Err(DateError::Unreadable) => None,
                };
            // The note leaves out the cell itself, since it may be sensitive.
            if let Some(note) = note.filter(|_| !column.has_noted) {
                column.has_noted = true;
                self.notes.emit(format!("line {}: in `{}`, {note}", row.line, column.name));
            }
        }
    }
}

impl DateColumn {
    fn observe(&mut self, row: &Row) -> Result<Interpretations, DateError> {
        let cell = row.cells.get(self.index).filter(|_| row.error.is_none());
        let interpretations = Interpretations::of(&cell.ok_or(DateError::Placeholder)?.text)?;
        match interpretations.implied_order() {
            Some(DateOrder::DayFirst) => self.day_first_at = self.day_first_at.or(Some(row.line)),
            Some(DateOrder::MonthFirst) => {
                self.month_first_at = self.month_first_at.or(Some(row.line));
            }
            None => {}
        }
        Ok(interpretations)
    }

    fn order(&self) -> Option<DateOrder> {
        match (self.day_first_at, self.month_first_at) {
            (Some(_), None) => Some(DateOrder::DayFirst),
            (None, Some(_)) => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }

    fn ambiguity_note(&self) -> String {
        let cause = match self.day_first_at.zip(self.month_first_at) {
            Some((day, month)) => {
                format!(
                    "the column has the day first on line {day} and the month first on line {month}"
                )
            }
            None => "no other date in the column shows which".to_owned(),
        };
        format!(
            "the date may be day or month first, and {cause}. Such dates are left to the \
             workflow's own setting, if it has one; or give --date-order day-first or --date-order month-first"
        )
    }
}

impl Iterator for DateColumns {
    type Item = io::Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut next = self.ahead.pop_front().or_else(|| self.rows.next())?;
        if let Ok(row) = &mut next {
            self.rewrite(row);
        }
        Some(next)
    }
}
