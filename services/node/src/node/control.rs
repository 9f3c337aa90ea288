//! The commands that people send to a run, and what the answer tells them beside the run's line.

use belay_core::history::RemainingEffect;
use belay_core::{Command, Refusal, RunLine, Status};
use belay_orchestrator::Until;
use belay_protocol::{Json, MAX_VALUE_BYTES};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Node, late_answers};
use crate::error::Error;

/// This is well above the longest name of a workflow with the longest id.
const MAX_RUN_ID_BYTES: usize = 1024;

/// A run's line after a command, with what the command's sender should know.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CommandResult {
    #[serde(flatten)]
    pub line: RunLine,
    /// The side effects that remain, oldest first, if the run has failed or is cancelled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_undone: Vec<RemainingEffect>,
    /// What may be a mistake in a command that was carried out all the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// A patch that a command has applied.
pub(super) struct AppliedPatch {
    pub patch: Json,
    /// The run whose input was patched, which for a fork is its source.
    pub run_id: String,
}

impl Node {
    /// Resolves, signals, cancels or amends a run, and waits for as long as `until` says.
    pub async fn command(
        &self,
        run_id: &str,
        command: Command,
        until: Until,
    ) -> Result<CommandResult, Error> {
        if run_id.len() > MAX_RUN_ID_BYTES {
            return Err(Refusal::NoSuchRun(run_id.to_owned()).bounded().into());
        }
        let fits = Json::of(&command).within(MAX_VALUE_BYTES);
        fits.map_err(|cause| Error::Refused(format!("the command {cause}")))?;
        let patch = match command.without_key() {
            Command::Amend { patch, .. } => {
                Some(AppliedPatch { patch: patch.clone(), run_id: run_id.to_owned() })
            }
            _ => None,
        };
        let answered = match command.without_key() {
            Command::Resolve { request, .. } => Some(request.clone()),
            _ => None,
        };
        match (self.send(run_id, command, until).await?, answered) {
            (Err(Refusal::NotAllowed(cause)), Some(request)) => {
                let first = self.first_answer(run_id, request).await;
                Err(Error::Refused(first.map(|it| it + "; ").unwrap_or_default() + &cause))
            }
            (reply, _) => Ok(self.command_result(reply?, patch).await),
        }
    }

    /// The refusal stands without this, so a history that cannot be read is no error.
    async fn first_answer(&self, run_id: &str, request: Option<String>) -> Option<String> {
        let views = self.views().await.clone();
        let run_id = run_id.to_owned();
        let read = move || late_answers::first_answer(&views, &run_id, request.as_deref());
        tokio::task::spawn_blocking(read).await.ok()?.ok()?
    }

    /// Adds to a line what its run's history says. The command has taken effect by now, so a history
    /// that cannot be read gives a warning and not an error.
    pub(super) async fn command_result(
        &self,
        line: RunLine,
        patch: Option<AppliedPatch>,
    ) -> CommandResult {
        let was_unwound = matches!(line.status, Status::Cancelled | Status::Failed);
        let mut result = CommandResult { line, not_undone: Vec::new(), warnings: Vec::new() };
        let run_id = result.line.run_id.clone();
        let Some(run_id) = run_id.filter(|_| was_unwound || patch.is_some()) else { return result };
        let views = self.views().await.clone();
        let read = tokio::task::spawn_blocking(move || {
            let not_undone = was_unwound.then(|| views.not_undone(&run_id)).transpose()?;
            let warnings = patch.map(|it| views.patch_warnings(&run_id, &it.patch, &it.run_id));
            Ok((not_undone.unwrap_or_default(), warnings.transpose()?.unwrap_or_default()))
        });
        match read.await.map_err(Error::unavailable).flatten() {
            Ok(found) => (result.not_undone, result.warnings) = found,
            Err(cause) => result.warnings.push(format!(
                "the command took effect, but the run's history could not be checked: {cause}"
            )),
        }
        result
    }
}
