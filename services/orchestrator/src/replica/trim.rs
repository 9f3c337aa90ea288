//! Works out how many of a partition's events can be deleted, and which live runs are in the way.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use belay_store::Store;

use super::records::LogRecord;
use super::{Read, SharedLog, Stream};

const TIMEOUT: Duration = Duration::from_secs(10);

/// How far a partition can be trimmed. Each offset is that of a commit record, and none is past the
/// latest snapshot.
pub struct TrimPlan {
    /// No event before this is needed: its run has moved to another tier, or has been carried.
    pub needed_from: i64,
    /// The live runs whose histories are worth writing to the log again.
    pub to_carry: Vec<String>,
    /// Once they have been, no event before this is needed.
    pub carry_past: i64,
}

/// Reads the log up to the first run that has ended and is still in the store, which the retention
/// policy will move in its turn.
///
/// Live runs are carried only if that frees at least as many events as it writes. So carrying never
/// costs more than the work that it clears away, however many runs wait.
pub fn plan_trim(log: &dyn SharedLog, store: &Store, partition: u16) -> Result<TrimPlan> {
    let snapshot = store.position(partition)?.map_or(-1, |at| at.snapshot);
    let start = log.start(Stream::Events)?;
    let mut plan = TrimPlan { needed_from: start, to_carry: Vec::new(), carry_past: start };
    let mut records = log.read(Stream::Events, start)?;
    let mut in_the_way = HashSet::new();
    let mut unplanned = Vec::new();
    let mut moved = String::new();
    let mut cost = 0;
    let mut gain = 0;
    let mut planned_gain = 0;
    while let Read::Record { offset, bytes } = records.next(TIMEOUT)? {
        let run_id = match LogRecord::decode(&bytes)? {
            _ if offset > snapshot => break,
            LogRecord::Event(event) | LogRecord::Carried(event, _) => event.run_id,
            LogRecord::Commit(_) if in_the_way.is_empty() => {
                plan.needed_from = offset;
                continue;
            }
            LogRecord::Commit(_) if gain >= cost && gain > planned_gain => {
                plan.to_carry.append(&mut unplanned);
                plan.carry_past = offset;
                planned_gain = gain;
                continue;
            }
            _ => continue,
        };
        if in_the_way.contains(&run_id) {
            continue;
        }
        if run_id != moved && store.carried_past(partition, &run_id)? <= Some(offset) {
            match store.local_run(&run_id)? {
                Some(run) if run.tier.is_some() => moved = run_id,
                Some(run) if !run.has_ended() => {
                    cost += run.seq;
                    unplanned.push(run_id.clone());
                    in_the_way.insert(run_id);
                    continue;
                }
                _ => break,
            }
        }
        gain += i64::from(!in_the_way.is_empty());
    }
    Ok(plan)
}
