//! The engine's implementation of [`World`], through which the core reads while it decides.

use belay_core::order::Hold;
use belay_core::{Event, StepId, World};
use belay_protocol::{Json, Millis};
use belay_spec::Contract;
use belay_store::StoreError;

use super::Engine;

/// Answers the core's reads. The core cannot fail on I/O, so a failed read is kept here, and fails
/// the batch after the decision.
pub(super) struct EngineWorld<'a> {
    pub engine: &'a mut Engine,
    pub failure: Option<StoreError>,
}

impl EngineWorld<'_> {
    fn or_record_failure<T: Default>(&mut self, read: Result<T, StoreError>) -> T {
        read.map_err(|failure| self.failure = Some(failure)).unwrap_or_default()
    }
}

impl World for EngineWorld<'_> {
    fn now_ms(&self) -> Millis {
        self.engine.now_ms
    }

    fn key_seed(&self) -> String {
        self.engine.store_identity.clone().unwrap_or_else(|| self.engine.now_ms.to_string())
    }

    fn max_value_bytes(&self) -> usize {
        self.engine.max_value_bytes
    }

    fn history(&mut self, run_id: &str, from_seq: i64, limit: usize) -> Vec<Event> {
        self.or_record_failure(self.engine.buffer.history(run_id, from_seq, limit))
    }

    fn has_history(&mut self) -> bool {
        let gap = self.engine.buffer.store().gap(self.engine.buffer.partition());
        self.or_record_failure(gap).is_none()
    }

    fn last_good(&mut self, reuse_key: &str) -> Option<(Json, Millis)> {
        let own = self.or_record_failure(self.engine.buffer.store().last_good(reuse_key));
        let cluster = self.engine.cluster_store.as_ref().filter(|it| !it.is_all_local());
        // Another node's failure must not stop this partition.
        let elsewhere = cluster.and_then(|it| it.last_good(reuse_key).ok().flatten());
        own.into_iter().chain(elsewhere).max_by_key(|(_, at_ms)| *at_ms)
    }

    fn circuit_is_open(&mut self, contract: &Contract) -> bool {
        self.engine.circuits.is_open(contract, self.engine.now_ms)
    }

    fn arrival(&self) -> u32 {
        self.engine.arrivals
    }

    fn hold_of_run(&self, workflow: &str) -> Option<Hold> {
        let is_batch_full = self.engine.grants_in_batch > super::BATCH_LIMIT;
        self.engine.dispatcher.hold_of_run(workflow).or(is_batch_full.then_some(Hold::Busy))
    }

    fn hold_of_call(&self, _: StepId, agent: &str, needs_room: bool) -> Option<Hold> {
        self.engine.dispatcher.hold_of_call(agent, needs_room)
    }

    fn note_attempt(&mut self, agent: &str) {
        self.engine.dispatcher.note_attempt(agent);
    }
}
