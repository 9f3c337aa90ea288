//! Drives one run to its end as unreliable workers and meddling people would.

use std::collections::{HashMap, HashSet};

use belay_authoring::testing::InMemoryRun;
use belay_core::{Answer, Command, Effect, Fact, Status, StepId};
use belay_protocol::inner::{AttemptEnd, InnerStep, LocalStep, StepOutcome, StepReport, StepState};
use belay_protocol::{Attempt, Code, Control, Directive, Json, Outcome, Report, StepError, Task};
use belay_spec::chat::MODEL_AGENT;
use serde_json::json;

use super::Random;

const CHAOTIC_TURNS: usize = 80;
const MAX_TURNS: usize = 5000;

struct Chaos<'a, 'd> {
    in_memory: InMemoryRun<'a>,
    random: &'d mut Random,
    in_flight: Vec<Task>,
    /// Any of these may be delivered again, at any later time.
    sent: Vec<Report>,
    granted: HashMap<Attempt, String>,
    /// Keys of irreversible steps that have started, and that nobody has said may start again.
    started: HashSet<String>,
    /// The idempotency keys of the steps that have been claimed.
    keys: HashMap<StepId, String>,
    attempts: HashSet<Attempt>,
    published: usize,
    is_paused: bool,
    /// The last word on an inner step.
    inner_state: Option<StepState>,
    pauses: Vec<usize>,
}

pub struct FinishedRun<'a> {
    pub in_memory: InMemoryRun<'a>,
    /// How many events there were between one command and the next.
    pub pauses: Vec<usize>,
}

pub fn run_to_end<'a>(
    (in_memory, effects): (InMemoryRun<'a>, Vec<Effect>),
    random: &mut Random,
) -> FinishedRun<'a> {
    let mut chaos = Chaos {
        in_memory,
        random,
        in_flight: Vec::new(),
        sent: Vec::new(),
        granted: HashMap::new(),
        started: HashSet::new(),
        keys: HashMap::new(),
        attempts: HashSet::new(),
        published: 0,
        is_paused: false,
        inner_state: None,
        pauses: Vec::new(),
    };
    chaos.take(effects);
    // This releases a run whose start was deferred.
    chaos.send(Command::Wake);
    for turn in 0..MAX_TURNS {
        if chaos.in_memory.run().has_ended() {
            (0..5).for_each(|_| chaos.interfere());
            assert_eq!(chaos.published, 1, "a run's line is published once");
            return FinishedRun { in_memory: chaos.in_memory, pauses: chaos.pauses };
        }
        if turn < CHAOTIC_TURNS && chaos.random.one_in(4) {
            chaos.interfere()
        } else {
            chaos.progress(turn >= CHAOTIC_TURNS)
        }
    }
    panic!("the run never ended: {:#?}", chaos.in_memory.run());
}

impl Chaos<'_, '_> {
    fn send(&mut self, command: Command) {
        let before = self.in_memory.run().clone();
        self.pauses.push(before.seq as usize);
        let key =
            if let Command::Report(it) = &command { it.attempt.key.clone() } else { String::new() };
        match self.in_memory.send(command) {
            Ok(effects) => self.take(effects),
            Err(_) => assert_eq!(*self.in_memory.run(), before, "a refusal changes nothing"),
        }
        // A person's retry, or the agent's own word that it did nothing, permits another start.
        for event in &self.in_memory.history()[before.seq as usize..] {
            match &event.fact {
                Fact::AttemptLeased { step, claim: true, .. } => {
                    drop(self.keys.insert(*step, key.clone()))
                }
                Fact::AttemptFailed { step, error: StepError { code: 101, .. }, .. }
                | Fact::StepReset { step, .. } => {
                    self.started.retain(|key| self.keys.get(step) != Some(key))
                }
                _ => {}
            }
        }
    }

