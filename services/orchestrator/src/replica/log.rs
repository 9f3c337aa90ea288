//! One partition of a log that several nodes share. Kafka is one; the simulation has another.

use std::time::Duration;

use anyhow::Result;
use belay_store::TopicIds;

use crate::{Envelope, Outgoing};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Commands,
    Events,
    /// Only the latest record of each key need be kept.
    Snapshots,
}

pub trait SharedLog {
    /// Reads what is committed, from an offset on. It is an error if that offset is gone.
    fn read(&self, stream: Stream, from: i64) -> Result<Box<dyn Cursor>>;

    /// The first offset that has not been trimmed.
    fn start(&self, stream: Stream) -> Result<i64>;

    /// Fences every earlier writer of the partition, and settles its open transaction. `since` is a
    /// commit that the caller has read, before which there is nothing to settle.
    fn take_over(&self, since: i64) -> Result<Box<dyn Writer>>;

    /// They change when a stream is deleted and made again.
    fn topic_ids(&self) -> TopicIds;

    /// Whether commands for this run belong in this partition.
    fn contains_run(&self, run_id: &str) -> bool;

    /// Names a record for a person.
    fn location(&self, stream: Stream, offset: i64) -> String;
}

pub enum Read {
    Record {
        offset: i64,
        bytes: Vec<u8>,
    },
    /// A command whose content cannot be had, and never will be.
    Unreadable {
        offset: i64,
        cause: String,
    },
    /// All that is committed has been read. An open transaction hides whatever follows it.
    End,
    Nothing,
}

pub trait Cursor {
    fn next(&mut self, timeout: Duration) -> Result<Read>;

    /// A command from this very process, which is in no log. [`Self::next`] does not wait while
    /// there is one. Unless it is confirmed, its sender puts it in the log.
    fn take_direct(&mut self) -> Option<Envelope>;

    /// Says that all taken so far is committed.
    fn confirm_direct(&mut self);

    /// The offset after the last record, committed or not.
    fn end(&mut self) -> Result<i64>;

    /// The offset below which all has been read. It also moves past what was aborted.
    fn position(&mut self) -> Result<i64>;

    /// Shows the position to tools that watch for lag. Nothing depends on it.
    fn publish_position(&mut self, _position: i64) {}
}

/// After any error the outcome is unknown, and the writer must be dropped.
pub trait Writer {
    /// May wait a little, if a transaction now would come too soon after the last.
    fn throttle(&mut self) {}
    /// Whether the events are known to go on past the commit record at this offset.
    fn is_superseded(&mut self, last_commit: i64) -> bool;
    fn begin(&mut self) -> Result<()>;
    fn append(&mut self, stream: Stream, key: &str, bytes: &[u8]) -> Result<()>;
    /// Deletes a key of the snapshots, whose values held about `max_bytes` at most.
    fn delete_snapshot(&mut self, key: &str, max_bytes: usize) -> Result<()>;
    /// Sends what is for workers and for users. Replies travel in the commit record instead.
    fn publish(&mut self, outgoing: &[Outgoing]) -> Result<()>;
    /// Appends a last record to the events, commits, and returns that record's offset.
    fn commit(&mut self, last: &[u8]) -> Result<i64>;
}
