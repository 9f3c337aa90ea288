//! A cache of the plans compiled from the definitions in a partition's log.

use std::sync::Arc;

use ahash::HashMap;
use belay_protocol::Json;
use belay_spec::Plan;
use belay_store::{StoreError, WriteBuffer};

#[derive(Default)]
pub(crate) struct Plans(HashMap<String, Arc<Plan>>);

impl Plans {
    pub fn define(definition: Json, buffer: &mut WriteBuffer) -> Result<(), StoreError> {
        let hash = Plan::hash_of(&definition);
        if buffer.definition(&hash)?.is_none() {
            buffer.define(&hash, definition);
        }
        Ok(())
    }

    /// Whether any of the log's workflows and contracts may mark a value as `sensitive`.
    pub fn have_secrets(&mut self, buffer: &WriteBuffer) -> Result<bool, StoreError> {
        for hash in buffer.definition_hashes()? {
            if !self.get(&hash, buffer)?.is_ok_and(|plan| plan.sensitive().is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Finds or compiles a plan. The inner error says why the definition cannot be used.
    pub fn get(
        &mut self,
        hash: &str,
        buffer: &WriteBuffer,
    ) -> Result<Result<Arc<Plan>, String>, StoreError> {
        if let Some(plan) = self.0.get(hash) {
            return Ok(Ok(plan.clone()));
        }
        let loaded = buffer
            .definition(hash)?
            .ok_or("the log does not have it".to_owned())
            .and_then(|definition| Plan::load(definition).map_err(|error| error.to_string()));
        Ok(loaded.map(|plan| self.0.entry(hash.to_owned()).or_insert(Arc::new(plan)).clone()))
    }
}
