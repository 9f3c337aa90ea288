//! Inner steps: what a later attempt gets back, and what waits for a person.

use belay_authoring::testing::InMemoryRun;
use belay_core::history::History;
use belay_core::redo::RedoTarget;
use belay_core::{Answer, Command, Effect, ForkRequest, Run, Status};
use belay_protocol::inner::{
    AttemptEnd, InnerStep, LocalStep, Pace, RecordedStep, StepOutcome, StepReport, StepState,
};
use belay_protocol::{Code, Directive, ModelUsage, Outcome, Report, Task};
use belay_spec::Catalog;
use serde_json::{Value, json};

use crate::{contract, workflow};

const PLAIN: LocalStep =
    LocalStep { irreversible: false, approval: false, uses_model: false, max_retries: 1 };
const MODEL: LocalStep = LocalStep { uses_model: true, ..PLAIN };
const REFUND: LocalStep = LocalStep { irreversible: true, ..PLAIN };
const STATES: &str = "
- {name: a, on_enter: {call: desk, input: {n: '${input.n}'}}, transitions: [{target: b}]}
- {name: b, on_enter: {wait: end}, end: succeeded}";

fn project(desk: Value) -> Catalog {
    let mut keys = json!({"invokes": ["lock", "ask", "vault"]});
    json_patch::merge(&mut keys, &desk);
    let contracts = vec![
        contract("desk", keys),
        contract("spare", json!({})),
        contract("ask", json!({"approval": "required"})),
        contract("vault", json!({"sensitive": ["/pin"]})),
        contract("lock", json!({"effect": "reversible", "compensate": "undo"})),
        contract("undo", json!({})),
    ];
    crate::project(contracts, vec![workflow("w", "", STATES)]).unwrap()
}

/// A run whose agents and workers a test plays. It must replay, whatever has happened to it.
struct Rig<'a> {
    run: InMemoryRun<'a>,
    project: &'a Catalog,
    tasks: Vec<Task>,
    /// The last word on any step.
    heard: Option<StepState>,
}

impl<'a> Rig<'a> {
    fn start(project: &'a Catalog) -> Self {
        let input = json!({"id": 1, "n": 1}).into();
        Self::of(project, InMemoryRun::start(&project.plans["w"], input).unwrap())
    }

