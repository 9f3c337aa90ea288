//! Snapshots, which let a node with an empty store start work without replaying all history.
//!
//! The stream keeps the latest checkpoint of each run. A run's summary is written as it ends.
//! Periodically the owner sweeps the live runs into the stream, a few with each transaction, and
//! then writes a marker with the position at which the sweep began. An output for `stale_ok` is
//! kept until its run is only a summary, so the stream also keeps the latest event with such an
//! output for each input.
//!
//! A stream that was deleted and recreated is refilled from the owner's store. Its first sweep also
//! covers the definitions and the ended runs, and finishes with an origin record.
//!
//! Invariant: a stream with an origin has every run as it was at the latest marker, or later. So
//! restoring it and replaying from the marker, skipping the events that a run already reflects,
//! gives the true state.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use belay_core::avro::EVENTS;
use belay_protocol::Millis;
use belay_spec::Plan;
use belay_store::{Durability, Gap, Position, WriteBuffer};

use super::records::{
    Content, ROW_KEYS, ROWS, SCHEDULES, SNAPSHOTS, ScheduleRecord, SnapshotRecord, THREADS, TOPICS,
    ThreadRecord, VERSION,
};
use super::{Cursor, Holder, Read, ReplicaConfig, SharedLog, Stream, Writer};

const RUNS_PER_TRANSACTION: usize = 128;
const THREADS_PER_TRANSACTION: usize = 16;
const ROWS_PER_TRANSACTION: usize = 2048;
const SUMMARIES_PER_PAGE: usize = 2048;
const BYTES_PER_TRANSACTION: usize = 4 << 20;
/// Spaces sweeps further apart when many runs are live, so that they stay a small share of the
/// work.
const RECORDS_PER_RUN_SWEPT: i64 = 16;

const NOBODY: Holder = Holder { key_name: None, shares_with: None };

pub(super) struct Snapshots {
    every: i64,
    max_record_bytes: usize,
    /// The offset from which the next sweep is due.
    due_at: i64,
    sweep: Option<Sweep>,
    topic_id: String,
    /// Whether the log has no run yet, in which case an empty stream lacks nothing.
    is_log_empty: bool,
    threads_refilled: Refilled,
    /// The key after which a stream that was made anew still lacks the rows.
    lacks_rows_after: Option<String>,
    /// Whether the stream was made anew, and still lacks the states of the schedules.
    lacks_schedules: bool,
}

/// How many of the store's threads the stream is known to have.
enum Refilled {
    /// It has those up to this id, or none.
    Through(Option<String>),
    All,
}

struct Sweep {
    began_at: Position,
    /// Whether the sweep still has ended runs to write.
    is_refilling: bool,
    last_run: Option<(Millis, String)>,
    runs: i64,
}

impl Snapshots {
    pub fn new(
        config: &ReplicaConfig,
        at: &Position,
        topic_id: String,
        buffer: &WriteBuffer,
    ) -> Result<Self> {
        // A definition precedes every run in the log, so a log without definitions has no runs.
        let is_log_empty = buffer.definition_hashes()?.is_empty();
        let lacks_runs = at.topics.snapshots != topic_id && !is_log_empty;
        Ok(Self {
            every: config.snapshot_every,
            max_record_bytes: config.max_record_bytes,
            due_at: if lacks_runs { at.offset } else { at.snapshot + config.snapshot_every },
            sweep: None,
            topic_id,
            is_log_empty,
            lacks_rows_after: lacks_runs.then(String::new),
            threads_refilled: if lacks_runs { Refilled::Through(None) } else { Refilled::All },
            lacks_schedules: lacks_runs,
        })
    }

    /// Brings the next sweep forward for records that took no offsets of their own.
    pub fn count_bundled(&mut self, records: i64) {
        self.due_at -= records.max(0);
    }

    pub fn has_work(&self, committed: &Position) -> bool {
        self.sweep.is_some() || committed.offset >= self.due_at
    }

