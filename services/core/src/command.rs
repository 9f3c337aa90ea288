//! Commands, which are the only way to change a run, and their refusals.

use belay_protocol::text::shorten;
use belay_protocol::{Json, Report, StepError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::erasure::ErasureCommand;
use crate::order::{KeyNotice, OrderCommand};
use crate::schedule::ScheduleUpdate;
use crate::thread::message::{ThreadCommand, ThreadNotice};
use crate::{Secrets, Start, StepId, Tier};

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
    Move(Tier),
    /// Writes the run's events to a shared log again, starting at `from_seq`, so that the log can be
    /// trimmed up to the offset `before`. No event records it.
    Carry { from_seq: i64, before: i64 },
    /// This is for a partition, and not for a run.
    Erasure(Box<ErasureCommand>),
    /// Links an ended run to its redo. No event records the link.
    Supersede { by: String },
    /// This is for the thread with the command's id, and not for a run.
    Thread(ThreadCommand),
    /// This is for the schedules of a workflow, and not for a run.
    Schedule(Box<ScheduleUpdate>),
    /// A thread has news for the agent at this step.
    FromThread { thread: String, step: StepId, notice: ThreadNotice },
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

impl From<OrderCommand> for Command {
    fn from(command: OrderCommand) -> Self {
        Self::Order(Box::new(command))
    }
}

impl From<ErasureCommand> for Command {
    fn from(command: ErasureCommand) -> Self {
        Self::Erasure(Box::new(command))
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
