//! Reads topics as a member of a consumer group, and accounts for every offset.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use belay_orchestrator::now_ms;
use belay_protocol::Millis;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::admit::{Admission, Admitted};
use super::barrier::StartBarrier;
use super::batch::{Batch, PartitionBatch};
use super::decode::{NotYet, too_large};
use super::source::InputTopic;
use crate::client::KafkaClient;
use crate::cluster::{IgnoreEof, MetadataClient, Reader};
use crate::group::{self, AssignmentChange, Member};
use crate::metadata::{self, PartitionOffsets, TopicPartition};
use crate::torn::intake::{AcknowledgedOffsets, OffsetMetadata, require_untorn};
use crate::{Cluster, POLL, REQUEST_TIMEOUT};

const BATCH_RECORDS: usize = 512;
const BATCH_BYTES: usize = 4 << 20;
/// Fetches are small because librdkafka decompresses a whole fetch at once, and a few kilobytes can
/// hold a huge record. The brokers always send at least one whole batch, however large.
const FETCH_BYTES: &str = "65536";
/// How often to check for records that were deleted and have no later record to reveal the gap.
const CHECK_GAPS_EVERY: Duration = Duration::from_secs(5);
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a partition rests before a record that had to wait is tried again.
const PAUSE: Duration = Duration::from_millis(250);
/// How often the consumer asks for its topics' partitions, since their owners may add some.
const REFRESH_METADATA_MS: &str = "5000";

/// What one intake reads.
pub(super) struct Subscription {
    /// The consumer group, without the namespace.
    pub group: String,
    pub topics: Vec<InputTopic>,
    /// It is there if any of the records can signal or amend a run.
    pub barrier: Option<StartBarrier>,
}

pub(super) struct InputReader<'a> {
    cluster: &'a Cluster,
    pub sources: HashMap<String, InputTopic>,
    pub member: KafkaClient<Member>,
    pub metadata_client: MetadataClient,
    changes: mpsc::Receiver<(AssignmentChange, TopicPartitionList)>,
    /// The committed offset of each assigned partition.
    committed: PartitionOffsets,
    /// The partitions for which the consumer may still report a position from before a seek.
    sought: BTreeSet<TopicPartition>,
    gaps_checked_at: Option<Instant>,
    barrier: Option<StartBarrier>,
    /// The partitions whose next record has to wait, with when each was paused.
    paused: BTreeMap<TopicPartition, Instant>,
    /// When a record of each partition was last read, by any node.
    read_at_ms: BTreeMap<TopicPartition, Millis>,
}

impl<'a> InputReader<'a> {
    pub fn join(
        cluster: &'a Cluster,
        Subscription { group, topics, barrier }: Subscription,
        acknowledged: AcknowledgedOffsets,
    ) -> Result<Self> {
        let (changed, changes) = mpsc::channel();
        let on_change = move |member: &Member, change, partitions: &TopicPartitionList| {
            if change == AssignmentChange::Revoking {
                acknowledged.commit_as_intact(member, partitions);
            }
            let _ = changed.send((change, partitions.clone()));
        };
        let sources: HashMap<_, _> = topics.into_iter().map(|it| (it.name.clone(), it)).collect();
        let topics: Vec<_> = sources.keys().cloned().collect();
        Ok(Self {
            cluster,
            sources,
            member: group::join_with(cluster, config(cluster, &group), &topics, on_change)?,
            metadata_client: cluster.metadata_client()?,
            changes,
            committed: PartitionOffsets::new(),
            sought: BTreeSet::new(),
            gaps_checked_at: None,
            barrier,
            paused: BTreeMap::new(),
            read_at_ms: BTreeMap::new(),
        })
    }

