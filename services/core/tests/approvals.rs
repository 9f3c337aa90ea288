//! Approvals with a condition, groups, deadlines and a changed input.

use belay_authoring::testing::InMemoryRun;
use belay_core::history::History;
use belay_core::{Answer, Command, Effect, ForkRequest, Refusal, Request, Status};
use belay_protocol::{Outcome, Report, Task};
use belay_spec::Catalog;
use belay_spec::chat::MODEL_AGENT;
use serde_json::{Value, json};

use crate::{contract, workflow};

const HOUR_MS: i64 = 3_600_000;
const REFUND: &str = "
- {name: a, on_enter: {call: x, input: {n: '${input.n}'}}, transitions: [{target: b}]}
- {name: b, on_enter: {call: refund, input: '${input.call}'}, transitions: [{target: c}]}
- {name: c, on_enter: {wait: end}, end: succeeded}";
const AGENT: &str = "
- name: a
  on_enter: {agent: {goal: Go, tools: [refund], role: clerk, roles: {clerk: {refund: {amount: {maximum: 500}}}}}}
  transitions: [{target: c}]
- {name: c, on_enter: {wait: end}, end: succeeded}";

fn checked(states: &str, more: Value) -> Result<Catalog, String> {
    let ask = json!([{"group": "managers", "within": "4h"}, {"group": "deputies", "within": "1h"}]);
    let amount = json!({"type": "number", "maximum": 1000});
    let mut refund = json!({
        "approval": {"when": "input.amount > 100", "ask": ask},
        "input_schema": {"properties": {"amount": amount, "card": {}, "unit": {"default": "EUR"}}},
        "sensitive": ["/card"],
    });
    json_patch::merge(&mut refund, &more);
    let contracts = vec![contract("x", json!({})), contract("refund", refund)];
    crate::project(contracts, vec![workflow("w", "", states)]).map_err(|all| all[0].to_string())
}

fn project(states: &str, more: Value) -> Catalog {
    checked(states, more).unwrap()
}

/// A run in which `x` answers at once. It is replayed after each command.
struct Desk<'a> {
    project: &'a Catalog,
    run: InMemoryRun<'a>,
    tasks: Vec<Task>,
    announced: Vec<Request>,
}

impl<'a> Desk<'a> {
    fn start(project: &'a Catalog, call: Value) -> Self {
        let input = json!({"id": 1, "n": 1, "call": call});
        Self::of(project, InMemoryRun::start(&project.plans["w"], input.into()).unwrap())
    }

    fn of(project: &'a Catalog, (run, effects): (InMemoryRun<'a>, Vec<Effect>)) -> Self {
        let mut desk = Self { project, run, tasks: Vec::new(), announced: Vec::new() };
        desk.take(effects);
        desk
    }

    fn fork(&self, patch: Value) -> Self {
        let request = ForkRequest { id: "2".into(), from: None, patch: Some(patch.into()) };
        Self::of(self.project, self.run.fork(&self.project.plans["w"], &request).unwrap())
    }

    fn take(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Send(task) if task.attempt.agent == "x" => self.answer(task, json!({})),
                Effect::Send(task) => self.tasks.push(task),
                Effect::Escalate { request, .. } => self.announced.push(*request),
                _ => {}
            }
        }
    }

    fn send(&mut self, command: Command) -> Result<(), Refusal> {
        let effects = self.run.send(command)?;
        self.take(effects);
        let plan = Some(&*self.project.plans["w"]);
        let divergence = History::new(self.run.history(), plan).replay(plan);
        assert!(divergence.is_none(), "{divergence:?}");
        Ok(())
    }

    fn answer(&mut self, task: Task, output: Value) {
        let outcome = Outcome::Result { output: output.into() };
        self.send(Command::Report(Report::new(task.attempt, outcome))).unwrap();
    }

    /// Answers the only task, and returns its input.
    #[track_caller]
    fn finish(&mut self, output: Value) -> Value {
        assert_eq!(self.tasks.len(), 1, "{:?}", self.run.run().line());
        let task = self.tasks.remove(0);
        let input = task.input.value().clone();
        self.answer(task, output);
        input
    }

    fn resolve(&mut self, answer: Answer, group: &str) -> Result<(), Refusal> {
        let groups = Some(vec![group.to_owned()]);
        self.send(Command::Resolve { request: None, answer, by: "p".into(), reason: None, groups })
    }

    fn change(&mut self, input: Value) -> Result<(), String> {
        self.resolve(Answer::ApproveWith(input.into()), "managers").map_err(|it| it.to_string())
    }

    fn amend(&mut self, patch: Value) {
        self.send(Command::Amend { patch: patch.into(), by: "p".into() }).unwrap();
    }

    fn wake_at(&mut self, hour: i64) {
        self.run.advance_to(hour * HOUR_MS);
        self.send(Command::Wake).unwrap();
    }

    fn request(&self) -> Request {
        self.run.run().line().waiting.remove(0)
    }

    /// Lists each announcement's request, group and deadline in hours.
    fn announcements(&self) -> Value {
        let hour = |request: &Request| request.due_at_ms.map(|due_ms| due_ms / HOUR_MS);
        self.announced.iter().map(|it| json!([it.request_id, it.group, hour(it)])).collect()
    }
}

