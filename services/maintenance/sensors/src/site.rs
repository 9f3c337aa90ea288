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

pub struct Site {
    pub(crate) settings: Settings,
    pub(crate) data: PathBuf,
    pub(crate) keys: Keys,
    /// Every topic that the store copies.
    pub(crate) topics: Vec<Arc<Topic>>,
}

pub(crate) struct Topic {
    /// Belay's own topics carry files and MQTT to every worker. The plant's are `Kafka`.
    pub origin: Origin,
    /// Of the source, or of one of Belay's own topics.
    pub name: String,
    /// Or why it cannot be reached as it is set up.
    feed: Result<Arc<dyn Feed>, String>,
}

/// What a write must reach to be durable.
pub(crate) enum Sink {
    Store(Store),
    Log(Arc<dyn Feed>, Keys),
}

impl Site {
    /// `log` is None for the embedded log. `connect` takes a table like `[kafka]` in `belay.toml`.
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

    /// In a cluster, Belay's own topic for readings of this origin. Each worker reads the plant's
    /// Kafka for itself, and nothing is ever written there.
    pub(crate) fn carrier(&self, origin: Origin) -> Option<&Topic> {
        let origin = match origin {
            Origin::Kafka => return None,
            Origin::Http => Origin::Mqtt,
            other => other,
        };
        self.topics.iter().find(|topic| topic.origin == origin).map(Arc::as_ref)
    }

    pub(crate) fn sink(&self, origin: Origin) -> Result<Sink> {
        Ok(match self.carrier(origin) {
            Some(topic) => Sink::Log(topic.feed()?.clone(), self.keys.clone()),
            None => Sink::Store(self.store()?),
        })
    }
}

impl Topic {
    pub fn feed(&self) -> Result<&Arc<dyn Feed>> {
        self.feed.as_ref().map_err(|cause| anyhow::anyhow!("{cause}"))
    }

    /// Of the note that says how far the store has read. A source may be pointed at another topic.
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
