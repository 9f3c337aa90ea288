//! Sends one command to each of the runs that a filter chooses, a page at a time.

use std::time::Duration;

use belay_core::{Answer, Command, Request, RequestKind, RunLine, Status};
use belay_orchestrator::Until;
use belay_protocol::{Code, Json, MAX_VALUE_BYTES};
use belay_store::{Awaited, Filter, Order};
use futures_util::stream::{self, FuturesUnordered, StreamExt, TryStreamExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CommandResult, Node};
use crate::error::Error;
use crate::views::{ListOptions, MAX_PAGE, Page, Pagination, RunView, Views};

/// Each run gets a copy of the command, and the copies on their way take no more than this.
const BYTES_IN_FLIGHT: usize = 16 << 20;
/// A run may go on for days, so a page stops waiting once none has come to rest for this long.
const PATIENCE: Duration = Duration::from_secs(5);

/// Which runs a command is for.
#[derive(Clone)]
pub struct Selection {
    pub filter: Filter,
    pub pagination: Pagination,
    pub options: BulkOptions,
}

/// What a command for many runs takes beside the filter.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct BulkOptions {
    /// Words that are all in a run's id or its input.
    pub search: Option<String>,
    /// The last run to take. Any that come after it in this order are left out.
    pub through: Option<String>,
    /// Lists the runs, and changes nothing. Give either this or `yes`.
    #[serde(default)]
    pub dry_run: bool,
    /// Carries the command out.
    #[serde(default)]
    pub yes: bool,
}

/// What became of a command in one of many runs.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BulkLine {
    #[serde(flatten)]
    pub result: CommandResult,
    /// Why this run refused the command, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

impl BulkLine {
    fn unchanged(line: RunLine, refused: Option<String>) -> Self {
        let result = CommandResult { line, not_undone: Vec::new(), warnings: Vec::new() };
        Self { result, refused }
    }
}

impl Selection {
    /// Refuses a selection that is more likely a slip than a wish.
    pub fn check(&self, command: &Command) -> Result<(), Error> {
        let has_words = self.options.search.as_ref().is_some_and(|it| !it.trim().is_empty());
        let cause = if !has_words && self.filter.is_blank() {
            "no filter chooses the runs; give one, such as the workflow or the status"
        } else if self.options.dry_run == self.options.yes {
            "give either `dry_run=true` to list the runs, or `yes=true` to go ahead"
        } else if let Command::Resolve { answer: Answer::ApproveWith(_), .. } =
            command.without_key()
        {
            "a changed input is for one call; name its run"
        } else {
            return Ok(());
        };
        Err(Error::Unreadable(cause.to_owned()))
    }

    /// Returns the command as this run is to get it, or `None` if it does not apply there.
    fn command_for(&self, line: &RunLine, command: &Command) -> Option<Command> {
        match command {
            _ if matches!(line.status, Status::Succeeded | Status::Failed | Status::Cancelled) => {
                None
            }
            Command::Keyed { key, command } => {
                Some(self.command_for(line, command)?.with_key(Some(key.clone())))
            }
            Command::Resolve { request, answer, by, reason, groups } => {
                let fitting = line.waiting.iter().filter(|open| {
                    request.as_ref().is_none_or(|id| *id == open.request_id)
                        && self.is_answered_by(open, answer)
                });
                let requests: Vec<_> = fitting.map(|open| open.request_id.clone()).collect();
                (!requests.is_empty()).then(|| Command::ResolveEach {
                    requests,
                    answer: answer.clone(),
                    by: by.clone(),
                    reason: reason.clone(),
                    groups: groups.clone(),
                })
            }
            _ => Some(command.clone()),
        }
    }