    /// Adds snapshot records to the open transaction, and returns the position updated for them.
    pub fn write(
        &mut self,
        log: &dyn SharedLog,
        writer: &mut dyn Writer,
        buffer: &WriteBuffer,
        committed: &Position,
    ) -> Result<Position> {
        // Deletions come first, since each of these runs gets its summary under the same key.
        for (run_id, max_bytes) in buffer.expired_snapshots() {
            writer.delete_snapshot(run_id, *max_bytes)?;
        }
        self.write_threads(log, writer, buffer)?;
        self.write_rows(writer, buffer)?;
        self.write_schedules(log, writer, buffer)?;
        let mut put = |key: &str, content, holder: Holder| {
            let record = SnapshotRecord { after: committed.offset, content };
            writer.append_for(holder, Stream::Snapshots, key, &SNAPSHOTS.encode(&record))
        };
        // The sweep reads the store, so it comes before the buffer's newer states.
        let has_every_thread = matches!(self.threads_refilled, Refilled::All);
        let marked =
            (has_every_thread && self.lacks_rows_after.is_none() && self.has_work(committed))
                .then(|| self.advance(log, &mut put, buffer, committed));
        let marked = marked.transpose()?.flatten();
        let mut written = committed.clone();
        written.snapshot = marked.unwrap_or(committed.snapshot);
        let has_every_run = std::mem::take(&mut self.is_log_empty) || marked.is_some();
        if has_every_run && written.topics.snapshots != self.topic_id {
            put("origin", Content::Origin { owner: committed.owner.clone() }, NOBODY)?;
            written.topics.snapshots.clone_from(&self.topic_id);
        }
        for (hash, definition) in buffer.definitions() {
            put(
                &definition_key(hash),
                Content::Definition { definition: definition.clone() },
                NOBODY,
            )?;
        }
        for (run, _) in buffer.changes().filter(|(run, _)| run.has_ended()) {
            put(&run.id, Content::of_run(run), Holder::of_run(run, true))?;
        }
        let key_of = |reuse_key: &str| format!("output {reuse_key}");
        for output in buffer.expired_outputs() {
            writer.delete_snapshot(&key_of(&output.reuse_key), output.max_bytes)?;
        }
        let erasable: HashSet<_> = buffer.changes().filter_map(|(run, _)| run.key_name()).collect();
        for event in buffer.added_outputs() {
            let key = key_of(event.reuse_key().unwrap_or_default());
            let holder =
                Holder { key_name: erasable.get(event.run_id.as_str()).copied(), ..NOBODY };
            writer.append_for(holder, Stream::Snapshots, &key, &EVENTS.encode(event))?;
        }
        // A store that is restored from the marker learns the topic ids from this record.
        if marked.is_some() || written.topics != committed.topics {
            writer.append(Stream::Events, "", &TOPICS.encode(&written.topics))?;
        }
        Ok(written)
    }

    /// Each change to a thread is written at once, so only a stream that was made anew lacks any.
    fn write_threads(
        &mut self,
        log: &dyn SharedLog,
        writer: &mut dyn Writer,
        buffer: &WriteBuffer,
    ) -> Result<()> {
        let mut stored = Vec::new();
        if let Refilled::Through(last) = &self.threads_refilled {
            stored = buffer.store().threads(last.as_deref(), THREADS_PER_TRANSACTION)?;
            let last = stored.get(THREADS_PER_TRANSACTION - 1).map(|thread| thread.id.clone());
            self.threads_refilled = last.map_or(Refilled::All, |id| Refilled::Through(Some(id)));
        }
        let stored = stored.iter().filter(|thread| log.contains_run(&thread.id));
        for thread in stored.chain(buffer.changed_threads()) {
            // A large conversation was written in pieces, which its empty successor would leave.
            if thread.saved_at_ms.is_none() && thread.peak_bytes > 0 {
                writer.delete_snapshot(&thread.id, thread.peak_bytes)?;
            }
            writer.append_thread(Stream::Snapshots, thread)?;
        }
        Ok(())
    }

    /// Each change to a row is written at once too.
    fn write_rows(&mut self, writer: &mut dyn Writer, buffer: &WriteBuffer) -> Result<()> {
        let mut stored = Vec::new();
        if let Some(last) = &self.lacks_rows_after {
            stored = buffer.store().rows(buffer.partition(), "", last, ROWS_PER_TRANSACTION)?;
            self.lacks_rows_after = stored.get(ROWS_PER_TRANSACTION - 1).map(|it| it.key.clone());
        }
        stored.iter().chain(buffer.changed_rows()).try_for_each(|row| {
            let key = format!("{ROW_KEYS}{}", row.key);
            match row.value {
                Some(_) => writer.append(Stream::Snapshots, &key, &ROWS.encode(row)),
                None => writer.delete_snapshot(&key, 0),
            }
        })
    }

