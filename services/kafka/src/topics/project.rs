//! Lists the topics that a project needs.

use belay_spec::Catalog;

use super::spec::{IN_SYNC_LEADERS_ONLY, KEEP_FOREVER, Settings, TopicSpec};
use crate::{Cluster, peers};

const COMPACTED: Settings = &[("cleanup.policy", "compact"), IN_SYNC_LEADERS_ONLY];
/// Small segments are used because Kafka compacts only closed ones, and until then keeps what
/// Belay's retention has deleted. Confluent Cloud allows none under 50 MiB.
const SMALL_SEGMENTS: Settings =
    &[("segment.bytes", "52428800"), ("max.compaction.lag.ms", "86400000")];
/// Brokers remove deleted records from their disks only once their segment is closed.
const DAILY_SEGMENTS: Settings = &[("segment.ms", "86400000")];
/// A short retention suits records that only the workers running now will read.
const KEEP_BRIEFLY: Settings = &[("retention.ms", "3600000")];
/// Deltas, and what nodes tell each other, are soon of no use. Kafka deletes only segments that are closed.
const KEEP_A_MINUTE: Settings = &[("retention.ms", "60000"), ("segment.ms", "60000")];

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
            TopicSpec { suggested: DAILY_SEGMENTS, ..by_run("commands", KEEP_FOREVER) },
            TopicSpec { suggested: SMALL_SEGMENTS, ..by_run("snapshots", COMPACTED) },
            by_run(crate::offload::TOPIC, KEEP_FOREVER),
            TopicSpec { required: KEEP_FOREVER, ..plain(crate::values::TOPIC, self.partitions()) },
            TopicSpec {
                required: KEEP_FOREVER,
                suggested: DAILY_SEGMENTS,
                ..plain(crate::erasure::KEYS_TOPIC, 1)
            },
            TopicSpec { suggested: KEEP_BRIEFLY, ..plain("controls", 1) },
            TopicSpec { suggested: KEEP_A_MINUTE, ..plain(crate::deltas::TOPIC, 1) },
            TopicSpec { suggested: KEEP_A_MINUTE, ..plain(peers::TOPIC, peers::TOPIC_PARTITIONS) },
            plain("escalations", 1),
            plain("rejected", 1),
            TopicSpec {
                required: COMPACTED,
                suggested: SMALL_SEGMENTS,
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
            suggested: DAILY_SEGMENTS,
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
