//! Commits the batches of a partition's owner, and routes each message to its topic.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_core::RunLine;
use belay_core::publish::{Publication, PublishError};
use belay_orchestrator::replica::records::versioned;
use belay_orchestrator::replica::{Bundle, Holder, Stream, Writer};
use belay_orchestrator::{Envelope, Message, Outgoing, OutgoingRecord};
use belay_protocol::{Directive, Json, Task};
use belay_store::Keys;

use super::appender::{Appender, HeldTask};
use super::publisher::Publisher;
use super::topic;
use crate::rejection::rejection;
use crate::transaction::{Destination, TransactionalProducer};
use crate::{Cluster, torn, wire};

/// This timeout is long because a batch with many large values could otherwise never commit. A dead
/// owner's open transaction is settled by its successor well before it.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(120);
/// How often a task topic's partitions are counted, since more may be added at any time.
const RECOUNT_EVERY: Duration = Duration::from_secs(60);
/// The largest output on a topic for users, where each run line is one plain record. `belay show`
/// has outputs that are larger.
const MAX_PUBLISHED_BYTES: usize = 900_000;

pub(super) struct PartitionWriter {
    cluster: Cluster,
    partition: u16,
    transactions: TransactionalProducer,
    /// There is none until the takeover, which must be a transaction to fence the owners before.
    appender: Option<Appender>,
    /// The batch's records for `events` that have not joined its transaction.
    bundle: Bundle,
    tasks: Vec<HeldTask>,
    /// The batch's grants of claims, which are sent once it is committed.
    grants: Vec<Vec<u8>>,
    /// Whether a task of the batch must go in a transaction, whatever else the batch has.
    needs_transaction: bool,
    publisher: Publisher,
    events: String,
    snapshots: String,
    /// The offset of the latest known commit record.
    last_commit: i64,
    has_committed: bool,
    partitioners: HashMap<String, StickyPartitioner>,
    /// The workflows whose output topics have been registered with the topic monitor.
    workflows: HashSet<String>,
    /// How many fragments each large snapshot that this owner wrote has, by its key.
    snapshot_fragments: HashMap<String, usize>,
}

/// A sticky partitioner for one agent's tasks. It moves to the next partition after as many tasks
/// as one worker can run at once. Each partition in a transaction costs the brokers requests, so
/// this touches the fewest.
struct StickyPartitioner {
    topic: String,
    partitions: usize,
    counted_at: Instant,
    batch_size: usize,
    turn: usize,
    in_batch: usize,
}

impl PartitionWriter {
    pub fn take_over(
        cluster: Cluster,
        partition: u16,
        since: &mut dyn FnMut() -> Result<i64>,
    ) -> Result<Self> {
        let id = format!("partition.{partition}");
        let transactions = TransactionalProducer::take_over(&cluster, &id, TRANSACTION_TIMEOUT)?;
        let events = cluster.name(topic(Stream::Events));
        // The first commit records these topics' ids, and an outdated id would mislead every node.
        let named = [&events, &cluster.name(topic(Stream::Commands))];
        cluster.topics.guard().confirm(transactions.client(), named)?;
        let since = since()?;
        torn::owner::repair(&cluster, &transactions, partition, since)?;
        Ok(Self {
            transactions,
            appender: None,
            bundle: Bundle::default(),
            tasks: Vec::new(),
            grants: Vec::new(),
            needs_transaction: false,
            publisher: Publisher::new(cluster.clone()),
            events,
            snapshots: cluster.name(topic(Stream::Snapshots)),
            last_commit: since,
            has_committed: false,
            partitioners: HashMap::new(),
            workflows: HashSet::new(),
            snapshot_fragments: HashMap::new(),
            cluster,
            partition,
        })
    }

    fn address<'a>(&'a self, stream: Stream, key: &'a str) -> Destination<'a> {
        let topic = if stream == Stream::Snapshots { &self.snapshots } else { &self.events };
        Destination {
            topic,
            partition: Some(self.partition),
            key: (!key.is_empty()).then_some(key),
        }
    }

