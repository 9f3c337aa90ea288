//! Creates the topics of a project, and refuses those that could not be trusted.

mod wanted;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use belay_core::check::Project;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, DefaultConsumerContext};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::block_in_place;

use crate::{Cluster, REQUEST_TIMEOUT, patiently, places};
use wanted::Topic;

type Admin = AdminClient<DefaultClientContext>;

const MAX_DEFAULT_COPIES: usize = 3;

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
        let topic = Topic::feed(name, retention);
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
        match places::of_topic(admin.inner(), &name, REQUEST_TIMEOUT)?.len() {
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
        let wanted: Vec<_> =
            (topics.iter().filter(is_missing)).map(|topic| topic.request(copies)).collect();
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
