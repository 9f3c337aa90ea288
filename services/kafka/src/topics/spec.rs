//! The partitions and settings that a topic needs.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use belay_spec::Catalog;
use rdkafka::admin::{NewTopic, TopicReplication};

use crate::Cluster;
use crate::cluster::MAX_RECORD_BYTES;

type Settings = &'static [(&'static str, &'static str)];

const IN_SYNC_LEADERS_ONLY: (&str, &str) = ("unclean.leader.election.enable", "false");
/// These settings keep records forever, for topics where losing a record would lose a run.
pub(super) const KEEP_FOREVER: Settings = &[
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    IN_SYNC_LEADERS_ONLY,
];
const COMPACTED: Settings = &[("cleanup.policy", "compact"), IN_SYNC_LEADERS_ONLY];
/// Small segments are used because Kafka compacts only closed ones, and until then keeps what
/// Belay's retention has deleted.
const SMALL_SEGMENTS: Settings =
    &[("segment.bytes", "33554432"), ("max.compaction.lag.ms", "86400000")];
const TINY_SEGMENTS: Settings = &[("segment.bytes", "1048576")];
/// A short retention suits records that only the workers running now will read.
const KEEP_BRIEFLY: Settings = &[("retention.ms", "3600000")];
/// Kafka's default limit on a record, which all of Belay's records fit.
const USUAL_RECORD_BYTES: usize = 1_000_000;

/// How a topic is to be created, and what an existing one must satisfy.
#[derive(Clone, Default)]
pub(crate) struct TopicSpec {
    pub name: String,
    pub partitions: u16,
    /// Whether the topic is partitioned by run id, so that its number of partitions cannot change.
    pub is_by_run: bool,
    required: Settings,
    suggested: Settings,
    retention_ms: Option<String>,
    max_bytes: Option<String>,
}

impl Cluster {
    pub(super) fn topics_of(&self, catalog: &Catalog) -> Vec<TopicSpec> {
        let plain = |name: &str, partitions| self.plain(name, partitions);
        let by_run = |name, required| TopicSpec {
            is_by_run: true,
            required,
            ..plain(name, self.partitions())
        };
        let mut topics = vec![
            by_run("events", KEEP_FOREVER),
            by_run("commands", KEEP_FOREVER),
            TopicSpec { suggested: SMALL_SEGMENTS, ..by_run("snapshots", COMPACTED) },
            by_run(crate::offload::TOPIC, KEEP_FOREVER),
            TopicSpec { suggested: KEEP_BRIEFLY, ..plain("controls", 1) },
            plain("escalations", 1),
            plain("rejected", 1),
            TopicSpec {
                required: COMPACTED,
                suggested: TINY_SEGMENTS,
                ..plain(crate::registry::TOPIC, 1)
            },
        ];
        topics.extend(catalog.contracts.keys().map(|agent| self.tasks(agent)));
        for workflow in catalog.plans.keys() {
            // A user may have created the input topic with other settings, so these are not
            // required.
            let inputs = plain(&format!("{workflow}.in"), self.partitions());
            topics
                .extend([TopicSpec { suggested: KEEP_FOREVER, ..inputs }, self.outputs(workflow)]);
        }
        topics
    }

    pub(crate) fn tasks(&self, agent: &str) -> TopicSpec {
        let partitions = self.settings.task_partitions.get();
        TopicSpec {
            name: self.tasks_topic(agent),
            partitions,
            required: KEEP_FOREVER,
            ..TopicSpec::default()
        }
    }

    pub(crate) fn outputs(&self, workflow: &str) -> TopicSpec {
        self.plain(&format!("{workflow}.out"), self.partitions())
    }

    fn plain(&self, name: &str, partitions: u16) -> TopicSpec {
        TopicSpec { name: self.name(name), partitions, ..TopicSpec::default() }
    }
}

impl TopicSpec {
    pub fn feed(name: &str, retention: Option<Duration>) -> Self {
        Self {
            name: name.to_owned(),
            partitions: 1,
            max_bytes: Some(MAX_RECORD_BYTES.to_string()),
            suggested: if retention.is_some() { &[IN_SYNC_LEADERS_ONLY] } else { KEEP_FOREVER },
            retention_ms: retention.map(|time| time.as_millis().to_string()),
            ..Self::default()
        }
    }

    pub fn request(&self, replicas: usize) -> NewTopic<'_> {
        let replication = TopicReplication::Fixed(replicas as i32);
        let chosen = [
            ("retention.ms", self.retention_ms.as_deref()),
            ("max.message.bytes", self.max_bytes.as_deref()),
            ("min.insync.replicas", (replicas > 2).then_some("2")),
        ];
        let chosen = chosen.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let new = NewTopic::new(&self.name, self.partitions.into(), replication);
        (chosen.chain(self.required.iter().chain(self.suggested).copied()))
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
