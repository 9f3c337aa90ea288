//! Turns the records of input topics and of triggers' topics into commands, keyed by run id.
//! Records that cannot be read, or were deleted before they were read, are reported on the
//! `rejected` topic.

mod admit;
mod barrier;
mod batch;
mod config;
mod decode;
mod positions;
mod reader;
mod resume;
mod source;
mod start;
mod triggers;
mod undecodable;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use belay_orchestrator::replica::records::versioned;
use belay_orchestrator::{ClusterStore, Message, Supervisor, now_ms};
use belay_spec::Catalog;
use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::block_in_place;

use crate::health::record_loss;
use crate::metadata::{self, PartitionOffsets};
use crate::topics::describe::topic_ids;
use crate::topics::known::TopicGuard;
use crate::torn::intake::AcknowledgedOffsets;
use crate::transaction::{Destination, TransactionalProducer};
use crate::transactional_offsets::Committer;
use crate::{Cluster, REQUEST_TIMEOUT, retry_at_startup, run_with_restarts};
use admit::Admission;
use batch::Batch;
use reader::{InputReader, Subscription};
use source::InputTopic;
use triggers::TriggerIntake;

/// The consumer group that reads the workflows' own input topics, without the namespace.
const GROUP: &str = "intake";
/// The most groups whose offsets one transaction carries, since each takes two round trips.
const GROUPS_PER_TRANSACTION: usize = 16;
/// This timeout is short because nobody takes over a dead intake's transactional id, so its open
/// transaction hides all commands until it times out.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(4);
/// How many failures in a row are put down to a rebalance. Any more are reported.
const QUIET_FAILURES: u32 = 20;
/// How often a batch that was aborted is sent again as it is. It grows each time, but to read it
/// again takes several requests, during which this member holds up its group's rebalance.
const RESENDS: u32 = 2;

/// Starts a thread for the input topics, and one for all the triggers. Once it returns, a
/// trigger misses no new record. The project's definitions must have been sent first; see
/// [`crate::Sender::define`].
pub async fn start(
    cluster: &Cluster,
    catalog: &Catalog,
    store: &ClusterStore,
    supervisor: &Supervisor,
) -> Result<()> {
    if let Some(intake) = TriggerIntake::of(cluster, store, catalog) {
        retry_at_startup(async || block_in_place(|| intake.fix_starts())).await?;
        supervisor.spawn("triggers", move |supervisor| {
            run_with_restarts(supervisor, "the intake of triggers", || intake.consume(supervisor))
        })?;
    }
    let plans: Vec<_> = catalog.plans.values().cloned().collect();
    if plans.is_empty() {
        return Ok(());
    }
    let cluster = cluster.clone();
    supervisor.spawn("intake", move |supervisor| {
        run_with_restarts(supervisor, "intake", || {
            let topics = plans.iter().map(|plan| InputTopic::of_inputs(&cluster, plan)).collect();
            let subscription = Subscription { group: GROUP, topics, barriers: HashMap::new() };
            Intake { cluster: &cluster }.consume(subscription, || !supervisor.is_leaving())
        })
    })
}

struct Intake<'a> {
    cluster: &'a Cluster,
}

