//! What commands print. Standard output has the results alone; all else goes to standard error.

pub mod csv;
pub mod deltas;
pub mod diff;
pub mod erasures;
pub mod events;
pub mod queues;
pub mod redo;
pub mod replays;
pub mod runs;
pub mod steps;

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::Result;
use belay_protocol::Millis;
use belay_protocol::text::printable;
use comfy_table::{ContentArrangement, Table, presets};

/// The reader of standard output has gone, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct PipeClosed;

/// Prints a result, and ends its line.
pub fn print(text: impl Display) -> Result<()> {
    // The line is written in one piece, so that a kill cannot leave half of it.
    match std::io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(PipeClosed.into()),
        written => Ok(written?),
    }
}

/// Prints a result as one line of JSON.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)?)
}

/// Prints results as JSON Lines, in one write.
pub fn print_json_lines(values: impl IntoIterator<Item: serde::Serialize>) -> Result<()> {
    let lines = values.into_iter().map(|value| serde_json::to_string(&value));
    let lines = lines.collect::<Result<Vec<_>, _>>()?;
    if lines.is_empty() { Ok(()) } else { print(lines.join("\n")) }
}

/// Prints a line to standard error, without control characters.
pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&text.to_string()));
}

fn local_time(at_ms: Millis, format: &str) -> String {
    let at = jiff::Timestamp::from_millisecond(at_ms).unwrap_or_default();
    jiff::tz::TimeZone::system().to_datetime(at).strftime(format).to_string()
}

/// Starts a table for a terminal.
pub fn table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_header(header);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table
}
