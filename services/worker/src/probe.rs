//! Finds out whether an agent starts, without calling it.

use std::time::Duration;

use belay_protocol::MAX_VALUE_BYTES;
use belay_spec::Contract;
use tokio::sync::mpsc;

use crate::config::{AgentSettings, WorkerConfig};
use crate::launch::LaunchSpec;
use crate::pool::MIN_START_TIMEOUT;
use crate::process::{Process, ProcessContext, ProcessEvent};
use crate::protocol::{AgentMessage, Introduction};

/// Why an agent did not become ready.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("its contract has no `run`")]
    NoRunner,
    /// It speaks another version of the protocol.
    #[error("{0}")]
    Incompatible(String),
    /// Its process ended. The text has the cause, and then the end of its log.
    #[error("{0}")]
    Exited(String),
    #[error("it did not print {{\"type\":\"ready\"}} and flush it within {}s", .0.as_secs())]
    TimedOut(Duration),
}

/// Starts one process as a pool would, and ends it once it is ready.
pub async fn probe(
    contract: &Contract,
    settings: &AgentSettings,
    config: &WorkerConfig,
) -> Result<Introduction, ProbeError> {
    let launch = LaunchSpec::of(contract, settings, config).ok_or(ProbeError::NoRunner)?;
    let (sender, mut events) = mpsc::channel(64);
    let context = ProcessContext {
        serial: 0,
        max_value_bytes: MAX_VALUE_BYTES,
        start_deadlines: None,
        events: sender,
    };
    let process = Process::start(launch.command(config), context);
    let readiness = async {
        loop {
            match events.recv().await.map(|(_, event)| event) {
                Some(ProcessEvent::Message(AgentMessage::Ready(said))) => return Ok(*said),
                Some(ProcessEvent::Message(AgentMessage::Incompatible(cause))) => {
                    return Err(ProbeError::Incompatible(cause));
                }
                Some(ProcessEvent::Exited { cause, log_tail }) => {
                    let lines = [vec![cause.message], log_tail].concat();
                    return Err(ProbeError::Exited(lines.join("\n")));
                }
                Some(_) => {}
                None => return Err(ProbeError::Exited("it was killed".to_owned())),
            }
        }
    };
    let timeout = MIN_START_TIMEOUT.max(Duration::from_millis(contract.timeout.ms as u64));
    let outcome = tokio::time::timeout(timeout, readiness).await;
    drop(process);
    while events.recv().await.is_some() {}
    outcome.unwrap_or(Err(ProbeError::TimedOut(timeout)))
}
