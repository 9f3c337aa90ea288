//! A run as users see it: on the command line, over HTTP and on the `.out` topic.

use std::collections::BTreeMap;

use belay_protocol::{Json, Millis, StepError, Usage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hold::QueueCause;
use crate::{Status, TierName};

/// A run's id, status, result and open requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Line")]
pub struct RunLine {
    /// This is null only for a rejected record that had no usable id.
    pub run_id: Option<String>,
    pub status: Status,
    pub output: Json,
    pub error: Option<StepError>,
    pub waiting: Vec<Request>,
    /// Where a rejected record came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// This is present only if a model has been called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// This is present once the run's history has left the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tier: Option<TierName>,
    /// The workflow's `labels` that have a value. This is present only if there are any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// This is present while the status is `queued`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queued_for: Option<QueueCause>,
    /// The run that this one is a redo of. This is present only for a redo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supersedes: Option<String>,
    /// This is present once the run has a redo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub superseded_by: Option<String>,
}

impl RunLine {
    /// Makes a line with no output, error or request.
    pub fn new(run_id: Option<String>, status: Status) -> Self {
        Self {
            run_id,
            status,
            output: Json::null(),
            error: None,
            waiting: Vec::new(),
            source: None,
            usage: None,
            tier: None,
            labels: BTreeMap::new(),
            queued_for: None,
            supersedes: None,
            superseded_by: None,
        }
    }

    /// Whether the run has ended, or goes on only once someone acts.
    pub fn is_at_rest(&self) -> bool {
        self.status.is_at_rest(self.queued_for)
    }

    /// Makes the line of an input that became no run.
    pub fn rejected(run_id: Option<String>, source: &str, error: StepError) -> Self {
        let source = Some(source.to_owned());
        Self { error: Some(error), source, ..Self::new(run_id, Status::Rejected) }
    }
}

/// Something that a run waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub request_id: String,
    pub kind: RequestKind,
    /// The workflow that `state` is in, which may be a child.
    pub workflow: String,
    pub state: String,
    pub branch: Option<String>,
    pub original_input: Json,
    /// The agent of the step: the last one tried, or the one to approve.
    pub failed_subagent: Option<String>,
    pub error_code: Option<i64>,
    pub error_name: Option<String>,
    pub message: Option<String>,
    pub suggested_action: Option<String>,
    pub signal: Option<String>,
    pub prompt: Option<String>,
    /// The group that an approval is with now. The groups before it may still answer.
    #[serde(default)]
    pub group: Option<String>,
    /// When an approval moves on or a wait times out.
    #[serde(default)]
    pub due_at_ms: Option<Millis>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
/// What a request waits for.
#[serde(rename_all = "lowercase")]
pub enum RequestKind {
    Escalation,
    Approval,
    Signal,
}

impl RequestKind {
    /// Every kind, for code that counts or lists by kind.
    pub const ALL: [Self; 3] = [Self::Escalation, Self::Approval, Self::Signal];

    /// Returns the kind as users see it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Escalation => "escalation",
            Self::Approval => "approval",
            Self::Signal => "signal",
        }
    }
}
