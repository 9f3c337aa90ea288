//! A world in memory: one run, on a clock that moves only when it is set.

use belay_protocol::{Json, MAX_VALUE_BYTES, Millis};
use belay_spec::Contract;

use super::World;
use super::replay::RecordedLookups;
use crate::order::Hold;
use crate::{Event, Fact, StepId};

/// A [`World`] for tests, replays and trial calls, which knows only one run's history.
#[derive(Default)]
pub struct MemoryWorld {
    pub now_ms: Millis,
    pub history: Vec<Event>,
    /// Whether every agent is paused.
    pub is_paused: bool,
    /// What a replay's run once looked up. Without it, there is no other run and no open circuit.
    pub(super) lookups: Option<RecordedLookups>,
}

impl MemoryWorld {
    /// Makes a world with no history, whose clock reads `now_ms`.
    pub fn starting_at(now_ms: Millis) -> Self {
        Self { now_ms, ..Self::default() }
    }
}

impl World for MemoryWorld {
    fn now_ms(&self) -> Millis {
        self.now_ms
    }

    fn key_seed(&self) -> String {
        self.now_ms.to_string()
    }

    fn max_value_bytes(&self) -> usize {
        MAX_VALUE_BYTES
    }

    fn history(&mut self, _: &str, from_seq: i64, limit: usize) -> Vec<Event> {
        self.history.iter().skip(from_seq as usize - 1).take(limit).cloned().collect()
    }

    fn has_history(&mut self) -> bool {
        true
    }

    fn last_good(&mut self, wanted: &str) -> Option<(Json, Millis)> {
        if let Some(lookups) = &self.lookups {
            return Some((lookups.stale_output(self.now_ms, wanted)?, self.now_ms));
        }
        self.history.iter().rev().find_map(|event| match &event.fact {
            Fact::StepSucceeded { output, reuse_key: Some(key), .. } if key == wanted => {
                Some((output.clone(), event.at_ms))
            }
            _ => None,
        })
    }

    fn circuit_is_open(&mut self, contract: &Contract) -> bool {
        self.lookups.as_mut().is_some_and(|it| it.circuit_was_open(self.now_ms, &contract.name))
    }

    fn arrival(&self) -> u32 {
        0
    }

    fn hold_of_run(&self, _: &str) -> Option<Hold> {
        self.lookups.as_ref()?.holds.of_run()
    }

    fn hold_of_call(&self, step: StepId, agent: &str, _: bool) -> Option<Hold> {
        match &self.lookups {
            Some(lookups) => lookups.holds.of_call(step, agent),
            None => self.is_paused.then_some(Hold::Paused),
        }
    }

    fn note_attempt(&mut self, _: &str) {}
}
