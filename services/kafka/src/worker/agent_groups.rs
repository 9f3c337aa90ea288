//! Keeps a copy of the workers' offsets in each agent's own consumer group, and finds where a
//! worker is to begin in its new partitions.
//!
//! An agent's group is where tools look for its lag. It is also where a consumer outside Belay, or
//! a worker of the first release, has left its offsets, so a worker begins at whichever is later.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use belay_orchestrator::replica::{CommitId, TaskFences};
use rdkafka::{Offset, TopicPartitionList};

use super::mailbox::{Input, Mailbox};
use super::start::{Mark, Start};
use crate::group_offsets::GroupClient;
use crate::metadata::{self, PartitionOffsets, TopicPartition};
use crate::{Cluster, POLL};

/// The consumer group of all Belay's own workers, without the namespace.
pub(super) const GROUP: &str = "workers";
/// The metadata of a copied offset. A copy can be behind, so it says nothing of what has started.
const COPY: &str = "copy";
const COPY_EVERY: Duration = Duration::from_millis(500);
/// The offsets of a group with no members expire, so even those that stand still are copied again.
const COPY_ALL_EVERY: Duration = Duration::from_secs(300);
const TIMEOUT: Duration = Duration::from_secs(3);

pub(super) enum Job {
    LookUp {
        assignment: u64,
        partitions: Vec<TopicPartition>,
    },
    /// These offsets have been committed.
    Copy(PartitionOffsets),
    /// The partitions have gone to other workers.
    Release,
}

/// Does the jobs until their channel closes.
pub(super) fn serve(cluster: &Cluster, jobs: Receiver<Job>, mailbox: &Mailbox) {
    let mut copies = Copies::default();
    let mut look_ups = VecDeque::new();
    let mut copied_at = Instant::now();
    let mut all_copied_at = Instant::now();
    let mut timeout = COPY_EVERY;
    loop {
        match jobs.recv_timeout(std::mem::take(&mut timeout)) {
            Ok(Job::LookUp { assignment, partitions }) => {
                look_ups = [(assignment, partitions)].into()
            }
            Ok(Job::Copy(offsets)) => copies.record(offsets),
            Ok(Job::Release) => {
                look_ups.clear();
                std::mem::take(&mut copies).write(cluster);
            }
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                timeout = look_up_next(cluster, &mut look_ups, &mut copies, mailbox);
                if all_copied_at.elapsed() > COPY_ALL_EVERY {
                    all_copied_at = Instant::now();
                    copies.record(copies.offsets.clone());
                }
                if copied_at.elapsed() > COPY_EVERY {
                    copied_at = Instant::now();
                    copies.write(cluster);
                }
            }
        }
    }
}

/// Does the first look-up, and returns how long to wait before the next. One that fails is split by
/// topic, so that a topic that is gone or has no leader holds up no other.
fn look_up_next(
    cluster: &Cluster,
    look_ups: &mut VecDeque<(u64, Vec<TopicPartition>)>,
    copies: &mut Copies,
    mailbox: &Mailbox,
) -> Duration {
    let Some((assignment, mut partitions)) = look_ups.pop_front() else { return COPY_EVERY };
    partitions.sort();
    match look_up(cluster, &partitions) {
        Ok(starts) => {
            let in_place = starts.iter().filter(|(_, start)| start.is_in_place);
            copies.offsets.extend(in_place.map(|(at, start)| (at.clone(), start.offset)));
            mailbox.post(Input::Starts { assignment, starts });
            Duration::ZERO
        }
        Err(error) => {
            tracing::debug!("the workers' offsets are asked for again: {error:#}");
            look_ups.extend(by_topic(&partitions).map(|it| (assignment, it.to_vec())));
            POLL
        }
    }
}