    fn take(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Send(task) => {
                    assert!(self.attempts.insert(task.attempt.clone()), "two steps share a key");
                    self.in_flight.push(task);
                }
                Effect::Publish { .. } => self.published += 1,
                Effect::Tell(Control { directive: Directive::Step(reply), .. }) => {
                    self.inner_state = Some(reply.state);
                }
                Effect::Tell(control) => {
                    let Directive::Grant { worker } = control.directive else { continue };
                    match self.granted.insert(control.attempt.clone(), worker.clone()) {
                        Some(holder) => {
                            assert_eq!(holder, worker, "one attempt was granted to two workers")
                        }
                        None => assert!(
                            control.attempt.agent != "pay"
                                || self.started.insert(control.attempt.key),
                            "an irreversible step started twice unasked"
                        ),
                    }
                }
                _ => {}
            }
        }
    }

    fn report(&mut self, attempt: &Attempt, outcome: Outcome) {
        let metadata = match attempt.agent.as_str() {
            MODEL_AGENT | "judge" => json!({"usage": {"model": "m", "input_tokens": 90}}),
            _ => json!({"workspace": {"files": {"f": attempt.key}}, "log": ["a line"]}),
        };
        let metadata = serde_json::from_value(metadata).unwrap();
        self.sent.push(Report { attempt: attempt.clone(), outcome, metadata });
        self.send(Command::Report(self.sent[self.sent.len() - 1].clone()));
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.in_memory.set_paused(is_paused);
        self.send(Command::Wake);
    }

    fn progress(&mut self, is_calm: bool) {
        // The orchestrator goes on releasing a call for as long as it is queued.
        let is_queued = self.in_memory.run().status() == Status::Queued;
        if is_queued || self.is_paused && (is_calm || self.in_flight.is_empty()) {
            return self.set_paused(false);
        }
        let line = self.in_memory.run().line();
        let due_ms = self.in_memory.run().next_due_ms();
        if !self.in_flight.is_empty() && (is_calm || !self.random.one_in(5)) {
            let task = self.in_flight.swap_remove(self.random.below(self.in_flight.len()));
            self.answer(task, is_calm);
        } else if let Some(due_ms) =
            due_ms.filter(|_| line.waiting.is_empty() || self.random.one_in(2))
        {
            self.in_memory.advance_to(due_ms);
            self.send(Command::Wake);
        } else if !line.waiting.is_empty() {
            let request = Some(self.random.pick(&line.waiting).request_id);
            let changed = Answer::ApproveWith(json!({"note": "fixed"}).into());
            let usual = [Answer::Retry, Answer::Approve, changed, Answer::Output(json!({}).into())];
            let answer = if self.random.one_in(12) {
                self.random.pick(&[Answer::Fail, Answer::Reject])
            } else {
                self.random.pick(&usual)
            };
            self.send(Command::Resolve {
                request,
                answer,
                by: "p".into(),
                reason: None,
                groups: None,
            });
        } else {
            assert!(
                line.status == Status::Running && !self.in_flight.is_empty(),
                "stuck: {:#?}",
                self.in_memory.run()
            );
        }
    }

    fn answer(&mut self, task: Task, is_calm: bool) {
        let worker = self.random.pick(&["one", "two"]).to_owned();
        let outcome = match if is_calm { 99 } else { self.random.below(20) } {
            0 => Outcome::Lost { reason: String::new(), alone: true },
            1 => Outcome::Heartbeat { worker },
            _ if (task.needs_claim || task.quarantine.is_some())
                && !self.granted.contains_key(&task.attempt)
                && !self.sent.iter().any(|r| {
                    r.attempt == task.attempt && matches!(r.outcome, Outcome::Claim { .. })
                }) =>
            {
                Outcome::Claim { worker }
            }
            2 => Outcome::Checkpoint { state: json!(1).into() },
            3..=6 => Outcome::Error { code: 101, message: String::new() },
            7 | 8 => Outcome::Error { code: 102, message: String::new() },
            9 | 10 => Outcome::Fault(Code::Timeout.error("")),
            11 => Outcome::Result { output: json!("not an object").into() },
            13 if task.needs_claim => {
                if self.granted.get(&task.attempt) == Some(&worker) {
                    self.started.remove(&task.attempt.key);
                } else {
                    self.in_flight.push(task.clone());
                }
                Outcome::Withdrawn { worker, fault: None }
            }
            // The worker lives on, and answers later.
            14 => {
                self.in_flight.push(task.clone());
                Outcome::LeaseExpired
            }
            12 if task.needs_claim => Outcome::Claim { worker },
            _ if task.attempt.agent == "desk" => return self.make_inner_step(task),
            _ if task.attempt.agent == MODEL_AGENT => {
                Outcome::Result { output: self.reply(is_calm) }
            }
            15 | 16 => {
                let files = [json!({"media_type": "image/png", "data": "aGk="})];
                Outcome::Result { output: json!({"score": 0, "attachments": files}).into() }
            }
            _ => Outcome::Result { output: json!({"score": self.random.below(3)}).into() },
        };
        if !outcome.is_final() {
            self.in_flight.push(task.clone());
        }
        self.report(&task.attempt, outcome);
    }

    /// Plays an agent whose one inner step needs approval.
    fn make_inner_step(&mut self, task: Task) {
        let local = Some(LocalStep { approval: true, ..LocalStep::default() });
        let asked = InnerStep { id: "1".into(), name: "note".into(), local, ..Default::default() };
        let report = StepReport { id: "1".into(), ..StepReport::default() };
        let tell = |report| Outcome::Steps { worker: "one".into(), reports: vec![report] };
        self.inner_state = None;
        self.report(&task.attempt, tell(StepReport { asked: Some(asked), ..report.clone() }));
        let outcome = match self.inner_state.take() {
            Some(StepState::Started { attempt, .. }) => {
                let outcome = StepOutcome::Result(json!(1).into());
                let end = Some(AttemptEnd { attempt, outcome, usage: None, retry_after_ms: None });
                tell(StepReport { end, ..report })
            }
            Some(StepState::Waiting | StepState::Pending) => {
                Outcome::Suspended { running: vec![], is_hasty: false }
            }
            _ => Outcome::Result { output: json!({}).into() },
        };
        if !outcome.is_final() {
            self.in_flight.push(task.clone());
        }
        self.report(&task.attempt, outcome);
    }

    fn reply(&mut self, is_calm: bool) -> Json {
        let tools = [
            "read", "ask", "lock", "lock", "edit", "pay", "child", "child", "judge", "plan",
            "recall", "none",
        ];
        let arguments = json!({"x": 1, "y": 1, "query": "score", "subgoals": [{"goal": "g", "status": "done"}]});
        let calls = (0..=self.random.below(3))
            .map(|_| json!({"name": self.random.pick(&tools), "arguments": arguments}));
        let calls: Vec<_> = calls.collect();
        match if is_calm { 0 } else { self.random.below(8) } {
            0 | 1 => json!({"text": "done"}),
            2 => json!({"end": "overflow"}),
            _ => json!({"calls": calls, "prompt_tokens_max": 600}),
        }
        .into()
    }

    fn interfere(&mut self) {
        let by = "p".to_owned();
        match self.random.below(24) {
            0 => self.send(Command::Cancel { by, reason: None }),
            1..=6 => {
                let patch = json!({self.random.pick(&["x", "y", "unused"]): self.random.below(3)});
                self.send(Command::Amend { patch: patch.into(), by });
            }
            7..=9 => self.send(Command::Signal { name: "go".into(), value: json!({}).into(), by }),
            10 | 11 => self.send(Command::AbandonAttempts),
            12 | 13 => self.send(Command::Wake),
            14 => {
                let signal = Command::Signal { name: "go".into(), value: json!({}).into(), by };
                let key = self.random.below(3).to_string();
                self.send(signal.with_key(Some(key)));
            }
            15 if self.random.one_in(3) => self.in_memory.note_restore(),
            16 => self.set_paused(true),
            _ if self.sent.is_empty() => {}
            _ => {
                let again = self.random.pick(&self.sent);
                let outcome =
                    if self.random.one_in(4) { Outcome::Inherited } else { again.outcome };
                self.send(Command::Report(Report { outcome, ..again }));
            }
        }
    }
}
