//! Sets the gauges that describe the whole log.

use anyhow::Result;
use belay_kafka::Lag;
use belay_orchestrator::now_ms;
use metrics::gauge;

use super::Node;

impl Node {
    pub(crate) fn update_partition_gauges(&self) {
        let ownership = self.backend.ownership();
        gauge!("belay_partitions").set(ownership.len() as f64);
        gauge!("belay_partitions_owned")
            .set(ownership.iter().filter(|is_mine| **is_mine).count() as f64);
    }

    /// A node that is catching up sets nothing, since its store is out of date.
    pub(crate) fn update_store_gauges(&self) -> Result<()> {
        if !self.is_ready() {
            return Ok(());
        }
        gauge!("belay_runs_live").set(self.store().count_live_runs()? as f64);
        for tally in self.store().count_requests()? {
            let age_ms = tally.oldest_at_ms.map_or(0, |at_ms| (now_ms() - at_ms).max(0));
            let labels = [("kind", tally.kind.name())];
            gauge!("belay_requests_waiting", &labels).set(tally.count as f64);
            gauge!("belay_oldest_request_age_seconds", &labels).set(age_ms as f64 / 1e3);
        }
        Ok(())
    }

    pub(crate) fn update_lag_gauges(&self) -> Result<()> {
        let unreachable = gauge!("belay_kafka_unreachable");
        let lags = self.backend.lag();
        unreachable.set(f64::from(lags.is_err()));
        for Lag { stream, name, records } in lags? {
            gauge!("belay_consumer_lag", "stream" => stream, "name" => name).set(records as f64);
        }
        Ok(())
    }
}
