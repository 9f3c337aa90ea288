//! Decides which ticket of a fault is the original, from the log's records alone.
//!
//! Of two tickets for one fault, the earlier is the original. But a report cannot be changed, so
//! if the later ticket was compared before the earlier one arrived, the later stays the original.
//!
//! Invariant: following the originals from any ticket never leads back to it.

use std::collections::{BTreeMap, HashMap};

use super::record::ReportedFault;

/// Orders the tickets of one device: by when they were reported, and then by their place in the log.
type Rank = (i64, usize);

pub(super) struct Ledger {
    open_seconds: i64,
    /// How many tickets have been recorded, which gives the next one its place.
    recorded: usize,
    tickets: HashMap<String, Entry>,
    /// Lists the keys of the tickets for each device and failure mode.
    by_fault: HashMap<(String, String), BTreeMap<Rank, String>>,
}

struct Entry {
    ticket: ReportedFault,
    /// The key that all the names of the ticket's device share.
    device: String,
    rank: Rank,
    /// It is None until the ticket has been compared.
    verdict: Option<Verdict>,
}

struct Verdict {
    /// The key of the ticket that this one duplicates.
    original: Option<String>,
    /// Whether its chain of originals has been compared to the end, and so can no longer change.
    is_final: bool,
}

/// A ticket's original, and the tickets whose closing would show that the fault was repaired.
pub(super) struct Duplicate<'a> {
    pub original: &'a ReportedFault,
    pub must_be_open: Vec<&'a ReportedFault>,
}

impl Ledger {
    pub fn new(open_seconds: i64) -> Self {
        Self { open_seconds, recorded: 0, tickets: HashMap::new(), by_fault: HashMap::new() }
    }

    /// A ticket that is recorded again without a change keeps its place and its verdict.
    pub fn record(&mut self, ticket: ReportedFault, device: String) {
        if self.tickets.get(&ticket.key).is_some_and(|known| known.ticket == ticket) {
            return;
        }
        if let Some(old) = self.tickets.remove(&ticket.key) {
            self.by_fault.entry((old.device, old.ticket.fault)).or_default().remove(&old.rank);
        }
        let rank = (ticket.at, self.recorded);
        self.recorded += 1;
        let same_fault = self.by_fault.entry((device.clone(), ticket.fault.clone())).or_default();
        same_fault.insert(rank, ticket.key.clone());
        self.tickets.insert(ticket.key.clone(), Entry { ticket, device, rank, verdict: None });
    }

    /// Gives the ticket its verdict, unless it has one.
    pub fn compare(&mut self, key: &str) {
        let Some(entry) = self.tickets.get(key).filter(|it| it.verdict.is_none()) else { return };
        // An amended ticket is compared again, and may meanwhile have become another's original.
        let is_free = |other: &&Entry| other.original() != Some(key);
        let original = self.earlier(entry).find(is_free).or_else(|| {
            let later = (entry.rank.0, entry.rank.1 + 1);
            let last = (entry.ticket.at + self.open_seconds, usize::MAX);
            self.matching(entry, later..last).filter(is_free).find(|other| other.is_final())
        });
        let verdict = Verdict {
            original: original.map(|original| original.ticket.key.clone()),
            is_final: original.is_none_or(Entry::is_final),
        };
        if let Some(entry) = self.tickets.get_mut(key) {
            entry.verdict = Some(verdict);
        }
    }

    pub fn contains(&self, key: &str) -> bool {
        self.tickets.contains_key(key)
    }

    /// Returns None for a ticket that is an original, or has not been compared.
    pub fn duplicate(&self, key: &str) -> Option<Duplicate<'_>> {
        let entry = self.tickets.get(key)?;
        let original = self.tickets.get(entry.original()?)?;
        let must_be_open = if original.rank < entry.rank {
            self.earlier(entry).map(|other| &other.ticket).collect()
        } else {
            vec![&entry.ticket, &original.ticket]
        };
        Some(Duplicate { original: &original.ticket, must_be_open })
    }

    fn earlier<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        self.matching(entry, (entry.ticket.at - self.open_seconds, 0)..entry.rank)
    }

    /// Lists the tickets of those ranks that have the same device, failure mode and item.
    fn matching<'a>(
        &'a self,
        entry: &'a Entry,
        ranks: std::ops::Range<Rank>,
    ) -> impl Iterator<Item = &'a Entry> {
        let same_fault = &self.by_fault[&(entry.device.clone(), entry.ticket.fault.clone())];
        let others = same_fault.range(ranks).map(|(_, key)| &self.tickets[key]);
        others.filter(|other| other.ticket.item.is_same(&entry.ticket.item))
    }
}

impl Entry {
    fn original(&self) -> Option<&str> {
        self.verdict.as_ref()?.original.as_deref()
    }

    fn is_final(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.is_final)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each ticket is named by its time. Its first mention records it, and its second compares it.
    fn originals(steps: &[i64], open_seconds: i64) -> BTreeMap<i64, Option<i64>> {
        let mut ledger = Ledger::new(open_seconds);
        for at in steps.iter().copied() {
            let key = at.to_string();
            ledger.compare(&key);
            let ticket = ReportedFault {
                id: key.clone(),
                key,
                device_id: "P1".into(),
                at,
                fault: "leak".into(),
                item: Default::default(),
            };
            ledger.record(ticket, "P1".into());
        }
        let original = |at: &i64| ledger.duplicate(&at.to_string()).map(|it| it.original.at);
        steps.iter().map(|at| (*at, original(at))).collect()
    }

    #[test]
    fn the_earliest_is_the_original_unless_a_later_one_was_reported_on_first() {
        for (steps, expected) in [
            ([1, 1, 2, 2, 3, 3], [None, Some(1), Some(1)]),
            ([3, 2, 1, 3, 2, 1], [None, Some(1), Some(1)]),
            ([3, 3, 2, 2, 1, 1], [Some(2), Some(3), None]),
            ([2, 3, 3, 1, 1, 2], [None, Some(1), Some(2)]),
            ([9, 9, 2, 2, 1, 1], [Some(2), None, None]),
        ] {
            assert_eq!(Vec::from_iter(originals(&steps, 5).into_values()), expected, "{steps:?}");
        }
    }

    #[test]
    fn in_every_order_of_steps_one_fault_has_one_original() {
        let orders = (0..4_i64.pow(8)).map(|n| Vec::from_iter((0..8).map(|at| n >> (2 * at) & 3)));
        let has_each_twice =
            |steps: &Vec<i64>| (0..4).all(|at| steps.iter().filter(|it| **it == at).count() == 2);
        for steps in orders.filter(has_each_twice) {
            let originals = originals(&steps, 5);
            assert_eq!(originals.values().filter(|it| it.is_none()).count(), 1, "{steps:?}");
            for at in 0..4 {
                let chain = std::iter::successors(Some(at), |at| originals[at]);
                assert!(chain.take(5).count() < 5, "{steps:?}");
            }
        }
    }
}
