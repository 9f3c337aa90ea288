//! The rules of the `agent` action. Each test plays the model, the tools and the people.

mod budgets;

use belay_authoring::testing::InMemoryRun;
use belay_core::{Answer, Command, Effect};
use belay_protocol::{Code, Outcome, Report, Task};
use belay_spec::Catalog;
use belay_spec::chat::{MODEL_AGENT, Message, Prompt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{contract, workflow};

const HELPER: &str = "- {name: a, on_enter: {agent: {goal: '${input.q}', tools: [x]}}, end: succeeded, output: '${result.answer}'}";

const EDITOR: &str = "
- {name: a, on_enter: {call: lock}, transitions: [{target: b}]}
- {name: b, on_enter: {call: edit}, end: succeeded}";

/// Workflow `w` has one agent with these `keys`, and then waits for the signal `end`.
fn project(keys: &str) -> Catalog {
    project_with(keys, "{call: x}")
}

/// Its tool `supervisor` is a workflow of one action.
fn project_with(keys: &str, action: &str) -> Catalog {
    let supervisor = format!("- {{name: a, on_enter: {action}, end: succeeded}}");
    let contracts = vec![
        contract("x", json!({"max_retries": 0})),
        contract("ask", json!({"approval": "required"})),
        contract("lock", json!({"effect": "reversible", "compensate": "undo"})),
        contract("undo", json!({})),
        contract("pay", json!({"effect": "irreversible"})),
        contract("judge", json!({"uses_model": true})),
        contract("edit", json!({"workspace": true})),
    ];
    let states = format!(
        "- {{name: a, on_enter: {{agent: {{goal: 'Mend ${{input.n}}', {keys}}}}}, transitions: [{{target: z}}]}}
- {{name: z, on_enter: {{wait: end}}, end: succeeded, output: '${{steps.a}}'}}"
    );
    let workflows = vec![
        workflow("w", "", &states),
        workflow("helper", "", HELPER),
        workflow("editor", "", EDITOR),
        workflow("supervisor", "", &supervisor),
    ];
    crate::project(contracts, workflows).unwrap_or_else(|mistakes| panic!("{mistakes:#?}"))
}

struct Stage<'a> {
    rehearsal: InMemoryRun<'a>,
    tasks: Vec<Task>,
}

impl<'a> Stage<'a> {
    fn new(project: &'a Catalog) -> Self {
        let input = json!({"id": 1, "n": 1, "role": "operator"}).into();
        let (rehearsal, effects) = InMemoryRun::start(&project.plans["w"], input).unwrap();
        let mut stage = Self { rehearsal, tasks: vec![] };
        stage.take(effects);
        stage
    }

