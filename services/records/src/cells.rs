//! Converts a table's cell to the type of its field.

use serde_json::{Number, Value};

use belay_numbers::{TOO_LONG, is_rounded, rounded_number};

/// A field that the caller expects each record to have.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
    /// A table that has no column for a required field is refused as a whole.
    pub is_required: bool,
    /// The aliases to try, in order, if no column has the field's name. Each is one column or
    /// several to be joined, and a record takes the first that is not empty in its row.
    pub columns: Vec<Vec<String>>,
}

impl Field {
    /// Makes a field with no aliases.
    pub fn new(name: &str, kind: Kind, is_required: bool) -> Self {
        Self { name: name.to_owned(), kind, is_required, columns: Vec::new() }
    }
}

/// The type of a field. An empty cell leaves its field out, for every type but `Text`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    /// Text, which may be empty.
    #[default]
    Text,
    /// Text that is left out when it is empty.
    NonEmptyText,
    /// Text that identifies a record. If it is joined from several columns, none may be empty.
    Key,
    /// Text that is rewritten in ISO 8601 if it is an unambiguous date, and otherwise kept.
    Date,
    Number,
    /// A number if the cell holds one, and otherwise text.
    NumberOrText,
    Boolean,
    /// A list or an object, written as JSON.
    Json,
}

/// The mark between the whole part of a number and its fraction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// Returns the mark that a number uses, if it is valid with only one of the two.
    pub(crate) fn implied_by(cell: &str) -> Option<Self> {
        match (Self::Point.read(cell), Self::Comma.read(cell)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }

    /// Rewrites the cell with a decimal point and no grouping, if its digits are grouped properly.
    fn canonical(self, cell: &str) -> Option<String> {
        let (mark, grouping) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let cell = to_half_width(cell);
        // SAP puts the sign last.
        let negative = cell.strip_prefix('-').or(cell.strip_suffix('-'));
        let (sign, digits) = negative.map_or(("", cell.trim_start_matches('+')), |d| ("-", d));
        let (whole, fraction) =
            digits.split_once(mark).map_or((digits, None), |(w, f)| (w, Some(f)));
        let groups: Vec<_> =
            whole.split([grouping, ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
        let is_grouped = (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
        if groups.len() > 1 && !is_grouped {
            return None;
        }
        let fraction = fraction.map_or(String::new(), |f| format!(".{f}"));
        Some(format!("{sign}{}{fraction}", groups.concat()))
    }

    fn read(self, cell: &str) -> Option<Number> {
        let canonical = self.canonical(cell).filter(|canonical| !is_rounded(canonical))?;
        // A workbook cannot tell 12.0 from 12, and the same table must read the same as text.
        let real = || match canonical.parse::<f64>().ok()? {
            whole if whole.fract() == 0.0 && whole.abs() < 1e15 => Some((whole as i64).into()),
            real => Number::from_f64(real),
        };
        (canonical.parse::<i64>().ok().map(Number::from))
            .or_else(|| canonical.parse::<u64>().ok().map(Number::from))
            .or_else(real)
    }

    /// Parses a number. `decimal` is `None` if nothing in the table shows which mark it uses.
    pub(crate) fn number(decimal: Option<Self>, cell: &str) -> Result<Number, String> {
        match (Self::Point.read(cell), Self::Comma.read(cell), decimal) {
            (Some(point), Some(comma), None) if point != comma => Err(format!(
                "`{cell}` may be {point} or {comma}; say which with --decimal point or --decimal comma"
            )),
            (Some(_), Some(comma), Some(Self::Comma)) => Ok(comma),
            (None, None, _)
                if [Self::Point, Self::Comma].into_iter().any(|mark| {
                    mark.canonical(cell).is_some_and(|canonical| is_rounded(&canonical))
                }) =>
            {
                Err(format!("`{cell}` {TOO_LONG}; make the field a string in `input_schema`"))
            }
            (point, comma, _) => {
                point.or(comma).ok_or(format!("`{cell}` is not a number; correct it or empty it"))
            }
        }
    }
}

impl Kind {
    pub(crate) fn read(
        self,
        cell: String,
        decimal: Option<DecimalMark>,
    ) -> Result<Option<Value>, String> {
        let trimmed = cell.trim();
        Ok(Some(match self {
            Self::Text => cell.into(),
            _ if trimmed.is_empty() => return Ok(None),
            Self::NonEmptyText | Self::Key | Self::Date => cell.into(),
            Self::NumberOrText
                if DecimalMark::Point
                    .read(trimmed)
                    .or(DecimalMark::Comma.read(trimmed))
                    .is_none()
                    || trimmed.parse::<std::net::Ipv4Addr>().is_ok() =>
            {
                cell.into()
            }
            Self::Number | Self::NumberOrText => DecimalMark::number(decimal, trimmed)?.into(),
            Self::Boolean => match trimmed.to_lowercase().as_str() {
                "true" | "yes" | "y" | "1" | "是" => true.into(),
                "false" | "no" | "n" | "0" | "否" => false.into(),
                _ => {
                    return Err(format!(
                        "`{trimmed}` is neither true nor false; write one of those"
                    ));
                }
            },
            Self::Json => match serde_json::from_str(trimmed) {
                Ok(_) if rounded_number(trimmed).is_some() => {
                    return Err(format!("a number {TOO_LONG}; put it in quotes, as text"));
                }
                parsed => parsed.map_err(|error| format!("this is not JSON: {error}"))?,
            },
        }))
    }
}

/// Replaces `−`, and the full-width forms that a Chinese keyboard types, with ASCII.
pub(crate) fn to_half_width(text: &str) -> String {
    let to_half_width = |c: char| match c {
        '！'..='～' => char::from_u32(c as u32 - 0xfee0).unwrap_or(c),
        '−' => '-',
        _ => c,
    };
    text.chars().map(to_half_width).collect()
}
