//! The record of erasures, for people.

use belay_core::erasure::{Erasure, ErasureStatus};
use belay_protocol::text::one_line;

use super::{local_time, table};

const TIME: &str = "%Y-%m-%d %H:%M:%S";
const TEXT_WIDTH: usize = 80;

/// Lays the erasures out as a table.
pub fn list(erasures: &[Erasure]) -> String {
    let mut table = table(&["WHEN", "BY", "SUBJECT'S HASH", "RUNS", "STATUS", "DETAIL"]);
    table.add_rows(erasures.iter().map(
        |Erasure { request, status, runs, waiting_for, problem, .. }| {
            let status = match status {
                ErasureStatus::Erasing => "erasing",
                ErasureStatus::Purging => "purging",
                ErasureStatus::Done => "done",
            };
            let waits =
                (!waiting_for.is_empty()).then(|| format!("waits for {}", waiting_for.join(", ")));
            [
                local_time(request.at_ms, TIME),
                one_line(&request.by, TEXT_WIDTH),
                one_line(&request.subject_hash, TEXT_WIDTH),
                runs.to_string(),
                status.to_owned(),
                one_line(
                    problem.as_ref().or(waits.as_ref()).map_or("", String::as_str),
                    TEXT_WIDTH,
                ),
            ]
        },
    ));
    table.trim_fmt()
}
