//! Tracks which tasks of one agent this worker holds, and how far each partition may be committed.
//!
//! No task is dropped. Its offset stays uncommitted until the orchestrator is sure to receive
//! either its result or a heartbeat, after which a lease covers it.
//!
//! No finished task runs again. Before starting one, the worker commits a *reservation*, an offset
//! below which it may have started tasks. Its successor runs none of those. It reports them as
//! inherited, and the orchestrator, which knows which ones finished, sends the rest again.
//!
//! A worker that was frozen or cut off does not run what it still holds. It starts a task only
//! while it is sure that neither its group membership nor its lease can have expired.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use belay_orchestrator::LEASE_MS;
use belay_orchestrator::replica::TaskFences;
use belay_protocol::Attempt;

use super::start::Start;

/// The delay before a task's first heartbeat. Tasks that finish sooner never need a lease.
const FIRST_HEARTBEAT_AFTER: Duration = Duration::from_secs(1);
const HEARTBEAT_EVERY: Duration = Duration::from_millis(LEASE_MS as u64 / 6);
/// How long after the latest commit or heartbeat a task may start. This is well inside both a lease
/// and a group's session timeout.
pub(super) const START_WITHIN: Duration = Duration::from_millis(LEASE_MS as u64 * 2 / 3);

#[derive(Clone, Default)]
pub(super) struct SharedLedger(Arc<Mutex<Ledger>>);

#[derive(Default)]
pub(super) struct Ledger {
    held: HashMap<Attempt, Held>,
    unfinished: usize,
    pub tracks: HashMap<i32, PartitionProgress>,
    /// The thread to unpark at the next change.
    waiter: Option<Thread>,
}

struct Held {
    /// The task's partition and offset, until the offset may be committed.
    origin: Option<(i32, i64)>,
    heartbeat_at: Instant,
    start_by: Instant,
    has_reported: bool,
    is_finished: bool,
}

/// The offsets of one partition that is assigned to this worker.
#[derive(Default)]
pub(super) struct PartitionProgress {
    open: BTreeSet<i64>,
    /// The offset after the last task read.
    pub next: i64,
    pub committed: Option<i64>,
    pub reserved: i64,
    pub inherited_below: i64,
    /// Where the consumer must go if its first record is earlier, as it knows only one group.
    pub seek_to: Option<i64>,
    /// Whether a task has come from this partition, so that more are worth reserving.
    pub is_active: bool,
    pub fences: TaskFences,
}

impl From<Start> for PartitionProgress {
    fn from(Start { offset, inherited_below, is_in_place, fences }: Start) -> Self {
        let committed = is_in_place.then_some(offset);
        Self {
            next: offset,
            committed,
            inherited_below,
            seek_to: Some(offset),
            fences,
            ..Self::default()
        }
    }
}

impl PartitionProgress {
    pub fn committable(&self) -> i64 {
        self.open.first().copied().unwrap_or(self.next)
    }

    pub fn is_settled(&self) -> bool {
        self.open.is_empty()
    }
}

impl Ledger {
    pub fn attempts(&self) -> Vec<Attempt> {
        self.held.keys().cloned().collect()
    }

    pub fn start_by(&self, attempt: &Attempt) -> Option<Instant> {
        self.held.get(attempt).map(|held| held.start_by)
    }

    /// Moves past a record, and returns whether an earlier worker may have started its task.
    pub fn pass(&mut self, partition: i32, offset: i64) -> bool {
        let track = self.tracks.entry(partition).or_default();
        track.next = offset + 1;
        offset < track.inherited_below
    }

    /// Starts tracking an attempt. Returns false if it is held already, as when its partition was
    /// revoked and assigned again.
    pub fn hold(
        &mut self,
        attempt: &Attempt,
        at: (i32, i64),
        now: Instant,
        start_by: Instant,
    ) -> bool {
        let is_new = self.keep_open(attempt, at);
        if is_new {
            self.insert(attempt, Some(at), now + FIRST_HEARTBEAT_AFTER, start_by);
        }
        is_new
    }

    /// Starts tracking an attempt that another worker has put under a lease for this one. Returns
    /// false if it is held already.
    pub fn hold_leased(&mut self, attempt: &Attempt, now: Instant, start_by: Instant) -> bool {
        let is_new = !self.held.contains_key(attempt);
        if is_new {
            self.insert(attempt, None, now, start_by);
        }
        is_new
    }

    /// Keeps a task's offset from being committed. Returns false if its attempt is held already, in
    /// which case the next heartbeat closes the offset.
    pub fn keep_open(&mut self, attempt: &Attempt, at: (i32, i64)) -> bool {
        self.tracks.entry(at.0).or_default().open.insert(at.1);
        let Some(held) = self.held.get_mut(attempt) else { return true };
        held.origin = Some(at);
        held.heartbeat_at = held.heartbeat_at.min(Instant::now());
        false
    }

    /// Lets an offset be committed.
    pub fn close(&mut self, (partition, offset): (i32, i64)) {
        self.tracks.get_mut(&partition).map(|track| track.open.remove(&offset));
    }

