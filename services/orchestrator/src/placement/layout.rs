//! Shares the partitions out evenly, and moves as little as that allows.

use serde::{Deserialize, Serialize};

use super::{COPIES, Member, MemberKind, Stage};

/// This is more than any two other seats cost, so a swap always mends it.
const COST_OF_BOTH_SEATS: u32 = 100;

/// The owner and the standby of each partition, for one set of keepers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    keepers: Vec<String>,
    /// For each partition, the index in `keepers` of its owner, and then that of its standby.
    seats: Vec<Vec<usize>>,
}

impl Layout {
    pub(super) fn new(keepers: &[&Member], partitions: u16) -> Self {
        let mut layout = Self {
            keepers: keepers.iter().map(|keeper| keeper.id.clone()).collect(),
            seats: vec![Vec::new(); partitions.into()],
        };
        // The orchestrators come first among the keepers.
        let orchestrators = keepers.iter().filter(|it| it.kind == MemberKind::Orchestrator).count();
        let owners = if orchestrators > 0 { &keepers[..orchestrators] } else { keepers };
        let mut loads = vec![0; keepers.len()];
        for (seat, candidates) in
            [owners, keepers].into_iter().enumerate().take(keepers.len().min(COPIES))
        {
            layout.fill(seat, candidates, &mut loads[..candidates.len()]);
            while layout.swap_for_less(seat, keepers) {}
        }
        layout
    }

    pub(super) fn is_for(&self, keepers: &[&Member]) -> bool {
        self.keepers.iter().eq(keepers.iter().map(|keeper| &keeper.id))
    }

    pub(super) fn seats(&self, partition: u16) -> &[usize] {
        self.seats.get(usize::from(partition)).map_or(&[], Vec::as_slice)
    }

    /// Gives each partition one more seat, the cheapest first. No load ends two above another.
    fn fill(&mut self, seat: usize, candidates: &[&Member], loads: &mut [usize]) {
        let total = (seat + 1) * self.seats.len();
        let share = total / loads.len();
        let mut extras = total % loads.len() - loads.iter().filter(|load| **load > share).count();
        let mut offers = Vec::new();
        for partition in 0..self.seats.len() {
            for (index, keeper) in candidates.iter().enumerate() {
                offers.push((self.cost(partition, seat, index, keeper), partition, index));
            }
        }
        offers.sort_unstable();
        for (_, partition, index) in offers {
            let has_room = loads[index] < share || loads[index] == share && extras > 0;
            if has_room && self.seats[partition].len() == seat {
                extras -= usize::from(loads[index] == share);
                loads[index] += 1;
                self.seats[partition].push(index);
            }
        }
    }

    /// Lets partitions swap this seat where that costs less, and returns whether any did.
    fn swap_for_less(&mut self, seat: usize, keepers: &[&Member]) -> bool {
        let mut has_swapped = false;
        for one in 0..self.seats.len() {
            for other in 0..one {
                let [a, b] = [one, other].map(|partition| self.seats[partition][seat]);
                let cost = |partition, index| self.cost(partition, seat, index, keepers[index]);
                if cost(one, b) + cost(other, a) < cost(one, a) + cost(other, b) {
                    self.seats[one][seat] = b;
                    self.seats[other][seat] = a;
                    has_swapped = true;
                }
            }
        }
        has_swapped
    }

    /// A copy costs more than a change of owner.
    fn cost(&self, partition: usize, seat: usize, index: usize, keeper: &Member) -> u32 {
        if self.seats[partition][..seat].contains(&index) {
            return COST_OF_BOTH_SEATS;
        }
        match keeper.holdings.get(&(partition as u16)) {
            Some(holding) if holding.leads => 0,
            Some(holding) if holding.stage >= Stage::Whole => 1,
            Some(holding) if holding.offset >= 0 => 2,
            Some(_) => 8,
            None => 10,
        }
    }
}
