//! Commits the updates of schedules, and rejects the records whose commands a run has refused.

use anyhow::Result;
use belay_core::schedule::ScheduleUpdate;
use belay_core::{Command, Delivery, Refusal, RunLine};
use belay_protocol::text::MASK;
use belay_protocol::{Code, StepError};
use belay_telemetry::labels::triggered;

use super::Engine;
use crate::{Outgoing, Reply};

impl Engine {
    pub(super) fn update_schedules(
        &mut self,
        id: String,
        ScheduleUpdate { workflow, state, firings }: ScheduleUpdate,
        reply_to: Option<String>,
    ) -> Result<()> {
        let is_next = state.version == self.buffer.schedule_version(&id)? + 1;
        if is_next && state.id == id {
            self.buffer.put_schedule_state(state)?;
            for firing in firings {
                let source = firing.source();
                let outcome = if firing.start.is_ok() { "sent" } else { "rejected" };
                self.telemetry.count(triggered(workflow.clone(), firing.schedule, outcome));
                match firing.start {
                    Ok((to, start)) => {
                        self.deliver(Delivery { to, command: Command::Start(start) })
                    }
                    Err(error) => self.reject(None, source, error, String::new()),
                }
            }
        }
        // An accepted command is answered with its run's line, and schedules have none.
        let refusal = Some(Refusal::NoSuchRun(id));
        self.outgoing.extend(reply_to.map(|token| Outgoing::Reply(Reply { token, refusal })));
        Ok(())
    }

    /// Rejects the record that a refused signal or amendment was made from. It comes without its
    /// `original` if it may hold secrets.
    pub(super) fn reject_refused(
        &mut self,
        run_id: &str,
        source: String,
        refusal: &Refusal,
        original: Option<String>,
    ) {
        let error = Code::InvalidInput.error(refusal.to_string());
        self.reject(Some(run_id.to_owned()), source, error, original.unwrap_or(MASK.to_owned()));
    }

    fn reject(
        &mut self,
        run_id: Option<String>,
        source: String,
        error: StepError,
        original: String,
    ) {
        self.telemetry.rejected(source.clone(), None, &error);
        let line = RunLine::rejected(run_id, &source, error);
        self.outgoing.push(Outgoing::Rejected { line, original: original.into_bytes() });
    }
}
