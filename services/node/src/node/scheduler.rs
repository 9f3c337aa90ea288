//! Sends the updates that move each workflow's schedules on.

use std::sync::Arc;
use std::time::Duration;

use belay_core::Command;
use belay_core::schedule::{ScheduleState, Uptime};
use belay_orchestrator::{Until, now_ms};
use belay_protocol::Millis;
use belay_spec::Plan;
use belay_spec::trigger::Schedule;
use futures_util::future::join_all;

use super::Node;
use crate::error::Error;

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// An update that has no answer by then is worked out again. It counts once all the same.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

impl Node {
    /// Runs the schedules whose partitions this node owns, for as long as it is polled.
    pub(crate) async fn run_schedules(self: Arc<Self>) {
        let since_ms = now_ms();
        self.backend.catch_up().await;
        loop {
            let project = self.project();
            let mut updates = Vec::new();
            for (workflow, plan) in &project.catalog.plans {
                let schedules = &project.catalog.triggers[workflow].schedules;
                updates.push(self.update_schedules(plan, schedules, since_ms));
            }
            for cause in join_all(updates).await.into_iter().filter_map(Result::err) {
                tracing::debug!("the schedules are looked at again: {cause}");
            }
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }

    async fn update_schedules(
        &self,
        plan: &Plan,
        schedules: &[Schedule],
        since_ms: Millis,
    ) -> Result<(), Error> {
        let id = ScheduleState::id_of(plan.workflow());
        // Nodes with different projects would otherwise undo each other's updates.
        if !self.backend.owns(&id) {
            return Ok(());
        }
        let uptime = Uptime { since_ms, now_ms: now_ms() };
        let Some(update) = self.store().own().schedule_state(&id)?.update(plan, schedules, uptime)
        else {
            return Ok(());
        };
        for error in update.firings.iter().filter_map(|firing| firing.start.as_ref().err()) {
            tracing::error!("a schedule starts no run: {}", error.message);
        }
        let sent = self.send(&id, Command::Schedule(Box::new(update)), Until::Durable);
        tokio::time::timeout(REPLY_TIMEOUT, sent).await.map_err(Error::unavailable)?.map(drop)
    }
}