    fn insert(
        &mut self,
        attempt: &Attempt,
        origin: Option<(i32, i64)>,
        heartbeat_at: Instant,
        start_by: Instant,
    ) {
        let held = Held { origin, heartbeat_at, start_by, has_reported: false, is_finished: false };
        self.held.insert(attempt.clone(), held);
        self.unfinished += 1;
    }

    /// Records that a report is being sent, and returns whether it is the attempt's first.
    pub fn reported(&mut self, attempt: &Attempt, is_final: bool) -> bool {
        if is_final {
            self.finished(attempt);
        }
        self.held
            .get_mut(attempt)
            .is_some_and(|held| !std::mem::replace(&mut held.has_reported, true))
    }

    fn finished(&mut self, attempt: &Attempt) {
        if let Some(held) = self.held.get_mut(attempt).filter(|held| !held.is_finished) {
            held.is_finished = true;
            self.unfinished -= 1;
        }
    }

    pub fn answer_acknowledged(&mut self, attempt: &Attempt) {
        self.release_offset(attempt);
        self.finished(attempt);
        self.held.remove(attempt);
    }

    /// Extends the deadline for starting the attempt. A late acknowledgement does not, since the
    /// lease may have expired before it.
    pub fn heartbeat_acknowledged(&mut self, attempt: &Attempt, sent_at: Instant, now: Instant) {
        self.release_offset(attempt);
        if let Some(held) = self.held.get_mut(attempt).filter(|held| now < held.start_by) {
            held.start_by = held.start_by.max(sent_at + START_WITHIN);
        }
    }

    fn release_offset(&mut self, attempt: &Attempt) {
        if let Some(at) = self.held.get_mut(attempt).and_then(|held| held.origin.take()) {
            self.close(at);
        }
    }

    pub fn make_heartbeats_due(&mut self, now: Instant) {
        self.held.values_mut().for_each(|held| held.heartbeat_at = now);
    }

    /// Returns the attempts whose heartbeat is due, and schedules their next one.
    pub fn take_heartbeats(&mut self, now: Instant) -> Vec<Attempt> {
        let due =
            self.held.iter_mut().filter(|(_, held)| !held.is_finished && held.heartbeat_at <= now);
        due.map(|(attempt, held)| {
            held.heartbeat_at = now + HEARTBEAT_EVERY;
            attempt.clone()
        })
        .collect()
    }
}

impl SharedLedger {
    pub fn lock(&self) -> MutexGuard<'_, Ledger> {
        crate::lock(&self.0)
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.lock();
        let outcome = change(&mut ledger);
        let waiter = ledger.waiter.take();
        drop(ledger);
        waiter.iter().for_each(Thread::unpark);
        outcome
    }

    /// Returns how many of the slots are free. If more are `wanted`, the next
    /// change unparks the calling thread.
    pub fn free_slots(&self, slots: usize, wanted: usize) -> usize {
        let mut ledger = self.lock();
        let free = slots.saturating_sub(ledger.unfinished);
        ledger.waiter = (wanted > free).then(thread::current);
        free
    }

    /// Waits until a condition holds, or the deadline passes.
    pub fn wait_until(&self, deadline: Instant, condition: impl Fn(&Ledger) -> bool) {
        while let Some(time_left) = deadline.checked_duration_since(Instant::now()) {
            let mut ledger = self.lock();
            if condition(&ledger) {
                return;
            }
            ledger.waiter = Some(thread::current());
            drop(ledger);
            thread::park_timeout(time_left);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(number: u32) -> Attempt {
        Attempt { run_id: "w:1".into(), key: "k".into(), agent: "a".into(), number }
    }

    #[test]
    fn an_offset_is_committable_only_after_an_acknowledged_answer_or_heartbeat() {
        let mut ledger = Ledger::default();
        let start = Instant::now();
        for offset in [5, 6] {
            ledger.pass(0, offset.into());
            assert!(ledger.hold(&attempt(offset), (0, offset.into()), start, start));
        }

        ledger.answer_acknowledged(&attempt(6));
        assert_eq!(ledger.take_heartbeats(start), []);
        assert_eq!(ledger.take_heartbeats(start + FIRST_HEARTBEAT_AFTER), [attempt(5)]);
        assert_eq!(ledger.tracks[&0].committable(), 5);

        ledger.heartbeat_acknowledged(&attempt(5), start, start);
        assert_eq!((ledger.tracks[&0].committable(), ledger.unfinished), (7, 1));
    }

    #[test]
    fn only_an_unbroken_chain_of_heartbeats_lets_a_task_start_later() {
        let mut ledger = Ledger::default();
        let start = Instant::now();
        ledger.hold(&attempt(1), (0, 0), start, start + START_WITHIN);
        for sent_at in [start + HEARTBEAT_EVERY, start + HEARTBEAT_EVERY + START_WITHIN] {
            ledger.heartbeat_acknowledged(&attempt(1), sent_at, sent_at);
            assert_eq!(ledger.start_by(&attempt(1)), Some(start + HEARTBEAT_EVERY + START_WITHIN));
        }
    }
}
