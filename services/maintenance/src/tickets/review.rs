//! Turns a person's review of a report into a run of `correct`.
//!
//! Invariant: the nth review of a ticket has one run id. So a review that is sent twice counts once,
//! and of two people who review at the same time, one is refused.

use belay_core::order::QueueCause;
use belay_core::{RunLine, Status};
use belay_node::{Error, NewRun, RunView};
use belay_protocol::Code;
use belay_triage::{History, Review};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Ticket, WORKFLOW, subject};

/// The workflow that records a review.
pub const CORRECT: &str = "correct";
/// A review's id is tried with this many suffixes, past runs that failed before they recorded it.
const MAX_TRIES: usize = 20;

/// A person's review of a report. With no changes, it accepts the report as it stands.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviewRequest {
    /// The new value of `is_failure`, `site_code` or an ISO 14224 field. Null clears a code.
    #[serde(default)]
    pub changes: Map<String, Value>,
    /// What was done about the fault.
    pub action: Option<String>,
    /// How many reviews the sender has seen. If there are more by now, this one is refused.
    pub seen: Option<usize>,
}

/// A review that has been checked, and can be started.
pub struct Correction {
    /// The key of its ticket's case.
    pub key: String,
    /// The run of the review before it, which may still be writing the report back.
    pub previous_run: Option<String>,
    id: String,
    input: Value,
    source: String,
}

/// Describes a run as a ticket, or says why it is none.
pub fn ticket(run: &RunView, input: &Value, history: &History) -> Result<Ticket, Error> {
    Ticket::of(run, input, history).filter(|_| run.workflow == WORKFLOW).ok_or_else(|| {
        let id = run.line.run_id.as_deref().unwrap_or_default();
        Error::NotFound(format!("`{id}` has no report; choose a ticket that has one"))
    })
}

impl Correction {
    /// Checks a review against the report as it stands. Returns None if it would add nothing to the
    /// earlier reviews.
    pub fn of(
        (run, input): (&RunView, &Value),
        request: &ReviewRequest,
        by: &str,
        history: &History,
    ) -> Result<Option<Self>, Error> {
        let ticket = ticket(run, input, history)?;
        let report = ticket.report().ok_or_else(|| {
            Error::Refused(format!("{} has no report yet; first answer its request", ticket.id))
        })?;
        let standing = history.standing(&ticket.key);
        let count = standing.reviews.len();
        if request.seen.is_some_and(|seen| seen < count) {
            return Err(overtaken(standing.reviews.last()));
        }
        let present = history.corrected(&ticket.key, &report.coding);
        let (coding, fields) =
            history.revise(&present, &request.changes).map_err(Error::Refused)?;
        let action = request.action.as_deref().map(str::trim);
        let action = action.filter(|it| !it.is_empty() && Some(*it) != standing.action);
        if count > 0 && fields.is_empty() && action.is_none() {
            return Ok(None);
        }
        let mut input = subject(run, input, history);
        input["accepted"] = json!(coding);
        input["accepted"]["duplicate_of"] = json!(report.duplicate_of);
        input["accepted"]["action"] = json!(action.or(standing.action));
        input["action"] = json!(action);
        input["by"] = json!(by);
        fields.into_iter().for_each(|(name, value)| input[name] = value);
        Ok(Some(Self {
            id: format!("review-{:.16}-{}", ticket.key, count + 1),
            input,
            source: format!("a review of {}", ticket.run_id),
            previous_run: standing.reviews.last().and_then(|it| it.run_id.clone()),
            key: ticket.key,
        }))
    }

    /// Starts its run. `send` starts one, and `status` looks up one that is there already.
    pub async fn start<S, L>(
        &self,
        send: impl Fn(NewRun) -> S,
        status: impl Fn(String) -> L,
    ) -> Result<RunLine, Error>
    where
        S: Future<Output = Result<RunLine, Error>>,
        L: Future<Output = Option<Status>>,
    {
        for attempt in 0..MAX_TRIES {
            let id = if attempt == 0 { self.id.clone() } else { format!("{}.{attempt}", self.id) };
            let new = NewRun::new(self.input.clone().into(), &self.source);
            let line = send(NewRun { id: Some(id.clone()), ..new }).await?;
            let is_taken = line.error.as_ref().is_some_and(|error| error.is(Code::IdConflict));
            let run_id = format!("{CORRECT}:{id}");
            let found = if is_taken { status(run_id.clone()).await } else { Some(line.status) };
            match (found, &line.error) {
                (Some(Status::Failed | Status::Cancelled), _) => {}
                (Some(Status::Rejected), Some(error)) => {
                    return Err(Error::Refused(error.message.clone()));
                }
                _ if is_taken => {
                    let cause = format!("another review of this ticket came first, as `{run_id}`");
                    return Err(Error::Refused(format!("{cause}; look at the report again")));
                }
                _ => return Ok(line),
            }
        }
        Err(Error::Refused(format!("the runs of `{CORRECT}` keep failing; look at the latest")))
    }

    /// Whether the history has the review that this run made.
    pub fn is_recorded(&self, run: &RunLine, history: &History) -> bool {
        history.standing(&self.key).reviews.iter().any(|review| review.run_id == run.run_id)
    }
}

fn overtaken(last: Option<&Review>) -> Error {
    let who = last.and_then(|review| review.by.as_deref()).unwrap_or("somebody");
    Error::Refused(format!("{who} has reviewed this ticket meanwhile; look at the report again"))
}

/// Says why a run of `correct` has not got to its end.
pub fn hold_up(run: &RunLine) -> String {
    let cause = run.waiting.first().map(belay_node::requests::cause);
    let cause = cause.or_else(|| run.error.as_ref().map(ToString::to_string));
    let cause = cause.or_else(|| {
        let advice = "it goes on once the last review is written back, so look in the Inbox";
        (run.queued_for == Some(QueueCause::Key)).then(|| advice.to_owned())
    });
    let run_id = run.run_id.as_deref().unwrap_or_default();
    format!(
        "`{run_id}` is {}: {}",
        run.status.name(),
        cause.as_deref().unwrap_or("no worker has taken it")
    )
}