    fn send_bundle(&mut self) -> Result<()> {
        if self.bundle.is_empty() {
            return Ok(());
        }
        let bundle = self.bundle.take_for_transaction();
        self.transactions.send(self.address(Stream::Events, ""), &bundle)
    }

    /// Commits the batch by an append if it has nothing that needs a transaction.
    fn try_append(&mut self, last: &[u8]) -> Result<Option<i64>> {
        let may_append = !self.needs_transaction && self.transactions.is_empty();
        match &mut self.appender {
            Some(appender) if may_append && self.bundle.push(last, wire::MAX_BYTES) => {
                let offset = appender.commit(&mut self.bundle, &self.tasks)?;
                self.transactions.note_commit();
                Ok(Some(offset))
            }
            _ => Ok(None),
        }
    }

    fn commit_transaction(&mut self, last: &[u8]) -> Result<i64> {
        self.send_bundle()?;
        for HeldTask { topic, partition, key, record } in &self.tasks {
            let to = Destination { topic, partition: Some(*partition), key: Some(key) };
            self.transactions.send(to, record)?;
        }
        let to = self.address(Stream::Events, "");
        let mut fragments: Vec<_> = wire::fragments(last).collect();
        let last = fragments.pop().unwrap_or_default();
        fragments.iter().try_for_each(|fragment| self.transactions.send(to, fragment))?;
        let offset = self.transactions.commit_with(to, &last, self.last_commit)?;
        match &mut self.appender {
            Some(appender) => appender.follow_transaction(offset),
            none => *none = Appender::new(&self.cluster, self.partition, offset)?,
        }
        Ok(offset)
    }

    fn hold_task(&mut self, task: &Task, record: Vec<u8>) -> Result<()> {
        let agent = &task.attempt.agent;
        let cluster = &self.cluster;
        let topic = cluster.tasks_topic(agent);
        // The task would hold up every run of the partition. It is sent again once its topic is back.
        if cluster.topics.is_missing(&topic) {
            return Ok(());
        }
        // Consumers outside Belay know of no fences. A later attempt may follow a task that was lost.
        // The trimming of parts counts on a marker after their task.
        self.needs_transaction |= task.attempt.number > 1
            || cluster.external_agents.contains(agent)
            || crate::offload::parts_of(&record).is_some();
        let partitioner = match self.partitioners.get_mut(agent) {
            Some(partitioner) => partitioner,
            None => {
                cluster.topics.need(cluster.tasks(agent));
                let partitions = self.transactions.partition_count(&topic)?;
                let batch_size = cluster.slots.get(agent).copied().unwrap_or(1);
                let turn =
                    usize::from(self.partition) * partitions / usize::from(cluster.partitions());
                let new = StickyPartitioner {
                    topic: topic.clone(),
                    partitions,
                    counted_at: Instant::now(),
                    batch_size,
                    turn,
                    in_batch: 0,
                };
                self.partitioners.entry(agent.clone()).or_insert(new)
            }
        };
        if partitioner.in_batch == partitioner.batch_size {
            partitioner.next_partition();
        }
        partitioner.in_batch += 1;
        let partition = (partitioner.turn % partitioner.partitions) as u16;
        self.tasks.push(HeldTask { topic, partition, key: task.attempt.key.clone(), record });
        Ok(())
    }

    fn record_of(&self, task: &Task) -> Result<Vec<u8>> {
        let cluster = &self.cluster;
        let plain = versioned(task);
        if !cluster.external_agents.contains(&task.attempt.agent) {
            return cluster.payload_of(&task.attempt.run_id, plain);
        }
        // A consumer outside Belay gets the task whole, and could not decrypt it.
        Ok(match cluster.offload(&plain, &Keys::default())? {
            Cow::Owned(offload) => offload,
            Cow::Borrowed(_) => plain,
        })
    }

