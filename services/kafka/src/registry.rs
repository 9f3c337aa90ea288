//! The compacted topic `registry`, which holds the id of each topic, the nodes that are up, and where
//! each workflow's triggers began.
//!
//! Every node writes whatever it finds missing there, so losing the registry does no harm.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use belay_orchestrator::replica::records::{read_versioned, versioned};
use belay_orchestrator::{now_ms, unique_id};
use belay_protocol::Millis;
use futures_executor::block_on;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::FutureRecord;
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};

use crate::partition_reader::PartitionReader;
use crate::shared_clients::SharedProducer;
use crate::topics::known::TopicIdentity;
use crate::{Cluster, NodeInfo, POLL, REQUEST_TIMEOUT, group, metadata, require_answer};

pub(crate) const TOPIC: &str = "registry";
pub(crate) const HEARTBEAT_EVERY: Duration = Duration::from_secs(10);
const NODE_TIMEOUT_MS: Millis = 35_000;
const TOPIC_KEY: &str = "topic ";
const NODE_KEY: &str = "node ";
const START_KEY: &str = "start ";
const PURGE_KEY: &str = "purge";

/// A topic as it was when a workflow first had a trigger on it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct TriggerStart {
    /// This is empty if the topic did not exist.
    pub topic_id: String,
    /// The first offset and the end of each partition, by its number.
    pub offsets: Vec<(i64, i64)>,
}

/// Asks every node to purge its data folder.
#[derive(Serialize, Deserialize)]
struct PurgeRequest {
    erasure: String,
}

pub(crate) struct Registry {
    name: String,
    reader: PartitionReader,
    producer: SharedProducer,
    /// The identity of each topic, by its full name.
    pub topics: BTreeMap<String, TopicIdentity>,
    /// Where triggers began, by workflow and topic.
    pub starts: BTreeMap<(String, String), TriggerStart>,
    /// The id of the latest erasure after which the nodes are to purge their data folders.
    pub purge: Option<String>,
    /// Each node with the time of its last heartbeat, by its id.
    nodes: BTreeMap<String, (NodeInfo, Millis)>,
}

impl Registry {
    /// Opens the registry, and reads it to its end.
    pub fn open(cluster: &Cluster) -> Result<Self> {
        let mut registry = Self {
            name: cluster.name(TOPIC),
            reader: cluster.shared_reader(TOPIC, 0, Offset::Beginning)?,
            producer: cluster.best_effort_producer()?,
            topics: BTreeMap::new(),
            starts: BTreeMap::new(),
            purge: None,
            nodes: BTreeMap::new(),
        };
        let metadata_client = cluster.metadata_client()?;
        let (mut next, end) =
            metadata::watermarks(metadata_client.client(), &registry.name, 0, REQUEST_TIMEOUT)?;
        let mut heard_at = Instant::now();
        while next < end {
            require_answer(&registry.name, heard_at)?;
            let record = match registry.reader.poll(POLL) {
                Some(Err(KafkaError::PartitionEOF(_))) => break,
                polled => group::record(polled)?.map(|record| record.detach()),
            };
            if let Some(record) = record {
                registry.apply(&record, record.timestamp().to_millis().unwrap_or(0))?;
                next = record.offset() + 1;
                heard_at = Instant::now();
            }
        }
        Ok(registry)
    }

    /// Applies the records that have arrived. It waits up to `timeout` for the first.
    pub fn follow(&mut self, mut timeout: Duration) -> Result<()> {
        loop {
            let polled = group::record(self.reader.poll(std::mem::take(&mut timeout)))?;
            let Some(record) = polled.map(|record| record.detach()) else { return Ok(()) };
            // The time comes from this node's clock, since the sender's may be wrong.
            self.apply(&record, now_ms())?;
        }
    }

    pub fn record_topics(&mut self, topics: Vec<(String, TopicIdentity)>) -> Result<()> {
        let record = |(name, identity): &(String, TopicIdentity)| {
            (format!("{TOPIC_KEY}{name}"), Some(versioned(identity)))
        };
        self.write(topics.iter().map(record))?;
        self.topics.extend(topics);
        Ok(())
    }

