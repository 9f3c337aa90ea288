//! The order in which the engine sends calls, on a clock that the test moves.

use belay_authoring::check::{SourceFile, Sources, check};
use belay_core::Status;
use belay_core::history::History;
use belay_core::order::{OrderCommand, Pause, PauseKind};
use belay_protocol::{Outcome, Report, Task};
use belay_spec::Catalog;
use belay_store::{Audit, Store};
use serde_json::{Value, json};

use super::tests::Scripted;
use super::*;
use crate::Limits;

struct Rig {
    catalog: Catalog,
    store: Arc<Store>,
    engine: Option<Engine>,
    log: Scripted,
    now_ms: Millis,
    tasks: VecDeque<Task>,
}

impl Rig {
    /// Workflows `v` and `w` perform these actions in a row. The agent `a` has one slot.
    fn new(actions: &[Value], more: Value) -> Self {
        let mut contract = json!({
            "name": "a", "version": 1, "input_schema": {}, "output_schema": {}, "retry_backoff": "1ms",
            "error_codes": [{"code": 101, "name": "BUSY", "transient": true}],
            "run": {"command": ["a"], "pool": 1},
        });
        contract.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let states = actions.iter().enumerate().map(|(n, action)| {
            json!({"name": format!("s{n}"), "on_enter": action, "transitions": [{"target": format!("s{}", n + 1)}]})
        });
        let end = json!({"name": format!("s{}", actions.len()), "end": "succeeded"});
        let states: Vec<_> = states.chain([end]).collect();
        let file = |it: Value| SourceFile { path: it["name"].to_string(), text: it.to_string() };
        let workflows = ["v", "w"].map(|name| {
            file(json!({
                "name": name, "version": 1, "initial_state": "s0", "states": states,
                "priority": "${input.priority}", "key": "${has(input.key) ? input.key : null}",
            }))
        });
        let sources = Sources { contracts: vec![file(contract)], workflows: workflows.into() };
        let catalog = check(&sources, None, &[]).unwrap();
        let inbox = catalog.plans.values().map(|it| Message::Define(it.definition().clone()));
        let log = Scripted { inbox: inbox.collect(), ..Scripted::default() };
        let store = Arc::new(Store::in_memory().unwrap());
        Self { catalog, store, engine: None, log, now_ms: 1_000_000, tasks: VecDeque::new() }
    }

    fn start(&mut self, run_id: &str, input: Value, deferred: bool) {
        let definition = self.catalog.plans[&run_id[..1]].hash().to_owned();
        let start = Start { deferred, ..Start::new(definition, input.into(), "test".into()) };
        self.send(run_id, Command::Start(start));
    }

    fn send(&mut self, id: &str, command: Command) {
        self.log.inbox.push(Envelope::new(id.to_owned(), command).into());
    }

    fn pause(&mut self, kind: PauseKind, name: &str, is_paused: bool) {
        let by = "test".to_owned();
        let pause =
            Pause { kind, name: name.to_owned(), is_paused, by, reason: None, at_ms: self.now_ms };
        self.send("", OrderCommand::Pause(pause).into());
    }

    fn crash(&mut self) {
        self.engine = None;
        self.tasks.clear();
    }

    fn restart(&mut self, recovery: Recovery) {
        let limits = SharedLimits::default();
        limits.set(Limits::of(self.catalog.contracts.values(), 1, 1));
        let buffer = WriteBuffer::new(self.store.clone(), 0);
        let clock = || self.now_ms;
        let engine = Engine::start(buffer, Arc::default(), limits, recovery, &mut self.log, &clock);
        self.engine = Some(engine.unwrap());
    }

    fn pass(&mut self, time_ms: Millis) {
        self.now_ms += time_ms;
        if self.engine.is_none() {
            self.restart(Recovery::RedoAll);
        }
        self.engine.as_mut().unwrap().tick(&mut self.log, &|| self.now_ms).unwrap();
        for sent in self.log.sent.drain(..) {
            self.tasks.extend(if let Outgoing::Task(task) = sent { Some(task) } else { None });
        }
    }

    fn answer(&mut self, outcome: Outcome) -> String {
        let attempt = self.tasks.pop_front().expect("a task has been sent").attempt;
        self.log.inbox.push(Report::new(attempt.clone(), outcome).into());
        attempt.run_id
    }

    /// Answers calls, one a second, and gives their runs.
    fn serve(&mut self, calls: usize) -> String {
        let served = (0..calls).map(|_| {
            self.pass(1000);
            self.answer(Outcome::Result { output: json!({}).into() })
        });
        served.collect::<Vec<_>>().join(" ")
    }

    fn run(&self, run_id: &str) -> Run {
        self.store.run(run_id).unwrap().unwrap()
    }

    /// The indexes must be right, and these runs must replay as they went.
    fn verify(&self, run_ids: &[&str]) {
        let mut audit = Audit::default();
        self.store.audit(1, &mut audit).unwrap();
        assert!(audit.problems.is_empty(), "{:?}", audit.problems);
        for run in run_ids.iter().map(|id| self.run(id)) {
            let events = self.store.events(&run, 1, usize::MAX).unwrap();
            let plan = Some(&*self.catalog.plans[&run.workflow]);
            let divergence = History::new(&events, plan).replay(plan);
            assert!(divergence.is_none(), "{}: {divergence:?}", run.id);
        }
    }
}

fn call() -> Value {
    json!({"call": "a"})
}

