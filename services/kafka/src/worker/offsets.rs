//! Commits a worker's progress and reservations to its consumer group; see [`super::ledger`].

use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::ledger::{PartitionProgress, START_WITHIN, SharedLedger};
use crate::REQUEST_TIMEOUT;
use crate::group::Member;

/// How many offsets are reserved at a time. Each reservation costs a round trip, and each crash
/// costs this many reports.
const RESERVATION: i64 = 512;
/// How recent a commit must be for a task to start. A commit proves that this worker is still a
/// member of the group.
const CONFIRM_WITHIN: Duration = Duration::from_secs(1);
const HAND_OVER_TIME: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct OffsetCommitter {
    pub topic: String,
    pub ledger: SharedLedger,
}

impl OffsetCommitter {
    pub fn take_over(&self, member: &Member, partitions: TopicPartitionList) -> Result<()> {
        for committed in member.committed_offsets(partitions, REQUEST_TIMEOUT)?.elements() {
            committed.error()?;
            let mut track = PartitionProgress::default();
            let (offset, reserved) = match committed.offset() {
                Offset::Offset(offset) => (offset, committed.metadata().parse().unwrap_or(0)),
                // The group's offsets have expired or were deleted, so any task may have run.
                _ => (0, i64::MAX),
            };
            if offset < reserved {
                let (_, end) =
                    member.fetch_watermarks(&self.topic, committed.partition(), REQUEST_TIMEOUT)?;
                track.inherited_below = reserved.min(end);
            }
            self.ledger.lock().tracks.insert(committed.partition(), track);
        }
        Ok(())
    }

    /// Reserves a task's offset, and returns the deadline for starting it, or `None` if it may not
    /// start.
    pub fn reserve(&self, member: &Member, partition: i32, offset: i64) -> Option<Instant> {
        let ledger = self.ledger.lock();
        let track = ledger.tracks.get(&partition)?;
        let confirmed_at = ledger.confirmed_at.filter(|at| at.elapsed() < CONFIRM_WITHIN);
        if let Some(confirmed_at) = confirmed_at.filter(|_| offset < track.reserved) {
            return Some(confirmed_at + START_WITHIN);
        }
        let position = track.committable().unwrap_or(offset);
        let reserved = track.inherited_below.max(offset + RESERVATION);
        drop(ledger);
        let confirmed_at = self.commit(member, [(partition, position, reserved)])?;
        self.ledger.lock().tracks.get_mut(&partition)?.reserved = reserved;
        (confirmed_at.elapsed() < CONFIRM_WITHIN).then_some(confirmed_at + START_WITHIN)
    }

    /// Commits the progress and renews the reservations, so that a busy worker seldom waits for
    /// one.
    pub fn commit_progress(&self, member: &Member) {
        let progress: Vec<_> = (self.ledger.lock().tracks.iter_mut())
            .filter_map(|(partition, track)| {
                let reserved = track.reserved.max(track.next? + RESERVATION);
                Some((*partition, track.take_progress()?, reserved))
            })
            .collect();
        if self.commit(member, progress.iter().copied()).is_some() {
            let tracks = &mut self.ledger.lock().tracks;
            for (partition, _, reserved) in progress {
                tracks.entry(partition).and_modify(|track| track.reserved = reserved);
            }
        }
    }

    /// Puts every task under a lease, so that it can continue here while its partition is
    /// reassigned.
    pub fn hand_over(&self, member: &Member, partitions: &TopicPartitionList) {
        let numbers: Vec<_> =
            partitions.elements().iter().map(|element| element.partition()).collect();
        self.ledger.lock().make_heartbeats_due(Instant::now());
        let is_settled = self.ledger.wait_until(HAND_OVER_TIME, |ledger| {
            numbers
                .iter()
                .filter_map(|number| ledger.tracks.get(number))
                .all(PartitionProgress::is_settled)
        });
        let final_offsets: Vec<_> = (numbers.into_iter())
            .filter_map(|number| {
                let track = self.ledger.lock().tracks.remove(&number)?;
                // No later task was started here, so the rest of the reservation is released.
                Some((number, track.next?, track.inherited_below))
            })
            .collect();
        if is_settled && !member.assignment_lost() {
            self.commit(member, final_offsets);
        }
    }

    /// Commits each partition's offset with its reservation. On success, returns when the commit
    /// began.
    fn commit(
        &self,
        member: &Member,
        marks: impl IntoIterator<Item = (i32, i64, i64)>,
    ) -> Option<Instant> {
        let mut offsets = TopicPartitionList::new();
        let began = Instant::now();
        for (partition, offset, reserved) in marks {
            let mut element = offsets.add_partition(&self.topic, partition);
            element.set_metadata(reserved.to_string());
            element.set_offset(Offset::Offset(offset)).ok()?;
        }
        if offsets.count() == 0 {
            return None;
        }
        let committed = member.commit(&offsets, CommitMode::Sync);
        committed
            .map_err(|error| tracing::debug!(self.topic, "offsets were not committed: {error}"))
            .ok()?;
        Some(*self.ledger.lock().confirmed_at.insert(began))
    }
}
