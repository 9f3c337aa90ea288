//! A run whose stored definition no longer compiles.
//!
//! Nothing can be decided for it, so it waits for a person while all other runs go on. It can be
//! ended, or retried under a Belay that compiles the definition.

use belay_protocol::{Code, Json, Millis, StepError};

use super::doubt::in_doubt;
use super::{Decision, Effect};
use crate::event::Loss;
use crate::event::{AnswerKind, RequestDetails};
use crate::run::ROOT;
use crate::{Answer, Command, Delivery, Fact, Refusal, RequestKind, Run, Status};

/// Takes the place of [`super::decide`] for a run that has no plan. `cause` says why it has none.
pub fn decide_without_plan(
    run: &mut Run,
    cause: &str,
    command: Command,
    now_ms: Millis,
) -> Result<Decision, Refusal> {
    let error = Code::BrokenDefinition
        .error(format!("the workflow that this run started with no longer compiles: {cause}"));
    let mut recorder = Recorder { run, now_ms, decision: Decision::default() };
    match command.without_key().clone() {
        Command::Start(start) if start.digest() != recorder.run.input_digest => {
            return Err(super::id_conflict(recorder.run, &start));
        }
        Command::Start(_) | Command::Report(_) | Command::Wake | Command::AbandonAttempts => {
            recorder.suspend(error);
        }
        Command::Cancel { by, reason } if !recorder.run.has_ended() => {
            recorder.record(Fact::CancelRequested { by, reason });
            recorder.end(Status::Cancelled, None);
        }
        Command::Resolve { answer: Answer::Fail, by, reason, .. }
        | Command::ResolveEach { answer: Answer::Fail, by, reason, .. }
            if !recorder.run.has_ended() =>
        {
            recorder.suspend(error.clone());
            let request = recorder.run.steps[&ROOT].request.as_ref().map_or(0, |it| it.number);
            recorder.record(Fact::RequestAnswered {
                request,
                answer: AnswerKind::Fail,
                by,
                reason,
            });
            recorder.end(Status::Failed, Some(error));
        }
        _ => {
            let fix = "cancel the run, or use the Belay that started it";
            return Err(Refusal::NotAllowed(format!("{}; {fix}", error.message)));
        }
    }
    Ok(recorder.decision)
}

/// Records the few facts that need no plan.
struct Recorder<'a> {
    run: &'a mut Run,
    now_ms: Millis,
    decision: Decision,
}

impl Recorder<'_> {
    fn suspend(&mut self, error: StepError) {
        if self.run.has_ended() || self.run.is_suspended() {
            return;
        }
        self.give_up_attempts();
        let suggested_action = Code::suggested_action(error.code).map(str::to_owned);
        let kind = RequestKind::Escalation;
        let details = RequestDetails { kind, error: Some(error), suggested_action, stuck: true };
        self.record(Fact::RequestOpened { request: self.run.next_request, step: ROOT, details });
        let announcement = self.run.request(ROOT).map(|request| Effect::Escalate {
            run_id: self.run.id.clone(),
            request: Box::new(request),
        });
        self.decision.effects.extend(announcement);
    }

    /// Ends the attempts in flight, since there is no contract to check their reports against.
    fn give_up_attempts(&mut self) {
        let reason = "the run was suspended";
        let in_flight = self.run.steps.iter().filter(|(_, step)| step.flight().is_some());
        let facts = in_flight.map(|(&step, open)| {
            if open.as_call().is_some_and(|call| call.may_have_happened()) {
                Fact::AttemptFailed { step, error: in_doubt(reason), output: Json::null() }
            } else {
                Fact::AttemptLost {
                    step,
                    reason: reason.to_owned(),
                    alone: false,
                    how: Loss::CutOff,
                }
            }
        });
        facts.collect::<Vec<_>>().into_iter().for_each(|fact| self.record(fact));
    }

    fn end(&mut self, status: Status, error: Option<StepError>) {
        self.give_up_attempts();
        for (step, open) in &self.run.steps {
            let thread = open.as_agent().and_then(|agent| agent.thread_id());
            let leaving = thread.map(|thread| Delivery::leaving(thread, &self.run.id, *step));
            self.decision.effects.extend(leaving.map(Effect::Deliver));
        }
        self.decision.effects.extend(self.run.leaving_key());
        self.record(Fact::RunEnded { status, output: Json::null(), error });
        let workflow = self.run.workflow.clone();
        self.decision.effects.push(Effect::Publish { workflow, line: self.run.line() });
    }

    fn record(&mut self, fact: Fact) {
        self.decision.events.push(self.run.record_next(fact, self.now_ms));
    }
}
