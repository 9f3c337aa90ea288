//! Commands, which are the only way to change a run, and their refusals.

use std::sync::Arc;

use belay_protocol::json::digest;
use belay_protocol::text::shorten;
use belay_protocol::{Code, Json, Report, StepError, TraceParent};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::order::{KeyNotice, OrderCommand};
use crate::schedule::ScheduleUpdate;
use crate::thread::{ThreadCommand, ThreadNotice};
use crate::{Fork, Secrets, StepId};

const MAX_ID_BYTES: usize = 200;
const MAX_REFUSAL_BYTES: usize = 2048;

/// An instruction to one run, which [`crate::decide`] turns into events or refuses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Creates the run. A repeat with the same input only wakes it.
    Start(Start),
    /// A worker reports on an attempt.
    Report(Report),
    /// Answers a request, which need not be named if it is the only one open.
    Resolve {
        request: Option<String>,
        answer: Answer,
        by: String,
        reason: Option<String>,
        /// The sender's groups, or `None` for a sender who needs no token and may answer anything.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        groups: Option<Vec<String>>,
    },
    /// Answers those of the requests that take the answer, and is refused if none does. A repeat
    /// with its key counts as the same command, whichever requests it names.
    ResolveEach {
        requests: Vec<String>,
        answer: Answer,
        by: String,
        reason: Option<String>,
        groups: Option<Vec<String>>,
    },
    /// Sends a named value to the run.
    Signal { name: String, value: Json, by: String },
    /// Stops the run, and undoes its reversible steps.
    Cancel { by: String, reason: Option<String> },
    /// Changes the input by a JSON merge patch.
    Amend { patch: Json, by: String },
    /// Wraps a resolve, signal, cancel or amend, so that it counts once however often it is sent.
    Keyed { key: String, command: Box<Command> },
    /// Does whatever has come due.
    Wake,
    /// Marks every attempt in flight as lost, because the process that held them has stopped.
    AbandonAttempts,
    /// Starts the attempt of the run's oldest call that is queued for this agent.
    Release { agent: String },
    /// This is for a key, a rate limit or a partition, and not for a run.
    Order(Box<OrderCommand>),
    /// The key with this id has news for the run.
    FromKey { key: String, notice: KeyNotice },
    /// Moves the history of an ended run out of the store. No event records the move.
    Move(crate::Tier),
    /// Writes the run's events to a shared log again, starting at `from_seq`, so that the log can be
    /// trimmed up to the offset `before`. No event records it.
    Carry { from_seq: i64, before: i64 },
    /// This is for a partition, and not for a run.
    Erasure(Box<crate::erasure::ErasureCommand>),
    /// Links an ended run to its redo. No event records the link.
    Supersede { by: String },
    /// This is for the thread with the command's id, and not for a run.
    Thread(ThreadCommand),
    /// This is for the schedules of a workflow, and not for a run.
    Schedule(Box<ScheduleUpdate>),
    /// A thread has news for the agent at this step.
    FromThread { thread: String, step: StepId, notice: ThreadNotice },
}

/// The command that creates a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// The hash of the definition to run.
    pub definition: String,
    pub input: Json,
    /// Where the input came from, such as `in.jsonl:3`.
    pub source: String,
    /// Whether only to record the run, because nothing is there to execute it yet.
    #[serde(default)]
    pub deferred: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Arc<Fork>>,
    /// The span under which the run is to be traced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceParent>,
}

impl Command {
    /// Wraps the command with an idempotency key, if there is one.
    pub fn with_key(self, key: Option<String>) -> Self {
        match key {
            Some(key) => Self::Keyed { key, command: Box::new(self) },
            None => self,
        }
    }

    /// Returns the command inside any [`Self::Keyed`].
    pub fn without_key(&self) -> &Self {
        match self {
            Self::Keyed { command, .. } => command,
            command => command,
        }
    }
}

