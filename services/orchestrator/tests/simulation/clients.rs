//! Simulated users and workers, whose messages are delayed, reordered and repeated.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use belay_authoring::check::{SourceFile, Sources, check};
use belay_core::{Answer, Command, Event, Start};
use belay_orchestrator::replica::records::versioned;
use belay_orchestrator::{Envelope, Escalation, Limits, Message, SharedLimits};
use belay_protocol::{Attempt, Directive, Outcome, Report, Task};
use belay_spec::{Catalog, Plan};
use serde_json::json;

use crate::broker::Broker;
use crate::invariants;

const WORKFLOW: &str = r#"
name: w
version: 1
key: "${input.of}"
priority: "${1 + input.id % 3}"
initial_state: first
states:
  - {name: first, on_enter: {call: count, input: {n: "${input.n}"}}, transitions: [{target: both}]}
  - name: both
    on_enter:
      parallel: {more: {call: count, input: {n: "${steps.first.n}"}}, nap: {sleep: 2s}}
    transitions: [{target: gate}]
  - {name: gate, on_enter: {wait: go}, transitions: [{target: pay}]}
  - name: pay
    on_enter: {call: pay, input: {n: "${steps.both.more.n}"}}
    transitions: [{target: done}]
    on_error: [{codes: [906], target: doubt}]
  - {name: done, end: succeeded, output: "${steps.pay.n}"}
  - {name: doubt, end: failed}
"#;

/// The time that the rate limit of `pay` leaves between two attempts.
pub const PAY_INTERVAL_MS: i64 = 2000;

static PLAN: LazyLock<Arc<Plan>> = LazyLock::new(|| CATALOG.plans["w"].clone());

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let contract = |(name, effect)| SourceFile {
        path: format!("contracts/{name}.yaml"),
        text: format!(
            "{{name: {name}, version: 1, effect: {effect}, input_schema: {{}}, output_schema: {{}}, \
             max_retries: 100, retry_backoff: 500ms, error_codes: [{{code: 101, name: BUSY, transient: true}}]}}"
        ),
    };
    let contracts = [("count", "repeatable"), ("pay", "irreversible")].map(contract).into();
    let workflows = vec![SourceFile { path: "workflows/w.yaml".into(), text: WORKFLOW.into() }];
    check(&Sources { contracts, workflows }, None, &[]).unwrap()
});

/// Each agent has a single slot, and `pay` has a rate limit.
pub fn limits() -> SharedLimits {
    let mut contracts = CATALOG.contracts.clone();
    for (name, contract) in &mut contracts {
        contract.run = serde_json::from_value(json!({"command": ["agent"], "pool": 1})).unwrap();
        let rate = json!(format!("{}/m", 60_000 / PAY_INTERVAL_MS));
        contract.rate_limit = (name == "pay").then(|| rate.try_into().unwrap());
    }
    let limits = SharedLimits::default();
    limits.set(Limits::of(contracts.values(), 1, 1));
    limits
}

/// Tickets 0, 2 and 4 share a key, and the others have none.
pub fn key_of(ticket: usize) -> Option<&'static str> {
    ticket.is_multiple_of(2).then_some("even")
}

/// One delivery of a task to one worker.
struct Job {
    task: Task,
    worker: String,
    may_start: bool,
}

pub struct Clients {
    broker: Rc<Broker>,
    pub tickets: usize,
    started: usize,
    unsignalled: Vec<usize>,
    pub cancelled: BTreeSet<String>,
    /// The irreversible attempts that agents carried out.
    pub payments: Vec<Attempt>,
    transactions_read: usize,
    /// The grants that are on their way, with the worker that each names.
    grants: Vec<(Attempt, String)>,
    ended: usize,
    jobs: Vec<Job>,
    workers: usize,
    in_transit: Vec<Envelope>,
    /// Commands that were sent already, and may be delivered again at any time.
    repeatable: Vec<Envelope>,
}

