//! Tells a new owner how old the commands are that the owner before has left unread.
//!
//! Without that, the last heartbeat of a dead worker would renew a whole lease at the takeover. A
//! record's own time would not do, since it is from another machine's clock.

use std::collections::VecDeque;

use belay_protocol::Millis;

use super::SharedLog;

/// A busy owner commits more often than this, and so costs its standby no request.
const SILENT_AFTER_MS: Millis = 300;
const LOOK_EVERY_MS: Millis = 1_000;
/// These cover more than a lease.
const LOOKS_KEPT: usize = 8;

/// Where the commands ended at some times since the owner's last commit.
#[derive(Default)]
pub(super) struct Arrivals {
    /// When this replica last read a commit of another owner.
    pub heard_at_ms: Option<Millis>,
    looked_at_ms: Millis,
    ends: VecDeque<(i64, Millis)>,
}

impl Arrivals {
    /// The commit may stand for a heartbeat that is in no log, so no lease may count from before it.
    pub fn note_commit(&mut self, now_ms: Millis) {
        self.heard_at_ms = Some(now_ms);
        self.ends.clear();
    }

    /// Notes the end of the commands now and then, while the owner is silent.
    pub fn watch(&mut self, log: &dyn SharedLog, clock: &dyn Fn() -> Millis) {
        let is_recent = |at_ms: Millis, limit_ms| (clock() - at_ms).abs() < limit_ms;
        if self.heard_at_ms.is_some_and(|at_ms| is_recent(at_ms, SILENT_AFTER_MS))
            || is_recent(self.looked_at_ms, LOOK_EVERY_MS)
        {
            return;
        }
        let end = log.end_of_commands();
        self.looked_at_ms = clock();
        self.ends.extend(end.map(|end| (end, self.looked_at_ms)));
        self.ends.drain(..self.ends.len().saturating_sub(LOOKS_KEPT));
    }

    /// Returns a time by which the command at this offset had been sent, if one is known.
    pub fn sent_by_ms(&self, offset: i64) -> Option<Millis> {
        self.ends.iter().find(|(end, _)| offset < *end).map(|(_, at_ms)| *at_ms)
    }
}
