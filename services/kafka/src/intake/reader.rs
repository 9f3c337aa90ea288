//! Reads topics as a member of a consumer group, and accounts for every offset.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_orchestrator::now_ms;
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::admit::{Admission, Admitted};
use super::barrier::StartBarrier;
use super::batch::{Batch, SourcePartition};
use super::config::config;
use super::decode::too_large;
use super::positions::{Fetch, Move, Position, Positions};
use super::resume;
use super::source::InputTopic;
use super::undecodable::undecodable_at;
use crate::client::KafkaClient;
use crate::group::{self, AssignmentChange, Member};
use crate::metadata::{self, PartitionOffsets, TopicPartition};
use crate::torn::intake::{AcknowledgedOffsets, OffsetMetadata};
use crate::{Cluster, POLL, REQUEST_TIMEOUT};

const BATCH_RECORDS: usize = 512;
const BATCH_BYTES: usize = 4 << 20;
/// How often to check for records that were deleted and have no later record to reveal the gap.
const CHECK_GAPS_EVERY: Duration = Duration::from_secs(5);
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a record that had to wait rests before it is tried again.
const PAUSE: Duration = Duration::from_millis(250);

/// What one intake reads.
pub(super) struct Subscription {
    /// The consumer group that shares out the partitions, without the namespace.
    pub group: &'static str,
    /// A topic is here once for each workflow that reads it.
    pub topics: Vec<InputTopic>,
    /// A barrier for each workflow whose records can signal or amend a run.
    pub barriers: HashMap<String, StartBarrier>,
}

pub(super) struct InputReader<'a> {
    cluster: &'a Cluster,
    pub group: &'static str,
    pub sources: Vec<InputTopic>,
    /// It is in an `Rc` so that a record can borrow it while the reader changes.
    pub member: Rc<KafkaClient<Member>>,
    changes: mpsc::Receiver<(AssignmentChange, TopicPartitionList)>,
    acknowledged: AcknowledgedOffsets,
    assigned: BTreeMap<TopicPartition, Positions>,
    gaps_checked_at: Option<Instant>,
    barriers: HashMap<String, StartBarrier>,
}

impl<'a> InputReader<'a> {
    pub fn join(
        cluster: &'a Cluster,
        Subscription { group, topics: sources, barriers }: Subscription,
        acknowledged: AcknowledgedOffsets,
    ) -> Result<Self> {
        let (changed, changes) = mpsc::channel();
        let intact = acknowledged.clone();
        let on_change = move |member: &Member, change, partitions: &TopicPartitionList| {
            if change == AssignmentChange::Revoking {
                intact.commit_as_intact(member, partitions);
            }
            let _ = changed.send((change, partitions.clone()));
        };
        let topics = Vec::from_iter(BTreeSet::from_iter(sources.iter().map(|it| it.name.clone())));
        Ok(Self {
            cluster,
            group,
            sources,
            member: group::join_with(cluster, config(cluster, group), &topics, on_change)?.into(),
            changes,
            acknowledged,
            assigned: BTreeMap::new(),
            gaps_checked_at: None,
            barriers,
        })
    }

    /// Adds the waiting records to the batch, and drops those of partitions that were revoked.
    /// Returns whether it has taken all that it may.
    pub fn gather(&mut self, batch: &mut Batch) -> Result<bool> {
        self.retry_waiting(batch)?;
        self.steer()?;
        let member = self.member.clone();
        let mut timeout = if batch.0.is_empty() { POLL } else { Duration::ZERO };
        let mut records = 0;
        let mut bytes = 0;
        while records < BATCH_RECORDS && bytes < BATCH_BYTES {
            let polled = member.poll(std::mem::take(&mut timeout));
            self.follow_changes(batch)?;
            if group::is_undecodable(&polled) {
                self.reject_undecodable(batch)?;
                break;
            }
            let Some(record) = group::record(polled)? else {
                self.skip_trailing_gaps(batch)?;
                break;
            };
            let copies = self.take(batch, &record)?.max(1);
            records += copies;
            bytes += copies * record.payload_len();
        }
        let with_holes = batch.0.iter().filter(|(_, part)| !part.skipped.is_empty());
        let with_holes = BTreeSet::from_iter(with_holes.map(|(at, _)| self.topic_partition(*at)));
        let firsts = self.offsets(&with_holes, Offset::Beginning, REQUEST_TIMEOUT)?;
        for (at, part) in batch.0.iter_mut().filter(|(_, part)| !part.skipped.is_empty()) {
            let at = self.topic_partition(*at);
            firsts.get(&at).into_iter().for_each(|first| part.report_gaps(&at, *first));
        }
        Ok(records >= BATCH_RECORDS || bytes >= BATCH_BYTES)
    }

