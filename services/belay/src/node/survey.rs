//! Sets the gauges that tell of the whole log.

use anyhow::Result;
use belay_kafka::{Lag, Surveyor};
use belay_orchestrator::now_ms;
use metrics::gauge;

use super::{Node, Route};

impl Node {
    pub fn survey_partitions(&self) {
        let (all, owned) = match &self.route {
            Route::Embedded(_) => (1, 1),
            Route::Kafka(link) => {
                let all = link.cluster.settings.partitions.get();
                (all, (0..all).filter(|partition| link.placement.is_mine(*partition)).count())
            }
        };
        gauge!("belay_partitions").set(all);
        gauge!("belay_partitions_owned").set(owned as f64);
    }

    /// A node that is catching up says nothing, rather than what was true once.
    pub fn survey_store(&self) -> Result<()> {
        if !self.is_ready() {
            return Ok(());
        }
        gauge!("belay_runs_live").set(self.store.count_live_runs()? as f64);
        for tally in self.store.count_requests()? {
            let age_ms = tally.oldest_at_ms.map_or(0, |at_ms| (now_ms() - at_ms).max(0));
            let labels = [("kind", tally.kind.name())];
            gauge!("belay_requests_waiting", &labels).set(tally.count as f64);
            gauge!("belay_oldest_request_age_seconds", &labels).set(age_ms as f64 / 1e3);
        }
        Ok(())
    }

    pub fn survey_lag(&self, surveyor: &mut Option<Surveyor>) -> Result<()> {
        let unreachable = gauge!("belay_kafka_unreachable");
        let lags = match (&self.route, surveyor) {
            (Route::Embedded(link), _) => {
                Ok(vec![Lag { stream: "commands", name: String::new(), records: link.queued() }])
            }
            (_, Some(surveyor)) => surveyor.survey(&self.store),
            (Route::Kafka(link), none) => {
                none.insert(Surveyor::new(&link.cluster, &link.project)?).survey(&self.store)
            }
        };
        unreachable.set(f64::from(lags.is_err()));
        for Lag { stream, name, records } in lags? {
            gauge!("belay_consumer_lag", "stream" => stream, "name" => name).set(records as f64);
        }
        Ok(())
    }
}
