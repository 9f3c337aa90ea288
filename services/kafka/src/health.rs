//! Why a node cannot do its work just now.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::topics::lock;

/// A change of owner fails once or twice in the usual course of things.
const FAILURES_TO_REPORT: u32 = 3;
/// Longer than one failed attempt takes.
const FAILURE_COUNTS_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Health {
    of_topics: Mutex<Option<String>>,
    of_partitions: Mutex<BTreeMap<u16, Failures>>,
}

/// A partition's failures in a row.
struct Failures {
    count: u32,
    last_at: Instant,
    cause: String,
}

impl Health {
    pub fn problem(&self) -> Option<String> {
        let of_topics = lock(&self.of_topics).clone();
        of_topics.or_else(|| {
            let partitions = lock(&self.of_partitions);
            let (partition, failures) = partitions.iter().find(|(_, failures)| {
                failures.count >= FAILURES_TO_REPORT && failures.is_recent()
            })?;
            Some(format!("partition {partition} cannot commit: {}", failures.cause))
        })
    }

    /// Returns whether that is a change.
    pub fn set_topic_problem(&self, problem: Option<String>) -> bool {
        let before = std::mem::replace(&mut *lock(&self.of_topics), problem.clone());
        if before.is_some() && problem.is_none() {
            // It was the likely cause of the partitions' failures.
            lock(&self.of_partitions).clear();
        }
        before != problem
    }

    pub fn partition_failed(&self, partition: u16, error: &anyhow::Error) {
        let mut partitions = lock(&self.of_partitions);
        let earlier = partitions.get(&partition).filter(|failures| failures.is_recent());
        let count = earlier.map_or(1, |failures| failures.count + 1);
        let cause = format!("{error:#}");
        partitions.insert(partition, Failures { count, last_at: Instant::now(), cause });
    }

    pub fn partition_committed(&self, partition: u16) {
        lock(&self.of_partitions).remove(&partition);
    }
}

impl Failures {
    fn is_recent(&self) -> bool {
        self.last_at.elapsed() < FAILURE_COUNTS_FOR
    }
}

/// Raises the alert for records that are lost. It is a time and not a count, since a loss is often
/// found before a node's first scrape, and Prometheus would then see no increase.
pub(crate) fn record_loss(topic: &str, at_ms: belay_protocol::Millis) {
    metrics::gauge!("belay_last_loss_timestamp_seconds", "topic" => topic.to_owned())
        .set(at_ms as f64 / 1e3);
}
