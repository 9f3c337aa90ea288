//! Creates the topics of a project, and refuses those that could not be trusted.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use belay_core::check::Project;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, DefaultConsumerContext};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::block_in_place;

use crate::cluster::MAX_RECORD_BYTES;
use crate::{Cluster, REQUEST_TIMEOUT, patiently};

type Admin = AdminClient<DefaultClientContext>;
type Settings = &'static [(&'static str, &'static str)];

const IN_SYNC_LEADERS_ONLY: (&str, &str) = ("unclean.leader.election.enable", "false");
/// Losing a record of these would lose a run, so they have no time limit.
const FOR_EVER: Settings = &[
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    IN_SYNC_LEADERS_ONLY,
];
const LATEST_OF_EACH_KEY: Settings = &[("cleanup.policy", "compact"), IN_SYNC_LEADERS_ONLY];
/// Kafka compacts only segments that are closed.
const SMALL_SEGMENTS: Settings = &[("segment.bytes", "33554432")];
/// Only workers that are running now read these.
const BRIEFLY: Settings = &[("retention.ms", "3600000")];
/// Kafka's default, which every record fits.
const USUAL_RECORD_BYTES: usize = 1_000_000;
const MAX_DEFAULT_COPIES: usize = 3;

#[derive(Clone, Default)]
struct Topic {
    name: String,
    partitions: u16,
    /// Runs are placed by the number of partitions.
    is_by_run: bool,
    required: Settings,
    suggested: Settings,
    retention_ms: Option<String>,
    max_bytes: Option<String>,
}

impl Cluster {
    pub async fn prepare_topics(&self, project: &Project) -> Result<()> {
        let brokers = block_in_place(|| self.greet())?;
        let admin = self.admin()?;
        let topics = self.topics(project);
        let created =
            patiently(async || self.create_missing(&admin, &topics, brokers).await).await?;
        patiently(async || self.verify(&admin, &topics, brokers).await).await?;
        let is_new = |agent: &&String| created.contains(&self.tasks_topic(agent));
        block_in_place(|| {
            std::thread::scope(|threads| {
                for agent in project.contracts.keys().filter(is_new) {
                    // If it fails, the first tasks are only sent once more.
                    threads.spawn(|| {
                        self.mark_unread(agent).map_err(|error| tracing::debug!("{error:#}"))
                    });
                }
            })
        });
        Ok(())
    }

    /// Checks those of the project's topics that exist, and creates none. Returns how many brokers
    /// there are, and how many topics are missing.
    pub async fn inspect_topics(&self, project: &Project) -> Result<(usize, usize)> {
        let (brokers, admin) = (block_in_place(|| self.greet())?, self.admin()?);
        let known = block_in_place(|| admin.inner().fetch_metadata(None, REQUEST_TIMEOUT))?;
        let exists = |topic: &Topic| known.topics().iter().any(|it| it.name() == topic.name);
        let (present, missing): (Vec<_>, Vec<_>) =
            self.topics(project).into_iter().partition(exists);
        self.verify(&admin, &present, brokers).await?;
        Ok((brokers, missing.len()))
    }

