//! The interface to one partition of a log that several nodes share. Kafka implements it, and so
//! does the simulation.

use std::borrow::Cow;
use std::time::Duration;

use anyhow::Result;
use belay_core::Run;
use belay_core::publish::{Publication, PublishError};
use belay_core::thread::Thread;
use belay_store::TopicIds;

use super::records::ThreadRecord;
use crate::{Envelope, Outgoing, OutgoingRecord};

/// One of the three sequences of records that each partition has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    Commands,
    Events,
    /// A compacted stream, in which only the latest record of each key needs to be kept.
    Snapshots,
}

/// One partition of a shared log, from which a replica gets its readers and its writer.
pub trait SharedLog {
    /// Opens a cursor on the committed records from an offset. It is an error if that offset is
    /// gone.
    fn read(&self, stream: Stream, from: i64) -> Result<Box<dyn Cursor>>;

    /// Returns the first offset that has not been trimmed.
    fn start(&self, stream: Stream) -> Result<i64>;

    /// Returns the offset after the last command, unless the log is slow to say.
    fn end_of_commands(&self) -> Option<i64>;

    /// Fences every earlier writer of the partition, and settles its open transaction. `since`
    /// gives the offset of a commit that the caller has read, before which there is nothing to
    /// settle. It is asked after the fence, when the last commit of the owner before can be read.
    fn take_over(&self, since: &mut dyn FnMut() -> Result<i64>) -> Result<Box<dyn Writer>>;

    /// Returns the ids of the streams, which change when a stream is deleted and created again.
    fn topic_ids(&self) -> TopicIds;

    /// Whether commands for this run belong in this partition.
    fn contains_run(&self, run_id: &str) -> bool;

    /// Describes where a record is, for an error message.
    fn location(&self, stream: Stream, offset: i64) -> String;
}

/// The result of asking a [`Cursor`] for its next record.
pub enum Read {
    Record {
        offset: i64,
        bytes: Vec<u8>,
    },
    /// A command whose content is permanently unavailable.
    Unreadable {
        offset: i64,
        cause: String,
    },
    /// Everything committed has been read. An open transaction hides whatever follows it.
    End,
    /// Nothing arrived within the timeout.
    Nothing,
}

/// Reads the committed records of one stream in order.
pub trait Cursor {
    /// Waits up to `timeout` for the next record.
    fn next(&mut self, timeout: Duration) -> Result<Read>;

    /// Takes a direct command, which comes from this process and is in no log. [`Self::next`] does
    /// not wait while there is one. Unless it is confirmed, its sender writes it to the log.
    fn take_direct(&mut self) -> Option<Envelope>;

    /// Tells the senders that all the direct commands taken so far are committed.
    fn confirm_direct(&mut self);

    /// Returns the offset after the last record, whether or not that is committed.
    fn end(&mut self) -> Result<i64>;

    /// Returns what [`Self::end`] was when the log last answered a read, without asking it.
    fn known_end(&self) -> Option<i64>;

    /// Returns the offset below which everything has been read. It also moves past aborted records.
    fn position(&mut self) -> Result<i64>;

    /// Publishes the position for tools that monitor lag. Belay itself does not depend on it.
    fn publish_position(&mut self, _position: i64) {}
}

/// Says whose data a record holds, and so how a log may write it.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    /// The name of a key that the record must be encrypted with, so that it can be erased.
    pub key_name: Option<&'a str>,
    /// Records with the same name here may share their large values. It is `None` for a record that
    /// outlasts the events of its time, and so must be whole.
    pub shares_with: Option<&'a str>,
}

impl<'a> Holder<'a> {
    /// Describes a record of a run. Its snapshot is written again with each sweep until it ends.
    pub(super) fn of_run(run: &'a Run, is_lasting: bool) -> Self {
        Self { key_name: run.key_name(), shares_with: (!is_lasting).then_some(&run.id) }
    }
}

/// Writes a partition's transactions. One that has only events and first attempts may be committed
/// as a [`super::Bundle`]. After any error the outcome is unknown, and the writer must be dropped.
pub trait Writer {
    /// Waits briefly if a transaction now would come too soon after the previous one.
    fn throttle(&mut self) {}
    /// Whether the events are known to continue past the commit record at this offset.
    fn is_superseded(&mut self, last_commit: i64) -> bool;
    /// Encodes a step's record, and checks that its topic will take it.
    fn prepare(&mut self, publication: &Publication) -> Result<OutgoingRecord, PublishError>;
    /// Opens a transaction.
    fn begin(&mut self) -> Result<()>;
    /// Adds a record to the open transaction.
    fn append(&mut self, stream: Stream, key: &str, bytes: &[u8]) -> Result<()>;
    /// Gives the form in which a record with users' data is to be appended. A cursor gives the
    /// record back, or skips it once its key has been destroyed.
    fn protect<'b>(&mut self, bytes: &'b [u8], _holder: Holder) -> Result<Cow<'b, [u8]>> {
        Ok(bytes.into())
    }

    /// Gives the form of a record that may quote anybody's data. After the next erasure, a cursor
    /// gives `stand_in` in its place.
    fn protect_until_erasure(&mut self, bytes: Vec<u8>, _stand_in: &[u8]) -> Result<Vec<u8>> {
        Ok(bytes)
    }

    /// Deletes a key from the snapshots. `max_bytes` is roughly the size of its largest value.
    fn delete_snapshot(&mut self, key: &str, max_bytes: usize) -> Result<()>;
    /// Adds the messages for workers and users to the transaction. Replies travel in the commit
    /// record instead.
    fn publish(&mut self, outgoing: &[Outgoing]) -> Result<()>;
    /// Appends a last record to the events, commits, and returns that record's offset.
    fn commit(&mut self, last: &[u8]) -> Result<i64>;
}

impl dyn Writer + '_ {
    /// Adds a record with users' data to the open transaction.
    pub(super) fn append_for(
        &mut self,
        holder: Holder,
        stream: Stream,
        key: &str,
        bytes: &[u8],
    ) -> Result<()> {
        let protected = self.protect(bytes, holder)?;
        self.append(stream, key, &protected)
    }

    /// Adds a thread's state. Each key of a thread has values of its own, which go with that key.
    pub(super) fn append_thread(&mut self, stream: Stream, thread: &Thread) -> Result<()> {
        let key_name = thread.key_name();
        let name = key_name.as_deref().unwrap_or(&thread.id);
        let shares_with = (stream == Stream::Events).then_some(name);
        let holder = Holder { key_name: key_name.as_deref(), shares_with };
        self.append_for(holder, stream, &thread.id, &ThreadRecord::encode(thread))
    }
}
