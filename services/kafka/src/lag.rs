//! How much waits in the topics. It is asked of the brokers and not of the consumers, so that it is
//! known even when there are none.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use belay_spec::Catalog;
use belay_store::Store;
use rdkafka::consumer::{BaseConsumer, Consumer, DefaultConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::background_drop::BackgroundDrop;
use crate::cluster::{IgnoreEof, Reader};
use crate::{Cluster, POLL, metadata};

const TIMEOUT: Duration = Duration::from_secs(3);
/// Aborted records and the markers that end transactions have offsets, which no consumer commits.
/// So a gap this short may well be empty, and is read to find out.
const SHORT_GAP: i64 = 32;
const COMMANDS: &str = "commands";

pub struct Lag {
    /// `inputs`, `commands` or `tasks`.
    pub stream: &'static str,
    /// The workflow or the agent.
    pub name: String,
    pub records: i64,
}

pub struct LagMonitor {
    groups: Vec<Group>,
    reader: Reader,
}

/// A client can ask only about its own group. It never joins.
struct Group {
    client: BackgroundDrop<BaseConsumer>,
    stream: &'static str,
    topics: Vec<TrackedTopic>,
}

/// By partition, from the first offset that is not taken to the end.
type Gaps = BTreeMap<i32, Range<i64>>;

struct TrackedTopic {
    name: String,
    /// Its workflow or agent.
    subject: String,
    /// The short gaps that were read last, and the records in them.
    counted: (Gaps, i64),
}

impl LagMonitor {
    pub fn new(cluster: &Cluster, catalog: &Catalog) -> Result<Self> {
        let group = |name: &str, stream, topics| {
            let mut config = cluster.consumer_config(name);
            // Or an open transaction would hold up the answer.
            config.set("isolation.level", "read_uncommitted");
            let client = cluster.create::<_, BaseConsumer>(config, DefaultConsumerContext)?.into();
            anyhow::Ok(Group { client, stream, topics })
        };
        let topic = |name, subject: &str| TrackedTopic {
            name,
            subject: subject.to_owned(),
            counted: Default::default(),
        };
        let inputs = catalog.plans.keys().map(|it| topic(cluster.name(&format!("{it}.in")), it));
        let mut groups = vec![
            group("positions", COMMANDS, vec![topic(cluster.name(COMMANDS), "")])?,
            group("intake", "inputs", inputs.collect())?,
        ];
        for agent in catalog.contracts.keys() {
            let topics = vec![topic(cluster.tasks_topic(agent), agent)];
            groups.push(group(&Cluster::workers_group(agent), "tasks", topics)?);
        }
        let mut config = cluster.consumer_config("positions");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "5");
        let reader = cluster.create::<_, BaseConsumer<_>>(config, IgnoreEof)?.into();
        Ok(Self { groups, reader })
    }

    pub fn measure(&mut self, store: &Store) -> Result<Vec<Lag>> {
        // Their errors would pile up.
        self.groups.iter().for_each(|group| while group.client.poll(Duration::ZERO).is_some() {});
        while self.reader.poll(Duration::ZERO).is_some() {}

        let mut lags = Vec::new();
        for Group { client, stream, topics } in &mut self.groups {
            for topic in topics {
                let gaps = gaps(client, &topic.name, (*stream == COMMANDS).then_some(store))?;
                let (short, long): (Gaps, Gaps) =
                    gaps.into_iter().partition(|(_, gap)| gap.end - gap.start <= SHORT_GAP);
                if short != topic.counted.0 {
                    let count = count(&self.reader, &topic.name, short.clone());
                    self.reader.unassign()?;
                    topic.counted = (short, count?);
                }
                let in_long: i64 = long.values().map(|gap| gap.end - gap.start).sum();
                let name = topic.subject.clone();
                let records = topic.counted.1 + in_long;
                lags.push(Lag { stream, name, records });
            }
        }
        Ok(lags)
    }
}

/// A group's offsets expire when nothing moves, so those of commands are taken from the log too.
fn gaps(client: &BaseConsumer, topic: &str, log: Option<&Store>) -> Result<Gaps> {
    // One that has been deleted has none, which says nothing against the brokers.
    let all = metadata::of_topic(client.client(), topic, TIMEOUT)?;
    // The ends first, so that work done meanwhile is not taken for lag.
    let ends = metadata::offsets(client, &all, Offset::End, TIMEOUT)?;
    let starts = metadata::offsets(client, &all, Offset::Beginning, TIMEOUT)?;
    let committed = metadata::committed(client, &all, TIMEOUT)?;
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
