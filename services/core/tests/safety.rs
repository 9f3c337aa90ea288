//! What keeps a run from paying twice or for the wrong thing: keys, late signals, doubts, restores,
//! and tasks or definitions that must not hold up the rest.

use belay_authoring::testing::InMemoryRun;
use belay_core::history::History;
use belay_core::{Answer, Command, Effect, ForkRequest, Refusal, Status, decide_without_plan};
use belay_protocol::{Code, Directive, Json, Outcome, Quarantine, Report, Task};
use belay_spec::Catalog;
use serde_json::{Value, json};

use crate::{contract, workflow};

const HOUR_MS: i64 = 3_600_000;
const BOOKING: &str = "
- {name: a, on_enter: {call: lock}, transitions: [{target: b}]}
- {name: b, on_enter: {wait: go}, transitions: [{target: c}]}
- {name: c, on_enter: {call: pay}, transitions: [{target: d}]}
- {name: d, on_enter: {wait: end}, end: succeeded}";

pub fn project(head: &str, states: &str) -> Catalog {
    let contracts = vec![
        contract("x", json!({})),
        contract("y", json!({})),
        contract("vault", json!({"sensitive": ["/pin"]})),
        contract("lock", json!({"effect": "reversible", "compensate": "undo"})),
        contract("undo", json!({})),
        contract("pay", json!({"effect": "irreversible", "output_schema": {"type": "object"}})),
    ];
    let child = "- {name: a, on_enter: {call: x}, transitions: [{target: b}]}
- {name: b, on_enter: {call: pay, input: '${input}'}, end: succeeded}";
    let workflows = vec![workflow("w", head, states), workflow("child", "", child)];
    crate::project(contracts, workflows).unwrap_or_else(|mistakes| panic!("{mistakes:#?}"))
}

/// A run whose tasks wait until the test answers them.
pub struct Driver<'a> {
    pub in_memory: InMemoryRun<'a>,
    pub tasks: Vec<Task>,
    stops: usize,
}

impl<'a> Driver<'a> {
    pub fn start(project: &'a Catalog, input: Value) -> Self {
        Self::of(InMemoryRun::start(&project.plans["w"], input.into()).unwrap())
    }

    fn of((in_memory, effects): (InMemoryRun<'a>, Vec<Effect>)) -> Self {
        let mut driver = Self { in_memory, tasks: Vec::new(), stops: 0 };
        driver.take(effects);
        driver
    }

    pub fn fork(&self, project: &'a Catalog, patch: Value) -> Self {
        let request = ForkRequest { id: "2".into(), from: None, patch: Some(patch.into()) };
        Self::of(self.in_memory.fork(&project.plans["w"], &request).unwrap())
    }

    fn take(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Send(task) => self.tasks.push(task),
                Effect::Tell(control) if control.directive == Directive::Stop => self.stops += 1,
                _ => {}
            }
        }
    }

    pub fn send(&mut self, command: Command) -> Result<(), Refusal> {
        self.in_memory.send(command).map(|effects| self.take(effects))
    }

    pub fn report(&mut self, task: &Task, outcome: Outcome) {
        self.send(Command::Report(Report::new(task.attempt.clone(), outcome))).unwrap();
    }

    /// Takes the oldest task, and claims it.
    pub fn begin(&mut self) -> Task {
        let task = self.tasks.remove(0);
        self.report(&task, Outcome::Claim { worker: "w".into() });
        task
    }

    pub fn finish(&mut self, output: Value) -> Task {
        let task = self.tasks.remove(0);
        self.report(&task, result(output));
        task
    }

    fn signal(&mut self, name: &str) -> Result<(), Refusal> {
        self.send(signal(name, json!(true)))
    }

    pub fn resolve(&mut self, answer: Answer) {
        self.send(Command::Resolve {
            request: None,
            answer,
            by: "p".into(),
            reason: None,
            groups: None,
        })
        .unwrap();
    }

    fn pass(&mut self, span_ms: i64) {
        self.in_memory.advance_to(self.in_memory.now_ms() + span_ms);
    }

    pub fn agents(&self) -> Vec<&str> {
        self.tasks.iter().map(|task| task.attempt.agent.as_str()).collect()
    }

    fn state(&self) -> &str {
        self.in_memory.run().state()
    }

    fn errors(&self) -> Vec<i64> {
        self.in_memory.run().errors().map(|error| error.code).collect()
    }

    #[track_caller]
    pub fn assert_replays(&self, project: &Catalog) {
        let plan = &*project.plans["w"];
        let difference = History::new(self.in_memory.history(), Some(plan)).replay(Some(plan));
        assert!(difference.is_none(), "{difference:?}");
    }
}

