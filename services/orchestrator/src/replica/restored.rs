//! Fills a scratch store as a node with an empty data folder would, for a command that needs one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use belay_store::{Store, WriteBuffer};

use super::follower::Follower;
use super::snapshot::Restore;
use super::{Backfill, SharedLog};
use crate::Waiters;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Restores a partition's snapshots unless the store has, and follows its log to the commit at offset
/// `last`, or else to its end. Returns the offset that it has come to.
pub fn restore(
    log: &dyn SharedLog,
    store: &Arc<Store>,
    partition: u16,
    last: Option<i64>,
) -> Result<i64> {
    let buffer = || WriteBuffer::new(store.clone(), partition);
    let position = match store.position(partition)? {
        Some(position) => position,
        None => {
            let mut restore = Restore::new(log, buffer())?;
            loop {
                if let Some(position) = in_time(|| restore.advance(log, TIMEOUT))? {
                    break position;
                }
            }
        }
    };
    let waiters = Waiters::default();
    let mut follower = Follower::new(log, buffer(), position)?;
    while last.map_or(!follower.has_caught_up(), |last| follower.position.offset < last) {
        in_time(|| follower.follow(log, &waiters, TIMEOUT))?;
    }
    Ok(follower.position.offset)
}

/// Copies the history that [`restore`] has skipped.
pub fn restore_history(log: &dyn SharedLog, store: &Store, partition: u16) -> Result<()> {
    let Some(mut backfill) = Backfill::new(log, store, partition)? else { return Ok(()) };
    while !in_time(|| backfill.advance(TIMEOUT))? {}
    Ok(())
}

fn in_time<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    let read = read()?;
    ensure!(began.elapsed() < TIMEOUT, "the log did not answer a read");
    Ok(read)
}
