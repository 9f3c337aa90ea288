//! Turns a table's rows into readings. A row has a column for each signal, or one tag and its value.

use std::collections::{BTreeMap, HashMap};

use belay_records::Options;
use belay_records::time::Calendar;
use serde_json::Value;

use super::columns::{self, DEVICE, QUALITY, SIGNAL, TIME, UNIT, VALUE, is_named};
use crate::batch::{Batch, Origin, Reading};
use crate::catalog::{Catalog, SignalId};
use crate::clock::{Sequence, Time};
use crate::device::canonical;
use crate::payload::{is_bad_quality, number, text};
use crate::units;

/// The state of an import, carried from one row to the next.
pub(super) struct Table<'a> {
    pub batch: Batch,
    device: &'a str,
    calendar: Calendar,
    catalog: Catalog,
    /// Whether `--map` has said which column, if any, names the signal.
    is_signal_mapped: bool,
    /// Each tag has its own, since an export may have all rows of one tag before those of the next.
    sequences: HashMap<String, Sequence>,
    columns: HashMap<String, Column>,
    /// Whether any row has had a `value`.
    has_values: bool,
    /// How many rows have a quality that is not good, and the line of the first.
    marked_bad: Option<(u64, u64)>,
    /// The text cells of the first row that had a value and no tag.
    first_labels: Option<BTreeMap<String, String>>,
    /// The row of units under the header, or null. It is None until a row has been read.
    units_row: Option<Value>,
}

struct Column {
    is_key: bool,
    /// Whether it has had a number. Text in it is then a bad reading.
    is_measured: bool,
    /// How many cells were not numbers, and the line of the first.
    non_numeric: Option<(u64, u64)>,
}

fn cells(row: &Value) -> impl Iterator<Item = (&String, &Value)> {
    row.as_object().into_iter().flatten().filter(|(_, cell)| !cell.is_null())
}

fn cell<'r>(row: &'r Value, names: &[&str]) -> Option<&'r Value> {
    let named = |name: &&str| cells(row).find(|(column, _)| is_named(column, name));
    names.iter().find_map(named).map(|(_, cell)| cell)
}

impl<'a> Table<'a> {
    pub fn new(device: &'a str, options: &Options, calendar: Calendar, catalog: Catalog) -> Self {
        Self {
            batch: Batch::default(),
            device,
            calendar,
            catalog,
            is_signal_mapped: options.map.iter().any(|(field, _)| field == SIGNAL),
            sequences: HashMap::new(),
            columns: HashMap::new(),
            has_values: false,
            marked_bad: None,
            first_labels: None,
            units_row: None,
        }
    }

    /// Whether the row gives the columns' units, as the first may. A paged report repeats it.
    pub fn take_units(&mut self, row: &Value) -> bool {
        if let Some(units_row) = &self.units_row {
            return units_row == row && !row.is_null();
        }
        let is_units = self.time_of(row).is_err()
            && cells(row).all(|(_, cell)| cell.is_string() && number(cell).is_none())
            && cells(row).any(|(_, cell)| cell.as_str().is_some_and(units::is_unit_cell));
        self.units_row = Some(if is_units { row.clone() } else { Value::Null });
        is_units
    }

    fn unit_under(&self, column: &str) -> Option<String> {
        Some(units::in_cell(self.units_row.as_ref()?[column].as_str()?)?.to_owned())
    }

    pub fn take(&mut self, row: &Value, line: u64) -> Result<(), String> {
        let time = self.time_of(row)?;
        if let Some(other) = text(&row[DEVICE]).filter(|it| canonical(it) != canonical(self.device))
        {
            return Err(format!(
                "the row is of device `{other:.40}`; import it with that --device, or give --map {DEVICE}= if that column holds no id"
            ));
        }
        let value = cell(row, &VALUE);
        self.has_values |= value.is_some();
        let name = || cell(row, &["name"]).filter(|_| self.has_values && !self.is_signal_mapped);
        let tag = text(&row[SIGNAL]).or_else(|| text(name()?));
        if tag.is_none() && value.is_some() {
            self.check_labels(row)?;
        }
        let at_us =
            self.sequences.entry(tag.clone().unwrap_or_default()).or_default().resolve(time);
        let quality = cell(row, &QUALITY);
        let unit = cell(row, &UNIT).and_then(Value::as_str).and_then(units::in_cell);
        // Among several measurements, `quality` may be one of them, or the product's grade.
        let is_plainly_bad = |text: &str| text.to_lowercase().starts_with("bad");
        let quality =
            quality.filter(|it| self.has_values || it.as_str().is_some_and(is_plainly_bad));
        let is_bad = quality.is_some_and(is_bad_quality);
        if is_bad {
            self.marked_bad.get_or_insert((0, line)).0 += 1;
        }
        if let Some(signal) = tag.as_deref().filter(|_| self.has_values) {
            if value.is_none() && !is_bad {
                return Ok(());
            }
            let value =
                value.filter(|_| !is_bad).and_then(|it| self.measurement("value", it, line, true));
            let under = self.units_row.as_ref().and_then(|units_row| cell(units_row, &VALUE));
            let under = under.and_then(Value::as_str).and_then(units::in_cell).map(str::to_owned);
            let unit = unit.or(under.as_deref());
            return self.add(signal, unit, Reading { at_us, value: value.unwrap_or(f64::NAN) });
        }
        if let Some(tag) = &tag
            && tag
                .replace(',', ".")
                .parse::<f64>()
                .is_ok_and(|it| it.fract() != 0.0 || cells(row).count() == 2)
        {
            return Err(format!(
                "`{tag:.40}` is read as a signal's name; give --map {SIGNAL}= if that column holds readings"
            ));
        }
        for (name, cell) in cells(row) {
            let is_about_value =
                value.is_some() && QUALITY.iter().chain(&UNIT).any(|other| is_named(name, other));
            if is_about_value {
                continue;
            }
            let Some(measured) = self.measurement(name, cell, line, false) else { continue };
            let under = self.unit_under(name);
            let unit = unit.filter(|_| value == Some(cell)).or(under.as_deref());
            let reading = Reading { at_us, value: if is_bad { f64::NAN } else { measured } };
            match &tag {
                Some(tag) => self.add(&format!("{tag}/{name}"), unit, reading)?,
                None => self.add(name, unit, reading)?,
            }
        }
        Ok(())
    }

