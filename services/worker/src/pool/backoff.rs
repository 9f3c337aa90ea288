//! How soon to start another process after one has failed.

use std::time::Duration;

use tokio::time::Instant;

/// After this many failed starts in a row, the calls that wait are failed too.
const MAX_FAILED_STARTS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_AFTER_FAILED_START: Duration = Duration::from_secs(2);
/// This pause is short, since one bad input after another is no reason to keep good ones waiting.
const LONGEST_AFTER_CRASH: Duration = Duration::from_millis(400);

/// A pool's recent failures, and the pause that follows from them.
#[derive(Default)]
pub(super) struct RestartBackoff {
    failed_starts: u32,
    crashes: u32,
    has_answered_since_failed_start: bool,
    not_before: Option<Instant>,
}

impl RestartBackoff {
    pub fn not_before(&self) -> Option<Instant> {
        self.not_before
    }

    /// Whether the agent is taken to be unable to start.
    pub fn fails_to_start(&self) -> bool {
        self.failed_starts >= MAX_FAILED_STARTS
    }

    /// Whether it was taken to be unable to start, and no process of its has answered since.
    pub fn has_not_worked_since(&self) -> bool {
        self.fails_to_start() && !self.has_answered_since_failed_start
    }

    pub fn started(&mut self) {
        self.failed_starts = 0;
    }

    pub fn answered(&mut self) {
        self.crashes = 0;
        self.has_answered_since_failed_start = true;
    }

    pub fn crashed(&mut self, now: Instant) {
        self.not_before = Some(now + pause(self.crashes, LONGEST_AFTER_CRASH));
        self.crashes = self.crashes.saturating_add(1);
    }

    /// Returns whether the agent is now taken to be unable to start.
    pub fn failed_to_start(&mut self, now: Instant) -> bool {
        self.not_before = Some(now + pause(self.failed_starts, LONGEST_AFTER_FAILED_START));
        self.failed_starts = self.failed_starts.saturating_add(1);
        self.has_answered_since_failed_start = false;
        self.fails_to_start()
    }

    /// A start that was waited for in full gets no second chance before calls are failed.
    pub fn gave_up_on_start(&mut self, now: Instant) -> bool {
        self.failed_starts = self.failed_starts.max(MAX_FAILED_STARTS);
        self.failed_to_start(now)
    }
}

fn pause(failures: u32, longest: Duration) -> Duration {
    (FIRST_PAUSE * (1 << failures.min(16))).min(longest)
}
