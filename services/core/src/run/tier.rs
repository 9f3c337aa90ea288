//! The changes to an ended run that no event records: its tier, its erasure and its redo.

use super::Run;
use crate::Tier;

impl Run {
    /// Moves an ended run down to this tier, and returns whether it moved.
    pub fn move_to(&mut self, tier: Tier) -> bool {
        let moves = self.has_ended() && Tier::rank(Some(&tier)) > Tier::rank(self.tier.as_ref());
        if moves {
            // Labels are users' data, of which a summary keeps none.
            self.labels.retain(|_, _| tier != Tier::Summary);
            self.tier = Some(tier);
        }
        moves
    }

    /// Cuts an ended run to a summary that belongs to nobody.
    pub fn erase(&mut self) {
        self.move_to(Tier::Summary);
        self.subjects.clear();
        self.is_erased = true;
    }

    /// Names the key that a shared log must encrypt the run's records with, if they can be erased.
    pub fn key_name(&self) -> Option<&str> {
        (!self.subjects.is_empty()).then_some(&self.id)
    }

    /// Links an ended run to its redo, and returns whether that changed it. Like a move to another
    /// tier, this is no event, since the run's history is closed and may have left the store.
    pub fn supersede(&mut self, by: String) -> bool {
        let changes = self.has_ended() && self.superseded_by.is_none();
        if changes {
            self.superseded_by = Some(by);
        }
        changes
    }

    /// Whether this is a later state of the same run.
    pub fn is_after(&self, other: &Self) -> bool {
        let progress = |run: &Self| {
            (run.seq, Tier::rank(run.tier.as_ref()), run.is_erased, run.superseded_by.is_some())
        };
        progress(self) > progress(other)
    }
}
