//! Which answers a request takes.

use belay_protocol::{Code, Json};
use belay_spec::plan::ActionKind;
use belay_spec::{Plan, Schema};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::place::Place;
use super::{Decider, within_limits};
use crate::event::AnswerKind;
use crate::run::{OpenRequest, Step, StepKind};
use crate::{Answer, RequestKind, Run, StepId};

/// The answers that one request accepts, for building a form.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Choices {
    pub answers: Vec<AnswerKind>,
    /// The JSON Schema that an output must fit, or for an approval a changed input.
    pub schema: Value,
    /// Whether it is an approval that may change the call's input.
    pub may_change: bool,
}

/// What a person's output must be, which depends on the step that it answers for.
enum ExpectedOutput<'p> {
    OutputOf(&'p str, &'p Schema),
    AgentsAnswer(Option<&'p Schema>),
    Signal(&'p Schema),
    List,
    Object,
    Anything,
}

impl Choices {
    pub(crate) fn of(run: &Run, plan: &Plan, id: StepId) -> Option<Self> {
        let step = run.steps.get(&id)?;
        let open = step.request.as_ref()?;
        let may_change = open.details.kind == RequestKind::Approval && !step.is_local();
        let schema = match ExpectedOutput::at(run, plan, id) {
            _ if may_change => plan.agents.get(&step.as_call()?.agent)?.input.source().clone(),
            ExpectedOutput::OutputOf(_, schema)
            | ExpectedOutput::AgentsAnswer(Some(schema))
            | ExpectedOutput::Signal(schema) => schema.source().clone(),
            ExpectedOutput::List => json!({"type": "array"}),
            ExpectedOutput::Object => json!({"type": "object"}),
            ExpectedOutput::AgentsAnswer(None) | ExpectedOutput::Anything => json!({}),
        };
        Some(Self { answers: accepted(step, open), schema, may_change })
    }
}

impl<'p> ExpectedOutput<'p> {
    fn at(run: &'p Run, plan: &'p Plan, step: StepId) -> Self {
        let action = Place::of(run, step).and_then(|place| place.action(plan));
        let output_of = |agent: &'p String| Self::OutputOf(agent, &plan.agents[agent].output);
        match (&run.steps[&step].kind, action.map(|action| &action.kind)) {
            (StepKind::Call(call), _) if call.local().is_some() => Self::Anything,
            (StepKind::Call(call), _) => output_of(&call.first_agent),
            (StepKind::Agent(_), Some(ActionKind::Agent(it))) => {
                Self::AgentsAnswer(it.output.as_ref())
            }
            (_, Some(ActionKind::Call { agent, .. })) => output_of(agent),
            (_, Some(ActionKind::Wait { schema: Some(schema), .. })) => Self::Signal(schema),
            (_, Some(ActionKind::ForEach { .. })) => Self::List,
            (_, Some(ActionKind::Parallel { .. })) => Self::Object,
            _ => Self::Anything,
        }
    }
}

fn accepted(step: &Step, open: &OpenRequest) -> Vec<AnswerKind> {
    let is = |code| open.details.error.as_ref().is_some_and(|error| error.is(code));
    let is_mended_outside = is(Code::BudgetExceeded) || is(Code::BrokenDefinition);
    let may_retry = (open.details.stuck || step.retry_blocker().is_none())
        && (is_mended_outside || !needs_other_input(step, open));
    let mut answers = match open.details.kind {
        RequestKind::Approval => vec![AnswerKind::Approve, AnswerKind::Reject],
        RequestKind::Escalation if may_retry => vec![AnswerKind::Retry, AnswerKind::Output],
        RequestKind::Escalation | RequestKind::Signal => vec![AnswerKind::Output],
    };
    answers.retain(|answer| *answer != AnswerKind::Output || !open.details.stuck);
    answers.push(AnswerKind::Fail);
    answers
}

/// Whether a retry would evaluate the same expressions and fail in the same way.
fn needs_other_input(step: &Step, open: &OpenRequest) -> bool {
    open.details.stuck || matches!(step.kind, StepKind::Blocked { .. })
}

impl Answer {
    pub(crate) fn kind(&self) -> AnswerKind {
        match self {
            Self::Retry => AnswerKind::Retry,
            Self::Output(_) => AnswerKind::Output,
            Self::Fail => AnswerKind::Fail,
            Self::Approve | Self::ApproveWith(_) => AnswerKind::Approve,
            Self::Reject => AnswerKind::Reject,
        }
    }
}

impl Decider<'_> {
    pub(super) fn find_request(
        &self,
        wanted: Option<&str>,
    ) -> Result<(StepId, OpenRequest), String> {
        let open: Vec<_> = self
            .run
            .steps
            .iter()
            .filter_map(|(id, step)| Some((*id, step.request.as_ref()?)))
            .collect();
        let ids = || open.iter().map(|(_, request)| request.id()).collect::<Vec<_>>().join(", ");
        let (step, request) = match (wanted, &open[..]) {
            (_, []) => {
                let id = &self.run.id;
                let status = self.run.status().name();
                return Err(format!(
                    "nothing in run `{id}` waits for an answer; its status is {status}"
                ));
            }
            (None, [only]) => only,
            (None, _) => {
                return Err(format!("several requests wait; name one with --request: {}", ids()));
            }
            (Some(wanted), _) => {
                open.iter().find(|(_, request)| request.id() == wanted).ok_or_else(|| {
                    format!(
                        "request `{wanted}` is not open, and may have been answered; these are: {}",
                        ids()
                    )
                })?
            }
        };
        Ok((*step, OpenRequest::clone(request)))
    }

    pub(super) fn check_answer(
        &self,
        id: StepId,
        open: &OpenRequest,
        answer: &Answer,
    ) -> Result<(), String> {
        let step = &self.run.steps[&id];
        let request = open.id();
        let is_overdue = matches!(step.kind, StepKind::Wait { due_ms: Some(due_ms), .. } if due_ms < self.now_ms);
        if is_overdue && !step.waits_for_person() || self.has_expired(id, open) {
            return Err(format!(
                "request {request} has timed out; `belay show` tells what followed"
            ));
        }
        let accepted = accepted(step, open);
        match (answer, step.retry_blocker()) {
            (Answer::Output(output), _) if accepted.contains(&AnswerKind::Output) => {
                self.check_output(id, output)
            }
            _ if accepted.contains(&answer.kind()) => Ok(()),
            (Answer::Retry, Some(agent)) if !open.details.stuck => Err(format!(
                "a retry would start over, and repeat the irreversible `{agent}`; use --output or --fail"
            )),
            _ => {
                let mut ways: Vec<_> = accepted.iter().map(|it| format!("--{it}")).collect();
                if open.details.kind == RequestKind::Signal {
                    ways.push("`belay signal`".to_owned());
                } else if needs_other_input(step, open) && !accepted.contains(&AnswerKind::Retry) {
                    ways.push("`belay amend`".to_owned());
                }
                let last = ways.pop().unwrap_or_default();
                Err(format!(
                    "that does not answer request {request}; use {} or {last}",
                    ways.join(", ")
                ))
            }
        }
    }

    fn check_output(&self, step: StepId, output: &Json) -> Result<(), String> {
        within_limits("the output", output, self.world).map_err(|error| error.message)?;
        match ExpectedOutput::at(self.run, self.plan, step) {
            ExpectedOutput::OutputOf(agent, schema) => (schema.validate(output))
                .map_err(|cause| format!("the output breaks the contract of `{agent}`: {cause}")),
            ExpectedOutput::AgentsAnswer(_) => self.answer_given(step, output).map(drop),
            ExpectedOutput::Signal(schema) => super::wait::fits(Some(schema), output)
                .map_err(|cause| format!("the value does not fit the signal: {cause}")),
            ExpectedOutput::List if !output.is_list() => {
                Err("the output of `for_each` must be a list".to_owned())
            }
            ExpectedOutput::Object if !output.is_object() => {
                Err("the output of `parallel` must be an object".to_owned())
            }
            ExpectedOutput::List | ExpectedOutput::Object | ExpectedOutput::Anything => Ok(()),
        }
    }
}
