//! Tells workers when a run no longer needs the sessions that it has with MCP servers.

use belay_protocol::{Attempt, Directive};

use super::Decider;
use crate::Status;

impl Decider<'_> {
    pub(super) fn release_sessions(&mut self) {
        let Some(tool) = self.plan.mcp_tools.first().filter(|_| !self.decision.events.is_empty())
        else {
            return;
        };
        let directive = match self.run.status() {
            Status::Running => return,
            Status::Queued if self.run.awaits_key() => return,
            Status::Waiting | Status::Queued => Directive::RunWaits,
            _ => Directive::RunEnded,
        };
        // The directive is about the whole run, so it names no step. Naming an MCP tool keeps it from
        // consumers outside Belay, which look only at their own agents.
        let run_id = self.run.id.clone();
        self.send_control(
            Attempt { run_id, key: String::new(), agent: tool.clone(), number: 0 },
            directive,
        );
    }
}
