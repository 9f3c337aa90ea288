//! Checks the topics every second, and keeps this node's entry in the registry up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use belay_orchestrator::{Supervisor, now_ms};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use tokio::runtime::Handle;

use super::describe::topic_ids;
use super::known::TopicIdentity;
use super::loss::Fatal;
use super::spec::TopicSpec;
use crate::health::record_loss;
use crate::nodes::VersionCheck;
use crate::registry::{self, HEARTBEAT_EVERY, Registry};
use crate::standalone_consumer::MetadataClient;
use crate::{Cluster, NodeInfo, POLL, is_fatal, lock};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(2);
/// How long a topic or the brokers may be missing before Belay reacts. Whoever deleted a topic may
/// be about to recreate it with their own settings, and a broker may only be restarting.
const GRACE: Duration = Duration::from_secs(10);

/// The topics' ids by name.
type Ids = BTreeMap<String, String>;

/// Notices topics that are deleted or recreated, and restores them or stops the node.
pub struct TopicMonitor {
    cluster: Cluster,
    metadata_client: MetadataClient,
    /// The registry, which is `None` after a failure until it is reopened.
    registry: Option<Registry>,
    missing_since: BTreeMap<String, Instant>,
    answered_at: Instant,
    heartbeat_at: Option<Instant>,
    versions: VersionCheck,
    runtime: Handle,
}

impl TopicMonitor {
    /// Compares the topics with the registry, to find those that were recreated while this node was
    /// down. Every topic that is needed must exist.
    pub(super) fn new(cluster: &Cluster, registry: Option<Registry>) -> Result<Self> {
        let mut monitor = Self {
            cluster: cluster.clone(),
            metadata_client: cluster.metadata_client()?,
            registry: Some(registry.map_or_else(|| Registry::open(cluster), Ok)?),
            missing_since: BTreeMap::new(),
            answered_at: Instant::now(),
            heartbeat_at: None,
            versions: VersionCheck::default(),
            runtime: Handle::current(),
        };
        let needed = cluster.topics.needed();
        let recorded = monitor.registry.iter().flat_map(|registry| registry.topics.keys());
        let mut wanted = cluster.topics.created();
        wanted.extend(needed.iter().map(|topic| topic.name.clone()));
        let names: BTreeSet<_> = wanted.iter().chain(recorded).collect();
        let mut ids = topic_ids(monitor.metadata_client.client(), names, crate::REQUEST_TIMEOUT)?;
        if let Some(topic) = needed.iter().find(|topic| !ids.contains_key(&topic.name)) {
            let unknown = rdkafka::types::RDKafkaErrorCode::UnknownTopicOrPartition;
            return Err(KafkaError::MetadataFetch(unknown)).context(topic.name.clone());
        }
        let is_changed = |name: &str| {
            monitor.recorded(name).is_some_and(|recorded| ids.get(name) != Some(&recorded.id))
        };
        if is_changed(&cluster.name(registry::TOPIC)) {
            // A registry that records another id for itself was copied here with the other topics.
            for (name, id) in &ids {
                let recorded = monitor.recorded(name).unwrap_or_default();
                cluster.topics.record(name, TopicIdentity { id: id.clone(), ..recorded });
            }
        } else if is_changed(&cluster.name("events")) {
            return Err(Fatal::LogLost(cluster.name("events")).into());
        } else {
            ids.retain(|name, _| wanted.contains(name));
        }
        monitor.identify(&ids);
        monitor.record(&ids)?;
        Ok(monitor)
    }

    /// Starts the monitor's thread. Without `own`, the process is a one-off command, and is not
    /// listed among the nodes.
    pub fn start(mut self, own: Option<NodeInfo>, supervisor: &Supervisor) -> Result<()> {
        supervisor.spawn("topics", move |supervisor| {
            while !supervisor.is_stopping() {
                match self.turn(own.as_ref(), supervisor) {
                    Err(error) if is_fatal(&error) => return Err(error),
                    Err(error) => {
                        tracing::debug!("the topics are looked at again: {error:#}");
                        self.registry = None;
                        supervisor.pause(CHECK_EVERY);
                    }
                    Ok(()) => {}
                }
            }
            if let Some((registry, own)) = self.registry.zip(own) {
                // If this fails, the node's entry expires by itself.
                let _ = registry.deregister(&own);
            }
            Ok(())
        })
    }

