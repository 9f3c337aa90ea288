//! A transactional producer that avoids the delays which `examples/floor.rs` measures.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use belay_orchestrator::OutgoingRecord;
use rdkafka::client::Client;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
use rdkafka::{ClientContext, Message, TopicPartitionList};

use crate::background_drop::BackgroundDrop;
use crate::topics::refusals::Refusals;
use crate::torn::tag::{Tagger, is_tag};
use crate::transactional_offsets::{self, Committer};
use crate::{Cluster, REQUEST_TIMEOUT, deliveries, metadata};

const SHORT_TIMEOUT: Duration = Duration::from_millis(500);
const ABORT_TIME: Duration = Duration::from_secs(2);
/// Records are held back up to this size, and then given to librdkafka together. It registers their
/// partitions 1 ms after the first, and any that come later cost another request.
const MAX_STAGED_BYTES: usize = 1 << 20;
/// With a shorter limit, overloaded brokers get no rest, and so every other request waits too.
const MAX_THROTTLE: Duration = Duration::from_millis(250);

/// Writes one transaction at a time. After an error the outcome is unknown unless `abort` succeeds,
/// so create another producer with the same id.
pub(crate) struct TransactionalProducer {
    producer: Arc<BackgroundDrop<BaseProducer<Deliveries>>>,
    /// How long the brokers let a transaction stay open.
    timeout: Duration,
    staged: RefCell<Vec<Staged>>,
    staged_bytes: Cell<usize>,
    /// Whether librdkafka knows of the transaction.
    is_open: Cell<bool>,
    /// Whether offsets or a commit have been sent, with an outcome that is not known.
    is_unanswered: Cell<bool>,
    began_at: Cell<Instant>,
    throttled_until: Cell<Instant>,
    tagger: RefCell<Tagger>,
}

struct Deliveries {
    refusals: Arc<Refusals>,
    /// The offset of the latest marked record in each partition. A record is marked if its offset
    /// is needed.
    marked: Mutex<BTreeMap<(String, i32), i64>>,
}

/// A record that librdkafka has not been given yet.
struct Staged {
    topic: String,
    partition: Option<i32>,
    key: Option<Vec<u8>>,
    payload: Option<Vec<u8>>,
    timestamp: Option<i64>,
    headers: Option<OwnedHeaders>,
    is_marked: usize,
}

type Record<'a> = BaseRecord<'a, [u8], [u8], usize>;

impl Deliveries {
    fn marked(&self) -> MutexGuard<'_, BTreeMap<(String, i32), i64>> {
        self.marked.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    /// The value is 1 for a marked record, and 0 for any other.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, is_marked: usize) {
        if let Err((error, record)) = result {
            self.refusals.record(record.topic(), error);
        }
        if let (Ok(record), 1) = (result, is_marked) {
            self.marked().insert((record.topic().to_owned(), record.partition()), record.offset());
        }
    }
}

/// The topic, partition and key that a record is sent with.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub topic: &'a str,
    /// The partition, or `None` to choose it by the key.
    pub partition: Option<u16>,
    pub key: Option<&'a str>,
}

impl<'a> Destination<'a> {
    fn record(self, payload: Option<&'a [u8]>, is_marked: bool) -> Record<'a> {
        let key = self.key.map(str::as_bytes);
        let partition = self.partition.map(i32::from);
        Record { payload, key, partition, ..Record::with_opaque_to(self.topic, is_marked.into()) }
    }
}

impl TransactionalProducer {
    /// Fences any earlier producer with this id, and settles its open transaction. If this producer
    /// dies with no successor, its open transaction blocks readers for `timeout` and until the
    /// broker's next cleanup.
    pub fn take_over(cluster: &Cluster, id: &str, timeout: Duration) -> Result<Self> {
        let mut config = cluster.producer_config();
        config.set("transactional.id", cluster.name(id));
        config.set("transaction.timeout.ms", timeout.as_millis().to_string());
        // Records may linger, since the commit flushes them as one request for each partition.
        config.set("linger.ms", "50").set("retry.backoff.ms", "5");
        let deliveries =
            Deliveries { refusals: cluster.refusals.clone(), marked: Mutex::default() };
        let producer = Arc::new(cluster.create::<_, BaseProducer<_>>(config, deliveries)?.into());
        deliveries::serve::<Deliveries>(&producer)?;
        // librdkafka drops its first connections at its first metadata. If that cuts off its search
        // for the coordinator, it rests for half a second.
        metadata::of_topic(producer.client(), &cluster.name("commands"), REQUEST_TIMEOUT)
            .context("transactions could not be set up")?;
        producer.init_transactions(REQUEST_TIMEOUT).context("transactions could not be set up")?;
        let now = Instant::now();
        let tagger = Tagger::new(cluster.name("")).into();
        Ok(Self {
            producer,
            timeout,
            staged: RefCell::default(),
            staged_bytes: 0.into(),
            is_open: false.into(),
            is_unanswered: false.into(),
            began_at: now.into(),
            throttled_until: now.into(),
            tagger,
        })
    }

