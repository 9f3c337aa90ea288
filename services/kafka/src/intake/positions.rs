//! Where each workflow is in one partition, and where the one consumer is that serves them all.
//!
//! Invariant: a workflow is given a record only if the consumer has come to it, with no seek, from
//! that workflow's position or an earlier one. So an offset that it skips has no record.
//!
//! Workflows that are far apart take turns, until they meet. One whose record has to wait keeps that
//! record, and the others go on.

use std::rc::Rc;
use std::time::{Duration, Instant};

use belay_protocol::Millis;
use rdkafka::message::OwnedMessage;

/// How long the consumer stays with some workflows while others are elsewhere in the partition.
const TURN: Duration = Duration::from_secs(1);

/// One workflow's place in the partition.
#[derive(Default)]
pub(super) struct Position {
    /// The index of the workflow's [`InputTopic`](super::InputTopic).
    pub source: usize,
    /// The offset after the last that it has taken, which may not be committed yet.
    pub next: i64,
    /// The record that has to wait, and when it was last tried.
    pub waiting: Option<(Rc<OwnedMessage>, Instant)>,
    /// When it last read a record, on any node.
    pub read_at_ms: Option<Millis>,
    /// Whether its committed offset names records, which a successor would have to check.
    pub names_records: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fetch {
    /// The consumer's next record is the first from this offset on.
    From(i64),
    /// The consumer is not known to be anywhere, so its records are of no use.
    Adrift,
    Paused,
}

/// What the consumer must do next in the partition.
#[derive(Debug, PartialEq)]
pub(super) enum Move {
    Stay,
    Pause,
    Seek(i64),
}

pub(super) struct Positions {
    pub all: Vec<Position>,
    pub fetch: Fetch,
    /// When the consumer was moved, and whether it has given a record since.
    pub sought: Option<(Instant, bool)>,
}

impl Positions {
    pub fn next_move(&self, now: Instant) -> Move {
        let ready = || self.all.iter().filter(|it| it.waiting.is_none()).map(|it| it.next);
        let (first, at) = match (ready().min(), self.fetch) {
            (None, Fetch::Paused) => return Move::Stay,
            (None, _) => return Move::Pause,
            (Some(first), Fetch::Adrift | Fetch::Paused) => return Move::Seek(first),
            (Some(first), Fetch::From(at)) => (first, at),
        };
        let has_turn = self.sought.is_some_and(|(since, _)| now - since < TURN);
        if has_turn && ready().any(|next| next == at) {
            return Move::Stay;
        }
        match ready().filter(|next| *next > at).min().unwrap_or(first) {
            target if target == at => Move::Stay,
            target => Move::Seek(target),
        }
    }

    /// Records that the consumer has come to `reached`, and goes on from `until`. Returns the index
    /// of each position on its way.
    pub fn advance(&mut self, reached: i64, until: i64) -> Vec<usize> {
        let Fetch::From(from) = self.fetch else { return Vec::new() };
        self.fetch = Fetch::From(until);
        let is_served = |it: &Position| it.waiting.is_none() && (from..=reached).contains(&it.next);
        (0..self.all.len()).filter(|index| is_served(&self.all[*index])).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(nexts: &[i64], fetch: Fetch, sought_at: Instant) -> Positions {
        let all = nexts.iter().map(|&next| Position { next, ..Position::default() }).collect();
        Positions { all, fetch, sought: Some((sought_at, true)) }
    }

    #[test]
    fn workflows_that_are_apart_take_turns() {
        let began = Instant::now();
        for (nexts, fetch, turn_is_over, expected) in [
            (&[5, 9][..], Fetch::Adrift, false, Move::Seek(5)),
            (&[5, 9], Fetch::From(5), false, Move::Stay),
            (&[5, 9, 20], Fetch::From(5), true, Move::Seek(9)),
            (&[5, 9], Fetch::From(9), true, Move::Seek(5)),
            (&[5, 9], Fetch::From(7), false, Move::Seek(9)),
            (&[9, 9], Fetch::From(9), true, Move::Stay),
            (&[], Fetch::From(9), false, Move::Pause),
        ] {
            let now = if turn_is_over { began + TURN } else { began };
            assert_eq!(at(nexts, fetch, began).next_move(now), expected, "{nexts:?} {fetch:?}");
        }
    }

    #[test]
    fn a_record_goes_only_to_those_that_the_consumer_has_come_from() {
        let mut positions = at(&[3, 5, 7, 8], Fetch::From(5), Instant::now());
        assert_eq!(positions.advance(7, 8), [1, 2]);
        assert_eq!(positions.fetch, Fetch::From(8));
    }
}
