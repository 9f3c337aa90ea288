//! Brings a table of recorded readings into the store, or in a cluster onto the topic of imports.

mod columns;
mod table;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use belay_records::{Options, Record, time};
use jiff::Timestamp;
use serde::Serialize;

use crate::batch::{Batch, Conflict, Origin, check_name};
use crate::catalog::Catalog;
use crate::context::SensorContext;
use crate::unused_limits;
use table::Table;

const BATCH_READINGS: usize = 250_000;

/// The totals of one import of readings.
#[derive(Debug, Default, Serialize)]
pub struct Imported {
    /// How many rows were read.
    pub imported: u64,
    /// How many rows could not be read.
    pub rejected: u64,
    /// How many readings have the signal and time of another, but not its value.
    #[serde(skip_serializing_if = "is_zero")]
    pub conflicts: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// Where a file's readings go.
pub struct Destination<'a> {
    /// The store or the topic to write to.
    pub context: &'a SensorContext,
    /// The device that the readings are from.
    pub device: &'a str,
    /// Whether they take the place of imported readings of the same signal and time.
    pub replaces: bool,
}

/// Imports a file of readings, and gives `warn` each mistake with its line. An import that was cut
/// off can be repeated.
pub fn import(
    file: &Path,
    options: Options,
    Destination { context, device, replaces }: Destination,
    warn: &mut dyn FnMut(String),
) -> Result<Imported> {
    check_name("device", device).map_err(|cause| anyhow!(cause))?;
    let options = columns::options(options);
    let unreadable = || format!("{} cannot be read", file.display());
    let name = file.file_name().unwrap_or_default().display();
    let calendar = context.settings.calendar();
    let mut table =
        Table::new(device, &options, calendar.clone(), Catalog::load(&context.store()?)?);
    let mut sink = context.sink(Origin::File)?;
    let mut conflicts = BTreeMap::<String, Conflict>::new();
    let mut commit = |batch: &mut Batch| -> Result<()> {
        for found in sink.commit(&Batch { replaces, ..std::mem::take(batch) })? {
            let earlier = conflicts.entry(found.signal.clone());
            earlier.and_modify(|earlier| earlier.count += found.count).or_insert(found);
        }
        Ok(())
    };
    let mut tally = Imported::default();
    for record in belay_records::open(file, &options).with_context(unreadable)? {
        let Record { line, value } = record.with_context(unreadable)?;
        if value.as_ref().is_ok_and(|row| table.take_units(row)) {
            continue;
        }
        match value.map_err(|error| error.to_string()).and_then(|row| table.take(&row, line)) {
            Ok(()) => tally.imported += 1,
            Err(cause) => {
                tally.rejected += 1;
                warn(format!("{name}:{line}: rejected: {cause}"));
            }
        }
        if table.batch.count >= BATCH_READINGS {
            commit(&mut table.batch)?;
        }
    }
    commit(&mut table.batch)?;
    table.warnings().for_each(|(line, warning)| warn(format!("{name}:{line}: {warning}")));
    for Conflict { signal, at_us, values: [first, second], count } in conflicts.into_values() {
        tally.conflicts += count;
        let at = time::local(Timestamp::from_microsecond(at_us)?, &calendar);
        warn(format!(
            "{name}: conflict: `{signal}` is both {first} and {second} at {at} ({count} in all), and \
             both are kept; if a column tells them apart, name it with --map signal=COLUMN or \
             --map device_id=COLUMN, and to correct an earlier import give --replace"
        ));
    }
    // In a cluster the readings are still on their way to the store.
    if context.relay_topic(Origin::File).is_none() {
        unused_limits::warnings(context, device)?.into_iter().for_each(warn);
    }
    Ok(tally)
}