    /// Waits until the previous transaction has been over for as long as it took, so that more work
    /// can gather. A transaction costs the brokers about the same however little it holds, and one
    /// that comes right after another is refused and sent again.
    pub fn throttle(&self) {
        std::thread::sleep(self.throttled_until.get().saturating_duration_since(Instant::now()));
    }

    /// Begins a transaction. It costs nothing, and needs no end, unless something is added to it.
    pub fn begin(&self) {
        self.began_at.set(Instant::now());
        self.tagger.borrow_mut().begin();
        self.producer.context().marked().clear();
    }

    /// Whether nothing has been added to the transaction.
    pub fn is_empty(&self) -> bool {
        !self.is_open.get() && self.staged.borrow().is_empty()
    }

    /// Starts the pause that follows a commit.
    pub fn note_commit(&self) {
        self.throttled_until.set(Instant::now() + self.began_at.get().elapsed().min(MAX_THROTTLE));
    }

    /// Adds consumer groups' offsets to the transaction, in order.
    pub fn consumed(&self, offsets: Vec<(Committer, TopicPartitionList)>) -> Result<()> {
        self.release_staged()?;
        self.is_unanswered.set(true);
        let answer = transactional_offsets::send(&self.producer, offsets, self.timeout)?;
        self.is_unanswered.set(false);
        answer
    }

    pub fn client(&self) -> &Client<impl ClientContext> {
        self.producer.client()
    }

    pub fn partition_count(&self, topic: &str) -> Result<usize> {
        let count = metadata::of_topic(self.producer.client(), topic, REQUEST_TIMEOUT)?.len();
        ensure!(count > 0, "topic {topic} does not exist");
        Ok(count)
    }

    /// Returns the offset after a partition's last record, if the brokers answer quickly.
    pub fn end_of(&self, topic: &str, partition: u16) -> Option<i64> {
        let watermarks =
            metadata::watermarks(self.producer.client(), topic, partition.into(), SHORT_TIMEOUT);
        watermarks.ok().map(|(_, end)| end)
    }

    pub fn send(&self, to: Destination, payload: &[u8]) -> Result<()> {
        self.produce(self.tagged(to, Some(payload), false))
    }

    /// Sends a record that a workflow publishes.
    pub fn send_record(&self, outgoing: &OutgoingRecord) -> Result<()> {
        let tags = self.tagger.borrow_mut().next(&outgoing.topic, false);
        // A workflow may pass on the headers of a record that Belay wrote, with its tags.
        let own = outgoing.headers.iter().filter(|(name, _)| !is_tag(name));
        let headers =
            own.fold(tags, |all, (key, value)| all.insert(Header { key, value: Some(value) }));
        let mut record = Record::with_opaque_to(&outgoing.topic, 0).headers(headers);
        record.key = outgoing.key.as_deref();
        record.payload = outgoing.value.as_deref();
        self.produce(record)
    }

    /// Sends a tombstone, which makes compaction drop the key.
    pub fn send_tombstone(&self, to: Destination) -> Result<()> {
        self.produce(self.tagged(to, None, false))
    }

    /// Sends records and waits until they are written. Returns the last offset in each partition.
    pub fn send_all<'a>(
        &self,
        records: impl Iterator<Item = (Destination<'a>, &'a [u8])>,
    ) -> Result<BTreeMap<(String, i32), i64>> {
        for (to, payload) in records {
            self.produce(to.record(Some(payload), true))?;
        }
        self.flush()?;
        Ok(self.producer.context().marked().clone())
    }

