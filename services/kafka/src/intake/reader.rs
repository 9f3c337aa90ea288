//! Reads the input topics as a member of the group `intake`, and accounts for every offset.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use belay_spec::Plan;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::admit::{Admitted, admit, too_large};
use super::batch::{Batch, PartitionBatch};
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

/// An input topic as it was when the reader was created.
pub(super) struct InputTopic {
    plan: Arc<Plan>,
    generation: u32,
    /// The ids of this topic and of the topics that hold its inputs until they are runs.
    pub ids: Vec<String>,
}

pub(super) struct InputReader<'a> {
    cluster: &'a Cluster,
    pub sources: HashMap<String, InputTopic>,
    pub member: Member,
    pub metadata_client: MetadataClient,
    changes: mpsc::Receiver<(AssignmentChange, TopicPartitionList)>,
    /// The committed offset of each assigned partition.
    committed: PartitionOffsets,
    /// The partitions for which the consumer may still report a position from before a seek.
    sought: BTreeSet<TopicPartition>,
    gaps_checked_at: Option<Instant>,
}

impl<'a> InputReader<'a> {
    pub fn join(
        cluster: &'a Cluster,
        plans: &HashMap<String, Arc<Plan>>,
        acknowledged: AcknowledgedOffsets,
    ) -> Result<Self> {
        let source = |(topic, plan): (&String, &Arc<Plan>)| {
            let identity = cluster.topics.identity(topic).unwrap_or_default();
            let ids = cluster.intake_ids(identity.id);
            (topic.clone(), InputTopic { plan: plan.clone(), generation: identity.generation, ids })
        };
        let sources = plans.iter().map(source).collect();
        let (changed, changes) = mpsc::channel();
        let on_change = move |member: &Member, change, partitions: &TopicPartitionList| {
            if change == AssignmentChange::Revoking {
                acknowledged.commit_as_intact(member, partitions);
            }
            let _ = changed.send((change, partitions.clone()));
        };
        let topics: Vec<_> = plans.keys().cloned().collect();
        Ok(Self {
            cluster,
            sources,
            member: group::join_with(cluster, config(cluster, "intake"), &topics, on_change)?,
            metadata_client: cluster.metadata_client()?,
            changes,
            committed: PartitionOffsets::new(),
            sought: BTreeSet::new(),
            gaps_checked_at: None,
        })
    }

    /// Adds the waiting records to the batch, and drops those of partitions that were revoked.
    pub fn gather(&mut self, batch: &mut Batch) -> Result<()> {
        let mut bytes = 0;
        for count in 0..BATCH_RECORDS {
            let polled = self.member.poll(if count == 0 { POLL } else { Duration::ZERO });
            let is_stuck = group::is_undecodable(&polled);
            let read = group::record(polled.filter(|_| !is_stuck))?.map(|record| {
                let InputTopic { plan, generation, .. } = &self.sources[record.topic()];
                bytes += record.payload_len();
                (metadata::of_record(&record), record.offset(), admit(plan, *generation, &record))
            });
            self.follow_changes(batch)?;
            match read {
                Some((topic_partition, offset, input)) => {
                    self.sought.remove(&topic_partition);
                    self.part(batch, &topic_partition).push(offset, input);
                }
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
            let offset = input.offset().to_raw().unwrap_or(0).max(0);
            self.committed.insert(topic_partition.clone(), offset);
            let ids = OffsetMetadata::read(input.metadata()).unwrap_or_default().topics;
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
                    .push(offset, Admitted::rejected(source, error, b""));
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
