//! Writes and reads the [fences](belay_orchestrator::replica::TaskFences) on the task topics.

use anyhow::{Context, Result};
use belay_orchestrator::replica::CommitId;
use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::producer::FutureRecord;

use crate::{Cluster, REQUEST_TIMEOUT, headers, metadata};

/// The header that names the commit of a task that was sent outside a transaction.
pub(crate) const HEADER: &str = "belay-commit-1";
/// Workers keep the fences in an offset's metadata, of which brokers accept 4 KiB.
pub(crate) const MAX_PARTITIONS: u16 = 128;
const RECORD_START: &str = r#"{"version":1,"fence":""#;
const RECORD_END: &str = r#""}"#;

/// Returns the commit that a task names, if it names one.
pub(crate) fn commit_of(task: &impl Message) -> Option<CommitId> {
    CommitId::parse(str::from_utf8(headers::last(task, HEADER)?).ok()?)
}

/// Returns the commit that a record fences, if it is a fence.
pub(crate) fn read(record: &[u8]) -> Option<CommitId> {
    let rest = str::from_utf8(record.strip_prefix(RECORD_START.as_bytes())?).ok()?;
    CommitId::parse(rest.strip_suffix(RECORD_END)?)
}

impl Cluster {
    /// Names the commit at this offset of a partition of `events`.
    pub(crate) fn commit_id(&self, partition: u16, offset: i64) -> CommitId {
        let id = self.topics.id(&self.name("events"));
        let log = id.get(..8).and_then(|start| u32::from_str_radix(start, 16).ok());
        CommitId { log: log.unwrap_or(0), partition, offset }
    }

    /// Writes a fence to each partition of an agent's tasks, and returns once all are durable.
    pub(crate) fn fence_tasks(&self, agent: &str, up_to: CommitId) -> Result<()> {
        let topic = self.tasks_topic(agent);
        let fence = format!("{RECORD_START}{up_to}{RECORD_END}");
        let partitions =
            metadata::of_topic(self.metadata_client()?.client(), &topic, REQUEST_TIMEOUT)?;
        anyhow::ensure!(!partitions.is_empty(), "topic {topic} does not exist");
        let producer = self.best_effort_producer()?;
        let deliveries = partitions.iter().map(|(_, partition)| {
            let record = FutureRecord::<(), _>::to(&topic).partition(*partition).payload(&fence);
            producer.send_result(record).map_err(|(error, _)| error)
        });
        for delivery in Vec::from_iter(deliveries) {
            let written = futures_executor::block_on(delivery?)?.map_err(|(error, _)| error);
            written.with_context(|| format!("writing to {topic}"))?;
        }
        Ok(())
    }
}