    fn write_schedules(
        &mut self,
        log: &dyn SharedLog,
        writer: &mut dyn Writer,
        buffer: &WriteBuffer,
    ) -> Result<()> {
        let lacking = std::mem::take(&mut self.lacks_schedules);
        let stored = if lacking { buffer.store().schedule_states()? } else { Vec::new() };
        let stored = stored.iter().filter(|state| log.contains_run(&state.id));
        stored.chain(buffer.changed_schedules()).try_for_each(|state| {
            writer.append(Stream::Snapshots, &state.id, &ScheduleRecord::encode(state))
        })
    }

    /// Writes the next page of the sweep, and returns the marker's offset if that finished it.
    fn advance(
        &mut self,
        log: &dyn SharedLog,
        put: &mut impl FnMut(&str, Content, Holder) -> Result<()>,
        buffer: &WriteBuffer,
        committed: &Position,
    ) -> Result<Option<i64>> {
        let is_refilling = committed.topics.snapshots != self.topic_id;
        let begin = || Sweep { began_at: committed.clone(), is_refilling, last_run: None, runs: 0 };
        let mut sweep = self.sweep.take().unwrap_or_else(begin);
        if sweep.is_refilling {
            sweep.refill(log, put, buffer)?;
            self.sweep = Some(sweep);
            return Ok(None);
        }
        let mut bytes = 0;
        let page = (buffer.store()).live_runs(
            buffer.partition(),
            sweep.last_run.as_ref(),
            RUNS_PER_TRANSACTION,
        )?;
        let mut has_more = page.len() == RUNS_PER_TRANSACTION;
        for (listed, _) in page {
            if bytes >= BYTES_PER_TRANSACTION {
                has_more = true;
                break;
            }
            let run = buffer.store().run(&listed.1)?.context("a live run is not in the store")?;
            let text = String::from_utf8(run.snapshot())?;
            sweep.runs += 1;
            self.due_at = committed.offset + self.every.max(sweep.runs * RECORDS_PER_RUN_SWEPT);
            if text.len() > self.max_record_bytes {
                tracing::warn!(
                    run_id = run.id,
                    "a run is too large for a snapshot, so the last one stays in use"
                );
                return Ok(None);
            }
            bytes += text.len();
            let checkpoint = Content::Checkpoint { version: VERSION, run: text };
            put(&run.id, checkpoint, Holder::of_run(&run, run.has_ended()))?;
            sweep.last_run = Some(listed);
        }
        if has_more {
            self.sweep = Some(sweep);
            return Ok(None);
        }
        self.due_at = self.due_at.max(committed.offset + self.every);
        let Position { offset, owner, next_command, .. } = sweep.began_at;
        put("marker", Content::Marker { offset, owner, next_command }, NOBODY)?;
        Ok(Some(offset))
    }
}

impl Sweep {
    /// Writes a page of the ended runs, and after the last page the definitions.
    fn refill(
        &mut self,
        log: &dyn SharedLog,
        put: &mut impl FnMut(&str, Content, Holder) -> Result<()>,
        buffer: &WriteBuffer,
    ) -> Result<()> {
        let contains = |run_id: &str| log.contains_run(run_id);
        let page = buffer.store().summaries(
            &contains,
            self.last_run.as_ref(),
            Millis::MAX,
            SUMMARIES_PER_PAGE,
        )?;
        for run in page.iter().filter_map(|(_, ended)| ended.as_ref()) {
            put(&run.id, Content::of_run(run), Holder::of_run(run, true))?;
        }
        self.last_run = page.get(SUMMARIES_PER_PAGE - 1).map(|(listed, _)| listed.clone());
        self.is_refilling = self.last_run.is_some();
        if !self.is_refilling {
            for hash in buffer.definition_hashes()? {
                let definition = buffer.definition(&hash)?.context("a definition is missing")?;
                put(&definition_key(&hash), Content::Definition { definition }, NOBODY)?;
            }
        }
        Ok(())
    }
}