#[test]
fn a_call_is_held_unless_its_condition_is_false() {
    let project = project(REFUND, json!({}));
    for (call, tasks) in [(json!({"amount": 100}), 1), (json!({"amount": 101}), 0), (json!({}), 0)]
    {
        let desk = Desk::start(&project, call);
        assert_eq!([desk.tasks.len(), desk.announced.len()], [tasks, 1 - tasks]);
    }
}

#[test]
fn a_request_goes_from_group_to_group_and_only_those_asked_may_answer() {
    let project = project(REFUND, json!({}));
    for group in ["managers", "deputies"] {
        let mut desk = Desk::start(&project, json!({"amount": 120}));
        for answer in [Answer::Approve, Answer::Reject, Answer::Fail] {
            assert!(matches!(desk.resolve(answer, "deputies"), Err(Refusal::Forbidden(_))));
        }
        let run = desk.run.run();
        assert_eq!((run.status(), run.next_due_ms()), (Status::Waiting, Some(4 * HOUR_MS)));
        // After an outage, the deputies still get their whole hour.
        desk.wake_at(9);
        assert_eq!(desk.announcements(), json!([["r1", "managers", 4], ["r1", "deputies", 10]]));
        assert!(desk.resolve(Answer::Approve, "interns").is_err());
        desk.resolve(Answer::Approve, group).unwrap();
        assert_eq!(desk.finish(json!({}))["amount"], 120);
    }
}

#[test]
fn after_the_last_deadline_it_is_903_and_a_retry_asks_again() {
    let project = project(REFUND, json!({"fallback": ["x"]}));
    let mut desk = Desk::start(&project, json!({"amount": 120}));
    desk.wake_at(4);
    desk.run.advance_to(6 * HOUR_MS);
    assert!(
        desk.resolve(Answer::Approve, "managers").unwrap_err().to_string().contains("timed out")
    );
    desk.wake_at(6);
    assert_eq!((desk.request().error_code, desk.run.run().next_due_ms()), (Some(903), None));
    desk.resolve(Answer::Retry, "anyone").unwrap();
    assert_eq!(desk.announcements()[3], json!(["r3", "managers", 10]));
    assert!(desk.tasks.is_empty());
}

#[test]
fn an_amendment_keeps_the_group_and_the_deadline_of_an_unchanged_call() {
    let project = project(REFUND, json!({}));
    let mut desk = Desk::start(&project, json!({"amount": 120}));
    desk.wake_at(4);
    desk.amend(json!({"n": 2}));
    desk.amend(json!({"call": {"amount": 130}}));
    let announced = desk.announcements();
    assert_eq!(announced[2], json!(["r2", "deputies", 5]));
    assert_eq!(announced[3], json!(["r3", "managers", 8]));
}

#[test]
fn a_changed_input_is_checked_and_keeps_the_secrets_that_are_left_masked() {
    let project = project(REFUND, json!({}));
    let call = json!({"amount": 120, "card": "4111-1111-1111"});
    let mut desk = Desk::start(&project, call.clone());
    assert!(desk.change(json!({"amount": 2000})).unwrap_err().contains("breaks the contract"));
    assert!(desk.change(json!({"card": "***-2"})).unwrap_err().contains("write it out"));
    desk.change(json!({"amount": 80, "card": "***"})).unwrap();
    let expected = json!({"amount": 80, "card": "4111-1111-1111", "unit": "EUR"});
    assert_eq!(desk.finish(json!({})), expected);

    let mut desk = Desk::start(&project, call);
    desk.change(json!({"amount": 80, "card": "5500-2222-2222"})).unwrap();
    desk.finish(json!({}));
    let history = History::new(desk.run.history(), None);
    let shown = json!(Vec::from_iter(desk.run.history().iter().map(|it| history.event(it))));
    assert!(!shown.to_string().contains("5500-"), "{shown}");
    let step = json!(history.finished_steps(Some("refund")))[0].clone();
    assert_eq!(step["input"], json!({"amount": 80, "card": "***", "unit": "EUR"}));
    assert_eq!(step["requests"][0]["group"], "managers");
}

