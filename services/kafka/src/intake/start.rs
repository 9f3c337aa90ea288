//! Fixes where a workflow begins to read each topic of its triggers.
//!
//! The place is kept in the registry, since a consumer group's offsets expire while it is idle, and
//! beginning from "now" again would skip the records in between.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;

use crate::registry::{Registry, TriggerStart};
use crate::topics::describe::Description;
use crate::{Cluster, REQUEST_TIMEOUT, metadata};

/// Returns each workflow's start in each topic, and fixes those that have none. A topic that this
/// login may not see is left out, since it may well exist and have a long history.
pub(super) fn fix(
    cluster: &Cluster,
    wanted: &[(String, String)],
    topics: &BTreeMap<String, Description>,
) -> Result<BTreeMap<(String, String), TriggerStart>> {
    let registry = Registry::open(cluster)?;
    let mut has_proposed = false;
    // Holding the client lets all the topics share it.
    let _client = cluster.committed_client()?;
    for (workflow, topic) in wanted.iter().filter(|key| !registry.starts.contains_key(key)) {
        let start = match topics.get(topic) {
            Some(Description::Present { id, .. }) => present_start(cluster, workflow, topic, id)?,
            Some(Description::Missing) => TriggerStart::default(),
            Some(Description::Hidden(_)) | None => continue,
        };
        registry.propose_start(workflow, topic, &start)?;
        has_proposed = true;
    }
    Ok(if has_proposed { Registry::open(cluster)?.starts } else { registry.starts })
}

fn present_start(cluster: &Cluster, workflow: &str, topic: &str, id: &str) -> Result<TriggerStart> {
    // For this client a partition ends at its first open transaction, whose records are yet to come.
    let client = cluster.group_client(&Cluster::triggers_group(workflow))?;
    let mut all = metadata::of_topic(client.client(), topic, REQUEST_TIMEOUT)?;
    all.sort();
    let firsts = metadata::offsets(&client, &all, Offset::Beginning, REQUEST_TIMEOUT)?;
    let ends = metadata::offsets(&client, &all, Offset::End, REQUEST_TIMEOUT)?;
    // If the group has offsets, it is the registry that was lost.
    let committed = client.committed_in(&all, REQUEST_TIMEOUT)?;
    let offsets = all.iter().map(|partition| {
        let end = *ends.get(partition)?.min(committed.get(partition).unwrap_or(&i64::MAX));
        Some((end.min(*firsts.get(partition)?), end))
    });
    let offsets = offsets.collect::<Option<Vec<_>>>().filter(|offsets| !offsets.is_empty());
    let offsets = offsets.ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::LeaderNotAvailable));
    Ok(TriggerStart { topic_id: id.to_owned(), offsets: offsets.context(topic.to_owned())? })
}