fn result(output: Value) -> Outcome {
    Outcome::Result { output: output.into() }
}

fn signal(name: &str, value: Value) -> Command {
    Command::Signal { name: name.into(), value: value.into(), by: "p".into() }
}

fn amend(patch: Value) -> Command {
    Command::Amend { patch: patch.into(), by: "p".into() }
}

fn keyed(key: &str, command: Command) -> Command {
    command.with_key(Some(key.to_owned()))
}

#[track_caller]
fn assert_refused(outcome: Result<(), Refusal>, words: &str) {
    let refusal = outcome.unwrap_err().to_string();
    assert!(refusal.contains(words), "{refusal}");
}

#[test]
fn a_command_with_a_key_counts_once_even_after_the_run_has_ended() {
    let states = "
- {name: a, on_enter: {wait: go, prompt: '${input.n}'}, transitions: [{target: b}]}
- {name: b, on_enter: {wait: go}, end: succeeded, output: '${input.n}'}";
    let project = project("", states);
    let mut run = Driver::start(&project, json!({"n": 1}));
    assert_refused(run.send(keyed("1", signal("og", json!(1)))), "never waits");
    // The first changes nothing, and would take back the second if it came again.
    for (key, n) in [("same", 1), ("other", 2), ("same", 1)] {
        run.send(keyed(key, amend(json!({"n": n})))).unwrap();
    }
    for _ in 0..2 {
        run.send(keyed("1", signal("go", json!(1)))).unwrap();
        assert_eq!(run.state(), "b");
    }
    assert_refused(run.send(keyed("1", signal("go", json!(2)))), "another command");
    for _ in 0..2 {
        run.send(keyed("2", signal("go", json!(1)))).unwrap();
    }
    assert_eq!(run.in_memory.run().line().output.text(), "2");
    run.assert_replays(&project);
}

#[test]
fn a_patch_with_a_slip_in_a_name_is_refused() {
    let project = project("", BOOKING);
    let mut run = Driver::start(&project, json!({"amount": 9000}));
    assert_refused(run.send(amend(json!({"amonut": 90}))), "did you mean `amount`?");
    let request =
        ForkRequest { id: "2".into(), from: None, patch: Some(json!({"Amount": 90}).into()) };
    assert_refused(run.in_memory.fork(&project.plans["w"], &request).map(drop), "`amount`?");
    run.send(amend(json!({"note": "new"}))).unwrap();
}

#[test]
fn a_signal_that_comes_after_its_time_is_refused_until_it_is_awaited_again() {
    let later = "
- {name: b, on_enter: {wait: next}, transitions: [{target: c}]}
- {name: c, on_enter: {wait: ok}, end: succeeded}";
    for first in [
        "{wait: ok, timeout: 1h}, on_error: [{target: b}]",
        "{join: any, parallel: {answer: {wait: ok}, limit: {sleep: 1h}}}",
        "{parallel: {p: {wait: no, timeout: 1h}, q: {wait: ok, timeout: 1h}}}, on_error: [{target: b}]",
    ] {
        let states =
            format!("- {{name: a, on_enter: {first}, transitions: [{{target: b}}]}}{later}");
        let project = project("", &states);
        let mut run = Driver::start(&project, json!({}));
        run.pass(2 * HOUR_MS);
        assert_refused(run.signal("ok"), "timed out");
        run.send(Command::Wake).unwrap();
        assert_refused(run.signal("ok"), "timed out");
        run.signal("next").unwrap();
        assert_eq!(run.state(), "c");
        run.signal("ok").unwrap();
        assert_eq!(run.in_memory.run().status(), Status::Succeeded, "{first}");
    }
}

#[test]
fn a_timeout_that_waits_for_a_person_takes_its_signal_only_after_a_retry() {
    let project = project("", "- {name: a, on_enter: {wait: ok, timeout: 1h}, end: succeeded}");
    let mut run = Driver::start(&project, json!({}));
    run.pass(HOUR_MS);
    run.send(Command::Wake).unwrap();
    assert_refused(run.signal("ok"), "timed out");
    run.resolve(Answer::Retry);
    run.signal("ok").unwrap();
    assert!(run.in_memory.run().has_ended());
}

