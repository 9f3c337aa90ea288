//! Delivers escalations to the channels in `belay.toml`, at least once and in order.
//!
//! Embedded, an alert is queued in the same write as its request, and leaves the queue only once
//! it is delivered. On Kafka the `escalations` topic is that queue.

mod channel;
mod formats;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use belay_kafka::Cluster;
use belay_orchestrator::Supervisor;
use belay_protocol::Json;
use belay_store::Store;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::settings::AlertChannel;
use channel::Channel;

/// How long a command waits for its alerts before it exits. What is left goes out when Belay next
/// runs.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// The embedded log's queue of alerts for each channel.
pub struct Queues {
    names: Vec<String>,
    store: Arc<Store>,
    added: watch::Sender<()>,
}

/// Sets up the channels. A wrong setting stops a service, but a command only warns and keeps the
/// alerts queued.
fn channels(settings: &BTreeMap<String, AlertChannel>, is_service: bool) -> Result<Vec<Channel>> {
    let mut channels = Vec::new();
    for (name, settings) in settings {
        match Channel::new(name, settings) {
            Ok(channel) => channels.push(channel),
            Err(error) if is_service => return Err(error),
            Err(error) => tracing::warn!("{error:#}; until then its alerts are kept"),
        }
    }
    Ok(channels)
}

/// Delivers an alert from a thread of the supervisor. It returns false if the node stops first.
fn deliver(channel: &Channel, alert: &Json, runtime: &Handle, supervisor: &Supervisor) -> bool {
    runtime.block_on(supervisor.stop_token().run_until_cancelled(channel.deliver(alert))).is_some()
}

/// Starts a thread for each channel, which delivers the `escalations` topic to it.
pub fn feed_from_topic(
    settings: &BTreeMap<String, AlertChannel>,
    cluster: &Cluster,
    supervisor: &Supervisor,
) -> Result<()> {
    channels(settings, true)?.into_iter().try_for_each(|channel| {
        let cluster = cluster.clone();
        let runtime = Handle::current();
        supervisor.spawn("alerts", move |supervisor| {
            belay_kafka::escalations::feed(&cluster, &channel.name, supervisor, |alert| {
                deliver(&channel, alert, &runtime, supervisor)
            })
        })
    })
}

impl Queues {
    /// Starts a thread for each channel, which delivers its queue.
    pub fn start(
        settings: &BTreeMap<String, AlertChannel>,
        is_service: bool,
        store: &Arc<Store>,
        supervisor: &Supervisor,
    ) -> Result<Self> {
        let added = watch::Sender::new(());
        for channel in channels(settings, is_service)? {
            let store = store.clone();
            let mut added = added.subscribe();
            let runtime = Handle::current();
            supervisor.spawn("alerts", move |supervisor| {
                while !supervisor.is_stopping() {
                    match store.next_alert(&channel.name)? {
                        Some((receipt, alert))
                            if deliver(&channel, &alert, &runtime, supervisor) =>
                        {
                            store.remove_alert(&receipt)?
                        }
                        Some(_) => {}
                        None => drop(runtime.block_on(
                            supervisor.stop_token().run_until_cancelled(added.changed()),
                        )),
                    }
                }
                Ok(())
            })?;
        }
        Ok(Self { names: settings.keys().cloned().collect(), store: store.clone(), added })
    }

    /// The names of all channels, including those that cannot be reached.
    pub fn names(&self) -> Vec<String> {
        self.names.clone()
    }

    /// Wakes the channels' threads, after alerts were queued.
    pub fn note_added(&self) {
        self.added.send_replace(());
    }

    /// Waits a short time for the queues to empty.
    pub async fn flush(&self) {
        let is_pending =
            || self.names.iter().any(|name| matches!(self.store.next_alert(name), Ok(Some(_))));
        let deadline = tokio::time::Instant::now() + FLUSH_TIMEOUT;
        while is_pending() {
            if tokio::time::Instant::now() > deadline {
                return tracing::warn!(
                    "some alerts are not delivered yet; the next `run` or `serve` sends them"
                );
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
