//! Asks the brokers how far a workflow has read a topic of its triggers.

use std::time::Duration;

use anyhow::Result;
use belay_protocol::Millis;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use crate::group_offsets::GroupClient;
use crate::metadata;
use crate::topics::describe::{Description, describe};
use crate::torn::intake::OffsetMetadata;

const TIMEOUT: Duration = Duration::from_secs(3);

/// How far a workflow has read one topic of its triggers.
pub struct TopicProgress {
    pub workflow: String,
    pub topic: String,
    /// How many records it has not read yet.
    pub lag: i64,
    pub last_read_ms: Option<Millis>,
    /// Why the topic cannot be read, if it cannot.
    pub problem: Option<String>,
}

impl TopicProgress {
    /// Finds all but the lag. `group` is a client of the workflow's consumer group.
    pub(crate) fn of(group: &GroupClient, workflow: &str, topic: &String) -> Result<Self> {
        let description = describe(group.client(), [topic], TIMEOUT)?.remove(topic);
        let problem = description.unwrap_or(Description::Missing).read_problem(topic);
        let all = metadata::of_topic(group.client(), topic, TIMEOUT)?;
        let mut last_read_ms = None;
        if !all.is_empty() {
            let asked = metadata::list(all.iter().map(|it| (it, Offset::Invalid)))?;
            let committed = group.committed_offsets(asked, TIMEOUT)?;
            let offsets = committed.elements();
            let times =
                offsets.iter().filter_map(|it| OffsetMetadata::read(it.metadata())?.read_at_ms);
            last_read_ms = times.max();
        }
        Ok(Self {
            workflow: workflow.to_owned(),
            topic: topic.clone(),
            lag: 0,
            last_read_ms,
            problem,
        })
    }
}
