//! Leases, which limit how long a worker may hold an attempt without a heartbeat.
//!
//! A lease expires in two halves, and each half ends only once everything that was sent before has
//! been read. So the second half begins when the log has just been seen to work. Neither an outage
//! of the log, a backlog nor a jump of the clock can take a lease from a live worker.
//!
//! Deadlines are not logged, because heartbeats would swell the history, and a new owner can count
//! each lease from the last commit of the owner before.

use std::collections::BTreeMap;

use belay_protocol::{Attempt, Millis, Outcome, Report};

/// How long a worker may be silent before its attempt counts as lost.
pub const LEASE_MS: Millis = 6_000;
const HALF_MS: Millis = LEASE_MS / 2;
const SWEEP_EVERY_MS: Millis = 200;

#[derive(Default)]
pub(crate) struct Leases {
    leases: BTreeMap<Attempt, Lease>,
    swept_at_ms: Millis,
    /// By when the message being handled had been sent. If that is unknown, it counts as new.
    pub sent_by_ms: Option<Millis>,
}

struct Lease {
    /// When the present half of the lease ends. The next sweep sets it, since asking the log can
    /// take a long time.
    deadline: Millis,
    /// Whether the first half has ended without a heartbeat.
    is_suspect: bool,
}

impl Leases {
    pub fn renew(&mut self, attempt: Attempt) {
        let deadline = self.sent_by_ms.map_or(Millis::MAX, |at_ms| at_ms + HALF_MS);
        self.leases.insert(attempt, Lease { deadline, is_suspect: false });
    }

    /// Has the first half of every lease begin at this time, since when no heartbeat was taken.
    pub fn backdate(&mut self, since_ms: Millis) {
        for lease in self.leases.values_mut() {
            lease.deadline = lease.deadline.min(since_ms + HALF_MS);
        }
    }

    pub fn end(&mut self, report: &Report) {
        // These outcomes can come from a worker that never held the lease.
        if !matches!(report.outcome, Outcome::Inherited | Outcome::Withdrawn { .. }) {
            self.leases.remove(&report.attempt);
        }
    }

    /// Whether any lease is past its deadline. It checks only a few times a second.
    pub fn any_overdue(&mut self, now_ms: Millis) -> bool {
        if (now_ms - self.swept_at_ms).abs() < SWEEP_EVERY_MS {
            return false;
        }
        self.swept_at_ms = now_ms;
        for lease in self.leases.values_mut() {
            lease.deadline = lease.deadline.min(now_ms + HALF_MS);
        }
        self.leases.values().any(|lease| lease.deadline <= now_ms)
    }

    /// Advances the leases that were overdue at `by_ms`, and returns a report for each that
    /// expired.
    pub fn expire(&mut self, by_ms: Millis) -> Vec<Report> {
        let mut lost = Vec::new();
        self.leases.retain(|attempt, lease| {
            let second_half = Lease { deadline: Millis::MAX, is_suspect: true };
            let is_lost =
                lease.deadline <= by_ms && std::mem::replace(lease, second_half).is_suspect;
            if is_lost {
                lost.push(Report::new(attempt.clone(), Outcome::LeaseExpired));
            }
            !is_lost
        });
        lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_outlasts_an_outage_or_a_jump_of_the_clock_but_not_silence() {
        let attempt =
            Attempt { run_id: "w:1".into(), key: "k".into(), agent: "a".into(), number: 1 };
        let mut leases = Leases::default();
        leases.renew(attempt);
        let mut lost_at = |now_ms| leases.any_overdue(now_ms) && !leases.expire(now_ms).is_empty();
        let times = [1000, 900_000, 901_000, 901_000 + HALF_MS - 500, 901_000 + HALF_MS];
        assert_eq!(times.map(&mut lost_at), [false, false, false, false, true]);
    }

    #[test]
    fn an_inherited_lease_keeps_its_second_half_however_long_the_takeover_was() {
        let attempt =
            Attempt { run_id: "w:1".into(), key: "k".into(), agent: "a".into(), number: 1 };
        let mut leases = Leases::default();
        leases.renew(attempt);
        leases.backdate(0);
        let mut lost_at = |now_ms| leases.any_overdue(now_ms) && !leases.expire(now_ms).is_empty();
        let times = [60_000, 60_200, 60_200 + HALF_MS - 500, 60_200 + HALF_MS];
        assert_eq!(times.map(&mut lost_at), [false, false, false, true]);
    }
}