impl Clients {
    pub fn new(broker: Rc<Broker>, tickets: usize) -> Self {
        broker.send_command(versioned(&Message::Define(PLAN.definition().clone())));
        Self {
            broker,
            tickets,
            started: 0,
            unsignalled: Vec::new(),
            cancelled: BTreeSet::new(),
            payments: Vec::new(),
            transactions_read: 0,
            grants: Vec::new(),
            ended: 0,
            jobs: Vec::new(),
            workers: 0,
            in_transit: Vec::new(),
            repeatable: Vec::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.ended >= self.tickets
    }

    pub fn act(&mut self) {
        let broker = self.broker.clone();
        let rng = self.broker.rng.clone();
        self.read_topics();
        self.read_grants();
        self.users();
        for job in std::mem::take(&mut self.jobs) {
            let unfinished = if rng.one_in(3) { self.advance(job) } else { Some(job) };
            self.jobs.extend(unfinished);
        }
        if broker.injects(4) && !self.repeatable.is_empty() {
            rng.count("command repeated");
            self.in_transit.push(self.repeatable[rng.below(self.repeatable.len())].clone());
        }
        for envelope in self.in_transit.extract_if(.., |_| !broker.injects(2)) {
            broker.send_command(versioned(&Message::from(envelope)));
        }
    }

    fn take(&mut self, task: &Task) {
        // Two workers can get the same irreversible task, and then the claim must choose one.
        for _ in 0..1 + usize::from(task.needs_claim && self.broker.injects(3)) {
            self.workers += 1;
            let worker = format!("worker{}", self.workers);
            self.jobs.push(Job { task: task.clone(), worker, may_start: !task.needs_claim });
        }
    }

    /// A grant is sent after its commit, so later commits may overtake it.
    fn read_grants(&mut self) {
        for (attempt, worker) in self.grants.extract_if(.., |_| !self.broker.injects(2)) {
            self.jobs.retain_mut(|job| {
                // A worker that got the task late has missed this grant, and keeps claiming.
                job.may_start |= job.task.attempt == attempt && job.worker == worker;
                job.task.attempt != attempt || job.may_start || self.broker.injects(2)
            });
        }
    }

    fn read_topics(&mut self) {
        let broker = self.broker.clone();
        while let Some((task, may_start)) = broker.tasks.borrow_mut().read() {
            if may_start {
                self.take(&task);
            } else {
                broker.rng.count("late task stopped");
                self.in_transit.push(Report::new(task.attempt, Outcome::Inherited).into());
            }
        }
        for transaction in &broker.committed.borrow()[self.transactions_read..] {
            if transaction.appended_after.is_none() {
                transaction.tasks.iter().for_each(|task| self.take(task));
            }
            for control in &transaction.controls {
                if let Directive::Grant { worker } = &control.directive {
                    match broker.injects(5) {
                        true => broker.rng.count("grant lost"),
                        false => self.grants.push((control.attempt.clone(), worker.clone())),
                    }
                }
                if control.directive == Directive::Stop {
                    let is_stopped = |job: &mut Job| job.task.attempt == control.attempt;
                    for job in self.jobs.extract_if(.., is_stopped) {
                        let outcome = Outcome::Withdrawn { worker: job.worker, fault: None };
                        self.in_transit.push(Report::new(job.task.attempt, outcome).into());
                    }
                }
            }
            // A run that is being cancelled or amended asks about a payment in doubt.
            for Escalation { run_id, request, .. } in &transaction.escalations {
                let n = request.original_input.value()["n"].as_i64().unwrap();
                let answer = Answer::Output(json!({"n": n + 1}).into());
                let request = Some(request.request_id.clone());
                let resolve = Command::Resolve {
                    request,
                    answer,
                    by: "user".into(),
                    reason: None,
                    groups: None,
                };
                self.in_transit.push(Envelope::new(run_id.clone(), resolve));
            }
            for Event { run_id, seq, .. } in invariants::events(transaction) {
                let number = run_id.strip_prefix("w:").filter(|_| seq == 1);
                self.unsignalled.extend(number.map(|it| it.parse::<usize>().unwrap()));
            }
            let ids = transaction.ended.iter().flat_map(|line| &line.run_id);
            self.ended += ids.filter(|id| id.starts_with("w:")).count();
            self.transactions_read += 1;
        }
    }

    fn users(&mut self) {
        let broker = self.broker.clone();
        let rng = self.broker.rng.clone();
        let by = || "user".to_owned();
        let send = |ticket: usize, command| {
            let envelope = Envelope::new(format!("w:{ticket}"), command);
            broker.send_command(versioned(&Message::from(envelope.clone())));
            envelope
        };
        let pace = if broker.is_chaotic.get() { 15 } else { 2 };
        if self.started < self.tickets && rng.one_in(pace) {
            let ticket = self.started;
            let definition = PLAN.hash().to_owned();
            let input = json!({"id": ticket, "n": ticket * 10, "of": key_of(ticket)}).into();
            let start = Start::new(definition, input, "simulation".into());
            let start = Envelope::new(format!("w:{ticket}"), Command::Start(start));
            let start = start.by_way_of_key(&PLAN);
            broker.send_command(versioned(&Message::from(start.clone())));
            self.repeatable.push(start);
            self.started += 1;
        }
        if !self.unsignalled.is_empty() && rng.one_in(2 * pace) {
            let ticket = self.unsignalled.remove(rng.below(self.unsignalled.len()));
            send(ticket, Command::Signal { name: "go".into(), value: json!({}).into(), by: by() });
        }
        if self.started > 0 && broker.injects(20) {
            let patch = json!({"note": rng.below(1 << 30)}).into();
            send(rng.below(self.started), Command::Amend { patch, by: by() });
        }
        if self.started > 0 && broker.injects(300) {
            let cancel = Command::Cancel { by: by(), reason: None };
            self.cancelled.insert(send(rng.below(self.started), cancel).run_id);
        }
    }

    /// Moves a job one step on, and returns it if its worker still holds it.
    fn advance(&mut self, job: Job) -> Option<Job> {
        let broker = self.broker.clone();
        let worker = job.worker.clone();
        let attempt = &job.task.attempt;
        let n = job.task.input.value()["n"].as_i64().unwrap();
        let (outcome, is_still_held) = if !job.may_start {
            (Outcome::Claim { worker }, true)
        } else if broker.injects(3) {
            (Outcome::Heartbeat { worker }, true)
        } else if broker.injects(6) {
            // The worker dies, perhaps mid-payment. Its successor reports the task as inherited.
            self.payments.extend(job.task.needs_claim.then(|| attempt.clone()));
            (Outcome::Inherited, false)
        } else if broker.injects(4) {
            (Outcome::Error { code: 101, message: attempt.number.to_string() }, false)
        } else {
            self.payments.extend(job.task.needs_claim.then(|| attempt.clone()));
            (
                Outcome::Result { output: json!({"n": n + 1, "attempt": attempt.number}).into() },
                false,
            )
        };
        let is_result = matches!(outcome, Outcome::Result { .. });
        let envelope = Envelope::from(Report::new(attempt.clone(), outcome));
        if is_result && broker.rng.one_in(2) {
            broker.direct.borrow_mut().push(envelope);
        } else {
            self.repeatable.push(envelope.clone());
            self.in_transit.push(envelope);
        }
        is_still_held.then_some(job)
    }
}
