//! A run's history, for people.

use belay_core::history::EventView;
use belay_protocol::text::one_line;
use comfy_table::ColumnConstraint;
use serde_json::{Map, Value};

use super::{local_time, table};

const DETAIL_WIDTH: usize = 200;
/// These fields have columns of their own, or are of use only to programs.
const NOT_DETAILS: [&str; 12] = [
    "step",
    "parent",
    "definition",
    "digest",
    "reuse_key",
    "code_hash",
    "position",
    "kept",
    "signature",
    "undo_from",
    "address",
    "irreversible",
];

/// Lays events out as a table.
pub fn list(events: &[EventView]) -> String {
    let mut table = table(&["#", "TIME", "EVENT", "STEP", "DETAIL"]);
    table.set_constraints([ColumnConstraint::ContentWidth; 4]);
    table.add_rows(events.iter().map(cells));
    table.trim_fmt()
}

/// Describes one event, for a history that is printed as it grows.
pub fn line(event: &EventView) -> String {
    let [seq, time, kind, step, detail] = cells(event);
    format!("{seq:<4} {time}  {kind:<16} {step:<3} {detail}").trim_end().to_owned()
}

fn cells(event: &EventView) -> [String; 5] {
    let step = event.step().filter(|step| *step > 0);
    [
        event.seq.to_string(),
        local_time(event.at_ms, "%m-%d %H:%M:%S%.3f"),
        event.kind.clone(),
        step.map_or(String::new(), |step| step.to_string()),
        one_line(&details(Some(&event.fields)).join(" "), DETAIL_WIDTH),
    ]
}

/// Writes an event's fields as `name=value`. Belay's own nested records are spread out, and users'
/// values stay JSON.
fn details(fields: Option<&Map<String, Value>>) -> Vec<String> {
    let fields =
        fields.into_iter().flatten().filter(|(name, _)| !NOT_DETAILS.contains(&name.as_str()));
    fields
        .flat_map(|(name, value)| match (name.as_str(), value) {
            (_, Value::Null | Value::Bool(false)) => vec![],
            ("work", Value::Object(kinds)) => kinds
                .iter()
                .flat_map(|(kind, fields)| {
                    [kind.to_lowercase()].into_iter().chain(details(fields.as_object()))
                })
                .collect(),
            ("ask" | "then" | "error" | "spend" | "brief" | "allowance", _) => {
                details(value.as_object())
            }
            (_, Value::String(text)) => vec![format!("{name}={text}")],
            _ => vec![format!("{name}={value}")],
        })
        .collect()
}
