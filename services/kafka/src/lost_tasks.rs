//! Resends the tasks that nobody will ever answer: those whose record was never written, was
//! unreadable or was deleted unread, and those whose result was lost with the commands topic.
//!
//! A worker commits a task's offset only once its answer or heartbeat is among the commands. So an
//! attempt is lost if it has no lease, its task is not ahead of the workers' offsets, and the
//! commands that were waiting have not changed that. It is then reported as inherited, through the
//! commands. The owner ignores that for an attempt that has an answer, a lease or a claim by then,
//! so a mistake here cannot start an irreversible step twice. A task that is still on its way is
//! [fenced](crate::task_fences) first.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use belay_orchestrator::Supervisor;
use belay_protocol::{Attempt, Outcome, Report};
use belay_store::{Activity, Store};
use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset};
use tokio::runtime::Handle;

use crate::scan::{OffsetRanges, Scanner};
use crate::{Assignment, Cluster, POLL, REQUEST_TIMEOUT, Sender, metadata};

const SWEEP_EVERY: Duration = Duration::from_secs(3);
/// The pause after a sweep is this many times its duration. A long backlog takes time to read, and
/// sweeps must stay a small share of the work.
const REST_PER_SWEEP: u32 = 30;
const LONGEST_REST: Duration = Duration::from_secs(600);
/// How long an owner is given to commit the commands that it has read.
const COMMIT_TIME: Duration = Duration::from_millis(200);
/// How long the tasks of the latest commits are given to be written or answered, after a takeover.
const SETTLING_TIME: Duration = Duration::from_millis(200);
const RUNS_PER_PAGE: usize = 1024;

struct Sweeper {
    cluster: Cluster,
    store: Arc<Store>,
    assignment: Assignment,
    sender: Sender,
    runtime: Handle,
    /// The attempts that had no lease at the last sweep.
    earlier: BTreeSet<Attempt>,
}

/// Starts a thread that looks for lost tasks in the partitions that this node owns.
pub fn start(
    cluster: &Cluster,
    store: &Arc<Store>,
    assignment: &Assignment,
    sender: &Sender,
    supervisor: &Supervisor,
) -> Result<()> {
    let mut sweeper = Sweeper {
        cluster: cluster.clone(),
        store: store.clone(),
        assignment: assignment.clone(),
        sender: sender.clone(),
        runtime: Handle::current(),
        earlier: BTreeSet::new(),
    };
    let topics = cluster.topics.clone();
    supervisor.spawn("lost tasks", move |supervisor| {
        let mut last_took = Duration::ZERO;
        while !supervisor.is_leaving() {
            let guard = topics.guard();
            let began = Instant::now();
            let swept = sweeper.find().and_then(|missing| {
                let took = began.elapsed();
                let rest = rest_after(took, std::mem::replace(&mut last_took, took));
                sweeper
                    .resend(missing, supervisor)
                    .map(|resent| if resent { Duration::ZERO } else { rest })
            });
            let rest = swept.unwrap_or_else(|error| {
                tracing::debug!("lost tasks are looked for again: {error:#}");
                Duration::ZERO
            });
            let swept_at = Instant::now();
            while !supervisor.is_leaving()
                && (swept_at.elapsed() < SWEEP_EVERY
                    || began.elapsed() < rest && guard.check().is_ok())
            {
                // The owner before may have stopped between a commit and its tasks.
                if sweeper.cluster.has_taken_over.swap(false, Ordering::Relaxed) {
                    sweeper.earlier = sweeper.unleased().unwrap_or_default();
                    supervisor.pause(SETTLING_TIME);
                    break;
                }
                supervisor.pause(POLL);
            }
        }
        Ok(())
    })
}

/// One sweep that a stall has held up says nothing of the backlog, so the shorter of two counts.
fn rest_after(took: Duration, last_took: Duration) -> Duration {
    (took.min(last_took) * REST_PER_SWEEP).min(LONGEST_REST)
}

impl Sweeper {
    /// Finds the attempts whose tasks no worker will read. Most attempts are answered between two
    /// sweeps, so usually the brokers are not asked.
    fn find(&mut self) -> Result<Vec<Attempt>> {
        let unleased = self.unleased()?;
        let earlier = std::mem::replace(&mut self.earlier, unleased);
        self.without_tasks(self.earlier.intersection(&earlier))
    }

