//! One partition in memory, with the features of Kafka that matter: transactions, fencing, appends
//! that nothing fences, gaps in offsets, readers that lag, and compaction.

use std::cell::{Cell, RefCell};
use std::collections::{HashSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use belay_core::RunLine;
use belay_core::publish::{Publication, PublishError};
use belay_orchestrator::replica::records::{of_tombstone, versioned};
use belay_orchestrator::replica::{
    Bundle, Cursor, ExpectedOffset, Read, SharedLog, Stream, Superseded, Writer,
};
use belay_orchestrator::{Envelope, Escalation, Message, Outgoing, OutgoingRecord};
use belay_protocol::{Control, Directive, Outcome, Report, Task};
use belay_store::TopicIds;

use crate::rng::SeededRng;
use crate::tasks::TaskTopic;

/// Which failures a simulation injects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    Healthy,
    OneCrash { commit: usize, failure: CommitFailure },
    Chaos,
    ChaosWithoutFencing,
}

/// What really happens to a commit whose writer is told that it failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommitFailure {
    Lost,
    AppliedUnacknowledged,
    AppliedLate,
}

/// An injected failure of the log, which is the only error that a node may recover from.
#[derive(Debug, thiserror::Error)]
#[error("the log failed")]
pub struct Outage;

#[derive(Clone, Default)]
pub struct Transaction {
    pub records: Vec<(Stream, String, Vec<u8>)>,
    pub tasks: Vec<Task>,
    pub controls: Vec<Control>,
    pub ended: Vec<RunLine>,
    pub escalations: Vec<Escalation>,
    pub commands: Vec<Envelope>,
    pub published: Vec<OutgoingRecord>,
    /// If it is appended, the commit that it was decided after, and where it is to land. Its tasks
    /// then travel by themselves.
    pub appended_after: Option<(i64, ExpectedOffset)>,
}

impl Transaction {
    fn can_be_appended(&self) -> bool {
        self.records.iter().all(|(stream, ..)| *stream == Stream::Events)
            && self.tasks.iter().all(|task| task.attempt.number == 1)
            && self.controls.iter().all(|it| matches!(it.directive, Directive::Grant { .. }))
            && self.ended.is_empty()
            && self.escalations.is_empty()
            && self.commands.is_empty()
            && self.published.is_empty()
    }
}

/// The records by offset. `None` is a transaction marker, or an aborted or compacted record.
type Records = Vec<Option<(String, Vec<u8>)>>;

pub struct Broker {
    pub rng: Rc<SeededRng>,
    scenario: Scenario,
    pub is_chaotic: Cell<bool>,
    streams: [RefCell<Records>; 3],
    /// For each stream, the offset from which readers see nothing, as behind an open transaction.
    hidden_from: [Cell<usize>; 3],
    epoch: Cell<u64>,
    pub commits: Cell<usize>,
    late_commit: RefCell<Option<Transaction>>,
    /// Appends that are still on their way, which no takeover can abort.
    late_appends: RefCell<Vec<Transaction>>,
    pub last_commit: Cell<Option<i64>>,
    /// The commit from which the latest owner would have looked for a torn transaction.
    pub settled_since: Cell<i64>,
    /// Whether the events still lack the marker of the last transaction.
    owes_marker: Cell<bool>,
    pub tasks: RefCell<TaskTopic>,
    pub committed: RefCell<Vec<Transaction>>,
    /// Direct commands. Any owner may take them, even a zombie, as if the sender were in its
    /// process.
    pub direct: RefCell<Vec<Envelope>>,
}

impl Broker {
    pub fn new(rng: Rc<SeededRng>, scenario: Scenario) -> Rc<Self> {
        Rc::new(Self {
            rng,
            scenario,
            is_chaotic: matches!(scenario, Scenario::Chaos | Scenario::ChaosWithoutFencing).into(),
            streams: Default::default(),
            hidden_from: [const { Cell::new(usize::MAX) }; 3],
            epoch: Cell::new(0),
            commits: Cell::new(0),
            late_commit: RefCell::new(None),
            late_appends: RefCell::default(),
            last_commit: Cell::new(None),
            settled_since: Cell::new(-1),
            owes_marker: Cell::new(false),
            tasks: RefCell::default(),
            committed: RefCell::default(),
            direct: RefCell::default(),
        })
    }

