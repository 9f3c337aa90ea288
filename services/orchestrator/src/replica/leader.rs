//! The [`Log`] of a partition that this node owns, which commits each batch atomically.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use belay_core::publish::{Publication, PublishError};
use belay_core::{Command, Refusal};
use belay_protocol::{Json, Millis, Outcome, Report};
use belay_store::{Durability, Position, TopicIds, WriteBuffer};

use super::arrivals::Arrivals;
use super::records::{
    COMMITS, CommitRecord, Content, DEFINITIONS, DefinitionRecord, ROWS, ReplyRecord, SNAPSHOTS,
    ScheduleRecord, SnapshotRecord, TOPICS, carried_record,
};
use super::snapshot::Snapshots;
use super::{Cursor, Holder, Read, ReplicaConfig, SharedLog, Stream, Writer, command};
use crate::{Log, Message, Outgoing, OutgoingRecord};

const BATCH_BYTES: usize = 8 << 20;
/// How many commands that changed nothing may pass before their position is committed anyway.
const IDLE_COMMANDS: i64 = 1000;
const FIRST_READ_TIMEOUT: Duration = Duration::from_millis(100);
const IDLE_TURNS_PER_CHECK: u64 = 100;

/// An idle owner has found that another node took the partition over.
#[derive(Debug, thiserror::Error)]
#[error("another node has written to the partition")]
pub struct Superseded;

/// A writer that has fenced all others, and whose first record is in the log.
pub(super) struct Takeover {
    pub offset: i64,
    writer: Box<dyn Writer>,
    snapshots_id: String,
}

impl Takeover {
    pub fn begin(
        log: &dyn SharedLog,
        owner: String,
        since: &mut dyn FnMut() -> Result<i64>,
    ) -> Result<Self> {
        let mut writer = log.take_over(since)?;
        let record = CommitRecord { owner, next_command: -1, snapshot: -1, replies: vec![] };
        let topics = log.topic_ids();
        // The snapshots' id is left out, since only the log can tell whether they have every run.
        let announced = TopicIds { snapshots: String::new(), ..topics };
        writer.begin()?;
        writer.append(Stream::Events, "", &TOPICS.encode(&announced))?;
        let offset = writer.commit(&COMMITS.encode(&record))?;
        Ok(Self { offset, writer, snapshots_id: topics.snapshots })
    }
}

#[derive(Clone, Copy)]
enum Origin {
    Offset(i64),
    /// A direct command, which was taken when this was the next offset to read.
    Direct {
        before: i64,
    },
}

pub(super) struct Leader {
    log: Rc<dyn SharedLog>,
    writer: Box<dyn Writer>,
    commands: Box<dyn Cursor>,
    snapshots: Snapshots,
    config: ReplicaConfig,
    committed: Position,
    /// Where each message of the latest batch has come from.
    received: Vec<Origin>,
    next_command: i64,
    /// The end offset of the commands when this owner took over.
    backlog_end: i64,
    has_caught_up: bool,
    arrivals: Arrivals,
    /// Whether direct commands await a commit. They need one even if they changed nothing, because
    /// only a commit proves that this node was still the owner.
    owes_confirmation: bool,
    idle_turns: u64,
    /// The end offset of the commands and the time when it was asked, until they are read that far.
    barrier: Option<(i64, Millis)>,
}

impl Leader {
    pub fn new(
        log: Rc<dyn SharedLog>,
        takeover: Takeover,
        at: Position,
        arrivals: Arrivals,
        buffer: &WriteBuffer,
        config: &ReplicaConfig,
    ) -> Result<Self> {
        let mut commands = log.read(Stream::Commands, at.next_command)?;
        Ok(Self {
            backlog_end: commands.end()?,
            commands,
            log,
            writer: takeover.writer,
            snapshots: Snapshots::new(config, &at, takeover.snapshots_id, buffer)?,
            config: config.clone(),
            received: Vec::new(),
            next_command: at.next_command,
            committed: at,
            has_caught_up: false,
            arrivals,
            owes_confirmation: false,
            idle_turns: 0,
            barrier: None,
        })
    }

