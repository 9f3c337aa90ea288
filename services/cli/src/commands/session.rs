//! The life of a command that works on runs, from connecting to an orderly stop.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use belay_node::Purpose;

use crate::client::Client;
use crate::global::Global;
use crate::output;
use crate::runtime::{INTERRUPTED, block_on, stop_signal, unless_stopped_again};

const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// Does a command's work with a client, and then stops in order. `purpose` is None for a command
/// that only reads.
pub fn with_client(
    global: &Global,
    purpose: Option<Purpose>,
    work: impl AsyncFnOnce(&Client) -> Result<ExitCode>,
) -> Result<ExitCode> {
    block_on(async {
        let client = Client::connect(global, purpose).await?;
        let asked_to_stop = stop_signal()?;
        if purpose.is_none() {
            tokio::spawn(exit_if_stuck(stop_signal()?));
        }
        let work = async {
            let outcome = work(&client).await;
            // This is needed even after a refusal, since other commands may be going through this one.
            let finished = client.finish().await;
            outcome.and_then(|code| finished.map(|()| code))
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = asked_to_stop => {
                output::note("Stopping. Nothing is lost: `belay run` or `belay serve` goes on from here.");
                Ok(INTERRUPTED.into())
            }
        };
        unless_stopped_again(client.close()).await?;
        outcome
    })
}

/// A read that waits for the brokers, or for room in a pipe, holds the thread that hears the signal.
async fn exit_if_stuck(asked_to_stop: impl Future<Output = ()>) {
    asked_to_stop.await;
    tokio::time::sleep(STOP_TIMEOUT).await;
    std::process::exit(INTERRUPTED.into())
}