    /// Whether to inject a failure now. During chaos the chance is one in `one_in`.
    pub fn injects(&self, one_in: usize) -> bool {
        self.is_chaotic.get() && self.rng.one_in(one_in)
    }

    pub fn send_command(&self, bytes: Vec<u8>) {
        self.records(Stream::Commands).borrow_mut().push(Some((String::new(), bytes)));
    }

    /// Does a broker's background work: it hides and reveals records, applies late commits and
    /// compacts.
    pub fn pass_time(&self) {
        for (records, hidden_from) in self.streams.iter().zip(&self.hidden_from) {
            if self.injects(40) {
                hidden_from.set(hidden_from.get().min(records.borrow().len()));
            } else if self.rng.one_in(5) {
                hidden_from.set(usize::MAX);
            }
        }
        if self.rng.one_in(3) {
            self.apply_late();
        }
        if self.rng.one_in(3) {
            self.write_marker();
        }
        if self.rng.one_in(6) {
            self.append_late();
        }
        if let Some(lost) = self.tasks.borrow_mut().pass_time(&self.rng, self.is_chaotic.get()) {
            self.rng.count("task lost");
            self.send_command(versioned(&Message::from(Report::new(lost, Outcome::Inherited))));
        }
        if self.injects(20) {
            let mut keys = HashSet::new();
            let stable = self.visible(Stream::Snapshots);
            for record in self.records(Stream::Snapshots).borrow_mut()[..stable].iter_mut().rev() {
                record.take_if(|(key, _)| !keys.insert(key.clone()));
            }
        }
    }

    /// Hides the commands that come from now on, as an open transaction does, or shows them all.
    pub fn hide_commands(&self, hides: bool) {
        let from = if hides { self.visible(Stream::Commands) } else { usize::MAX };
        self.hidden_from[Stream::Commands as usize].set(from);
    }

    /// Returns the offset of the last commit record, if nothing is hidden or still to be applied.
    pub fn settled_at(&self) -> Option<i64> {
        let is_settled = self.hidden_from.iter().all(|from| from.get() == usize::MAX)
            && self.late_commit.borrow().is_none()
            && self.late_appends.borrow().is_empty();
        self.last_commit.get().filter(|_| is_settled)
    }

    fn records(&self, stream: Stream) -> &RefCell<Records> {
        &self.streams[stream as usize]
    }

    fn visible(&self, stream: Stream) -> usize {
        self.records(stream).borrow().len().min(self.hidden_from[stream as usize].get())
    }

    fn apply_late(&self) {
        if let Some(transaction) = self.late_commit.take() {
            self.rng.count("commit landed late");
            self.apply(transaction);
        }
    }

    fn write_marker(&self) {
        self.records(Stream::Events).borrow_mut().extend(self.owes_marker.take().then_some(None));
    }

    /// Lets an append land whose writer has given up.
    fn append_late(&self) {
        let late = self.late_appends.borrow_mut().pop();
        late.and_then(|batch| self.append(batch, false));
    }

    /// Writes a batch as one bundle, and returns its offset if it counts.
    fn append(&self, batch: Transaction, is_acknowledged: bool) -> Option<i64> {
        let (last_commit, expected) = batch.appended_after?;
        let mut bundle = Bundle::default();
        assert!(batch.records.iter().all(|(.., bytes)| bundle.push(bytes, usize::MAX)));
        let mut events = self.records(Stream::Events).borrow_mut();
        let offset = events.len() as i64;
        events.push(Some((String::new(), bundle.take_for_append(expected))));
        if expected.after_append(offset).is_none() {
            self.rng.count("append did not count");
            return None;
        }
        assert_eq!(self.last_commit.replace(Some(offset)), Some(last_commit), "the log has forked");
        if self.owes_marker.get() {
            self.rng.count("append passed a marker");
        }
        self.tasks.borrow_mut().commit(&batch.tasks, offset, is_acknowledged);
        self.committed.borrow_mut().push(batch);
        Some(offset)
    }

    /// Applies a transaction, and returns the offset of its last record on the events stream.
    fn apply(&self, transaction: Transaction) -> i64 {
        self.write_marker();
        // With its commit record in its bundle, a takeover is as short as it could ever be.
        let mut bundle = Bundle::default();
        for (stream, key, bytes) in transaction.records.clone() {
            if stream != Stream::Events || !bundle.push(&bytes, usize::MAX) {
                self.records(stream).borrow_mut().push(Some((key, bytes)));
            }
        }
        let offset = self.records(Stream::Events).borrow().len() as i64;
        let bundle = (String::new(), bundle.take_for_transaction());
        self.records(Stream::Events).borrow_mut().push(Some(bundle));
        self.last_commit.set(Some(offset));
        self.owes_marker.set(true);
        for envelope in transaction.commands.clone() {
            self.send_command(versioned(&Message::from(envelope)));
        }
        self.committed.borrow_mut().push(transaction);
        offset
    }