    fn is_answered_by(&self, request: &Request, answer: &Answer) -> bool {
        let is_chosen = self.filter.error.as_ref().is_none_or(|wanted| {
            request.error_code.is_some_and(|code| wanted.parse() == Ok(code))
                || request.error_name.as_ref().is_some_and(|name| wanted.eq_ignore_ascii_case(name))
        });
        let wants_signals = self.filter.waits_for == Some(Awaited::Signal);
        let takes_it = match (request.kind, answer) {
            (RequestKind::Signal, Answer::Output(_)) => wants_signals,
            (RequestKind::Signal, Answer::Fail) => self.filter.waits_for != Some(Awaited::Person),
            (RequestKind::Escalation, Answer::Retry | Answer::Output(_) | Answer::Fail)
            | (RequestKind::Approval, Answer::Approve | Answer::Reject | Answer::Fail) => {
                !wants_signals
            }
            _ => false,
        };
        // Such a step may have taken effect, so a sweep must not repeat it unless it names the error.
        let may_repeat_effect = request.error_code == Some(Code::InDoubt as i64)
            && matches!(answer, Answer::Retry)
            && self.filter.error.is_none();
        is_chosen && takes_it && !may_repeat_effect
    }
}

impl Views {
    /// Lists one page of the runs that a command would be sent to.
    pub fn preview(
        &self,
        selection: &Selection,
        command: &Command,
    ) -> Result<Page<BulkLine, String>, Error> {
        selection.check(command)?;
        let Selection { filter, pagination, options } = selection;
        let listing = ListOptions { search: options.search.clone(), brief: false };
        let Page { lines: mut runs, mut next } = self.runs(filter, pagination, &listing)?;
        if let Some(last) = &options.through {
            let position = |run: &RunView| (run.started_at_ms, run.line.run_id.clone());
            let last = position(&self.run(last)?);
            let is_past = |run: &RunView| match pagination.order {
                Order::Oldest => position(run) > last,
                Order::Newest => position(run) < last,
            };
            next = next.filter(|_| !runs.last().is_some_and(is_past));
            runs.retain(|run| !is_past(run));
        }
        let lines = runs.into_iter().map(|run| run.line);
        let chosen = lines.filter(|line| selection.command_for(line, command).is_some());
        Ok(Page { lines: chosen.map(|line| BulkLine::unchanged(line, None)).collect(), next })
    }
}

impl Node {
    /// Resolves, signals or cancels one page of the chosen runs. A refusal holds up no other run.
    pub async fn command_many(
        &self,
        selection: &Selection,
        command: &Command,
        until: Until,
    ) -> Result<Page<BulkLine, String>, Error> {
        let written = Json::of(command);
        written
            .within(MAX_VALUE_BYTES)
            .map_err(|it| Error::Refused(format!("the command {it}")))?;
        let views = self.views().await.clone();
        let listed = tokio::task::spawn_blocking({
            let selection = selection.clone();
            let command = command.clone();
            move || views.preview(&selection, &command)
        });
        let page = listed.await.map_err(Error::unavailable)??;
        if selection.options.dry_run {
            return Ok(page);
        }
        let mut lines: Vec<_> = stream::iter(page.lines)
            .map(|chosen| self.send_to(chosen.result.line, selection, command))
            .buffered((BYTES_IN_FLIGHT / written.text().len()).clamp(1, MAX_PAGE))
            .try_collect()
            .await?;
        if until == Until::AtRest {
            self.wait_for_rest(&mut lines).await;
        }
        Ok(Page { lines, next: page.next })
    }

    async fn send_to(
        &self,
        line: RunLine,
        selection: &Selection,
        command: &Command,
    ) -> Result<BulkLine, Error> {
        let Some((run_id, command)) =
            line.run_id.as_ref().zip(selection.command_for(&line, command))
        else {
            return Ok(BulkLine::unchanged(line, None));
        };
        Ok(match self.send(run_id, command, Until::Durable).await? {
            Ok(line) => BulkLine { result: self.command_result(line, None).await, refused: None },
            Err(refusal) => BulkLine::unchanged(line, Some(refusal.to_string())),
        })
    }

    async fn wait_for_rest(&self, lines: &mut [BulkLine]) {
        let moving = lines.iter_mut().filter(|it| it.result.line.status == Status::Running);
        let mut waits = FuturesUnordered::new();
        for moving in moving.filter(|it| it.refused.is_none()) {
            waits.push(async move {
                let run_id = moving.result.line.run_id.clone().unwrap_or_default();
                // The command has taken effect, so the earlier line stands if this fails.
                if let Ok(Ok(line)) = self.send(&run_id, Command::Wake, Until::AtRest).await {
                    moving.result = self.command_result(line, None).await;
                }
            });
        }
        while let Ok(Some(())) = tokio::time::timeout(PATIENCE, waits.next()).await {}
    }
}
