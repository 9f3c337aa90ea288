//! Turns users' input records into start commands, keyed by run id. Records that cannot be read, or
//! were deleted before they were read, are reported on the `rejected` topic.

mod admit;
mod batch;
mod reader;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use belay_orchestrator::replica::records::versioned;
use belay_orchestrator::{Message, Supervisor, now_ms};
use belay_spec::{Catalog, Plan};
use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};

use crate::health::record_loss;
use crate::topics::known::TopicGuard;
use crate::torn::intake::{AcknowledgedOffsets, OffsetMetadata};
use crate::transaction::{Destination, TransactionalProducer};
use crate::{Cluster, run_with_restarts};
use admit::Admission;
use batch::Batch;
use reader::InputReader;

/// This timeout is short because nobody takes over a dead intake's transactional id, so its open
/// transaction hides all commands until it times out.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(4);
/// How many failures in a row are put down to a rebalance. Any more are reported.
const QUIET_FAILURES: u32 = 20;

/// Starts the intake thread. The project's definitions must have been sent first; see
/// [`crate::Sender::define`].
pub fn start(cluster: &Cluster, catalog: &Catalog, supervisor: &Supervisor) -> Result<()> {
    let by_topic = catalog
        .plans
        .iter()
        .map(|(name, plan)| (cluster.name(&format!("{name}.in")), plan.clone()));
    let intake = Intake { cluster: cluster.clone(), plans: by_topic.collect() };
    if intake.plans.is_empty() {
        return Ok(());
    }
    supervisor.spawn("intake", move |supervisor| {
        run_with_restarts(supervisor, "intake", || intake.consume(supervisor))
    })
}

struct Intake {
    cluster: Cluster,
    plans: HashMap<String, Arc<Plan>>,
}

impl Intake {
    fn consume(&self, supervisor: &Supervisor) -> Result<()> {
        let guard = self.cluster.topics.guard();
        // Each transaction carries offsets, so the group's generation fences a node that was
        // replaced.
        let id = format!("intake.{}", self.cluster.node_id);
        let take_over =
            || TransactionalProducer::take_over(&self.cluster, &id, TRANSACTION_TIMEOUT);
        let mut transactions = take_over()?;
        let acknowledged = AcknowledgedOffsets::default();
        let mut reader = InputReader::join(&self.cluster, &self.plans, acknowledged.clone())?;
        let mut batch = Batch::default();
        let mut failures = 0;
        while !supervisor.is_leaving() {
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
                        &reader.sources[&topic_partition.0].ids,
                    );
                }
                self.announce(std::mem::take(&mut batch));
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
                Admission::Start(envelope) => {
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
        for ((topic, partition), part) in &batch.0 {
            let ids = &reader.sources[topic].ids;
            let mut next = offsets.add_partition(topic, *partition);
            next.set_offset(Offset::Offset(part.range.end))?;
            next.set_metadata(
                OffsetMetadata::new(&self.cluster, ids, part.range.start, &written).text(),
            );
        }
        transactions.consumed(&offsets, &group)?;
        transactions.commit()
    }

    /// Logs, counts and traces a batch that is committed.
    fn announce(&self, batch: Batch) {
        for ((topic, _), part) in batch.0 {
            for loss in part.losses {
                tracing::error!("{}", loss.message);
                record_loss(&topic, now_ms());
                let workflow = self.plans[&topic].workflow().to_owned();
                metrics::counter!("belay_inputs_lost_total", "workflow" => workflow)
                    .increment(loss.offsets.unwrap_or(0) as u64);
            }
            for input in part.inputs {
                if matches!(input.admission, Admission::Rejection { .. }) {
                    metrics::counter!("belay_rejected_total").increment(1);
                }
                input.span.into_iter().for_each(|span| span.end());
            }
        }
    }
}

/// Checks that no topic in the batch was just recreated, as it would then be read again from its
/// beginning. An input with an id would be the same run, but any other would be duplicated.
fn confirm_sources(batch: &Batch, reader: &InputReader, guard: &TopicGuard) -> Result<()> {
    let parts =
        batch.0.iter().filter(|(_, part)| part.inputs.iter().any(|it| it.depends_on_offset));
    let topics: BTreeSet<_> = parts.map(|((topic, _), _)| topic).collect();
    if topics.is_empty() { Ok(()) } else { guard.confirm(reader.metadata_client.client(), topics) }
}
