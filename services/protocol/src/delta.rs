//! Deltas: the pieces of a text that an agent sends while it is still writing.
//!
//! Invariant: deltas are never stored and never waited for. Wherever they queue, the queue is
//! bounded, and text that does not fit is dropped in a way that its reader can tell.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

/// What a queued delta is taken to cost beside its text.
const OVERHEAD_BYTES: usize = 512;

/// Where an attempt's deltas belong in its run's history.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamPosition {
    pub step: u32,
    /// The number of the event that started the attempt.
    pub seq: i64,
}

/// A piece of one attempt's text. It is not masked yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delta {
    pub run_id: String,
    pub position: StreamPosition,
    pub agent: String,
    pub attempt: u32,
    /// How many bytes of the text come before this piece.
    pub offset: usize,
    pub text: String,
    pub status: TextStatus,
}

/// What follows a delta.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TextStatus {
    /// More text may follow.
    Open,
    /// The attempt has given its result, so the text is whole.
    Complete,
    /// The attempt has ended without a result.
    Abandoned,
    /// The text that follows was lost on its way.
    Truncated,
}

/// Takes deltas from a worker. It must not block.
pub trait DeltaSink: Send + Sync {
    fn publish(&self, delta: Delta);
}

/// A bounded queue that joins the deltas of each attempt into one.
pub struct DeltaQueue {
    /// The key is the run's id and [`StreamPosition::seq`].
    by_attempt: BTreeMap<(String, i64), Delta>,
    bytes: usize,
    max_bytes: usize,
}

impl DeltaQueue {
    pub fn new(max_bytes: usize) -> Self {
        Self { by_attempt: BTreeMap::new(), bytes: 0, max_bytes }
    }

    /// Adds a delta, and returns whether there was room. Text that does not fit, or that follows a
    /// gap, leaves its attempt [`TextStatus::Truncated`].
    pub fn push(&mut self, delta: &Delta) -> bool {
        let queued = match self.by_attempt.entry(key(delta)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(_) if self.bytes + OVERHEAD_BYTES > self.max_bytes => return false,
            Entry::Vacant(entry) => {
                self.bytes += OVERHEAD_BYTES;
                entry.insert(Delta {
                    run_id: delta.run_id.clone(),
                    agent: delta.agent.clone(),
                    text: String::new(),
                    status: TextStatus::Open,
                    ..*delta
                })
            }
        };
        let fits = self.bytes + delta.text.len() <= self.max_bytes;
        let is_next = delta.offset == queued.offset + queued.text.len();
        match queued.status {
            TextStatus::Open if fits && is_next => {
                self.bytes += delta.text.len();
                queued.text.push_str(&delta.text);
                queued.status = delta.status;
            }
            TextStatus::Open => queued.status = TextStatus::Truncated,
            _ => {}
        }
        fits
    }

    /// Removes what is queued of this delta's attempt.
    pub fn remove(&mut self, delta: &Delta) {
        self.bytes -= self.by_attempt.remove(&key(delta)).as_ref().map_or(0, cost);
    }

    /// Removes and returns the chosen deltas. Those of one run are in the order of their attempts.
    pub fn take(&mut self, is_chosen: impl Fn(&Delta) -> bool) -> Vec<Delta> {
        let chosen = self.by_attempt.extract_if(.., |_, delta| is_chosen(delta));
        let taken: Vec<_> = chosen.map(|(_, delta)| delta).collect();
        self.bytes -= taken.iter().map(cost).sum::<usize>();
        taken
    }

    /// The queued deltas of one run.
    pub fn of_run(&self, run_id: &str) -> impl Iterator<Item = &Delta> + use<'_> {
        let keys = (run_id.to_owned(), i64::MIN)..=(run_id.to_owned(), i64::MAX);
        self.by_attempt.range(keys).map(|(_, delta)| delta)
    }

    pub fn is_empty(&self) -> bool {
        self.by_attempt.is_empty()
    }
}

fn key(delta: &Delta) -> (String, i64) {
    (delta.run_id.clone(), delta.position.seq)
}

fn cost(delta: &Delta) -> usize {
    OVERHEAD_BYTES + delta.text.len()
}

#[cfg(test)]
mod tests {
    use super::TextStatus::{Complete, Open, Truncated};
    use super::*;

    fn delta(seq: i64, offset: usize, text: &str, status: TextStatus) -> Delta {
        Delta {
            run_id: "w:1".to_owned(),
            position: StreamPosition { step: 1, seq },
            agent: "a".to_owned(),
            attempt: 1,
            offset,
            text: text.to_owned(),
            status,
        }
    }

    #[test]
    fn a_queue_holds_a_prefix_of_each_text_and_says_when_the_rest_is_lost() {
        let mut queue = DeltaQueue::new(3 * OVERHEAD_BYTES + 10);
        // The second round shows that taking gives all the room back.
        for _ in 0..2 {
            for (seq, offset, text, status, fits) in [
                (1, 0, "ab", Open, true),
                (2, 4, "c", Open, true),
                (3, 0, "d", Open, true),
                (1, 2, "e", Complete, true),
                (2, 6, "gap", Open, true),
                (3, 1, "too long", Open, false),
                (3, 9, "", Complete, true),
                (4, 0, "f", Open, false),
            ] {
                assert_eq!(queue.push(&delta(seq, offset, text, status)), fits, "{text}");
            }
            let joined = [
                delta(1, 0, "abe", Complete),
                delta(2, 4, "c", Truncated),
                delta(3, 0, "d", Truncated),
            ];
            assert_eq!(queue.take(|_| true), joined);
        }
    }
}
