//! Writes all that a log holds to it again, divided among more partitions.
//!
//! Each partition gets a new beginning: an empty commit, and then the whole history of the runs that
//! now belong there. Once the snapshots point at that commit, nothing before it is read. They lack
//! the runs, and say so, so the next owner refills them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use belay_core::avro::EVENTS;
use belay_core::order::{OrderCommand, Pause, Turn};
use belay_core::{Command, Event};
use belay_protocol::{Json, Millis};
use belay_store::{Row, Store, TopicIds, WriteBuffer};
use serde::{Deserialize, Serialize};

use super::leader::Takeover;
use super::records::{
    COMMITS, CommitRecord, Content, DEFINITIONS, DefinitionRecord, ROWS, SNAPSHOTS, ScheduleRecord,
    SnapshotRecord, TOPICS, versioned,
};
use super::{Holder, SharedLog, Stream, Writer, command, restore};
use crate::dispatch::idle_limiter;
use crate::{Envelope, Message};

const OWNER: &str = "repartition";
const BYTES_PER_TRANSACTION: usize = 4 << 20;
const PAGE: usize = 64;
const NOBODY: Holder = Holder { key_name: None, shares_with: None };
/// An erasure counts on the partitions that it began with.
const ERASING: &str = "an erasure is not finished; start the nodes as they were, and let it finish";

/// Where a partition's copy is in its events.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Copied {
    /// The offset of the empty commit that it begins with.
    pub first: i64,
    last: i64,
}

/// An output that is kept for `stale_ok`, as an event of the run that made it.
pub struct KeptOutput {
    pub event: Event,
    pub is_erasable: bool,
}

/// The whole state of a log, in a scratch store.
pub struct Contents {
    store: Arc<Store>,
    partitions: u16,
    /// Each row, with the id whose partition it belongs in. One without belongs in all.
    rows: Vec<(Option<String>, Row)>,
}

/// Fences a partition's owner, and returns the offset of a commit after which nothing counts.
pub fn cut(log: &dyn SharedLog, store: &Arc<Store>, partition: u16) -> Result<i64> {
    let since = restore(log, store, partition, None)?;
    Ok(Takeover::begin(log, OWNER.to_owned(), &mut || Ok(since))?.offset)
}

impl Contents {
    /// Takes a store that has all of a log with so many partitions. It fails if anything in it could
    /// not be copied.
    pub fn new(store: Arc<Store>, partitions: u16) -> Result<Self> {
        let contents = Self { rows: placed_rows(&store, partitions)?, store, partitions };
        contents.each_record_of_runs(&|_| true, |_, _, _| Ok(()))?;
        Ok(contents)
    }

    /// Writes a partition's share to its events. `since` is the offset of a commit there, or -1.
    pub fn copy_to(&self, log: &dyn SharedLog, since: i64) -> Result<Copied> {
        let mut to = Transactions::begin(log, since)?;
        let first = to.commit(-1, -1)?;
        let mut definitions = BTreeMap::new();
        for partition in 0..self.partitions {
            let buffer = WriteBuffer::new(self.store.clone(), partition);
            for hash in buffer.definition_hashes()? {
                let definition = buffer.definition(&hash)?.context("a definition is missing")?;
                definitions.insert(hash, definition);
            }
        }
        for definition in definitions.into_values() {
            let record = DEFINITIONS.encode(&DefinitionRecord { definition });
            to.add(NOBODY, Stream::Events, "", &record)?;
        }
        self.each_record_of_runs(&|run_id| log.contains_run(run_id), |holder, key, bytes| {
            to.add(holder, Stream::Events, key, bytes)
        })?;
        let mut after = None::<String>;
        while let Some(thread) = self.store.threads(after.as_deref(), 1)?.pop() {
            if log.contains_run(&thread.id) {
                to.open()?.append_thread(Stream::Events, &thread)?;
                to.count(Json::of(&thread).text().len())?;
            }
            after = Some(thread.id);
        }
        for state in self.store.schedule_states()?.iter().filter(|it| log.contains_run(&it.id)) {
            to.add(NOBODY, Stream::Events, &state.id, &ScheduleRecord::encode(state))?;
        }
        for (id, row) in &self.rows {
            if id.as_ref().is_none_or(|id| log.contains_run(id)) {
                to.add(NOBODY, Stream::Events, "", &ROWS.encode(row))?;
            }
        }
        Ok(Copied { first, last: to.commit(-1, -1)? })
    }