    fn take(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Send(task) => self.tasks.push(task),
                Effect::Tell(told) if told.directive == belay_protocol::Directive::Stop => {
                    self.tasks.retain(|task| task.attempt != told.attempt)
                }
                _ => {}
            }
        }
    }

    fn send(&mut self, command: Command) {
        let effects = self.rehearsal.send(command).unwrap();
        self.take(effects);
    }

    fn in_flight(&self) -> Vec<&str> {
        self.tasks.iter().map(|task| task.attempt.agent.as_str()).collect()
    }

    #[track_caller]
    fn report(&mut self, agent: &str, outcome: Outcome, metadata: Value) -> Task {
        let task =
            self.tasks.remove(self.in_flight().iter().position(|a| *a == agent).expect(agent));
        let attempt = task.attempt.clone();
        let metadata = serde_json::from_value(metadata).unwrap();
        self.send(Command::Report(Report { attempt, outcome, metadata }));
        task
    }

    #[track_caller]
    fn finish(&mut self, agent: &str, output: Value) -> Task {
        self.report(agent, Outcome::Result { output: output.into() }, Value::Null)
    }

    /// Each reply takes 100 tokens, and costs 0.25.
    #[track_caller]
    fn reply(&mut self, reply: Value) {
        let usage =
            json!({"usage": {"model": "m", "input_tokens": 90, "output_tokens": 10, "cost": 0.25}});
        self.report(MODEL_AGENT, Outcome::Result { output: reply.into() }, usage);
    }

    #[track_caller]
    fn call(&mut self, calls: &[(&str, Value)]) {
        let calls =
            calls.iter().map(|(name, arguments)| json!({"name": name, "arguments": arguments}));
        self.reply(json!({"calls": Value::from_iter(calls)}));
    }

    #[track_caller]
    fn prompt(&self) -> Prompt {
        let task = self.tasks.iter().find(|task| task.attempt.agent == MODEL_AGENT);
        Prompt::deserialize(task.expect("the model is being asked").input.value()).unwrap()
    }

    /// All that the model has been told since it last spoke.
    #[track_caller]
    fn told(&self) -> String {
        let messages = self.prompt().messages.into_iter().rev();
        let texts = messages.map_while(|message| match message {
            Message::User { text } | Message::Tool { text, .. } => Some(text),
            Message::Assistant(_) => None,
        });
        texts.reduce(|later, earlier| earlier + " | " + &later).unwrap()
    }

    fn resolve(&mut self, answer: Answer) {
        self.send(Command::Resolve { request: None, answer, by: "p".into(), reason: None });
    }

    fn signal(&mut self, name: &str, value: Value) {
        self.send(Command::Signal { name: name.into(), value: value.into(), by: "p".into() });
    }

    fn pass(&mut self, seconds: i64) {
        self.rehearsal.advance_to(self.rehearsal.now_ms() + seconds * 1000);
        self.send(Command::Wake);
    }

    fn waits_with(&self) -> Option<i64> {
        self.rehearsal.run().line().waiting.first()?.error_code
    }

    fn result(mut self) -> Value {
        self.signal("end", json!({}));
        self.rehearsal.run().line().output.value().clone()
    }
}

#[test]
fn whatever_is_wrong_with_a_reply_goes_back_to_the_model() {
    let project = project("tools: [x], output_schema: {required: [code]}");
    let mut stage = Stage::new(&project);
    let call = |name, arguments| json!({"id": "same", "name": name, "arguments": arguments});
    for (reply, told) in [
        (
            json!({"calls": [call("pay", json!({})), call("a b", json!({}))]}),
            "no tool `pay`; you have: x",
        ),
        (json!({"calls": [call("x", json!("{\"q\": "))]}), "must be one JSON object (EOF"),
        (json!({"calls": [call("x", json!({}))], "end": "truncated"}), "cut off in this call"),
        (json!({"text": "{\"code\": 1}", "end": "truncated"}), "cut off for its length"),
        (json!({"text": "<think>{\"code\": 1}</think>"}), "was empty"),
        (json!({"text": "{}"}), "\"code\" is a required property"),
    ] {
        stage.reply(reply);
        assert!(stage.told().contains(told), "{}", stage.told());
    }
    let calls = stage.prompt().messages.into_iter().flat_map(|message| match message {
        Message::Assistant(reply) => reply.calls,
        _ => vec![],
    });
    let sent_back: Value = calls.map(|call| json!([call.id, call.name, call.arguments])).collect();
    let mended = json!([
        ["same", "pay", {}],
        ["t00001001", "unknown", {}],
        ["t00002000", "x", {}],
        ["t00003000", "x", {}]
    ]);
    assert_eq!(sent_back, mended);
    stage.reply(json!({"text": "{\"code\": 1}"}));
    let usage =
        json!({"steps": 7, "tokens": 700, "input_tokens": 630, "output_tokens": 70, "cost": 1.75});
    assert_eq!(stage.result(), json!({"answer": {"code": 1}, "usage": usage}));
}

#[test]
fn calls_run_together_but_take_turns_at_the_workspace() {
    let project = project("tools: [x, edit]");
    let mut stage = Stage::new(&project);
    stage.call(&[("edit", json!({})), ("edit", json!({})), ("x", json!({})), ("x", json!({}))]);
    assert_eq!(stage.in_flight(), ["edit", "x", "x"]);
    let changes = json!({"workspace": {"files": {"a.py": "1"}}});
    stage.report("x", Outcome::Error { code: 102, message: "worn".into() }, Value::Null);
    stage.report(
        "x",
        Outcome::Result { output: json!(4).into() },
        json!({"workspace": {"files": {"b": ""}}}),
    );
    stage.report("edit", Outcome::Result { output: json!("one").into() }, changes.clone());
    let second = stage.finish("edit", json!("two"));
    assert_eq!(second.workspace.unwrap().value(), &changes["workspace"]);
    assert_eq!(stage.told(), "one | two | Error 102 BROKEN: worn | 4");
}