    /// Adds the waiting records to the batch, and drops those of partitions that were revoked.
    pub fn gather(&mut self, batch: &mut Batch) -> Result<()> {
        let mut bytes = 0;
        self.resume_paused(batch)?;
        for count in 0..BATCH_RECORDS {
            let polled = self.member.poll(if count == 0 { POLL } else { Duration::ZERO });
            let is_stuck = group::is_undecodable(&polled);
            let read = group::record(polled.filter(|_| !is_stuck))?.map(|record| {
                let source = &self.sources[record.topic()];
                bytes += record.payload_len();
                let is_wanted = record.offset() >= source.start(record.partition());
                let inputs =
                    is_wanted.then(|| source.admit(&record, self.cluster.schema_registry.as_ref()));
                (metadata::of_record(&record), record.offset(), inputs)
            });
            self.follow_changes(batch)?;
            match read {
                Some((at, ..)) if self.paused.contains_key(&at) => {}
                Some((at, offset, Some(inputs))) => self.take(batch, at, offset, inputs)?,
                // A consumer can seek only once it has begun to fetch.
                Some((at, _, None)) => self.seek(&at, self.next_offset(batch, &at))?,
                None if is_stuck => self.reject_undecodable(batch)?,
                None => {
                    self.skip_trailing_gaps(batch)?;
                    break;
                }
            }
            if bytes >= BATCH_BYTES || is_stuck {
                break;
            }
        }
        let with_holes = batch.0.iter().filter(|(_, part)| !part.skipped.is_empty());
        let with_holes = with_holes.map(|(topic_partition, _)| topic_partition);
        let firsts = metadata::offsets(
            &self.metadata_client,
            with_holes,
            Offset::Beginning,
            REQUEST_TIMEOUT,
        )?;
        for (topic_partition, first) in firsts {
            self.part(batch, &topic_partition).report_gaps(&topic_partition, first);
        }
        Ok(())
    }

    /// Adds a record to the batch, or pauses its partition if it has to wait.
    fn take(
        &mut self,
        batch: &mut Batch,
        at: TopicPartition,
        offset: i64,
        inputs: Result<Vec<Admitted>, NotYet>,
    ) -> Result<()> {
        match inputs {
            Ok(inputs) if self.is_past_barrier(&inputs, &at, offset)? => {
                self.sought.remove(&at);
                self.part(batch, &at).push(offset, inputs);
                self.read_at_ms.insert(at, now_ms());
            }
            _ => {
                self.member.pause(&metadata::list([(&at, Offset::Invalid)])?)?;
                // The consumer's position is now past a record that has not been taken.
                self.sought.insert(at.clone());
                self.paused.insert(at, Instant::now());
            }
        }
        Ok(())
    }

    fn is_past_barrier(
        &mut self,
        inputs: &[Admitted],
        at: &TopicPartition,
        offset: i64,
    ) -> Result<bool> {
        let Some(barrier) = &mut self.barrier else { return Ok(true) };
        for input in inputs {
            if let Admission::Command(envelope) = &input.admission
                && envelope.source.is_some()
                && !barrier.is_open(&envelope.run_id, at, offset)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn resume_paused(&mut self, batch: &Batch) -> Result<()> {
        let rested = self.paused.extract_if(.., |_, since| since.elapsed() >= PAUSE);
        for (at, _) in rested.collect::<Vec<_>>() {
            self.member.resume(&metadata::list([(&at, Offset::Invalid)])?)?;
            self.seek(&at, self.next_offset(batch, &at))?;
        }
        Ok(())
    }

    /// Returns the metadata for a partition's offset, which names no record yet.
    pub fn metadata_of(&self, at: &TopicPartition) -> OffsetMetadata {
        let mut plain = OffsetMetadata::plain(&self.sources[&at.0].ids);
        plain.read_at_ms = self.read_at_ms.get(at).copied();
        plain
    }

    pub fn record_committed(&mut self, batch: &Batch) {
        self.committed.extend(
            batch.0.iter().map(|(topic_partition, part)| (topic_partition.clone(), part.range.end)),
        );
    }

    /// Seeks back to the committed offsets, which may or may not include the failed batch. Returns
    /// the start of the next batch.
    pub fn rewind(&mut self, failed: &Batch) -> Result<Batch> {
        let mut next = Batch::default();
        self.take_over(
            metadata::list(failed.0.keys().map(|it| (it, Offset::Invalid)))?,
            &mut next,
        )?;
        for topic_partition in failed.0.keys() {
            self.seek(topic_partition, self.committed[topic_partition])?;
        }
        Ok(next)
    }

    fn part<'b>(
        &self,
        batch: &'b mut Batch,
        topic_partition: &TopicPartition,
    ) -> &'b mut PartitionBatch {
        let committed = || self.committed.get(topic_partition).copied().unwrap_or(0);
        batch.0.entry(topic_partition.clone()).or_insert_with(|| PartitionBatch::at(committed()))
    }