    /// Lists the outputs, of which the snapshots may have the only copy.
    pub fn outputs(&self) -> impl Iterator<Item = Result<KeptOutput>> {
        self.store.kept_outputs().map(|event| {
            let event = event?;
            let run = self.store.local_run(&event.run_id)?;
            Ok(KeptOutput { event, is_erasable: run.is_some_and(|run| run.key_name().is_some()) })
        })
    }

    fn each_record_of_runs(
        &self,
        is_in_scope: &dyn Fn(&str) -> bool,
        mut take: impl FnMut(Holder, &str, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut after = None;
        loop {
            let page = self.store.summaries(is_in_scope, after.as_ref(), Millis::MAX, PAGE)?;
            if page.is_empty() {
                return Ok(());
            }
            for (listed, _) in page {
                let run = self.store.summary(&listed)?;
                after = Some(listed);
                let holder = Holder::of_run(&run, false);
                for from_seq in (1..=run.seq).step_by(PAGE).filter(|_| run.tier.is_none()) {
                    for event in self.store.events(&run, from_seq, PAGE)? {
                        take(holder, &run.id, &EVENTS.encode(&event))?;
                    }
                }
                // No event records either of these.
                if run.tier.is_some() || run.superseded_by.is_some() {
                    let record = SnapshotRecord { after: -1, content: Content::of_run(&run) };
                    take(holder, &run.id, &SNAPSHOTS.encode(&record))?;
                }
            }
        }
    }
}

fn placed_rows(store: &Store, partitions: u16) -> Result<Vec<(Option<String>, Row)>> {
    #[derive(Deserialize)]
    struct AtLimit {
        turn: Turn,
    }
    let mut placed = Vec::new();
    let mut shared = BTreeMap::<String, (Millis, Row)>::new();
    let mut last_calls_us = BTreeMap::<String, i64>::new();
    let mut share = |at_ms: Option<Millis>, row: Row| {
        let at_ms = at_ms.unwrap_or_default();
        if shared.get(&row.key).is_none_or(|(known_ms, _)| *known_ms < at_ms) {
            shared.insert(row.key.clone(), (at_ms, row));
        }
    };
    for partition in 0..partitions {
        for row in store.rows(partition, "", "", usize::MAX)? {
            let key = row.key.clone();
            match key.split_once('/').unwrap_or_default() {
                ("key" | "erasure" | "shared" | "turns", _) => placed.push((Some(key), row)),
                ("member", rest) => {
                    let key_id = Vec::from_iter(rest.split('/').take(2)).join("/");
                    placed.push((Some(key_id), row));
                }
                ("pause", _) => share(row.read::<Pause>()?.map(|pause| pause.at_ms), row),
                ("erased", _) => share(row.read()?, row),
                ("swept", _) => share(None, row),
                ("rate" | "turn", name) => {
                    let at_us = row.read::<AtLimit>()?.map_or(0, |it| it.turn.last_call_us);
                    let last_us = last_calls_us.entry(name.to_owned()).or_default();
                    *last_us = at_us.max(*last_us);
                }
                // It names an offset in the old part of the log.
                ("carried", _) => {}
                ("sweep" | "purging" | "remnant", _) => bail!(ERASING),
                _ => bail!("this Belay does not know where the row `{key}` belongs"),
            }
        }
    }
    placed.extend(shared.into_values().map(|(_, row)| (None, row)));
    let limiters = last_calls_us.iter().map(|(name, at_us)| idle_limiter(name, *at_us));
    placed.extend(limiters.map(|row| (Some(row.key.clone()), row)));
    Ok(placed)
}

/// Gives the records that take the place of a command that nobody has obeyed, each with the id by
/// which it is placed. `addresses` has an id in each partition.
pub fn readdress(bytes: Vec<u8>, addresses: &[String]) -> Result<Vec<(String, Vec<u8>)>> {
    let to_each = |record: &dyn Fn(&String) -> Vec<u8>| {
        Ok(addresses.iter().map(|address| (address.clone(), record(address))).collect())
    };
    let envelope = match command::read(&bytes, usize::MAX) {
        Ok(Message::Run(envelope)) => envelope,
        Ok(Message::Define(_)) => return to_each(&|_| bytes.clone()),
        // Any partition will reject it.
        Ok(Message::Unreadable { .. }) | Err(_) => return Ok(vec![(String::new(), bytes)]),
    };
    match &envelope.command {
        Command::Erasure(_) => bail!(ERASING),
        Command::Carry { .. } => Ok(Vec::new()),
        Command::Order(order) if matches!(**order, OrderCommand::Rate { .. }) => Ok(Vec::new()),
        Command::Order(order) if matches!(**order, OrderCommand::Pause(_)) => to_each(&|address| {
            versioned(&Message::from(Envelope::new(address.clone(), envelope.command.clone())))
        }),
        _ => Ok(vec![(envelope.run_id, bytes)]),
    }
}

/// Makes a partition begin with its copy, for any store that is built from now on. Its snapshots
/// must be empty.
pub fn begin_with<'a>(
    log: &dyn SharedLog,
    Copied { first, last }: Copied,
    next_command: i64,
    outputs: impl Iterator<Item = &'a KeptOutput>,
) -> Result<()> {
    let mut to = Transactions::begin(log, last)?;
    for KeptOutput { event, is_erasable } in outputs.filter(|it| log.contains_run(&it.event.run_id))
    {
        let holder = Holder { key_name: is_erasable.then_some(event.run_id.as_str()), ..NOBODY };
        let key = format!("output {}", event.reuse_key().unwrap_or_default());
        to.add(holder, Stream::Snapshots, &key, &EVENTS.encode(event))?;
    }
    for (key, content) in [
        ("marker", Content::Marker { offset: first, owner: OWNER.to_owned(), next_command }),
        ("origin", Content::Origin { owner: OWNER.to_owned() }),
    ] {
        let record = SNAPSHOTS.encode(&SnapshotRecord { after: first, content });
        to.add(NOBODY, Stream::Snapshots, key, &record)?;
    }
    let topics = TopicIds { snapshots: String::new(), ..log.topic_ids() };
    to.add(NOBODY, Stream::Events, "", &TOPICS.encode(&topics))?;
    to.commit(next_command, first).map(drop)
}

