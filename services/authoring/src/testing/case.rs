//! Runs one test case. Mocks answer the calls, and interventions stand in for people.

use std::collections::{BTreeMap, HashMap, VecDeque};

use belay_core::order::DEFAULT_PRIORITY;
use belay_core::publish::Publication;
use belay_core::{Answer, Command, Delivery, Effect, Event, Fact, ROOT, Refusal, RunLine, Status};
use belay_protocol::inner::{StepReply, StepState};
use belay_protocol::{Attempt, Code, Directive, Json, Millis, Outcome, Report, Task};
use belay_spec::plan::{Agent, PUBLISH_AGENT};
use belay_spec::trigger::Triggers;
use belay_spec::units::Duration;
use belay_spec::{Case, Catalog, Intervention, Mock, Mocks, Plan, Resolution, TriggerEvent};
use serde_json::{Value, json};

use super::mocked_error::error_outcome;
use super::triggers::set_off;
use super::{InMemoryRun, steps};

/// A case that is still going after this many answers and timers is taken to be in a loop.
const MAX_TURNS: usize = 100_000;
const PERSON: &str = "test";

/// Runs a case. Returns its outcome, under the names that `expect` uses, and its history.
pub(super) fn run(
    catalog: &Catalog,
    plan: &Plan,
    case: &Case,
    shared: &Mocks,
) -> Result<(Value, Vec<Event>), String> {
    let triggers = &catalog.triggers[plan.workflow()];
    let started = match (&case.input, &case.trigger) {
        (Some(input), None) => InMemoryRun::start(plan, input.clone().into()),
        (None, Some(event)) => match set_off(event, 0, triggers, plan)? {
            Ok(Some(Delivery { to, command: Command::Start(start) })) => {
                InMemoryRun::begin(plan, start, to.split_once(':').map(|(_, id)| id), 0)
            }
            Ok(Some(_)) => {
                return Err(format!("`{}` starts no run; move it to `then`", event.name));
            }
            Ok(None) => return Ok((json!({"status": "skipped"}), vec![])),
            Err(error) => Err(Refusal::Rejected(error)),
        },
        _ => return Err("give either `input` or `trigger`".to_owned()),
    };
    let (in_memory, effects) = match started {
        Ok(started) => started,
        Err(Refusal::Rejected(error)) => {
            return Ok((json!(RunLine::rejected(None, "input", error)), vec![]));
        }
        Err(other) => return Err(other.to_string()),
    };

    let mut runner = CaseRunner {
        in_memory,
        mocks: [&case.mocks, shared],
        due: BTreeMap::new(),
        answers: 0,
        calls: Vec::new(),
        published: Vec::new(),
        unpublished: VecDeque::new(),
        triggers,
        answered: HashMap::new(),
        playing: HashMap::new(),
        suspended: HashMap::new(),
        catalog,
        next_calls_us: HashMap::new(),
    };
    runner.take(effects)?;
    runner.run_until(0)?;
    for (number, next) in case.then.iter().enumerate() {
        runner
            .intervene(next, number + 1)
            .map_err(|cause| format!("move {} of `then` failed: {cause}", number + 1))?;
    }

    let CaseRunner { in_memory, calls, published, .. } = runner;
    let path = in_memory.history().iter().filter_map(|event| match &event.fact {
        Fact::StateEntered { step: ROOT, state, .. } => Some(state.as_str()),
        _ => None,
    });
    let mut observed = json!(in_memory.run().line());
    observed["path"] = path.collect();
    let priority = in_memory.history().iter().rev().find_map(|event| match event.fact {
        Fact::PrioritySet { priority } => Some(priority),
        _ => None,
    });
    observed["priority"] = priority.unwrap_or(DEFAULT_PRIORITY).into();
    observed["calls"] = calls.into();
    observed["published"] = published.into();
    if let Some(Fact::RunStarted { input, .. }) = in_memory.history().first().map(|it| &it.fact) {
        observed["input"] = json!(input);
        observed["key"] = json!(belay_core::key_of(plan, input));
        observed["subject"] = json!(belay_core::erasure::subject_of(plan, input));
    }
    observed["elapsed"] = json!(Duration { ms: in_memory.now_ms() });
    Ok((observed, in_memory.world.history))
}