fn definition_key(hash: &str) -> String {
    format!("definition {hash}")
}

/// Returns the offset in the events from which a restored store would continue, or `None` if the
/// snapshots lack some runs.
pub fn latest_snapshot(log: &dyn SharedLog, timeout: Duration) -> Result<Option<i64>> {
    let mut records = log.read(Stream::Snapshots, 0)?;
    let mut has_origin = false;
    let mut marked = None;
    loop {
        match records.next(timeout)? {
            Read::Record { bytes, .. } if SNAPSHOTS.recognises(&bytes) => {
                match SNAPSHOTS.decode(&bytes)?.content {
                    Content::Origin { .. } => has_origin = true,
                    Content::Marker { offset, .. } => marked = Some(offset),
                    Content::Definition { .. } | Content::Checkpoint { .. } => {}
                }
            }
            Read::Record { .. } | Read::Unreadable { .. } => {}
            Read::Nothing => bail!("the snapshots did not answer a read"),
            Read::End => return Ok(marked.filter(|_| has_origin)),
        }
    }
}

/// Reads the snapshots into a store that has no position yet. It can be restarted at any point.
pub(super) struct Restore {
    records: Box<dyn Cursor>,
    buffer: WriteBuffer,
    position: Position,
    has_origin: bool,
}

impl Restore {
    pub fn new(log: &dyn SharedLog, buffer: WriteBuffer) -> Result<Self> {
        Ok(Self {
            records: log.read(Stream::Snapshots, 0)?,
            buffer,
            position: Position::start(),
            has_origin: false,
        })
    }

    /// Restores one batch. Once all is restored, returns the position to follow the log from.
    pub fn advance(&mut self, log: &dyn SharedLog, timeout: Duration) -> Result<Option<Position>> {
        let mut staged = 0;
        for _ in 0..8 * RUNS_PER_TRANSACTION {
            if staged > BYTES_PER_TRANSACTION {
                break;
            }
            let read = self.records.next(timeout)?;
            staged += if let Read::Record { bytes, .. } = &read { bytes.len() } else { 0 };
            match read {
                Read::Record { offset, bytes } => self.take(&bytes).with_context(|| {
                    format!(
                        "the snapshot cannot be read at {}",
                        log.location(Stream::Snapshots, offset)
                    )
                })?,
                Read::Nothing | Read::Unreadable { .. } => break,
                Read::End => {
                    if !self.has_origin && self.position.offset >= 0 {
                        tracing::warn!("the snapshots are not whole, so all history is replayed");
                        self.position =
                            Position { overlap: self.position.overlap, ..Position::start() };
                    }
                    self.buffer.record_gap(Gap { from: 0, through: self.position.offset });
                    self.buffer.write(Durability::CopyOf(self.position.clone()), |_| {})?;
                    return Ok(Some(self.position.clone()));
                }
            }
        }
        self.buffer.write(Durability::Provisional, |_| {})?;
        Ok(None)
    }

    fn take(&mut self, bytes: &[u8]) -> Result<()> {
        if EVENTS.recognises(bytes) {
            self.buffer.keep_output(&EVENTS.decode(bytes)?);
            return Ok(());
        }
        if ROWS.recognises(bytes) {
            self.buffer.restore_row(ROWS.decode(bytes)?);
            return Ok(());
        }
        if THREADS.recognises(bytes) {
            return Ok(self.buffer.restore_thread(ThreadRecord::decode(bytes)?)?);
        }
        if SCHEDULES.recognises(bytes) {
            return Ok(self.buffer.put_schedule_state(ScheduleRecord::decode(bytes)?)?);
        }
        let SnapshotRecord { after, content } = SNAPSHOTS.decode(bytes)?;
        self.position.overlap = self.position.overlap.max(after);
        match content {
            Content::Definition { definition } => {
                self.buffer.define(&Plan::hash_of(&definition), definition)
            }
            Content::Checkpoint { .. } => self.buffer.restore(content.into_run()?)?,
            Content::Origin { .. } => self.has_origin = true,
            Content::Marker { offset, owner, next_command } => {
                let rest = self.position.clone();
                self.position = Position { offset, owner, next_command, snapshot: offset, ..rest };
            }
        }
        Ok(())
    }
}