impl Intake<'_> {
    /// Copies records to the commands in transactions, for as long as `goes_on` says so.
    fn consume(&self, subscription: Subscription, mut goes_on: impl FnMut() -> bool) -> Result<()> {
        let guard = self.cluster.topics.guard();
        // The topics' ids were read before the guard was made.
        let is_current = |it: &InputTopic| it.is_current(self.cluster);
        ensure!(subscription.topics.iter().all(is_current), "a topic was deleted and made again");
        // Each transaction carries offsets, so the group's generation fences a node that was
        // replaced.
        let id = format!("{}.{}", subscription.group, self.cluster.node_id);
        let take_over = || TransactionalProducer::take_over(self.cluster, &id, TRANSACTION_TIMEOUT);
        let mut transactions = take_over()?;
        let acknowledged = AcknowledgedOffsets::default();
        let mut reader = InputReader::join(self.cluster, subscription, acknowledged.clone())?;
        let mut batch = Batch::default();
        let mut failures = 0;
        let mut was_full = false;
        loop {
            if !was_full {
                transactions.throttle();
            }
            if !goes_on() {
                return Ok(());
            }
            was_full = reader.gather(&mut batch)?;
            guard.check()?;
            if batch.0.is_empty() {
                continue;
            }
            confirm_sources(self.cluster, &batch, &reader, &guard)?;
            let Err(error) = self.forward_all(&mut batch, &mut reader, &transactions) else {
                failures = 0;
                continue;
            };
            let is_aborted = transactions.abort();
            if !is_aborted {
                acknowledged.forget();
            }
            if failures == QUIET_FAILURES {
                return Err(error);
            }
            failures += 1;
            // The cause is usually a rebalance, and leaving the group over it would only cause
            // another.
            tracing::info!("intake tries a batch again: {error:#}");
            if !is_aborted {
                transactions = take_over()?;
            }
            if !is_aborted || failures > RESENDS {
                batch = reader.rewind(&batch)?;
            }
        }
    }

    /// Commits the batch, and leaves in it whatever was not committed.
    fn forward_all(
        &self,
        batch: &mut Batch,
        reader: &mut InputReader,
        transactions: &TransactionalProducer,
    ) -> Result<()> {
        while !batch.0.is_empty() {
            // The sources of one group are next to each other.
            let mut firsts: Vec<_> = batch.0.keys().copied().collect();
            firsts.dedup_by_key(|(source, _)| &reader.sources[*source].group);
            let later = firsts.get(GROUPS_PER_TRANSACTION).map(|first| batch.0.split_off(first));
            let mut later = later.unwrap_or_default();
            if let Err(error) = self.forward(batch, reader, transactions) {
                batch.0.append(&mut later);
                return Err(error);
            }
            reader.record_committed(batch);
            announce(std::mem::replace(batch, Batch(later)), reader);
        }
        Ok(())
    }

    fn forward(
        &self,
        batch: &Batch,
        reader: &InputReader,
        transactions: &TransactionalProducer,
    ) -> Result<()> {
        let group = reader.member.group_metadata().context("the consumer has no group")?;
        let commands = self.cluster.name("commands");
        let rejected = self.cluster.name("rejected");
        // The records are encoded before the transaction, since writing a large input's parts is
        // slow.
        let mut records = Vec::new();
        for input in batch.0.values().flat_map(|part| &part.inputs) {
            records.push(match &input.admission {
                Admission::Skipped => continue,
                Admission::Command(envelope) => {
                    let command = versioned(&Message::Run(envelope.clone()));
                    let partition = Some(self.cluster.partition_of(&envelope.run_id));
                    let to =
                        Destination { topic: &commands, partition, key: Some(&envelope.run_id) };
                    (to, self.cluster.payload_of(envelope.owner_of_values(), command)?)
                }
                Admission::Rejection { source, record } => (
                    Destination { topic: &rejected, partition: None, key: Some(source) },
                    record.clone(),
                ),
            });
        }
        transactions.begin();
        let written =
            transactions.send_all(records.iter().map(|(to, record)| (*to, &record[..])))?;
        let mut by_group = BTreeMap::<&str, TopicPartitionList>::new();
        let mut ends = PartitionOffsets::new();
        for (at @ (source, partition), part) in &batch.0 {
            let InputTopic { name, group, .. } = &reader.sources[*source];
            let mut offset_metadata = reader.metadata_of(*at);
            if !part.inputs.is_empty() {
                offset_metadata =
                    offset_metadata.with_batch(self.cluster, part.range.start, &written);
            }
            let mut next = by_group.entry(group).or_default().add_partition(name, *partition);
            next.set_offset(Offset::Offset(part.range.end))?;
            next.set_metadata(offset_metadata.text());
            ends.insert((name.clone(), *partition), part.range.end);
        }
        let own = match by_group.remove(reader.group) {
            Some(own) => own,
            None => metadata::list(ends.iter().map(|(at, end)| (at, Offset::Offset(*end))))?,
        };
        let of_group = |(name, offsets)| (Committer::Group(self.cluster.name(name)), offsets);
        let mut offsets: Vec<_> = by_group.into_iter().map(of_group).collect();
        // The member's offsets fence it, and so come last. A successor then finds the others
        // pending, and waits for them.
        offsets.push((Committer::Member(group), own));
        transactions.consumed(offsets)?;
        transactions.commit()
    }
}

/// Logs, counts and traces a batch that is committed.
fn announce(batch: Batch, reader: &InputReader) {
    for ((source, _), part) in batch.0 {
        let InputTopic { name: topic, plan, .. } = &reader.sources[source];
        let workflow = || plan.workflow().to_owned();
        for loss in part.losses {
            tracing::error!("{}", loss.message);
            record_loss(topic, now_ms());
            metrics::counter!("belay_inputs_lost_total", "workflow" => workflow())
                .increment(loss.offsets.unwrap_or(0) as u64);
        }
        for input in part.inputs {
            let outcome = match input.admission {
                Admission::Command(_) => "sent",
                Admission::Skipped => "skipped",
                Admission::Rejection { .. } => {
                    metrics::counter!("belay_rejected_total").increment(1);
                    "rejected"
                }
            };
            if let Some(trigger) = input.trigger {
                belay_telemetry::labels::triggered(workflow(), trigger, outcome).increment(1);
            }
            input.span.into_iter().for_each(|span| span.end());
        }
    }
}

/// Checks that no topic in the batch was just recreated, as it would then be read again from its
/// beginning. An input with an id would be the same run, but any other would be duplicated.
fn confirm_sources(
    cluster: &Cluster,
    batch: &Batch,
    reader: &InputReader,
    guard: &TopicGuard,
) -> Result<()> {
    let parts =
        batch.0.iter().filter(|(_, part)| part.inputs.iter().any(|it| it.depends_on_offset));
    let sources = parts.map(|((source, _), _)| &reader.sources[*source]);
    let known: BTreeMap<_, _> = sources.map(|source| (&source.name, &source.ids[0])).collect();
    let ids =
        topic_ids(cluster.metadata_client()?.client(), known.keys().copied(), REQUEST_TIMEOUT)?;
    for (topic, id) in known {
        ensure!(ids.get(topic) == Some(id), "topic {topic} was deleted");
    }
    guard.check()
}