    fn of(project: &'a Catalog, (run, effects): (InMemoryRun<'a>, Vec<Effect>)) -> Self {
        let mut rig = Self { run, project, tasks: Vec::new(), heard: None };
        rig.take(effects);
        rig
    }

    fn fork(&self) -> Self {
        let request = ForkRequest { id: "2".into(), ..ForkRequest::default() };
        Self::of(self.project, self.run.fork(&self.project.plans["w"], &request).unwrap())
    }

    /// Returns the redo for an agent, and the calls that its preview counts.
    fn redo(&self, agent: &str) -> (Self, Value) {
        let plan = &*self.project.plans["w"];
        let history = History::new(self.run.history(), Some(plan));
        let target = RedoTarget { agent: Some(agent.into()), from: None };
        let preview = history.preview_redo(plan, &target, &Default::default()).unwrap().unwrap();
        let start = history.redo(plan, &target, "job", "p".into()).unwrap();
        let redo = InMemoryRun::begin(plan, start, Some("2"), 0).unwrap();
        (Self::of(self.project, redo), json!(preview.agents))
    }

    fn take(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Send(task) => self.tasks.push(task),
                Effect::Tell(control) => {
                    if let Directive::Step(reply) = control.directive {
                        self.heard = Some(reply.state);
                    }
                }
                _ => {}
            }
        }
    }

    #[track_caller]
    fn send(&mut self, command: Command) -> Option<StepState> {
        let effects = self.run.send(command).unwrap();
        self.take(effects);
        let plan = Some(&*self.project.plans["w"]);
        let difference = History::new(self.run.history(), plan).replay(plan);
        assert!(difference.is_none(), "{difference:?}");
        let snapshot = serde_json::to_string(self.run.run()).unwrap();
        assert_eq!(&serde_json::from_str::<Run>(&snapshot).unwrap(), self.run.run());
        self.heard.take()
    }

    /// Reports on the newest attempt of an agent.
    #[track_caller]
    fn report(&mut self, agent: &str, outcome: Outcome) -> Option<StepState> {
        let task = self.tasks.iter().rfind(|task| task.attempt.agent == agent).expect(agent);
        self.send(Command::Report(Report::new(task.attempt.clone(), outcome)))
    }

    #[track_caller]
    fn tell(&mut self, agent: &str, report: StepReport) -> Option<StepState> {
        self.report(agent, Outcome::Steps { worker: "w".into(), reports: vec![report] })
    }

    #[track_caller]
    fn ask(&mut self, name: &str, input: Value, local: Option<LocalStep>) -> Option<StepState> {
        self.tell("desk", asking(name, input, local))
    }

    #[track_caller]
    fn end(&mut self, name: &str, attempt: u32, outcome: StepOutcome) -> Option<StepState> {
        self.tell("desk", ending(name, attempt, outcome))
    }

    /// Runs a step whose result is its name.
    #[track_caller]
    fn step(&mut self, name: &str, local: LocalStep) {
        assert!(matches!(self.ask(name, json!(1), Some(local)), Some(StepState::Started { .. })));
        assert_eq!(self.end(name, 1, result(name)), Some(StepState::Accepted));
    }

    #[track_caller]
    fn crash(&mut self) {
        self.report("desk", Outcome::Fault(Code::Crashed.error("gone")));
        self.pass();
    }

    #[track_caller]
    fn pass(&mut self) -> Option<StepState> {
        self.run.advance_to(self.run.now_ms() + 1000);
        self.send(Command::Wake)
    }

    #[track_caller]
    fn resolve(&mut self, answer: Answer) -> Option<StepState> {
        self.send(Command::Resolve {
            request: None,
            answer,
            by: "p".into(),
            reason: None,
            groups: None,
        })
    }

    fn agents(&self) -> Vec<&str> {
        self.tasks.iter().map(|task| task.attempt.agent.as_str()).collect()
    }

    /// The step and the error code of each request, while no process is held.
    #[track_caller]
    fn waiting(&self) -> Value {
        assert_eq!(self.run.run().status(), Status::Waiting);
        assert_eq!(self.run.run().next_due_ms(), None);
        let requests = self.run.run().line().waiting;
        requests.iter().map(|it| json!([it.failed_subagent, it.error_code])).collect()
    }
}

fn asking(name: &str, input: Value, local: Option<LocalStep>) -> StepReport {
    let asked = InnerStep { name: name.into(), input: input.into(), local, ..Default::default() };
    StepReport { id: name.into(), asked: Some(asked), ..StepReport::default() }
}

fn ending(name: &str, attempt: u32, outcome: StepOutcome) -> StepReport {
    let usage = ModelUsage { model: "m".into(), input_tokens: 60, ..ModelUsage::default() };
    let usage = name.starts_with("model").then_some(usage);
    let end = Some(AttemptEnd { attempt, outcome, usage, retry_after_ms: None });
    StepReport { id: name.into(), end, ..StepReport::default() }
}

fn result(text: &str) -> StepOutcome {
    StepOutcome::Result(json!(text).into())
}

fn recorded(text: &str) -> Option<StepState> {
    Some(StepState::Succeeded(json!(text).into()))
}

fn started(attempt: u32) -> Option<StepState> {
    Some(StepState::Started { attempt, budget: None })
}

fn done(output: Value) -> Outcome {
    Outcome::Result { output: output.into() }
}

fn suspended() -> Outcome {
    Outcome::Suspended { running: Vec::new(), is_hasty: false }
}