    /// Gives a command's key and its record.
    fn command_record<'e>(&self, envelope: &'e Envelope) -> Result<(&'e str, Vec<u8>)> {
        let plain = versioned(&Message::from(envelope.clone()));
        let record = self.cluster.payload_of(envelope.owner_of_values(), plain)?;
        Ok((&envelope.run_id, record))
    }

    fn send(&self, suffix: &str, key: Option<&String>, payload: &[u8]) -> Result<()> {
        let topic = &self.cluster.name(suffix);
        let key = key.map(String::as_str);
        self.transactions.send(Destination { topic, partition: None, key }, payload)
    }
}

fn fragment_key(number: usize, key: &str) -> String {
    format!("{number} of {key}")
}

impl StickyPartitioner {
    fn next_partition(&mut self) {
        self.turn += usize::from(self.in_batch > 0);
        self.in_batch = 0;
    }
}

impl Writer for PartitionWriter {
    fn throttle(&mut self) {
        self.transactions.throttle();
    }

    fn is_superseded(&mut self, last_commit: i64) -> bool {
        // The marker that ends a transaction takes one offset.
        self.transactions
            .end_of(&self.events, self.partition)
            .is_some_and(|end| end > last_commit + 2)
    }

    fn prepare(&mut self, publication: &Publication) -> Result<OutgoingRecord, PublishError> {
        self.publisher.prepare(publication)
    }

    fn begin(&mut self) -> Result<()> {
        for partitioner in self.partitioners.values_mut() {
            partitioner.next_partition();
            if partitioner.counted_at.elapsed() > RECOUNT_EVERY {
                partitioner.partitions = self.transactions.partition_count(&partitioner.topic)?;
                partitioner.counted_at = Instant::now();
            }
        }
        self.transactions.begin();
        Ok(())
    }

    fn append(&mut self, stream: Stream, key: &str, bytes: &[u8]) -> Result<()> {
        let packed = wire::pack(bytes, &self.cluster.keys)?;
        if stream == Stream::Events {
            if self.bundle.push(&packed, wire::MAX_BYTES) {
                return Ok(());
            }
            self.send_bundle()?;
            if self.bundle.push(&packed, wire::MAX_BYTES) {
                return Ok(());
            }
        }
        let fragments = wire::fragments(&packed);
        let count = fragments.len();
        // Each fragment of a snapshot needs its own key, since compaction keeps one record per key.
        let key_of = |number| match stream == Stream::Snapshots && number > 0 {
            true => Cow::from(fragment_key(number, key)),
            false => key.into(),
        };
        for (number, fragment) in fragments.enumerate() {
            self.transactions.send(self.address(stream, &key_of(number)), &fragment)?;
        }
        if stream == Stream::Snapshots {
            for number in count..self.snapshot_fragments.remove(key).unwrap_or(0) {
                self.transactions.send_tombstone(self.address(stream, &key_of(number)))?;
            }
            self.snapshot_fragments.extend((count > 1).then(|| (key.to_owned(), count)));
        }
        Ok(())
    }

