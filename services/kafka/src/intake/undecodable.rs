//! Finds a batch that cannot be decompressed, since rdkafka's error does not say where it is.

use anyhow::Result;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;

use super::config::config;
use crate::metadata::{self, TopicPartition};
use crate::standalone_consumer::{IgnoreEof, Reader};
use crate::{Cluster, REQUEST_TIMEOUT, group};

/// Returns the offset of the first record from `next` on, if it cannot be decompressed.
pub(super) fn undecodable_at(
    cluster: &Cluster,
    topic_partition: &TopicPartition,
    next: i64,
) -> Result<Option<i64>> {
    let mut config = config(cluster, "positions");
    config.set("enable.partition.eof", "true");
    let reader: Reader = cluster.create::<_, BaseConsumer<_>>(config, IgnoreEof)?.into();
    reader.assign(&metadata::list([(topic_partition, Offset::Offset(next))])?)?;
    let polled = reader.poll(REQUEST_TIMEOUT);
    if !group::is_undecodable(&polled) {
        return match polled {
            Some(Err(error)) if !matches!(error, KafkaError::PartitionEOF(_)) => Err(error.into()),
            _ => Ok(None),
        };
    }
    let passed = reader.position()?.elements().first().and_then(|at| at.offset().to_raw());
    let first = metadata::watermarks(
        reader.client(),
        &topic_partition.0,
        topic_partition.1,
        REQUEST_TIMEOUT,
    )?
    .0;
    Ok(Some(next.max(first).max(passed.unwrap_or(0))))
}