    /// Blocks, whether or not it is called from a runtime.
    pub(crate) fn create_feed(&self, name: &str, retention: Option<Duration>) -> Result<()> {
        let topic = Topic {
            name: name.to_owned(),
            partitions: 1,
            max_bytes: Some(MAX_RECORD_BYTES.to_string()),
            suggested: if retention.is_some() { &[IN_SYNC_LEADERS_ONLY] } else { FOR_EVER },
            retention_ms: retention.map(|time| time.as_millis().to_string()),
            ..Topic::default()
        };
        let create = async || {
            let (brokers, admin) = (self.greet()?, self.admin()?);
            self.create_missing(&admin, &[topic], brokers).await?;
            layout(&admin, name).await.map(drop)
        };
        let outcome = std::thread::scope(|threads| {
            threads.spawn(|| tokio::runtime::Runtime::new()?.block_on(create())).join()
        });
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// For a command that only reads, and so creates nothing.
    pub fn require_log(&self) -> Result<()> {
        let (admin, name) = (self.admin()?, self.name("events"));
        let metadata = admin.inner().fetch_metadata(Some(&name), REQUEST_TIMEOUT)?;
        match metadata.topics().first().map_or(0, |topic| topic.partitions().len()) {
            0 => bail!("there is no topic {name}; check --kafka and --namespace"),
            found => require_partitions(&name, found, self.partitions()),
        }
    }

    /// Deletes every topic of the namespace.
    pub async fn delete_namespace(&self) -> Result<()> {
        let (admin, prefix) = (self.admin()?, self.name(""));
        let known = block_in_place(|| admin.inner().fetch_metadata(None, REQUEST_TIMEOUT))?;
        let names = known.topics().iter().map(|topic| topic.name());
        let ours: Vec<_> = names.filter(|name| name.starts_with(&prefix)).collect();
        for deleted in admin.delete_topics(&ours, &AdminOptions::new()).await? {
            if let Err((topic, cause)) = deleted {
                tracing::warn!("topic {topic} could not be deleted: {cause}");
            }
        }
        Ok(())
    }

    pub(crate) fn admin(&self) -> Result<Admin> {
        Ok(self.create(self.client_config(), DefaultClientContext)?)
    }

    fn topics(&self, project: &Project) -> Vec<Topic> {
        let plain = |name: &str, partitions| Topic {
            name: self.name(name),
            partitions,
            ..Topic::default()
        };
        let by_run =
            |name, required| Topic { is_by_run: true, required, ..plain(name, self.partitions()) };
        let mut topics = vec![
            by_run("commands", FOR_EVER),
            by_run("events", FOR_EVER),
            Topic { suggested: SMALL_SEGMENTS, ..by_run("snapshots", LATEST_OF_EACH_KEY) },
            by_run(crate::parts::TOPIC, FOR_EVER),
            Topic { suggested: BRIEFLY, ..plain("controls", 1) },
            plain("escalations", 1),
            plain("rejected", 1),
        ];
        topics.extend(project.contracts.keys().map(|agent| Topic {
            name: self.tasks_topic(agent),
            required: FOR_EVER,
            ..plain("", self.settings.task_partitions.get())
        }));
        for (workflow, end) in project.plans.keys().flat_map(|name| [(name, "in"), (name, "out")]) {
            topics.push(plain(&format!("{workflow}.{end}"), self.partitions()));
        }
        topics
    }

    /// Returns the names of those that are new.
    async fn create_missing(
        &self,
        admin: &Admin,
        topics: &[Topic],
        brokers: usize,
    ) -> Result<Vec<String>> {
        // Where an administrator makes the topics, Belay may not be allowed even to ask.
        let known = block_in_place(|| admin.inner().fetch_metadata(None, REQUEST_TIMEOUT))?;
        let is_missing = |topic: &&Topic| known.topics().iter().all(|it| it.name() != topic.name);
        let copies = self.settings.replication_factor.map(|copies| copies.get().into());
        let copies = copies.unwrap_or(brokers.min(MAX_DEFAULT_COPIES));
        let wanted: Vec<_> = (topics.iter().filter(is_missing))
            .map(
                |Topic {
                     name, partitions, required, suggested, retention_ms, max_bytes, ..
                 }| {
                    let copies_in_sync = (copies > 2).then_some(&("min.insync.replicas", "2"));
                    let new = NewTopic::new(
                        name,
                        (*partitions).into(),
                        TopicReplication::Fixed(copies as i32),
                    );
                    let new = retention_ms.iter().fold(new, |new, ms| new.set("retention.ms", ms));
                    let new =
                        max_bytes.iter().fold(new, |new, max| new.set("max.message.bytes", max));
                    (required.iter().chain(*suggested).chain(copies_in_sync))
                        .fold(new, |new, (key, value)| new.set(key, value))
                },
            )
            .collect();
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let (options, mut created) =
            (AdminOptions::new().operation_timeout(Some(REQUEST_TIMEOUT)), vec![]);
        for outcome in admin.create_topics(&wanted, &options).await? {
            match outcome {
                Ok(topic) => created.push(topic),
                Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
                Err((topic, RDKafkaErrorCode::InvalidReplicationFactor)) => bail!(
                    "topic {topic} is to have {copies} copies, and the brokers that are up number \
                     {brokers}; start more, or lower `replication_factor` under [kafka] in belay.toml"
                ),
                Err((topic, cause)) => bail!(
                    "topic {topic} could not be created: {cause}; allow this login to create it, or \
                     create it yourself"
                ),
            }
        }
        Ok(created)
    }

    /// Lets the first worker tell a new task topic from one whose offsets have been lost.
    fn mark_unread(&self, agent: &str) -> Result<()> {
        let (mut starts, last) =
            (TopicPartitionList::new(), self.settings.task_partitions.get() - 1);
        starts.add_partition_range(&self.tasks_topic(agent), 0, last.into());
        starts.set_all_offsets(Offset::Offset(0))?;
        let config = self.consumer_config(&Self::workers_group(agent));
        let group: BaseConsumer = self.create(config, DefaultConsumerContext)?;
        Ok(group.commit(&starts, CommitMode::Sync)?)
    }

    async fn verify(&self, admin: &Admin, topics: &[Topic], brokers: usize) -> Result<()> {
        for topic in topics {
            let (partitions, copies) = layout(admin, &topic.name).await?;
            let name = &topic.name;
            if topic.is_by_run {
                require_partitions(name, partitions, topic.partitions)?;
            }
            let settings = settings_of(admin, name).await?;
            topic.check(&settings)?;
            let needs_one_copy =
                settings.get("min.insync.replicas").is_some_and(|least| least == "1");
            if topic.is_by_run && brokers > 2 && (copies < 2 || needs_one_copy) {
                tracing::warn!(
                    "topic {name} takes a write that only one broker has, so losing that broker can \
                     lose runs; give it 3 replicas and min.insync.replicas=2"
                );
            }
        }
        Ok(())
    }
}

impl Topic {
    fn check(&self, settings: &HashMap<String, String>) -> Result<()> {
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

fn require_partitions(topic: &str, found: usize, wanted: u16) -> Result<()> {
    ensure!(
        found == usize::from(wanted),
        "topic {topic} has {found} partitions, and the settings say {wanted}. Runs are placed by \
         that number, so it cannot change: set `partitions = {found}` under [kafka] in belay.toml"
    );
    Ok(())
}

/// A topic that has just been created takes a moment to show on every broker.
async fn soon<T>(topic: &str, ask: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    for _ in 0..100 {
        match ask().await? {
            Some(found) => return Ok(found),
            None => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
    bail!(
        "the brokers do not describe topic {topic}; allow this login to describe it and its settings"
    )
}

/// How many partitions it has, and how many copies of them.
async fn layout(admin: &Admin, topic: &str) -> Result<(usize, usize)> {
    soon(topic, async || {
        let metadata =
            block_in_place(|| admin.inner().fetch_metadata(Some(topic), REQUEST_TIMEOUT))?;
        let partitions = metadata.topics().first().map_or(&[][..], |topic| topic.partitions());
        Ok(partitions
            .iter()
            .map(|it| it.replicas().len())
            .min()
            .map(|copies| (partitions.len(), copies)))
    })
    .await
}

async fn settings_of(admin: &Admin, topic: &str) -> Result<HashMap<String, String>> {
    soon(topic, async || {
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        let described =
            admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options).await?;
        let entries = described.into_iter().flatten().flat_map(|resource| resource.entries);
        let settings: HashMap<_, _> =
            entries.filter_map(|entry| Some((entry.name, entry.value?))).collect();
        Ok((!settings.is_empty()).then_some(settings))
    })
    .await
}