    fn protect<'b>(&mut self, bytes: &'b [u8], holder: Holder) -> Result<Cow<'b, [u8]>> {
        self.cluster.protect(bytes, holder)
    }

    fn protect_until_erasure(&mut self, bytes: Vec<u8>, stand_in: &[u8]) -> Result<Vec<u8>> {
        self.cluster.protect_until_erasure(bytes, stand_in)
    }

    fn delete_snapshot(&mut self, key: &str, max_bytes: usize) -> Result<()> {
        self.snapshot_fragments.remove(key);
        self.transactions.send_tombstone(self.address(Stream::Snapshots, key))?;
        // An earlier owner may have written the fragments, so their number is estimated generously.
        (1..=3 * max_bytes / wire::MAX_BYTES).try_for_each(|number| {
            self.transactions
                .send_tombstone(self.address(Stream::Snapshots, &fragment_key(number, key)))
        })
    }

    fn publish(&mut self, outgoing: &[Outgoing]) -> Result<()> {
        // All parts are written first, since the transaction's timeout runs from its first record.
        let tasks = outgoing
            .iter()
            .filter_map(|it| if let Outgoing::Task(task) = it { Some(task) } else { None });
        let records: Vec<_> =
            tasks.clone().map(|task| self.record_of(task)).collect::<Result<_>>()?;
        let commands = outgoing.iter().filter_map(|it| match it {
            Outgoing::Command(envelope) => Some(self.command_record(envelope)),
            _ => None,
        });
        let commands: Vec<_> = commands.collect::<Result<_>>()?;
        let controls = outgoing.iter().filter_map(|it| match it {
            Outgoing::Control(control) => {
                let is_grant = matches!(control.directive, Directive::Grant { .. });
                Some(self.cluster.control_record(control).map(|record| (is_grant, record)))
            }
            _ => None,
        });
        let controls: Vec<_> = controls.collect::<Result<_>>()?;
        tasks.zip(records).try_for_each(|(task, record)| self.hold_task(task, record))?;
        for (id, record) in commands {
            let topic = &self.cluster.name("commands");
            let partition = Some(self.cluster.partition_of(id));
            self.transactions.send(Destination { topic, partition, key: Some(id) }, &record)?;
        }
        for (is_grant, record) in controls {
            if is_grant && self.appender.is_some() {
                self.grants.push(record);
                continue;
            }
            // Workers read only this partition, however many the topic has been given.
            let topic = &self.cluster.name("controls");
            self.transactions
                .send(Destination { topic, partition: Some(0), key: None }, &record)?;
        }
        let published = outgoing.iter().filter_map(|it| match it {
            Outgoing::Record(record) => Some(record),
            _ => None,
        });
        self.publisher.send(published, &self.transactions)?;
        outgoing.iter().try_for_each(|outgoing| match outgoing {
            Outgoing::Ended { workflow, line } => {
                if !self.workflows.contains(workflow) {
                    self.cluster.topics.need(self.cluster.outputs(workflow));
                    self.workflows.insert(workflow.clone());
                }
                let record = if line.output.text().len() <= MAX_PUBLISHED_BYTES {
                    serde_json::to_vec(line)?
                } else {
                    let mut line =
                        serde_json::json!(RunLine { output: Json::null(), ..line.clone() });
                    line["output_omitted"] = true.into();
                    serde_json::to_vec(&line)?
                };
                self.send(&format!("{workflow}.out"), line.run_id.as_ref(), &record)
            }
            Outgoing::Rejected { line, original } => {
                self.send("rejected", line.source.as_ref(), &rejection(line, original))
            }
            Outgoing::Escalation(escalation) => {
                self.send("escalations", Some(&escalation.run_id), &serde_json::to_vec(escalation)?)
            }
            Outgoing::Control(_)
            | Outgoing::Task(_)
            | Outgoing::Command(_)
            | Outgoing::Record(_)
            | Outgoing::Reply(_) => Ok(()),
        })
    }

    fn commit(&mut self, last: &[u8]) -> Result<i64> {
        let last = wire::pack(last, &self.cluster.keys)?;
        self.last_commit = match self.try_append(&last)? {
            Some(offset) => offset,
            None => self.commit_transaction(&last)?,
        };
        self.tasks.clear();
        if let Some(appender) = &self.appender {
            self.grants.drain(..).for_each(|record| appender.send_grant(&record));
        }
        self.needs_transaction = false;
        // The first commit only takes the partition over, which says nothing about the other
        // topics.
        if std::mem::replace(&mut self.has_committed, true) {
            self.cluster.health.partition_committed(self.partition);
        }
        Ok(self.last_commit)
    }
}
