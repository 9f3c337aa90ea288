//! All that a history says of one visit to a state, or of one branch inside it.

use belay_protocol::{Json, Millis, StepError, Usage};
use serde::Serialize;

use super::{ActionName, AttemptOutcome, AttemptView, RequestRecord, StepStatus};
use crate::event::{AgentInput, Loss};
use crate::{Event, Fact, RequestKind, StepId, Work};

/// One visit to a state, or one branch inside it, with its values not yet masked.
#[derive(Default)]
pub(crate) struct Entry {
    pub address: String,
    /// How many earlier entries have the same address.
    pub occurrence: usize,
    pub parent: Option<usize>,
    /// The entry of the state before this one. `next` names the state after it.
    pub previous: Option<usize>,
    pub next: Option<String>,
    pub workflow: String,
    pub state: String,
    pub visit: u32,
    /// The branches from the state down, with `/` between them.
    pub branch: Option<String>,
    pub first_seq: i64,
    pub opened_seq: i64,
    pub started_at_ms: Millis,
    pub ended_at_ms: Option<Millis>,
    /// This is `None` for a state that has no action.
    pub step: Option<(StepId, Work)>,
    /// The agent that is now being tried.
    pub agent: String,
    /// The input that a person approved in place of the one in `step`.
    pub changed_input: Option<Json>,
    pub attempts: Vec<AttemptView>,
    pub requests: Vec<RequestRecord>,
    pub outcome: Option<StepOutcome>,
    pub usage: Option<Usage>,
    /// Whether the run has since gone back to before this entry.
    pub is_superseded: bool,
}

/// How a step ended.
pub(crate) enum StepOutcome {
    Succeeded { output: Json, stale: bool },
    Failed(StepError),
    Stopped,
}

/// The evaluated settings of an action that has no input of a user's.
#[derive(Serialize)]
#[serde(untagged)]
enum ActionInput<'a> {
    Sleep {
        sleep_ms: Millis,
    },
    Wait {
        signal: &'a str,
        prompt: &'a Option<String>,
        timeout_ms: Option<Millis>,
    },
    Agent {
        goal: &'a str,
        instructions: &'a Option<String>,
        role: &'a Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        thread: &'a Option<String>,
    },
}

impl Entry {
    /// Returns what the step was to do, if the state has an action.
    pub fn work(&self) -> Option<&Work> {
        self.step.as_ref().map(|(_, work)| work)
    }

    /// Returns the name of the step's action.
    pub fn kind(&self) -> ActionName {
        match self.work() {
            None => ActionName::State,
            Some(Work::Call { .. }) => ActionName::Call,
            Some(Work::Inner { asked }) if asked.local.is_some() => ActionName::Step,
            Some(Work::Inner { .. }) => ActionName::Call,
            Some(Work::Undo { .. }) => ActionName::Undo,
            Some(Work::Child { .. }) => ActionName::Workflow,
            Some(Work::Group { items }) if items.is_null() => ActionName::Parallel,
            Some(Work::Group { .. }) => ActionName::ForEach,
            Some(Work::Sleep { .. }) => ActionName::Sleep,
            Some(Work::Wait { .. }) => ActionName::Wait,
            Some(Work::Blocked { .. }) => ActionName::Blocked,
            Some(Work::Agent { .. }) => ActionName::Agent,
        }
    }

    /// Returns the agent that the workflow names, even if a fallback answered.
    pub fn first_agent(&self) -> Option<&str> {
        match self.work()? {
            Work::Call { agent, .. } | Work::Undo { agent, .. } => Some(agent),
            Work::Inner { asked } => Some(&asked.name),
            _ => None,
        }
    }

    /// Returns the input that the step worked on.
    pub fn input(&self) -> Json {
        self.changed_input.clone().unwrap_or_else(|| self.proposed_input())
    }

