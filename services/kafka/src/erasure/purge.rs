//! Trims the queues once an erasure's runs are gone from the log.
//!
//! Invariant: no record of another run is deleted before it has been read.

use std::time::Duration;

use anyhow::{Result, ensure};
use belay_orchestrator::replica::records::read_versioned;
use belay_protocol::Task;
use belay_spec::{Catalog, Plan};
use rdkafka::{Message, Offset};

use super::announcements;
use crate::metadata::{self, PartitionOffsets};
use crate::scan::Scanner;
use crate::torn::intake::is_any_aborted;
use crate::{Cluster, deltas, offload, peers, queues};

/// The topics that are trimmed to their end, since their records are read at once or not at all.
const FLEETING: [&str; 3] = ["controls", deltas::TOPIC, peers::TOPIC];
/// How long readers are given for those records.
const READING_TIME: Duration = Duration::from_secs(1);
/// How long a writer is given to send the pointer to the parts that it has written.
const POINTING_TIME: Duration = Duration::from_secs(10);

/// A purge of the queues, up to where they ended when it began. All its methods block.
pub struct QueuePurge {
    cluster: Cluster,
    ends: PartitionOffsets,
}

fn has_subject(plan: &Plan) -> bool {
    plan.workflows.values().any(|workflow| workflow.subject.is_some())
}

impl Cluster {
    /// Records whether any of the project's workflows has a `subject`.
    pub fn note_subjects(&mut self, catalog: &Catalog) {
        self.has_subjects = catalog.plans.values().any(|plan| has_subject(plan));
    }
}

impl QueuePurge {
    /// Notes where the queues end. Before the purge goes on, each partition's owner must have
    /// answered a command that was sent after this.
    pub fn begin(cluster: &Cluster, catalog: &Catalog) -> Result<Self> {
        cluster.destroy_first_key()?;
        let plans = catalog.plans.values().filter(|plan| has_subject(plan));
        let topics: Vec<_> =
            plans.map(|it| cluster.name(&format!("{}.in", it.workflow()))).collect();
        let mut ends = PartitionOffsets::new();
        for input in queues::read_inputs(cluster, |topic| topics.iter().any(|it| it == topic))? {
            let topic = &input.at.0;
            let is_torn = is_any_aborted(cluster, &input.metadata.wrote)?;
            ensure!(!is_torn, "some inputs of {topic} are still to be read again");
            ends.insert(input.at, input.offset);
        }

        let scanner = Scanner::of_all(cluster)?;
        let mut ranges = |topic: &str| {
            let mut partitions = scanner.partitions_of(&cluster.name(topic))?;
            if topic == peers::TOPIC && partitions.len() > 1 {
                // The first has only the members' statuses, which a new member reads back.
                partitions.retain(|(_, partition)| *partition > 0);
            }
            let ranges = scanner.until_the_end(scanner.offsets(&partitions, Offset::Beginning)?)?;
            let used = ranges.into_iter().filter(|(_, range)| !range.is_empty());
            let used: Vec<_> = used.map(|(at, range)| (at, range.end)).collect();
            ends.extend(used.iter().cloned());
            anyhow::Ok(!used.is_empty())
        };
        let mut pause = Duration::ZERO;
        for topic in FLEETING {
            if ranges(topic)? {
                pause = READING_TIME;
            }
        }
        if ranges(offload::TOPIC)? {
            pause = POINTING_TIME;
        }
        std::thread::sleep(pause);
        ranges("commands")?;
        Ok(Self { cluster: cluster.clone(), ends })
    }

    /// Deletes what has been read, and the subject's records on `escalations` and `rejected`.
    pub fn trim(&self, catalog: &Catalog, subject_hash: &str, channels: &[String]) -> Result<()> {
        let parts = self.cluster.name(offload::TOPIC);
        let mut read = self.ends.clone();
        read.retain(|(topic, _), _| *topic != parts);
        self.cluster.delete_before(&read)?;
        announcements::erase(&self.cluster, catalog, subject_hash, channels)
    }

    /// Deletes the tasks that have been taken or are of erased runs. If other tasks are in the way,
    /// it returns their topic, and is to be called again.
    pub fn trim_tasks(&self) -> Result<Option<String>> {
        let cluster = &self.cluster;
        let parts_topic = cluster.name(offload::TOPIC);
        let mut before = queues::tasks_taken(cluster)?;
        let scanner = Scanner::of_committed(cluster)?;
        let waiting = scanner.until_the_end(before.clone())?;
        let mut records = Vec::new();
        scanner.read(waiting, |record| records.push(record.detach()))?;

        let mut held_up_in = None;
        let mut has_other = std::collections::HashSet::new();
        for record in records {
            let at = metadata::of_record(&record);
            let payload = record.payload().unwrap_or_default();
            // The workers must read a fence, as they must another run's task.
            if crate::task_fences::read(payload).is_some() {
                has_other.insert(at);
                continue;
            }
            let whole = cluster.resolve_offloaded(payload)?;
            let task = whole.map(|it| read_versioned::<Task>(&it, String::new)).transpose()?;
            let is_wanted = task.flatten().is_some_and(|it| !cluster.is_erased(&it.attempt.run_id));
            let needs_old_parts = offload::parts_of(payload).is_some_and(|parts| {
                self.ends.get(&(parts_topic.clone(), parts.partition.into())) > Some(&parts.offset)
            });
            if if is_wanted { needs_old_parts } else { has_other.contains(&at) } {
                held_up_in = Some(at.0.clone());
            }
            if is_wanted {
                has_other.insert(at);
            } else if !has_other.contains(&at) {
                before.insert(at, record.offset() + 1);
            }
        }
        if held_up_in.is_none() {
            before.extend(self.ends.clone().into_iter().filter(|(at, _)| at.0 == parts_topic));
        }
        cluster.delete_before(&before)?;
        Ok(held_up_in)
    }
}
