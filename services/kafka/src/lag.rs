//! Measures consumer lag. It asks the brokers rather than the consumers, so the lag is known even
//! when no consumer is running.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use belay_orchestrator::ClusterStore;
use belay_spec::Catalog;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::group_offsets::GroupClient;
use crate::standalone_consumer::{IgnoreEof, Reader};
use crate::{Cluster, POLL, TopicProgress, metadata};

const TIMEOUT: Duration = Duration::from_secs(3);
/// The longest gap whose records are counted by reading them. Aborted records and transaction
/// markers have offsets that no consumer commits, so a short gap may be empty.
const SHORT_GAP: i64 = 32;
const COMMANDS: &str = "commands";

/// How many records of one topic no consumer has taken yet.
pub struct Lag {
    /// The kind of topic: `inputs`, `commands` or `tasks`.
    pub stream: &'static str,
    /// The workflow or agent that the topic belongs to.
    pub name: String,
    pub records: i64,
}

/// Measures the lag of a project's input, command and task topics.
pub struct LagMonitor {
    groups: Vec<Group>,
    /// The groups of the workflows' triggers, whose topics others own.
    trigger_groups: Vec<Group>,
    cluster: Cluster,
}

/// A consumer group, and the topics that it reads.
struct Group {
    /// The name, without the namespace.
    name: String,
    stream: &'static str,
    topics: Vec<TrackedTopic>,
}

/// For each partition, the range from the first unconsumed offset to the end.
type Gaps = BTreeMap<i32, Range<i64>>;

struct TrackedTopic {
    name: String,
    /// The workflow or agent that the topic belongs to.
    subject: String,
    /// The short gaps that were read last time, and how many records they held.
    counted: (Gaps, i64),
}

impl LagMonitor {
    /// Lists the project's consumer groups.
    pub fn new(cluster: &Cluster, catalog: &Catalog) -> Self {
        let group = |name: &str, stream, topics| Group { name: name.to_owned(), stream, topics };
        let topic = |name, subject: &str| TrackedTopic {
            name,
            subject: subject.to_owned(),
            counted: Default::default(),
        };
        let inputs = catalog.plans.keys().map(|it| topic(cluster.name(&format!("{it}.in")), it));
        let mut groups = vec![
            group("positions", COMMANDS, vec![topic(cluster.name(COMMANDS), "")]),
            group("intake", "inputs", inputs.collect()),
        ];
        for agent in catalog.contracts.keys() {
            let topics = vec![topic(cluster.tasks_topic(agent), agent)];
            groups.push(group(&Cluster::workers_group(agent), "tasks", topics));
        }
        let mut trigger_groups = Vec::new();
        for (workflow, triggers) in catalog.triggers.iter().filter(|(_, it)| !it.topics.is_empty())
        {
            let topics =
                triggers.topic_names().into_iter().map(|name| topic(name.clone(), workflow));
            trigger_groups.push(group(
                &Cluster::triggers_group(workflow),
                "triggers",
                topics.collect(),
            ));
        }
        Self { groups, trigger_groups, cluster: cluster.clone() }
    }

    /// Asks the brokers for the present lag of each topic.
    pub fn measure(&mut self, store: &ClusterStore) -> Result<Vec<Lag>> {
        let mut counter = Counter { cluster: &self.cluster, reader: None };
        let mut lags = Vec::new();
        for Group { name, stream, topics } in &mut self.groups {
            let client = &self.cluster.prompt_group_client(name)?;
            for topic in topics {
                let gaps = gaps(client, &topic.name, (*stream == COMMANDS).then_some(store))?;
                let records = topic.count(gaps, &mut counter)?;
                lags.push(Lag { stream, name: topic.subject.clone(), records });
            }
        }
        Ok(lags)
    }

