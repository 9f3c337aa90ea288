//! Where a conversation's data has gone, so that an erasure can follow it after the runs have ended.
//!
//! A run that has read several conversations is a stop of its own on the way. So it takes one link
//! for each turn that it reads or writes, and not one for each pair.

use belay_protocol::Millis;
use belay_protocol::json::digest;
use serde::{Deserialize, Serialize};

use super::is_turn;
use crate::erasure::{Subjects, Turns};

/// A subject, a conversation or a run, with a number as in [`Subjects`]: the lower, the more it holds.
pub type Holder = (String, i64);

/// Says that the target holds the source's data, from its own number on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnLink {
    pub source: Holder,
    pub target: Holder,
}

impl TurnLink {
    /// Follows the links from a subject's data that had come by `until_ms`, and gives the first turn in
    /// each conversation that they reach. `read` gives the links whose rows have a prefix.
    pub fn follow<E>(
        subject_hash: &str,
        until_ms: Millis,
        read: impl Fn(&str) -> Result<Vec<Self>, E>,
    ) -> Result<Turns, E> {
        let mut reached = Turns::new();
        let mut sources = Subjects::from([(subject_hash.to_owned(), until_ms)]);
        while let Some((name, until)) = sources.pop_first() {
            for Self { source, target: (target, from) } in read(&Self::rows_from(&name))? {
                if source.1 <= until && reached.get(&target) < Some(&from) {
                    reached.insert(target.clone(), from);
                    sources.insert(target, from);
                }
            }
        }
        reached.retain(|it, _| is_turn(it));
        Ok(reached)
    }

    /// Gives the links for what a run has read since it had only `before`.
    pub(crate) fn into_run(run_id: &str, before: &Subjects, now: &Subjects) -> Vec<Self> {
        let Some(target) = holder_of(run_id, now).filter(|it| !is_turn(&it.0)) else {
            return Vec::new();
        };
        let had_links = turns_in(before).nth(1).is_some();
        let new = turns_in(now).filter(|(it, turn)| !had_links || before.get(it) != Some(turn));
        new.map(|source| Self { source, target: target.clone() }).collect()
    }

    /// Gives the prefix of the keys of the rows that hold the links from a source.
    fn rows_from(source: &str) -> String {
        format!("turns/{source} ")
    }

    /// Gives the key of its row.
    pub fn row_key(&self) -> String {
        format!("{}{} {}", Self::rows_from(&self.source.0), self.target.0, self.target.1)
    }
}

/// Gives what stands for all that a run has read: its only turn, or else the run itself. The sum of
/// its turns falls with each that it reads, and so tells its earlier writes from its later ones.
pub(super) fn holder_of(run_id: &str, subjects: &Subjects) -> Option<Holder> {
    if turns_in(subjects).nth(1).is_none() {
        return turns_in(subjects).next();
    }
    let sum = turns_in(subjects).fold(0_i64, |sum, (_, turn)| sum.saturating_add(turn));
    Some((format!("run/{}", digest(&[run_id])), sum))
}

fn turns_in(subjects: &Subjects) -> impl Iterator<Item = Holder> {
    subjects.iter().filter(|(it, _)| is_turn(it)).map(|(it, turn)| (it.clone(), *turn))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::thread::Thread;

    #[test]
    fn a_run_of_many_threads_takes_two_links_for_each_and_is_followed_only_onwards() {
        let conversations = Vec::from_iter((0..50).map(|it| Thread::id_of(&it.to_string())));
        let mut subjects = Subjects::new();
        let mut links = Vec::new();
        for conversation in &conversations {
            let before = subjects.clone();
            subjects.insert(conversation.clone(), -1);
            links.extend(TurnLink::into_run("r", &before, &subjects));
            let source = holder_of("r", &subjects).unwrap();
            links.push(TurnLink { source, target: (conversation.clone(), -2) });
        }
        assert_eq!(links.len(), 100);

        for first in [0, 1, 30] {
            let target = (conversations[first].clone(), -1);
            let late = TurnLink { source: ("ann".to_owned(), 0), target };
            let read = |rows: &str| {
                let all = links.iter().chain([&late]).cloned();
                Ok::<_, ()>(all.filter(|it| it.row_key().starts_with(rows)).collect())
            };
            let onwards = conversations[first + 1..].iter().map(|it| (it.clone(), -2));
            let expected = Turns::from_iter(onwards.chain([late.target.clone()]));
            assert_eq!(TurnLink::follow("ann", 0, read), Ok(expected));
        }
    }
}
