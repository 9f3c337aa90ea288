//! Offloads a command or a task that is too large for one record to the `parts` topic, and sends a
//! pointer in its place; see [`crate::wire`].

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use belay_store::Keys;
use futures_util::FutureExt;
use rdkafka::client::DefaultClientContext;
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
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
struct Parts {
    partition: u16,
    offset: i64,
    key: String,
    count: usize,
}

impl Cluster {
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
        let topic = self.name(TOPIC);
        let partition = self.partition_of(&key);
        // A producer is reused only after a success, and a new one takes half a second to start.
        let producer = lock(&self.parts_producers).pop();
        let producer = producer.map_or_else(|| self.parts_producer(), Ok)?;
        let deliveries = packed.chunks(wire::MAX_BYTES).map(|part| {
            let record =
                FutureRecord::to(&topic).partition(partition.into()).key(&key).payload(part);
            producer.send_result(record).map_err(|(error, _)| error)
        });
        let deliveries: Vec<_> = deliveries.collect::<Result<_, _>>()?;
        producer.flush(3 * REQUEST_TIMEOUT).with_context(|| format!("writing to {topic}"))?;
        let offsets = deliveries.into_iter().map(|delivery| {
            let delivery =
                delivery.now_or_never().context("a part was not delivered in time")??;
            anyhow::Ok(delivery.map_err(|(error, _)| error)?.offset)
        });
        let offsets: Vec<_> =
            offsets.collect::<Result<_>>().with_context(|| format!("writing to {topic}"))?;
        lock(&self.parts_producers).push(producer);
        let parts = Parts { partition, offset: offsets[0], key, count: offsets.len() };
        Ok(serde_json::to_vec(&Pointer { version: 1, parts })?.into())
    }

    fn parts_producer(&self) -> Result<BackgroundDrop<FutureProducer>> {
        let mut config = self.producer_config();
        config.set("compression.type", "none");
        Ok(self.create::<_, FutureProducer>(config, DefaultClientContext)?.into())
    }

    /// Whether a record only points to its content, so that reading it waits for the brokers.
    pub(crate) fn is_offloaded(record: &[u8]) -> bool {
        record.starts_with(POINTER_START)
    }

    /// Returns the command or task that a payload holds or points to. It is `None` if the parts are
    /// gone, since waiting would not help.
    pub(crate) fn resolve_offloaded(&self, record: &[u8]) -> Result<Option<Vec<u8>>> {
        let pointer =
            record.starts_with(POINTER_START).then(|| serde_json::from_slice(record).ok());
        let packed = match pointer.flatten() {
            Some(Pointer { parts, .. }) => self.join(&parts)?,
            None => Some(record.to_vec()),
        };
        Ok(packed.map(|packed| wire::unpack(packed, &self.keys)).transpose()?)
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