#[test]
fn an_awaited_signal_is_taken_however_many_others_are_kept() {
    let project = project("", BOOKING);
    let mut run = Driver::start(&project, json!({}));
    run.finish(json!({}));
    (0..1000).for_each(|_| run.signal("end").unwrap());
    assert_refused(run.signal("end"), "at most 1000 signals");
    run.signal("go").unwrap();
    assert_eq!(run.agents(), ["pay"]);
}

#[test]
fn a_fork_makes_its_own_reservation_while_its_source_can_undo_one() {
    let project = project("", BOOKING);
    let mut source = Driver::start(&project, json!({}));
    source.finish(json!({}));
    assert_eq!(source.fork(&project, json!({})).agents(), ["lock"]);
    source.signal("go").unwrap();
    source.finish(json!({}));
    // The payment has made the reservation stand.
    let fork = source.fork(&project, json!({}));
    assert_eq!((fork.state(), fork.agents()), ("d", vec![]));
}

#[test]
fn after_a_restore_a_person_says_whether_an_irreversible_step_has_happened() {
    let project = project(
        "",
        &BOOKING.replace("{call: pay}", "{call: pay}, on_error: [{codes: [906], target: c}]"),
    );
    let restored = || {
        let mut run = Driver::start(&project, json!({}));
        run.finish(json!({}));
        run.in_memory.note_restore();
        run.signal("go").unwrap();
        assert_eq!((run.errors(), run.agents()), (vec![906], vec![]));
        run
    };
    let mut paid = restored();
    paid.resolve(Answer::Output(json!({}).into()));
    paid.send(Command::Cancel { by: "p".into(), reason: None }).unwrap();
    assert_eq!((paid.in_memory.run().status(), paid.agents()), (Status::Cancelled, vec![]));
    paid.assert_replays(&project);

    let mut unpaid = restored();
    unpaid.resolve(Answer::Retry);
    let first = unpaid.begin();
    unpaid.report(&first, Outcome::Error { code: 101, message: String::new() });
    unpaid.pass(HOUR_MS);
    unpaid.send(Command::Wake).unwrap();
    assert_eq!(unpaid.agents(), ["pay"]);

    let mut fork = restored().fork(&project, json!({}));
    fork.finish(json!({}));
    assert_eq!((fork.errors(), fork.agents()), (vec![906], vec![]));
}