fn cancel() -> Command {
    Command::Cancel { by: "test".into(), reason: None }
}

#[test]
fn calls_go_by_priority_then_by_turns_between_workflows_then_oldest_run_first() {
    let mut rig = Rig::new(&[call(), call()], json!({}));
    (8..14).for_each(|id| rig.start(&format!("w:{id}"), json!({}), false));
    assert_eq!(rig.serve(6), "w:8 w:9 w:8 w:9 w:10 w:11");
    rig.start("v:1", json!({}), false);
    rig.start("v:2", json!({}), false);
    rig.start("w:late", json!({"priority": 9}), false);
    rig.start("w:urgent", json!({"priority": 1}), false);
    rig.send("w:13", cancel());
    let expected = "w:10 w:urgent v:1 w:urgent w:11 v:1 w:12 v:2 w:12 v:2 w:late w:late";
    assert_eq!(rig.serve(12), expected);
    rig.verify(&["w:12", "w:13", "w:late"]);
}

#[test]
fn a_backlog_longer_than_memory_keeps_its_order_through_a_restart() {
    let mut rig = Rig::new(&[call()], json!({}));
    rig.restart(Recovery::RedoOnDemand);
    (0..2200).for_each(|id| rig.start(&format!("w:{id}"), json!({}), true));
    rig.start("w:urgent", json!({"priority": 2}), true);
    rig.pass(0);
    assert!(rig.tasks.is_empty());
    rig.crash();
    assert_eq!(rig.serve(6), "w:urgent w:0 w:1 w:2 w:3 w:4");
    let expected =
        |ids: std::ops::Range<u32>| Vec::from_iter(ids.map(|id| format!("w:{id}"))).join(" ");
    assert_eq!(rig.serve(1500), expected(5..1505));
    rig.pass(1000);
    rig.crash();
    rig.pass(0);
    assert_eq!(rig.serve(695), expected(1505..2200));
}

#[test]
fn a_rate_limit_spaces_retries_too_and_outlasts_a_restart() {
    let mut rig = Rig::new(&[call()], json!({"rate_limit": "4/s", "max_retries": 1}));
    (0..3).for_each(|id| rig.start(&format!("w:{id}"), json!({}), false));
    let mut calls = Vec::new();
    for turn in 0..30 {
        rig.pass(50);
        if !rig.tasks.is_empty() {
            let busy = Outcome::Error { code: 101, message: String::new() };
            let outcome = if turn == 0 { busy } else { Outcome::Result { output: Json::null() } };
            calls.push(format!("{}@{}", rig.answer(outcome), turn * 50));
        } else if turn == 7 {
            rig.crash();
        }
    }
    assert_eq!(calls.join(" "), "w:0@0 w:0@250 w:1@500 w:2@750");
    rig.verify(&["w:0", "w:1", "w:2"]);
}

#[test]
fn a_paused_model_uses_none_of_an_agents_time() {
    let mut rig = Rig::new(&[json!({"agent": {"goal": "g", "budget": {"time": "1m"}}})], json!({}));
    rig.pause(PauseKind::Agent, "belay-model", true);
    rig.start("w:1", json!({}), false);
    rig.pass(0);
    rig.pass(3_600_000);
    assert!(rig.tasks.is_empty() && rig.run("w:1").status() == Status::Queued);
    rig.verify(&["w:1"]);
    rig.pause(PauseKind::Agent, "belay-model", false);
    rig.pass(0);
    assert_eq!(rig.run("w:1").next_due_ms(), Some(rig.now_ms + 60_000));
    rig.answer(Outcome::Result { output: json!({"text": "done"}).into() });
    rig.pass(59_000);
    assert_eq!(rig.run("w:1").status(), Status::Succeeded);
    rig.verify(&["w:1"]);
}

#[test]
fn a_paused_workflow_begins_no_run_even_when_its_key_comes_free() {
    let mut rig = Rig::new(&[call()], json!({}));
    ["w:1", "w:2", "w:3", "w:4"].iter().for_each(|id| rig.start(id, json!({"key": "k"}), false));
    rig.pass(0);
    rig.pause(PauseKind::Workflow, "w", true);
    rig.start("v:1", json!({"key": "k"}), false);
    rig.send("w:3", Command::Amend { patch: json!({"note": 1}).into(), by: "test".into() });
    rig.send("w:3", cancel());
    assert_eq!(rig.serve(2), "w:1 v:1");
    rig.pass(1);
    rig.crash();
    rig.pass(1);
    assert!(rig.tasks.is_empty() && rig.run("w:2").is_at_rest() && !rig.run("w:4").is_at_rest());
    rig.pause(PauseKind::Workflow, "w", false);
    assert_eq!(rig.serve(2), "w:2 w:4");
    rig.verify(&["w:2", "w:3", "w:4"]);
}

#[test]
fn a_long_queue_of_runs_that_end_at_once_takes_several_commits() {
    let mut rig = Rig::new(&[], json!({}));
    rig.pause(PauseKind::Workflow, "w", true);
    (0..700).for_each(|id| rig.start(&format!("w:{id}"), json!({"key": "k"}), false));
    rig.pass(1);
    rig.pause(PauseKind::Workflow, "w", false);
    rig.pass(1);
    assert!((1..700).contains(&rig.store.count_live_runs(&[0]).unwrap()));
    rig.pass(1);
    assert_eq!(rig.store.count_live_runs(&[0]).unwrap(), 0);
}