#[test]
fn a_later_attempt_gets_finished_steps_back_and_makes_the_others_again() {
    let project = project(json!({}));
    let mut rig = Rig::start(&project);
    let at_once = StepReport { is_started: true, ..asking("first", json!(1), Some(PLAIN)) };
    let whole = StepReport { end: ending("first", 1, result("first")).end, ..at_once };
    assert_eq!(rig.tell("desk", whole.clone()), Some(StepState::Accepted));
    assert_eq!(rig.tell("desk", whole), recorded("first"));
    rig.step("refund", REFUND);
    rig.ask("slow", json!(1), Some(PLAIN));
    rig.send(Command::AbandonAttempts);
    rig.pass();

    let expected = rig.tasks[1].recorded_steps.iter().flatten().map(|step| step.id.as_str());
    assert_eq!(Vec::from_iter(expected), ["first", "refund", "slow"]);
    assert_eq!(rig.ask("refund", json!(1), Some(REFUND)), recorded("refund"));
    assert_eq!(rig.ask("slow", json!(1), Some(PLAIN)), started(2));
    assert_eq!(rig.end("slow", 1, result("stale")), started(2));
    assert_eq!(rig.end("slow", 2, result("slow")), Some(StepState::Accepted));
    rig.report("desk", done(json!({})));
    assert_eq!(rig.run.run().state(), "b");
}

#[test]
fn an_irreversible_step_that_is_cut_off_waits_for_a_person() {
    let project = project(json!({}));
    for cut in ["crash", "restart", "exception", "suspension"] {
        let mut rig = Rig::start(&project);
        rig.ask("refund", json!(1), Some(REFUND));
        match cut {
            "crash" => rig.crash(),
            "restart" => drop((rig.send(Command::AbandonAttempts), rig.pass())),
            "suspension" => {
                rig.report(
                    "desk",
                    Outcome::Suspended { running: vec!["refund".into()], is_hasty: false },
                );
            }
            _ => {
                let fault = StepOutcome::Fault(Code::Crashed.error("raised"));
                assert_eq!(rig.end("refund", 1, fault), Some(StepState::Waiting));
                rig.report("desk", suspended());
            }
        }
        assert_eq!((rig.waiting(), rig.tasks.len()), (json!([["refund", 906]]), 1), "{cut}");
        rig.resolve(Answer::Output(json!("it was paid").into()));
        assert_eq!(rig.ask("refund", json!(1), Some(REFUND)), recorded("it was paid"));
    }
}

#[test]
fn a_late_result_settles_the_doubt_and_a_second_worker_is_not_told_to_start() {
    let project = project(json!({}));
    let mut rig = Rig::start(&project);
    rig.ask("refund", json!(1), Some(REFUND));
    let reports = vec![asking("refund", json!(1), Some(REFUND))];
    assert_eq!(rig.report("desk", Outcome::Steps { worker: "other".into(), reports }), None);
    rig.report("desk", Outcome::LeaseExpired);
    rig.end("refund", 1, result("late"));
    assert_eq!(rig.ask("refund", json!(1), Some(REFUND)), recorded("late"));
}

#[test]
fn a_result_counts_though_an_earlier_report_of_its_command_has_failed_the_attempt() {
    let project = project(json!({}));
    let mut rig = Rig::start(&project);
    rig.ask("refund", json!(1), Some(REFUND));
    let reports = vec![
        asking("forbidden", json!(1), None),
        ending("refund", 1, result("paid")),
        asking("after", json!(1), Some(PLAIN)),
    ];
    let heard = rig.report("desk", Outcome::Steps { worker: "w".into(), reports });
    // The last report is of the attempt that has failed, so the next one must not start its step.
    assert_eq!((heard, rig.tasks.len()), (None, 2));
    assert_eq!(rig.ask("refund", json!(1), Some(REFUND)), recorded("paid"));
}