#[test]
fn a_role_limits_the_tools_and_their_arguments() {
    let roles = "roles: {operator: {x: {rpm: {maximum: 1500}}, pay: false}, engineer: {}}";
    let project = project(&format!("tools: [x, pay], role: '${{input.role}}', {roles}"));
    let mut stage = Stage::new(&project);
    assert_eq!(
        json!(stage.prompt().tools.iter().map(|tool| &tool.name).collect::<Vec<_>>()),
        json!(["x"])
    );
    stage.call(&[
        ("x", json!({"rpm": 1501})),
        ("x", json!({"rpm": "9000"})),
        ("pay", json!({})),
        ("x", json!({"rpm": 1500})),
    ]);
    assert_eq!(stage.finish("x", json!("set")).input.value(), &json!({"rpm": 1500}));
    assert!(
        stage.told().contains("`operator`, may not make this call: at /rpm"),
        "{}",
        stage.told()
    );
    for role in [json!("admin"), json!(["engineer"])] {
        stage.send(Command::Amend { patch: json!({"role": role}).into(), by: "p".into() });
        assert_eq!((stage.waits_with(), stage.tasks.len()), (Some(910), 0));
    }
}

#[test]
fn a_role_holds_inside_workflows_and_other_agents() {
    let roles = "roles: {clerk: {x: {rpm: {maximum: 1500}}}}";
    let project = project_with(
        &format!("tools: [supervisor, helper], {roles}"),
        "{call: x, input: '${input}'}",
    );
    let mut stage = Stage::new(&project);
    stage.call(&[("supervisor", json!({"rpm": 9000})), ("supervisor", json!({"rpm": 10}))]);
    assert_eq!(stage.finish("x", json!({})).input.value(), &json!({"rpm": 10}));
    assert!(stage.told().contains("`clerk`, may not make this call: at /rpm"), "{}", stage.told());
    stage.call(&[("helper", json!({"q": "Faster"}))]);
    stage.call(&[("x", json!({"rpm": 9000}))]);
    assert!(stage.told().contains("`clerk`, may not make this call"), "{}", stage.told());
}

#[test]
fn a_pattern_holds_for_where_a_path_leads() {
    for (limit, allowed, refused) in [
        (
            "{pattern: '^docs/'}",
            "docs/a/../b",
            ["docs/../key", "docs/%2e%2e/key", "docs/a\\..\\..\\key"],
        ),
        (
            "{not: {pattern: '^keys/'}}",
            "./docs/b",
            ["./keys/a", "docs/../keys/a", "docs/.././keys//a"],
        ),
    ] {
        let project = project(&format!("tools: [x], roles: {{reader: {{x: {{path: {limit}}}}}}}"));
        let mut stage = Stage::new(&project);
        let paths = refused.into_iter().chain([allowed]);
        stage.call(&paths.map(|path| ("x", json!({"path": path}))).collect::<Vec<_>>());
        assert_eq!(stage.finish("x", json!("read")).input.value()["path"], allowed);
        assert_eq!(stage.told().matches("where its path leads").count(), 3, "{}", stage.told());
    }
}

#[test]
fn a_tools_outage_goes_to_a_person_and_the_model_never_hears_of_it() {
    let busy = || Outcome::Error { code: 101, message: "down".into() };
    for (tool, outcome) in
        [("x", busy()), ("supervisor", busy()), ("x", Outcome::Fault(Code::Crashed.error("")))]
    {
        let project = project("tools: [x, supervisor]");
        let mut stage = Stage::new(&project);
        stage.call(&[(tool, json!({}))]);
        stage.report("x", outcome, Value::Null);
        assert!(matches!(stage.waits_with(), Some(101 | 904)) && stage.tasks.is_empty());
        stage.resolve(Answer::Retry);
        stage.finish("x", json!("done"));
        assert!(!stage.told().contains("Error"), "{}", stage.told());
    }
}

