//! Fills a node's hub from the topic of deltas, once anyone here may read them.

use std::sync::{Arc, Once};
use std::time::Duration;

use belay_kafka::{Cluster, deltas};
use belay_orchestrator::Supervisor;
use tokio_util::sync::CancellationToken;

use super::hub::DeltaHub;

/// A reader waits this long for the consumer. After that it at least gets the events.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// A hub with its consumer, which a node without readers never starts.
pub(crate) struct KafkaDeltas {
    hub: Arc<DeltaHub>,
    cluster: Cluster,
    supervisor: Supervisor,
    started: Once,
    caught_up: CancellationToken,
}

impl KafkaDeltas {
    pub fn new(cluster: &Cluster, supervisor: &Supervisor) -> Self {
        Self {
            hub: Arc::default(),
            cluster: cluster.clone(),
            supervisor: supervisor.clone(),
            started: Once::new(),
            caught_up: CancellationToken::new(),
        }
    }

    /// Starts the consumer, unless it is running.
    pub fn start(&self) {
        self.started.call_once(|| {
            let caught_up = self.caught_up.clone();
            let started =
                deltas::consume(&self.cluster, self.hub.clone(), caught_up, &self.supervisor);
            started.unwrap_or_else(|error| self.supervisor.fail(&error));
        });
    }

    /// Returns the hub once it has the deltas that were sent so far.
    pub async fn hub(&self) -> &Arc<DeltaHub> {
        self.start();
        let _ = tokio::time::timeout(CATCH_UP_TIMEOUT, self.caught_up.cancelled()).await;
        &self.hub
    }
}