#[test]
fn what_a_persons_retry_allows_ends_once_the_call_has_opened_a_new_step() {
    let project = project(json!({"max_retries": 0}));
    for is_objection in [false, true] {
        let mut rig = Rig::start(&project);
        rig.ask("pay", json!(1), Some(REFUND));
        let declined = StepOutcome::Declared { code: 102, message: "declined".into() };
        let Some(StepState::Failed(error)) = rig.end("pay", 1, declined) else { panic!() };
        let error = if is_objection { Code::Diverged.error("held back") } else { error };
        rig.report("desk", Outcome::Fault(error));
        rig.resolve(Answer::Retry);
        let mut allowed_after = |step: Option<&str>| {
            step.into_iter().for_each(|name| rig.step(name, REFUND));
            rig.report("desk", suspended());
            let task = rig.tasks.last().unwrap();
            let overrules = task.previous_error.as_ref().is_some_and(|it| it.is(Code::Diverged));
            (task.retried_steps.contains(&"pay".to_owned()), overrules)
        };
        assert_eq!(allowed_after(None), (!is_objection, is_objection));
        assert_eq!(allowed_after(Some("invoice")), (false, false));
    }
}

#[test]
fn an_approval_holds_no_process_and_a_rejection_goes_to_the_call() {
    let project = project(json!({}));
    let approved = Some(LocalStep { approval: true, ..REFUND });
    let mut rig = Rig::start(&project);
    assert_eq!(rig.ask("refund", json!(1), approved), Some(StepState::Waiting));
    let answer = Answer::ApproveWith(json!(2).into());
    let changed =
        Command::Resolve { request: None, answer, by: "p".into(), reason: None, groups: None };
    assert!(rig.run.send(changed).unwrap_err().to_string().contains("cannot be changed"));
    // The start is granted just as the worker lets go, so it never reaches the agent.
    assert_eq!(rig.resolve(Answer::Approve), started(1));
    rig.report("desk", suspended());
    assert_eq!(rig.ask("refund", json!(1), approved), started(2));
    rig.end("refund", 2, result("refund"));

    assert_eq!(rig.ask("ask", json!(1), None), Some(StepState::Waiting));
    rig.report("desk", suspended());
    assert_eq!(rig.waiting(), json!([["ask", null]]));
    rig.resolve(Answer::Reject);
    let Some(StepState::Failed(error)) = rig.ask("ask", json!(1), None) else { panic!() };
    rig.report("desk", Outcome::Fault(error));
    assert_eq!(rig.run.run().line().error.unwrap().code, 907);
}

#[test]
fn an_attempt_that_asks_for_something_else_is_stopped() {
    let project = project(json!({}));
    let mut rig = Rig::start(&project);
    rig.step("refund", REFUND);
    rig.crash();
    assert_eq!(rig.ask("refund", json!(2), Some(REFUND)), None);
    assert_eq!(rig.waiting(), json!([["desk", 919]]));
    rig.resolve(Answer::Retry);
    assert_eq!(rig.ask("refund", json!(1), Some(REFUND)), recorded("refund"));
    rig.ask("spare", json!(1), None);
    assert_eq!(rig.waiting(), json!([["desk", 901]]));
}

#[test]
fn a_step_has_its_own_retries_and_then_waits_for_a_person() {
    let project = project(json!({}));
    let busy = || StepOutcome::Declared { code: 101, message: "busy".into() };
    let mut rig = Rig::start(&project);
    rig.ask("look", json!(1), Some(PLAIN));
    assert_eq!(rig.end("look", 1, busy()), Some(StepState::Pending));
    assert_eq!(rig.pass(), started(2));
    assert_eq!(rig.end("look", 2, busy()), Some(StepState::Waiting));
    rig.report("desk", suspended());
    assert_eq!(rig.waiting(), json!([["look", 101]]));
    rig.resolve(Answer::Retry);
    assert_eq!(rig.ask("look", json!(1), Some(PLAIN)), started(3));

    let broken = StepOutcome::Declared { code: 102, message: "broken".into() };
    let Some(StepState::Failed(error)) = rig.end("look", 3, broken) else { panic!() };
    rig.report("desk", Outcome::Fault(error));
    assert_eq!(rig.waiting(), json!([["desk", 102]]));
    rig.resolve(Answer::Retry);
    assert_eq!(rig.ask("look", json!(1), Some(PLAIN)), started(1));
}