    /// Returns the values of the action's expressions.
    pub fn proposed_input(&self) -> Json {
        let length = |due_ms: &Millis| due_ms - self.started_at_ms;
        match self.work() {
            None | Some(Work::Blocked { .. }) => Json::null(),
            Some(
                Work::Call { input, .. }
                | Work::Undo { input, .. }
                | Work::Child { input, .. }
                | Work::Group { items: input },
            ) => input.clone(),
            Some(Work::Inner { asked }) => asked.input.clone(),
            Some(Work::Sleep { due_ms }) => {
                Json::of(&ActionInput::Sleep { sleep_ms: length(due_ms) })
            }
            Some(Work::Wait { signal, prompt, due_ms }) => {
                let timeout_ms = due_ms.as_ref().map(length);
                Json::of(&ActionInput::Wait { signal, prompt, timeout_ms })
            }
            Some(Work::Agent { input }) => {
                let AgentInput { goal, instructions, role, thread, .. } = input;
                Json::of(&ActionInput::Agent { goal, instructions, role, thread })
            }
        }
    }

    /// Returns the result, if the step has succeeded.
    pub fn output(&self) -> Option<&Json> {
        match &self.outcome {
            Some(StepOutcome::Succeeded { output, .. }) => Some(output),
            _ => None,
        }
    }

    /// Returns the error with which the step failed or was given up, or over which it waits.
    pub fn error(&self) -> Option<&StepError> {
        match &self.outcome {
            Some(StepOutcome::Failed(error)) => Some(error),
            Some(StepOutcome::Stopped) => self.requests.last()?.details.error.as_ref(),
            _ => self.open_request()?.details.error.as_ref(),
        }
    }

    /// Returns the request that still waits for an answer.
    pub fn open_request(&self) -> Option<&RequestRecord> {
        self.requests.last().filter(|asked| asked.is_open)
    }

    /// Returns the attempt that has not ended.
    pub fn in_flight(&self) -> Option<&AttemptView> {
        self.attempts.last().filter(|last| last.outcome.is_none())
    }

    /// Returns how far the step has come.
    pub fn status(&self) -> StepStatus {
        match &self.outcome {
            _ if self.open_request().is_some() => StepStatus::Waiting,
            Some(StepOutcome::Succeeded { .. }) => StepStatus::Succeeded,
            Some(StepOutcome::Failed(_)) => StepStatus::Failed,
            Some(StepOutcome::Stopped) if self.error().is_some() => StepStatus::Failed,
            Some(StepOutcome::Stopped) => StepStatus::Stopped,
            None if self.ended_at_ms.is_some() => StepStatus::Passed,
            None => StepStatus::Running,
        }
    }

    /// Says in a few words what the step is doing, for a replay's report.
    pub fn describe(&self) -> String {
        match (self.open_request().map(|asked| asked.details.kind), self.error(), self.in_flight())
        {
            (Some(RequestKind::Approval), ..) => {
                let group = self.open_request().and_then(|asked| asked.group.as_ref());
                let by = group.map_or(String::new(), |group| format!(" by {group}"));
                format!("waits for approval of `{}`{by}", self.agent)
            }
            (Some(RequestKind::Signal), ..) => "waits for a signal".to_owned(),
            (Some(_), Some(error), _) => format!("waits for a person over {error}"),
            (_, Some(error), _) => format!("fails with {error}"),
            (.., Some(flight)) => format!("makes attempt {} of `{}`", flight.attempt, flight.agent),
            _ => match (&self.outcome, &self.next) {
                (Some(StepOutcome::Stopped), _) => "is stopped".to_owned(),
                (_, Some(next)) => format!("goes on to `{next}`"),
                (Some(_), _) => "succeeds".to_owned(),
                (None, _) if self.ended_at_ms.is_some() => "ends its workflow".to_owned(),
                (None, _) => "is still at work".to_owned(),
            },
        }
    }

