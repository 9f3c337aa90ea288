//! What `belay repartition` does to the topics themselves.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rdkafka::admin::{AdminOptions, ConfigSource, NewPartitions, NewTopic, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::types::RDKafkaErrorCode;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::describe::topic_ids;
use super::known::TopicIdentity;
use super::spec::{KEEP_FOREVER, TopicSpec};
use super::{Admin, Fatal, TopicMonitor, layout, once_described, settings_of};
use crate::registry::Registry;
use crate::{Cluster, POLL, REQUEST_TIMEOUT, erasure, offload, peers, values};

/// This topic exists only while the partitions are being raised, and keeps every node out.
pub(crate) const JOURNAL: &str = "repartition";
const DELETION_TIME: Duration = Duration::from_secs(60);

/// What a topic is made again with.
#[derive(Serialize, Deserialize)]
pub(crate) struct TopicShape {
    replicas: usize,
    settings: Vec<(String, String)>,
}

fn options() -> AdminOptions {
    AdminOptions::new().operation_timeout(Some(REQUEST_TIMEOUT))
}

impl Cluster {
    pub(crate) fn id_now(&self, topic: &str) -> Result<Option<String>> {
        let name = self.name(topic);
        let client = self.metadata_client()?;
        Ok(topic_ids(client.client(), [&name], REQUEST_TIMEOUT)?.remove(&name))
    }

    /// Fails while the partitions are being raised, or if that was left unfinished.
    pub(crate) fn require_no_journal(&self) -> Result<()> {
        ensure!(self.id_now(JOURNAL)?.is_none(), Fatal::Repartitioning);
        Ok(())
    }

    /// Fails unless this version has used the namespace, its log is whole, and no node is up.
    pub(crate) fn require_rest(&self) -> Result<()> {
        ensure!(
            self.id_now(peers::TOPIC)?.is_some(),
            "this version of Belay has not used the namespace yet; start and stop a node first"
        );
        let registry = Registry::open(self)?;
        let nodes = Vec::from_iter(registry.live_nodes().into_iter().map(|node| node.id));
        ensure!(
            nodes.is_empty(),
            "these nodes are running: {}. Stop them first; one that was killed counts as running \
             for 35 seconds",
            nodes.join(", ")
        );
        TopicMonitor::new(self, Some(registry)).map(drop)
    }

    pub(crate) async fn create_journal(&self, admin: &Admin) -> Result<()> {
        let name = self.name(JOURNAL);
        let topic = TopicSpec { name, partitions: 1, required: KEEP_FOREVER, ..Default::default() };
        self.create_missing(admin, std::slice::from_ref(&topic)).await?;
        layout(admin, &topic.name).await?;
        self.topics.need(topic);
        for topic in ["events", "commands", values::TOPIC, erasure::KEYS_TOPIC] {
            let id = block_in_place(|| self.id_now(topic))?.unwrap_or_default();
            self.topics.record(&self.name(topic), TopicIdentity { id, ..Default::default() });
        }
        Ok(())
    }

    pub(crate) async fn shape_of(&self, admin: &Admin, topic: &str) -> Result<TopicShape> {
        let name = self.name(topic);
        let all = settings_of(admin, &name).await?.into_iter();
        let own = all.filter(|entry| entry.source == ConfigSource::DynamicTopic);
        let settings = own.filter_map(|entry| Some((entry.name, entry.value?))).collect();
        Ok(TopicShape { replicas: layout(admin, &name).await?.1, settings })
    }

    /// Gives the topics that are partitioned by run the number in the settings, or only asks whether
    /// the brokers would. The snapshots are left out, since they are made again.
    pub(crate) async fn add_partitions(&self, admin: &Admin, is_trial: bool) -> Result<()> {
        let wanted = usize::from(self.partitions());
        for name in ["events", "commands", offload::TOPIC].map(|topic| self.name(topic)) {
            if layout(admin, &name).await?.0 == wanted {
                continue;
            }
            let request = NewPartitions::new(&name, wanted);
            let options = options().validate_only(is_trial);
            if let Some(Err((_, cause))) =
                admin.create_partitions([&request], &options).await?.pop()
            {
                bail!("topic {name} cannot be given {wanted} partitions: {cause}");
            }
            let is_there =
                async || anyhow::Ok((layout(admin, &name).await?.0 == wanted).then_some(()));
            if !is_trial {
                once_described(&name, is_there).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn delete_topic(&self, admin: &Admin, topic: &str) -> Result<()> {
        let name = self.name(topic);
        match admin.delete_topics(&[&name], &options()).await?.pop() {
            Some(Err((_, cause))) if cause != RDKafkaErrorCode::UnknownTopicOrPartition => {
                bail!("topic {name} cannot be deleted: {cause}; allow this login to delete it")
            }
            _ => {}
        }
        let began = Instant::now();
        while block_in_place(|| self.id_now(topic))?.is_some() {
            ensure!(began.elapsed() < DELETION_TIME, "the brokers have not deleted topic {name}");
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// Replaces a topic by an empty one, and tells the registry that this is no loss.
    pub(crate) async fn make_again(
        &self,
        admin: &Admin,
        topic: &str,
        shape: &TopicShape,
    ) -> Result<()> {
        self.delete_topic(admin, topic).await?;
        let name = self.name(topic);
        let replicas = TopicReplication::Fixed(shape.replicas as i32);
        let request = NewTopic::new(&name, self.partitions().into(), replicas);
        let request = shape.settings.iter().fold(request, |new, (key, value)| new.set(key, value));
        if let Some(Err((_, cause))) = admin.create_topics([&request], &options()).await?.pop() {
            bail!("topic {name} could not be created: {cause}");
        }
        let id = once_described(&name, async || block_in_place(|| self.id_now(topic))).await?;
        block_in_place(|| {
            let mut registry = Registry::open(self)?;
            let before = registry.topics.get(&name).cloned().unwrap_or_default();
            registry.record_topics(vec![(name, TopicIdentity { id, is_own: true, ..before })])
        })
    }
}