#[test]
fn on_error_can_take_a_tools_outage() {
    let states = "
- {name: a, on_enter: {agent: {goal: Go, tools: [x]}}, end: succeeded, on_error: [{codes: [BUSY], target: z}]}
- {name: z, end: failed}";
    let contracts = vec![contract("x", json!({"max_retries": 0}))];
    let project = crate::project(contracts, vec![workflow("w", "", states)]).unwrap();
    let mut stage = Stage::new(&project);
    stage.call(&[("x", json!({}))]);
    stage.report("x", Outcome::Error { code: 101, message: "down".into() }, Value::Null);
    assert_eq!(stage.rehearsal.run().line().error.unwrap().code, 101);
}

#[test]
fn circles_earn_a_warning_then_a_person_who_can_steer_and_retry() {
    let project = project("tools: [x]");
    let mut stage = Stage::new(&project);
    for turn in 1..=10 {
        assert_eq!(stage.told().contains("Warning"), turn > 6, "{turn}");
        stage.call(&[("x", json!({"side": turn % 2}))]);
        stage.finish("x", json!("same"));
    }
    assert_eq!(stage.waits_with(), Some(909));
    stage.signal("steer", json!("Try the valve"));
    stage.resolve(Answer::Retry);
    assert!(stage.told().ends_with("| Try the valve"));
    stage.signal("steer", json!("And the pump"));
    stage.reply(json!({"text": "too early"}));
    assert_eq!(stage.told(), "And the pump");
}

#[test]
fn polling_with_new_results_is_no_circle_and_ends_at_25_steps() {
    let project = project("tools: [x]");
    let mut stage = Stage::new(&project);
    for turn in 0..25 {
        stage.call(&[("x", json!({}))]);
        stage.finish("x", json!(turn));
    }
    assert_eq!((stage.waits_with(), stage.tasks.len()), (Some(908), 0));
    stage.resolve(Answer::Output(json!("by hand").into()));
    assert_eq!(stage.result()["answer"], "by hand");
}

#[test]
fn a_nested_agent_spends_its_callers_budget_and_a_retry_renews_it() {
    for (budget, left) in [
        ("tokens: 250", json!({"tokens": 50, "cost": null})),
        ("cost: 0.75", json!({"tokens": null, "cost": 0.25})),
        ("steps: 3", json!(null)),
    ] {
        let project = project(&format!("tools: [helper], budget: {{{budget}}}"));
        let mut stage = Stage::new(&project);
        stage.call(&[("helper", json!({"q": "Look"}))]);
        assert_eq!(stage.told(), "Look");
        for turn in 0..2 {
            assert!(turn == 0 || json!(stage.tasks[0].budget) == left);
            stage.call(&[("x", json!({}))]);
            stage.finish("x", json!(turn));
        }
        assert_eq!((stage.waits_with(), stage.tasks.len()), (Some(908), 0), "{budget}");
        stage.resolve(Answer::Retry);
        assert!(stage.told().starts_with("Error 908"));
        stage.reply(json!({"text": "done"}));
        assert_eq!(stage.result()["usage"]["tokens"], 400);
    }
}

#[test]
fn tools_that_call_a_model_share_what_is_left_and_stop_when_it_is_spent() {
    for (budget, at_once) in [("tokens: 300", 1), ("steps: 3", 2)] {
        let project = project(&format!("tools: [judge], budget: {{{budget}}}"));
        let mut stage = Stage::new(&project);
        stage.call(&vec![("judge", json!({})); 5]);
        assert_eq!(stage.tasks.len(), at_once);
        for _ in 0..2 {
            let usage = json!({"usage": {"model": "m", "input_tokens": 100}});
            stage.report("judge", Outcome::Result { output: json!(1).into() }, usage);
        }
        assert_eq!((stage.waits_with(), stage.tasks.len()), (Some(908), 0), "{budget}");
    }
}

