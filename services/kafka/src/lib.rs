//! The log on Kafka. This is the only crate that uses rdkafka.
//!
//! ```text
//! WORKFLOW.in -> intake -> commands -> partition -> events, tasks.AGENT, controls, WORKFLOW.out, …
//!                             ^                                  |
//!                             +------------- worker <------------+
//! ```

mod cluster;
mod connection;
pub mod escalations;
mod group;
pub mod intake;
pub mod partition;
mod placement;
mod rejection;
mod sender;
mod topics;
mod transaction;
pub mod worker;

use std::time::Duration;

use anyhow::Result;
use belay_core::ImpossibleHistory;
use belay_core::avro::DecodeError;
use belay_orchestrator::Crew;
use belay_store::StoreError;

pub use cluster::{Cluster, MAX_VALUE_BYTES};
pub use sender::Sender;

/// How long a thread blocks before it looks whether it should stop.
const POLL: Duration = Duration::from_millis(100);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The one recovery path: whatever went wrong with Kafka, `attempt` has dropped its clients and
/// its staged state, and starts again from what is committed. Damage is not retried.
fn keep_trying(crew: &Crew, what: &str, mut attempt: impl FnMut() -> Result<()>) -> Result<()> {
    while !crew.is_stopping() {
        match attempt() {
            Err(error) if is_damage(&error) => return Err(error),
            Err(error) => {
                tracing::warn!("{what} starts over: {error:#}");
                crew.pause(RETRY_PAUSE);
            }
            Ok(()) => break,
        }
    }
    Ok(())
}

fn is_damage(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(StoreError::HistoryPending(_)) => false,
        Some(_) => true,
        None => {
            error.is::<DecodeError>()
                || error.is::<ImpossibleHistory>()
                || error.is::<partition::RecordsGone>()
        }
    }
}
