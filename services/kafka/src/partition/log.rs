//! Implements [`SharedLog`] and its cursor on one partition of Kafka's topics.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use belay_orchestrator::Envelope;
use belay_orchestrator::replica::{Bundle, Cursor, Read, SharedLog, Stream, Writer, records};
use belay_store::{StoreError, TopicIds};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::topic;
use super::writer::PartitionWriter;
use crate::direct::DirectReceiver;
use crate::partition_reader::PartitionReader;
use crate::standalone_consumer::MetadataClient;
use crate::{Cluster, REQUEST_TIMEOUT, group, metadata, offload, wire};

/// The longest wait between polls. A poll can come back empty with records still queued, and
/// librdkafka does not signal those again.
const POLL_AGAIN_AFTER: Duration = Duration::from_millis(20);
/// The timeout of a request that a follower can do without.
const GLANCE: Duration = Duration::from_millis(250);
const PUBLISH_POSITION_EVERY: Duration = Duration::from_secs(1);

/// The log has lost records that a replica has yet to read.
#[derive(Debug, thiserror::Error)]
#[error(
    "topic {topic} no longer has records that Belay needs: they were deleted, or the brokers lost \
     them. Keep every data folder, which may be the last copy of the runs; {advice}"
)]
pub(crate) struct RecordsGone {
    pub topic: String,
    pub advice: &'static str,
}

#[derive(Clone)]
pub(super) struct KafkaLog {
    pub cluster: Cluster,
    pub partition: u16,
}

impl KafkaLog {
    /// Returns the first offset, and the offset after the last committed record.
    pub fn watermarks(&self, stream: Stream) -> Result<(i64, i64)> {
        let Self { cluster, partition } = self;
        let client = cluster.committed_client()?;
        let topic = cluster.name(topic(stream));
        Ok(metadata::watermarks(client.client(), &topic, (*partition).into(), REQUEST_TIMEOUT)?)
    }
}

impl SharedLog for KafkaLog {
    fn read(&self, stream: Stream, from: i64) -> Result<Box<dyn Cursor>> {
        // Snapshots are read from whatever their beginning is now, since compaction may move it.
        let at = if stream == Stream::Snapshots { Offset::Beginning } else { Offset::Offset(from) };
        let mut reader = match stream {
            Stream::Commands => self.cluster.shared_reader(topic(stream), self.partition, at)?,
            _ => self.cluster.private_reader(topic(stream), self.partition, at)?,
        };
        let direct = (stream == Stream::Commands).then(|| {
            let queue = self.cluster.direct_queues[usize::from(self.partition)].clone();
            // Only a new owner reads the commands, and its store has caught up by then.
            self.cluster.has_taken_over.store(true, Ordering::Relaxed);
            let direct = DirectReceiver::new(queue.clone());
            reader.set_nonempty_callback(move || queue.notify_kafka_ready());
            direct
        });
        let log = self.clone();
        let published = (from, Instant::now());
        Ok(Box::new(KafkaCursor {
            log,
            stream,
            reader,
            direct,
            next: Cell::new(from),
            has_seen_end: false,
            reassembler: Default::default(),
            unbundled: RefCell::default(),
            committed_client: None,
            published,
        }))
    }

    fn start(&self, stream: Stream) -> Result<i64> {
        Ok(self.watermarks(stream)?.0)
    }

    fn end_of_commands(&self) -> Option<i64> {
        let client = self.cluster.metadata_client().ok()?;
        while client.poll(Duration::ZERO).is_some() {}
        let topic = self.cluster.name(topic(Stream::Commands));
        let marks = metadata::watermarks(client.client(), &topic, self.partition.into(), GLANCE);
        marks.ok().map(|(_, end)| end)
    }

    fn take_over(&self, since: &mut dyn FnMut() -> Result<i64>) -> Result<Box<dyn Writer>> {
        let writer = PartitionWriter::take_over(self.cluster.clone(), self.partition, since)?;
        // This comes second, so that a `belay repartition` which it misses will fence the writer.
        self.cluster.require_same_partitions()?;
        Ok(Box::new(writer))
    }

    fn topic_ids(&self) -> TopicIds {
        let id = |stream| self.cluster.topics.id(&self.cluster.name(topic(stream)));
        TopicIds {
            events: id(Stream::Events),
            commands: id(Stream::Commands),
            snapshots: id(Stream::Snapshots),
        }
    }

