//! How many of an agent's calls one partition keeps in flight.
//!
//! A task that has been sent can no longer be passed by a more urgent one. So the window is what
//! the workers can hold, plus about as many calls as they finish while the next are on their way.

use belay_protocol::Millis;

use super::limits::Slots;

/// How many tasks may wait untaken for workers whose size is not known.
const UNTAKEN_TASKS: isize = 16;
/// Such workers show that they have taken a task only by its answer, or after a second by a lease.
const UNTAKEN_FOR_MS: f64 = 1200.0;

/// One agent's calls, as one partition sees them.
#[derive(Default)]
pub(super) struct Window {
    pub in_flight: isize,
    /// How many of those no worker is known to hold.
    pub unleased: isize,
    /// What the decision in progress has added to both.
    pub pending: isize,
    /// A count of the calls that workers have got through, which decays over time.
    recent: f64,
    counted_at_ms: Millis,
}

/// What the size of a window depends on, beside its own past.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub slots: Slots,
    /// How many partitions are taken to want the same workers.
    pub rivals: usize,
    /// How long the calls that are sent ahead should last the workers.
    pub ahead_ms: f64,
    pub now_ms: Millis,
}

impl Window {
    /// Counts calls that the workers have got through.
    pub fn note_progress(&mut self, calls: isize, conditions: Conditions) {
        self.recent = self.recent_at(conditions) + calls as f64;
        self.counted_at_ms = conditions.now_ms;
    }

    pub fn has_room(&self, conditions: Conditions) -> bool {
        let unleased = self.unleased + self.pending;
        // The latest answer has freed a slot, and is no reason to send a second call.
        let ahead = || (self.recent_at(conditions) - 1.0).max(0.0) as isize;
        match conditions.slots {
            Slots::Unbounded => true,
            Slots::Unknown => unleased < UNTAKEN_TASKS + ahead(),
            // Workers that have taken every task have room, whatever their slots are thought to be.
            Slots::Known(_) if unleased <= 0 => true,
            Slots::Known(slots) => {
                // A share is doubled, since tasks do not reach the workers evenly.
                let share = (2 * slots).div_ceil(conditions.rivals.max(1)).min(slots + 1) as isize;
                let in_flight = self.in_flight + self.pending;
                in_flight < share || in_flight < share + ahead()
            }
        }
    }

    fn recent_at(&self, Conditions { slots, ahead_ms, now_ms, .. }: Conditions) -> f64 {
        let span_ms = ahead_ms + if matches!(slots, Slots::Unknown) { UNTAKEN_FOR_MS } else { 0.0 };
        self.recent * (-((now_ms - self.counted_at_ms).max(0) as f64) / span_ms).exp()
    }
}