#[test]
fn a_retry_makes_a_failed_step_again_unless_the_agent_went_on_from_its_error() {
    let project = project(json!({}));
    let broken = || StepOutcome::Declared { code: 102, message: "broken".into() };
    for is_beside in [true, false] {
        let mut rig = Rig::start(&project);
        rig.ask("look", json!(1), Some(PLAIN));
        if is_beside {
            rig.ask("other", json!(1), Some(PLAIN));
        }
        let Some(StepState::Failed(error)) = rig.end("look", 1, broken()) else { panic!() };
        rig.ask("other", json!(1), Some(PLAIN));
        rig.step("other/inside", PLAIN);
        rig.end("other", 1, result("other"));
        rig.step("next", PLAIN);
        rig.report("desk", Outcome::Fault(error.clone()));
        rig.resolve(Answer::Retry);
        assert_eq!(rig.ask("other", json!(1), Some(PLAIN)), recorded("other"));
        let expected = if is_beside { started(1) } else { Some(StepState::Failed(error)) };
        assert_eq!(rig.ask("look", json!(1), Some(PLAIN)), expected);
    }
}

#[test]
fn a_retry_keeps_an_error_that_another_branch_has_handled() {
    let project = project(json!({}));
    let broken = || StepOutcome::Declared { code: 102, message: "broken".into() };
    let mut rig = Rig::start(&project);
    for name in ["main", "outer", "outer/look"] {
        rig.ask(name, json!(1), Some(PLAIN));
    }
    let handled = rig.end("main", 1, broken());
    rig.ask("spare", json!(1), Some(PLAIN));
    rig.end("outer/look", 1, broken());
    let Some(StepState::Failed(error)) = rig.end("outer", 1, broken()) else { panic!() };
    rig.end("spare", 1, result("spare"));
    rig.report("desk", Outcome::Fault(error));
    rig.resolve(Answer::Retry);
    assert_eq!(rig.tasks.last().unwrap().retried_steps, ["outer", "outer/look"]);
    let states = ["main", "outer", "outer/look"].map(|name| rig.ask(name, json!(1), Some(PLAIN)));
    assert_eq!(states, [handled, started(1), started(1)]);

    // Neither of them waited for the record, so a paced attempt still waits for the first one's steps.
    rig.report("desk", Outcome::Suspended { running: Vec::new(), is_hasty: true });
    let task = rig.tasks.last().unwrap();
    let finished = task.recorded_steps.iter().flatten().filter(|step| step.end_seq.is_some());
    assert_eq!(Vec::from_iter(finished.map(|step| step.pace)), [Pace::Kept; 2]);
    assert!(task.retried_steps.is_empty());
}

#[test]
fn no_fallback_takes_over_after_a_side_effect() {
    let project = project(json!({"max_retries": 0, "fallback": ["spare"]}));
    let mut rig = Rig::start(&project);
    rig.step("look", PLAIN);
    rig.ask("slow", json!(1), Some(PLAIN));
    rig.crash();
    assert_eq!(rig.agents(), ["desk", "spare"]);
    assert_eq!(rig.tell("spare", asking("look", json!(2), Some(PLAIN))), started(1));

    let mut rig = Rig::start(&project);
    rig.step("refund", REFUND);
    rig.crash();
    assert_eq!((rig.waiting(), rig.agents()), (json!([["desk", 904]]), vec!["desk"]));
}

#[test]
fn model_steps_are_held_to_the_contracts_budget() {
    for budget in [json!({"steps": 2}), json!({"tokens": 100})] {
        let project = project(json!({"budget": budget}));
        let mut rig = Rig::start(&project);
        rig.step("model1", MODEL);
        rig.step("model2", MODEL);
        assert_eq!(rig.ask("model3", json!(1), Some(MODEL)), Some(StepState::Waiting));
        rig.report("desk", suspended());
        assert_eq!(rig.waiting(), json!([["model3", 908]]));
        rig.resolve(Answer::Retry);
        rig.step("model3", MODEL);
        assert_eq!(rig.run.run().usage.unwrap().tokens, 180);
    }
}

