//! Offloads a command or a task that is too large for one record to the `parts` topic, and sends a
//! pointer in its place; see [`crate::wire`].

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use belay_store::Keys;
use rdkafka::client::DefaultClientContext;
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};

use crate::background_drop::BackgroundDrop;
use crate::{Cluster, REQUEST_TIMEOUT, group, lock, wire};

pub(crate) const TOPIC: &str = "parts";
const POINTER_START: &[u8] = br#"{"version":1,"parts":"#;

#[derive(Serialize, Deserialize)]
struct Pointer {
    version: u32,
    parts: Parts,
}

/// Locates an offloaded value, which is the first `count` records with this key from this offset
/// on.
#[derive(Serialize, Deserialize)]
pub(crate) struct Parts {
    pub partition: u16,
    pub offset: i64,
    key: String,
    count: usize,
}

/// Returns where a record's content is, if the record is a pointer.
pub(crate) fn parts_of(record: &[u8]) -> Option<Parts> {
    let pointer: Pointer =
        record.starts_with(POINTER_START).then(|| serde_json::from_slice(record))?.ok()?;
    Some(pointer.parts)
}

impl Cluster {
    /// Returns the payload for a command or a task that only Belay reads. Large values in it are
    /// shared with the other records of the run `owner`. It blocks until they are durable.
    pub(crate) fn payload_of(&self, owner: &str, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let bytes = self.share_values(owner, &bytes)?.unwrap_or(bytes);
        Ok(match self.offload(&bytes, &self.keys)? {
            Cow::Owned(offloaded) => offloaded,
            Cow::Borrowed(_) => bytes,
        })
    }

    /// Returns the payload to send for a command or a task. If that is a pointer, it blocks until
    /// the parts are durable.
    pub(crate) fn offload<'a>(&self, bytes: &'a [u8], keys: &Keys) -> Result<Cow<'a, [u8]>> {
        self.offload_beyond(wire::MAX_BYTES, bytes, keys)
    }

    /// Like [`Self::offload`], for a payload that may take only `max_bytes`.
    pub(crate) fn offload_beyond<'a>(
        &self,
        max_bytes: usize,
        bytes: &'a [u8],
        keys: &Keys,
    ) -> Result<Cow<'a, [u8]>> {
        let packed = wire::pack(bytes, keys)?;
        if packed.len() <= max_bytes {
            return Ok(packed);
        }
        let key = format!("{}-{}", self.node_id, belay_orchestrator::unique_id());
        let partition = self.partition_of(&key);
        let offsets = self.write_all(TOPIC, partition, &key, packed.chunks(wire::MAX_BYTES))?;
        let parts = Parts { partition, offset: offsets[0], key, count: offsets.len() };
        Ok(serde_json::to_vec(&Pointer { version: 1, parts })?.into())
    }

    /// Writes records outside any transaction, and returns their offsets once all are durable.
    pub(crate) fn write_all(
        &self,
        topic: &str,
        partition: u16,
        key: &str,
        payloads: impl Iterator<Item: AsRef<[u8]>>,
    ) -> Result<Vec<i64>> {
        let topic = self.name(topic);
        self.produce_with(|send| {
            for payload in payloads {
                let record = FutureRecord::to(&topic).partition(partition.into());
                send(record.key(key.as_bytes()).payload(payload.as_ref()))?;
            }
            Ok(())
        })
        .with_context(|| format!("writing to {topic}"))
    }

    /// Like [`Self::write_all`], for any records that `produce` sends.
    pub(crate) fn produce_with(
        &self,
        produce: impl FnOnce(&mut dyn FnMut(FutureRecord<[u8], [u8]>) -> Result<()>) -> Result<()>,
    ) -> Result<Vec<i64>> {
        // A producer is reused only after a success, and a new one takes half a second to start.
        let producer = lock(&self.parts_producers).pop();
        let producer = producer.map_or_else(|| self.parts_producer(), Ok)?;
        let mut deliveries = Vec::new();
        produce(&mut |record| {
            deliveries.push(producer.send_result(record).map_err(|(error, _)| error)?);
            Ok(())
        })?;
        let offsets = deliveries.into_iter().map(|delivery| {
            Ok(futures_executor::block_on(delivery)?.map_err(|(error, _)| error)?.offset)
        });
        let offsets = offsets.collect::<Result<_>>()?;
        lock(&self.parts_producers).push(producer);
        Ok(offsets)
    }

    fn parts_producer(&self) -> Result<BackgroundDrop<FutureProducer>> {
        let mut config = self.producer_config();
        config.set("compression.type", "none").set("linger.ms", "0");
        config.set("message.timeout.ms", (3 * REQUEST_TIMEOUT).as_millis().to_string());
        Ok(self.create::<_, FutureProducer>(config, DefaultClientContext)?.into())
    }

    /// Returns the command or task that a payload holds, or `None` if it only points to that, so that
    /// reading it may wait for the brokers.
    pub(crate) fn resolve_at_once(&self, record: &[u8]) -> Result<Option<Vec<u8>>> {
        if record.starts_with(POINTER_START) {
            return Ok(None);
        }
        let bytes = wire::unpack(record.to_vec(), &self.keys)?;
        Ok((!crate::values::is_list(&bytes)).then_some(bytes))
    }

    /// Returns the command or task that a payload holds or points to. It is `None` if the parts are
    /// gone, since waiting would not help.
    pub(crate) fn resolve_offloaded(&self, record: &[u8]) -> Result<Option<Vec<u8>>> {
        let packed = match parts_of(record) {
            Some(parts) => self.join(&parts)?,
            None => Some(record.to_vec()),
        };
        packed.map_or(Ok(None), |packed| self.with_values(wire::unpack(packed, &self.keys)?))
    }

    fn join(&self, parts: &Parts) -> Result<Option<Vec<u8>>> {
        let most = wire::MAX_WHOLE_BYTES / wire::MAX_BYTES + 2;
        if parts.partition >= self.partitions() || parts.offset < 0 || parts.count > most {
            return Ok(None);
        }
        let reader = self.reader(TOPIC, parts.partition, Offset::Offset(parts.offset))?;
        let mut joined = Vec::new();
        let mut count = 0;
        while count < parts.count {
            match reader.poll(REQUEST_TIMEOUT) {
                Some(Ok(record)) if record.key() == Some(parts.key.as_bytes()) => {
                    joined.extend(record.payload().unwrap_or_default());
                    count += 1;
                }
                Some(Ok(_)) => {}
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(None),
                Some(Err(error)) if group::is_out_of_range(&error) => return Ok(None),
                Some(Err(error)) => return Err(error.into()),
                None => bail!("{} did not answer a read", self.name(TOPIC)),
            }
        }
        Ok(Some(joined))
    }
}