#[test]
fn keys_do_not_rest_on_the_order_in_which_branches_finish() {
    let each = "{for_each: '${[1, 2]}', do: {workflow: child, input: {n: '${item}'}}}";
    let project = project("", &format!("- {{name: a, on_enter: {each}, end: succeeded}}"));
    let payments = |is_reversed| {
        let mut run = Driver::start(&project, json!({"id": 1}));
        if is_reversed {
            run.tasks.reverse();
        }
        run.finish(json!({}));
        run.finish(json!({}));
        let keys =
            run.tasks.into_iter().map(|task| (task.input.text().to_owned(), task.attempt.key));
        keys.collect::<std::collections::BTreeMap<_, _>>()
    };
    assert_eq!(payments(false), payments(true));
    assert_ne!(payments(false)[r#"{"n":1}"#], payments(false)[r#"{"n":2}"#]);
}

#[test]
fn a_late_result_settles_the_doubt_or_is_shown() {
    let project =
        project("", "- {name: a, on_enter: {call: pay}, end: succeeded, output: '${result}'}");
    let doubted = || {
        let mut run = Driver::start(&project, json!({}));
        let task = run.begin();
        run.report(&task, Outcome::LeaseExpired);
        run.report(&task, Outcome::Heartbeat { worker: "w".into() });
        assert_eq!((run.errors(), run.stops), (vec![906], 0));
        (run, task)
    };
    for is_retried in [false, true] {
        let (mut run, task) = doubted();
        if is_retried {
            run.resolve(Answer::Retry);
        }
        run.report(&task, result(json!({"receipt": 7})));
        assert_eq!(run.in_memory.run().line().output.text(), r#"{"receipt":7}"#);
        assert_eq!(run.stops, usize::from(is_retried));
        run.assert_replays(&project);
    }

    let (mut run, task) = doubted();
    for _ in 0..2 {
        run.report(&task, result(json!("receipt 7")));
    }
    let story = History::new(run.in_memory.history(), None).story(None).unwrap();
    let request = json!(story.waiting[0]);
    assert_eq!(json!([request["request_id"], request["raw_output"]]), json!(["r2", "receipt 7"]));
}

#[test]
fn only_a_task_that_was_at_work_in_each_crash_is_isolated_and_given_up() {
    let both = "{parallel: {fatal: {call: x}, queued: {call: y}}}";
    let project = project("", &format!("- {{name: a, on_enter: {both}, end: succeeded}}"));
    let mut run = Driver::start(&project, json!({}));
    let mut suspicions = Vec::new();
    while run.errors().is_empty() {
        suspicions.push(run.tasks[0].quarantine);
        if run.tasks[0].quarantine.is_some() {
            run.begin();
        }
        run.tasks.clear();
        run.send(Command::AbandonAttempts).unwrap();
        run.send(Command::Wake).unwrap();
    }
    let [watched, isolated] = [Quarantine::ClaimFirst, Quarantine::Isolated].map(Some);
    assert_eq!(suspicions, [None, None, watched, watched, watched, isolated, isolated]);
    assert_eq!(
        (run.errors(), run.agents(), run.tasks[0].quarantine),
        (vec![904], vec!["y"], watched)
    );
    run.assert_replays(&project);
    run.resolve(Answer::Retry);
    assert_eq!(run.agents(), ["y", "x"]);
}

#[test]
fn a_run_whose_definition_does_not_compile_waits_and_can_be_cancelled() {
    let project = project(
        "",
        "- {name: a, on_enter: {parallel: {p: {call: x}, q: {sleep: 1h}}}, end: succeeded}",
    );
    let mut run = Driver::start(&project, json!({})).in_memory.run().clone();
    let mut send =
        |command| decide_without_plan(&mut run, "a cause", command, 5).map(|it| it.effects);
    assert!(matches!(send(Command::Wake).unwrap()[..], [Effect::Escalate { .. }]));
    assert!(send(Command::Wake).unwrap().is_empty());
    assert_refused(send(signal("go", json!(1))).map(drop), "no longer compiles: a cause");
    assert_eq!((run.status(), run.next_due_ms()), (Status::Waiting, None));
    assert!(run.errors().all(|error| error.is(Code::BrokenDefinition)));
    let cancel = Command::Cancel { by: "p".into(), reason: None };
    decide_without_plan(&mut run, "a cause", cancel, 6).unwrap();
    assert_eq!(run.status(), Status::Cancelled);
}

#[test]
fn now_is_read_afresh_after_a_wait_and_kept_for_what_stands() {
    let states = "
- {name: a, on_enter: {wait: go}, transitions: [{target: b, cond: \"now > timestamp('1970-01-01T00:30:00Z')\"}]}
- name: b
  on_enter: {parallel: {p: {call: pay, input: {at: '${now}'}}, q: {call: x, input: {n: '${input.n}', at: '${now}'}}}}
  transitions: [{target: c}]
- {name: c, on_enter: {sleep: \"${timestamp('1970-01-01T05:00:00Z') - now}\"}, end: succeeded}";
    let project = project("", states);
    let at = |hour| Json::from(json!(format!("1970-01-01T0{hour}:00:00+00:00")));
    let mut run = Driver::start(&project, json!({"n": 1}));
    run.pass(HOUR_MS);
    run.signal("go").unwrap();
    assert_eq!(run.finish(json!({})).input.field("at"), Some(&at(1)));
    run.finish(json!({}));
    run.pass(HOUR_MS);
    assert_eq!(run.fork(&project, json!({})).state(), "c");
    let fork = run.fork(&project, json!({"n": 2}));
    assert_eq!((fork.agents(), fork.tasks[0].input.field("at")), (vec!["x"], Some(&at(2))));
    fork.assert_replays(&project);

    run.send(amend(json!({"n": 2}))).unwrap();
    assert_eq!(run.agents(), ["x"]);
    assert_eq!(run.finish(json!({})).input.field("at"), Some(&at(2)));
    assert_eq!(run.in_memory.run().next_due_ms(), Some(5 * HOUR_MS));
    run.assert_replays(&project);
}
