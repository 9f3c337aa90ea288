//! Reads ranges of offsets, with or without the aborted records.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use crate::metadata::{self, PartitionOffsets, TopicPartition};
use crate::standalone_consumer::{IgnoreEof, Reader};
use crate::{Cluster, REQUEST_TIMEOUT, group};

const LOOK_EVERY: Duration = Duration::from_millis(5);

pub(crate) type OffsetRanges = BTreeMap<TopicPartition, Range<i64>>;

pub(crate) struct Scanner(Reader);

impl Scanner {
    pub fn of_all(cluster: &Cluster) -> Result<Self> {
        Self::new(cluster, "read_uncommitted")
    }

    pub fn of_committed(cluster: &Cluster) -> Result<Self> {
        Self::new(cluster, "read_committed")
    }

    fn new(cluster: &Cluster, isolation: &str) -> Result<Self> {
        let mut config = cluster.consumer_config("positions");
        config.set("isolation.level", isolation).set("fetch.wait.max.ms", "10");
        let reader = cluster.create::<_, BaseConsumer<_>>(config, IgnoreEof)?;
        Ok(Self(reader.into()))
    }

    /// Lists a topic's partitions. The list is empty if the topic has been deleted.
    pub fn partitions_of(&self, topic: &str) -> Result<Vec<TopicPartition>> {
        Ok(metadata::of_topic(self.0.client(), topic, REQUEST_TIMEOUT)?)
    }

    pub fn offsets<'a>(
        &self,
        topic_partitions: impl IntoIterator<Item = &'a TopicPartition>,
        at: Offset,
    ) -> Result<PartitionOffsets> {
        Ok(metadata::offsets(&self.0, topic_partitions, at, REQUEST_TIMEOUT)?)
    }

    /// Returns the ranges from these offsets to each partition's present end.
    pub fn until_the_end(&self, starts: PartitionOffsets) -> Result<OffsetRanges> {
        let ends = self.offsets(starts.keys(), Offset::End)?;
        Ok(ends
            .into_iter()
            .map(|(topic_partition, end)| (topic_partition.clone(), starts[&topic_partition]..end))
            .collect())
    }

    /// Passes each record in the ranges to `take`. It returns only once it is past the end of every
    /// range, so it waits for the transactions that are open there.
    pub fn read(
        self,
        mut ranges: OffsetRanges,
        mut take: impl FnMut(&BorrowedMessage),
    ) -> Result<()> {
        ranges.retain(|_, range| !range.is_empty());
        let starts = ranges
            .iter()
            .map(|(topic_partition, range)| (topic_partition, Offset::Offset(range.start)));
        self.0.assign(&metadata::list(starts)?)?;
        let mut moved_at = Instant::now();
        while !ranges.is_empty() {
            crate::require_answer("the brokers", moved_at)?;
            if let Some(record) = group::record(self.0.poll(LOOK_EVERY))? {
                let topic_partition = metadata::of_record(&record);
                if ranges
                    .get(&topic_partition)
                    .is_some_and(|range| range.contains(&record.offset()))
                {
                    take(&record);
                    moved_at = Instant::now();
                    continue;
                }
            }
            // Transaction markers and aborted records are not returned, but they move the position.
            let positions = self.0.position()?;
            ranges.retain(|(topic, partition), range| {
                let position = positions.find_partition(topic, *partition);
                position.and_then(|at| at.offset().to_raw()).is_none_or(|at| at < range.end)
            });
        }
        Ok(())
    }
}
