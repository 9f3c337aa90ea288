//! Deciding a recorded run again under another plan, calling nothing.
//!
//! Each recorded event either came from outside, as an agent's report or a person's answer, or was
//! decided. The first kind is given to a fresh run at the same address and the same time. The
//! second kind must then have been decided there too, and the first that was not is the answer.

mod compare;
mod holds;
mod lookups;
mod reports;

use std::fmt;

use belay_protocol::inner::InnerStep;
use belay_protocol::{Json, Millis};
use belay_spec::Plan;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Decider, MemoryWorld, first_event};
use crate::event::AnswerKind;
use crate::history::History;
use crate::history::entry::Entry;
use crate::history::timeline::{EventPlace, Timeline};
use crate::run::CallProgress;
use crate::{Answer, Event, Fact, Refusal, Run, Secrets, Start, StepId, Work};

pub(super) use lookups::RecordedLookups;

/// Where a run would first have gone another way.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Divergence {
    pub state: String,
    pub workflow: String,
    pub visit: u32,
    pub branch: Option<String>,
    /// The number of the recorded event that no longer follows.
    pub seq: i64,
    pub kind: DivergenceKind,
    /// A JSON pointer into the input or the output.
    pub path: Option<String>,
    pub recorded: Value,
    pub now: Value,
}

/// What differs in a replay. `course` is any other difference in what the run does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DivergenceKind {
    Workflow,
    Input,
    Action,
    Version,
    Prompt,
    Output,
    Transition,
    Course,
}

impl fmt::Display for DivergenceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A fresh run that is being decided beside a recorded one.
struct Replay<'a> {
    history: &'a History<'a>,
    recorded: &'a Timeline,
    plan: &'a Plan,
    run: Run,
    world: MemoryWorld,
    decided: Timeline,
    /// The history's secrets, and those that today's plan marks.
    secrets: Secrets,
    /// The number of the recorded event that is being compared.
    seq: i64,
}

type Compared = Result<(), Box<Divergence>>;

impl History<'_> {
    /// Returns the first divergence, or `None` if today's plan decides exactly what was recorded.
    /// `today` is `None` if the workflow no longer exists.
    pub fn replay(&self, today: Option<&Plan>) -> Option<Divergence> {
        let mut recorded = Timeline::default();
        let marks: Vec<_> = self.events.iter().map(|event| recorded.observe(event)).collect();
        let first = self.events.first()?;
        let Fact::RunStarted { workflow, input, source, token, .. } = &first.fact else {
            return None;
        };
        let at_the_start = |kind, was: &str, now: &str| Divergence {
            state: recorded.entries.first().map_or(String::new(), |it| it.state.clone()),
            workflow: workflow.clone(),
            visit: 1,
            branch: None,
            seq: 1,
            kind,
            path: None,
            recorded: was.into(),
            now: now.into(),
        };
        let Some(plan) = today else {
            return Some(at_the_start(
                DivergenceKind::Workflow,
                workflow,
                "there is no such workflow",
            ));
        };

        let lookups = Some(RecordedLookups::new(self.events, &recorded, &marks));
        let mut world =
            MemoryWorld { is_paused: false, now_ms: first.at_ms, history: Vec::new(), lookups };
        let start = Start::new(String::new(), input.clone(), source.clone());
        let mut secrets = self.secrets.clone();
        if !plan.sensitive().is_empty() {
            secrets.add(Secrets::marked_by(plan, input.value()).values());
        }
        let started =
            match first_event(&first.run_id, &start, String::new(), token.clone(), plan, &world) {
                Ok(started) => started,
                Err(error) => {
                    let cause = format!("is rejected: {}", secrets.mask_text(&error.message));
                    return Some(at_the_start(DivergenceKind::Input, "is accepted", &cause));
                }
            };
        let run = Run::begin(&started)?;
        let decided = Timeline::of(std::slice::from_ref(&started));
        world.history.push(started);
        let recorded = &recorded;
        let mut replay =
            Replay { history: self, recorded, plan, run, world, decided, secrets, seq: 1 };
        replay.follow(&marks).err().map(|divergence| *divergence)
    }
}

