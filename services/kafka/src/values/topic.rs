//! Writes packs to the topic `values`, and reads them back.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use belay_orchestrator::now_ms;
use belay_store::Keys;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};

use super::TOPIC;
use super::pack::{Chunks, Pack};
use crate::standalone_consumer::{IgnoreEof, Reader};
use crate::{Cluster, POLL, REQUEST_TIMEOUT, group, lock};

/// A partition's new leader may for a moment show less than it has acknowledged.
const AWAIT_END_FOR: Duration = Duration::from_secs(3);

impl Cluster {
    pub(super) fn write_packs(&self, owner: &str, packs: &[Chunks]) -> Result<Vec<Pack>> {
        if packs.is_empty() {
            return Ok(Vec::new());
        }
        let written_at_ms = now_ms();
        let partition = self.partition_of(owner) % self.values_partitions()?;
        let secrets: Vec<_> = packs.iter().map(|_| Keys::random_secret()).collect();
        let records = packs.iter().zip(&secrets).map(|(chunks, secret)| chunks.seal(*secret));
        let records = records.collect::<Result<Vec<_>>>()?;
        let offsets = self.write_all(TOPIC, partition, "", records.iter())?;
        let pack = |(offset, secret)| Pack {
            partition,
            offset,
            written_at_ms,
            key: BASE64_STANDARD.encode(secret),
        };
        Ok(offsets.into_iter().zip(secrets).map(pack).collect())
    }

    /// The topic need not have as many partitions as the log, since a list says where each pack is.
    fn values_partitions(&self) -> Result<u16> {
        if let Some(count) = self.values.partitions.get() {
            return Ok(*count);
        }
        let topic = self.name(TOPIC);
        let client = self.metadata_client()?;
        let count = crate::metadata::of_topic(client.client(), &topic, REQUEST_TIMEOUT)?.len();
        anyhow::ensure!(count > 0, "topic {topic} does not exist");
        Ok(*self.values.partitions.get_or_init(|| count.min(u16::MAX.into()) as u16))
    }
}

/// Reads packs, which mostly follow each other. It connects only when one is asked for.
pub(super) struct PackReader<'a> {
    cluster: &'a Cluster,
    /// The consumer, with the partition and the offset that it reads next.
    reading: Option<(Reader, (u16, i64))>,
}

impl<'a> PackReader<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, reading: None }
    }

    /// Returns `None` if the pack is gone.
    pub fn read(&mut self, pack: &Pack) -> Result<Option<Chunks>> {
        if pack.offset < 0 || pack.partition >= self.cluster.values_partitions()? {
            return Ok(None);
        }
        let reader = match self.reading.take() {
            Some((reader, next)) if next == (pack.partition, pack.offset) => reader,
            other => {
                let idle = || lock(&self.cluster.values.idle_readers).pop();
                let reader = other.map(|(reader, _)| reader).or_else(idle);
                let reader = reader.map_or_else(|| self.connect(), Ok)?;
                let at = Offset::Offset(pack.offset);
                reader.assign(&self.cluster.offsets(TOPIC, pack.partition, at)?)?;
                reader
            }
        };
        let Some(chunks) = self.poll_for(&reader, pack)? else { return Ok(None) };
        self.reading = Some((reader, (pack.partition, pack.offset + 1)));
        Ok(Some(chunks))
    }

    fn poll_for(&self, reader: &Reader, pack: &Pack) -> Result<Option<Chunks>> {
        let began = Instant::now();
        let mut is_at_end = false;
        while began.elapsed() < if is_at_end { AWAIT_END_FOR } else { REQUEST_TIMEOUT } {
            match reader.poll(POLL) {
                Some(Err(KafkaError::PartitionEOF(_))) => is_at_end = true,
                Some(Err(error)) if group::is_out_of_range(&error) => return Ok(None),
                polled => {
                    if let Some(record) = group::record(polled)? {
                        return Ok(Chunks::open(record.payload().unwrap_or_default(), &pack.key));
                    }
                }
            }
        }
        if !is_at_end {
            bail!("{} did not answer a read", self.cluster.name(TOPIC));
        }
        Ok(None)
    }

    fn connect(&self) -> Result<Reader> {
        let mut config = self.cluster.consumer_config("positions");
        config.set("enable.partition.eof", "true").set("auto.offset.reset", "error");
        // A fetch at the topic's end would otherwise delay the next pack that is asked for.
        config.set("fetch.wait.max.ms", "5").set("isolation.level", "read_uncommitted");
        Ok(self.cluster.create::<_, BaseConsumer<_>>(config, IgnoreEof)?.into())
    }
}

impl Drop for PackReader<'_> {
    fn drop(&mut self) {
        if let Some((reader, _)) = self.reading.take().filter(|(it, _)| it.unassign().is_ok()) {
            lock(&self.cluster.values.idle_readers).push(reader);
        }
    }
}
