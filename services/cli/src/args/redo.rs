//! The options of `belay redo`.

use belay_core::redo::RedoTarget;
use belay_node::RedoSelection;
use clap::{ArgGroup, Args};

use super::{By, Key, Runs};

#[derive(Args)]
#[command(group(ArgGroup::new("action").args(["dry_run", "yes", "jobs", "stop", "resume"])))]
#[command(group(ArgGroup::new("on_jobs").args(["jobs", "stop", "resume"]).conflicts_with_all(["choice", "search", "agent", "from"])))]
pub struct Redo {
    /// The runs that called this agent, as after a fix to its code [default: those that the current files would change]
    #[arg(long, value_name = "NAME", conflicts_with = "from")]
    agent: Option<String>,
    /// The runs that were in this state. Every call from there on is made again
    #[arg(long, value_name = "STATE")]
    from: Option<String>,
    /// List the runs, and sum the calls, their last cost and the approvals. It calls nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Start the job, and follow it to its end
    #[arg(long)]
    pub yes: bool,
    /// List the jobs, with their progress
    #[arg(long)]
    pub jobs: bool,
    /// Have a job fork no more runs
    #[arg(long, value_name = "JOB")]
    pub stop: Option<String>,
    /// Let a job go on, and follow it to its end
    #[arg(long, value_name = "JOB")]
    pub resume: Option<String>,
    #[command(flatten)]
    pub by: By,
    #[command(flatten)]
    pub key: Key,
    #[command(flatten)]
    pub runs: Runs,
}

impl Redo {
    pub fn selection(&self) -> RedoSelection {
        RedoSelection {
            filter: self.runs.choice.filter(),
            search: self.runs.search.clone(),
            target: RedoTarget { agent: self.agent.clone(), from: self.from.clone() },
        }
    }
}