    /// Sends a last record, commits, and returns that record's offset. If the offset is not past
    /// `after`, the topic has lost records, and nothing is committed.
    pub fn commit_with(&self, to: Destination, payload: &[u8], after: i64) -> Result<i64> {
        self.produce(self.tagged(to, Some(payload), true))?;
        self.flush()?;
        let offset = self.producer.context().marked().pop_last().map(|(_, offset)| offset);
        ensure!(offset.is_none_or(|offset| offset > after), "topic {} has lost records", to.topic);
        self.commit()?;
        offset.context("the last record has no offset")
    }

    /// Commits copies of these records as one transaction, each in the partition that it came from.
    pub fn commit_copies<'a>(
        &self,
        originals: impl Iterator<Item = &'a OwnedMessage>,
    ) -> Result<()> {
        self.begin();
        for original in originals {
            let mut copy =
                Record::with_opaque_to(original.topic(), 0).partition(original.partition());
            copy.key = original.key();
            copy.payload = original.payload();
            copy.headers = original.headers().cloned();
            copy.timestamp = original.timestamp().to_millis();
            self.produce(copy)?;
        }
        self.commit()
    }

    pub fn commit(&self) -> Result<()> {
        self.flush()?;
        self.is_unanswered.set(true);
        self.producer.commit_transaction(REQUEST_TIMEOUT).context("the commit failed")?;
        self.is_unanswered.set(false);
        self.is_open.set(false);
        self.note_commit();
        Ok(())
    }

    /// Aborts the transaction, and returns whether nothing was committed and the next can begin.
    /// That is certain only if every request has had its answer.
    pub fn abort(&self) -> bool {
        self.staged.take();
        self.staged_bytes.take();
        !self.is_unanswered.get()
            && (!self.is_open.take() || self.producer.abort_transaction(ABORT_TIME).is_ok())
    }

    fn tagged<'a>(
        &self,
        to: Destination<'a>,
        payload: Option<&'a [u8]>,
        is_last: bool,
    ) -> Record<'a> {
        to.record(payload, is_last).headers(self.tagger.borrow_mut().next(to.topic, is_last))
    }

    fn produce(&self, record: Record) -> Result<()> {
        self.staged_bytes.set(self.staged_bytes.get() + record.payload.map_or(0, <[u8]>::len));
        self.staged.borrow_mut().push(Staged {
            topic: record.topic.to_owned(),
            partition: record.partition,
            key: record.key.map(<[u8]>::to_vec),
            payload: record.payload.map(<[u8]>::to_vec),
            timestamp: record.timestamp,
            headers: record.headers,
            is_marked: record.delivery_opaque,
        });
        if self.staged_bytes.get() > MAX_STAGED_BYTES { self.release_staged() } else { Ok(()) }
    }

    fn release_staged(&self) -> Result<()> {
        if !self.is_open.replace(true) {
            self.producer.begin_transaction()?;
        }
        self.staged_bytes.take();
        for Staged { topic, partition, key, payload, timestamp, headers, is_marked } in
            self.staged.take()
        {
            let mut record = Record {
                partition,
                key: key.as_deref(),
                payload: payload.as_deref(),
                timestamp,
                headers,
                ..Record::with_opaque_to(&topic, is_marked)
            };
            while let Err((error, unsent)) = self.producer.send(record) {
                if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                    return Err(error).with_context(|| format!("writing to {topic}"));
                }
                self.flush()?;
                record = unsent;
            }
        }
        Ok(())
    }

    /// Flushes through librdkafka, which returns as soon as the last delivery is reported.
    /// rdkafka's own flush, which its commit calls too, waits out a whole 100 ms poll if any is
    /// outstanding.
    pub fn flush(&self) -> Result<()> {
        self.release_staged()?;
        let client = self.producer.client().native_ptr();
        let timeout_ms = REQUEST_TIMEOUT.as_millis();
        // SAFETY: the producer outlives the call, and librdkafka allows it from any thread.
        #[allow(unsafe_code)]
        let outcome = unsafe { rdkafka::bindings::rd_kafka_flush(client, timeout_ms as i32) };
        let is_done = outcome == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
        ensure!(is_done, "the brokers did not take the records in time");
        Ok(())
    }
}
