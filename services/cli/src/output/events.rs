//! A run's history, for people.

use belay_protocol::text::one_line;
use comfy_table::ColumnConstraint;
use serde_json::Value;

use super::{local_time, table};

const DETAIL_WIDTH: usize = 200;
/// In columns of their own, or of use only to programs.
const NOT_DETAILS: [&str; 15] = [
    "run_id",
    "seq",
    "at_ms",
    "type",
    "step",
    "parent",
    "definition",
    "digest",
    "reuse_key",
    "position",
    "kept",
    "signature",
    "undo_from",
    "address",
    "irreversible",
];

pub fn list(events: &[Value]) -> String {
    let mut table = table(&["#", "TIME", "EVENT", "STEP", "DETAIL"]);
    table.set_constraints([ColumnConstraint::ContentWidth; 4]);
    for event in events {
        table.add_row([
            event["seq"].to_string(),
            local_time(event["at_ms"].as_i64().unwrap_or(0), "%m-%d %H:%M:%S%.3f"),
            event["type"].as_str().unwrap_or("").to_owned(),
            event["step"]
                .as_u64()
                .filter(|step| *step > 0)
                .map_or(String::new(), |step| step.to_string()),
            one_line(&details(event).join(" "), DETAIL_WIDTH),
        ]);
    }
    table.trim_fmt()
}

/// Belay's own nested records are spread out. Users' values stay JSON.
fn details(fields: &Value) -> Vec<String> {
    let fields = fields
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !NOT_DETAILS.contains(&name.as_str()));
    fields
        .flat_map(|(name, value)| match (name.as_str(), value) {
            (_, Value::Null | Value::Bool(false)) => vec![],
            ("work", Value::Object(kinds)) => kinds
                .iter()
                .flat_map(|(kind, fields)| [kind.to_lowercase()].into_iter().chain(details(fields)))
                .collect(),
            ("ask" | "then" | "error" | "spend" | "brief" | "allowance", _) => details(value),
            (_, Value::String(text)) => vec![format!("{name}={text}")],
            _ => vec![format!("{name}={value}")],
        })
        .collect()
}