    fn failure(&self) -> Option<CommitFailure> {
        let number = self.commits.replace(self.commits.get() + 1);
        match self.scenario {
            Scenario::OneCrash { commit, failure } => (commit == number).then_some(failure),
            _ => (self.injects(12)).then(|| {
                [
                    CommitFailure::Lost,
                    CommitFailure::AppliedUnacknowledged,
                    CommitFailure::AppliedLate,
                ][self.rng.below(3)]
            }),
        }
    }
}

pub struct Connection(pub Rc<Broker>);

impl SharedLog for Connection {
    fn read(&self, stream: Stream, from: i64) -> Result<Box<dyn Cursor>> {
        Ok(Box::new(Reader {
            broker: self.0.clone(),
            stream,
            next: from as usize,
            is_at_end: false,
            unbundled: VecDeque::new(),
            unconfirmed: Vec::new(),
        }))
    }

    fn start(&self, _: Stream) -> Result<i64> {
        Ok(0)
    }

    fn end_of_commands(&self) -> Option<i64> {
        Some(self.0.records(Stream::Commands).borrow().len() as i64)
    }

    fn take_over(&self, since: &mut dyn FnMut() -> Result<i64>) -> Result<Box<dyn Writer>> {
        // A commit that was in progress may be either completed or aborted.
        if self.0.rng.one_in(2) {
            self.0.apply_late();
        }
        self.0.late_commit.take();
        self.0.write_marker();
        let epoch = self.0.epoch.get() + 1;
        self.0.epoch.set(epoch);
        self.0.settled_since.set(since()?);
        Ok(Box::new(Producer {
            broker: self.0.clone(),
            epoch,
            open: Transaction::default(),
            last_commit: None,
        }))
    }

    fn topic_ids(&self) -> TopicIds {
        TopicIds { events: "e".into(), commands: "c".into(), snapshots: "s".into() }
    }

    fn contains_run(&self, _: &str) -> bool {
        true
    }

    fn location(&self, stream: Stream, offset: i64) -> String {
        format!("{stream:?}@{offset}")
    }
}

struct Reader {
    broker: Rc<Broker>,
    stream: Stream,
    next: usize,
    is_at_end: bool,
    unbundled: VecDeque<Read>,
    unconfirmed: Vec<Envelope>,
}

impl Drop for Reader {
    fn drop(&mut self) {
        for envelope in self.unconfirmed.drain(..) {
            self.broker.rng.count("direct command turned away");
            self.broker.send_command(versioned(&Message::from(envelope)));
        }
    }
}

impl Cursor for Reader {
    fn next(&mut self, _: Duration) -> Result<Read> {
        if self.broker.injects(1500) {
            bail!(Outage);
        }
        if let Some(read) = self.unbundled.pop_front() {
            return Ok(read);
        }
        if self.broker.injects(15) {
            return Ok(Read::Nothing);
        }
        while self.next < self.broker.visible(self.stream) {
            self.next += 1;
            self.is_at_end = false;
            if let Some((_, bytes)) =
                self.broker.records(self.stream).borrow()[self.next - 1].clone()
            {
                let offset = self.next as i64 - 1;
                let records =
                    Bundle::open(&bytes, offset).unwrap_or_else(|| vec![(offset, &bytes)]);
                let read =
                    |(offset, bytes): (i64, &[u8])| Read::Record { offset, bytes: bytes.to_vec() };
                self.unbundled.extend(records.into_iter().map(read));
            }
            if let Some(read) = self.unbundled.pop_front() {
                return Ok(read);
            }
        }
        Ok(if std::mem::replace(&mut self.is_at_end, true) { Read::Nothing } else { Read::End })
    }

    fn take_direct(&mut self) -> Option<Envelope> {
        let envelope = self.broker.direct.borrow_mut().pop()?;
        self.unconfirmed.push(envelope.clone());
        Some(envelope)
    }

    fn confirm_direct(&mut self) {
        self.unconfirmed.clear();
    }