#[test]
fn a_workflow_tool_waits_its_turn_at_the_workspace_and_its_failure_goes_to_the_model() {
    let project = project("tools: [edit, editor]");
    let mut stage = Stage::new(&project);
    stage.call(&[("edit", json!({})), ("editor", json!({}))]);
    assert_eq!(stage.in_flight(), ["edit"]);
    stage.finish("edit", json!("one"));
    stage.finish("lock", json!({}));
    stage.report("edit", Outcome::Error { code: 102, message: "worn".into() }, Value::Null);
    stage.finish("undo", json!({}));
    assert_eq!(stage.told(), "one | Error 102 BROKEN: worn");
}

#[test]
fn time_stands_still_for_people_and_then_cuts_off_what_is_safe_to() {
    let project = project("tools: [ask, x, pay], budget: {time: 10s}");
    let mut stage = Stage::new(&project);
    stage.pass(4);
    stage.call(&[("ask", json!({}))]);
    stage.pass(3600);
    stage.resolve(Answer::Reject);
    stage.pass(5);
    stage.call(&[("x", json!({})), ("pay", json!({}))]);
    assert_eq!(stage.rehearsal.run().next_due_ms(), Some(3_610_000));
    stage.pass(1);
    assert_eq!((stage.in_flight(), stage.rehearsal.run().next_due_ms()), (vec!["pay"], None));
    stage.finish("pay", json!("paid"));
    assert_eq!(stage.waits_with(), Some(908));
    stage.pass(3600);
    stage.resolve(Answer::Retry);
    assert!(stage.told().ends_with("budget of 10s | paid"), "{}", stage.told());
    stage.pass(10);
    assert_eq!((stage.waits_with(), stage.tasks.len()), (Some(908), 0));
}

#[test]
fn a_doubt_goes_to_a_person_and_a_cancel_undoes_back_to_the_irreversible_turn() {
    let project = project("tools: [lock, pay]");
    let mut stage = Stage::new(&project);
    stage.call(&[("lock", json!({"room": 1}))]);
    stage.finish("lock", json!({}));
    stage.call(&[("lock", json!({"room": 2})), ("pay", json!({}))]);
    stage.finish("lock", json!({}));
    let attempt = stage.tasks[0].attempt.clone();
    stage.send(Command::Report(Report::new(attempt, Outcome::Claim { worker: "w".into() })));
    stage.report("pay", Outcome::Fault(Code::Timeout.error("")), Value::Null);
    assert_eq!((stage.waits_with(), stage.tasks.len()), (Some(906), 0));
    stage.resolve(Answer::Output(json!("paid").into()));
    stage.send(Command::Cancel { by: "p".into(), reason: None });
    assert_eq!(stage.finish("undo", json!({})).input.value()["input"], json!({"room": 2}));
    assert!(stage.rehearsal.run().has_ended());
}

#[test]
fn a_planner_plans_first_reflects_and_answers_only_when_its_goals_are_closed() {
    let project = project("tools: [x], mode: plan");
    let mut stage = Stage::new(&project);
    let plan =
        |status| ("plan", json!({"subgoals": [{"goal": "Find the leak", "status": status}]}));
    stage.call(&[("x", json!({}))]);
    assert_eq!(stage.told(), "Error: call `plan` first");
    stage.call(&[plan("open")]);
    for turn in 1..=5 {
        stage.call(&[("x", json!({}))]);
        stage.finish("x", json!(turn));
        assert_eq!(stage.told().contains("Reflect"), turn == 5);
    }
    stage.reply(json!({"text": "done"}));
    assert!(stage.told().contains("still open: Find the leak"));
    stage.call(&[plan("done")]);
    stage.reply(json!({"text": "done"}));
    assert_eq!(stage.result()["answer"], "done");
}