    /// Gives a record to the workflows that have come to it, and returns how many those are.
    fn take(&mut self, batch: &mut Batch, record: &BorrowedMessage) -> Result<usize> {
        let at = metadata::of_record(record);
        let offset = record.offset();
        let Some(positions) = self.assigned.get_mut(&at) else { return Ok(0) };
        let Fetch::From(from) = positions.fetch else { return Ok(0) };
        if offset < from {
            // The consumer goes back if the topic has been cut short. But right after a seek, this
            // may also be the late effect of the offset at which it began.
            let is_settled = positions.sought.is_none_or(|(_, has_read)| has_read);
            let client = self.cluster.metadata_client()?;
            let end = || metadata::offsets(&client, [&at], Offset::End, REQUEST_TIMEOUT);
            if !is_settled && end()?.get(&at).is_none_or(|end| from <= *end) {
                positions.fetch = Fetch::Adrift;
                return Ok(0);
            }
            positions.all.iter_mut().filter(|it| it.next == from).for_each(|it| it.next = offset);
            positions.fetch = Fetch::From(offset);
        }
        positions.sought.iter_mut().for_each(|(_, has_read)| *has_read = true);
        let served = positions.advance(offset, offset + 1);
        let mut kept = None;
        for &index in &served {
            if !self.admit(batch, &at, index, record)? {
                let record = kept.get_or_insert_with(|| Rc::new(record.detach())).clone();
                self.position(&at, index).waiting = Some((record, Instant::now()));
            }
        }
        Ok(served.len())
    }

    /// Adds what one workflow makes of a record to the batch. Returns false if it has to wait.
    fn admit(
        &mut self,
        batch: &mut Batch,
        at: &TopicPartition,
        index: usize,
        record: &impl Message,
    ) -> Result<bool> {
        let source = &self.sources[self.assigned[at].all[index].source];
        let Ok(inputs) = source.admit(record, self.cluster.schema_registry.as_ref()) else {
            return Ok(false);
        };
        if let Some(barrier) = self.barriers.get_mut(source.plan.workflow()) {
            for input in &inputs {
                if let Admission::Command(envelope) = &input.admission
                    && envelope.source.is_some()
                    && !barrier.is_open(&envelope.run_id, at, record.offset())?
                {
                    return Ok(false);
                }
            }
        }
        let position = self.position(at, index);
        batch.push(position, at.1, record.offset(), inputs);
        position.read_at_ms = Some(now_ms());
        Ok(true)
    }

    fn retry_waiting(&mut self, batch: &mut Batch) -> Result<()> {
        let mut rested = Vec::new();
        for (at, positions) in &mut self.assigned {
            for (index, position) in positions.all.iter_mut().enumerate() {
                let waiting = position.waiting.take_if(|(_, since)| since.elapsed() >= PAUSE);
                rested.extend(waiting.map(|(record, _)| (at.clone(), index, record)));
            }
        }
        for (at, index, record) in rested {
            if !self.admit(batch, &at, index, &*record)? {
                self.position(&at, index).waiting = Some((record, Instant::now()));
            }
        }
        Ok(())
    }

    /// Moves the consumer to where it is needed in each partition.
    fn steer(&mut self) -> Result<()> {
        let now = Instant::now();
        for (at, positions) in &mut self.assigned {
            let only = || metadata::list([(at, Offset::Invalid)]);
            match positions.next_move(now) {
                Move::Stay => {}
                Move::Pause => {
                    self.member.pause(&only()?)?;
                    positions.fetch = Fetch::Paused;
                }
                Move::Seek(offset) => {
                    if positions.fetch == Fetch::Paused {
                        self.member.resume(&only()?)?;
                    }
                    // A consumer can seek only once it has begun to fetch, so this may take tries.
                    let sought =
                        self.member.seek(&at.0, at.1, Offset::Offset(offset), REQUEST_TIMEOUT);
                    positions.fetch = sought.map_or(Fetch::Adrift, |()| Fetch::From(offset));
                    positions.sought = Some((now, false));
                }
            }
        }
        Ok(())
    }

    /// Returns the metadata for a partition's offset, which names no record yet.
    pub fn metadata_of(&self, at: SourcePartition) -> OffsetMetadata {
        let mut plain = OffsetMetadata::plain(&self.sources[at.0].ids);
        let positions = self.assigned.get(&self.topic_partition(at)).into_iter();
        let position = positions.flat_map(|it| &it.all).find(|it| it.source == at.0);
        plain.read_at_ms = position.and_then(|it| it.read_at_ms);
        plain
    }

    pub fn record_committed(&mut self, batch: &Batch) {
        for (&at, part) in &batch.0 {
            let topic_partition = self.topic_partition(at);
            if self.sources[at.0].group == self.group {
                self.acknowledged.record(&topic_partition, part.range.end, self.metadata_of(at));
            } else if let Some(positions) = self.assigned.get_mut(&topic_partition) {
                let own = positions.all.iter_mut().filter(|it| it.source == at.0);
                own.for_each(|it| it.names_records = !part.inputs.is_empty());
            }
        }
    }

