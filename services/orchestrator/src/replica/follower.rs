//! Copies a partition's committed transactions into the store.

use std::time::Duration;

use anyhow::{Context, Result};
use belay_core::Event;
use belay_spec::Plan;
use belay_store::{Durability, Position, TopicIds, WriteBuffer};

use super::records::{CommitRecord, LogRecord};
use super::{Cursor, Read, SharedLog, Stream};
use crate::{Reply, Waiters};

/// A follower that is further behind must not keep its thread from seeing a stop or new orders.
const MAX_READ_AT_ONCE: usize = 16;

pub(super) struct Follower {
    events: Box<dyn Cursor>,
    buffer: WriteBuffer,
    /// The carried events of the transaction being read.
    carried: Vec<(Event, Vec<u8>)>,
    pub position: Position,
    /// The topic ids that the transaction being read has announced.
    topics: Option<TopicIds>,
    /// Whether the follower has reached the end of the events at least once.
    has_reached_end: bool,
}

impl Follower {
    pub fn new(log: &dyn SharedLog, buffer: WriteBuffer, position: Position) -> Result<Self> {
        let events = log.read(Stream::Events, position.offset + 1)?;
        Ok(Self {
            events,
            buffer,
            carried: Vec::new(),
            position,
            topics: None,
            has_reached_end: false,
        })
    }

    pub fn has_caught_up(&self) -> bool {
        self.has_reached_end && !self.position.overlaps_snapshot()
    }

    /// Reads one transaction, or as much of it as arrives within the timeout.
    pub fn follow(
        &mut self,
        log: &dyn SharedLog,
        waiters: &Waiters,
        timeout: Duration,
    ) -> Result<()> {
        loop {
            let read = self.events.next(timeout)?;
            self.has_reached_end |= matches!(read, Read::End);
            let Read::Record { offset, bytes } = read else { return Ok(()) };
            let location = || {
                format!("the log cannot be followed at {}", log.location(Stream::Events, offset))
            };
            match LogRecord::decode(&bytes).with_context(location)? {
                LogRecord::Commit(commit) => return self.complete(commit, offset, waiters),
                LogRecord::Definition(definition) => {
                    self.buffer.define(&Plan::hash_of(&definition), definition);
                }
                LogRecord::Carried(event, encoded) => self.carried.push((event, encoded)),
                LogRecord::Topics(topics) => self.topics = Some(topics),
                LogRecord::Moved(run) => self.buffer.restore(*run)?,
                LogRecord::Thread(thread) => self.buffer.restore_thread(*thread)?,
                LogRecord::Row(row) => self.buffer.restore_row(row),
                LogRecord::Schedules(state) => self.buffer.put_schedule_state(state)?,
                LogRecord::Event(event) => {
                    let may_overlap = self.position.overlaps_snapshot();
                    self.buffer.replay(&event, &bytes, may_overlap)?.with_context(location)?;
                }
            }
        }
    }

    /// Reads a few transactions that need no waiting for, and returns whether there were any.
    pub fn read_arrived(&mut self, log: &dyn SharedLog, waiters: &Waiters) -> Result<bool> {
        let began_at = self.position.offset;
        for _ in 0..MAX_READ_AT_ONCE {
            let before = self.position.offset;
            self.follow(log, waiters, Duration::ZERO)?;
            if self.position.offset == before {
                break;
            }
        }
        Ok(self.position.offset != began_at)
    }

    fn complete(&mut self, commit: CommitRecord, offset: i64, waiters: &Waiters) -> Result<()> {
        if !self.carried.is_empty() {
            self.buffer.store().take_carried(&std::mem::take(&mut self.carried))?;
        }
        let at = &mut self.position;
        if let Some(topics) = self.topics.take() {
            adopt(at, topics);
        }
        at.offset = offset;
        at.owner = commit.owner;
        at.next_command = at.next_command.max(commit.next_command);
        at.snapshot = at.snapshot.max(commit.snapshot);
        let replies: Vec<_> = (commit.replies.into_iter())
            .map(|reply| {
                let refusal = serde_json::from_str(reply.refusal.text())?;
                Ok(Reply { token: reply.token, refusal })
            })
            .collect::<Result<_>>()?;
        waiters.write_and_notify(&mut self.buffer, Durability::CopyOf(at.clone()), &replies)?;
        Ok(())
    }
}

/// Takes on new topic ids. A new commands topic is read from its start. If the events have a new id
/// too, the whole log was copied with its offsets, and its commands must not be obeyed twice.
fn adopt(at: &mut Position, topics: TopicIds) {
    if at.topics.events == topics.events && at.topics.commands != topics.commands {
        at.next_command = 0;
    }
    at.topics.events = topics.events;
    at.topics.commands = topics.commands;
    if !topics.snapshots.is_empty() {
        at.topics.snapshots = topics.snapshots;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_read_from_the_start_only_if_their_topic_alone_is_new() {
        let ids = |[events, commands]: [&str; 2]| TopicIds {
            events: events.into(),
            commands: commands.into(),
            snapshots: String::new(),
        };
        for (before, after, expected) in [
            (["e1", "c1"], ["e1", "c1"], 7),
            (["e1", "c1"], ["e1", "c2"], 0),
            (["e1", "c1"], ["e2", "c2"], 7),
            (["", ""], ["e1", "c1"], 7),
        ] {
            let mut at = Position { next_command: 7, topics: ids(before), ..Position::start() };
            adopt(&mut at, ids(after));
            assert_eq!((at.next_command, at.topics), (expected, ids(after)));
        }
    }
}
