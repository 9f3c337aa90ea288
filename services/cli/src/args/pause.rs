//! The options of `belay pause` and `resume`.

use belay_core::order::{Pause, PauseKind};
use clap::{ArgGroup, Args};

use super::By;

#[derive(Args)]
#[command(group(ArgGroup::new("target").required(true).args(["workflow", "agent"])))]
pub struct PauseTarget {
    workflow: Option<String>,
    /// An agent, in place of a workflow
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten)]
    by: By,
    /// Why; shown by `belay queues`
    #[arg(long)]
    reason: Option<String>,
}

impl PauseTarget {
    pub fn into_pause(self, is_paused: bool) -> Pause {
        let kind = if self.agent.is_some() { PauseKind::Agent } else { PauseKind::Workflow };
        let name = self.agent.or(self.workflow).unwrap_or_default();
        Pause { kind, name, is_paused, by: self.by.name, reason: self.reason, at_ms: 0 }
    }
}
