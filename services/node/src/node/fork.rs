//! Starting a run from an earlier one.

use std::sync::Arc;

use belay_core::shared_row::SharedRow;
use belay_core::{ForkRequest, RunLine, Start, Status};
use belay_orchestrator::Until;
use belay_protocol::{Json, MAX_VALUE_BYTES};

use super::Node;
use super::control::{AppliedPatch, CommandResult};
use super::shared_rows::Change;
use crate::error::Error;
use crate::views::{FORK_OF, Plans, fork_row};

impl Node {
    /// Reads the project's files again, and returns the plan of each workflow.
    pub async fn current_plans(&self) -> Result<Plans, Error> {
        self.reload().await.map_err(Error::refused)?;
        Ok(self.project().catalog.plans.clone())
    }

    /// Starts a fork of the run `source`. The fork may be in another partition, so this node
    /// gathers what it inherits and sends that with the start.
    pub async fn fork(
        self: &Arc<Self>,
        source: &str,
        request: &ForkRequest,
        by: String,
        until: Until,
    ) -> Result<CommandResult, Error> {
        let views = self.views().await;
        let plans = self.current_plans().await?;
        let workflow = views.run(source)?.workflow;
        self.workflow(&workflow)?;
        let current = plans.get(&workflow).ok_or_else(|| {
            Error::Unavailable("the project's files are changing; try again".to_owned())
        })?;
        let (fork, input) = views.fork(source, current, request, by)?;

        let limit = MAX_VALUE_BYTES;
        let run_id = Start::admit(&workflow, &input, Some(&request.id), limit, |_| String::new())
            .map_err(|error| Error::Refused(error.message))?;
        let bytes = Json::of(&fork).text().len() + input.text().len();
        if bytes > limit {
            return Err(Error::Refused(format!(
                "the fork would inherit {bytes} bytes, and the limit is {limit}; \
                 name an early state with --from"
            )));
        }
        // This comes first, so that no redo of the source can miss a fork that has started.
        let row = SharedRow { version: 0, value: Some(source) };
        while self.change_row(&fork_row(Some(source)), row.clone()).await? == Change::Queued {}
        let start = Start::new(current.hash().to_owned(), input, format!("{FORK_OF}{source}"));
        match self.begin(run_id, Start { fork: Some(Arc::new(fork)), ..start }, until).await? {
            RunLine { status: Status::Rejected, error: Some(error), .. } => {
                Err(Error::Refused(error.message))
            }
            line => {
                let run_id = source.to_owned();
                let patch = request.patch.clone().map(|patch| AppliedPatch { patch, run_id });
                let mut result = self.command_result(line, patch).await;
                result.warnings.extend(self.code_warnings(&result.line, source).await);
                Ok(result)
            }
        }
    }

    /// Warns of the results of older code that a fork keeps. One that is still at work may come to
    /// keep any of its source's. The fork has started, so a failure to find out is no error.
    async fn code_warnings(&self, fork: &RunLine, source: &str) -> Vec<String> {
        let run_id =
            fork.run_id.as_deref().filter(|_| fork.is_at_rest()).unwrap_or(source).to_owned();
        let used = self.read(move |views| views.code_used(&run_id)).await.unwrap_or_default();
        let changed = used.changed_in(&self.code_hashes().await.unwrap_or_default());
        let verb = if fork.is_at_rest() { "keeps" } else { "may keep" };
        let warnings = changed.into_iter().map(|agent| {
            format!(
                "the code of `{agent}` has changed since a result that this fork {verb}; to call it \
                 again, use --from, or `belay redo --agent {agent}`"
            )
        });
        warnings.collect()
    }
}
