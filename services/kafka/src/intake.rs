//! Turns users' records into starts, re-keyed by run id, and rejects those that cannot be read.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use belay_core::check::Project;
use belay_core::{
    Code, Command, Json, MAX_VALUE_BYTES, Plan, RunLine, Start, StepError, TraceParent,
};
use belay_orchestrator::replica::records::versioned;
use belay_orchestrator::{Crew, Envelope, Message};
use belay_telemetry::{Arrival, SpanKind};
use rdkafka::consumer::Consumer;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use crate::group::{self, Change, Member};
use crate::rejection::{MAX_ORIGINAL_BYTES, rejection};
use crate::torn::intake::{Settled, receipt, sound_offsets};
use crate::transaction::{Address, Transactions};
use crate::{Cluster, POLL, REQUEST_TIMEOUT, keep_trying};

/// Nobody takes over a dead intake's id, so its open transaction hides all commands this long.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(4);
/// More in a row are no rebalance, and someone should hear of them.
const QUIET_FAILURES: u32 = 20;
const BATCH_RECORDS: usize = 512;
const BATCH_BYTES: usize = 4 << 20;

/// The project's definitions must have been sent first; see [`crate::Sender::define`].
pub fn start(cluster: &Cluster, project: &Project, crew: &Crew) -> Result<()> {
    let by_topic = project
        .plans
        .iter()
        .map(|(name, plan)| (cluster.name(&format!("{name}.in")), plan.clone()));
    let intake = Intake { cluster: cluster.clone(), plans: by_topic.collect() };
    if intake.plans.is_empty() {
        return Ok(());
    }
    crew.spawn("intake", move |crew| keep_trying(crew, "intake", || intake.consume(crew)))
}

type Changes = mpsc::Receiver<(Change, TopicPartitionList)>;

struct Intake {
    cluster: Cluster,
    plans: HashMap<String, Arc<Plan>>,
}

impl Intake {
    fn consume(&self, crew: &Crew) -> Result<()> {
        // Each transaction carries offsets, so the group's generation fences a node that was replaced.
        let id = format!("intake.{}", self.cluster.node_id);
        let take_over = || Transactions::take_over(&self.cluster, &id, TRANSACTION_TIMEOUT);
        let mut transactions = take_over()?;
        let (changed, changes) = mpsc::channel();
        let topics: Vec<_> = self.plans.keys().cloned().collect();
        let settled = Settled::default();
        let to_hand_over = settled.clone();
        let on_change = move |member: &Member, change, partitions: &TopicPartitionList| {
            if change == Change::Losing {
                to_hand_over.vouch_for(member, partitions);
            }
            let _ = changed.send((change, partitions.clone()));
        };
        let (member, mut failures) = (group::join(&self.cluster, "intake", &topics, on_change)?, 0);
        while !crew.is_leaving() {
            transactions.rest();
            let batch = self.gather(&member, &changes)?;
            if batch.is_empty() {
                continue;
            }
            let Err(error) = self.forward(&batch, &member, &transactions) else {
                settled.note(spans(&batch));
                failures = 0;
                continue;
            };
            let is_aborted = transactions.abort();
            if !is_aborted {
                settled.forget();
            }
            if failures == QUIET_FAILURES {
                return Err(error);
            }
            failures += 1;
            // Mostly a rebalance. Leaving the group over it would only cause another.
            tracing::info!("intake reads a batch again: {error:#}");
            if is_aborted {
                for ((topic, partition), span) in spans(&batch) {
                    member.seek(topic, partition, Offset::Offset(span.start), REQUEST_TIMEOUT)?;
                }
            } else {
                transactions = take_over()?;
                self.rewind(&member, &batch)?;
            }
        }
        Ok(())
    }

    fn forward(
        &self,
        batch: &[OwnedMessage],
        member: &Member,
        transactions: &Transactions,
    ) -> Result<()> {
        let group = member.group_metadata().context("the consumer has no group")?;
        let (commands, rejected) = (self.cluster.name("commands"), self.cluster.name("rejected"));
        let (mut arrivals, mut rejections) = (Vec::new(), 0);
        // Before the transaction, since a large input's parts take time.
        let forwarded = batch.iter().map(|record| {
            let (source, bytes) = (group::place(record), record.payload().unwrap_or_default());
            let plan = &self.plans[record.topic()];
            let (began, admitted) = (Arrival::now(), admit(plan, bytes, &source));
            let (workflow, brought) = (plan.workflow(), trace_of(record));
            let arrival = Arrival { workflow, source: &source, kind: SpanKind::Consumer, brought };
            let (trace, span) =
                arrival.trace(began, admitted.as_ref().map(|it| it.run_id.as_str()));
            arrivals.extend(span);
            Ok(match admitted {
                Ok(mut envelope) => {
                    if let Command::Start(start) = &mut envelope.command {
                        start.trace = trace;
                    }
                    let (run_id, command) =
                        (envelope.run_id.clone(), versioned(&Message::from(envelope)));
                    let record = self.cluster.parcel(&command, &self.cluster.keys)?.into_owned();
                    (&commands, Some(self.cluster.partition_of(&run_id)), run_id, record)
                }
                Err(error) => {
                    rejections += 1;
                    let line = RunLine::rejected(None, &source, error);
                    (&rejected, None, source, rejection(&line, &plan.conceal(bytes.to_vec())))
                }
            })
        });
        let forwarded: Vec<_> = forwarded.collect::<Result<_>>()?;
        transactions.begin()?;
        let written =
            transactions.send_all(forwarded.iter().map(|(topic, partition, key, record)| {
                (Address { topic, partition: *partition, key: Some(key) }, &record[..])
            }))?;
        let mut offsets = TopicPartitionList::new();
        for ((topic, partition), span) in spans(batch) {
            let mut next = offsets.add_partition(topic, partition);
            next.set_offset(Offset::Offset(span.end))?;
            next.set_metadata(receipt(&self.cluster, span.start, &written));
        }
        transactions.consumed(&offsets, &group)?;
        transactions.commit()?;
        if rejections > 0 {
            metrics::counter!("belay_rejected_total").increment(rejections);
        }
        arrivals.into_iter().for_each(|span| span.end());
        Ok(())
    }

