//! Commits a worker's progress and reservations to the workers' group; see [`super::ledger`].

use std::collections::HashMap;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use belay_orchestrator::replica::TaskFences;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::agent_groups::Job;
use super::ledger::{PartitionProgress, START_WITHIN, SharedLedger};
use super::start::Start;
use crate::group::Member;
use crate::lock;
use crate::metadata::TopicPartition;

/// How many offsets are reserved at a time. Each reservation costs a round trip, and each crash
/// costs this many reports.
const RESERVATION: i64 = 512;
/// How recent a commit must be for a task to start. A commit proves that this worker is still a
/// member of the group.
const CONFIRM_WITHIN: Duration = Duration::from_secs(1);
const HAND_OVER_TIME: Duration = Duration::from_secs(2);

pub(super) struct OffsetCommitter {
    /// Each agent's ledger, by its topic.
    ledgers: HashMap<String, SharedLedger>,
    jobs: mpsc::Sender<Job>,
    /// When the latest commit that the group accepted began.
    confirmed_at: Mutex<Option<Instant>>,
}

/// An offset to commit, with its reservation and the fences that have been passed.
struct Mark<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    reserved: i64,
    fences: TaskFences,
}

impl OffsetCommitter {
    pub fn new(ledgers: HashMap<String, SharedLedger>, jobs: mpsc::Sender<Job>) -> Self {
        ledgers.values().for_each(|ledger| ledger.lock().tracks.clear());
        Self { ledgers, jobs, confirmed_at: Mutex::default() }
    }

    pub fn take_over(&self, starts: Vec<(TopicPartition, Start)>) {
        for ((topic, partition), start) in starts {
            if let Some(ledger) = self.ledgers.get(&topic) {
                ledger.lock().tracks.insert(partition, PartitionProgress::from(start));
            }
        }
    }

    /// Reserves a task's offset, and returns the deadline for starting it, or `None` if it may not
    /// start.
    pub fn reserve(
        &self,
        member: &Member,
        topic: &str,
        (partition, offset): (i32, i64),
    ) -> Option<Instant> {
        let mut ledger = self.ledgers.get(topic)?.lock();
        let track = ledger.tracks.get_mut(&partition)?;
        track.is_active = true;
        if offset >= track.reserved || self.confirmed_within(CONFIRM_WITHIN).is_none() {
            let reserved = track.inherited_below.max(offset + RESERVATION);
            let mark = Mark {
                topic,
                partition,
                offset: track.committable().min(offset),
                reserved,
                fences: track.fences.clone(),
            };
            drop(ledger);
            self.commit(member, &[mark])?;
        }
        Some(self.confirmed_within(CONFIRM_WITHIN)? + START_WITHIN)
    }

    /// Commits the progress and renews the reservations, so that a busy worker seldom waits for
    /// one. If it `stays_ready`, it commits often enough for that even with no progress.
    pub fn commit_progress(&self, member: &Member, stays_ready: bool) {
        let mut must_confirm = stays_ready && self.confirmed_within(CONFIRM_WITHIN / 2).is_none();
        let mut marks = Vec::new();
        for (topic, ledger) in &self.ledgers {
            for (&partition, track) in &ledger.lock().tracks {
                let offset = track.committable();
                if track.committed != Some(offset) || std::mem::take(&mut must_confirm) {
                    let ahead = if track.is_active { track.next + RESERVATION } else { 0 };
                    let reserved = track.reserved.max(track.inherited_below).max(ahead);
                    marks.push(Mark {
                        topic,
                        partition,
                        offset,
                        reserved,
                        fences: track.fences.clone(),
                    });
                }
            }
        }
        self.commit(member, &marks);
    }

    /// Puts every task under a lease, so that it can continue here while the partitions are
    /// assigned anew.
    pub fn hand_over(&self, member: &Member) {
        let began = Instant::now();
        self.ledgers.values().for_each(|ledger| ledger.lock().make_heartbeats_due(began));
        let mut marks = Vec::new();
        for (topic, ledger) in &self.ledgers {
            ledger.wait_until(began + HAND_OVER_TIME, |ledger| {
                ledger.tracks.values().all(PartitionProgress::is_settled)
            });
            let tracks = std::mem::take(&mut ledger.lock().tracks).into_iter();
            // No later task was started here, so the rest of the reservation is released.
            marks.extend(tracks.filter(|(_, it)| it.is_active && it.is_settled()).map(
                |(partition, it)| Mark {
                    topic,
                    partition,
                    offset: it.next,
                    reserved: it.inherited_below,
                    fences: it.fences,
                },
            ));
        }
        if !member.assignment_lost() {
            self.commit(member, &marks);
        }
        let _ = self.jobs.send(Job::Release);
    }

    fn confirmed_within(&self, time: Duration) -> Option<Instant> {
        lock(&self.confirmed_at).filter(|at| at.elapsed() < time)
    }

    fn commit(&self, member: &Member, marks: &[Mark]) -> Option<()> {
        marks.first()?;
        let began = Instant::now();
        let mut offsets = TopicPartitionList::with_capacity(marks.len());
        for mark in marks {
            let mut element = offsets.add_partition(mark.topic, mark.partition);
            let fences = mark.fences.iter().map(|fence| format!(" {fence}"));
            element.set_metadata(mark.reserved.to_string() + &fences.collect::<String>());
            element.set_offset(Offset::Offset(mark.offset)).ok()?;
        }
        let committed = member.commit(&offsets, CommitMode::Sync);
        committed.map_err(|error| tracing::debug!("offsets were not committed: {error}")).ok()?;
        *lock(&self.confirmed_at) = Some(began);
        let moved = marks.iter().filter(|mark| {
            let mut ledger = self.ledgers[mark.topic].lock();
            ledger.tracks.get_mut(&mark.partition).is_none_or(|track| {
                track.reserved = mark.reserved;
                track.committed.replace(mark.offset) != Some(mark.offset)
            })
        });
        let moved = moved.map(|mark| ((mark.topic.to_owned(), mark.partition), mark.offset));
        let _ = self.jobs.send(Job::Copy(moved.collect()));
        Some(())
    }
}