    fn next_offset(&self, batch: &Batch, topic_partition: &TopicPartition) -> i64 {
        batch.0.get(topic_partition).map_or(self.committed[topic_partition], |part| part.range.end)
    }

    fn seek(&mut self, topic_partition: &TopicPartition, offset: i64) -> Result<()> {
        self.sought.insert(topic_partition.clone());
        Ok(self.member.seek(
            &topic_partition.0,
            topic_partition.1,
            Offset::Offset(offset),
            REQUEST_TIMEOUT,
        )?)
    }

    fn follow_changes(&mut self, batch: &mut Batch) -> Result<()> {
        while let Ok((change, partitions)) = self.changes.try_recv() {
            let stays = |topic_partition: &TopicPartition| {
                partitions.find_partition(&topic_partition.0, topic_partition.1).is_none()
            };
            batch.0.retain(|topic_partition, _| stays(topic_partition));
            self.committed.retain(|topic_partition, _| stays(topic_partition));
            // A pause outlasts the assignment, and the partition may come back to this node.
            for (at, _) in self.paused.extract_if(.., |at, _| !stays(at)) {
                self.member.resume(&metadata::list([(&at, Offset::Invalid)])?)?;
            }
            if change == AssignmentChange::Assigned && partitions.count() > 0 {
                self.take_over(partitions, batch)?;
                self.gaps_checked_at = None;
            }
        }
        Ok(())
    }

    /// Checks the group's offsets for these partitions. If one cannot be trusted, it is reset and
    /// this fails.
    fn take_over(&mut self, partitions: TopicPartitionList, batch: &mut Batch) -> Result<()> {
        let offsets = self.member.committed_offsets(partitions, REQUEST_TIMEOUT)?;
        let mut outdated = BTreeMap::new();
        for input in offsets.elements() {
            input.error()?;
            let topic_partition = (input.topic().to_owned(), input.partition());
            let source = &self.sources[input.topic()];
            let offset = input.offset().to_raw().unwrap_or(0).max(source.start(input.partition()));
            self.committed.insert(topic_partition.clone(), offset);
            let OffsetMetadata { topics: ids, read_at_ms, .. } =
                OffsetMetadata::read(input.metadata()).unwrap_or_default();
            self.read_at_ms.extend(read_at_ms.map(|at_ms| (topic_partition.clone(), at_ms)));
            if !ids.is_empty() {
                outdated.extend(
                    (ids != source.ids).then(|| (topic_partition, ids[0] == source.ids[0])),
                );
            } else if offset > 0 {
                // An empty batch is committed too, which stores the topic ids with the offset.
                self.part(batch, &topic_partition);
            } else if source.generation > 0 && topic_partition.1 == 0 {
                self.part(batch, &topic_partition).report_new_topic(input.topic());
            }
        }
        if !outdated.is_empty() {
            self.reset_offsets(&outdated)?;
            bail!("a topic was deleted and made again, so the inputs are read from the beginning");
        }
        require_untorn(self.cluster, &self.member, &offsets)
    }

    /// Resets outdated offsets. Each partition's flag says whether its offset at least belonged to
    /// this same topic. If so, the records deleted from it since were read, and are not a gap.
    fn reset_offsets(&self, outdated: &BTreeMap<TopicPartition, bool>) -> Result<()> {
        let firsts = metadata::offsets(
            &self.metadata_client,
            outdated.keys(),
            Offset::Beginning,
            REQUEST_TIMEOUT,
        )?;
        let mut offsets = TopicPartitionList::new();
        for (topic_partition, first) in firsts {
            let mut input = offsets.add_partition(&topic_partition.0, topic_partition.1);
            if outdated[&topic_partition] {
                input.set_offset(Offset::Offset(first.min(self.committed[&topic_partition])))?;
                input.set_metadata(
                    OffsetMetadata::plain(&self.sources[&topic_partition.0].ids).text(),
                );
            } else {
                input.set_offset(Offset::Offset(0))?;
            }
        }
        Ok(self.member.commit(&offsets, CommitMode::Sync)?)
    }