    pub fn note_arrivals(&mut self, clock: &dyn Fn() -> Millis) {
        self.arrivals.glance(&*self.commands, clock);
    }

    /// A refusal may quote the command, whose subject is not known if it has become no run.
    fn encode_commit(
        &mut self,
        mut record: CommitRecord,
        outgoing: &[Outgoing],
    ) -> Result<Vec<u8>> {
        let whole = COMMITS.encode(&record);
        let mut may_quote = false;
        let refusals = outgoing.iter().filter_map(Outgoing::as_reply).map(|it| &it.refusal);
        for (reply, refusal) in record.replies.iter_mut().zip(refusals) {
            if !matches!(refusal, None | Some(Refusal::NoSuchRun(_))) {
                let cause = "the command was refused, and an erasure has since removed the reason";
                reply.refusal = Json::of(&Refusal::NotAllowed(cause.to_owned()));
                may_quote = true;
            }
        }
        match may_quote {
            true => self.writer.protect_until_erasure(whole, &COMMITS.encode(&record)),
            false => Ok(whole),
        }
    }

    fn has_read_until(&mut self, end: i64) -> Result<bool> {
        Ok(self.next_command >= end || self.commands.position()? >= end)
    }
}

impl Log for Leader {
    fn max_value_bytes(&self) -> usize {
        self.config.max_value_bytes
    }

    fn receive(&mut self, timeout: Duration, limit: usize) -> Result<Option<Vec<Message>>> {
        let mut messages = Vec::new();
        let mut size = 0;
        let mut has_throttled = false;
        self.received.clear();
        let mut timeout = if self.has_caught_up { timeout } else { FIRST_READ_TIMEOUT };
        while messages.len() < limit && size < BATCH_BYTES {
            // Direct commands wait for the backlog, which may hold the definition that a start
            // names.
            let direct = self.has_caught_up.then(|| self.commands.take_direct()).flatten();
            let may_have_more = direct.is_some();
            if let Some(envelope) = direct {
                size += match &envelope.command {
                    Command::Start(start) => start.input.text().len(),
                    Command::Report(Report { outcome: Outcome::Result { output }, .. }) => {
                        output.text().len()
                    }
                    _ => 0,
                };
                messages.push(envelope.into());
                self.received.push(Origin::Direct { before: self.next_command });
                self.owes_confirmation = true;
                timeout = Duration::ZERO;
            }
            match self.commands.next(timeout)? {
                Read::Record { offset, bytes } => {
                    self.next_command = offset + 1;
                    size = size + bytes.len() + 1;
                    messages.push(command::admit(&*self.log, offset, bytes, &self.config));
                    self.received.push(Origin::Offset(offset));
                    timeout = Duration::ZERO;
                }
                Read::Unreadable { offset, cause } => {
                    let source = self.log.location(Stream::Commands, offset);
                    messages.push(Message::Unreadable { source, cause, original: Vec::new() });
                    self.received.push(Origin::Offset(offset));
                    self.next_command = offset + 1;
                    timeout = Duration::ZERO;
                }
                Read::End => {}
                Read::Nothing if may_have_more => {}
                // Only a small batch waits for more. A single command or a well-filled batch never
                // does.
                Read::Nothing if (2..limit / 2).contains(&messages.len()) && !has_throttled => {
                    self.writer.throttle();
                    has_throttled = true;
                }
                Read::Nothing => break,
            }
        }
        self.has_caught_up = self.has_caught_up || self.has_read_until(self.backlog_end)?;
        self.commands.publish_position(self.next_command);
        Ok(Some(messages))
    }

    fn contains(&self, id: &str) -> bool {
        self.log.contains_run(id)
    }

    fn has_caught_up(&self) -> bool {
        self.has_caught_up
    }

    fn sent_by_ms(&self, unhandled: usize) -> Option<Millis> {
        match *self.received.iter().nth_back(unhandled)? {
            Origin::Offset(offset) => self.arrivals.sent_by_ms(offset),
            Origin::Direct { .. } => None,
        }
    }