    fn contains_run(&self, run_id: &str) -> bool {
        self.cluster.partition_of(run_id) == self.partition
    }

    fn location(&self, stream: Stream, offset: i64) -> String {
        format!("{}[{}]@{offset}", self.cluster.name(topic(stream)), self.partition)
    }
}

struct KafkaCursor {
    log: KafkaLog,
    stream: Stream,
    reader: PartitionReader,
    direct: Option<DirectReceiver>,
    /// The lowest offset that the next record can have.
    next: Cell<i64>,
    has_seen_end: bool,
    reassembler: RefCell<wire::Reassembler>,
    /// The records of the latest bundle that are still to be returned, with their offsets.
    unbundled: RefCell<VecDeque<(i64, Vec<u8>)>>,
    /// The client that asks where the committed records end, until the cursor has come there.
    committed_client: Option<MetadataClient>,
    published: (i64, Instant),
}

impl KafkaCursor {
    fn address(&self) -> (String, i32) {
        (self.log.cluster.name(topic(self.stream)), self.log.partition.into())
    }

    /// Interprets a poll. Returns `None` for most tombstones, for a bundle, and for a fragment of
    /// a large record other than its last.
    fn read(&self, polled: Option<KafkaResult<BorrowedMessage>>) -> Result<Option<Read>> {
        if matches!(polled, Some(Err(KafkaError::PartitionEOF(_)))) {
            return Ok(Some(Read::End));
        }
        if polled.as_ref().is_some_and(|polled| polled.as_ref().is_err_and(group::is_out_of_range))
        {
            return Err(self.records_gone());
        }
        if self.stream == Stream::Commands && group::is_undecodable(&polled) {
            return self.skip_undecodable().map(Some);
        }
        let Some(record) = group::record(polled)? else { return Ok(Some(Read::Nothing)) };
        self.next.set(record.offset() + 1);
        let cluster = &self.log.cluster;
        let bytes = match (self.stream, record.payload()) {
            (Stream::Commands, payload) => {
                let payload = payload.unwrap_or_default();
                // This node can read the log, so the sender had the wrong key. The command is
                // rejected.
                let is_foreign = |error: &anyhow::Error| {
                    matches!(error.downcast_ref(), Some(StoreError::MissingKey))
                };
                let whole = cluster.resolve_offloaded(payload).or_else(|error| {
                    if is_foreign(&error) { Ok(Some(payload.to_vec())) } else { Err(error) }
                })?;
                if whole.is_none() {
                    let [parts, values] =
                        [offload::TOPIC, crate::values::TOPIC].map(|it| cluster.name(it));
                    let cause = format!("its parts are not in {parts} or {values}");
                    return Ok(Some(Read::Unreadable { offset: record.offset(), cause }));
                }
                whole
            }
            (Stream::Snapshots, None) => record.key().and_then(records::of_tombstone),
            (_, payload) => {
                if let Some(records) = Bundle::open(payload.unwrap_or_default(), record.offset()) {
                    let records = records.into_iter().map(|(offset, it)| (offset, it.to_vec()));
                    self.unbundled.borrow_mut().extend(records);
                    return Ok(None);
                }
                let packed = self.reassembler.borrow_mut().take(payload.unwrap_or_default());
                packed.map(|packed| self.open(packed)).transpose()?.flatten()
            }
        };
        Ok(bytes.map(|bytes| Read::Record { offset: record.offset(), bytes }))
    }

    /// Returns `None` for a record that has been erased, and for a snapshot that has lost its large
    /// values, which happens only once a later one has replaced it.
    fn open(&self, packed: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let cluster = &self.log.cluster;
        let Some(bytes) = cluster.unless_erased(wire::unpack(packed, &cluster.keys)?)? else {
            return Ok(None);
        };
        match cluster.with_values(bytes)? {
            None if self.stream == Stream::Events => {
                let topic = cluster.name(crate::values::TOPIC);
                Err(RecordsGone { topic, advice: "restore the topic" }.into())
            }
            whole => Ok(whole),
        }
    }