/// A writer that commits whenever a transaction has grown large.
struct Transactions {
    writer: Box<dyn Writer>,
    /// The size of the open transaction, if there is one.
    bytes: Option<usize>,
}

impl Transactions {
    fn begin(log: &dyn SharedLog, since: i64) -> Result<Self> {
        Ok(Self { writer: log.take_over(&mut || Ok(since))?, bytes: None })
    }

    fn open(&mut self) -> Result<&mut (dyn Writer + 'static)> {
        if self.bytes.is_none() {
            self.writer.begin()?;
            self.bytes = Some(0);
        }
        Ok(&mut *self.writer)
    }

    fn add(&mut self, holder: Holder, stream: Stream, key: &str, bytes: &[u8]) -> Result<()> {
        self.open()?.append_for(holder, stream, key, bytes)?;
        self.count(bytes.len())
    }

    fn count(&mut self, added: usize) -> Result<()> {
        self.bytes = self.bytes.map(|bytes| bytes + added);
        if self.bytes > Some(BYTES_PER_TRANSACTION) {
            self.commit(-1, -1)?;
        }
        Ok(())
    }

    fn commit(&mut self, next_command: i64, snapshot: i64) -> Result<i64> {
        let record =
            CommitRecord { owner: OWNER.to_owned(), next_command, snapshot, replies: Vec::new() };
        let offset = self.open()?.commit(&COMMITS.encode(&record))?;
        self.bytes = None;
        Ok(offset)
    }
}
