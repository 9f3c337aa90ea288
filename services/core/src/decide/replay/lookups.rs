//! What a run's decisions once looked up outside the run, recovered from its history.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use belay_protocol::{Json, Millis};

use super::holds::RecordedHolds;
use crate::decide::call::reuse_key;
use crate::history::timeline::{EventPlace, Timeline};
use crate::{Event, Fact};

/// Answers a replay's questions about stale outputs and circuit breakers as they were answered
/// then.
#[derive(Default)]
pub(crate) struct RecordedLookups {
    /// The stale outputs that were taken, by time and by what they were filed under.
    stale: BTreeMap<(Millis, String), Json>,
    /// Whether the circuit was open for each call, by time and agent.
    circuits: BTreeMap<(Millis, String), VecDeque<bool>>,
    pub holds: RecordedHolds,
}

impl RecordedLookups {
    pub(super) fn new(events: &[Event], recorded: &Timeline, marks: &[Option<EventPlace>]) -> Self {
        let mut found = Self { holds: RecordedHolds::new(events), ..Self::default() };
        let has_fallbacks = events.iter().any(|it| matches!(it.fact, Fact::FallbackTaken { .. }));
        // These hold each entry's current agent, and the entries whose last attempt has just
        // failed.
        let mut agents = BTreeMap::<usize, &str>::new();
        let mut failed = BTreeSet::new();
        for (event, mark) in events.iter().zip(marks) {
            if let Fact::StepSucceeded { output, stale: true, .. } = &event.fact
                && let Some(entry) = mark.map(|mark| &recorded.entries[mark.entry])
            {
                let key = reuse_key(entry.first_agent().unwrap_or(""), &entry.input());
                found.stale.insert((event.at_ms, key), output.clone());
            }
            let Some(entry) = mark.filter(|_| has_fallbacks).map(|mark| mark.entry) else {
                continue;
            };
            let agent = agents.get(&entry).copied().or(recorded.entries[entry].first_agent());
            let mut note = |is_open| {
                let key = (event.at_ms, agent.unwrap_or("").to_owned());
                found.circuits.entry(key).or_default().push_back(is_open);
            };
            match &event.fact {
                Fact::AttemptStarted { .. } => note(false),
                Fact::AttemptFailed { .. } => drop(failed.insert(entry)),
                Fact::RetryScheduled { .. } => drop(failed.remove(&entry)),
                Fact::StepReset { .. } => drop((agents.remove(&entry), failed.remove(&entry))),
                Fact::FallbackTaken { agent: next, .. } => {
                    if !failed.remove(&entry) {
                        note(true);
                    }
                    agents.insert(entry, next);
                }
                _ => {}
            }
        }
        found
    }

    /// Returns the stale output that the run took at this time.
    pub fn stale_output(&self, at_ms: Millis, reuse_key: &str) -> Option<Json> {
        self.stale.get(&(at_ms, reuse_key.to_owned())).cloned()
    }

    /// Returns the next recorded answer for this agent at this time.
    pub fn circuit_was_open(&mut self, at_ms: Millis, agent: &str) -> bool {
        let calls = self.circuits.get_mut(&(at_ms, agent.to_owned()));
        calls.and_then(VecDeque::pop_front).unwrap_or(false)
    }
}
