//! Reads the topics of one workflow's triggers, which others own and may create or delete at any
//! time.
//!
//! The position belongs to the workflow and the topic. So a trigger can be renamed, and triggers on
//! one topic see its records in one order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_orchestrator::Supervisor;
use belay_spec::Plan;
use belay_spec::trigger::Triggers;
use belay_store::Store;
use rdkafka::consumer::Consumer;

use super::barrier::StartBarrier;
use super::reader::Subscription;
use super::source::InputTopic;
use super::{Intake, start};
use crate::cluster::MetadataClient;
use crate::topics::describe::{Description, describe};
use crate::{Cluster, REQUEST_TIMEOUT};

const DESCRIBE_EVERY: Duration = Duration::from_secs(2);

pub(super) struct TriggerIntake {
    pub cluster: Cluster,
    pub store: Arc<Store>,
    pub plan: Arc<Plan>,
    pub triggers: Arc<Triggers>,
}

impl TriggerIntake {
    /// Fixes the meaning of `from: now`.
    pub fn fix_starts(&self) -> Result<()> {
        let topics = self.describe(&self.cluster.metadata_client()?)?;
        start::fix(&self.cluster, self.plan.workflow(), &topics).map(drop)
    }

    /// Reads the topics that exist, and joins the group again whenever they change.
    pub fn consume(&self, supervisor: &Supervisor) -> Result<()> {
        let client = self.cluster.metadata_client()?;
        while !supervisor.is_leaving() {
            let topics = self.describe(&client)?;
            let subscription = self.subscription(&topics)?;
            let mut described_at = Instant::now();
            let mut is_current = || {
                let is_due = described_at.elapsed() > DESCRIBE_EVERY;
                // While the brokers do not answer, nothing is known to have changed.
                let has_changed = is_due && self.describe(&client).is_ok_and(|now| now != topics);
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

    fn describe(&self, client: &MetadataClient) -> Result<BTreeMap<String, Description>> {
        // The client is polled because its errors would otherwise pile up.
        while client.poll(Duration::ZERO).is_some() {}
        describe(client.client(), self.triggers.topic_names(), REQUEST_TIMEOUT)
    }

    fn subscription(&self, described: &BTreeMap<String, Description>) -> Result<Subscription> {
        let Self { cluster, store, plan, triggers } = self;
        let workflow = plan.workflow();
        let mut topics = Vec::new();
        for (topic, start) in start::fix(cluster, workflow, described)? {
            if let Description::Present { id, may_read: true, .. } = &described[&topic] {
                topics.push(InputTopic::of_triggers(
                    cluster,
                    plan,
                    triggers,
                    (topic, id.clone()),
                    start,
                ));
            }
        }
        for problem in described.iter().filter_map(|(topic, it)| it.read_problem(topic)) {
            tracing::warn!(workflow, "a trigger waits, as {problem}");
        }
        let steers = triggers.topics.iter().any(|trigger| !trigger.starts_runs());
        let barrier = steers.then(|| StartBarrier::new(cluster, store, workflow, triggers));
        Ok(Subscription {
            group: Cluster::triggers_group(workflow),
            topics,
            barrier: barrier.transpose()?,
        })
    }
}