#[test]
fn a_cancellation_waits_for_an_irreversible_step_and_undoes_an_invoked_one() {
    let project = project(json!({}));
    let mut rig = Rig::start(&project);
    rig.ask("refund", json!(1), Some(REFUND));
    assert_eq!(rig.ask("lock", json!(1), None), Some(StepState::Pending));
    assert_eq!(rig.report("lock", done(json!("locked"))), recorded("locked"));
    rig.send(Command::Cancel { by: "p".into(), reason: None });
    assert_eq!(rig.ask("more", json!(1), Some(PLAIN)), None);
    assert_eq!(rig.agents(), ["desk", "lock"]);
    rig.end("refund", 1, result("refund"));

    assert_eq!(rig.tell("undo", asking("release", json!(1), Some(PLAIN))), started(1));
    rig.tell("undo", ending("release", 1, result("released")));
    rig.report("undo", done(json!({})));
    assert_eq!(rig.run.run().status(), Status::Cancelled);
    let left = History::new(rig.run.history(), None).remaining_effects();
    assert_eq!(Vec::from_iter(left.iter().map(|it| it.agent.as_str())), ["refund"]);
}

#[test]
fn a_fork_reuses_inner_steps_and_asks_before_it_repeats_an_irreversible_one() {
    let project = project(json!({}));
    let mut source = Rig::start(&project);
    source.step("model", MODEL);
    source.step("refund", REFUND);

    let mut fork = source.fork();
    assert!(!fork.tasks[0].may_start_steps());
    assert_eq!(fork.ask("model", json!(1), Some(MODEL)), recorded("model"));
    assert_eq!(fork.ask("refund", json!(1), Some(REFUND)), recorded("refund"));
    let mut fork = source.fork();
    assert_eq!(fork.ask("refund", json!(2), Some(REFUND)), Some(StepState::Waiting));

    source.report("desk", done(json!({})));
    let fork = source.fork();
    assert_eq!((fork.run.run().state(), fork.agents()), ("b", vec![]));
    let amend = Command::Amend { patch: json!({"n": 2}).into(), by: "p".into() };
    assert!(source.run.send(amend).unwrap_err().to_string().contains("irreversible `refund`"));
}

#[test]
fn a_fork_asks_before_an_irreversible_step_of_the_same_call_that_has_another_name() {
    let project = project(json!({}));
    let mut source = Rig::start(&project);
    source.step("refund", REFUND);
    assert_eq!(source.fork().ask("pay_back", json!(1), Some(REFUND)), Some(StepState::Waiting));
}

#[test]
fn a_fork_asks_before_its_call_does_what_an_invoked_contract_may_have_done() {
    let project = project(json!({}));
    let mut source = Rig::start(&project);
    source.ask("vault", json!({}), None);
    let asked = InnerStep { name: "charge".into(), local: Some(REFUND), ..InnerStep::default() };
    source
        .tell("vault", StepReport { id: "c".into(), asked: Some(asked), ..StepReport::default() });
    assert_eq!(source.fork().ask("pay", json!(1), Some(REFUND)), Some(StepState::Waiting));
}

#[test]
fn a_later_attempt_is_told_the_order_of_the_recorded_steps() {
    let project = project(json!({}));
    let mut rig = Rig::start(&project);
    rig.ask("slow", json!(1), Some(PLAIN));
    rig.step("quick", PLAIN);
    rig.report("desk", Outcome::Lost { reason: "killed".into(), alone: false });
    let [quick, slow] = &rig.tasks[1].recorded_steps.as_ref().unwrap()[..] else { panic!() };
    let opened = |step: &RecordedStep| step.timing.map(|it| it.opened_seq);
    assert!(opened(slow) < opened(quick) && opened(quick) < quick.end_seq);
    assert_eq!((slow.id.as_str(), slow.end_seq), ("slow", None));
}