fn look_up(
    cluster: &Cluster,
    partitions: &[TopicPartition],
) -> Result<Vec<(TopicPartition, Start)>> {
    let workers = cluster.prompt_group_client(GROUP)?;
    let groups = by_topic(partitions).map(|it| Ok((agent_group(cluster, &it[0].0)?, list(it)?)));
    let groups: Vec<_> = groups.collect::<Result<_>>()?;
    let shared = workers.begin_read(list(partitions)?, TIMEOUT);
    let reads = groups.iter().map(|(group, asked)| group.begin_read(asked.clone(), TIMEOUT));
    let mut of_agents = BTreeMap::new();
    for read in Vec::from_iter(reads) {
        of_agents.extend(marks(&read.wait()?));
    }
    let shared = marks(&shared.wait()?);
    let ends = metadata::offsets(&workers, partitions, Offset::End, TIMEOUT)?;
    let start = |at: &TopicPartition| {
        let end = *ends.get(at).with_context(|| format!("{}[{}] has no end", at.0, at.1))?;
        Ok((at.clone(), Start::of(shared.get(at), of_agents.get(at), end)))
    };
    partitions.iter().map(start).collect()
}

/// The latest offsets of this worker's partitions.
#[derive(Default)]
struct Copies {
    offsets: PartitionOffsets,
    /// The topics whose groups lack some of them.
    outdated: BTreeSet<String>,
}

impl Copies {
    fn record(&mut self, offsets: PartitionOffsets) {
        for (at, offset) in offsets {
            self.outdated.insert(at.0.clone());
            self.offsets.insert(at, offset);
        }
    }

    fn write(&mut self, cluster: &Cluster) {
        if let Err(error) = self.try_write(cluster) {
            tracing::debug!("the workers' offsets were not copied: {error:#}");
        }
    }

    fn try_write(&mut self, cluster: &Cluster) -> Result<()> {
        let mut groups = Vec::new();
        for topic in &self.outdated {
            let mut offsets = TopicPartitionList::new();
            let own = self.offsets.range((topic.clone(), 0)..=(topic.clone(), i32::MAX));
            for ((_, partition), offset) in own {
                let mut copy = offsets.add_partition(topic, *partition);
                copy.set_offset(Offset::Offset(*offset))?;
                copy.set_metadata(COPY);
            }
            groups.push((topic.clone(), agent_group(cluster, topic)?, offsets));
        }
        let writes =
            groups.iter().map(|(topic, it, offsets)| (topic, it.begin_write(offsets, TIMEOUT)));
        let mut outcome = Ok(());
        for (topic, write) in Vec::from_iter(writes) {
            outcome = write.wait().map(|_| _ = self.outdated.remove(topic)).and(outcome);
        }
        Ok(outcome?)
    }
}

fn agent_group(cluster: &Cluster, topic: &str) -> Result<GroupClient> {
    let agent = topic.strip_prefix(&cluster.tasks_topic("")).unwrap_or(topic);
    cluster.prompt_group_client(&Cluster::workers_group(agent))
}

fn by_topic(sorted: &[TopicPartition]) -> impl Iterator<Item = &[TopicPartition]> {
    sorted.chunk_by(|one, next| one.0 == next.0)
}

fn list(partitions: &[TopicPartition]) -> Result<TopicPartitionList> {
    Ok(metadata::list(partitions.iter().map(|at| (at, Offset::Invalid)))?)
}

fn marks(committed: &TopicPartitionList) -> BTreeMap<TopicPartition, Mark> {
    let marks = committed.elements().into_iter().filter_map(|it| {
        let Offset::Offset(offset) = it.offset() else { return None };
        let mut words = it.metadata().split(' ');
        let reserved = words.next().filter(|it| *it != COPY).map(|it| it.parse().unwrap_or(0));
        let mut fences = TaskFences::default();
        words.filter_map(CommitId::parse).for_each(|fence| fences.pass(fence));
        Some(((it.topic().to_owned(), it.partition()), Mark { offset, reserved, fences }))
    });
    marks.collect()
}