    /// Goes back to the committed offsets, which may or may not include the failed batch. Returns
    /// the start of the next batch.
    pub fn rewind(&mut self, failed: &Batch) -> Result<Batch> {
        let mut next = Batch::default();
        let partitions = BTreeSet::from_iter(failed.0.keys().map(|at| self.topic_partition(*at)));
        for (at, all) in resume::positions(self.cluster, &self.sources, partitions, &mut next)? {
            self.assigned.entry(at).and_modify(|positions| {
                positions.all = all.into_iter().map(|(position, _)| position).collect();
                if positions.fetch != Fetch::Paused {
                    positions.fetch = Fetch::Adrift;
                }
            });
        }
        Ok(next)
    }

    fn follow_changes(&mut self, batch: &mut Batch) -> Result<()> {
        while let Ok((change, partitions)) = self.changes.try_recv() {
            let changed = partitions.elements();
            let changed = BTreeSet::from_iter(
                changed.iter().map(|it| (it.topic().to_owned(), it.partition())),
            );
            batch.0.retain(|at, _| !changed.contains(&self.topic_partition(*at)));
            for (at, positions) in self.assigned.extract_if(.., |at, _| changed.contains(at)) {
                // A pause outlasts the assignment, and the partition may come back to this node.
                if positions.fetch == Fetch::Paused {
                    self.member.resume(&metadata::list([(&at, Offset::Invalid)])?)?;
                }
            }
            if change == AssignmentChange::Revoking {
                continue;
            }
            for (at, all) in resume::positions(self.cluster, &self.sources, changed, batch)? {
                // The consumer begins by itself at the offset that its own group has.
                let fetch = match &all[..] {
                    [(only, true)] if self.sources[only.source].group == self.group => {
                        Fetch::From(only.next)
                    }
                    _ => Fetch::Adrift,
                };
                let all = all.into_iter().map(|(position, _)| position).collect();
                self.assigned.insert(at, Positions { all, fetch, sought: None });
                self.gaps_checked_at = None;
            }
        }
        Ok(())
    }

    /// Moves past transaction markers, so that their deletion is never mistaken for a loss. It also
    /// moves past deleted records that have no record after them.
    fn skip_trailing_gaps(&mut self, batch: &mut Batch) -> Result<()> {
        if self.gaps_checked_at.is_some_and(|at| at.elapsed() < CHECK_GAPS_EVERY) {
            return Ok(());
        }
        self.gaps_checked_at = Some(Instant::now());
        // While the brokers or a topic are unavailable, there is nothing to find.
        let Ok(firsts) = self.offsets(self.assigned.keys(), Offset::Beginning, SHORT_TIMEOUT)
        else {
            return Ok(());
        };
        let consumed = self.member.position()?;
        for (at, positions) in &mut self.assigned {
            let reached = consumed.find_partition(&at.0, at.1).and_then(|it| it.offset().to_raw());
            if let (Fetch::From(from), Some(reached)) = (positions.fetch, reached)
                && reached > from
            {
                for index in positions.advance(reached - 1, reached) {
                    batch.skip_to(&mut positions.all[index], at.1, reached);
                }
            }
            let first = firsts.get(at).copied().unwrap_or(0);
            for position in positions.all.iter_mut().filter(|it| it.waiting.is_none()) {
                // Committing an offset again clears its names, which spares a successor the check.
                if position.next < first || position.names_records {
                    batch.skip_to(position, at.1, first);
                }
            }
        }
        Ok(())
    }

    /// Rejects a batch that cannot be decompressed, which librdkafka would fetch forever. Each
    /// partition is tried from where the consumer is.
    fn reject_undecodable(&mut self, batch: &mut Batch) -> Result<()> {
        let ends = self.offsets(self.assigned.keys(), Offset::End, REQUEST_TIMEOUT)?;
        for (at, positions) in &mut self.assigned {
            let Fetch::From(from) = positions.fetch else { continue };
            let has_more = ends.get(at).is_some_and(|end| from < *end);
            let found = has_more.then(|| undecodable_at(self.cluster, at, from));
            let Some(offset) = found.transpose()?.flatten() else { continue };
            for index in positions.advance(offset, offset + 1) {
                let error =
                    too_large("the record is in a compressed batch that is too large to unpack");
                let rejected =
                    Admitted::rejected(format!("{}[{}]@{offset}", at.0, at.1), error, b"");
                batch.push(&mut positions.all[index], at.1, offset, vec![rejected]);
            }
            positions.fetch = Fetch::Adrift;
        }
        Ok(())
    }

    fn position(&mut self, at: &TopicPartition, index: usize) -> &mut Position {
        &mut self.assigned.get_mut(at).expect("its record came from this assignment").all[index]
    }

    fn topic_partition(&self, (source, partition): SourcePartition) -> TopicPartition {
        (self.sources[source].name.clone(), partition)
    }

    fn offsets<'p>(
        &self,
        partitions: impl IntoIterator<Item = &'p TopicPartition>,
        edge: Offset,
        timeout: Duration,
    ) -> Result<PartitionOffsets> {
        Ok(metadata::offsets(&*self.cluster.metadata_client()?, partitions, edge, timeout)?)
    }
}
