//! Implements [`belay_protocol::feed`] on Kafka, which gives agents topics of plain records.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use belay_protocol::feed::{Brokers, Feed, FeedConsumer, LeaderLease, Offsets, Record};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use crate::background_drop::BackgroundDrop;
use crate::group::{self, AssignmentChange, Member};
use crate::metadata::{self, TopicPartition};
use crate::{Cluster, REQUEST_TIMEOUT};

const DELIVERY_TIMEOUT_MS: &str = "30000";

type Reader = BackgroundDrop<BaseConsumer<QuietContext>>;

/// Keeps the latest login or TLS error, and silences librdkafka, which logs every failed connection
/// many times a second.
#[derive(Default)]
struct QuietContext(Mutex<Option<RDKafkaErrorCode>>);

impl ClientContext for QuietContext {
    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("Kafka: {error}: {reason}");
        let is_informative =
            |code: &_| matches!(code, RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL);
        if let (Some(code), Ok(mut last)) =
            (error.rdkafka_error_code().filter(is_informative), self.0.lock())
        {
            *last = Some(code);
        }
    }

    fn log(&self, _: rdkafka::config::RDKafkaLogLevel, _: &str, _: &str) {}
}

impl ConsumerContext for QuietContext {}

enum Owner {
    Belay { retention: Option<Duration> },
    Other,
}

struct FeedTopic {
    cluster: Cluster,
    name: String,
    owner: Owner,
    exists: AtomicBool,
    producer: OnceLock<BackgroundDrop<FutureProducer<QuietContext>>>,
    /// The client for metadata. On a consumer, those requests would wait behind its fetches.
    metadata_client: OnceLock<Reader>,
}

impl Brokers for Cluster {
    fn internal_topic(&self, name: &str, retention: Option<Duration>) -> Arc<dyn Feed> {
        FeedTopic::of(self, self.name(name), Owner::Belay { retention })
    }

    fn external_topic(&self, topic: &str) -> Arc<dyn Feed> {
        FeedTopic::of(self, topic.to_owned(), Owner::Other)
    }
}

impl FeedTopic {
    fn of(cluster: &Cluster, name: String, owner: Owner) -> Arc<Self> {
        Arc::new(Self {
            cluster: cluster.clone(),
            name,
            owner,
            exists: AtomicBool::new(false),
            producer: OnceLock::new(),
            metadata_client: OnceLock::new(),
        })
    }

    fn consumer(&self) -> Result<Reader> {
        let mut config = self.cluster.consumer_config("feeds");
        config.set("enable.partition.eof", "true");
        Ok(self.cluster.create::<_, BaseConsumer<_>>(config, QuietContext::default())?.into())
    }

    fn metadata_client(&self) -> Result<&Reader> {
        let metadata_client = get_or_try_init(&self.metadata_client, || self.consumer())?;
        while metadata_client.poll(Duration::ZERO).is_some() {}
        Ok(metadata_client)
    }

    fn partitions(&self, timeout: Duration) -> Result<Vec<TopicPartition>> {
        let ask = || {
            let found = metadata::of_topic(self.metadata_client()?.client(), &self.name, timeout);
            found.map_err(|_| self.unanswered())
        };
        let mut partitions = ask()?;
        if let (Owner::Belay { retention }, true) = (&self.owner, partitions.is_empty()) {
            self.cluster.create_feed(&self.name, *retention)?;
            partitions = ask()?;
        }
        ensure!(
            !partitions.is_empty(),
            "Kafka at {} has no topic {} that this login may read; create it, or correct its name",
            self.cluster.brokers,
            self.name
        );
        self.exists.store(true, Ordering::Relaxed);
        Ok(partitions)
    }

    /// Returns each partition's first or end offset, as `edge` chooses.
    fn offsets_at(&self, edge: Offset, timeout: Duration) -> Result<Offsets> {
        let began = Instant::now();
        let asked = self.partitions(timeout)?;
        loop {
            match metadata::offsets(self.metadata_client()?, &asked, edge, timeout) {
                Ok(found) if found.len() == asked.len() => {
                    return Ok(Offsets(found.into_iter().map(|((_, id), at)| (id, at)).collect()));
                }
                // A partition that is new, or has just moved, briefly has no leader.
                _ if began.elapsed() < timeout => std::thread::sleep(Duration::from_millis(50)),
                _ => return Err(self.unanswered()),
            }
        }
    }

    fn unanswered(&self) -> anyhow::Error {
        let cause = self.metadata_client().ok().and_then(|it| it.context().0.lock().ok()?.take());
        let what = match cause {
            Some(RDKafkaErrorCode::Authentication) => "refuses the login; check `sasl`",
            Some(_) => "fails at TLS; check `tls`",
            None => "does not answer; check that it is up, and its address",
        };
        anyhow!("topic {}: Kafka at {} {what}", self.name, self.cluster.brokers)
    }
}

impl Feed for FeedTopic {
    fn topic(&self) -> &str {
        &self.name
    }

