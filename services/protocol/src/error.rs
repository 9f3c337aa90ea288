//! The errors of steps and runs, and Belay's own codes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::shorten;

const MAX_MESSAGE_BYTES: usize = 4096;

/// Why a step or a run failed. `code` and `name` come from a contract or from [`Code`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct StepError {
    pub code: i64,
    pub name: String,
    pub message: String,
}

impl StepError {
    /// Creates an error, and truncates a long message.
    pub fn new(code: i64, name: &str, message: impl Into<String>) -> Self {
        Self { code, name: name.to_owned(), message: shorten(message.into(), MAX_MESSAGE_BYTES) }
    }

    /// Truncates the name and the message of an error that came from outside.
    pub fn bounded(self) -> Self {
        Self::new(self.code, &shorten(self.name, MAX_MESSAGE_BYTES), self.message)
    }

    /// Whether the error has this one of Belay's own codes.
    pub fn is(&self, code: Code) -> bool {
        self.code == code as i64
    }
}

impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.code, self.name, self.message)
    }
}

/// Belay's own error codes. Contracts declare theirs below [`Code::FIRST`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidInput = 901,
    InvalidOutput = 902,
    Timeout = 903,
    Crashed = 904,
    OutOfMemory = 905,
    InDoubt = 906,
    Rejected = 907,
    BudgetExceeded = 908,
    Stalled = 909,
    ExpressionError = 910,
    NoTransition = 911,
    IdConflict = 912,
    TooLarge = 913,
    ChildFailed = 914,
    NoModel = 915,
    ModelUnavailable = 916,
    ModelRefused = 917,
    BrokenDefinition = 918,
    Diverged = 919,
    Unknown = 999,
}

/// Each code with its name, and what a person can do about it.
const CODES: [(Code, &str, &str); 20] = [
    (Code::InvalidInput, "INVALID_INPUT", "Amend the run's input, or give this step's output"),
    (Code::InvalidOutput, "INVALID_OUTPUT", "Make the agent keep to its contract, then retry"),
    (Code::Timeout, "TIMEOUT", "Find out why no answer came in time, then retry"),
    (Code::Crashed, "CRASHED", "Fix the agent or its contract's `run`, then retry"),
    (Code::OutOfMemory, "OUT_OF_MEMORY", "Fix the leak or raise resources.memory, then retry"),
    (Code::InDoubt, "IN_DOUBT", "Find out if it happened: if so give its output, if not retry"),
    (Code::Rejected, "REJECTED", "Retry to ask for approval again, or fail the run"),
    (Code::BudgetExceeded, "BUDGET_EXCEEDED", "Retry for a fresh allowance, or fail the run"),
    (Code::Stalled, "STALLED", "Steer the agent and retry, give its answer, or fail the run"),
    (Code::ExpressionError, "EXPRESSION_ERROR", "Amend the run's input, or fail the run"),
    (Code::NoTransition, "NO_TRANSITION", "Amend the run's input, or fail the run"),
    (Code::IdConflict, "ID_CONFLICT", "Give the record an id of its own"),
    (Code::TooLarge, "TOO_LARGE", "Make the value smaller and retry, or fail the run"),
    (Code::ChildFailed, "CHILD_FAILED", "Retry the child workflow, or give its output"),
    (Code::NoModel, "NO_MODEL", "Correct the model or its key in belay.toml, then retry"),
    (Code::ModelUnavailable, "MODEL_UNAVAILABLE", "Retry once the model's server is back"),
    (Code::ModelRefused, "MODEL_REFUSED", "Amend the run's input, or give this step's output"),
    (
        Code::BrokenDefinition,
        "BROKEN_DEFINITION",
        "Retry under the Belay that started it, or cancel",
    ),
    (Code::Diverged, "DIVERGED", "Make the agent ask for the recorded steps and retry, or fork"),
    (Code::Unknown, "UNKNOWN", "Read the message, and declare the code in the contract"),
];

impl Code {
    /// The lowest code that is reserved for Belay.
    pub const FIRST: i64 = 900;
    /// The codes that a worker, or an agent built into it, may report as a fault.
    pub const FAULTS: [Self; 10] = [
        Self::InvalidInput,
        Self::InvalidOutput,
        Self::Timeout,
        Self::Crashed,
        Self::OutOfMemory,
        Self::BudgetExceeded,
        Self::ExpressionError,
        Self::NoModel,
        Self::ModelUnavailable,
        Self::ModelRefused,
    ];

    /// Creates an error with this code and its name.
    pub fn error(self, message: impl Into<String>) -> StepError {
        let (_, name, _) = CODES.iter().find(|row| row.0 == self).expect("every code has a row");
        StepError::new(self as i64, name, message)
    }

    /// Whether this is one of Belay's own codes that is retried.
    pub fn is_transient(code: i64) -> bool {
        [
            Self::InvalidOutput,
            Self::Timeout,
            Self::Crashed,
            Self::OutOfMemory,
            Self::ModelUnavailable,
        ]
        .iter()
        .any(|transient| *transient as i64 == code)
    }

    /// Says what a person can do about one of Belay's own codes.
    pub fn suggested_action(code: i64) -> Option<&'static str> {
        CODES.iter().find(|row| row.0 as i64 == code).map(|row| row.2)
    }

    /// Lists the number and the name of each of Belay's own codes.
    pub fn all() -> impl Iterator<Item = (i64, &'static str)> {
        CODES.iter().map(|(code, name, _)| (*code as i64, *name))
    }
}