    fn end(&mut self) -> Result<i64> {
        Ok(self.broker.records(self.stream).borrow().len() as i64)
    }

    fn known_end(&self) -> Option<i64> {
        Some(self.broker.records(self.stream).borrow().len() as i64)
    }

    fn position(&mut self) -> Result<i64> {
        Ok(self.next as i64)
    }
}

struct Producer {
    broker: Rc<Broker>,
    epoch: u64,
    open: Transaction,
    last_commit: Option<(i64, ExpectedOffset)>,
}

impl Producer {
    fn commit_by_append(&self, batch: Transaction) -> Result<i64> {
        let broker = &self.broker;
        match broker.failure() {
            None => return Ok(broker.append(batch, true).ok_or(Superseded)?),
            Some(CommitFailure::Lost) => {}
            Some(CommitFailure::AppliedUnacknowledged) => drop(broker.append(batch, false)),
            Some(CommitFailure::AppliedLate) => broker.late_appends.borrow_mut().push(batch),
        }
        bail!(Outage)
    }
}

impl Writer for Producer {
    fn is_superseded(&mut self, last_commit: i64) -> bool {
        self.broker.visible(Stream::Events) as i64 > last_commit + 2
    }

    fn prepare(&mut self, publication: &Publication) -> Result<OutgoingRecord, PublishError> {
        if self.broker.injects(6) {
            return Err(PublishError::Refused("the topic is gone".to_owned()));
        }
        if self.broker.injects(6) {
            return Err(PublishError::Delayed("the registry is away".to_owned()));
        }
        let value = Some(publication.value.to_string().into_bytes());
        Ok(OutgoingRecord {
            topic: publication.topic.clone(),
            key: None,
            value,
            headers: Vec::new(),
        })
    }

    fn begin(&mut self) -> Result<()> {
        self.open = Transaction::default();
        Ok(())
    }

    fn append(&mut self, stream: Stream, key: &str, bytes: &[u8]) -> Result<()> {
        self.open.records.push((stream, key.to_owned(), bytes.to_vec()));
        Ok(())
    }

    fn delete_snapshot(&mut self, key: &str, _: usize) -> Result<()> {
        let record = of_tombstone(key.as_bytes()).expect("no run here becomes a summary");
        self.append(Stream::Snapshots, key, &record)
    }

    fn publish(&mut self, outgoing: &[Outgoing]) -> Result<()> {
        for outgoing in outgoing {
            match outgoing {
                Outgoing::Task(task) => self.open.tasks.push(task.clone()),
                Outgoing::Control(control) => self.open.controls.push(control.clone()),
                Outgoing::Ended { line, .. } => self.open.ended.push(line.clone()),
                Outgoing::Escalation(asked) => self.open.escalations.push(*asked.clone()),
                Outgoing::Command(envelope) => self.open.commands.push(*envelope.clone()),
                Outgoing::Record(record) => self.open.published.push(record.clone()),
                other => panic!("nothing here should lead to {other:?}"),
            }
        }
        Ok(())
    }

    fn commit(&mut self, last: &[u8]) -> Result<i64> {
        self.append(Stream::Events, "", last)?;
        let broker = &self.broker;
        let transaction = std::mem::take(&mut self.open);
        if let Some((_, expected)) = self.last_commit.filter(|_| transaction.can_be_appended()) {
            let batch = Transaction { appended_after: self.last_commit, ..transaction };
            let offset = self.commit_by_append(batch)?;
            self.last_commit = expected.after_append(offset).map(|next| (offset, next));
            return Ok(offset);
        }
        if self.epoch != broker.epoch.get() && broker.scenario != Scenario::ChaosWithoutFencing {
            broker.rng.count("zombie fenced");
            bail!(Outage);
        }
        match broker.failure() {
            None => {
                let offset = broker.apply(transaction);
                self.last_commit = Some((offset, ExpectedOffset::after_transaction(offset)));
                return Ok(offset);
            }
            Some(CommitFailure::Lost) => {
                broker.rng.count("commit lost");
                broker.records(Stream::Events).borrow_mut().extend([None, None]);
            }
            Some(CommitFailure::AppliedUnacknowledged) => {
                broker.rng.count("commit landed unknown");
                broker.apply(transaction);
            }
            Some(CommitFailure::AppliedLate) => drop(broker.late_commit.replace(Some(transaction))),
        }
        bail!(Outage)
    }
}