    fn publish(&self, records: &[(String, Vec<u8>)]) -> Result<()> {
        if !self.exists.load(Ordering::Relaxed) {
            self.partitions(REQUEST_TIMEOUT)?;
        }
        let producer = get_or_try_init(&self.producer, || {
            let mut config = self.cluster.producer_config();
            config.set("message.timeout.ms", DELIVERY_TIMEOUT_MS).set("linger.ms", "0");
            Ok(self.cluster.create::<_, FutureProducer<_>>(config, QuietContext::default())?.into())
        })?;
        let refused = |error| anyhow!("topic {} did not take a record: {error}", self.name);
        let mut deliveries = Vec::new();
        for (key, value) in records {
            deliveries.push(loop {
                match producer.send_result(FutureRecord::to(&self.name).key(key).payload(value)) {
                    Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                        std::thread::sleep(Duration::from_millis(5));
                    }
                    sent => break sent.map_err(|(error, _)| refused(error))?,
                }
            });
        }
        for delivery in deliveries {
            futures_executor::block_on(delivery)?.map_err(|(error, _)| refused(error))?;
        }
        Ok(())
    }

    fn end(&self, timeout: Duration) -> Result<Offsets> {
        self.offsets_at(Offset::End, timeout)
    }

    fn start(&self, timeout: Duration) -> Result<Offsets> {
        self.offsets_at(Offset::Beginning, timeout)
    }

    fn delete_before(&self, offsets: &Offsets) -> Result<()> {
        let before = offsets.0.iter().map(|(partition, at)| ((self.name.clone(), *partition), *at));
        self.cluster.delete_before(&before.collect())
    }

    fn follow(&self, from: &Offsets) -> Result<Box<dyn FeedConsumer>> {
        let mut offsets = self.offsets_at(Offset::Beginning, REQUEST_TIMEOUT)?;
        let end = self.end(REQUEST_TIMEOUT)?;
        for (partition, start) in &mut offsets.0 {
            let kept = from.0.get(partition).filter(|kept| Some(*kept) <= end.0.get(partition));
            *start = kept.map_or(*start, |kept| *kept.max(start));
        }
        let consumer = self.consumer()?;
        let mut starts = TopicPartitionList::new();
        for (partition, start) in &offsets.0 {
            starts.add_partition_offset(&self.name, *partition, Offset::Offset(*start))?;
        }
        consumer.assign(&starts)?;
        Ok(Box::new(KafkaFeedConsumer { consumer, offsets }))
    }

    fn leader_lease(&self, job: &str) -> Result<Box<dyn LeaderLease>> {
        self.partitions(REQUEST_TIMEOUT)?;
        let is_held = Arc::new(AtomicBool::new(false));
        let shared = is_held.clone();
        let topics = std::slice::from_ref(&self.name);
        let group = format!("seats.{job}");
        let member = group::join(&self.cluster, &group, topics, move |member, change, moved| {
            // Only the assignment matters, so nothing is fetched.
            let _ = member.pause(moved);
            if moved.elements().iter().any(|it| it.partition() == 0) {
                shared.store(change == AssignmentChange::Assigned, Ordering::Relaxed);
            }
        })?;
        Ok(Box::new(Candidate { member: member.into(), is_held }))
    }
}

struct KafkaFeedConsumer {
    consumer: Reader,
    offsets: Offsets,
}

impl FeedConsumer for KafkaFeedConsumer {
    fn next(&mut self, timeout: Duration) -> Result<Option<Record>> {
        let Some(record) = group::record(self.consumer.poll(timeout))? else {
            // Transaction markers take offsets too, and only the consumer's position shows them.
            self.offsets.0.extend(offsets_in(&self.consumer.position()?).0);
            return Ok(None);
        };
        self.offsets.0.insert(record.partition(), record.offset() + 1);
        Ok(Some(Record {
            key: record.key().unwrap_or_default().to_vec(),
            value: record.payload().unwrap_or_default().to_vec(),
            at_ms: record.timestamp().to_millis(),
        }))
    }

    fn offsets(&self) -> &Offsets {
        &self.offsets
    }
}

/// A contender for a leader lease. The leader is whichever member the consumer group assigns the
/// topic's first partition to.
struct Candidate {
    member: BackgroundDrop<Member>,
    is_held: Arc<AtomicBool>,
}

impl LeaderLease for Candidate {
    fn is_held(&mut self) -> Result<bool> {
        group::record(self.member.poll(Duration::from_millis(1)))?;
        Ok(self.is_held.load(Ordering::Relaxed))
    }
}

fn offsets_in(list: &TopicPartitionList) -> Offsets {
    let known = list.elements().into_iter().filter_map(|it| match (it.error(), it.offset()) {
        (Ok(()), Offset::Offset(at)) => Some((it.partition(), at)),
        _ => None,
    });
    Offsets(known.collect())
}

fn get_or_try_init<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}