    fn without_tasks<'a>(
        &self,
        attempts: impl Iterator<Item = &'a Attempt>,
    ) -> Result<Vec<Attempt>> {
        let mut by_agent = BTreeMap::<_, HashMap<_, _>>::new();
        for attempt in attempts {
            by_agent.entry(&attempt.agent).or_default().insert(attempt.key.as_bytes(), attempt);
        }
        let mut unread = OffsetRanges::new();
        let mut missing = BTreeMap::new();
        for (agent, by_key) in by_agent {
            // Nothing can be resent until the topic exists again.
            let Some(ranges) = self.unread_tasks(agent)? else {
                self.cluster.topics.need(self.cluster.tasks(agent));
                continue;
            };
            unread.extend(ranges.into_iter().filter(|(_, range)| !range.is_empty()));
            missing.insert(self.cluster.tasks_topic(agent), by_key);
        }
        if !unread.is_empty() {
            Scanner::of_committed(&self.cluster)?.read(unread, |task| {
                if let Some(by_key) = missing.get_mut(task.topic()) {
                    by_key.remove(task.key().unwrap_or_default());
                }
            })?;
        }
        Ok(missing.into_values().flat_map(HashMap::into_values).cloned().collect())
    }

    fn unleased(&self) -> Result<BTreeSet<Attempt>> {
        let mut attempts = BTreeSet::new();
        for partition in (0..self.cluster.partitions()).filter(|it| self.assignment.owns(*it)) {
            let mut after = None;
            loop {
                let page = self.store.live_runs(partition, after.as_ref(), RUNS_PER_PAGE)?;
                for ((_, run_id), _) in page.iter().filter(|(_, it)| *it != Activity::Idle) {
                    let run = self.store.local_run(run_id)?;
                    attempts.extend(run.iter().flat_map(|run| run.unleased_attempts()));
                }
                let Some((last, _)) = page.get(RUNS_PER_PAGE - 1) else { break };
                after = Some(last.clone());
            }
        }
        Ok(attempts)
    }

    /// Returns the offsets that an agent's workers have yet to read, or `None` if its topic is
    /// gone.
    fn unread_tasks(&self, agent: &str) -> Result<Option<OffsetRanges>> {
        let workers = self.cluster.prompt_group_client(&Cluster::workers_group(agent))?;
        let topic = self.cluster.tasks_topic(agent);
        let all = metadata::of_topic(workers.client(), &topic, REQUEST_TIMEOUT)?;
        let committed = workers.committed_in(&all, REQUEST_TIMEOUT)?;
        let starts = metadata::offsets(&workers, &all, Offset::Beginning, REQUEST_TIMEOUT)?;
        let ends = metadata::offsets(&workers, starts.keys(), Offset::End, REQUEST_TIMEOUT)?;
        let mut ranges: OffsetRanges =
            ends.into_iter().map(|(at, end)| (at.clone(), starts[&at]..end)).collect();
        for (topic_partition, range) in &mut ranges {
            // When the committed offset is outside the topic, the workers restart from its
            // beginning.
            let within =
                committed.get(topic_partition).filter(|at| (range.start..=range.end).contains(at));
            range.start = within.copied().unwrap_or(range.start);
        }
        Ok((!all.is_empty()).then_some(ranges))
    }

    /// Resends the attempts that are still unanswered, and returns whether there were any.
    fn resend(&self, mut missing: Vec<Attempt>, supervisor: &Supervisor) -> Result<bool> {
        if missing.is_empty() {
            return Ok(false);
        }
        let caught_up = self.partitions_past_waiting_commands(supervisor)?;
        let unleased = self.unleased()?;
        missing.retain(|attempt| {
            unleased.contains(attempt)
                && caught_up.contains(&self.cluster.partition_of(&attempt.run_id))
        });
        self.fence(&missing)?;
        // A task may have been written just before its fence.
        let missing = self.without_tasks(missing.iter())?;
        let Some(first) = missing.first() else { return Ok(false) };
        tracing::warn!(
            "{} tasks, or their answers, are no longer in Kafka, and are sent again; one is on {}",
            missing.len(),
            self.cluster.tasks_topic(&first.agent)
        );
        metrics::counter!("belay_tasks_resent_total").increment(missing.len() as u64);
        let send = async {
            let mut acks = Vec::new();
            for attempt in missing {
                acks.push(self.sender.send(Report::new(attempt, Outcome::Inherited).into()).await?);
            }
            futures_util::future::try_join_all(acks).await
        };
        self.runtime.block_on(supervisor.stop_token().run_until_cancelled(send)).transpose()?;
        Ok(true)
    }

    /// Keeps the tasks of these attempts from starting, should they still come.
    fn fence(&self, attempts: &[Attempt]) -> Result<()> {
        let cluster = &self.cluster;
        let unfenced = attempts.iter().filter(|it| !cluster.external_agents.contains(&it.agent));
        let senders = unfenced.map(|it| (&it.agent, cluster.partition_of(&it.run_id)));
        for (agent, partition) in BTreeSet::from_iter(senders) {
            let position = self.store.position(partition)?.context("the partition has moved")?;
            cluster.fence_tasks(agent, cluster.commit_id(partition, position.offset))?;
        }
        Ok(())
    }

    /// Waits a while for the owners to handle the commands that exist now, and returns the
    /// partitions where they have.
    fn partitions_past_waiting_commands(&self, supervisor: &Supervisor) -> Result<Vec<u16>> {
        let positions = self.cluster.prompt_group_client("positions")?;
        let commands = self.cluster.name("commands");
        let mut mine = metadata::of_topic(positions.client(), &commands, REQUEST_TIMEOUT)?;
        mine.retain(|(_, partition)| self.assignment.owns(*partition as u16));
        let ends = metadata::offsets(&positions, &mine, Offset::End, REQUEST_TIMEOUT)?;
        let began = Instant::now();
        loop {
            let read = positions.committed_in(&mine, REQUEST_TIMEOUT)?;
            let mut past = Vec::new();
            for (topic_partition, end) in &ends {
                let partition = topic_partition.1 as u16;
                let logged = self.store.position(partition)?.map_or(0, |at| at.next_command);
                if logged.max(read.get(topic_partition).copied().unwrap_or(0)) >= *end {
                    past.push(partition);
                }
            }
            supervisor.pause(COMMIT_TIME);
            if past.len() == ends.len() || began.elapsed() > SWEEP_EVERY || supervisor.is_leaving()
            {
                return Ok(past);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slow_sweeps_in_a_row_earn_a_long_rest() {
        let rest = |took, last| rest_after(Duration::from_secs(took), Duration::from_secs(last));
        assert_eq!([rest(4, 0), rest(4, 5), rest(60, 60)].map(|it| it.as_secs()), [0, 120, 600]);
    }
}
