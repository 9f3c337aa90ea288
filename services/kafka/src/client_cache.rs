//! Remembers the clients that a node's threads share.
//!
//! A client lives for as long as anything holds it. Once a topic has been deleted and made again,
//! whoever asks gets a new one, because librdkafka would keep what it knew of the old topic.

use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::BaseConsumer;
use rdkafka::producer::FutureProducer;

use crate::background_drop::BackgroundDrop;
use crate::lock;
use crate::standalone_consumer::Fetcher;
use crate::topics::known::KnownTopics;

#[derive(Default)]
pub(crate) struct ClientCache {
    pub metadata: Slot<BackgroundDrop<BaseConsumer>>,
    pub committed: Slot<BackgroundDrop<BaseConsumer>>,
    pub producer: Slot<BackgroundDrop<FutureProducer>>,
    pub at_most_once: Slot<BackgroundDrop<FutureProducer>>,
    pub admin: Slot<BackgroundDrop<AdminClient<DefaultClientContext>>>,
    pub fetcher: Slot<Fetcher>,
}

/// A client, with the number of topics that had been replaced when it was made.
pub(crate) struct Slot<T>(Mutex<(Weak<T>, u64)>);

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Slot<T> {
    /// Returns the client, which is created if nothing holds it or a topic has been replaced.
    pub fn get(&self, topics: &KnownTopics, create: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut slot = lock(&self.0);
        let replacements = topics.replacements();
        if let Some(client) = slot.0.upgrade().filter(|_| slot.1 == replacements) {
            return Ok(client);
        }
        let client = Arc::new(create()?);
        *slot = (Arc::downgrade(&client), replacements);
        Ok(client)
    }

    /// Empties the slot if it still has this client.
    pub fn remove(&self, client: &Arc<T>) {
        let mut slot = lock(&self.0);
        if slot.0.as_ptr() == Arc::as_ptr(client) {
            slot.0 = Weak::new();
        }
    }
}
