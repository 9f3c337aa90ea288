//! The connection to a Kafka cluster: the brokers, the topic names, and each kind of client.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use belay_protocol::Millis;
use belay_spec::{Contract, Runner};
use belay_store::Keys;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::producer::FutureProducer;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::background_drop::BackgroundDrop;
use crate::client::{KafkaClient, NativeClient};
use crate::client_cache::ClientCache;
use crate::direct::DirectQueue;
use crate::erasure::state::Erasures;
use crate::health::Health;
use crate::oauth::TokenSource;
use crate::settings::KafkaSettings;
use crate::standalone_consumer::{IgnoreEof, Reader};
use crate::topics::known::KnownTopics;
use crate::topics::refusals::Refusals;
use crate::values::state::Values;
use crate::wire::{MAX_FEED_RECORD_BYTES, MAX_INPUT_RECORD_BYTES};
use crate::{NodeInfo, SchemaRegistry, lock};

/// The most that a zstd batch is decompressed to. When a batch does not give its size, librdkafka
/// triples a guess until it is enough or exceeds this.
const MAX_UNPACKED_BYTES: usize = 3 * MAX_INPUT_RECORD_BYTES;

/// A worker holds this many tasks of an MCP tool, so that a run with a session gets past the runs
/// that wait for one.
const SESSION_SLOTS: usize = 1024;

pub(crate) const RETRIES: &str = "retries";
const SOCKET_TIMEOUT: &str = "socket.timeout.ms";

/// A shared handle on the brokers and on Belay's namespace there. It holds secrets, so it has no
/// `Debug`.
#[derive(Clone)]
pub struct Cluster {
    pub brokers: String,
    pub settings: KafkaSettings,
    /// An id that is unique to this process.
    pub node_id: String,
    /// The keys that encrypt the records of Belay's own topics.
    pub keys: Keys,
    /// How long consumed inputs stay in the topics that Belay created. `None` keeps them forever.
    pub keep_inputs_ms: Option<Millis>,
    /// Whether any of the project's workflows has a `subject`.
    pub(crate) has_subjects: bool,
    /// The registry for records in its wire format, if the project has one.
    pub schema_registry: Option<SchemaRegistry>,
    /// How many tasks one worker runs at once, by agent.
    pub(crate) slots: Arc<HashMap<String, usize>>,
    /// The agents whose tasks a consumer outside Belay serves.
    pub(crate) external_agents: Arc<HashSet<String>>,
    /// The idle producers for the `parts` topic.
    pub(crate) parts_producers: Arc<Mutex<Vec<BackgroundDrop<FutureProducer>>>>,
    /// The queue of direct commands for each partition.
    pub(crate) direct_queues: Arc<[Arc<DirectQueue>]>,
    pub(crate) topics: Arc<KnownTopics>,
    pub(crate) health: Arc<Health>,
    pub(crate) nodes: Arc<Mutex<Vec<NodeInfo>>>,
    pub(crate) refusals: Arc<Refusals>,
    /// Whether this node has taken a partition over since it last looked for lost tasks.
    pub(crate) has_taken_over: Arc<AtomicBool>,
    pub(crate) shared: Arc<ClientCache>,
    pub(crate) erasures: Arc<Erasures>,
    pub(crate) values: Arc<Values>,
    pub(crate) tokens: Option<TokenSource>,
    properties: Arc<[(String, String)]>,
}

impl Cluster {
    /// Prepares the clients' settings without connecting. Their paths are relative to `folder`.
    pub fn new(
        brokers: String,
        settings: KafkaSettings,
        node_id: String,
        folder: &Path,
    ) -> Result<Self> {
        let mut properties = crate::properties::properties(&settings, folder)?;
        let tokens = TokenSource::take_from(&mut properties, folder)?;
        let direct_queues = (0..settings.partitions.get()).map(|_| Arc::default()).collect();
        Ok(Self {
            brokers,
            settings,
            node_id,
            keys: Keys::default(),
            keep_inputs_ms: None,
            has_subjects: false,
            external_agents: Arc::default(),
            parts_producers: Default::default(),
            slots: Arc::default(),
            direct_queues,
            topics: Arc::default(),
            health: Arc::default(),
            nodes: Arc::default(),
            schema_registry: None,
            refusals: Arc::default(),
            has_taken_over: Arc::default(),
            shared: Arc::default(),
            erasures: Arc::default(),
            values: Arc::default(),
            tokens,
            properties: properties.into(),
        })
    }