    /// Asks the brokers how far each workflow has read the topics of its triggers.
    pub fn measure_triggers(&mut self) -> Result<Vec<TopicProgress>> {
        let mut all = Vec::new();
        let mut counter = Counter { cluster: &self.cluster, reader: None };
        for Group { name, topics, .. } in &mut self.trigger_groups {
            let client = &self.cluster.prompt_group_client(name)?;
            for topic in topics {
                let mut progress = TopicProgress::of(client, &topic.subject, &topic.name)?;
                if progress.problem.is_none() {
                    progress.lag = topic.count(gaps(client, &topic.name, None)?, &mut counter)?;
                }
                all.push(progress);
            }
        }
        Ok(all)
    }
}

/// Counts records by reading them, with a consumer that it makes only if it needs one.
struct Counter<'a> {
    cluster: &'a Cluster,
    reader: Option<Reader>,
}

impl Counter<'_> {
    fn count(&mut self, topic: &str, gaps: Gaps) -> Result<i64> {
        if gaps.is_empty() {
            return Ok(0);
        }
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => {
                let mut config = self.cluster.consumer_config("positions");
                config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "5");
                none.insert(self.cluster.create::<_, BaseConsumer<_>>(config, IgnoreEof)?.into())
            }
        };
        count(reader, topic, gaps)
    }
}

impl TrackedTopic {
    /// Counts the records in the short gaps, and the offsets in the long ones.
    fn count(&mut self, gaps: Gaps, counter: &mut Counter) -> Result<i64> {
        let (short, long): (Gaps, Gaps) =
            gaps.into_iter().partition(|(_, gap)| gap.end - gap.start <= SHORT_GAP);
        if short != self.counted.0 {
            self.counted = (short.clone(), counter.count(&self.name, short)?);
        }
        Ok(self.counted.1 + long.values().map(|gap| gap.end - gap.start).sum::<i64>())
    }
}

/// Finds a topic's unconsumed ranges. An idle group's offsets expire, so the position in the
/// commands is also taken from the log.
fn gaps(client: &GroupClient, topic: &str, log: Option<&ClusterStore>) -> Result<Gaps> {
    // A deleted topic has no partitions, which is not a failure of the brokers.
    let all = metadata::of_topic(client.client(), topic, TIMEOUT)?;
    // The ends are read first, so that work done meanwhile is not counted as lag.
    let ends = metadata::offsets(client, &all, Offset::End, TIMEOUT)?;
    let starts = metadata::offsets(client, &all, Offset::Beginning, TIMEOUT)?;
    let committed = client.committed_in(&all, TIMEOUT)?;
    let mut gaps = Gaps::new();
    for topic_partition @ (_, partition) in &all {
        let [start, committed, end] = [&starts, &committed, &ends]
            .map(|marks| marks.get(topic_partition).copied().unwrap_or(0));
        let logged = log.map(|store| store.position(*partition as u16)).transpose()?.flatten();
        let taken = committed.max(logged.map_or(0, |at| at.next_command));
        gaps.insert(*partition, taken.max(start)..end);
    }
    gaps.retain(|_, gap| !gap.is_empty());
    Ok(gaps)
}

fn count(reader: &Reader, topic: &str, mut unread: Gaps) -> Result<i64> {
    let mut starts = TopicPartitionList::new();
    for (partition, gap) in &unread {
        starts.add_partition_offset(topic, *partition, Offset::Offset(gap.start))?;
    }
    reader.assign(&starts)?;
    let mut count = 0;
    let deadline = Instant::now() + TIMEOUT;
    while !unread.is_empty() {
        ensure!(Instant::now() < deadline, "the end of topic {topic} could not be read in time");
        match reader.poll(POLL) {
            Some(Ok(record)) => match unread.get(&record.partition()) {
                Some(gap) if gap.contains(&record.offset()) => count += 1,
                _ => drop(unread.remove(&record.partition())),
            },
            Some(Err(KafkaError::PartitionEOF(partition))) => drop(unread.remove(&partition)),
            Some(Err(_)) | None => {}
        }
    }
    Ok(count)
}