#[test]
fn two_hundred_turns_stay_in_the_window_keep_the_goal_and_grow_the_log_evenly() {
    let project = project("tools: [x], budget: {steps: 300}");
    let mut stage = Stage::new(&project);
    let mut logged = vec![];
    stage.signal("steer", json!("Mind the guard"));
    for turn in 1..=200 {
        let call = json!({"name": "x", "arguments": {"turn": turn}});
        stage.reply(json!({"calls": [call], "prompt_tokens_max": 4000}));
        stage.finish("x", json!(format!("{0} secret-{turn}-é {0}", "测".repeat(3000))));
        let prompt = json!(stage.prompt()).to_string();
        assert!(
            prompt.len() <= 12_000
                && prompt.contains("Mend 1")
                && prompt.contains("Mind the guard")
        );
        assert!(!prompt.contains("secret-") && prompt.contains(&format!("call=\\\"{turn}.1\\\"")));
        logged.push((turn % 50 == 0).then(|| json!(stage.rehearsal.history()).to_string().len()));
    }
    let [first, second, _, last] = logged.into_iter().flatten().collect::<Vec<_>>()[..] else {
        panic!()
    };
    assert!(last - second < (second - first) * 21 / 10, "{first} {second} {last}");
    assert!(stage.rehearsal.run().snapshot().len() < 20_000);
    assert!(json!(stage.prompt()).to_string().contains("Turn 190: call 190.1 x("));

    stage.call(&[("recall", json!({"query": "SECRET-3-"}))]);
    assert!(
        stage.told().starts_with("In \"3.1\" at offset") && stage.told().contains("secret-3-é")
    );
    stage.call(&[("recall", json!({"call": "7.1", "offset": 8999}))]);
    assert!(
        stage.told().starts_with("测 secret-7-é") && stage.told().contains("goes on at offset")
    );
}

#[test]
fn a_prompt_that_overflows_is_shortened_until_nothing_is_left_to_cut() {
    let project = project("tools: [x]");
    let mut stage = Stage::new(&project);
    for turn in 0..6 {
        stage.call(&[("x", json!({}))]);
        stage.finish("x", json!(turn.to_string().repeat(3000)));
    }
    let mut sizes = vec![];
    while stage.waits_with().is_none() {
        sizes.push(json!(stage.prompt()).to_string().len());
        assert!(stage.told().starts_with("555"), "it has yet to see this");
        stage.reply(json!({"end": "overflow"}));
    }
    assert!(sizes[1] < sizes[0] * 3 / 5 && sizes.is_sorted_by(|a, b| a >= b), "{sizes:?}");
    assert_eq!(stage.waits_with(), Some(913));
}

#[test]
fn a_turn_that_is_too_long_by_itself_is_cut_to_the_window() {
    let project = project("tools: [x]");
    let mut stage = Stage::new(&project);
    let calls = vec![json!({"name": "x", "arguments": {"text": "a".repeat(60_000)}}); 12];
    stage.reply(json!({"calls": calls, "prompt_tokens_max": 3000}));
    for _ in 0..12 {
        assert_eq!(stage.finish("x", json!("b".repeat(5000))).input.text().len(), 60_011);
    }
    assert!(
        json!(stage.prompt()).to_string().len() <= 9000 && stage.told().contains("call=\"1.12\"")
    );
}

#[test]
fn an_amendment_keeps_the_replies_only_while_the_conversation_is_the_same() {
    let project =
        project("tools: [x, edit], budget: {steps: '${has(input.steps) ? input.steps : 9}'}");
    let mut stage = Stage::new(&project);
    stage.call(&[("x", json!({})), ("edit", json!({}))]);
    stage.finish("x", json!(1));
    stage.report(
        "edit",
        Outcome::Result { output: json!(2).into() },
        json!({"workspace": {"files": {"a": ""}}}),
    );
    stage.reply(json!({"text": "first"}));
    stage.send(Command::Amend { patch: json!({"steps": 5}).into(), by: "p".into() });
    assert_eq!(stage.finish("edit", json!(2)).workspace.unwrap().text(), "{}");
    assert_eq!((stage.tasks.len(), stage.rehearsal.run().state()), (0, "z"));
    stage.send(Command::Amend { patch: json!({"n": 2}).into(), by: "p".into() });
    assert_eq!(stage.told(), "Mend 2");
}
