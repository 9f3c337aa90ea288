//! What this process knows about its topics. The topic monitor writes it, and other threads read
//! it.
//!
//! librdkafka keeps its offsets when a topic is deleted and recreated, and so would skip the first
//! records of the new one. Each thread with a client therefore restarts when that happens.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use belay_protocol::Millis;
use rdkafka::ClientContext;
use rdkafka::client::Client;
use serde::{Deserialize, Serialize};

use super::describe::topic_ids;
use super::spec::TopicSpec;
use crate::{REQUEST_TIMEOUT, lock};

/// Distinguishes a topic from earlier ones with the same name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TopicIdentity {
    pub id: String,
    /// How many times Belay has found the topic recreated.
    pub generation: u32,
    pub replaced_at_ms: Option<Millis>,
    /// Whether Belay created the topic, and so may delete records from it.
    pub is_own: bool,
}

#[derive(Default)]
pub(crate) struct KnownTopics {
    replacements: AtomicU64,
    identities: Mutex<BTreeMap<String, TopicIdentity>>,
    needed: Mutex<BTreeMap<String, TopicSpec>>,
    /// The needed topics that did not exist when the monitor last looked.
    missing: Mutex<BTreeSet<String>>,
    /// The names of the topics that this process has created, kept until their ids are known.
    created: Mutex<BTreeSet<String>>,
}

/// Detects that a topic has been recreated. Create it before the clients that it guards.
pub(crate) struct TopicGuard<'a> {
    topics: &'a KnownTopics,
    replacements: u64,
}

impl KnownTopics {
    pub fn identity(&self, name: &str) -> Option<TopicIdentity> {
        lock(&self.identities).get(name).cloned()
    }

    /// Returns a topic's id, which is empty if the topic has not been seen.
    pub fn id(&self, name: &str) -> String {
        self.identity(name).unwrap_or_default().id
    }

    pub fn guard(&self) -> TopicGuard<'_> {
        TopicGuard { topics: self, replacements: self.replacements() }
    }

    /// Returns how many times this process has found a topic recreated.
    pub fn replacements(&self) -> u64 {
        self.replacements.load(Ordering::Acquire)
    }

    /// Asks the monitor to keep a topic in existence. Old runs need some that the project no longer
    /// has.
    pub fn need(&self, topic: TopicSpec) {
        lock(&self.needed).insert(topic.name.clone(), topic);
    }

    /// Whether this is one of the topics that Belay keeps in existence.
    pub fn is_needed(&self, name: &str) -> bool {
        lock(&self.needed).contains_key(name)
    }

    pub fn is_missing(&self, name: &str) -> bool {
        lock(&self.missing).contains(name)
    }

    pub(super) fn record_missing(&self, topics: &[TopicSpec]) {
        *lock(&self.missing) = topics.iter().map(|topic| topic.name.clone()).collect();
    }

    pub(super) fn needed(&self) -> Vec<TopicSpec> {
        lock(&self.needed).values().cloned().collect()
    }

    pub(super) fn record_created(&self, name: &str) {
        lock(&self.created).insert(name.to_owned());
    }

    pub(super) fn created(&self) -> BTreeSet<String> {
        lock(&self.created).clone()
    }

    /// Whether this process has created the topic since the last call.
    pub(super) fn take_created(&self, name: &str) -> bool {
        lock(&self.created).remove(name)
    }

    pub(super) fn record(&self, name: &str, identity: TopicIdentity) {
        let id = identity.id.clone();
        let before = lock(&self.identities).insert(name.to_owned(), identity);
        if before.is_some_and(|before| before.id != id) {
            self.replacements.fetch_add(1, Ordering::Release);
        }
    }
}

impl TopicGuard<'_> {
    /// Fails if any topic has been recreated since the guard was created.
    pub fn check(&self) -> Result<()> {
        let replacements = self.topics.replacements();
        ensure!(replacements == self.replacements, "a topic was deleted and made again");
        Ok(())
    }

    /// Checks as [`Self::check`] does, but also asks the brokers, since the monitor may not have
    /// noticed yet.
    pub fn confirm<'n>(
        &self,
        client: &Client<impl ClientContext>,
        names: impl IntoIterator<Item = &'n String> + Clone,
    ) -> Result<()> {
        let ids = topic_ids(client, names.clone(), REQUEST_TIMEOUT)?;
        for name in names {
            ensure!(ids.get(name) == Some(&self.topics.id(name)), "topic {name} was deleted");
        }
        self.check()
    }
}