struct CaseRunner<'a> {
    in_memory: InMemoryRun<'a>,
    mocks: [&'a Mocks; 2],
    /// The pending answers, ordered by time and then by the order of their calls.
    due: BTreeMap<(Millis, usize), Report>,
    /// How many answers have been made.
    answers: usize,
    calls: Vec<Value>,
    published: Vec<Value>,
    /// The tasks of `publish` steps, which go before any answer or timer.
    unpublished: VecDeque<Task>,
    triggers: &'a Triggers,
    answered: HashMap<String, usize>,
    /// The calls that are at their inner steps, each with how it ends after those.
    playing: HashMap<Attempt, (&'a Mock, Millis, Outcome)>,
    /// The mocks of calls that wait for a person, by key. They go on where they were.
    suspended: HashMap<String, &'a Mock>,
    catalog: &'a Catalog,
    /// When each rate limit lets its next call start.
    next_calls_us: HashMap<&'a str, i64>,
}

impl<'a> CaseRunner<'a> {
    /// Delivers answers and fires timers until the run is at rest and the clock has reached
    /// `until_ms`.
    fn run_until(&mut self, until_ms: Millis) -> Result<(), String> {
        for _ in 0..MAX_TURNS {
            if let Some(task) = self.unpublished.pop_front() {
                self.publish(task)?;
                continue;
            }
            let run = self.in_memory.run();
            let timer = run
                .next_due_ms()
                .filter(|due_ms| run.status() == Status::Running || *due_ms <= until_ms);
            let answer = self
                .due
                .first_entry()
                .filter(|next| timer.is_none_or(|due_ms| next.key().0 <= due_ms));
            let (at_ms, command) = match (answer.map(|next| next.remove_entry()), timer) {
                (Some(((at_ms, _), report)), _) => (at_ms, Command::Report(report)),
                (None, Some(due_ms)) => (due_ms, Command::Wake),
                (None, None) => {
                    self.in_memory.advance_to(until_ms);
                    return Ok(());
                }
            };
            self.in_memory.advance_to(at_ms);
            self.send(command)?;
        }
        Err(format!("the run was still going after {MAX_TURNS} turns"))
    }

    fn send(&mut self, command: Command) -> Result<(), String> {
        let effects = self.in_memory.send(command).map_err(|refusal| refusal.to_string())?;
        self.take(effects)
    }

    fn take(&mut self, effects: Vec<Effect>) -> Result<(), String> {
        for effect in effects {
            match effect {
                Effect::Send(task) if task.attempt.agent == PUBLISH_AGENT => {
                    self.unpublished.push_back(task)
                }
                Effect::Send(task) => self.call(task)?,
                Effect::Tell(control) if control.directive == Directive::Stop => {
                    self.due.retain(|_, report| report.attempt != control.attempt);
                    let outcome =
                        Outcome::Lost { reason: "it was stopped".to_owned(), alone: false };
                    self.send(Command::Report(Report::new(control.attempt, outcome)))?;
                }
                Effect::Tell(control) => {
                    if let Directive::Step(reply) = control.directive {
                        self.hear(control.attempt, *reply)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Moves a call on once it has heard how one of its steps stands.
    fn hear(&mut self, attempt: Attempt, reply: StepReply) -> Result<(), String> {
        let (Some(&(mock, ..)), Ok(index)) =
            (self.playing.get(&attempt), reply.id.parse::<usize>())
        else {
            return Ok(());
        };
        let step = &mock.steps[index];
        match reply.state {
            StepState::Accepted | StepState::Succeeded(_) => {
                self.play(attempt, index + 1);
                return Ok(());
            }
            StepState::Started { .. } => {
                self.calls.push(json!({"agent": step.name, "input": step.input}))
            }
            StepState::Waiting => drop(self.suspended.insert(attempt.key.clone(), mock)),
            _ => {}
        }
        let agent = &self.in_memory.plan.agents[&attempt.agent];
        let outcome = steps::react(step, index, reply.state, agent)?;
        outcome
            .into_iter()
            .for_each(|outcome| self.answer(0, Report::new(attempt.clone(), outcome)));
        Ok(())
    }

    /// Asks for the step at `index`, or ends the call if it has no more.
    fn play(&mut self, attempt: Attempt, index: usize) {
        let (mock, takes_ms, outcome) = self.playing[&attempt].clone();
        match steps::ask(mock, index) {
            Some(ask) => self.answer(0, Report::new(attempt, ask)),
            None => {
                self.playing.remove(&attempt);
                self.answer(takes_ms, Report::new(attempt, outcome));
            }
        }
    }

    fn answer(&mut self, takes_ms: Millis, report: Report) {
        self.answers += 1;
        self.due.insert((self.in_memory.now_ms() + takes_ms, self.answers), report);
    }

    fn next_mock(&mut self, agent: &str) -> Option<&'a Mock> {
        let answers = self.mocks.into_iter().find_map(|mocks| mocks.get(agent))?;
        let turn = self.answered.entry(agent.to_owned()).and_modify(|turn| *turn += 1).or_default();
        answers.get(*turn).or(answers.last())
    }

    /// Writes a record at once, as the engine does, unless a mock makes it fail.
    fn publish(&mut self, task: Task) -> Result<(), String> {
        let run = self.in_memory.run();
        if !run.unleased_attempts().any(|attempt| attempt == task.attempt) {
            return Ok(());
        }
        let record = Publication::of(&task, run).map_err(|error| error.to_string())?;
        let outcome = match self.next_mock(PUBLISH_AGENT) {
            Some(mock) => outcome(mock, &self.in_memory.plan.agents[PUBLISH_AGENT])?,
            None => Publication::written(),
        };
        if matches!(outcome, Outcome::Result { .. }) {
            let headers: BTreeMap<_, _> = record.headers().collect();
            let Publication { topic, key, value, .. } = record;
            self.published
                .push(json!({"topic": topic, "key": key, "value": value, "headers": headers}));
        }
        self.send(Command::Report(Report::new(task.attempt, outcome)))
    }

    fn call(
        &mut self,
        Task { attempt, input, needs_claim, timeout_ms, .. }: Task,
    ) -> Result<(), String> {
        let name = &attempt.agent;
        let mock = self.suspended.remove(&attempt.key).or_else(|| self.next_mock(name));
        let mock = mock.ok_or(format!("`{name}` was called, and has no mock"))?;
        let (takes_ms, outcome) = match (
            mock.after.map_or(0, |after| after.ms),
            outcome(mock, &self.in_memory.plan.agents[name])?,
        ) {
            (takes_ms, _) if takes_ms > timeout_ms => {
                (timeout_ms, Outcome::Fault(Code::Timeout.error("mocked")))
            }
            in_time => in_time,
        };
        self.calls.push(json!({"agent": name, "input": input}));
        let takes_ms = takes_ms + self.take_turn(name) - self.in_memory.now_ms();
        self.playing.insert(attempt.clone(), (mock, takes_ms, outcome));
        self.play(attempt.clone(), 0);
        let claim = Outcome::Claim { worker: PERSON.to_owned() };
        if needs_claim { self.send(Command::Report(Report::new(attempt, claim))) } else { Ok(()) }
    }

    /// Returns when the agent's rate limit lets a call start, and counts that call.
    fn take_turn(&mut self, agent: &str) -> Millis {
        let now_ms = self.in_memory.now_ms();
        let limit = self.catalog.contracts.get(agent).and_then(|contract| contract.rate());
        let Some((name, rate)) = limit else { return now_ms };
        let next_us = self.next_calls_us.entry(name).or_default();
        let starts_at_us = (*next_us).max(now_ms * 1000);
        *next_us = starts_at_us + rate.interval_us;
        starts_at_us / 1000
    }

    fn deliver_record(&mut self, event: &TriggerEvent, number: usize) -> Result<(), String> {
        let triggered = set_off(event, number, self.triggers, self.in_memory.plan)?;
        let Some(Delivery { to, command }) = triggered.map_err(|error| error.message)? else {
            return Ok(());
        };
        let run_id = &self.in_memory.run().id;
        if to != *run_id {
            return Err(format!("the record is for run `{to}`, and the case's run is `{run_id}`"));
        }
        self.send(command)?;
        self.run_until(0)
    }

    fn intervene(&mut self, next: &Intervention, number: usize) -> Result<(), String> {
        if let Some(event) = &next.trigger {
            return self.deliver_record(event, number);
        }
        let by = PERSON.to_owned();
        let value = Json::from(next.value.clone().unwrap_or(json!({})));
        if next.input.is_some() && !matches!(next.resolve, Some(Resolution::Approve)) {
            return Err("`input` goes only with `resolve: approve`".to_owned());
        }
        let command = match (
            next.resolve,
            next.signal.clone(),
            next.amend.clone(),
            next.cancel,
            next.advance,
        ) {
            (Some(how), None, None, false, None) => {
                let answer = match how {
                    Resolution::Retry => Answer::Retry,
                    Resolution::Output => Answer::Output(value),
                    Resolution::Fail => Answer::Fail,
                    Resolution::Approve => Answer::approve(next.input.clone().map(Json::from)),
                    Resolution::Reject => Answer::Reject,
                };
                let groups = next.group.clone().map(|group| vec![group]);
                Command::Resolve { request: next.request.clone(), answer, by, reason: None, groups }
            }
            (None, Some(name), None, false, None) => Command::Signal { name, value, by },
            (None, None, Some(patch), false, None) => Command::Amend { patch: patch.into(), by },
            (None, None, None, true, None) => Command::Cancel { by, reason: None },
            (None, None, None, false, Some(span)) => {
                return self.run_until(self.in_memory.now_ms() + span.ms);
            }
            _ => {
                return Err(
                    "give exactly one of resolve, signal, amend, cancel, advance and trigger"
                        .to_owned(),
                );
            }
        };
        self.send(command)?;
        self.run_until(0)
    }
}

/// Turns a mock into an outcome. It may say only what its agent could, so that no test passes on an
/// impossible answer.
pub(super) fn outcome(mock: &Mock, agent: &Agent) -> Result<Outcome, String> {
    let name = &agent.contract.name;
    mock.steps.iter().try_for_each(|step| steps::check(step, agent))?;
    match (&mock.output, &mock.error) {
        (Some(output), None) => match agent.output.validate(&output.clone().into()) {
            Ok(()) => Ok(Outcome::Result { output: output.clone().into() }),
            Err(cause) => Err(format!("the mock breaks the contract of `{name}`: {cause}")),
        },
        (None, Some(label)) => error_outcome(label, agent),
        _ => Err("a mock needs either `output` or `error`".to_owned()),
    }
}
