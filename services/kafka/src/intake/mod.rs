//! Turns the records of input topics and of triggers' topics into commands, keyed by run id.
//! Records that cannot be read, or were deleted before they were read, are reported on the
//! `rejected` topic.

mod admit;
mod barrier;
mod batch;
mod decode;
mod reader;
mod source;
mod start;
mod triggers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use belay_orchestrator::replica::records::versioned;
use belay_orchestrator::{Message, Supervisor, now_ms};
use belay_spec::Catalog;
use belay_store::Store;
use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::block_in_place;

use crate::health::record_loss;
use crate::topics::describe::topic_ids;
use crate::topics::known::TopicGuard;
use crate::torn::intake::AcknowledgedOffsets;
use crate::transaction::{Destination, TransactionalProducer};
use crate::{Cluster, REQUEST_TIMEOUT, retry_at_startup, run_with_restarts};
use admit::Admission;
use batch::Batch;
use reader::{InputReader, Subscription};
use source::InputTopic;
use triggers::TriggerIntake;

/// This timeout is short because nobody takes over a dead intake's transactional id, so its open
/// transaction hides all commands until it times out.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(4);
/// How many failures in a row are put down to a rebalance. Any more are reported.
const QUIET_FAILURES: u32 = 20;

/// Starts a thread for the input topics, and one for each workflow's triggers. Once it returns, a
/// trigger misses no new record. The project's definitions must have been sent first; see
/// [`crate::Sender::define`].
pub async fn start(
    cluster: &Cluster,
    catalog: &Catalog,
    store: &Arc<Store>,
    supervisor: &Supervisor,
) -> Result<()> {
    for (workflow, triggers) in catalog.triggers.iter().filter(|(_, it)| !it.topics.is_empty()) {
        let intake = TriggerIntake {
            cluster: cluster.clone(),
            store: store.clone(),
            plan: catalog.plans[workflow].clone(),
            triggers: triggers.clone(),
        };
        retry_at_startup(async || block_in_place(|| intake.fix_starts())).await?;
        let name = format!("the triggers of `{workflow}`");
        supervisor.spawn("triggers", move |supervisor| {
            run_with_restarts(supervisor, &name, || intake.consume(supervisor))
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
            let subscription = Subscription { group: "intake".to_owned(), topics, barrier: None };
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
        while goes_on() {
            transactions.throttle();
            reader.gather(&mut batch)?;
            guard.check()?;
            if batch.0.is_empty() {
                continue;
            }
            confirm_sources(&batch, &reader, &guard)?;
            let Err(error) = self.forward(&batch, &reader, &transactions) else {
                reader.record_committed(&batch);
                for (topic_partition, part) in &batch.0 {
                    acknowledged.record(
                        topic_partition,
                        part.range.end,
                        reader.metadata_of(topic_partition),
                    );
                }
                announce(std::mem::take(&mut batch), &reader);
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
            tracing::info!("intake reads a batch again: {error:#}");
            if !is_aborted {
                transactions = take_over()?;
            }
            batch = reader.rewind(&batch)?;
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
                    (to, self.cluster.offload(&command, &self.cluster.keys)?.into_owned())
                }
                Admission::Rejection { source, record } => (
                    Destination { topic: &rejected, partition: None, key: Some(source) },
                    record.clone(),
                ),
            });
        }
        transactions.begin()?;
        let written =
            transactions.send_all(records.iter().map(|(to, record)| (*to, &record[..])))?;
        let mut offsets = TopicPartitionList::new();
        for (topic_partition @ (topic, partition), part) in &batch.0 {
            let mut next = offsets.add_partition(topic, *partition);
            next.set_offset(Offset::Offset(part.range.end))?;
            next.set_metadata(
                reader
                    .metadata_of(topic_partition)
                    .with_batch(self.cluster, part.range.start, &written)
                    .text(),
            );
        }
        transactions.consumed(&offsets, &group)?;
        transactions.commit()
    }
}

/// Logs, counts and traces a batch that is committed.
fn announce(batch: Batch, reader: &InputReader) {
    for ((topic, _), part) in batch.0 {
        let workflow = || reader.sources[&topic].plan.workflow().to_owned();
        for loss in part.losses {
            tracing::error!("{}", loss.message);
            record_loss(&topic, now_ms());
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
fn confirm_sources(batch: &Batch, reader: &InputReader, guard: &TopicGuard) -> Result<()> {
    let parts =
        batch.0.iter().filter(|(_, part)| part.inputs.iter().any(|it| it.depends_on_offset));
    let topics: BTreeSet<_> = parts.map(|((topic, _), _)| topic).collect();
    let ids = topic_ids(reader.metadata_client.client(), topics.clone(), REQUEST_TIMEOUT)?;
    for topic in topics {
        ensure!(ids.get(topic) == reader.sources[topic].ids.first(), "topic {topic} was deleted");
    }
    guard.check()
}
