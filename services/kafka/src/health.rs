//! Tracks the problems that make a node not ready.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock;

/// How many failures in a row make a node not ready. A normal change of owner causes one or two.
const FAILURES_TO_REPORT: u32 = 3;
/// How long a failure counts as recent. It is longer than one failed try takes.
const FAILURE_COUNTS_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Health {
    of_topics: Mutex<Option<String>>,
    of_partitions: Mutex<BTreeMap<u16, Failures>>,
}

/// The consecutive failures of one partition.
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

    /// Sets or clears the problem with the topics, and returns whether it changed.
    pub fn set_topic_problem(&self, problem: Option<String>) -> bool {
        let before = std::mem::replace(&mut *lock(&self.of_topics), problem.clone());
        if before.is_some() && problem.is_none() {
            // The problem that just ended was the likely cause of the partitions' failures.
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

/// Sets the metric that alerts on lost records. It is a time and not a count, since a loss is often
/// found before a node's first scrape, and Prometheus would then see no increase.
pub(crate) fn record_loss(topic: &str, at_ms: belay_protocol::Millis) {
    metrics::gauge!("belay_last_loss_timestamp_seconds", "topic" => topic.to_owned())
        .set(at_ms as f64 / 1e3);
}