    /// The records that are waiting, less those of partitions that were lost meanwhile.
    fn gather(&self, member: &Member, changes: &Changes) -> Result<Vec<OwnedMessage>> {
        let (mut batch, mut bytes) = (Vec::<OwnedMessage>::new(), 0);
        while batch.len() < BATCH_RECORDS && bytes < BATCH_BYTES {
            let polled =
                group::record(member.poll(if batch.is_empty() { POLL } else { Duration::ZERO }))?;
            for (change, partitions) in changes.try_iter().filter(|(_, list)| list.count() > 0) {
                match change {
                    Change::Gained => drop(sound_offsets(&self.cluster, member, partitions)?),
                    Change::Losing => batch.retain(|record| {
                        partitions.find_partition(record.topic(), record.partition()).is_none()
                    }),
                }
            }
            let Some(record) = polled else { break };
            bytes += record.payload_len();
            batch.push(record.detach());
        }
        Ok(batch)
    }

    /// Goes back to what is committed, which may or may not include the batch.
    fn rewind(&self, member: &Member, batch: &[OwnedMessage]) -> Result<()> {
        let mut partitions = TopicPartitionList::new();
        for (topic, partition) in spans(batch).into_keys() {
            partitions.add_partition(topic, partition);
        }
        for committed in sound_offsets(&self.cluster, member, partitions)?.elements() {
            let offset = Some(committed.offset()).filter(|offset| *offset != Offset::Invalid);
            let offset = offset.unwrap_or(Offset::Beginning);
            member.seek(committed.topic(), committed.partition(), offset, REQUEST_TIMEOUT)?;
        }
        Ok(())
    }
}

fn trace_of(record: &OwnedMessage) -> Option<TraceParent> {
    let headers = record.headers()?;
    // rdkafka panics at a name that is not UTF-8, and no record may stop the intake.
    let read = |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok().flatten();
    let all = (0..headers.count()).filter_map(read);
    let last = all.rev().find(|header| header.key.eq_ignore_ascii_case("traceparent"))?;
    TraceParent::parse(last.value?)
}

/// By topic and partition.
fn spans(batch: &[OwnedMessage]) -> BTreeMap<(&str, i32), Range<i64>> {
    let mut spans = BTreeMap::new();
    for record in batch {
        let (place, offset) = ((record.topic(), record.partition()), record.offset());
        spans.entry(place).or_insert(offset..offset).end = offset + 1;
    }
    spans
}

fn admit(plan: &Plan, bytes: &[u8], source: &str) -> Result<Envelope, StepError> {
    let invalid = |cause: String| {
        Code::InvalidInput.error(format!("{cause}; send one JSON object, in UTF-8"))
    };
    if bytes.len() > 3 * MAX_VALUE_BYTES {
        let cause = format!(
            "the record is {} bytes, and an input's limit is {MAX_VALUE_BYTES}",
            bytes.len()
        );
        return Err(Code::TooLarge.error(cause));
    }
    let text =
        std::str::from_utf8(bytes).map_err(|_| invalid("the record is not text".to_owned()))?;
    let parsed = serde_json::from_str::<serde_json::Value>(text.trim_start_matches('\u{feff}'));
    let input =
        Json::from(parsed.map_err(|cause| invalid(format!("the record is not JSON: {cause}")))?);
    let run_id =
        Start::admit(plan.workflow(), &input, None, MAX_VALUE_BYTES, |_| source.to_owned())?;
    let original =
        (text != input.text() && text.len() <= MAX_ORIGINAL_BYTES).then(|| text.to_owned());
    let start = Start::new(plan.hash().to_owned(), input, source.to_owned());
    Ok(Envelope { original, ..Envelope::new(run_id, Command::Start(start)) })
}
