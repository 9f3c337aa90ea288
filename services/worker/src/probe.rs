//! Finds out whether an agent starts, without calling it.

use std::time::Duration;

use belay_protocol::MAX_VALUE_BYTES;
use belay_spec::Contract;
use tokio::sync::mpsc;

use crate::Site;
use crate::launch::{AgentSettings, Launch};
use crate::pool::LEAST_START_TIME;
use crate::process::{News, Process, Reporter};
use crate::protocol::Said;

/// Starts one process as a pool would, and ends it once it is ready. The error says why it was not.
pub async fn probe(
    contract: &Contract,
    settings: &AgentSettings,
    site: &Site,
) -> Result<(), String> {
    let launch = Launch::of(contract, settings, site).ok_or("its contract has no `run`")?;
    let (sender, mut news) = mpsc::channel(64);
    let reporter =
        Reporter { serial: 0, max_value_bytes: MAX_VALUE_BYTES, permits: None, news: sender };
    let process = Process::start(launch.command(site), reporter);
    let first_word = async {
        loop {
            match news.recv().await.map(|(_, news)| news) {
                Some(News::Said(Said::Ready)) => return Ok(()),
                Some(News::Said(Said::Incompatible(cause))) => return Err(cause),
                Some(News::Gone { cause, last_words }) => {
                    return Err([vec![cause.message], last_words].concat().join("\n"));
                }
                Some(_) => {}
                None => return Err("it was killed".to_owned()),
            }
        }
    };
    let patience = LEAST_START_TIME.max(Duration::from_millis(contract.timeout.ms as u64));
    let outcome = tokio::time::timeout(patience, first_word).await.unwrap_or_else(|_| {
        let seconds = patience.as_secs();
        Err(format!("it did not print {{\"type\":\"ready\"}} and flush it within {seconds}s"))
    });
    drop(process);
    while news.recv().await.is_some() {}
    outcome
}
