//! The partitions and settings that a topic needs.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::admin::{NewTopic, TopicReplication};

use crate::wire::MAX_FEED_RECORD_BYTES;

pub(super) type Settings = &'static [(&'static str, &'static str)];

pub(super) const IN_SYNC_LEADERS_ONLY: (&str, &str) = ("unclean.leader.election.enable", "false");
/// These settings keep records forever, for topics where losing a record would lose a run.
pub(super) const KEEP_FOREVER: Settings = &[
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    IN_SYNC_LEADERS_ONLY,
];
/// The settings that a new topic can do without, if the brokers' policy forbids them. What a topic
/// must have is checked once it exists.
const DISPENSABLE: [&str; 4] =
    ["segment.bytes", "segment.ms", "max.compaction.lag.ms", IN_SYNC_LEADERS_ONLY.0];
/// Kafka's default limit on a record, which all of Belay's records fit.
const USUAL_RECORD_BYTES: usize = 1_000_000;

/// How a topic is to be created, and what an existing one must satisfy.
#[derive(Clone, Default)]
pub(crate) struct TopicSpec {
    pub name: String,
    pub partitions: u16,
    /// Whether the topic is partitioned by run id, so that its number of partitions cannot change.
    pub is_by_run: bool,
    /// The settings without which an existing topic is refused.
    pub(super) required: Settings,
    /// The settings that only a new topic is given.
    pub(super) suggested: Settings,
    pub(super) retention_ms: Option<String>,
    pub(super) max_bytes: Option<String>,
}

impl TopicSpec {
    pub fn feed(name: &str, retention: Option<Duration>) -> Self {
        Self {
            name: name.to_owned(),
            partitions: 1,
            max_bytes: Some(MAX_FEED_RECORD_BYTES.to_string()),
            suggested: if retention.is_some() { &[IN_SYNC_LEADERS_ONLY] } else { KEEP_FOREVER },
            retention_ms: retention.map(|time| time.as_millis().to_string()),
            ..Self::default()
        }
    }

    /// Makes the request for the topic. A plain one leaves out the dispensable settings.
    pub fn request(&self, replicas: usize, is_plain: bool) -> NewTopic<'_> {
        let replication = TopicReplication::Fixed(replicas as i32);
        let chosen = [
            ("retention.ms", self.retention_ms.as_deref()),
            ("max.message.bytes", self.max_bytes.as_deref()),
            ("min.insync.replicas", (replicas > 2).then_some("2")),
        ];
        let chosen = chosen.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let new = NewTopic::new(&self.name, self.partitions.into(), replication);
        (chosen.chain(self.required.iter().chain(self.suggested).copied()))
            .filter(|(key, _)| !(is_plain && DISPENSABLE.contains(key)))
            .fold(new, |new, (key, value)| new.set(key, value))
    }

    /// Returns the setting by which an input topic drops records even if they are unread, if it has
    /// one.
    pub fn expiry(&self, settings: &HashMap<String, String>) -> Option<String> {
        let is_input = self.name.ends_with(".in") && self.suggested == KEEP_FOREVER;
        let mut limits =
            KEEP_FOREVER.iter().filter(|setting| is_input && **setting != IN_SYNC_LEADERS_ONLY);
        limits.find_map(|(key, wanted)| {
            let found = settings.get(*key).filter(|found| found != wanted)?;
            Some(format!("{key}={found}; set it to {wanted}"))
        })
    }

    pub fn check(&self, settings: &HashMap<String, String>) -> Result<()> {
        let name = &self.name;
        for (key, wanted) in self.required {
            if let Some(found) = settings.get(*key).filter(|found| found != wanted) {
                bail!("topic {name} has {key}={found}, which would lose runs; set it to {wanted}");
            }
        }
        // One record that a topic refuses would fail its partition's batch again and again.
        let needed = USUAL_RECORD_BYTES;
        let limit = settings.get("max.message.bytes").and_then(|limit| limit.parse::<usize>().ok());
        if let Some(limit) = limit.filter(|limit| *limit < needed && !name.ends_with(".in")) {
            bail!("topic {name} has max.message.bytes={limit}, and Belay needs {needed}; raise it");
        }
        Ok(())
    }
}
