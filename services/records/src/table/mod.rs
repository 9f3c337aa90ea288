//! Turns a table into records, whether it came from delimited text, a pipe table or a sheet.

mod csv;
mod date_columns;
mod dialect;
mod header;
mod pipe_table;
mod rows;
#[cfg(test)]
pub(crate) mod tests;
mod totals;

use std::io;

use serde_json::{Map, Value};

use crate::columns::{self, Column, Role};
use crate::{DecimalMark, Error, Kind, Options, Record, RecordError, Records};
use belay_numbers::TOO_LONG;
use date_columns::DateColumns;
pub(crate) use dialect::read;
pub(crate) use header::{SAMPLE_ROWS, detect_decimal_mark, find_header};
pub(crate) use rows::{Cell, CellType, Row};

/// The error values that a spreadsheet shows, and also saves in CSV.
const SHEET_ERRORS: [&str; 9] =
    ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"];

type Rows = Box<dyn Iterator<Item = io::Result<Row>> + Send>;

pub(crate) struct Table {
    /// The rows above the header.
    pub titles: Vec<Row>,
    pub header: Row,
    pub rows: Rows,
    pub decimal: Option<DecimalMark>,
    /// Whether serial dates count from 1904.
    pub is_1904: bool,
}

/// `table` is None for an empty file.
pub(crate) fn records(table: Option<Table>, options: &Options) -> Result<Records, Error> {
    let Some(Table { titles, header, rows, decimal, is_1904 }) = table else {
        return Ok(Box::new(std::iter::empty()));
    };
    let columns = (header.error.clone().map_or(Ok(()), Err))
        .and_then(|()| columns::choose(&header.texts().collect::<Vec<_>>(), options))
        .map_err(|cause| Error::BadHeader { line: header.line, cause })?;
    let width = header.cells.len();
    let is_repeat = header::repeat_matcher(&titles, &header);
    let rows = Box::new(rows.filter(move |row| !row.as_ref().is_ok_and(&is_repeat)));
    let rows = if width > 1 { totals::without_totals(rows, options.notes.clone()) } else { rows };
    Ok(Box::new(DateColumns::new(rows, &header, &columns, is_1904, options).map(move |row| {
        let row = row?;
        Ok(Record { line: row.line, value: record(row, &columns, width, decimal) })
    })))
}

fn record(
    mut row: Row,
    columns: &[Column],
    width: usize,
    decimal: Option<DecimalMark>,
) -> Result<Value, RecordError> {
    if let Some(error) = row.error {
        return Err(RecordError::Malformed(error));
    }
    let used = row.cells.iter().rposition(|cell| !cell.text.is_empty()).map_or(0, |last| last + 1);
    if used > width {
        return Err(RecordError::Malformed(format!(
            "the row has {used} cells and the header {width}; put quotes around a cell that holds the delimiter"
        )));
    }
    // Some programs leave out the empty cells at the end of a row.
    row.cells.resize(width, Cell::default());
    let mut fields = Map::new();
    for column @ Column { field, .. } in columns {
        let value = value(&row.cells, column, decimal)
            .map_err(|cause| RecordError::InvalidCell { field: field.clone(), cause })?;
        fields.extend(value.map(|value| (field.clone(), value)));
    }
    Ok(fields.into())
}

fn value(
    cells: &[Cell],
    column: &Column,
    decimal: Option<DecimalMark>,
) -> Result<Option<Value>, String> {
    let mut found = Cell::default();
    for source in &column.sources {
        // A record is worth having even without its date.
        if column.role == Role::Expected && column.kind != Kind::Date {
            source.iter().try_for_each(|index| check_cell(&cells[*index]))?;
        }
        if column.kind != Kind::Date
            && source.iter().any(|it| cells[*it].cell_type == CellType::Rounded)
        {
            return Err(format!(
                "the number {TOO_LONG}; format the column as text, and enter it again"
            ));
        }
        found = match source[..] {
            [only] => cells[only].clone(),
            _ => {
                let parts: Vec<_> = source.iter().map(|index| &*cells[*index].text).collect();
                columns::join(column.kind, &parts).into()
            }
        };
        if !found.text.trim().is_empty() {
            break;
        }
    }
    match found.cell_type {
        _ if column.role == Role::Unnamed && found.text.is_empty() => Ok(None),
        CellType::Number => column.kind.read(found.text, Some(DecimalMark::Point)),
        _ => column.kind.read(found.text, decimal),
    }
}

fn check_cell(cell: &Cell) -> Result<(), String> {
    if cell.cell_type == CellType::Uncalculated {
        return Err("the formula has no saved result; open the workbook and save it again".into());
    }
    match SHEET_ERRORS.contains(&&*cell.text) {
        true => Err(format!("`{}` is a spreadsheet's error; correct it or empty it", cell.text)),
        false => Ok(()),
    }
}
