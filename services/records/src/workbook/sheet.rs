//! Reads one sheet's cells into rows.

use std::collections::BTreeMap;
use std::io::{self, Cursor};

use calamine::{Data, DataRef, Dimensions, Reader, Sheets, Xlsx};

use super::{Book, damaged, too_large, values};
use crate::table::{Cell, CellType, Row};

/// A small file can repeat one long text, or reach to the last column, in every row.
const MAX_HELD_MB: usize = 512;

/// Returns up to `limit` rows that are not empty, starting at the row numbered `first`.
pub(super) fn rows(
    book: &mut Book,
    name: &str,
    first: Option<u64>,
    limit: usize,
) -> io::Result<Vec<Row>> {
    let mut grid = Grid::default();
    let is_whole = limit == usize::MAX;
    if let Sheets::Xlsx(book) = book {
        let wanted = limit.saturating_add(first.unwrap_or(0) as usize);
        if read_values(book, name, wanted, &mut grid)? && is_whole {
            mark_uncalculated(book, name, &mut grid)?;
        }
    } else {
        let range = book.worksheet_range(name).map_err(damaged)?;
        let (top, left) = range.start().unwrap_or_default();
        for (row, column, value) in range.used_cells() {
            grid.set((top + row as u32, left + column as u32), values::cell(value, None))?;
        }
    }
    // xlsx lists merged areas after all the cells, so a look at the header goes without them.
    let merged = match book {
        Sheets::Xlsx(book) if is_whole => book.merge_cells_by_sheet_name(name).map_err(damaged)?,
        Sheets::Xls(book) => book.merge_cells_by_sheet_name(name).map_err(damaged)?,
        _ => Vec::new(),
    };
    merged.iter().try_for_each(|area| grid.fill_down(area))?;
    let rows = grid.rows.into_iter();
    let rows = rows.map(|(index, cells)| Row { line: u64::from(index) + 1, cells, error: None });
    Ok(rows.filter(|row| Some(row.line) >= first).take(limit).collect())
}

/// Fills the grid, and returns whether the sheet has any cell without a value.
fn read_values(
    book: &mut Xlsx<Cursor<&[u8]>>,
    name: &str,
    limit: usize,
    grid: &mut Grid,
) -> io::Result<bool> {
    let mut cells = book.worksheet_cells_reader(name).map_err(damaged)?;
    let mut has_blanks = false;
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        let format = cells.styles().get(style).and_then(|style| style.number_format.as_ref());
        let value = Data::from(cell.get_value().clone());
        has_blanks |= value == Data::Empty;
        grid.set(cell.get_position(), values::cell(&value, format.map(|f| &*f.format_code)))?;
        if grid.rows.len() > limit {
            break;
        }
    }
    Ok(has_blanks)
}

/// Libraries write formulas without their results, and such a cell would look empty.
fn mark_uncalculated(
    book: &mut Xlsx<Cursor<&[u8]>>,
    name: &str,
    grid: &mut Grid,
) -> io::Result<()> {
    let mut cells = book.worksheet_cells_reader(name).map_err(damaged)?;
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        if cell.formula.is_some() && cell.value == DataRef::Empty {
            grid.set(cell.pos, Cell { text: String::new(), cell_type: CellType::Uncalculated })?;
        }
    }
    Ok(())
}

#[derive(Default)]
struct Grid {
    rows: BTreeMap<u32, Vec<Cell>>,
    bytes: usize,
}

impl Grid {
    fn set(&mut self, (row, column): (u32, u32), cell: Cell) -> io::Result<()> {
        if cell == Cell::default() {
            return Ok(());
        }
        let cells = self.rows.entry(row).or_default();
        let column = column as usize;
        let width = cells.len().max(column + 1);
        self.bytes += (width - cells.len()) * size_of::<Cell>() + cell.text.len();
        if self.bytes > MAX_HELD_MB << 20 {
            return Err(too_large(&format!(
                "has more than {MAX_HELD_MB} MB of cells in one sheet"
            )));
        }
        cells.resize(width, Cell::default());
        cells[column] = cell;
        Ok(())
    }

    /// Copies a vertically merged cell into each row that it covers, unless that row is empty.
    fn fill_down(
        &mut self,
        &Dimensions { start: (top, left), end: (bottom, _) }: &Dimensions,
    ) -> io::Result<()> {
        let cell = self.rows.get(&top).and_then(|cells| cells.get(left as usize));
        let Some(cell) = cell.filter(|_| top < bottom).cloned() else { return Ok(()) };
        let below: Vec<_> = self.rows.range(top + 1..=bottom).map(|(row, _)| *row).collect();
        below.into_iter().try_for_each(|row| self.set((row, left), cell.clone()))
    }
}