    fn records_gone(&self) -> anyhow::Error {
        let topic = self.address().0;
        let advice = match self.stream {
            // Snapshots are always read from their beginning, so a new reader will do.
            Stream::Snapshots => return anyhow!("topic {topic} was cut short while it was read"),
            Stream::Commands => {
                "start again if the topic was made anew. If not, restore it, or delete it to go on \
                 without those commands"
            }
            Stream::Events => {
                "if a retention policy trimmed them, start again, after a node that still has its \
                 data folder. If not, restore the topic"
            }
        };
        RecordsGone { topic, advice }.into()
    }

    /// Skips a record that cannot be decompressed. Every record before its batch has been returned,
    /// so the reader is at the batch's first offset.
    fn skip_undecodable(&self) -> Result<Read> {
        let offset = self.consumer_position()?.max(self.next.get());
        let (topic, partition) = self.address();
        self.next.set(offset + 1);
        self.reader.seek(&topic, partition, Offset::Offset(offset + 1), REQUEST_TIMEOUT)?;
        let cause = "it is in a compressed batch that is too large to unpack".to_owned();
        Ok(Read::Unreadable { offset, cause })
    }

    fn consumer_position(&self) -> Result<i64> {
        let (topic, partition) = self.address();
        let positions = self.reader.position()?;
        let position = positions.find_partition(&topic, partition);
        Ok(position.and_then(|at| at.offset().to_raw()).unwrap_or(0))
    }

    fn fetch_end(&mut self, only_committed: bool) -> Result<i64> {
        let (topic, partition) = self.address();
        let cluster = &self.log.cluster;
        let client = match only_committed {
            true => self.committed_client.insert(cluster.committed_client()?).clone(),
            false => cluster.metadata_client()?,
        };
        while client.poll(Duration::ZERO).is_some() {}
        Ok(metadata::watermarks(client.client(), &topic, partition, REQUEST_TIMEOUT)?.1)
    }

    /// Asks the brokers whether the reader has caught up. librdkafka reports the end only after an
    /// empty fetch, and a busy topic never has one.
    fn has_reached_first_end(&mut self) -> Result<bool> {
        let read = self.position()?.max(self.next.get());
        self.has_seen_end = self.fetch_end(true).is_ok_and(|end| read >= end);
        if self.has_seen_end {
            self.committed_client = None;
        }
        Ok(self.has_seen_end)
    }

    fn poll(&mut self, timeout: Duration) -> Result<Option<Read>> {
        if let Some((offset, packed)) = self.unbundled.get_mut().pop_front() {
            return Ok(self.open(packed)?.map(|bytes| Read::Record { offset, bytes }));
        }
        let polled = match self.direct.as_ref().filter(|_| !timeout.is_zero()) {
            None if !self.has_seen_end && self.direct.is_none() => {
                if let Some(read) =
                    self.reader.poll(Duration::ZERO).map(|polled| self.read(Some(polled)))
                {
                    return read;
                }
                if self.has_reached_first_end()? {
                    return Ok(Some(Read::End));
                }
                self.reader.poll(timeout)
            }
            None => self.reader.poll(timeout),
            Some(direct) => self.reader.poll(Duration::ZERO).or_else(|| {
                direct.wait(timeout.min(POLL_AGAIN_AFTER));
                self.reader.poll(Duration::ZERO)
            }),
        };
        self.read(polled)
    }
}

impl Cursor for KafkaCursor {
    fn next(&mut self, timeout: Duration) -> Result<Read> {
        loop {
            if let Some(read) = self.poll(timeout)? {
                return Ok(read);
            }
        }
    }

    fn take_direct(&mut self) -> Option<Envelope> {
        self.direct.as_mut()?.take()
    }

    fn confirm_direct(&mut self) {
        self.direct.iter_mut().for_each(DirectReceiver::confirm);
    }

    fn end(&mut self) -> Result<i64> {
        self.fetch_end(false)
    }

    fn known_end(&self) -> Option<i64> {
        self.reader.known_end()
    }

    fn position(&mut self) -> Result<i64> {
        self.consumer_position()
    }

    fn publish_position(&mut self, position: i64) {
        if self.published.1.elapsed() < PUBLISH_POSITION_EVERY {
            return;
        }
        let position = position.max(self.position().unwrap_or(0));
        if std::mem::replace(&mut self.published, (position, Instant::now())).0 != position {
            let KafkaLog { cluster, partition } = &self.log;
            let offsets = cluster.offsets(topic(self.stream), *partition, Offset::Offset(position));
            let _ = offsets.map(|offsets| self.reader.commit(&offsets, CommitMode::Async));
        }
    }
}
