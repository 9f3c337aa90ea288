//! Chooses the run for a file's record that has no id.
//!
//! Invariant: the same record is the same run for as long as it means the same. It means something
//! else once a git ref that its run read has moved.

mod git_refs;
mod id;
mod path_based;

use std::sync::Arc;

use belay_core::{Run, RunLine, Tier};
use belay_orchestrator::{ClusterStore, Until};
use belay_protocol::{Code, StepError};
use belay_spec::{Contract, Plan, SideEffect};

use super::{NewRun, Node};
use crate::error::Error;
use git_refs::{Refs, Repositories};

pub use id::RowId;
pub use path_based::PathBasedRuns;

enum ChosenRun {
    New(String),
    /// The run's id, and where its record was first read.
    Existing(String, String),
    Rejected(String, StepError),
}

impl Node {
    /// Starts a run, or finds the one that the same input started. If a record without an id has
    /// run from another file, its line has that place as `source`.
    pub async fn start(
        self: &Arc<Self>,
        workflow: &str,
        new: NewRun,
        until: Until,
    ) -> Result<RunLine, Error> {
        let Some(row) = new.id.as_deref().and_then(RowId::parse) else {
            drop(self.start_order.lock().await);
            return self.start_as_given(workflow, new, until).await;
        };
        let project = self.project();
        let plan = project.catalog.plan(workflow)?;
        self.views().await;
        let file = place_of(&new.source).map(|(file, _)| file);
        let index = self.path_based_runs.of(self.store(), workflow).await?;
        let first_id = index.id_of(&row, file).map_or_else(|| row.to_string(), str::to_owned);
        let first_run = format!("{workflow}:{first_id}");
        let (turn, store) = tokio::join!(biased; self.start_order.lock(), self.store().with_run_at_hand(&first_run));
        drop(turn);
        let (id, elsewhere) = match self.choose_run(&store?, plan, &row, first_id)? {
            ChosenRun::New(id) => (id, None),
            ChosenRun::Existing(id, source) => {
                let is_same_file = place_of(&source).map(|(file, _)| file) == file;
                (id, (!is_same_file).then_some(source))
            }
            ChosenRun::Rejected(run_id, error) => {
                return Ok(RunLine::rejected(Some(run_id), &new.source, error));
            }
        };
        let line = self.start_as_given(workflow, NewRun { id: Some(id), ..new }, until).await?;
        Ok(RunLine { source: line.source.or(elsewhere), ..line })
    }

    /// Goes through the record's runs, oldest first, until one still stands for it.
    fn choose_run(
        &self,
        store: &ClusterStore,
        plan: &Plan,
        row: &RowId,
        first_id: String,
    ) -> Result<ChosenRun, Error> {
        let reads_git = plan.contracts().any(|it| plan.runs_git_tool(&it.name, "git_open"));
        let mut repositories = Repositories::new(&self.config.project);
        let mut id = first_id;
        let mut count = 1;
        while let Some(run) = store.local_run(&format!("{}:{id}", plan.workflow()))? {
            let refs = match reads_git {
                true => {
                    tokio::task::block_in_place(|| self.refs_of(&run, plan, &mut repositories))?
                }
                false => Refs::Unchanged,
            };
            match refs {
                Refs::Moved(_) if plan.contracts().all(is_harmless_or_approved) => {}
                Refs::Unknown if run.has_ended() && plan.contracts().all(is_harmless) => {}
                Refs::Moved(name) if run.has_ended() => {
                    let cause = format!(
                        "`{name}` has moved since this record ran as `{}`, and a new run would \
                         repeat its side effects; give the record an id to run it again",
                        run.id
                    );
                    return Ok(ChosenRun::Rejected(run.id, Code::IdConflict.error(cause)));
                }
                _ => return Ok(ChosenRun::Existing(id, run.source)),
            }
            count += 1;
            id = format!("{row}.{count}");
        }
        Ok(ChosenRun::New(id))
    }

    fn refs_of(&self, run: &Run, plan: &Plan, now: &mut Repositories) -> Result<Refs, Error> {
        if run.tier == Some(Tier::Summary) {
            return Ok(Refs::Unknown);
        }
        Ok(now.compare(plan, &self.store().events(run, 1, usize::MAX)?))
    }
}

fn is_harmless(contract: &Contract) -> bool {
    contract.effect == SideEffect::Repeatable
}

fn is_harmless_or_approved(contract: &Contract) -> bool {
    is_harmless(contract) || contract.approval.as_ref().is_some_and(|it| it.condition().is_none())
}

/// The file and the line of a source such as `in.csv:3`.
fn place_of(source: &str) -> Option<(&str, u64)> {
    let (file, line) = source.rsplit_once(':')?;
    // Over HTTP, the name of the caller's token comes first.
    let file = file.split_once(", from ").map_or(file, |(_, file)| file);
    Some((file, line.parse().ok()?))
}
