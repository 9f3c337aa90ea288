//! Reads the topics of all the workflows' triggers, which others own and may create or delete at any
//! time.
//!
//! The position belongs to the workflow and the topic. So a trigger can be renamed, and triggers on
//! one topic see its records in one order. One consumer group shares out the partitions, and each
//! workflow's positions are kept in a group of its own, which has no members.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_orchestrator::{ClusterStore, Supervisor};
use belay_spec::trigger::Triggers;
use belay_spec::{Catalog, Plan};
use rdkafka::consumer::Consumer;

use super::barrier::StartBarrier;
use super::reader::Subscription;
use super::source::InputTopic;
use super::{Intake, start};
use crate::registry::TriggerStart;
use crate::topics::describe::{Description, describe};
use crate::{Cluster, REQUEST_TIMEOUT};

/// The consumer group that shares out the partitions, without the namespace.
const GROUP: &str = "triggers";
const DESCRIBE_EVERY: Duration = Duration::from_secs(2);

type Descriptions = BTreeMap<String, Description>;

pub(super) struct TriggerIntake {
    cluster: Cluster,
    store: ClusterStore,
    workflows: Vec<(Arc<Plan>, Arc<Triggers>)>,
}

impl TriggerIntake {
    /// Returns `None` if no workflow has a trigger on a topic.
    pub fn of(cluster: &Cluster, store: &ClusterStore, catalog: &Catalog) -> Option<Self> {
        let on_topics = catalog.triggers.iter().filter(|(_, it)| !it.topics.is_empty());
        let workflows = on_topics.map(|(name, it)| (catalog.plans[name].clone(), it.clone()));
        let intake =
            Self { cluster: cluster.clone(), store: store.clone(), workflows: workflows.collect() };
        (!intake.workflows.is_empty()).then_some(intake)
    }

    /// Fixes the meaning of `from: now`.
    pub fn fix_starts(&self) -> Result<()> {
        self.starts(&self.describe()?).map(drop)
    }

    /// Reads the topics that exist, and joins the group again whenever they change.
    pub fn consume(&self, supervisor: &Supervisor) -> Result<()> {
        while !supervisor.is_leaving() {
            let topics = self.describe()?;
            let subscription = self.subscription(&topics)?;
            let mut described_at = Instant::now();
            let mut is_current = || {
                let is_due = described_at.elapsed() > DESCRIBE_EVERY;
                // While the brokers do not answer, nothing is known to have changed.
                let has_changed = is_due && self.describe().is_ok_and(|now| now != topics);
                described_at = if is_due { Instant::now() } else { described_at };
                !has_changed && !supervisor.is_leaving()
            };
            if subscription.topics.is_empty() {
                while is_current() {
                    supervisor.pause(crate::POLL);
                }
            } else {
                Intake { cluster: &self.cluster }.consume(subscription, is_current)?;
            }
        }
        Ok(())
    }

    fn describe(&self) -> Result<Descriptions> {
        let names = self.workflows.iter().flat_map(|(_, triggers)| triggers.topic_names());
        let client = self.cluster.metadata_client()?;
        describe(client.client(), BTreeSet::from_iter(names), REQUEST_TIMEOUT)
    }

    fn starts(&self, described: &Descriptions) -> Result<BTreeMap<(String, String), TriggerStart>> {
        let wanted = self.workflows.iter().flat_map(|(plan, triggers)| {
            triggers.topic_names().into_iter().map(|it| (plan.workflow().to_owned(), it.clone()))
        });
        start::fix(&self.cluster, &Vec::from_iter(wanted), described)
    }

    fn subscription(&self, described: &Descriptions) -> Result<Subscription> {
        let Self { cluster, store, workflows } = self;
        let mut starts = self.starts(described)?;
        let mut topics = Vec::new();
        let mut barriers = HashMap::new();
        for (plan, triggers) in workflows {
            let workflow = plan.workflow();
            for topic in triggers.topic_names() {
                let description = described.get(topic).unwrap_or(&Description::Missing);
                if let Some(problem) = description.read_problem(topic) {
                    tracing::warn!(workflow, "a trigger waits, as {problem}");
                } else if let Description::Present { id, .. } = description
                    && let Some(start) = starts.remove(&(workflow.to_owned(), topic.clone()))
                {
                    let topic = (topic.clone(), id.clone());
                    topics.push(InputTopic::of_triggers(cluster, plan, triggers, topic, start));
                }
            }
            if triggers.topics.iter().any(|trigger| !trigger.starts_runs()) {
                let barrier = StartBarrier::new(cluster, store, workflow, triggers)?;
                barriers.insert(workflow.to_owned(), barrier);
            }
        }
        Ok(Subscription { group: GROUP, topics, barriers })
    }
}
