//! The log on Kafka. This is the only crate that uses rdkafka.
//!
//! ```text
//! WORKFLOW.in -> intake -> commands -> partition -> events, tasks.AGENT, controls, WORKFLOW.out, …
//!                             ^                                  |
//!                             +------------- worker <------------+
//! ```

mod background_drop;
mod client;
mod client_cache;
mod cluster;
mod connection;
mod controls;
mod deliveries;
pub mod deltas;
mod direct;
pub mod erasure;
pub mod escalations;
mod feed;
mod group;
mod group_offsets;
mod headers;
mod health;
pub mod intake;
mod lag;
pub mod lost_tasks;
mod metadata;
mod native;
mod nodes;
mod oauth;
mod offload;
pub mod partition;
mod partition_reader;
mod peers;
mod properties;
pub mod queues;
mod registry;
mod rejection;
mod scan;
mod schema_registry;
mod sender;
pub mod settings;
mod shared_clients;
mod standalone_consumer;
mod task_fences;
mod topics;
mod torn;
mod transaction;
mod transactional_offsets;
mod trigger_progress;
mod values;
mod web;
mod wire;
pub mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use belay_core::ImpossibleHistory;
use belay_core::avro::DecodeError;
use belay_orchestrator::Supervisor;
use belay_store::StoreError;
use rdkafka::error::KafkaError;

pub use background_drop::clients_closed;
pub use cluster::Cluster;
pub use lag::{Lag, LagMonitor};
pub use nodes::NodeInfo;
pub use partition::Assignment;
pub use peers::{ExpectedReply, Peers};
pub use schema_registry::{SchemaRegistry, SchemaRegistrySettings};
pub use sender::Sender;
pub use topics::TopicMonitor;
pub use trigger_progress::TopicProgress;

/// How long a thread blocks before it checks whether it should stop.
const POLL: Duration = Duration::from_millis(100);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Runs `attempt` until it succeeds, fails fatally, or the node stops. This is the one recovery
/// path: whatever went wrong with Kafka, `attempt` has dropped its clients and its staged state,
/// and starts again from what is committed.
fn run_with_restarts(
    supervisor: &Supervisor,
    what: &str,
    mut attempt: impl FnMut() -> Result<()>,
) -> Result<()> {
    while !supervisor.is_stopping() {
        match attempt() {
            Err(error) if is_fatal(&error) => return Err(error),
            Err(error) => {
                tracing::warn!("{what} starts over: {error:#}");
                metrics::counter!("belay_kafka_restarts_total").increment(1);
                supervisor.pause(RETRY_PAUSE);
            }
            Ok(()) => break,
        }
    }
    Ok(())
}

/// Retries a step of a node's startup for a while, since a broker may just be restarting.
async fn retry_at_startup<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let give_up_at = Instant::now() + STARTUP_TIMEOUT;
    loop {
        match attempt().await {
            Err(error) if error.is::<KafkaError>() && Instant::now() < give_up_at => {
                tracing::info!("waiting for Kafka: {error:#}");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}

/// Fails if a read has had no record for too long. The error is one that a startup retries.
fn require_answer(source: &str, heard_at: Instant) -> Result<()> {
    match heard_at.elapsed() < REQUEST_TIMEOUT {
        true => Ok(()),
        false => {
            let timeout = KafkaError::Global(rdkafka::types::RDKafkaErrorCode::RequestTimedOut);
            Err(anyhow::Error::new(timeout).context(format!("{source} did not answer")))
        }
    }
}

/// Whether an error means damaged or lost data, which no retry can cure.
fn is_fatal(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(StoreError::HistoryPending(_) | StoreError::Unavailable(_)) => false,
        Some(_) => true,
        None => {
            error.is::<DecodeError>()
                || error.is::<ImpossibleHistory>()
                || error.is::<partition::RecordsGone>()
                || error.is::<topics::Fatal>()
        }
    }
}

/// Locks a mutex even if a thread panicked while holding it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_startup_tries_a_read_again_that_had_no_answer() {
        let heard_at = Mutex::new(Instant::now() - REQUEST_TIMEOUT);
        let read = async || {
            require_answer("registry", std::mem::replace(&mut *lock(&heard_at), Instant::now()))
        };
        retry_at_startup(read).await.expect("the second read has its answer");
    }
}
