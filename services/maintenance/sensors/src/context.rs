//! Where this process finds readings, and where it puts them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use belay_encryption::Keys;
use belay_protocol::feed::{Brokers, Feed};
use serde_json::Value;

use crate::batch::{Batch, Conflict, Origin};
use crate::settings::Settings;
use crate::store::Store;

/// The settings, the data folder and the topics with which a process records and reads readings.
pub struct SensorContext {
    pub(crate) settings: Settings,
    pub(crate) data: PathBuf,
    pub(crate) keys: Keys,
    /// Every topic that the store copies.
    pub(crate) topics: Vec<Arc<Topic>>,
}

/// A Kafka topic that is copied into the store.
pub(crate) struct Topic {
    /// It is `File` or `Mqtt` for one of Belay's own topics, and `Kafka` for one of the plant's.
    pub origin: Origin,
    /// The name of the source, or of Belay's own topic.
    pub name: String,
    /// The error says why the topic cannot be reached as it is set up.
    feed: Result<Arc<dyn Feed>, String>,
}

/// Where readings are written: the store, or in a cluster a topic that every store copies.
pub(crate) enum Sink {
    Store(Store),
    Log(Arc<dyn Feed>, Keys),
}

impl SensorContext {
    /// Connects to nothing yet. `log` is None for the embedded log, and `connect` takes a table
    /// like `[kafka]` in `belay.toml`.
    pub fn new(
        settings: Settings,
        data: &Path,
        keys: Keys,
        log: Option<Arc<dyn Brokers>>,
        connect: impl Fn(Value) -> Result<Arc<dyn Brokers>>,
    ) -> Self {
        let own = log.iter().flat_map(|log| {
            [
                (Origin::File, "sensor-imports", None),
                (Origin::Mqtt, "sensor-readings", Some(settings.sensors.retention)),
            ]
            .map(|(origin, name, retention)| {
                let feed = log.internal_topic(name, retention);
                Topic { origin, name: feed.topic().to_owned(), feed: Ok(feed) }
            })
        });
        let plants = settings.sensors.kafka.iter().map(|(name, source)| {
            let brokers = match source.connection() {
                table if table.is_empty() => log.clone().context("it has no `brokers`; add them"),
                table => connect(table.into()),
            };
            let feed = brokers.map(|brokers| brokers.external_topic(&source.topic));
            let feed = feed.map_err(|cause| format!("[sensors.kafka.{name}]: {cause:#}"));
            Topic { origin: Origin::Kafka, name: name.clone(), feed }
        });
        let topics = own.chain(plants).map(Arc::new).collect();
        Self { settings, data: data.to_owned(), keys, topics }
    }

    pub(crate) fn store(&self) -> Result<Store> {
        Store::open(&self.data, &self.keys)
    }

    /// Whether there is any source or topic to record.
    pub fn needs_ingest(&self) -> bool {
        self.settings.has_sources() || !self.topics.is_empty()
    }

    /// In a cluster, returns the topic that carries readings of this origin to every worker. The
    /// plant's Kafka has none, since each worker reads that for itself.
    pub(crate) fn relay_topic(&self, origin: Origin) -> Option<&Topic> {
        let origin = match origin {
            Origin::Kafka => return None,
            Origin::Http => Origin::Mqtt,
            other => other,
        };
        self.topics.iter().find(|topic| topic.origin == origin).map(Arc::as_ref)
    }

    pub(crate) fn sink(&self, origin: Origin) -> Result<Sink> {
        Ok(match self.relay_topic(origin) {
            Some(topic) => Sink::Log(topic.feed()?.clone(), self.keys.clone()),
            None => Sink::Store(self.store()?),
        })
    }
}

impl Topic {
    pub fn feed(&self) -> Result<&Arc<dyn Feed>> {
        self.feed.as_ref().map_err(|cause| anyhow::anyhow!("{cause}"))
    }

    /// Returns the key under which the topic's offsets are stored. It names the topic, since a
    /// source may be pointed at another.
    pub fn offsets_key(&self) -> Result<String> {
        Ok(format!("offsets/{}/{}", self.name, self.feed()?.topic()))
    }
}

impl Sink {
    /// Returns the conflicts among imported readings. On a topic, only the batch's own are known.
    pub fn commit(&mut self, batch: &Batch) -> Result<Vec<Conflict>> {
        match self {
            Self::Store(store) => store.commit(batch),
            Self::Log(feed, keys) => {
                feed.publish(&batch.to_records(keys)).map(|()| batch.conflicts())
            }
        }
    }
}
