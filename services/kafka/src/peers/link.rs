//! Reads and writes the topic. Nothing here is sent again: whoever waits for a message asks anew.

use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use belay_orchestrator::cluster_store::partition_of;
use belay_orchestrator::replica::records::versioned;
use belay_orchestrator::{Supervisor, now_ms};
use belay_protocol::Millis;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{DeliveryFuture, FutureRecord};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::membership::Status;
use super::message::{Address, Message, Pieces};
use super::{Peers, TOPIC};
use crate::shared_clients::SharedProducer;
use crate::standalone_consumer::{IgnoreEof, Reader};
use crate::{POLL, REQUEST_TIMEOUT, group, lock, metadata};

const STATUSES: i32 = 0;
/// A process that joins reads this many statuses back, to learn at once who is up.
const STATUSES_BACK: i64 = 256;
/// It passes over those that are older than this, which allows for clocks that differ.
const OLDEST_STATUS_MS: Millis = 10_000;
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(500);
const QUEUE_FULL_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Link {
    /// It is `None` until the inbox is being read.
    producer: Mutex<Option<SharedProducer>>,
    inbox: AtomicI32,
}

impl Peers {
    /// Reads the statuses and this process's inbox, and keeps the beat.
    pub(super) fn listen(self: &Arc<Self>, supervisor: &Supervisor) -> Result<()> {
        let guard = self.cluster.topics.guard();
        let producer = self.cluster.best_effort_producer()?;
        let (consumer, joined_at) = self.open_topic()?;
        *lock(&self.link.producer) = Some(producer);
        let mut pieces = Pieces::default();
        while !supervisor.is_stopping() {
            guard.check()?;
            self.beat(supervisor.is_leaving());
            let Some(record) = group::record(consumer.poll(POLL / 2))? else { continue };
            let payload = record.payload().unwrap_or_default();
            match record.key() {
                None => {
                    let age_ms = now_ms() - record.timestamp().to_millis().unwrap_or(0);
                    let is_recent = record.offset() >= joined_at || age_ms < OLDEST_STATUS_MS;
                    if let Some(status) = serde_json::from_slice(payload).ok().filter(|_| is_recent)
                    {
                        lock(&self.membership).hear(status, Instant::now());
                        self.take_up_duties(supervisor)?;
                    }
                }
                Some(key) if key == self.cluster.node_id.as_bytes() => {
                    match pieces.take(payload, &self.cluster.keys) {
                        Some((Message::Ask(ask), _)) => self.answer(ask),
                        Some((Message::Answer { id, offsets }, body)) => {
                            self.asked.deliver(id, offsets.map(|offsets| (offsets, body)));
                        }
                        Some((Message::Reply(reply), _)) => self.take_reply(*reply),
                        Some((Message::LargeReply, list)) => self.take_large_reply(list),
                        None => {}
                    }
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Returns a consumer, and the offset of the first status that is sent from now on.
    fn open_topic(&self) -> Result<(Reader, i64)> {
        let topic = self.cluster.name(TOPIC);
        let mut config = self.cluster.consumer_config("positions");
        config.set("fetch.wait.max.ms", "1000");
        let consumer = Reader::from(self.cluster.create::<_, BaseConsumer<_>>(config, IgnoreEof)?);
        let count = metadata::of_topic(consumer.client(), &topic, REQUEST_TIMEOUT)?.len();
        ensure!(count > 0, "topic {topic} does not exist");
        let inbox = match u16::try_from(count - 1).unwrap_or(u16::MAX) {
            0 => STATUSES,
            inboxes => 1 + i32::from(partition_of(&self.cluster.node_id, inboxes)),
        };
        self.link.inbox.store(inbox, Ordering::Relaxed);
        let marks = |partition| {
            let marks = metadata::watermarks(consumer.client(), &topic, partition, REQUEST_TIMEOUT);
            marks.with_context(|| format!("reading {topic}"))
        };
        let (first, end) = marks(STATUSES)?;
        let mut starts = TopicPartitionList::new();
        starts.add_partition_offset(
            &topic,
            STATUSES,
            Offset::Offset(first.max(end - STATUSES_BACK)),
        )?;
        if inbox != STATUSES {
            starts.add_partition_offset(&topic, inbox, Offset::Offset(marks(inbox)?.1))?;
        }
        consumer.assign(&starts)?;
        Ok((consumer, end))
    }

    pub(super) fn address(&self) -> Address {
        Address {
            node: self.cluster.node_id.clone(),
            inbox: self.link.inbox.load(Ordering::Relaxed),
        }
    }

    pub(super) fn send_status(&self, status: &Status) -> Option<DeliveryFuture> {
        let topic = self.cluster.name(TOPIC);
        let payload = versioned(status);
        let record = FutureRecord::<(), _>::to(&topic).partition(STATUSES).payload(&payload);
        lock(&self.link.producer).as_ref()?.send_result(record).ok()
    }

    /// Tells the others that this process has left, so that they need not wait to find that out.
    pub(super) fn say_goodbye(&self) {
        let status = lock(&self.membership).status(self.address().inbox, true);
        if let Some(delivery) = self.send_status(&status) {
            let delivered = async { tokio::time::timeout(GOODBYE_TIMEOUT, delivery).await };
            let _ = self.runtime.block_on(delivered);
        }
        lock(&self.link.producer).take();
    }

    /// Sends one record at a time, so that a large answer never keeps a status waiting.
    pub(super) async fn send(&self, to: &Address, message: &Message, body: &[u8]) {
        let Some(producer) = lock(&self.link.producer).clone() else { return };
        let topic = self.cluster.name(TOPIC);
        let mut delivery: Option<DeliveryFuture> = None;
        for payload in message.records(body, &self.cluster.keys) {
            if let Some(previous) = delivery.take()
                && !matches!(previous.await, Ok(Ok(_)))
            {
                return;
            }
            while delivery.is_none() {
                let record = FutureRecord::to(&topic).partition(to.inbox).key(&to.node);
                match producer.send_result(record.payload(&payload)).map_err(|(error, _)| error) {
                    Ok(sent) => delivery = Some(sent),
                    Err(KafkaError::MessageProduction(
                        rdkafka::types::RDKafkaErrorCode::QueueFull,
                    )) => {
                        tokio::time::sleep(QUEUE_FULL_PAUSE).await;
                    }
                    Err(cause) => return tracing::debug!("a message is dropped: {cause}"),
                }
            }
        }
    }
}