    pub(super) fn note(&mut self, Event { seq, at_ms, fact, .. }: &Event) -> Option<()> {
        match fact {
            Fact::StepOpened { step, work, .. } => {
                self.step = Some((*step, work.clone()));
                self.opened_seq = *seq;
                self.started_at_ms = *at_ms;
                self.agent = self.first_agent()?.to_owned();
            }
            Fact::StepReset { .. } => self.agent = self.first_agent()?.to_owned(),
            Fact::FallbackTaken { agent, .. } => self.agent.clone_from(agent),
            Fact::AttemptStarted { attempt, .. } => {
                self.attempts.push(AttemptView {
                    agent: self.agent.clone(),
                    attempt: *attempt,
                    started_at_ms: *at_ms,
                    log: Some(Vec::new()),
                    ..AttemptView::default()
                });
            }
            Fact::AttemptLeased { worker, .. } => self.flight()?.worker = Some(worker.clone()),
            Fact::CheckpointSaved { state, .. } => self.flight()?.checkpoint = state.clone(),
            Fact::AttemptLogged { lines, .. } => {
                self.flight()?.log.as_mut()?.extend_from_slice(lines)
            }
            Fact::AttemptFailed { error, output, .. } => {
                let failed = self.end_attempt(AttemptOutcome::Failed, *at_ms)?;
                failed.error = Some(error.clone());
                failed.raw_output = output.clone();
            }
            Fact::AttemptLost { how: Loss::Suspended | Loss::Hasty, .. } => {
                self.end_attempt(AttemptOutcome::Suspended, *at_ms);
            }
            Fact::AttemptLost { reason, .. } => {
                self.end_attempt(AttemptOutcome::Lost, *at_ms)?.lost_because = Some(reason.clone());
            }
            Fact::ReportArrivedLate { .. } => {
                self.requests.last_mut().into_iter().for_each(|asked| asked.is_open = false);
                let doubted = self.attempts.last_mut()?;
                doubted.outcome = None;
                doubted.error = None;
            }
            Fact::TokensSpent { spend, .. } => {
                let usage = self.usage.get_or_insert_default();
                usage.steps += 1;
                usage.add_tokens(spend);
            }
            Fact::StepSucceeded { output, stale, .. } => {
                self.end_attempt(AttemptOutcome::Succeeded, *at_ms);
                self.finish(
                    StepOutcome::Succeeded { output: output.clone(), stale: *stale },
                    *at_ms,
                );
            }
            Fact::StepFailed { error, .. } => {
                self.finish(StepOutcome::Failed(error.clone()), *at_ms)
            }
            Fact::StepStopped { .. } => self.finish(StepOutcome::Stopped, *at_ms),
            Fact::RequestOpened { request, details, .. } => {
                self.requests.push(RequestRecord {
                    number: *request,
                    is_open: true,
                    details: details.clone(),
                    answer: None,
                    by: None,
                    reason: None,
                    turns: Default::default(),
                    group: None,
                    changed_input: false,
                });
            }
            Fact::GroupAsked { turn, group, .. } => {
                let asked = self.requests.last_mut()?;
                asked.turns.insert(*turn, group.clone());
                asked.group.clone_from(group);
            }
            Fact::RequestExpired { .. } => self.requests.last_mut()?.is_open = false,
            Fact::CallChanged { input, .. } => {
                self.changed_input = Some(input.clone());
                self.requests.last_mut().filter(|asked| asked.is_open)?.changed_input = true;
            }
            Fact::RequestAnswered { request, answer, by, reason } => {
                let asked = self.requests.iter_mut().rfind(|asked| asked.number == *request)?;
                asked.answer = Some(*answer);
                asked.by = Some(by.clone());
                asked.reason = reason.clone();
                asked.is_open = false;
            }
            Fact::InputAmended { .. } => {
                self.requests.last_mut().filter(|asked| asked.details.stuck)?.is_open = false;
            }
            Fact::RunEnded { .. } => self.close(*at_ms),
            _ => {}
        }
        Some(())
    }

    fn flight(&mut self) -> Option<&mut AttemptView> {
        self.attempts.last_mut().filter(|last| last.outcome.is_none())
    }

    fn end_attempt(&mut self, outcome: AttemptOutcome, at_ms: Millis) -> Option<&mut AttemptView> {
        let flight = self.flight()?;
        flight.outcome = Some(outcome);
        flight.ended_at_ms = Some(at_ms);
        Some(flight)
    }

    fn finish(&mut self, outcome: StepOutcome, at_ms: Millis) {
        self.end_attempt(AttemptOutcome::Stopped, at_ms);
        self.outcome = Some(outcome);
        self.close(at_ms);
    }

    pub(super) fn close(&mut self, at_ms: Millis) {
        self.ended_at_ms.get_or_insert(at_ms);
        self.requests.last_mut().into_iter().for_each(|asked| asked.is_open = false);
    }
}
