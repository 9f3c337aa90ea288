//! One step as `show`, `export` and the console present it.

use std::collections::BTreeMap;
use std::fmt;

use belay_protocol::{Json, Millis, StepError, Usage, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mask::Mask;
use crate::Secrets;
use crate::event::{AnswerKind, RequestDetails};

/// One visit to a state, or one branch inside it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StepView {
    pub run_id: String,
    /// The workflow that `state` is in, which may be a child.
    pub workflow: String,
    pub state: String,
    /// Which visit to the state this is, from 1.
    pub visit: u32,
    /// The branches from the state down, with `/` between them.
    pub branch: Option<String>,
    /// The number of the step's first event.
    pub seq: i64,
    pub kind: ActionName,
    pub status: StepStatus,
    /// The agent that was tried last.
    pub agent: Option<String>,
    pub contract_version: Option<String>,
    /// The idempotency key that the agent received.
    pub execution_id: Option<String>,
    pub input: Json,
    pub output: Json,
    pub error: Option<StepError>,
    /// Whether the result came from `stale_ok`.
    pub stale: bool,
    /// Whether the result was kept through an amendment or a fork.
    pub reused: bool,
    /// Whether the run has since gone back to before this step.
    pub superseded: bool,
    /// The state that followed.
    pub next: Option<String>,
    pub started_at_ms: Millis,
    pub ended_at_ms: Option<Millis>,
    pub duration_ms: Option<Millis>,
    pub usage: Option<Usage>,
    pub attempts: Vec<AttemptView>,
    pub requests: Vec<RequestRecord>,
}

/// A step's action, by the key that a workflow writes it with. `state` means that it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ActionName {
    State,
    Call,
    Undo,
    Workflow,
    Parallel,
    ForEach,
    Sleep,
    Wait,
    Blocked,
    Agent,
    Step,
}

/// How far a step has come. `passed` means that the run left a state that has no action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    Running,
    Waiting,
    Succeeded,
    Failed,
    Stopped,
    Passed,
}

/// One attempt at a step's call.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AttemptView {
    pub agent: String,
    /// The attempt's number with this agent, from 1.
    pub attempt: u32,
    /// This is null while the attempt is in flight.
    pub outcome: Option<AttemptOutcome>,
    pub started_at_ms: Millis,
    pub ended_at_ms: Option<Millis>,
    pub worker: Option<String>,
    pub error: Option<StepError>,
    pub lost_because: Option<String>,
    /// The output that broke the contract.
    pub raw_output: Json,
    /// The last progress that the agent saved.
    pub checkpoint: Json,
    /// What the agent printed. It is null only if `too_large` names it.
    pub log: Option<Vec<String>>,
    /// The fields that a story has set to null because of their size.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub too_large: Vec<String>,
}

/// How an attempt ended. One that is suspended has given up its process in good order, and the next
/// goes on from its inner steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AttemptOutcome {
    Succeeded,
    Failed,
    Lost,
    Stopped,
    Suspended,
}

/// A request that a step opened, with its answer once there is one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RequestRecord {
    #[serde(skip)]
    pub(crate) number: u32,
    #[serde(skip)]
    pub(crate) is_open: bool,
    #[serde(flatten)]
    pub details: RequestDetails,
    pub answer: Option<AnswerKind>,
    pub by: Option<String>,
    pub reason: Option<String>,
    /// Who was asked at each turn of an approval.
    #[serde(skip)]
    pub(crate) turns: BTreeMap<u32, Option<String>>,
    /// The group that an approval came to last.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// Whether the approval changed the call's input.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed_input: bool,
}

impl Mask for StepView {
    fn mask(&mut self, secrets: &Secrets) {
        let Self {
            run_id: _,
            workflow: _,
            state: _,
            visit: _,
            branch: _,
            seq: _,
            kind: _,
            status: _,
            agent: _,
            contract_version: _,
            execution_id: _,
            input,
            output,
            error,
            stale: _,
            reused: _,
            superseded: _,
            next: _,
            started_at_ms: _,
            ended_at_ms: _,
            duration_ms: _,
            usage: _,
            attempts,
            requests,
        } = self;
        input.mask(secrets);
        output.mask(secrets);
        error.mask(secrets);
        attempts.mask(secrets);
        requests.mask(secrets);
    }
}

impl Mask for AttemptView {
    fn mask(&mut self, secrets: &Secrets) {
        let Self {
            agent: _,
            attempt: _,
            outcome: _,
            started_at_ms: _,
            ended_at_ms: _,
            worker,
            error,
            lost_because,
            raw_output,
            checkpoint,
            log,
            too_large: _,
        } = self;
        worker.mask(secrets);
        error.mask(secrets);
        lost_because.mask(secrets);
        raw_output.mask(secrets);
        checkpoint.mask(secrets);
        log.mask(secrets);
    }
}

impl Mask for RequestRecord {
    fn mask(&mut self, secrets: &Secrets) {
        let Self {
            number: _,
            is_open: _,
            details,
            answer: _,
            by,
            reason,
            turns: _,
            group: _,
            changed_input: _,
        } = self;
        details.mask(secrets);
        by.mask(secrets);
        reason.mask(secrets);
    }
}

impl fmt::Display for ActionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for StepStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for AttemptOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