    /// Records how many tasks of each agent a worker takes, and which agents are external.
    pub fn serving<'a>(self, contracts: impl Iterator<Item = &'a Contract> + Clone) -> Self {
        let external_agents =
            contracts.clone().filter(|it| it.run.is_none()).map(|it| it.name.clone());
        let slots = contracts.filter_map(|contract| {
            let runner @ Runner { pool, concurrency, .. } = contract.run.as_ref()?;
            let slots = usize::from(pool.get()) * usize::from(concurrency.get());
            Some((contract.name.clone(), runner.max_sessions().map_or(slots, |_| SESSION_SLOTS)))
        });
        Self {
            slots: Arc::new(slots.collect()),
            external_agents: Arc::new(external_agents.collect()),
            ..self
        }
    }

    /// Says why this node is not ready, or returns `None` if it is healthy.
    pub fn problem(&self) -> Option<String> {
        self.health.problem()
    }

    /// Lists the nodes that are up, oldest first. It is empty until this node has registered.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        lock(&self.nodes).clone()
    }

    /// Creates a client. All clients are created here, so that the user's settings take priority.
    pub(crate) fn create<C: ClientContext, T: FromClientConfigAndContext<C> + NativeClient>(
        &self,
        mut config: ClientConfig,
        context: C,
    ) -> KafkaResult<KafkaClient<T>> {
        // Left to librdkafka, OpenSSL would free its state at the exit, while clients still use it.
        openssl::init();
        // A producer that must not retry keeps to that, under either name of the property.
        let is_fixed = |name: &str| config.get(RETRIES).is_some() && name.ends_with(RETRIES);
        let properties = self.properties.iter().filter(|(name, _)| !is_fixed(name));
        config.extend(properties.cloned().collect::<Vec<_>>());
        // librdkafka refuses a transactional producer whose requests could outlast its transactions.
        let ms = |name| config.get(name).and_then(|ms| ms.parse::<u32>().ok());
        if let Some((socket_ms, most_ms)) = ms(SOCKET_TIMEOUT).zip(ms("transaction.timeout.ms")) {
            config.set(SOCKET_TIMEOUT, socket_ms.min(most_ms).to_string());
        }
        Ok(KafkaClient::new(config.create_with_context(context)?, self.tokens.as_ref()))
    }

    /// Returns the full name of a topic, group or transactional id in the namespace.
    pub(crate) fn name(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.settings.namespace)
    }

    pub(crate) fn tasks_topic(&self, agent: &str) -> String {
        self.name(&format!("tasks.{agent}"))
    }

    /// Returns the name of the consumer group that has an agent's offsets, without the namespace.
    pub(crate) fn workers_group(agent: &str) -> String {
        format!("workers.{agent}")
    }

    /// Returns the name of the consumer group of a workflow's triggers, without the namespace.
    pub(crate) fn triggers_group(workflow: &str) -> String {
        format!("triggers.{workflow}")
    }

    pub(crate) fn partitions(&self) -> u16 {
        self.settings.partitions.get()
    }

    /// Partitions a run id as Kafka's Java client and `murmur2_random` do, so that any client can
    /// reach a run.
    pub fn partition_of(&self, run_id: &str) -> u16 {
        belay_orchestrator::cluster_store::partition_of(run_id, self.partitions())
    }

    /// Gives an id in each partition, under which a command reaches that partition's owner.
    pub fn partition_addresses(&self) -> Vec<String> {
        let mut found = HashMap::new();
        let mut ids = (0_u64..).map(|number| format!("partition/{number}"));
        while found.len() < self.partitions().into()
            && let Some(id) = ids.next()
        {
            found.insert(self.partition_of(&id), id);
        }
        found.into_values().collect()
    }

    pub(crate) fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "belay");
        config.set("allow.auto.create.topics", "false").set("socket.nagle.disable", "true");
        config.set("reconnect.backoff.max.ms", "1000");
        config
    }

    pub(crate) fn producer_config(&self) -> ClientConfig {
        let mut config = self.client_config();
        config.set("enable.idempotence", "true").set("partitioner", "murmur2_random");
        config.set("message.max.bytes", MAX_FEED_RECORD_BYTES.to_string());
        config.set("compression.type", "lz4");
        config
    }

    pub(crate) fn consumer_config(&self, group: &str) -> ClientConfig {
        let mut config = self.client_config();
        config.set("group.id", self.name(group)).set("isolation.level", "read_committed");
        config.set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
        config.set("fetch.wait.max.ms", "250").set("fetch.queue.backoff.ms", "10");
        config.set("fetch.error.backoff.ms", "50").set("queued.max.messages.kbytes", "8192");
        config.set("receive.message.max.bytes", MAX_UNPACKED_BYTES.to_string());
        // The classic protocol is used because the newer one takes 45 s to notice a dead member.
        config
            .set("group.protocol", "classic")
            .set("partition.assignment.strategy", "cooperative-sticky");
        config.set("session.timeout.ms", "6000").set("heartbeat.interval.ms", "250");
        config
    }

    pub(crate) fn reader_config(&self) -> ClientConfig {
        let mut config = self.consumer_config("positions");
        // An offset that no longer exists means lost data, which must not be skipped silently.
        config.set("enable.partition.eof", "true").set("auto.offset.reset", "error");
        config
    }

    /// Creates a reader of one partition from an offset, outside any group's assignment.
    pub(crate) fn reader(&self, topic: &str, partition: u16, from: Offset) -> Result<Reader> {
        let reader = self.create::<_, BaseConsumer<_>>(self.reader_config(), IgnoreEof)?;
        reader.assign(&self.offsets(topic, partition, from)?)?;
        Ok(reader.into())
    }

    pub(crate) fn offsets(
        &self,
        topic: &str,
        partition: u16,
        at: Offset,
    ) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name(topic), partition.into(), at)?;
        Ok(list)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_placed_as_kafkas_own_client_places_keys() {
        let settings = KafkaSettings { partitions: 1000.try_into().unwrap(), ..Default::default() };
        let cluster = Cluster::new(String::new(), settings, String::new(), Path::new("")).unwrap();
        // These are the hashes that Kafka's Java client gives these keys.
        for (key, hash) in
            [("21", -973_932_308_i32), ("foobar", -790_332_482), ("abc", 479_470_107)]
        {
            assert_eq!(i32::from(cluster.partition_of(key)), (hash & 0x7fff_ffff) % 1000);
        }
    }
}
