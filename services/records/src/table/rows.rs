//! The rows and cells of a table, whatever format they came from.

#[derive(Clone)]
pub(crate) struct Row {
    pub line: u64,
    pub cells: Vec<Cell>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cell {
    pub text: String,
    pub cell_type: CellType,
}

/// How a workbook holds a cell. Delimited text has only `Text`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum CellType {
    #[default]
    Text,
    /// A number, whose text has a decimal point whatever mark the table's other cells use.
    Number,
    /// A number with so many digits that the workbook has lost the last of them.
    Rounded,
    /// A formula that was saved without its result.
    Uncalculated,
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, cell_type: CellType::Text }
    }
}

impl Row {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.text.trim())
    }

    pub fn non_empty(&self) -> impl Iterator<Item = &str> {
        self.texts().filter(|text| !text.is_empty())
    }
}
