//! Sets the gauges that describe the whole log.

use std::collections::BTreeMap;

use anyhow::Result;
use belay_core::order::PauseKind;
use belay_kafka::Lag;
use belay_orchestrator::now_ms;
use metrics::gauge;

use super::Node;
use crate::backend::Copies;
use crate::views::Pace;

impl Node {
    pub(crate) fn update_partition_gauges(&self) {
        let ownership = self.backend.ownership();
        gauge!("belay_partitions").set(ownership.len() as f64);
        gauge!("belay_partitions_owned")
            .set(ownership.iter().filter(|is_mine| **is_mine).count() as f64);
        let Copies { kept, missing } = self.backend.copies();
        gauge!("belay_partitions_kept").set(kept as f64);
        gauge!("belay_partitions_missing").set(missing as f64);
    }

    /// A node that is catching up sets nothing, since its store is out of date.
    pub(crate) fn update_store_gauges(&self) -> Result<()> {
        if !self.is_ready() {
            return Ok(());
        }
        self.update_schedule_gauges()?;
        gauge!("belay_runs_live").set(self.store().count_live_runs()? as f64);
        for tally in self.store().count_requests()? {
            let age_ms = tally.oldest_at_ms.map_or(0, |at_ms| (now_ms() - at_ms).max(0));
            let labels = [("kind", tally.kind.name())];
            gauge!("belay_requests_waiting", &labels).set(tally.count as f64);
            gauge!("belay_oldest_request_age_seconds", &labels).set(age_ms as f64 / 1e3);
        }
        self.update_pace_gauges()
    }

    /// Every workflow and agent gets its series, so that one which is no longer held shows zero.
    fn update_pace_gauges(&self) -> Result<()> {
        let catalog = &self.project().catalog;
        let Pace { pauses, queues, .. } = self.views.pace([])?;
        let workflows = catalog.plans.keys().map(|name| (PauseKind::Workflow, name));
        let agents = catalog.contracts.keys().map(|name| (PauseKind::Agent, name));
        let mut depths = BTreeMap::new();
        for (kind, name) in workflows.chain(agents) {
            let is_paused = pauses.iter().any(|pause| (pause.kind, &pause.name) == (kind, name));
            gauge!("belay_paused", "kind" => kind.name(), "name" => name.clone())
                .set(f64::from(is_paused));
            let causes = if kind == PauseKind::Agent { &["agent"][..] } else { &["key", "start"] };
            depths.extend(causes.iter().map(|cause| ((*cause, name), 0)));
        }
        for queue in &queues {
            let name = queue.agent.as_ref().unwrap_or(&queue.workflow);
            depths.entry((&queue.waits_for, name)).and_modify(|runs| *runs += queue.runs);
        }
        for ((cause, name), runs) in depths {
            gauge!("belay_runs_queued", "waits_for" => cause.to_owned(), "name" => name.clone())
                .set(runs as f64);
        }
        for (name, contract) in &catalog.contracts {
            let per_second = contract.rate().map_or(0.0, |(_, rate)| rate.per_second());
            gauge!("belay_rate_limit_per_second", "agent" => name.clone()).set(per_second);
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
        self.update_topic_trigger_gauges();
        Ok(())
    }
}