    fn received_until(&mut self, now_ms: Millis) -> Result<Option<Millis>> {
        let (end, at_ms) = match self.barrier {
            Some(barrier) => barrier,
            None => (self.commands.end()?, now_ms),
        };
        let is_passed = self.has_read_until(end)?;
        self.barrier = (!is_passed).then_some((end, at_ms));
        Ok(is_passed.then_some(at_ms))
    }

    fn prepare(&mut self, publication: &Publication) -> Result<OutgoingRecord, PublishError> {
        self.writer.prepare(publication)
    }

    fn commit(
        &mut self,
        buffer: &mut WriteBuffer,
        outgoing: &[Outgoing],
        unhandled: usize,
    ) -> Result<Option<Durability>> {
        let next_command = match self.received.get(self.received.len() - unhandled) {
            Some(&(Origin::Offset(offset) | Origin::Direct { before: offset })) => offset,
            None => self.next_command,
        };
        if buffer.is_empty()
            && outgoing.is_empty()
            && !self.owes_confirmation
            && next_command - self.committed.next_command < IDLE_COMMANDS
            && !self.snapshots.has_work(&self.committed)
        {
            // Only a commit can be fenced, so an idle owner has to check for a successor.
            self.idle_turns += 1;
            let is_time = self.idle_turns.is_multiple_of(IDLE_TURNS_PER_CHECK);
            ensure!(!(is_time && self.writer.is_superseded(self.committed.offset)), Superseded);
            return Ok(None);
        }
        self.idle_turns = 0;
        self.writer.begin()?;
        self.writer.publish(outgoing)?;
        for (_, definition) in buffer.definitions() {
            let record = DefinitionRecord { definition: definition.clone() };
            self.writer.append(Stream::Events, "", &DEFINITIONS.encode(&record))?;
        }
        // These come from the store, so they go before the batch's own events.
        for carried in buffer.carried() {
            let run_id = carried.event.run_id.as_str();
            let key_name = carried.is_erasable.then_some(run_id);
            let holder = Holder { key_name, shares_with: Some(run_id) };
            self.writer.append_for(
                holder,
                Stream::Events,
                run_id,
                &carried_record(&carried.event),
            )?;
        }
        for (run, mut events) in buffer.changes() {
            let holder = Holder::of_run(run, false);
            events
                .try_for_each(|it| self.writer.append_for(holder, Stream::Events, &run.id, it))?;
            if run.tier.is_some() || run.superseded_by.is_some() {
                let record =
                    SnapshotRecord { after: self.committed.offset, content: Content::of_run(run) };
                self.writer.append_for(
                    holder,
                    Stream::Events,
                    &run.id,
                    &SNAPSHOTS.encode(&record),
                )?;
            }
        }
        for thread in buffer.changed_threads() {
            self.writer.append_thread(Stream::Events, thread)?;
        }
        for row in buffer.changed_rows() {
            self.writer.append(Stream::Events, "", &ROWS.encode(row))?;
        }
        for state in buffer.changed_schedules() {
            self.writer.append(Stream::Events, &state.id, &ScheduleRecord::encode(state))?;
        }
        let written =
            self.snapshots.write(&*self.log, &mut *self.writer, buffer, &self.committed)?;
        let snapshot = written.snapshot;

        let replies = outgoing.iter().filter_map(Outgoing::as_reply).map(|reply| ReplyRecord {
            token: reply.token.clone(),
            refusal: reply.refusal.as_ref().map_or_else(Json::null, Json::of),
        });
        let owner = self.committed.owner.clone();
        let record = CommitRecord { owner, next_command, snapshot, replies: replies.collect() };
        let record = self.encode_commit(record, outgoing)?;
        let offset = self.writer.commit(&record)?;
        let of_runs =
            buffer.changes().map(|(run, it)| it.count() + usize::from(run.tier.is_some()));
        // A batch counts for its commit record and a marker too, however it was committed.
        let records = of_runs.sum::<usize>() + 2;
        self.snapshots.count_bundled(records as i64 - (offset - self.committed.offset));
        self.committed = Position { offset, next_command, ..written };
        if unhandled == 0 && std::mem::take(&mut self.owes_confirmation) {
            self.commands.confirm_direct();
        }
        Ok(Some(Durability::CopyOf(self.committed.clone())))
    }
}