#[test]
fn a_hasty_attempt_leads_to_the_pace_of_the_latest_one_that_opened_a_step() {
    let project = project(json!({"max_retries": 0}));
    let mut rig = Rig::start(&project);
    let mut paces_after = |step: Option<&str>, is_hasty| {
        step.into_iter().for_each(|name| rig.step(name, PLAIN));
        rig.report("desk", Outcome::Suspended { running: Vec::new(), is_hasty });
        let recorded = rig.tasks.last().unwrap().recorded_steps.iter().flatten();
        Vec::from_iter(recorded.map(|step| step.pace))
    };
    assert_eq!(paces_after(Some("a"), false), [Pace::Hurried]);
    assert_eq!(paces_after(Some("b"), false), [Pace::Quick, Pace::Hurried]);
    assert_eq!(paces_after(None, true), [Pace::Quick, Pace::Kept]);
    assert_eq!(paces_after(Some("c"), false), [Pace::Quick, Pace::Kept, Pace::Hurried]);
}

#[test]
fn a_secret_of_an_invoked_contract_is_masked_in_the_steps_that_get_it() {
    let project = project(json!({}));
    let mut rig = Rig::start(&project);
    rig.ask("vault", json!({}), None);
    rig.report("vault", done(json!({"pin": "4711"})));
    rig.ask("use", json!({"code": "4711"}), Some(PLAIN));
    rig.end("use", 1, result("4711"));
    rig.report("desk", done(json!({"said": "4711"})));
    let history = History::new(rig.run.history(), Some(&rig.project.plans["w"]));
    let steps = json!(history.visits("a", None).unwrap());
    assert_eq!(steps[0]["inside"][1]["input"], json!({"code": "***"}));
    assert_eq!(steps[0]["inside"][1]["output"], "***");
    assert_eq!(steps[0]["output"], json!({"said": "***"}));
}

#[test]
fn contracts_that_invoke_each_other_are_refused() {
    let contracts = vec![
        contract("a", json!({"invokes": ["b", "c"]})),
        contract("b", json!({"fallback": ["a"]})),
    ];
    let mistakes = crate::project(contracts, vec![]).unwrap_err();
    let causes = Vec::from_iter(mistakes.iter().map(|it| it.cause.as_str()));
    assert_eq!(causes, ["invoking `b` can lead back to `a`", "`c` has no contract"]);
}

#[test]
fn a_redo_runs_an_agents_own_steps_again_but_not_its_refund_or_what_it_invoked() {
    let project = project(json!({}));
    let mut source = Rig::start(&project);
    source.step("look", PLAIN);
    source.ask("vault", json!({}), None);
    source.report("vault", Outcome::Result { output: json!({}).into() });
    source.step("refund", REFUND);
    source.report("desk", Outcome::Result { output: json!({}).into() });
    let is_reused = |state| matches!(state, Some(StepState::Succeeded(_)));

    let (mut redo, calls) = source.redo("desk");
    assert_eq!(calls, json!({"desk": 1, "look": 1}));
    redo.step("look", PLAIN);
    assert!(is_reused(redo.ask("vault", json!({}), None)));
    assert!(is_reused(redo.ask("refund", json!(1), Some(REFUND))));
    assert_eq!(
        source.redo("desk").0.ask("refund", json!(2), Some(REFUND)),
        Some(StepState::Waiting)
    );

    let (mut redo, calls) = source.redo("vault");
    assert_eq!(calls, json!({"desk": 1, "vault": 1}));
    assert!(is_reused(redo.ask("look", json!(1), Some(PLAIN))));
    assert!(!is_reused(redo.ask("vault", json!({}), None)));
    // A fork that has reused the whole call no longer shows what that invoked.
    assert_eq!(source.fork().redo("vault").1, json!({"desk": 1}));
}