    fn turn(&mut self, own: Option<&NodeInfo>, supervisor: &Supervisor) -> Result<()> {
        let ids = self.check_topics(supervisor)?;
        if !ids.contains_key(&self.cluster.name(registry::TOPIC)) {
            self.registry = None;
            supervisor.pause(CHECK_EVERY);
            return Ok(());
        }
        if self.registry.is_none() {
            self.registry = Some(Registry::open(&self.cluster)?);
            self.heartbeat_at = None;
        }
        self.record(&ids)?;
        let Some(registry) = &mut self.registry else { return Ok(()) };
        if let Some(own) = own {
            lock(&self.cluster.erasures.requested).clone_from(&registry.purge);
            let own =
                &NodeInfo { purged: lock(&self.cluster.erasures.purged).clone(), ..own.clone() };
            let has_changed = !registry.live_nodes().contains(own);
            if has_changed || self.heartbeat_at.is_none_or(|at| at.elapsed() >= HEARTBEAT_EVERY) {
                registry.heartbeat(own)?;
                self.heartbeat_at = Some(Instant::now());
            }
            let nodes = registry.live_nodes();
            self.versions.run(&nodes, now_ms());
            *lock(&self.cluster.nodes) = nodes;
        }
        let began = Instant::now();
        while began.elapsed() < CHECK_EVERY && !supervisor.is_stopping() {
            registry.follow(POLL)?;
        }
        Ok(())
    }

    /// Handles the topics that are missing or new, and returns the ids of those that exist.
    fn check_topics(&mut self, supervisor: &Supervisor) -> Result<Ids> {
        self.metadata_client = self.cluster.metadata_client()?;
        // The client is polled because its errors would otherwise pile up.
        while self.metadata_client.poll(Duration::ZERO).is_some() {}
        let needed = self.cluster.topics.needed();
        let journal = self.cluster.name(super::widen::JOURNAL);
        let names = needed.iter().map(|it| &it.name).chain([&journal]);
        let answer = topic_ids(self.metadata_client.client(), names, TIMEOUT);
        if answer.is_err() && self.answered_at.elapsed() > GRACE {
            self.report(Some("Kafka does not answer; mend the brokers, or the way to them".into()));
        }
        let ids = answer?;
        ensure!(!ids.contains_key(&journal), Fatal::Repartitioning);
        self.answered_at = Instant::now();

        let (present, missing): (Vec<_>, Vec<_>) =
            needed.into_iter().partition(|topic| ids.contains_key(&topic.name));
        self.cluster.topics.record_missing(&missing);
        for topic in present {
            self.missing_since.remove(&topic.name);
            let known = self.cluster.topics.identity(&topic.name);
            if known.is_some_and(|known| known.id != ids[&topic.name]) {
                self.accept_replacement(topic, supervisor)?;
            }
        }
        self.identify(&ids);
        let problem = self.restore(missing, supervisor)?;
        self.report(problem);
        Ok(ids)
    }

    fn accept_replacement(&mut self, topic: TopicSpec, supervisor: &Supervisor) -> Result<()> {
        if let Some(fatal) = self.cluster.fatal_loss(&topic.name) {
            return Err(fatal.into());
        }
        if topic.name == self.cluster.name(registry::TOPIC) {
            self.registry = None;
        }
        let admin = self.cluster.admin()?;
        self.wait_for(self.cluster.verify(&admin, &[topic]), supervisor)
    }