impl Start {
    /// Makes a start that runs at once, is not a fork and joins no trace.
    pub fn new(definition: String, input: Json, source: String) -> Self {
        Self { definition, input, source, deferred: false, fork: None, trace: None }
    }

    /// Returns a hash that tells a repeat of this start from a conflicting one.
    pub(crate) fn digest(&self) -> String {
        let input = self.input.digest();
        match &self.fork {
            // A run has one redo, whatever the options of a second start are.
            Some(fork) if fork.redo.is_some() => digest(&["redo", &fork.source]),
            Some(fork) => digest(&[&input, &fork.source, fork.from.as_deref().unwrap_or("")]),
            None => input,
        }
    }

    /// Checks that the log can carry an input, and returns the id of its run.
    ///
    /// The id is `chosen_id`, or else the input's `id`, or else a hash. For that hash, `origin`
    /// gets the input's digest and must return a text that tells this input from equal ones, and is
    /// the same each time that the input is read.
    pub fn admit(
        workflow: &str,
        input: &Json,
        chosen_id: Option<&str>,
        max_value_bytes: usize,
        origin: impl FnOnce(&str) -> String,
    ) -> Result<String, StepError> {
        if !input.is_object() {
            let cause = "the record is not a JSON object; write it as {\"field\": value}";
            return Err(Code::InvalidInput.error(cause));
        }
        input
            .within(max_value_bytes)
            .map_err(|cause| Code::TooLarge.error(format!("the input {cause}")))?;
        let chosen_id = chosen_id.map(Value::from);
        let id = match chosen_id.as_ref().or_else(|| input.field("id").map(Json::value)) {
            None | Some(Value::Null) => {
                let content = input.digest();
                digest(&[&origin(&content), &content])[..20].to_owned()
            }
            Some(Value::String(id)) => id.clone(),
            Some(Value::Number(id)) if !id.is_f64() => id.to_string(),
            Some(_) => String::new(),
        };
        if id.is_empty() || id.len() > MAX_ID_BYTES {
            return Err(Code::InvalidInput.error(format!(
                "`id` must be an integer or text of 1 to {MAX_ID_BYTES} bytes; \
                 correct it, or leave it out to have one made"
            )));
        }
        Ok(format!("{workflow}:{id}"))
    }
}

impl Refusal {
    pub(crate) fn masked(self, secrets: &Secrets) -> Self {
        match self {
            Self::NoSuchRun(_) | Self::Forbidden(_) => self,
            Self::Rejected(error) => Self::Rejected(secrets.mask_error(error)),
            Self::NotAllowed(cause) => Self::NotAllowed(secrets.mask_text(&cause).into_owned()),
        }
    }

    /// Shortens the message, which may quote a large command.
    pub fn bounded(self) -> Self {
        match self {
            Self::NoSuchRun(run_id) => Self::NoSuchRun(shorten(run_id, MAX_REFUSAL_BYTES)),
            Self::Rejected(error) => Self::Rejected(StepError {
                message: shorten(error.message, MAX_REFUSAL_BYTES),
                ..error
            }),
            Self::NotAllowed(cause) => Self::NotAllowed(shorten(cause, MAX_REFUSAL_BYTES)),
            Self::Forbidden(cause) => Self::Forbidden(shorten(cause, MAX_REFUSAL_BYTES)),
        }
    }
}

/// A person's answer to a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Retry,
    Output(Json),
    Fail,
    Approve,
    /// Approves the call with this input in place of its own.
    ApproveWith(Json),
    Reject,
}

impl Answer {
    /// Approves a call, with a changed input if there is one.
    pub fn approve(input: Option<Json>) -> Self {
        input.map_or(Self::Approve, Self::ApproveWith)
    }
}

/// Why a command changed nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    #[error("there is no run `{0}`; `belay runs` lists those there are")]
    NoSuchRun(String),
    /// The input cannot become a run.
    #[error("{}", .0.message)]
    Rejected(StepError),
    #[error("{0}")]
    NotAllowed(String),
    /// Someone else could give this command.
    #[error("{0}")]
    Forbidden(String),
}
