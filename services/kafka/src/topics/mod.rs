//! Creates the topics of a project, and refuses those that could not be trusted.

pub(crate) mod describe;
pub(crate) mod known;
mod loss;
mod monitor;
mod project;
pub(crate) mod refusals;
mod spec;
mod upgrade;
pub(crate) mod widen;

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use belay_spec::Catalog;
use rdkafka::admin::{AdminClient, AdminOptions, ConfigEntry, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::Consumer;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::block_in_place;

use crate::client::KafkaClient;
use crate::registry::{self, Registry};
use crate::{Cluster, REQUEST_TIMEOUT, lock, metadata, retry_at_startup};
use spec::TopicSpec;

pub(crate) use loss::Fatal;
pub use monitor::TopicMonitor;

pub(crate) type Admin = KafkaClient<AdminClient<DefaultClientContext>>;

const MAX_DEFAULT_REPLICAS: usize = 3;

impl Cluster {
    /// Creates and checks the project's topics. `has_history` says that this node's store shows
    /// that a log has existed. The caller starts the returned monitor once the node is known to
    /// belong here.
    pub async fn prepare_topics(
        &self,
        catalog: &Catalog,
        has_history: bool,
    ) -> Result<TopicMonitor> {
        block_in_place(|| self.check_connection())?;
        let admin = self.admin()?;
        let topics = self.topics_of(catalog);
        let registry =
            retry_at_startup(async || self.open_namespace(&admin, has_history).await).await?;
        let created = retry_at_startup(async || self.create_missing(&admin, &topics).await).await?;
        retry_at_startup(async || self.verify(&admin, &topics).await).await?;
        topics.into_iter().for_each(|topic| self.topics.need(topic));
        let registry = Mutex::new(registry);
        let guard = || TopicMonitor::new(self, lock(&registry).take());
        let monitor = retry_at_startup(async || block_in_place(guard)).await?;
        let is_new = |agent: &&String| created.contains(&self.tasks_topic(agent));
        // If this fails, the only cost is that the first tasks are sent once more.
        block_in_place(|| self.mark_unread(catalog.contracts.keys().filter(is_new)))
            .unwrap_or_else(|error| tracing::debug!("{error:#}"));
        Ok(monitor)
    }

    /// Refuses a namespace that has lost its log, before a new `events` topic could hide that.
    /// Returns the namespace's registry, if it has one.
    async fn open_namespace(&self, admin: &Admin, has_history: bool) -> Result<Option<Registry>> {
        let known = block_in_place(|| admin.inner().fetch_metadata(None, REQUEST_TIMEOUT))?;
        let existing: BTreeSet<_> = known.topics().iter().map(|it| it.name().to_owned()).collect();
        ensure!(!existing.contains(&self.name(widen::JOURNAL)), Fatal::Repartitioning);
        let registry = existing.contains(&self.name(registry::TOPIC));
        let registry = registry.then(|| block_in_place(|| Registry::open(self))).transpose()?;
        let events = self.name("events");
        let is_recorded = registry.as_ref().is_some_and(|it| it.topics.contains_key(&events));
        if (has_history || is_recorded) && !existing.contains(&events) {
            // The list of topics may be older than the registry, if another node is creating them.
            let found =
                block_in_place(|| metadata::of_topic(admin.inner(), &events, REQUEST_TIMEOUT));
            ensure!(!found?.is_empty(), Fatal::LogLost(events));
        }
        if !is_recorded && block_in_place(|| self.has_been_used(&existing))? {
            self.upgrade_input_topics(admin, &existing).await?;
        }
        Ok(registry)
    }

    /// Checks those of the project's topics that exist, and creates none. Returns how many brokers
    /// there are, and how many topics are missing.
    pub async fn inspect_topics(&self, catalog: &Catalog) -> Result<(usize, usize)> {
        let brokers = block_in_place(|| self.check_connection())?;
        let admin = self.admin()?;
        let known = block_in_place(|| admin.inner().fetch_metadata(None, REQUEST_TIMEOUT))?;
        let exists = |topic: &TopicSpec| known.topics().iter().any(|it| it.name() == topic.name);
        let (present, missing): (Vec<_>, Vec<_>) =
            self.topics_of(catalog).into_iter().partition(exists);
        self.verify(&admin, &present).await?;
        Ok((brokers, missing.len()))
    }

    /// Creates a feed's topic. It blocks, whether or not it is called from an async runtime.
    pub(crate) fn create_feed(&self, name: &str, retention: Option<Duration>) -> Result<()> {
        let topic = TopicSpec::feed(name, retention);
        let create = async || {
            self.check_connection()?;
            let admin = self.admin()?;
            self.create_missing(&admin, &[topic]).await?;
            layout(&admin, name).await.map(drop)
        };
        let outcome = std::thread::scope(|threads| {
            threads.spawn(|| tokio::runtime::Runtime::new()?.block_on(create())).join()
        });
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Checks that the log exists, for a command that only reads and so creates nothing.
    pub fn require_log(&self) -> Result<()> {
        self.require_no_journal()?;
        require_partitions(&self.name("events"), self.partitions_now()?, self.partitions())
    }

    /// Asks how many partitions the log has, whatever the settings say.
    pub(crate) fn partitions_now(&self) -> Result<usize> {
        let name = self.name("events");
        let found = metadata::of_topic(self.metadata_client()?.client(), &name, REQUEST_TIMEOUT)?;
        ensure!(!found.is_empty(), "there is no topic {name}; check --kafka and --namespace");
        Ok(found.len())
    }

    /// Stops a node that has been away while the partitions were raised, or is back too early.
    pub(crate) fn require_same_partitions(&self) -> Result<()> {
        if !self.topics.is_needed(&self.name(widen::JOURNAL)) {
            self.require_no_journal()?;
            require_partitions(&self.name("events"), self.partitions_now()?, self.partitions())
                .map_err(|error| Fatal::Unsuitable(error.to_string()))?;
        }
        Ok(())
    }

    /// Deletes every topic of the namespace.
    pub async fn delete_namespace(&self) -> Result<()> {
        let admin = self.admin()?;
        let prefix = self.name("");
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

    /// Creates the topics that do not exist, and returns their names.
    async fn create_missing(&self, admin: &Admin, topics: &[TopicSpec]) -> Result<Vec<String>> {
        // Only missing topics are requested, since this login may not be allowed to create any.
        let known = block_in_place(|| admin.inner().fetch_metadata(None, REQUEST_TIMEOUT))?;
        let brokers = known.brokers().len();
        let is_missing =
            |topic: &&TopicSpec| known.topics().iter().all(|it| it.name() != topic.name);
        let replicas = self.settings.replication_factor.map(|replicas| replicas.get().into());
        let replicas = replicas.unwrap_or(brokers.min(MAX_DEFAULT_REPLICAS));
        let wanted: Vec<_> = (topics.iter().filter(is_missing))
            .map(|topic| topic.request(replicas, false))
            .collect();
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let options = AdminOptions::new().operation_timeout(Some(REQUEST_TIMEOUT));
        let mut outcomes = admin.create_topics(&wanted, &options).await?;
        // Managed services differ in the settings that they allow.
        let refused = outcomes.extract_if(.., |outcome| {
            use RDKafkaErrorCode::{InvalidConfig, PolicyViolation};
            matches!(outcome, Err((_, PolicyViolation | InvalidConfig)))
        });
        let refused: Vec<_> = refused.filter_map(|outcome| Some(outcome.err()?.0)).collect();
        if !refused.is_empty() {
            tracing::info!(?refused, "these topics take the brokers' own settings for segments");
            let plain = topics.iter().filter(|topic| refused.contains(&topic.name));
            let plain: Vec<_> = plain.map(|topic| topic.request(replicas, true)).collect();
            outcomes.extend(admin.create_topics(&plain, &options).await?);
        }
        let mut created = vec![];
        for outcome in outcomes {
            match outcome {
                Ok(topic) => {
                    self.topics.record_created(&topic);
                    created.push(topic);
                }
                Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
                Err((topic, RDKafkaErrorCode::InvalidReplicationFactor)) => bail!(
                    "topic {topic} is to have {replicas} copies, and the brokers that are up number \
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

    /// Commits offset 0 for each new task topic, so that the first worker can tell it from a topic
    /// whose offsets were lost.
    fn mark_unread<'a>(&self, agents: impl Iterator<Item = &'a String>) -> Result<()> {
        let mut groups = Vec::new();
        for agent in agents {
            let mut starts = TopicPartitionList::new();
            let last = self.settings.task_partitions.get() - 1;
            starts.add_partition_range(&self.tasks_topic(agent), 0, last.into());
            starts.set_all_offsets(Offset::Offset(0))?;
            groups.push((self.prompt_group_client(&Self::workers_group(agent))?, starts));
        }
        // A new cluster's coordinator refuses writes while it loads, and a read waits for that.
        if let Some((group, starts)) = groups.first() {
            group.committed_offsets(starts.clone(), REQUEST_TIMEOUT)?;
        }
        let writes =
            groups.iter().map(|(group, starts)| group.begin_write(starts, REQUEST_TIMEOUT));
        Ok(Vec::from_iter(writes).into_iter().try_for_each(|write| write.wait().map(drop))?)
    }

    async fn verify(&self, admin: &Admin, topics: &[TopicSpec]) -> Result<()> {
        let events = self.name("events");
        let known =
            block_in_place(|| admin.inner().fetch_metadata(Some(&events), REQUEST_TIMEOUT))?;
        let brokers = known.brokers().len();
        let unsuitable = |error: anyhow::Error| Fatal::Unsuitable(error.to_string());
        for topic in topics {
            let (partitions, replicas) = layout(admin, &topic.name).await?;
            let name = &topic.name;
            if topic.is_by_run {
                require_partitions(name, partitions, topic.partitions).map_err(unsuitable)?;
            }
            let settings = settings_of(admin, name).await?.into_iter();
            let settings: HashMap<_, _> =
                settings.filter_map(|entry| Some((entry.name, entry.value?))).collect();
            topic.check(&settings).map_err(unsuitable)?;
            if let Some(expiry) = topic.expiry(&settings) {
                tracing::warn!(
                    "topic {name} can drop inputs that are not read yet, as it has {expiry}"
                );
            }
            let needs_one_replica =
                settings.get("min.insync.replicas").is_some_and(|least| least == "1");
            if topic.is_by_run && brokers > 2 && (replicas < 2 || needs_one_replica) {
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
    let or_raise = if found < wanted.into() { ", or run `belay repartition`" } else { "" };
    ensure!(
        found == usize::from(wanted),
        "topic {topic} has {found} partitions, and the settings say {wanted}. Runs are placed by \
         that number: set `partitions = {found}` under [kafka] in belay.toml{or_raise}"
    );
    Ok(())
}

/// Retries a request about a topic, since a new topic takes a moment to appear on every broker.
async fn once_described<T>(topic: &str, ask: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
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

/// Returns a topic's number of partitions and its replication factor.
async fn layout(admin: &Admin, topic: &str) -> Result<(usize, usize)> {
    once_described(topic, async || {
        let metadata =
            block_in_place(|| admin.inner().fetch_metadata(Some(topic), REQUEST_TIMEOUT))?;
        let partitions = metadata.topics().first().map_or(&[][..], |topic| topic.partitions());
        Ok(partitions
            .iter()
            .map(|it| it.replicas().len())
            .min()
            .map(|replicas| (partitions.len(), replicas)))
    })
    .await
}

async fn settings_of(admin: &Admin, topic: &str) -> Result<Vec<ConfigEntry>> {
    once_described(topic, async || {
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        let described =
            admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options).await?;
        let entries = described.into_iter().flatten().flat_map(|resource| resource.entries);
        let settings: Vec<_> = entries.collect();
        Ok((!settings.is_empty()).then_some(settings))
    })
    .await
}
