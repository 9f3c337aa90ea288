//! The clients that a node's threads share, since each has several threads and connections.

use std::sync::Arc;

use anyhow::Result;
use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, DefaultConsumerContext};
use rdkafka::producer::FutureProducer;

use crate::background_drop::BackgroundDrop;
use crate::cluster::RETRIES;
use crate::standalone_consumer::{Fetcher, IgnoreEof, MetadataClient};
use crate::{Cluster, REQUEST_TIMEOUT};

const DELIVERY_TIMEOUT_MS: &str = "3000";
/// A new partition joins only the next fetch, so a shared consumer's fetches are short.
const SHARED_FETCH_WAIT_MS: &str = "100";

pub(crate) type SharedProducer = Arc<BackgroundDrop<FutureProducer>>;
pub(crate) type SharedAdmin = Arc<BackgroundDrop<AdminClient<DefaultClientContext>>>;

impl Cluster {
    /// Returns the client for which a partition ends after its last record, committed or not.
    /// Ask for it at each use, since it may be retired.
    pub(crate) fn metadata_client(&self) -> Result<MetadataClient> {
        self.shared.metadata.get(&self.topics, || {
            let mut config = self.client_config();
            // It never joins this group; see `group_offsets` for why it has one.
            config.set("group.id", self.name("positions")).set("enable.auto.commit", "false");
            self.client_with_isolation(config, "read_uncommitted")
        })
    }

    /// Gives out this metadata client no more.
    pub(crate) fn retire(&self, client: &MetadataClient) {
        self.shared.metadata.remove(client);
    }

    /// Returns the client for which a partition ends at its first open transaction.
    pub(crate) fn committed_client(&self) -> Result<MetadataClient> {
        self.shared.committed.get(&self.topics, || {
            self.client_with_isolation(self.client_config(), "read_committed")
        })
    }

    /// Returns a producer that gives up quickly, and may write a record twice.
    pub(crate) fn best_effort_producer(&self) -> Result<SharedProducer> {
        self.shared.producer.get(&self.topics, || {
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
        self.shared.at_most_once.get(&self.topics, || {
            let mut config = self.producer_config();
            config.set("enable.idempotence", "false").set("acks", "all").set(RETRIES, "0");
            config.set("message.timeout.ms", REQUEST_TIMEOUT.as_millis().to_string());
            config.set("linger.ms", "0");
            Ok(self.create::<_, FutureProducer>(config, DefaultClientContext)?.into())
        })
    }

    pub(crate) fn shared_admin(&self) -> Result<SharedAdmin> {
        self.shared.admin.get(&self.topics, || Ok(self.admin()?.into()))
    }

    pub(crate) fn shared_fetcher(&self) -> Result<Arc<Fetcher>> {
        self.shared.fetcher.get(&self.topics, || {
            let mut config = self.reader_config();
            config.set("fetch.wait.max.ms", SHARED_FETCH_WAIT_MS);
            Ok(Fetcher::new(self.create(config, IgnoreEof)?))
        })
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
