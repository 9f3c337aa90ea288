//! Tells an owner how old the commands are that it reads late: those that the owner before has
//! left, and those that an open transaction has hidden.
//!
//! Without that, the last heartbeat of a dead worker would renew a whole lease when it is read. A
//! record's own time would not do, since it is from another machine's clock.

use std::collections::VecDeque;

use belay_protocol::Millis;

use super::{Cursor, SharedLog};

/// A busy owner commits more often than this, and so costs its standby no request.
const SILENT_AFTER_MS: Millis = 300;
const ASK_EVERY_MS: Millis = 1_000;
const GLANCE_EVERY_MS: Millis = 250;
/// These cover more than a lease. A command from before them counts as newer than it is.
const ENDS_KEPT: usize = 32;

/// Where the commands ended at some recent times.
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

    /// Has a standby ask for the end of the commands now and then, while the owner is silent.
    pub fn watch(&mut self, log: &dyn SharedLog, clock: &dyn Fn() -> Millis) {
        if self.heard_at_ms.is_none_or(|at_ms| (clock() - at_ms).abs() >= SILENT_AFTER_MS) {
            self.look(ASK_EVERY_MS, || log.end_of_commands(), clock);
        }
    }

    /// Has an owner note the end that its reader knows of, which takes no request.
    pub fn glance(&mut self, commands: &dyn Cursor, clock: &dyn Fn() -> Millis) {
        self.look(GLANCE_EVERY_MS, || commands.known_end(), clock);
    }

    fn look(
        &mut self,
        every_ms: Millis,
        end: impl Fn() -> Option<i64>,
        clock: &dyn Fn() -> Millis,
    ) {
        if (clock() - self.looked_at_ms).abs() < every_ms {
            return;
        }
        let new_end = end().filter(|end| self.ends.back().is_none_or(|(last, _)| last != end));
        self.looked_at_ms = clock();
        self.ends.extend(new_end.map(|end| (end, self.looked_at_ms)));
        self.ends.drain(..self.ends.len().saturating_sub(ENDS_KEPT));
    }

    /// Returns a time by which the command at this offset had been sent, if one is known.
    pub fn sent_by_ms(&self, offset: i64) -> Option<Millis> {
        self.ends.iter().find(|(end, _)| offset < *end).map(|(_, at_ms)| *at_ms)
    }
}
