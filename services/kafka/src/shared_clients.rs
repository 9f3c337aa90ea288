//! The clients that a node's threads share, since each has several threads and connections.
//!
//! A client lives for as long as anything holds it. Once a topic has been deleted and made again,
//! whoever asks gets a new one, because librdkafka would keep what it knew of the old topic.

use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, DefaultConsumerContext};
use rdkafka::producer::FutureProducer;

use crate::background_drop::BackgroundDrop;
use crate::cluster::{MetadataClient, RETRIES};
use crate::partition_reader::Fetcher;
use crate::{Cluster, REQUEST_TIMEOUT, lock};

const DELIVERY_TIMEOUT_MS: &str = "3000";

pub(crate) type SharedProducer = Arc<BackgroundDrop<FutureProducer>>;
pub(crate) type SharedAdmin = Arc<BackgroundDrop<AdminClient<DefaultClientContext>>>;

#[derive(Default)]
pub(crate) struct SharedClients {
    metadata: Slot<BackgroundDrop<BaseConsumer>>,
    committed: Slot<BackgroundDrop<BaseConsumer>>,
    producer: Slot<BackgroundDrop<FutureProducer>>,
    at_most_once: Slot<BackgroundDrop<FutureProducer>>,
    admin: Slot<BackgroundDrop<AdminClient<DefaultClientContext>>>,
    fetcher: Slot<Fetcher>,
}

/// A client, with the number of topics that had been replaced when it was made.
struct Slot<T>(Mutex<(Weak<T>, u64)>);

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Slot<T> {
    fn get(&self, cluster: &Cluster, create: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut slot = lock(&self.0);
        let replacements = cluster.topics.replacements();
        if let Some(client) = slot.0.upgrade().filter(|_| slot.1 == replacements) {
            return Ok(client);
        }
        let client = Arc::new(create()?);
        *slot = (Arc::downgrade(&client), replacements);
        Ok(client)
    }
}

impl Cluster {
    /// Returns the client for which a partition ends after its last record, committed or not.
    /// Ask for it at each use, since it may be retired.
    pub(crate) fn metadata_client(&self) -> Result<MetadataClient> {
        self.shared.metadata.get(self, || {
            let mut config = self.client_config();
            // It never joins this group; see `group_offsets` for why it has one.
            config.set("group.id", self.name("positions")).set("enable.auto.commit", "false");
            self.client_with_isolation(config, "read_uncommitted")
        })
    }

    /// Gives out this metadata client no more.
    pub(crate) fn retire(&self, client: &MetadataClient) {
        let mut slot = lock(&self.shared.metadata.0);
        if slot.0.as_ptr() == Arc::as_ptr(client) {
            slot.0 = Weak::new();
        }
    }

    /// Returns the client for which a partition ends at its first open transaction.
    pub(crate) fn committed_client(&self) -> Result<MetadataClient> {
        self.shared
            .committed
            .get(self, || self.client_with_isolation(self.client_config(), "read_committed"))
    }

    /// Returns a producer that gives up quickly, and may write a record twice.
    pub(crate) fn best_effort_producer(&self) -> Result<SharedProducer> {
        self.shared.producer.get(self, || {
            let mut config = self.producer_config();
            // An idempotent producer is slow to start.
            config.set("enable.idempotence", "false").set("acks", "all").set("max.in.flight", "1");
            config.set("message.timeout.ms", DELIVERY_TIMEOUT_MS).set("linger.ms", "0");
            config.set("queue.buffering.max.kbytes", "16384");
            Ok(self.create::<_, FutureProducer>(config, DefaultClientContext)?.into())
        })
    }

    /// Returns a producer that never sends a record twice. An idempotent one can, when it has to
    /// begin a new epoch.
    pub(crate) fn at_most_once_producer(&self) -> Result<SharedProducer> {
        self.shared.at_most_once.get(self, || {
            let mut config = self.producer_config();
            config.set("enable.idempotence", "false").set("acks", "all").set(RETRIES, "0");
            config.set("message.timeout.ms", REQUEST_TIMEOUT.as_millis().to_string());
            config.set("linger.ms", "0");
            Ok(self.create::<_, FutureProducer>(config, DefaultClientContext)?.into())
        })
    }

    pub(crate) fn shared_admin(&self) -> Result<SharedAdmin> {
        self.shared.admin.get(self, || Ok(self.admin()?.into()))
    }

    pub(crate) fn shared_fetcher(&self) -> Result<Arc<Fetcher>> {
        self.shared.fetcher.get(self, || Fetcher::shared(self))
    }

    fn client_with_isolation(
        &self,
        mut config: ClientConfig,
        level: &str,
    ) -> Result<BackgroundDrop<BaseConsumer>> {
        config.set("isolation.level", level);
        Ok(self.create::<_, BaseConsumer>(config, DefaultConsumerContext)?.into())
    }
}