#[test]
fn an_approval_that_is_reused_brings_its_changed_input() {
    let project = project(REFUND, json!({}));
    let mut desk = Desk::start(&project, json!({"amount": 900}));
    desk.change(json!({"amount": 150})).unwrap();
    assert_eq!(desk.fork(json!({"n": 2})).finish(json!({}))["amount"], 150);
    desk.amend(json!({"n": 2}));
    let stopped = Outcome::Lost { reason: "stopped".into(), alone: false };
    let attempt = desk.tasks.remove(0).attempt;
    desk.send(Command::Report(Report::new(attempt, stopped))).unwrap();
    assert_eq!(desk.finish(json!({}))["amount"], 150);
    desk.amend(json!({"n": 3}));
    assert_eq!((desk.run.run().state(), desk.tasks.len(), desk.announced.len()), ("c", 0, 1));
}

#[test]
fn a_models_call_is_changed_within_its_role_and_a_fork_repeats_nothing() {
    let project = project(AGENT, json!({"effect": "irreversible"}));
    let mut desk = Desk::start(&project, json!({}));
    desk.finish(json!({"calls": [{"name": "refund", "arguments": {"amount": 400}}]}));
    assert!(desk.change(json!({"amount": 600})).unwrap_err().contains("`clerk`"));
    desk.change(json!({"amount": 80})).unwrap();
    assert_eq!(desk.finish(json!("paid"))["amount"], 80);
    assert_eq!(desk.tasks[0].attempt.agent, MODEL_AGENT);
    let told = desk.finish(json!({"text": "Done"}))["messages"].to_string();
    assert!(told.contains("A person changed") && told.contains(r#"\"amount\":80"#), "{told}");

    let fork = desk.fork(json!({}));
    assert_eq!((fork.run.run().state(), fork.tasks.len(), fork.announced.len()), ("c", 0, 0));
}

#[test]
fn a_replay_finds_a_contract_that_would_ask_otherwise() {
    let project = project(REFUND, json!({}));
    let mut desk = Desk::start(&project, json!({"amount": 120}));
    desk.wake_at(4);
    desk.change(json!({"amount": 300})).unwrap();
    let history = History::new(desk.run.history(), Some(&project.plans["w"]));
    let slower = json!([{"group": "managers", "within": "5h"}, {"group": "deputies"}]);
    for today in [
        json!({"approval": {"when": "input.amount > 200"}}),
        json!({"approval": {"ask": [{"group": "auditors"}]}}),
        json!({"approval": {"ask": slower}}),
        json!({"input_schema": {"properties": {"amount": {"maximum": 200}}}}),
    ] {
        let changed = self::project(REFUND, today.clone());
        assert!(history.replay(Some(&changed.plans["w"])).is_some(), "{today}");
    }
}

#[test]
fn only_a_wait_with_a_prompt_is_announced() {
    let waits = "{p: {wait: go, prompt: 'Go on?', timeout: 2h}, q: {wait: end}}";
    let states = format!("- {{name: a, on_enter: {{parallel: {waits}}}, end: succeeded}}");
    let project = project(&states, json!({}));
    assert_eq!(Desk::start(&project, json!({})).announcements(), json!([["r1", null, 2]]));
}

#[test]
fn a_repeat_of_an_answer_to_many_answers_no_later_request() {
    let calls = "{for_each: [200, 300, 400], do: {call: refund, input: {amount: '${item}'}}}";
    let project = project(&format!("- {{name: a, on_enter: {calls}, end: succeeded}}"), json!({}));
    let mut desk = Desk::start(&project, json!({}));
    let waiting = desk.run.run().line().waiting;
    let approve = |requests: &[Request]| {
        let requests = requests.iter().map(|it| it.request_id.clone()).collect();
        let answer = Answer::Approve;
        Command::ResolveEach { requests, answer, by: "p".into(), reason: None, groups: None }
            .with_key(Some("k".into()))
    };
    desk.send(approve(&waiting[..2])).unwrap();
    desk.send(approve(&waiting[2..])).unwrap();
    assert_eq!((desk.tasks.len(), desk.request().request_id), (2, "r3".to_owned()));
}

#[test]
fn check_finds_rules_that_cannot_work() {
    for (approval, words) in [
        (json!("always"), "`required`, or a map"),
        (json!({"when": "input.amuont > 1"}), "no field `amuont`"),
        (json!({"when": "input.amount"}), "never true or false"),
        (json!({"when": "${input.amount > 1}"}), "leave out the ${"),
        (json!({"when": "now > timestamp('2027-01-01')"}), "no variable `now`"),
        (json!({"ask": [{"group": "a"}, {"group": "b"}]}), "never be asked"),
        (json!({"ask": [{"group": "a", "within": "0s"}]}), "in time"),
        (json!({"ask": [{"group": "a", "within": "soon"}]}), "not a duration"),
        (json!({"ask": [{"group": "${input.team}"}]}), "not a group's name"),
        (json!({"ask": [{"groop": "a"}]}), "group"),
    ] {
        let mistake = checked(REFUND, json!({"approval": approval})).expect_err(words);
        assert!(mistake.contains(words), "{mistake}");
    }
}