    /// Says how the cells that were not numbers were treated, with the line of the first in each
    /// column.
    pub fn warnings(&self) -> impl Iterator<Item = (u64, String)> {
        let warnings = self.columns.iter().filter_map(|(name, column)| {
            let (count, line) = column.non_numeric?;
            let fate = if column.is_measured { "count as bad readings" } else { "are left out" };
            Some((line, format!("`{name}` is not a number here; {count} such cells {fate}")))
        });
        let marked = self.marked_bad.map(|(count, line)| {
            (
                line,
                format!(
                    "the quality is not Good or 192 here; {count} such rows count as bad readings"
                ),
            )
        });
        let mut warnings: Vec<_> = warnings.chain(marked).collect();
        warnings.sort();
        warnings.into_iter()
    }

    /// The unit becomes part of the stored name. So two units never share a series, even in a
    /// cluster, where an import does not know what is stored.
    fn add(&mut self, signal: &str, unit: Option<&str>, reading: Reading) -> Result<(), String> {
        let whole = unit.map(|unit| units::whole_name(signal.trim(), unit));
        let signal = whole.as_deref().unwrap_or(signal);
        let label = SignalId { device: self.device, signal, unit, ..SignalId::default() };
        self.catalog.add(&mut self.batch, Origin::File, label, reading)
    }

    /// Returns None for a cell that is no reading, good or bad.
    fn measurement(
        &mut self,
        name: &str,
        cell: &Value,
        line: u64,
        is_measured: bool,
    ) -> Option<f64> {
        if !self.columns.contains_key(name) {
            let is_key = columns::is_key(name);
            self.columns.insert(name.into(), Column { is_key, is_measured, non_numeric: None });
        }
        let column = self.columns.get_mut(name).filter(|column| !column.is_key)?;
        let value = number(cell);
        column.is_measured |= value.is_some();
        if value.is_none() {
            column.non_numeric.get_or_insert((0, line)).0 += 1;
        }
        value.or(column.is_measured.then_some(f64::NAN))
    }

    /// Text that changes beside a lone `value` is most likely a tag under a header that is unknown.
    fn check_labels(&mut self, row: &Value) -> Result<(), String> {
        if self.is_signal_mapped {
            return Ok(());
        }
        let first = self.first_labels.get_or_insert_with(|| {
            let is_label = |name: &str| {
                let mut known = VALUE.iter().chain(&QUALITY).chain(&UNIT);
                !columns::is_key(name) && !known.any(|known| is_named(name, known))
            };
            let labels = cells(row).filter(|(name, cell)| is_label(name) && number(cell).is_none());
            labels.filter_map(|(name, cell)| Some((name.clone(), text(cell)?))).collect()
        });
        let changed = first.iter().find(|(name, first)| {
            row[name.as_str()].as_str().is_some_and(|label| label != first.as_str())
        });
        changed.map_or(Ok(()), |(name, _)| {
            Err(format!(
                "`{name}` changes, so the rows may be of several signals; give --map '{SIGNAL}={name}', or --map {SIGNAL}= if they are of one"
            ))
        })
    }

    /// Some exports have the date and the time of day in two columns.
    fn time_of(&self, row: &Value) -> Result<Time, String> {
        let filled = |name: &str| text(&row[name]).filter(|text| !text.trim().is_empty());
        let written = TIME.into_iter().find_map(filled);
        let written =
            written.ok_or("the row has no time; name its column with --map time=COLUMN")?;
        let read = |written: &str| Time::read(written, &self.calendar);
        let dated = filled("date").map(|date| read(&format!("{} {}", date.trim(), written.trim())));
        dated.and_then(Result::ok).map_or_else(|| read(&written), Ok)
    }
}
