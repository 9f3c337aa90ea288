//! Works out how many of a partition's events can be deleted.

use std::time::Duration;

use anyhow::Result;
use belay_store::Store;

use super::records::LogRecord;
use super::{Read, SharedLog, Stream};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the offset of a commit record before which no event is needed. Every run with an event
/// before it has moved to another storage tier, and the latest snapshot is later.
pub fn needed_from(log: &dyn SharedLog, store: &Store, partition: u16) -> Result<i64> {
    let snapshot = store.position(partition)?.map_or(-1, |at| at.snapshot);
    let mut first = log.start(Stream::Events)?;
    let mut records = log.read(Stream::Events, first)?;
    let mut last_run = String::new();
    while let Read::Record { offset, bytes } = records.next(TIMEOUT)? {
        match LogRecord::decode(&bytes)? {
            _ if offset > snapshot => break,
            LogRecord::Commit(_) => first = offset,
            LogRecord::Event(event) if event.run_id != last_run => {
                if store.local_run(&event.run_id)?.is_none_or(|run| run.tier.is_none()) {
                    break;
                }
                last_run = event.run_id;
            }
            _ => {}
        }
    }
    Ok(first)
}