    /// Proposes where a workflow begins in a topic. Each node writes under a key of its own and the
    /// first record counts, so the registry must be read again for the answer.
    pub fn propose_start(&self, workflow: &str, topic: &str, start: &TriggerStart) -> Result<()> {
        let key = format!("{START_KEY}{workflow} {topic} {}", unique_id());
        self.write([(key, Some(versioned(start)))])
    }

    pub fn request_purge(&self, erasure_id: &str) -> Result<()> {
        let request = PurgeRequest { erasure: erasure_id.to_owned() };
        self.write([(PURGE_KEY.to_owned(), Some(versioned(&request)))])
    }

    /// Records that this node is up, and removes the nodes whose heartbeats have stopped.
    pub fn heartbeat(&mut self, own: &NodeInfo) -> Result<()> {
        self.nodes.insert(own.id.clone(), (own.clone(), now_ms()));
        let silent = self.nodes.iter().filter(|(_, (_, heard_at_ms))| !is_recent(*heard_at_ms));
        let removals = silent.map(|(id, _)| (format!("{NODE_KEY}{id}"), None));
        self.write(removals.chain([(format!("{NODE_KEY}{}", own.id), Some(versioned(own)))]))
    }

    pub fn deregister(&self, own: &NodeInfo) -> Result<()> {
        self.write([(format!("{NODE_KEY}{}", own.id), None)])
    }

    /// Lists the nodes with a recent heartbeat, oldest first.
    pub fn live_nodes(&self) -> Vec<NodeInfo> {
        let live = self.nodes.values().filter(|(_, heard_at_ms)| is_recent(*heard_at_ms));
        let mut nodes: Vec<_> = live.map(|(node, _)| node.clone()).collect();
        nodes.sort_by_key(|node| node.started_at_ms);
        nodes
    }

    fn apply(&mut self, record: &OwnedMessage, heard_at_ms: Millis) -> Result<()> {
        let key = String::from_utf8_lossy(record.key().unwrap_or_default());
        let location = || group::location(record);
        if let Some(bytes) = record.payload().filter(|_| key == PURGE_KEY) {
            self.purge = read_versioned(bytes, location)?.map(|it: PurgeRequest| it.erasure);
        }
        let names = key.strip_prefix(START_KEY).map(|names| Vec::from_iter(names.split(' ')));
        if let (Some([workflow, topic, _]), Some(bytes)) = (names.as_deref(), record.payload())
            && let Some(start) = read_versioned(bytes, location)?
        {
            self.starts.entry(((*workflow).to_owned(), (*topic).to_owned())).or_insert(start);
        }
        match (key.strip_prefix(TOPIC_KEY), key.strip_prefix(NODE_KEY), record.payload()) {
            (Some(name), _, Some(bytes)) => {
                let identity = read_versioned(bytes, location)?;
                self.topics.extend(identity.map(|identity| (name.to_owned(), identity)));
            }
            (_, Some(id), Some(bytes)) => {
                let node = read_versioned(bytes, location)?;
                self.nodes.extend(node.map(|node| (id.to_owned(), (node, heard_at_ms))));
            }
            (_, Some(id), None) => drop(self.nodes.remove(id)),
            _ => {}
        }
        Ok(())
    }

    /// Writes records and waits for them. A key without a value is a tombstone.
    fn write(&self, records: impl IntoIterator<Item = (String, Option<Vec<u8>>)>) -> Result<()> {
        let writing = || format!("writing to {}", self.name);
        let mut deliveries = Vec::new();
        for (key, value) in records {
            let mut record = FutureRecord::to(&self.name).partition(0).key(&key);
            record.payload = value.as_ref();
            let sent = self.producer.send_result(record).map_err(|(error, _)| error);
            deliveries.push(sent.with_context(writing)?);
        }
        for delivery in deliveries {
            block_on(delivery)?.map_err(|(error, _)| error).with_context(writing)?;
        }
        Ok(())
    }
}

fn is_recent(heard_at_ms: Millis) -> bool {
    now_ms() - heard_at_ms < NODE_TIMEOUT_MS
}
