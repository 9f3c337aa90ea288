//! Pauses and queues, for people.

use belay_node::{Pace, QueueDepth};
use belay_protocol::text::one_line;

use super::{local_time, table};

const TIME: &str = "%Y-%m-%d %H:%M:%S";
const TEXT_WIDTH: usize = 80;

/// Lays the pauses and the queues out as a table each.
pub fn describe(Pace { pauses, queues, .. }: &Pace) -> String {
    let mut paused = table(&["PAUSED", "SINCE", "BY", "REASON"]);
    paused.add_rows(pauses.iter().map(|pause| {
        [
            format!("{} {}", pause.kind.name(), one_line(&pause.name, TEXT_WIDTH)),
            local_time(pause.at_ms, TIME),
            one_line(&pause.by, TEXT_WIDTH),
            one_line(pause.reason.as_deref().unwrap_or(""), TEXT_WIDTH),
        ]
    }));
    let mut queued = table(&["WORKFLOW", "WAITS FOR", "PRIORITY", "RUNS", "OLDEST"]);
    queued.add_rows(queues.iter().map(|queue| {
        let QueueDepth { waits_for, agent, workflow, priority, runs, oldest_started_at_ms } = queue;
        [
            workflow.clone(),
            agent.as_ref().map_or(waits_for.clone(), |agent| format!("{waits_for} {agent}")),
            priority.to_string(),
            runs.to_string(),
            local_time(*oldest_started_at_ms, TIME),
        ]
    }));
    let tables = [paused, queued].into_iter().filter(|table| !table.is_empty());
    let tables: Vec<_> = tables.map(|table| table.trim_fmt()).collect();
    if tables.is_empty() { "Nothing is paused or queued.".to_owned() } else { tables.join("\n\n") }
}