impl Replay<'_> {
    fn follow(&mut self, marks: &[Option<EventPlace>]) -> Compared {
        let history = self.history;
        self.decide(|decider| decider.note_own_input());
        let mut is_answer = false;
        for (index, (event, mark)) in history.events.iter().zip(marks).enumerate().skip(1) {
            self.seq = event.seq;
            self.world.now_ms = event.at_ms;
            match &event.fact {
                Fact::SecretsNoted { .. }
                | Fact::SecretsTraced { .. }
                | Fact::SubjectAdded { .. }
                | Fact::TraceJoined { .. } => continue,
                // A person's output for a `wait` is recorded as a signal too.
                Fact::SignalReceived { .. } if is_answer => {}
                _ => self.feed(event, *mark, &history.events[index + 1..])?,
            }
            is_answer =
                matches!(event.fact, Fact::RequestAnswered { answer: AnswerKind::Output, .. });
        }
        self.find_extra_decisions()
    }

    fn feed(&mut self, event: &Event, mark: Option<EventPlace>, later: &[Event]) -> Compared {
        self.feed_holds(event);
        let entry = mark.map(|mark| &self.recorded.entries[mark.entry]);
        let is_late = matches!(event.fact, Fact::ReportArrivedLate { .. });
        let is_report = mark.is_some_and(|mark| mark.was_in_flight || is_late)
            && !matches!(event.fact, Fact::StepFailed { .. } | Fact::StepStopped { .. });
        match (&event.fact, entry) {
            (Fact::RunForked { .. } | Fact::Inherited { .. } | Fact::RunRestored {}, _) => {
                self.decide(|decider| decider.record(event.fact.clone()));
                Ok(())
            }
            (Fact::SignalReceived { name, value, by }, _) => self
                .command("takes a signal", |it| it.signal(name.clone(), value.clone(), by.clone())),
            (Fact::CancelRequested { by, reason }, _) => {
                self.command("is cancelled", |it| it.cancel(by.clone(), reason.clone()))
            }
            (Fact::InputAmended { input, by }, _) => {
                self.command("is amended", |it| it.amend_to(input.clone(), by.clone()))
            }
            (Fact::RequestAnswered { request, answer, by, reason }, Some(entry)) => {
                let nth = entry.requests.iter().position(|asked| asked.number == *request);
                let asked = self
                    .decided
                    .counterpart(entry)
                    .and_then(|counterpart| counterpart.requests.get(nth?));
                let id = format!("r{}", asked.map_or(0, |asked| asked.number));
                let earlier = self.history.events.iter().rev().nth(later.len() + 1);
                let answer = answer_of(*answer, earlier, later);
                let by = by.clone();
                let reason = reason.clone();
                let answered =
                    self.decide(|decider| decider.resolve(Some(&id), answer, by, reason, None));
                answered.map_err(|refusal| self.refused(Some(entry), "is answered", &refusal))
            }
            (Fact::ThreadJoined { value, is_copy, .. }, Some(entry)) => {
                let counterpart = self
                    .decided
                    .counterpart(entry)
                    .and_then(|counterpart| Some(counterpart.step.as_ref()?.0));
                let agent = counterpart.and_then(|step| self.run.steps.get(&step)?.as_agent());
                if let Some(step) =
                    counterpart.filter(|_| agent.is_some_and(|it| it.awaits_thread()))
                {
                    let joined =
                        Fact::ThreadJoined { step, value: value.clone(), is_copy: *is_copy };
                    self.decide(|decider| decider.emit(step, joined));
                }
                Ok(())
            }
            (Fact::StepOpened { work: Work::Inner { asked }, .. }, Some(entry)) => {
                self.open_inner_step(entry, asked)?;
                mark.map_or(Ok(()), |mark| self.compare(event, mark))
            }
            (Fact::InnerStepResumed { .. }, Some(entry)) => {
                let open = self.open_counterpart(entry);
                open.into_iter().for_each(|step| {
                    self.decide(|decider| decider.emit(step, Fact::InnerStepResumed { step }))
                });
                Ok(())
            }
            // The usage of a call that was cut off is not a report. It is decided when the call
            // ends.
            (Fact::TokensSpent { step, .. }, _) if is_cut_off(*step, later) => Ok(()),
            (_, Some(entry)) if is_report => self.report(entry, event),
            _ => mark.map_or(Ok(()), |mark| self.expect(event, mark)),
        }
    }

    /// Has the call around this entry ask for its inner step.
    fn open_inner_step(&mut self, entry: &Entry, asked: &InnerStep) -> Compared {
        let around = entry.parent.map_or(entry, |parent| &self.recorded.entries[parent]);
        let was = format!("asks for `{}`", asked.name);
        let is_in_flight = |step: &StepId| self.run.steps[step].flight().is_some();
        let Some(call) = self.open_counterpart(around).filter(is_in_flight) else {
            return Err(self.other_course(around, was));
        };
        self.decide(|decider| {
            decider.check_new_step(call, asked)?;
            decider.open_inner_step(call, asked.clone());
            Ok(())
        })
        .map_err(|error| self.refused(Some(around), &was, &Refusal::Rejected(error)))
    }

    /// Returns the replay's step at this entry, if it is still open.
    fn open_counterpart(&self, entry: &Entry) -> Option<StepId> {
        let step = self.decided.counterpart(entry)?.step.as_ref()?.0;
        self.run.steps.contains_key(&step).then_some(step)
    }

    /// Tells the step at this entry what its agent reported.
    fn report(&mut self, entry: &Entry, event: &Event) -> Compared {
        let is_late = matches!(event.fact, Fact::ReportArrivedLate { .. });
        let counterpart = self.decided.counterpart(entry).filter(|counterpart| {
            counterpart.in_flight().is_some()
                || is_late && !counterpart.attempts.is_empty() && counterpart.outcome.is_none()
        });
        let Some((step, _)) = counterpart.and_then(|counterpart| counterpart.step.as_ref()) else {
            return Err(self.other_course(entry, format!("hears from `{}`", entry.agent)));
        };
        let step = *step;
        self.decide(|decider| decider.replay_report(step, &event.fact));
        self.compare_report(entry, &event.fact)
    }

    fn command(
        &mut self,
        what: &str,
        handle: impl FnOnce(&mut Decider) -> Result<(), Refusal>,
    ) -> Compared {
        self.decide(handle).map_err(|refusal| self.refused(None, what, &refusal))
    }

    /// Checks that the replay has decided a recorded event too, and first wakes it if it has not.
    fn expect(&mut self, event: &Event, mark: EventPlace) -> Compared {
        if !self.has_come_to(event, mark) {
            let counterpart = self.decided.counterpart(&self.recorded.entries[mark.entry]);
            let step = counterpart.and_then(|counterpart| Some(counterpart.step.as_ref()?.0));
            let now_ms = self.world.now_ms;
            match step.and_then(|step| Some((step, self.pause_of(step)?))) {
                // How long a retry waits makes no difference.
                Some((step, due_ms)) if due_ms > now_ms => self.decide(|decider| {
                    decider.now_ms = due_ms;
                    decider.drive_call(step);
                    decider.now_ms = now_ms;
                }),
                _ => self.decide(|decider| {
                    step.into_iter().for_each(|step| decider.release(step));
                    decider.touched.extend(decider.run.steps.keys());
                }),
            }
        }
        self.compare(event, mark)
    }

    fn pause_of(&self, step: StepId) -> Option<Millis> {
        match self.run.steps.get(&step)?.as_call()?.progress {
            CallProgress::BackingOff { due_ms } => Some(due_ms),
            _ => None,
        }
    }

    /// Makes one decision, and adds its events to the replay's timeline.
    fn decide<T>(&mut self, begin: impl FnOnce(&mut Decider) -> T) -> T {
        let mut decider = Decider::new(&mut self.run, self.plan, &mut self.world);
        let outcome = begin(&mut decider);
        decider.drive_touched();
        let decision = decider.finish();
        self.secrets.add(decision.secrets.values());
        for event in decision.events {
            self.decided.observe(&event);
            self.world.lookups.iter_mut().for_each(|it| it.holds.note_decided(&event.fact));
            self.world.history.push(event);
        }
        outcome
    }
}

fn is_cut_off(call: StepId, later: &[Event]) -> bool {
    matches!(later.first().map(|next| &next.fact),
        Some(Fact::StepStopped { step } | Fact::StepFailed { step, .. }) if *step == call)
}

/// Rebuilds a person's answer. An output that they gave is in the event after it, and a changed
/// input in the one before.
fn answer_of(verdict: AnswerKind, earlier: Option<&Event>, later: &[Event]) -> Answer {
    let given = || {
        later.iter().find_map(|event| match &event.fact {
            Fact::SecretsNoted { .. } | Fact::SecretsTraced { .. } => None,
            Fact::StepSucceeded { output, .. } | Fact::SignalReceived { value: output, .. } => {
                Some(output.clone())
            }
            _ => Some(Json::null()),
        })
    };
    match verdict {
        AnswerKind::Retry => Answer::Retry,
        AnswerKind::Output => Answer::Output(given().unwrap_or_default()),
        AnswerKind::Fail => Answer::Fail,
        AnswerKind::Approve => match earlier.map(|event| &event.fact) {
            Some(Fact::CallChanged { input, .. }) => Answer::ApproveWith(input.clone()),
            _ => Answer::Approve,
        },
        AnswerKind::Reject => Answer::Reject,
    }
}
