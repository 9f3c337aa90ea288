//! Feeds the `escalations` topic to an alert channel, at least once and in order.

use anyhow::Result;
use belay_orchestrator::Supervisor;
use belay_protocol::Json;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, DefaultConsumerContext};

use crate::{Cluster, POLL, group, run_with_restarts};

/// The longest poll interval that Kafka allows, since delivery waits for a channel that is down.
const MAX_POLL_INTERVAL_MS: &str = "86400000";

/// Delivers escalations to one channel until the node stops. `deliver` blocks until it is done with
/// an alert, and returns false if the node stops first.
pub fn feed(
    cluster: &Cluster,
    channel: &str,
    supervisor: &Supervisor,
    mut deliver: impl FnMut(&Json) -> bool,
) -> Result<()> {
    run_with_restarts(supervisor, "the feed of alerts", || {
        let guard = cluster.topics.guard();
        let topic = cluster.name("escalations");
        let mut config = cluster.consumer_config(&format!("alerts.{channel}"));
        config.set("max.poll.interval.ms", MAX_POLL_INTERVAL_MS);
        let member = cluster.create::<_, BaseConsumer>(config, DefaultConsumerContext)?;
        member.subscribe(&[&topic])?;
        while !supervisor.is_stopping() {
            guard.check()?;
            let Some(record) = group::record(member.poll(POLL))? else { continue };
            let alert = serde_json::from_slice(record.payload().unwrap_or_default());
            let is_repeat = crate::erasure::was_sent_to(&record, channel);
            if is_repeat || alert.ok().is_none_or(|alert| deliver(&alert)) {
                // If the topic was recreated meanwhile, committing this offset would skip its first
                // alerts.
                guard.confirm(cluster.metadata_client()?.client(), [&topic])?;
                member.commit_message(&record, CommitMode::Sync)?;
            }
        }
        Ok(())
    })
}
