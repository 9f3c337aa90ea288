//! What a redo would do and has done, for people.

use std::collections::BTreeMap;
use std::fmt;

use belay_core::RedoPreview;
use belay_core::redo::Estimate;
use belay_node::{RedoJob, RedoStatus};
use belay_protocol::text::{count, one_line};

use super::{local_time, table};

const WIDTH: usize = 260;

/// Says in one row what the redo of a run would call, and why.
pub fn row(preview: &RedoPreview) -> String {
    let reason = (preview.first_difference.as_ref())
        .map_or(String::new(), |it| format!(", as its {} differs in {}", it.kind, it.state));
    let agents = Vec::from_iter(preview.agents.keys().map(String::as_str));
    let calls = if agents.is_empty() { "nothing".to_owned() } else { agents.join(", ") };
    let approvals = match preview.work.approvals {
        0 => String::new(),
        approvals => format!("; {}", count(approvals as usize, "approval")),
    };
    let run = one_line(&preview.run_id, WIDTH);
    format!("{run:<24}  {}", one_line(&format!("calls {calls}{reason}{approvals}"), WIDTH))
}

/// The sums of a dry run.
#[derive(Default)]
pub struct RedoSummary {
    pub examined: usize,
    pub runs: usize,
    work: Estimate,
    downstream: Estimate,
    /// How many redos keep a result of older code, by agent.
    code_changed: BTreeMap<String, usize>,
}

impl RedoSummary {
    /// Counts one run.
    pub fn add(&mut self, preview: &RedoPreview) {
        self.runs += 1;
        self.work += preview.work;
        self.downstream += preview.downstream;
        for agent in &preview.code_changed {
            *self.code_changed.entry(agent.clone()).or_default() += 1;
        }
    }
}

impl fmt::Display for RedoSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} would be redone.", self.runs, count(self.examined, "run"))?;
        if self.runs == 0 {
            return Ok(());
        }
        let mut table = table(&["", "CALLS", "LAST COST", "APPROVALS"]);
        for (name, Estimate { calls, cost, approvals }) in
            [("Made again", self.work), ("Later, if their input changes", self.downstream)]
        {
            let cost = format!("{cost:.4}");
            table.add_row([name.to_owned(), calls.to_string(), cost, approvals.to_string()]);
        }
        write!(f, "\n\n{}", table.trim_fmt())?;
        self.code_changed.iter().try_for_each(|(agent, runs)| {
            write!(f, "\n\n{}", super::replays::code_warning(agent, *runs))
        })
    }
}

/// Says how far a job has come.
pub fn progress(job: &RedoJob) -> String {
    let RedoJob { examined, redone, passed_over, .. } = job;
    format!("{} examined, {redone} redone, {passed_over} passed over", count(*examined, "run"))
}

/// Lays jobs out as a table.
pub fn jobs(jobs: &[RedoJob]) -> String {
    let mut table = table(&["JOB", "STATUS", "STARTED", "BY", "FOR", "PROGRESS"]);
    for job in jobs {
        let status = match job.status {
            RedoStatus::Running => "running",
            RedoStatus::Stopped => "stopped",
            RedoStatus::Done => "done",
        };
        let target = &job.selection.target;
        let purpose = [
            job.selection.filter.workflow.clone(),
            target.agent.as_ref().map(|agent| format!("agent {agent}")),
            target.from.as_ref().map(|state| format!("from {state}")),
        ];
        let purpose = Vec::from_iter(purpose.into_iter().flatten()).join(", ");
        let started = local_time(job.started_at_ms, "%Y-%m-%d %H:%M:%S");
        let problem = job.problem.as_ref().map_or(String::new(), |it| format!("; {it}"));
        let progress = progress(job) + &problem;
        let cells = [&*job.id, status, &started, &job.by, &purpose, &progress];
        table.add_row(cells.map(|cell| one_line(cell, WIDTH)));
    }
    table.trim_fmt()
}