    /// Recreates the topics that have been missing for a while. Returns the problem to report
    /// meanwhile.
    fn restore(
        &mut self,
        missing: Vec<TopicSpec>,
        supervisor: &Supervisor,
    ) -> Result<Option<String>> {
        let Some(first) = missing.first() else { return Ok(None) };
        let problem = format!("topic {} does not exist", first.name);
        let mut overdue = missing;
        overdue.retain(|topic| {
            self.missing_since.entry(topic.name.clone()).or_insert_with(Instant::now).elapsed()
                > GRACE
        });
        if let Some(fatal) = overdue.iter().find_map(|topic| self.cluster.fatal_loss(&topic.name)) {
            return Err(fatal.into());
        }
        // If `events` is missing too, someone is deleting the namespace, so nothing is recreated.
        let is_log_missing = self.missing_since.contains_key(&self.cluster.name("events"));
        if overdue.is_empty() || is_log_missing {
            return Ok(Some(problem));
        }
        for topic in &overdue {
            self.missing_since.insert(topic.name.clone(), Instant::now());
        }
        let admin = self.cluster.admin()?;
        if let Err(cause) = self.wait_for(self.cluster.create_missing(&admin, &overdue), supervisor)
        {
            tracing::error!("{cause:#}");
        }
        Ok(Some(problem))
    }

    fn wait_for<T>(
        &self,
        work: impl Future<Output = Result<T>>,
        supervisor: &Supervisor,
    ) -> Result<T> {
        let stop = supervisor.stop_token();
        self.runtime.block_on(stop.run_until_cancelled(work)).context("the node is stopping")?
    }

    fn report(&self, problem: Option<String>) {
        if self.cluster.health.set_topic_problem(problem.clone()) {
            match problem {
                Some(problem) => tracing::error!("this node is not ready: {problem}"),
                None => tracing::info!("every topic is there again"),
            }
        }
    }

    fn recorded(&self, name: &str) -> Option<TopicIdentity> {
        self.registry.as_ref()?.topics.get(name).cloned()
    }

    /// Publishes to the other threads the identity of each topic that is new to this process.
    fn identify(&self, ids: &Ids) {
        for (name, id) in ids {
            let known = self.cluster.topics.identity(name);
            if known.as_ref().is_some_and(|known| known.id == *id) {
                continue;
            }
            let mut identity = next_identity(id, self.recorded(name), known.as_ref());
            identity.is_own |= self.cluster.topics.take_created(name);
            if known.is_some() || self.recorded(name).is_some_and(|recorded| recorded.id != *id) {
                let consequence = self.cluster.consequence_of_loss(name);
                tracing::error!("topic {name} was deleted and made again. {consequence}");
            }
            if let Some(at_ms) = identity.replaced_at_ms {
                record_loss(name, at_ms);
            }
            self.cluster.topics.record(name, identity);
        }
    }

    fn record(&mut self, ids: &Ids) -> Result<()> {
        let known = |name: &String| Some((name.clone(), self.cluster.topics.identity(name)?));
        let mut changed: Vec<_> = ids.keys().filter_map(known).collect();
        changed.retain(|(name, known)| {
            // Another node may have recorded a topic before the node that created it did.
            (self.recorded(name)).is_none_or(|it| it.id != known.id || (known.is_own && !it.is_own))
        });
        // The registry's own entry confirms that the others belong to this cluster, so it comes
        // last.
        changed.sort_by_key(|(name, _)| *name == self.cluster.name(registry::TOPIC));
        self.registry.as_mut().map_or(Ok(()), |registry| registry.record_topics(changed))
    }
}

/// Works out the identity of the topic with this id. Nodes that find it at the same time agree.
fn next_identity(
    id: &str,
    recorded: Option<TopicIdentity>,
    known: Option<&TopicIdentity>,
) -> TopicIdentity {
    if let Some(recorded) = recorded.clone().filter(|recorded| recorded.id == id) {
        return recorded;
    }
    let earlier = recorded.iter().chain(known).map(|earlier| earlier.generation).max();
    TopicIdentity {
        id: id.to_owned(),
        generation: earlier.map_or(0, |generation| generation + 1),
        replaced_at_ms: earlier.map(|_| now_ms()),
        is_own: false,
    }
}
