//! The inner steps of one attempt that are open, indexed so that no line from the agent costs a
//! search through them all.

use std::collections::{BTreeMap, HashMap, HashSet};

use belay_protocol::inner::{ids_around, ids_inside};
use tokio::time::Instant;

use super::hold::Hold;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Phase {
    /// It is new, and some recorded step has not been asked for yet, or there is an objection.
    Held,
    /// The orchestrator has it, and its answer is due.
    Reported,
    Pending,
    Waiting,
    /// The agent is at work on it.
    Running,
    /// It has its outcome, which waits for its turn in the recorded order.
    Ended,
}

/// A step that the agent has asked for, and whose outcome it has not been told.
pub(super) struct OpenStep {
    pub name: String,
    pub uses_model: bool,
    /// The latest attempt that the agent has begun.
    pub attempt: u32,
    pub began: Instant,
    pub span_id: u64,
    pub is_irreversible: bool,
    pub hold: Hold,
}

#[derive(Default)]
pub(super) struct OpenSteps {
    steps: BTreeMap<String, (Phase, OpenStep)>,
    counts: HashMap<Phase, usize>,
    /// The running steps that have no open step inside them.
    busy: HashSet<String>,
}

impl OpenSteps {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn get(&self, id: &str) -> Option<(Phase, &OpenStep)> {
        self.steps.get(id).map(|(phase, step)| (*phase, step))
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut OpenStep> {
        self.steps.get_mut(id).map(|(_, step)| step)
    }

    /// Returns the innermost open step around this one.
    pub fn around<'a>(&self, id: &'a str) -> Option<(&'a str, &OpenStep)> {
        ids_around(id).find_map(|outer| Some((outer, self.get(outer)?.1)))
    }

    pub fn has(&self, phases: &[Phase]) -> bool {
        phases.iter().any(|phase| self.counts.get(phase).is_some_and(|count| *count > 0))
    }

    /// Lists the steps in these phases. This alone goes through every step.
    pub fn all_in(&self, phases: &[Phase]) -> impl Iterator<Item = (&String, &OpenStep)> {
        let chosen = self.steps.iter().filter(|(_, (phase, _))| phases.contains(phase));
        chosen.map(|(id, (_, step))| (id, step))
    }

    /// Whether the agent is at work on a step, other than by waiting for one inside it.
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Adds a step whose id is not open.
    pub fn insert(&mut self, id: &str, phase: Phase, step: OpenStep) {
        self.steps.insert(id.to_owned(), (phase, step));
        self.note_change(id, None, Some(phase));
    }

    /// Returns the phase that the step was in, or `None` if it is not open.
    pub fn set_phase(&mut self, id: &str, phase: Phase) -> Option<Phase> {
        let before = std::mem::replace(&mut self.steps.get_mut(id)?.0, phase);
        self.note_change(id, Some(before), Some(phase));
        Some(before)
    }

    pub fn remove(&mut self, id: &str) -> Option<OpenStep> {
        let (before, step) = self.steps.remove(id)?;
        self.note_change(id, Some(before), None);
        Some(step)
    }

    fn note_change(&mut self, id: &str, before: Option<Phase>, after: Option<Phase>) {
        before.into_iter().for_each(|phase| *self.counts.entry(phase).or_default() -= 1);
        after.into_iter().for_each(|phase| *self.counts.entry(phase).or_default() += 1);
        for id in ids_around(id).chain([id]) {
            let is_running = matches!(self.get(id), Some((Phase::Running, _)));
            if is_running && self.steps.range(ids_inside(id)).next().is_none() {
                self.busy.insert(id.to_owned());
            } else {
                self.busy.remove(id);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_running_step_is_busy_only_while_nothing_inside_it_is_open() {
        let now = Instant::now();
        let step = || OpenStep {
            name: String::new(),
            uses_model: false,
            attempt: 0,
            began: now,
            span_id: 0,
            is_irreversible: false,
            hold: Hold::new(now, false, None),
        };
        let mut open = OpenSteps::default();
        open.insert("a", Phase::Running, step());
        for beside in ["a-1", "a0", "ab/c"] {
            open.insert(beside, Phase::Pending, step());
        }
        assert!(open.is_busy());

        open.insert("a/b/c", Phase::Waiting, step());
        assert_eq!((open.is_busy(), open.has(&[Phase::Waiting])), (false, true));
        assert_eq!(open.around("a/b/c").map(|(id, _)| id), Some("a"));

        open.set_phase("a/b/c", Phase::Running);
        assert_eq!((open.is_busy(), open.has(&[Phase::Waiting])), (true, false));

        open.set_phase("a/b/c", Phase::Ended);
        assert!(!open.is_busy());
        open.remove("a/b/c");
        assert!(open.is_busy());
    }
}