    /// Moves past transaction markers, so that their deletion is never mistaken for a loss. It also
    /// moves past deleted records that have no record after them.
    fn skip_trailing_gaps(&mut self, batch: &mut Batch) -> Result<()> {
        if self.gaps_checked_at.is_some_and(|at| at.elapsed() < CHECK_GAPS_EVERY) {
            return Ok(());
        }
        self.gaps_checked_at = Some(Instant::now());
        while self.metadata_client.poll(Duration::ZERO).is_some() {}
        // While the brokers or a topic are unavailable, there is nothing to find.
        let assigned = self.committed.keys();
        let Ok(firsts) =
            metadata::offsets(&self.metadata_client, assigned, Offset::Beginning, SHORT_TIMEOUT)
        else {
            return Ok(());
        };
        let positions = self.member.position()?;
        for (topic_partition, first) in firsts {
            let position = (positions.find_partition(&topic_partition.0, topic_partition.1))
                .filter(|_| !self.sought.contains(&topic_partition))
                .and_then(|position| position.offset().to_raw());
            let next = position.unwrap_or(0).max(first);
            if next > self.next_offset(batch, &topic_partition) {
                self.part(batch, &topic_partition).skip_to(next);
            }
        }
        Ok(())
    }

    /// Rejects a batch that cannot be decompressed, which librdkafka would fetch forever. rdkafka
    /// does not say where it is, so each partition is tried from this reader's position.
    fn reject_undecodable(&mut self, batch: &mut Batch) -> Result<()> {
        let ends = metadata::offsets(
            &self.metadata_client,
            self.committed.keys(),
            Offset::End,
            REQUEST_TIMEOUT,
        )?;
        for (topic_partition, end) in ends {
            let next = self.next_offset(batch, &topic_partition);
            let found = (next < end).then(|| undecodable_at(self.cluster, &topic_partition, next));
            if let Some(offset) = found.transpose()?.flatten() {
                let error =
                    too_large("the record is in a compressed batch that is too large to unpack");
                let source = format!("{}[{}]@{offset}", topic_partition.0, topic_partition.1);
                self.part(batch, &topic_partition)
                    .push(offset, vec![Admitted::rejected(source, error, b"")]);
                self.seek(&topic_partition, offset + 1)?;
            }
        }
        Ok(())
    }
}

fn config(cluster: &Cluster, group: &str) -> ClientConfig {
    let mut config = cluster.consumer_config(group);
    // A consumer uses `message.max.bytes` only as the minimum for `fetch.max.bytes`.
    config.set("message.max.bytes", FETCH_BYTES).set("fetch.max.bytes", FETCH_BYTES);
    config.set("topic.metadata.refresh.interval.ms", REFRESH_METADATA_MS);
    config
}

/// Returns the offset of the first record from `next` on, if it cannot be decompressed.
fn undecodable_at(
    cluster: &Cluster,
    topic_partition: &TopicPartition,
    next: i64,
) -> Result<Option<i64>> {
    let mut config = config(cluster, "positions");
    config.set("enable.partition.eof", "true");
    let reader: Reader = cluster.create::<_, BaseConsumer<_>>(config, IgnoreEof)?.into();
    reader.assign(&metadata::list([(topic_partition, Offset::Offset(next))])?)?;
    let polled = reader.poll(REQUEST_TIMEOUT);
    if !group::is_undecodable(&polled) {
        return match polled {
            Some(Err(error)) if !matches!(error, KafkaError::PartitionEOF(_)) => Err(error.into()),
            _ => Ok(None),
        };
    }
    let passed = reader.position()?.elements().first().and_then(|at| at.offset().to_raw());
    let first = reader.fetch_watermarks(&topic_partition.0, topic_partition.1, REQUEST_TIMEOUT)?.0;
    Ok(Some(next.max(first).max(passed.unwrap_or(0))))
}
