//! Keeps a signal or an amendment from overtaking the start of its run, which is in another topic.
//!
//! After an outage both topics have a backlog. So a record for an unknown run waits until the
//! workflow's other topics have been read as far as they reached when that record was met.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_orchestrator::ClusterStore;
use belay_spec::trigger::Triggers;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use crate::group_offsets::GroupClient;
use crate::metadata::{self, PartitionOffsets, TopicPartition};
use crate::{Cluster, REQUEST_TIMEOUT};

/// The wait ends if the other topics make no progress for this long. They may be waiting too.
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct StartBarrier {
    store: ClusterStore,
    /// The topics that start the workflow's runs, with a client of the group that reads them.
    sources: [(GroupClient, Vec<String>); 2],
    /// For each partition, the offset below which no record need wait.
    cleared: PartitionOffsets,
    waits: HashMap<TopicPartition, Wait>,
}

struct Wait {
    /// The end of the waiting partition, up to which this one wait serves every record.
    own_end: i64,
    /// The ends of each source's partitions.
    ends: Vec<PartitionOffsets>,
    unread: i64,
    progressed_at: Instant,
}

impl StartBarrier {
    pub fn new(
        cluster: &Cluster,
        store: &ClusterStore,
        workflow: &str,
        triggers: &Triggers,
    ) -> Result<Self> {
        let starting =
            triggers.topics.iter().filter(|it| it.starts_runs()).map(|it| it.topic.clone());
        let sources = [
            (cluster.group_client(super::GROUP)?, vec![cluster.name(&format!("{workflow}.in"))]),
            (cluster.group_client(&Cluster::triggers_group(workflow))?, starting.collect()),
        ];
        Ok(Self {
            store: store.clone(),
            sources,
            cleared: PartitionOffsets::new(),
            waits: HashMap::new(),
        })
    }

    /// Whether the record at this offset may send its command to a run now.
    pub fn is_open(&mut self, run_id: &str, at: &TopicPartition, offset: i64) -> Result<bool> {
        let is_cleared = self.cleared.get(at).is_some_and(|end| offset < *end);
        if is_cleared || self.store.is_kept_here(run_id) && self.store.local_run(run_id)?.is_some()
        {
            return Ok(true);
        }
        let earlier = self.waits.remove(at).filter(|wait| offset < wait.own_end);
        let mut wait = earlier.map_or_else(|| self.begin_wait(at), Ok)?;
        let unread = self.unread(&wait.ends)?;
        if unread < wait.unread {
            wait.unread = unread;
            wait.progressed_at = Instant::now();
        }
        let is_over = unread == 0 || wait.progressed_at.elapsed() > PATIENCE;
        if is_over {
            self.cleared.insert(at.clone(), wait.own_end);
        } else {
            self.waits.insert(at.clone(), wait);
        }
        // Another node is asked last, since the end of one wait lets many records through.
        Ok(is_over
            || !self.store.is_kept_here(run_id)
                && matches!(self.store.local_run(run_id), Ok(Some(_))))
    }

    fn begin_wait(&self, at: &TopicPartition) -> Result<Wait> {
        let own = metadata::offsets(&self.sources[1].0, [at], Offset::End, REQUEST_TIMEOUT)?;
        let mut ends = Vec::new();
        for (client, topics) in &self.sources {
            // The client is polled because its errors would otherwise pile up.
            while client.poll(Duration::ZERO).is_some() {}
            let mut all = Vec::new();
            for topic in topics.iter().filter(|topic| **topic != at.0) {
                all.extend(metadata::of_topic(client.client(), topic, REQUEST_TIMEOUT)?);
            }
            ends.push(metadata::offsets(client, &all, Offset::End, REQUEST_TIMEOUT)?);
        }
        let own_end = own.get(at).copied().unwrap_or(0);
        Ok(Wait { own_end, ends, unread: i64::MAX, progressed_at: Instant::now() })
    }

    fn unread(&self, ends: &[PartitionOffsets]) -> Result<i64> {
        let mut unread = 0;
        for ((client, _), ends) in self.sources.iter().zip(ends) {
            let committed = client.committed_in(ends.keys(), REQUEST_TIMEOUT)?;
            let left = ends.iter().map(|(it, end)| end - committed.get(it).unwrap_or(&0));
            unread += left.filter(|left| *left > 0).sum::<i64>();
        }
        Ok(unread)
    }
}
