//! The settings of intake's consumers.

use rdkafka::ClientConfig;

use crate::Cluster;

/// Fetches are small because librdkafka decompresses a whole fetch at once, and a few kilobytes can
/// hold a huge record. The brokers always send at least one whole batch, however large.
const FETCH_BYTES: &str = "65536";
/// How often the consumer asks for its topics' partitions, since their owners may add some.
const REFRESH_METADATA_MS: &str = "5000";
/// A rebalance has several requests that each wait behind a fetch, and inputs wait for it.
const FETCH_WAIT_MS: &str = "100";

pub(super) fn config(cluster: &Cluster, group: &str) -> ClientConfig {
    let mut config = cluster.consumer_config(group);
    // A consumer uses `message.max.bytes` only as the minimum for `fetch.max.bytes`.
    config.set("message.max.bytes", FETCH_BYTES).set("fetch.max.bytes", FETCH_BYTES);
    config.set("topic.metadata.refresh.interval.ms", REFRESH_METADATA_MS);
    config.set("fetch.wait.max.ms", FETCH_WAIT_MS);
    config
}
