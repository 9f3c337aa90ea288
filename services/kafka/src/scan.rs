//! Reads stretches of partitions, with or without what was aborted.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use crate::cluster::{EndIsNoError, Reader};
use crate::places::{self, Marks, Place};
use crate::{Cluster, REQUEST_TIMEOUT, group};

const LOOK_EVERY: Duration = Duration::from_millis(5);

pub(crate) type Spans = BTreeMap<Place, Range<i64>>;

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
        let reader: BaseConsumer<_> = cluster.create(config, EndIsNoError)?;
        Ok(Self(reader.into()))
    }

    /// None for a topic that has been deleted.
    pub fn places_in(&self, topic: &str) -> Result<Vec<Place>> {
        Ok(places::of_topic(self.0.client(), topic, REQUEST_TIMEOUT)?)
    }

    pub fn offsets<'a>(
        &self,
        places: impl IntoIterator<Item = &'a Place>,
        at: Offset,
    ) -> Result<Marks> {
        Ok(places::offsets(&self.0, places, at, REQUEST_TIMEOUT)?)
    }

    /// From these offsets to where each partition ends now.
    pub fn until_the_end(&self, starts: Marks) -> Result<Spans> {
        let ends = self.offsets(starts.keys(), Offset::End)?;
        Ok(ends.into_iter().map(|(place, end)| (place.clone(), starts[&place]..end)).collect())
    }

    /// Returns once it has passed the end of each, so it waits for transactions that are open there.
    pub fn read(self, mut spans: Spans, mut take: impl FnMut(&BorrowedMessage)) -> Result<()> {
        spans.retain(|_, span| !span.is_empty());
        let starts = spans.iter().map(|(place, span)| (place, Offset::Offset(span.start)));
        self.0.assign(&places::list(starts)?)?;
        let mut moved_at = Instant::now();
        while !spans.is_empty() {
            ensure!(
                moved_at.elapsed() < REQUEST_TIMEOUT,
                "the brokers did not answer a read in time"
            );
            if let Some(record) = group::record(self.0.poll(LOOK_EVERY))? {
                let place = places::of_record(&record);
                if spans.get(&place).is_some_and(|span| span.contains(&record.offset())) {
                    take(&record);
                    moved_at = Instant::now();
                    continue;
                }
            }
            // Markers and aborted records are not handed over, but they move the position.
            let positions = self.0.position()?;
            spans.retain(|(topic, partition), span| {
                let position = positions.find_partition(topic, *partition);
                position.and_then(|at| at.offset().to_raw()).is_none_or(|at| at < span.end)
            });
        }
        Ok(())
    }
}
