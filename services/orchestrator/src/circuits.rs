//! Circuit breakers, which skip an agent that keeps failing until it has had time to recover.
//!
//! Each partition keeps its breakers in memory. Only the fallbacks that they cause are logged.

use ahash::HashMap;
use belay_protocol::Millis;
use belay_spec::{CircuitBreaker, Contract};

#[derive(Default)]
pub(crate) struct Circuits(HashMap<String, Circuit>);

#[derive(Default)]
struct Circuit {
    failures_in_a_row: u32,
    open_until_ms: Option<Millis>,
}

impl Circuits {
    /// Counts the outcome of a call, and opens or closes the agent's circuit.
    pub fn record_outcome(
        &mut self,
        agent: String,
        failed: bool,
        breaker: &CircuitBreaker,
        now_ms: Millis,
    ) {
        if !failed {
            if self.0.remove(&agent).is_some_and(|circuit| circuit.open_until_ms.is_some()) {
                tracing::info!(agent, "the agent has recovered");
            }
            return;
        }
        let circuit = self.0.entry(agent.clone()).or_default();
        circuit.failures_in_a_row = circuit.failures_in_a_row.saturating_add(1);
        if circuit.failures_in_a_row >= breaker.failures.get().into()
            && circuit.open_until_ms.replace(now_ms + breaker.cooldown.ms).is_none()
        {
            tracing::warn!(
                agent,
                "the agent keeps failing; calls go to its fallback, if it has one"
            );
        }
    }

    /// Whether calls should skip this agent. After the cooldown, one call is let through to try the
    /// agent, and the cooldown starts again.
    pub fn is_open(&mut self, contract: &Contract, now_ms: Millis) -> bool {
        match self.0.get_mut(&contract.name).and_then(|circuit| circuit.open_until_ms.as_mut()) {
            Some(until_ms) if *until_ms <= now_ms => {
                *until_ms = now_ms + contract.circuit_breaker.cooldown.ms;
                false
            }
            open_until_ms => open_until_ms.is_some(),
        }
    }
}
