//! Keeps the calls of a rate limit apart as they reach their agents.
//!
//! The orchestrator sends them evenly, but they pile up while a process starts or a worker is away.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belay_spec::Contract;
use tokio::time::Instant;

/// A timer may be this late without slowing the calls after it.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// The rate limits of one worker, which all its pools share.
#[derive(Clone, Default)]
pub struct Spacing(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The name of each agent's limit, and the time between its calls.
    limits: HashMap<String, (String, Duration)>,
    last_calls: HashMap<String, Instant>,
}

impl Spacing {
    pub(crate) fn configure(&self, contract: &Contract) {
        let limit = contract.rate().map(|(name, rate)| {
            (name.to_owned(), Duration::from_micros(rate.interval_us.unsigned_abs()))
        });
        let limits = &mut self.state().limits;
        limits.remove(&contract.name);
        limits.extend(limit.map(|limit| (contract.name.clone(), limit)));
    }

    /// Counts a call that starts now. If it is too early, this gives the time at which it may.
    pub(crate) fn postpones(&self, agent: &str, now: Instant) -> Option<Instant> {
        let State { limits, last_calls } = &mut *self.state();
        let (name, interval) = limits.get(agent)?;
        let due = last_calls.get(name).map_or(now, |last| *last + *interval);
        if due > now {
            return Some(due);
        }
        last_calls.insert(name.clone(), due.max(now - TIMER_SLACK));
        None
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
