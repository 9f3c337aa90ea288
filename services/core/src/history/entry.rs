//! All that a history says of one visit to a state, or of one branch inside it.

use belay_protocol::{Json, Millis, StepError, Usage};
use serde::Serialize;
use serde_json::json;

use crate::event::{AgentInput, AnswerKind, RequestDetails};
use crate::{Event, Fact, RequestKind, StepId, Work};

#[derive(Default)]
pub(crate) struct Entry {
    pub address: String,
    /// How many earlier entries have the same address.
    pub occurrence: usize,
    pub parent: Option<usize>,
    /// For a state, the one before it and the one after.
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
    /// None for a state that only branches.
    pub step: Option<(StepId, Work)>,
    /// The one now being tried.
    pub agent: String,
    pub attempts: Vec<AttemptRecord>,
    pub requests: Vec<RequestRecord>,
    pub outcome: Option<StepOutcome>,
    pub usage: Option<Usage>,
    /// The run has gone back over it.
    pub is_superseded: bool,
}

pub(crate) enum StepOutcome {
    Succeeded { output: Json, stale: bool },
    Failed(StepError),
    Stopped,
}

#[derive(Default, Serialize)]
pub(crate) struct AttemptRecord {
    pub agent: String,
    pub attempt: u32,
    /// None while it is in flight.
    pub outcome: Option<&'static str>,
    pub started_at_ms: Millis,
    pub ended_at_ms: Option<Millis>,
    pub worker: Option<String>,
    pub error: Option<StepError>,
    pub lost_because: Option<String>,
    /// The output that broke the contract.
    pub raw_output: Json,
    pub checkpoint: Json,
    pub log: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct RequestRecord {
    #[serde(skip)]
    pub number: u32,
    #[serde(skip)]
    pub is_open: bool,
    #[serde(flatten)]
    pub details: RequestDetails,
    pub answer: Option<AnswerKind>,
    pub by: Option<String>,
    pub reason: Option<String>,
}

impl Entry {
    pub fn work(&self) -> Option<&Work> {
        self.step.as_ref().map(|(_, work)| work)
    }

    /// By the key that a workflow writes it with.
    pub fn kind(&self) -> &'static str {
        match self.work() {
            None => "state",
            Some(Work::Call { .. }) => "call",
            Some(Work::Undo { .. }) => "undo",
            Some(Work::Child { .. }) => "workflow",
            Some(Work::Group { items }) if items.is_null() => "parallel",
            Some(Work::Group { .. }) => "for_each",
            Some(Work::Sleep { .. }) => "sleep",
            Some(Work::Wait { .. }) => "wait",
            Some(Work::Blocked { .. }) => "blocked",
            Some(Work::Agent { .. }) => "agent",
        }
    }

    /// The agent that the workflow names, whichever answered.
    pub fn first_agent(&self) -> Option<&str> {
        match self.work()? {
            Work::Call { agent, .. } | Work::Undo { agent, .. } => Some(agent),
            _ => None,
        }
    }

    /// What its expressions gave.
    pub fn input(&self) -> Json {
        let length = |due_ms: &Millis| due_ms - self.started_at_ms;
        match self.work() {
            None | Some(Work::Blocked { .. }) => Json::null(),
            Some(
                Work::Call { input, .. }
                | Work::Undo { input, .. }
                | Work::Child { input, .. }
                | Work::Group { items: input },
            ) => input.clone(),
            Some(Work::Sleep { due_ms }) => json!({"sleep_ms": length(due_ms)}).into(),
            Some(Work::Wait { signal, prompt, due_ms }) => {
                let timeout_ms = due_ms.as_ref().map(length);
                json!({"signal": signal, "prompt": prompt, "timeout_ms": timeout_ms}).into()
            }
            Some(Work::Agent { input }) => {
                let AgentInput { goal, instructions, role, .. } = input;
                json!({"goal": goal, "instructions": instructions, "role": role}).into()
            }
        }
    }

    pub fn output(&self) -> Option<&Json> {
        match &self.outcome {
            Some(StepOutcome::Succeeded { output, .. }) => Some(output),
            _ => None,
        }
    }

    /// That with which it failed or was given up, or over which it waits.
    pub fn error(&self) -> Option<&StepError> {
        match &self.outcome {
            Some(StepOutcome::Failed(error)) => Some(error),
            Some(StepOutcome::Stopped) => self.requests.last()?.details.error.as_ref(),
            _ => self.open_request()?.details.error.as_ref(),
        }
    }

    pub fn open_request(&self) -> Option<&RequestRecord> {
        self.requests.last().filter(|asked| asked.is_open)
    }

    pub fn in_flight(&self) -> Option<&AttemptRecord> {
        self.attempts.last().filter(|last| last.outcome.is_none())
    }

    pub fn status(&self) -> &'static str {
        match &self.outcome {
            _ if self.open_request().is_some() => "waiting",
            Some(StepOutcome::Succeeded { .. }) => "succeeded",
            Some(StepOutcome::Failed(_)) => "failed",
            Some(StepOutcome::Stopped) if self.error().is_some() => "failed",
            Some(StepOutcome::Stopped) => "stopped",
            None if self.ended_at_ms.is_some() => "passed",
            None => "running",
        }
    }

    /// In a few words.
    pub fn describe(&self) -> String {
        match (self.open_request().map(|asked| asked.details.kind), self.error(), self.in_flight())
        {
            (Some(RequestKind::Approval), ..) => format!("waits for approval of `{}`", self.agent),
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
                let agent = self.agent.clone();
                let attempt = *attempt;
                let started_at_ms = *at_ms;
                self.attempts.push(AttemptRecord {
                    agent,
                    attempt,
                    started_at_ms,
                    ..AttemptRecord::default()
                });
            }
            Fact::AttemptLeased { worker, .. } => self.flight()?.worker = Some(worker.clone()),
            Fact::CheckpointSaved { state, .. } => self.flight()?.checkpoint = state.clone(),
            Fact::AttemptLogged { lines, .. } => self.flight()?.log.extend_from_slice(lines),
            Fact::AttemptFailed { error, output, .. } => {
                let failed = self.end_attempt("failed", *at_ms)?;
                failed.error = Some(error.clone());
                failed.raw_output = output.clone();
            }
            Fact::AttemptLost { reason, .. } => {
                self.end_attempt("lost", *at_ms)?.lost_because = Some(reason.clone());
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
                self.end_attempt("succeeded", *at_ms);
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
                let number = *request;
                let details = details.clone();
                let (answer, by, reason) = Default::default();
                self.requests.push(RequestRecord {
                    number,
                    is_open: true,
                    details,
                    answer,
                    by,
                    reason,
                });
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

    fn flight(&mut self) -> Option<&mut AttemptRecord> {
        self.attempts.last_mut().filter(|last| last.outcome.is_none())
    }

    fn end_attempt(&mut self, outcome: &'static str, at_ms: Millis) -> Option<&mut AttemptRecord> {
        let flight = self.flight()?;
        flight.outcome = Some(outcome);
        flight.ended_at_ms = Some(at_ms);
        Some(flight)
    }

    fn finish(&mut self, outcome: StepOutcome, at_ms: Millis) {
        self.end_attempt("stopped", at_ms);
        self.outcome = Some(outcome);
        self.close(at_ms);
    }

    pub(super) fn close(&mut self, at_ms: Millis) {
        self.ended_at_ms.get_or_insert(at_ms);
        self.requests.last_mut().into_iter().for_each(|asked| asked.is_open = false);
    }
}
